"""Random augmentation of training scans and scan pairs, which simulates other sensors and scenes."""

from dataclasses import replace
from functools import partial

import numpy as np
from pydantic import Field, NonNegativeFloat
from scipy.spatial.transform import Rotation

from mink_core.config.base import Settings
from mink_core.geometry.transforms import (
    compute_rigid_flow,
    invert_transform,
    make_transform,
    make_yaw_transform,
    transform_points,
)
from mink_core.ops.boxes import fit_boxes
from mink_core.preprocessing.filtering import MAX_COORDINATE_M, MIN_RANGE_M, find_returns
from mink_core.preprocessing.ground_height import compute_height_above_ground
from mink_core.scan import Scan, ScanPair
from mink_core.training.sensor_effects import (
    compute_elevations,
    compute_ring_mask,
    duplicate_returns,
    estimate_sensor_position,
    replace_with_airborne_returns,
)

_MIN_POINT_COUNT = 2000
"""A scan is not subsampled if fewer points would remain."""
_TILT_STD_RAD = 0.01
_MAX_Z_OFFSET_M = 0.2
"""The offset changes where the voxel boundaries intersect the ground."""

_KEPT_BAND_WIDTH_RAD = 0.007
"""Subsampling keeps one elevation band of this width per period."""
_BAND_PERIOD_RANGE_RAD = (0.012, 0.03)
_KEEP_PROBABILITY_RANGE = (0.5, 1.0)
_HALF_FIELD_OF_VIEW_RANGE_RAD = (0.7, 2.2)
_GROUND_CLEARANCE_RANGE_M = (0.15, 0.35)

_RING_COUNTS = (8, 8, 8, 12, 16, 16, 24)
_RETURN_COUNTS = (2, 2, 2, 2, 2, 3, 3, 4, 6, 10)
_RETURN_NOISE_STD_RANGE_M = (0.005, 0.03)
_MAX_AIRBORNE_FRACTION = 0.1
_AIRBORNE_RANGE_SCALE_RANGE_M = (2.0, 6.0)
_MIN_FOREGROUND_POINT_COUNT = 300
"""The background is not removed if fewer points would remain in a scan."""
_MIN_DYNAMIC_SPEED_M_S = 0.5

_OBJECT_SPEED_RANGE_M_S = (0.7, 15.0)
_OBJECT_YAW_RATE_STD_RAD_S = 0.1
_STATIC_FLOW_TOLERANCE_M = 1e-3


class Augmentation(Settings):
    turn: bool = True
    """Apply a uniform yaw, a roll and pitch of about one degree, a z offset, and a mirror with probability 0.5."""
    scale: NonNegativeFloat = Field(default=0.05, lt=1)
    """The scale factor is uniform in [1 - scale, 1 + scale]."""
    thin: float = Field(default=0.3, ge=0, le=1)
    """Probability of dropping elevation bands, which simulates fewer beams, and a random fraction of the rest."""
    remove_ground: float = Field(default=0.1, ge=0, le=1)
    """Probability of removing the ground points."""
    narrow: float = Field(default=0.1, ge=0, le=1)
    """Probability of cropping the horizontal field of view."""

    set_in_motion: float = Field(default=0.0, ge=0, le=1)
    """In a pair with partly unknown flow, the probability that a static instance is displaced in the target scan."""

    few_rings: float = Field(default=0.0, ge=0, le=1)
    """Probability of keeping only 8 to 24 rings. It replaces `thin` in that sample."""
    airborne_returns: float = Field(default=0.0, ge=0, le=1)
    """Probability of turning up to 10% of the points into rain or snow, independently in each scan."""
    multiple_returns: float = Field(default=0.0, ge=0, le=1)
    """Probability of repeating each point 2 to 10 times, with range noise."""
    keep_foreground: float = Field(default=0.0, ge=0, le=1)
    """In a sample whose scans all have foreground labels, the probability of removing all other points.

    In half of such pairs, static instances are removed too, as background subtraction does with parked vehicles.
    """

    def augment_scan(self, scan: Scan, rng: np.random.Generator) -> Scan:
        (point_indices,) = self.sample_point_indices([scan], rng)
        (scan,), _ = self._add_returns([scan.select(point_indices)], None, None, rng)
        return _transform_scan(scan, self.sample_transform(rng))

    def augment_pair(self, pair: ScanPair, rng: np.random.Generator) -> ScanPair:
        """Apply one augmentation to both scans, and transform the ego-motion and flow to match."""
        if self.set_in_motion:
            pair = _displace_static_instances(pair, self.set_in_motion, rng)
        pair = pair.select(*self.sample_point_indices([pair.source, pair.target], rng))
        scans, flow = self._add_returns([pair.source, pair.target], pair.flow, pair.ego_motion, rng)
        pair = replace(pair, source=scans[0], target=scans[1], flow=flow)
        if _sample_event(self.keep_foreground, rng):
            pair = _select_foreground(pair, dynamic_only=rng.random() < 0.5)
        augmented_from_scan = self.sample_transform(rng)
        ego_motion, flow = pair.ego_motion, pair.flow
        if ego_motion is not None:
            ego_motion = augmented_from_scan @ ego_motion @ invert_transform(augmented_from_scan)
        if flow is not None:
            flow = transform_points(make_transform(augmented_from_scan[:3, :3], 0), flow)
        source, target = (_transform_scan(scan, augmented_from_scan) for scan in (pair.source, pair.target))
        return replace(pair, source=source, target=target, ego_motion=ego_motion, flow=flow)

    def sample_transform(self, rng: np.random.Generator) -> np.ndarray:
        """Return augmented_from_scan, a (4, 4) similarity transform in meters that may include a reflection."""
        scaling = np.eye(3) * rng.uniform(1 - self.scale, 1 + self.scale)
        if not self.turn:
            return make_transform(scaling, 0)
        rotation = Rotation.from_euler("xyz", [*rng.normal(0, _TILT_STD_RAD, 2), rng.uniform(-np.pi, np.pi)])
        reflection = np.diag([1, rng.choice([-1, 1]), 1])
        translation = (0, 0, rng.uniform(-_MAX_Z_OFFSET_M, _MAX_Z_OFFSET_M))
        return make_transform(rotation.as_matrix() @ reflection @ scaling, translation)

    def sample_point_indices(self, scans: list[Scan], rng: np.random.Generator) -> list[np.ndarray]:
        """Return the (K,) indices of the points to keep in each scan. All scans use the same sensor parameters."""
        should_thin, should_remove_ground, should_narrow = rng.random(3) < (self.thin, self.remove_ground, self.narrow)
        bounds = np.transpose(
            [
                _BAND_PERIOD_RANGE_RAD,
                _KEEP_PROBABILITY_RANGE,
                (-np.pi, np.pi),
                _HALF_FIELD_OF_VIEW_RANGE_RAD,
                _GROUND_CLEARANCE_RANGE_M,
            ]
        )
        band_period_rad, keep_probability, center_azimuth_rad, half_angle_rad, clearance_m = rng.uniform(*bounds)
        ring_quantiles = None
        if _sample_event(self.few_rings, rng):
            ring_count = rng.choice(_RING_COUNTS)
            ring_quantiles = (np.arange(ring_count) + rng.uniform(0.1, 0.9)) / ring_count
        ring_elevations = None
        indices_per_scan = []
        for scan in scans:
            point_indices = find_returns(np.ascontiguousarray(scan.points), MAX_COORDINATE_M)
            points = scan.points.take(point_indices, axis=0)
            x, y, z = points.T
            keep_mask = np.ones(len(points), bool)
            if ring_quantiles is not None and len(points):
                if ring_elevations is None:
                    sensor_position = estimate_sensor_position(points)
                    elevations = compute_elevations(points - sensor_position)
                    ring_elevations = np.quantile(elevations, ring_quantiles, method="nearest")
                keep_mask &= compute_ring_mask(points - sensor_position, ring_elevations)
            elif should_thin:
                keep_mask &= np.arctan2(z, np.hypot(x, y)) % band_period_rad < _KEPT_BAND_WIDTH_RAD
                keep_mask &= rng.random(len(points)) < keep_probability
            if should_remove_ground and len(points):
                keep_mask &= compute_height_above_ground(points) > clearance_m
            if should_narrow:
                keep_mask &= np.cos(np.arctan2(y, x) - center_azimuth_rad) > np.cos(half_angle_rad)
            indices_per_scan.append(point_indices[keep_mask] if keep_mask.sum() >= _MIN_POINT_COUNT else point_indices)
        return indices_per_scan

    def _add_returns(
        self, scans: list[Scan], flow: np.ndarray | None, ego_motion: np.ndarray | None, rng: np.random.Generator
    ) -> tuple[list[Scan], np.ndarray | None]:
        """Apply airborne_returns and multiple_returns, with shared parameters. `flow` (N, 3) belongs to scans[0]."""
        effects = []
        if _sample_event(self.airborne_returns, rng):
            fraction, scale_m = rng.uniform(0, _MAX_AIRBORNE_FRACTION), rng.uniform(*_AIRBORNE_RANGE_SCALE_RANGE_M)
            effects.append(partial(replace_with_airborne_returns, fraction=fraction, range_scale_m=scale_m))
        if _sample_event(self.multiple_returns, rng):
            return_count, noise_std_m = rng.choice(_RETURN_COUNTS), rng.uniform(*_RETURN_NOISE_STD_RANGE_M)
            effects.append(partial(duplicate_returns, return_count=return_count, noise_std_m=noise_std_m))
        if not effects:
            return scans, flow
        sensor_position = estimate_sensor_position(scans[0].points)
        source, *targets = scans
        for effect in effects:
            source, flow = effect(source, flow, ego_motion, sensor_position, rng=rng)
            targets = [effect(target, None, None, sensor_position, rng=rng)[0] for target in targets]
        return [source, *targets], flow


def _sample_event(probability: float, rng: np.random.Generator) -> bool:
    """Return True with `probability`. At 0 it consumes no draw, so a disabled augmentation changes no other."""
    return probability > 0 and rng.random() < probability


def _select_foreground(pair: ScanPair, dynamic_only: bool) -> ScanPair:
    """Keep the foreground points; with dynamic_only, only the instances that `pair.flow` shows to move, if it can.

    Returns `pair` if a scan has no foreground labels, or fewer than _MIN_FOREGROUND_POINT_COUNT points would remain.
    """
    source, target = pair.source, pair.target
    if source.foreground is None or target.foreground is None:
        return pair
    source_mask, target_mask = source.foreground == 1, target.foreground == 1
    source_ids, target_ids, flow, ego_motion = source.instances, target.instances, pair.flow, pair.ego_motion
    if dynamic_only and not (source_ids is None or target_ids is None or flow is None or ego_motion is None):
        residual_flow = flow[source_mask] - compute_rigid_flow(ego_motion, source.points[source_mask])
        dynamic_mask = np.linalg.norm(residual_flow, axis=1) > _MIN_DYNAMIC_SPEED_M_S * pair.dt
        dynamic_ids = np.unique(source_ids[source_mask][dynamic_mask])
        masks = source_mask & np.isin(source_ids, dynamic_ids), target_mask & np.isin(target_ids, dynamic_ids)
        if _has_enough_points(dynamic_pair := pair.select(*masks)):
            return dynamic_pair
    foreground_pair = pair.select(source_mask, target_mask)
    return foreground_pair if _has_enough_points(foreground_pair) else pair


def _has_enough_points(pair: ScanPair) -> bool:
    """Count only the points that pass the minimum range of preprocessing, with a margin for the later transform."""
    return all(
        np.count_nonzero(np.linalg.norm(scan.points, axis=1) > 1.5 * MIN_RANGE_M) >= _MIN_FOREGROUND_POINT_COUNT
        for scan in (pair.source, pair.target)
    )


def _displace_static_instances(pair: ScanPair, probability: float, rng: np.random.Generator) -> ScanPair:
    """Move each static instance along its heading in the target scan, with the given `probability`.

    This yields dynamic objects with real sensor sampling and exact flow, which recorded labels rarely provide.
    """
    source_ids, target_ids, ego_motion = pair.source.instances, pair.target.instances, pair.ego_motion
    if source_ids is None or target_ids is None or ego_motion is None:
        return pair
    if pair.flow is None or np.isfinite(pair.flow).all():
        return pair
    flow, target_points = pair.flow.copy(), pair.target.points.copy()
    for instance_id in np.intersect1d(source_ids[source_ids > 0], target_ids):
        if rng.random() >= probability:
            continue
        source_mask, target_mask = source_ids == instance_id, target_ids == instance_id
        source_points = pair.source.points[source_mask]
        if np.allclose(flow[source_mask], compute_rigid_flow(ego_motion, source_points), atol=_STATIC_FLOW_TOLERANCE_M):
            displaced_from_target = _sample_object_motion(target_points[target_mask], pair.dt, rng)
            target_points[target_mask] = transform_points(displaced_from_target, target_points[target_mask])
            flow[source_mask] = compute_rigid_flow(displaced_from_target @ ego_motion, source_points)
    return replace(pair, target=replace(pair.target, points=target_points), flow=flow)


def _sample_object_motion(points: np.ndarray, dt: float, rng: np.random.Generator) -> np.ndarray:
    """Return a (4, 4) motion over `dt` seconds along the heading of the box around `points` (N, 3), in their frame."""
    (center,), _, (yaw,) = fit_boxes(points, np.zeros(len(points), np.int64))
    distance_m = rng.choice([-1, 1]) * np.exp(rng.uniform(*np.log(_OBJECT_SPEED_RANGE_M_S))) * dt
    motion_in_box_frame = make_yaw_transform(rng.normal(0, _OBJECT_YAW_RATE_STD_RAD_S) * dt, (distance_m, 0, 0))
    scan_from_box = make_yaw_transform(yaw, center)
    return scan_from_box @ motion_in_box_frame @ invert_transform(scan_from_box)


def _transform_scan(scan: Scan, augmented_from_scan: np.ndarray) -> Scan:
    return replace(scan, points=transform_points(augmented_from_scan, scan.points), pose=None)
