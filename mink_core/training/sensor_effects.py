"""Augmentations that give a recorded scan the effects of other sensors and weather, and keep its labels consistent.

The functions that change points take and return `flow`: (N, 3) in meters with the ego-motion included, or None.
"""

from dataclasses import replace

import numpy as np

from mink_core.geometry.transforms import compute_rigid_flow
from mink_core.scan import UNKNOWN, Scan
from mink_core.simulation.lidar.weather import MIN_AIRBORNE_RANGE_M, sample_airborne_ranges

_GROUND_SEARCH_RADIUS_M = 12.0
_GROUND_PERCENTILE = 20
_MIN_SENSOR_HEIGHT_M, _TYPICAL_SENSOR_HEIGHT_M = 0.9, 1.8
_RING_HALF_WIDTH_RAD = np.radians(0.2)
_COLUMN_WIDTH_RAD = np.radians(0.15)
_AIRBORNE_VALUES = {"labels": UNKNOWN, "instances": 0, "foreground": 0, "ground": False, "intensity": 0}
"""The label is UNKNOWN, because the outlier class has no id that all data sets share."""


def estimate_sensor_position(points: np.ndarray) -> np.ndarray:
    """Return (3,) for finite points (N, 3): the origin, or a point at roof height if the origin is near the ground."""
    near_z = points[np.hypot(points[:, 0], points[:, 1]) < _GROUND_SEARCH_RADIUS_M, 2]
    ground_z = np.percentile(near_z, _GROUND_PERCENTILE) if len(near_z) else -np.inf
    sensor_z = ground_z + _TYPICAL_SENSOR_HEIGHT_M if ground_z > -_MIN_SENSOR_HEIGHT_M else 0
    return np.array([0, 0, sensor_z], points.dtype)


def compute_elevations(rays: np.ndarray) -> np.ndarray:
    """Return the (N,) elevations in radians of rays (N, 3)."""
    return np.arctan2(rays[:, 2], np.hypot(rays[:, 0], rays[:, 1]))


def compute_ring_mask(rays: np.ndarray, ring_elevations: np.ndarray) -> np.ndarray:
    """Return the (N,) mask of the rays (N, 3) that a sensor with the sorted ring_elevations (B,) would measure.

    For each ring and azimuth step, this is the ray that is nearest in elevation, within _RING_HALF_WIDTH_RAD.
    """
    elevations = compute_elevations(rays)
    ring_indices = np.searchsorted((ring_elevations[1:] + ring_elevations[:-1]) / 2, elevations)
    errors = np.abs(elevations - ring_elevations[ring_indices])
    candidate_indices = np.flatnonzero(errors < _RING_HALF_WIDTH_RAD)
    candidate_indices = candidate_indices[np.argsort(errors[candidate_indices])]
    column_indices = np.arctan2(rays[candidate_indices, 1], rays[candidate_indices, 0]) // _COLUMN_WIDTH_RAD
    pixel_ids = column_indices.astype(np.int64) * len(ring_elevations) + ring_indices[candidate_indices]
    mask = np.zeros(len(rays), bool)
    mask[candidate_indices[np.unique(pixel_ids, return_index=True)[1]]] = True
    return mask


def replace_with_airborne_returns(
    scan: Scan,
    flow: np.ndarray | None,
    ego_motion: np.ndarray | None,
    sensor_position: np.ndarray,
    fraction: float,
    range_scale_m: float,
    rng: np.random.Generator,
) -> tuple[Scan, np.ndarray | None]:
    """Move `fraction` of the points toward sensor_position (3,), into the air, where they are static background.

    Their flow is that of ego_motion (4, 4), or NaN if it is None.
    """
    rays = scan.points[:, :3] - sensor_position
    ranges = np.linalg.norm(rays, axis=1)
    indices = np.flatnonzero((rng.random(len(ranges)) < fraction) & (ranges > MIN_AIRBORNE_RANGE_M))
    range_ratios = sample_airborne_ranges(rng, ranges[indices], range_scale_m) / ranges[indices]
    fields = {"points": scan.points.copy()}
    fields["points"][indices, :3] = sensor_position + rays[indices] * range_ratios[:, None]
    for name, airborne_value in _AIRBORNE_VALUES.items():
        if (values := getattr(scan, name)) is not None:
            fields[name] = values.astype(np.promote_types(values.dtype, np.int8) if name == "labels" else values.dtype)
            fields[name][indices] = airborne_value
    if flow is not None:
        flow = flow.copy()
        flow[indices] = np.nan if ego_motion is None else compute_rigid_flow(ego_motion, fields["points"][indices, :3])
    return replace(scan, **fields), flow  # type: ignore[arg-type]


def duplicate_returns(
    scan: Scan,
    flow: np.ndarray | None,
    ego_motion: np.ndarray | None,
    sensor_position: np.ndarray,
    return_count: int,
    noise_std_m: float,
    rng: np.random.Generator,
) -> tuple[Scan, np.ndarray | None]:
    """Append return_count - 1 copies of each point, with Gaussian noise along its ray from sensor_position (3,)."""
    point_count = len(scan.points)
    rays = scan.points[:, :3] - sensor_position
    directions = rays / np.maximum(np.linalg.norm(rays, axis=1, keepdims=True), np.finfo(np.float32).tiny)
    range_offsets = noise_std_m * rng.standard_normal((return_count - 1, point_count, 1), np.float32)
    offsets = (directions * range_offsets).reshape(-1, 3)
    indices = np.tile(np.arange(point_count), return_count)
    scan = scan.select(indices)
    scan.points[point_count:, :3] += offsets
    if flow is not None:
        flow = flow[indices]
        if ego_motion is not None:  # Under a rotation, a displaced static point has a different flow.
            flow[point_count:] += offsets @ (ego_motion[:3, :3] - np.eye(3)).T
    return scan, flow
