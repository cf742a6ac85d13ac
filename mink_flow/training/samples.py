"""Training pairs, as the loader's workers prepare them: cropped, augmented, and preprocessed as in inference."""

from dataclasses import dataclass, replace

import numpy as np
from scipy.spatial.transform import Rotation

from mink_core.geometry.transforms import invert_transform, make_transform, transform_points
from mink_core.registration.icp import REFERENCE_RANGE_M
from mink_core.scan import UNKNOWN, Scan, ScanPair
from mink_flow.frames.canonical import CanonicalScan, CanonicalTransforms, canonicalize_scan
from mink_flow.frames.window import PairPrior, convert_to_canonical
from mink_flow.training.config import FlowRunConfig

_NOISE_WAVE_COUNT, _NOISE_WAVE_NUMBER_STD_RAD_M = 4, 0.5
_MIN_EGO_MOTION_NOISE_FRACTION = 0.02


@dataclass(frozen=True, eq=False)
class TrainingPair:
    prior: PairPrior
    """Its scans carry their foreground labels, if they have any."""
    true_ego_motion: np.ndarray
    """(4, 4), between the canonical frames; NaN if it is unknown."""
    flow: np.ndarray | None
    """(M, 3) float32: from each canonical source point to its position in the target's canonical frame, or NaN."""
    noise_waves: np.ndarray
    """(2, 4, waves) float32: for each scan, the map from a homogeneous position to the phases of the logit noise."""
    noise_amplitude: float
    ego_motion_error: np.ndarray
    """(4, 4), in the target's canonical frame: applied to the ego-motion before clustering."""


def prepare_pair(config: FlowRunConfig, pair: ScanPair, rng: np.random.Generator) -> TrainingPair:
    if config.crop:
        pair = config.crop.model_copy(update={"seed": int(rng.integers(2**31)), "limit": "input"}).select(pair)
    pair = config.augment.augment_pair(pair, rng)
    source, point_indices = _canonicalize_labeled_scan(pair.source, pair.name, None)
    target, _ = _canonicalize_labeled_scan(pair.target, pair.name, source.transforms)
    true_ego_motion = np.full((4, 4), np.nan)
    if pair.ego_motion is not None:
        true_ego_motion = convert_to_canonical(source, target, pair.ego_motion)
    flow = None
    if pair.flow is not None:
        rotation = make_transform(target.transforms.canonical_from_input[:3, :3], 0)
        flow = transform_points(rotation, pair.flow.take(point_indices, axis=0).astype(np.float32, copy=False))
        if source.transforms.level_from_input is not target.transforms.level_from_input:
            flow += transform_points(convert_to_canonical(source, target, np.eye(4)) - np.eye(4), source.points)

    # Waves a few meters long make the head seem wrong about whole objects and parts of them, as on a new sensor.
    wave_vectors = rng.normal(0, _NOISE_WAVE_NUMBER_STD_RAD_M, (3, _NOISE_WAVE_COUNT))
    waves = np.vstack([wave_vectors, rng.uniform(0, 2 * np.pi, _NOISE_WAVE_COUNT)])
    target_waves = waves if pair.ego_motion is None else invert_transform(true_ego_motion).T @ waves
    amplitude = config.mask_noise * rng.random() ** 2 / np.sqrt(2)

    # `learned` never reads the registered ego-motion, and `refitted` always starts from it.
    known_fraction = {"registered": config.true_ego_motion_fraction, "refitted": 0, "learned": 1}[
        config.model.ego_motion
    ]
    is_known = pair.ego_motion is not None and rng.random() < known_fraction
    prior = PairPrior(source, target, pair.dt, pair.ego_motion, is_known, config.model.ego_motion != "registered")
    error = _draw_ego_motion_error(config.ego_motion_noise, target.sensor_xy, rng)
    return TrainingPair(prior, true_ego_motion, flow, np.array([waves, target_waves], np.float32), amplitude, error)


def _draw_ego_motion_error(max_size_m: float, sensor_xy: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Return (4, 4): a twist about the sensor with a uniform direction, and a log-uniform norm up to `max_size_m`.

    The norm measures the rotation by its arc at REFERENCE_RANGE_M.
    """
    twist, sensor = rng.normal(size=6), np.append(sensor_xy, 0)
    twist *= max_size_m * _MIN_EGO_MOTION_NOISE_FRACTION ** rng.random() / np.linalg.norm(twist)
    rotation = Rotation.from_rotvec(twist[:3] / REFERENCE_RANGE_M).as_matrix()
    return make_transform(rotation, twist[3:] + sensor - rotation @ sensor)


def _canonicalize_labeled_scan(
    scan: Scan, pair_name: str, previous: CanonicalTransforms | None
) -> tuple[CanonicalScan, np.ndarray]:
    """Return the scan with its labels, and the input row of each of its points."""
    canonical, preprocessed = canonicalize_scan(scan, f"A scan of {pair_name}", False, previous)
    if scan.foreground is not None:
        labels = scan.foreground.take(preprocessed.point_indices)
        canonical = replace(
            canonical, foreground=np.where(labels == UNKNOWN, np.float32(np.nan), labels.astype(np.float32))
        )
    return canonical, preprocessed.point_indices
