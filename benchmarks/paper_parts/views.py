"""Training pairs for a short run on few scans: two camera views of each SemanticKITTI pair, with a random offset."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from mink_core.datasets.kitti import SemanticKittiConfig
from mink_core.geometry.transforms import invert_transform, make_yaw_transform, transform_points
from mink_core.scan import Scan, ScanPair
from mink_flow.evaluation import open_pairs

TRAINING_SEQUENCES = ("00", "01", "02", "04", "06", "07", "09")
_MAX_PAIR_COUNT = 2000
"""The views stay in memory, at about 1 MB for each pair."""
_MAX_LATERAL_SLOPE, _MIN_VERTICAL_SLOPE = 0.85, -0.28
"""Of y / x and z / x in the image of KITTI's camera, to which lidarKITTI is limited."""
_MAX_OFFSET_M, _MAX_YAW_RAD = np.array([0.4, 0.15, 0.03]), 0.01
_STATIONARY_PROBABILITY = 0.25


def load_camera_views(root: Path) -> list[ScanPair]:
    """Return each pair's front view, and its rear view in reverse time, in which the sensor also moves forward."""
    pairs, half_turn = (
        open_pairs(SemanticKittiConfig(root=root, sequences=TRAINING_SEQUENCES)),
        make_yaw_transform(np.pi),
    )
    views = []
    for index in range(0, len(pairs), -(-len(pairs) // _MAX_PAIR_COUNT)):
        pair = pairs[index]
        assert pair.ego_motion is not None
        source, target = (Scan(scan.points, foreground=scan.foreground) for scan in (pair.source, pair.target))
        forward = ScanPair(source, target, pair.dt, pair.ego_motion, name=pair.name)
        backward = ScanPair(target, source, pair.dt, invert_transform(pair.ego_motion), name=pair.name)
        views += [crop_to_camera(forward), crop_to_camera(_transform_scans(backward, half_turn, half_turn))]
    return views


def crop_to_camera(pair: ScanPair) -> ScanPair:
    masks = [
        (np.abs(y) < _MAX_LATERAL_SLOPE * x) & (z > _MIN_VERTICAL_SLOPE * x)
        for x, y, z in (pair.source.points.T, pair.target.points.T)
    ]
    return pair.select(*masks)


def perturb_view(pair: ScanPair, rng: np.random.Generator) -> ScanPair:
    """Mirror half of the pairs, stop some, and offset each scan, so that a scene does not determine its ego-motion."""
    if rng.random() < _STATIONARY_PROBABILITY:
        pair = replace(pair, target=pair.source, ego_motion=np.eye(4))
    mirror = np.diag([1, rng.choice([-1, 1]), 1, 1])
    offsets = [
        make_yaw_transform(rng.uniform(-_MAX_YAW_RAD, _MAX_YAW_RAD), rng.uniform(-_MAX_OFFSET_M, _MAX_OFFSET_M))
        for _ in range(2)
    ]
    return _transform_scans(pair, offsets[0] @ mirror, offsets[1] @ mirror)


def _transform_scans(pair: ScanPair, new_from_source: np.ndarray, new_from_target: np.ndarray) -> ScanPair:
    return replace(
        pair,
        source=replace(pair.source, points=transform_points(new_from_source, pair.source.points)),
        target=replace(pair.target, points=transform_points(new_from_target, pair.target.points)),
        ego_motion=new_from_target @ pair.ego_motion @ invert_transform(new_from_source),
    )
