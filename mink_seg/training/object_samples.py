"""Extraction of single objects from labeled scans, for copy-paste augmentation."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from mink_core.geometry.transforms import make_yaw_transform, transform_points
from mink_core.ops.components import label_bev_components
from mink_core.preprocessing.ground_height import compute_height_above_ground
from mink_core.scan import UNKNOWN, Scan
from mink_seg.labels.label_map import IGNORED

# Heights above the ground.
MAX_GROUND_HEIGHT_M = 0.1
MIN_OBSTACLE_HEIGHT_M = 0.3
_MAX_BACKGROUND_HEIGHT_M = 3.5
"""Background is cropped at this height, which separates a trunk from its crown and a pole from its arm."""
_MIN_SENSOR_HEIGHT_M = 0.5
_DEFAULT_SENSOR_HEIGHT_M = 1.8

# Limits of an extracted object.
_MIN_POINT_COUNT = 20
_MIN_RANGE_M = 3.0
_MIN_TOP_HEIGHT_M = 0.7
_MAX_GROUND_CLEARANCE_M = 0.8
_MAX_BACKGROUND_WIDTH_M = 3.0
_MAX_FOREGROUND_WIDTH_M = 20.0
_MAX_POINT_SPACING_M = 0.4

_MAX_SURFEL_COUNT = 1500
_MIN_SURFEL_RADIUS_M = 0.02
_RADIUS_PER_SPACING = 0.6
"""Above 0.5, so that adjacent surfels overlap."""
_SPACING_QUERY_COUNT = 48


class ObjectSample(NamedTuple):
    """The visible surface of one object, as K surfels: rectangles that face the sensor."""

    points: np.ndarray
    """(K, 3) in meters, in the object frame: origin on the ground below the centroid, -x toward the sensor."""
    labels: np.ndarray
    """(K,) class ids; IGNORED if the scan has none."""
    surfel_radii: np.ndarray
    """(K, 2) half of the width and of the height of each surfel, in meters."""
    range_m: float
    """The horizontal range at which the object was observed."""
    depth_m: float
    """The distance from the origin to the nearest surfel, along x."""
    is_foreground: bool
    label: int
    """The most frequent of `labels`."""


def estimate_sensor_position(points: np.ndarray, heights: np.ndarray) -> np.ndarray:
    """Return (3,) from (N, 3) points with (N,) heights above the ground.

    This is the origin, unless that is at ground level as in a vehicle frame: then it is a roof height above it.
    """
    stride = len(points) // 2000 + 1
    points, heights = points[::stride], heights[::stride]
    ranges = np.hypot(*points[:, :2].T)
    ground_z = np.median((points[:, 2] - heights)[ranges <= np.quantile(ranges, 0.2)])
    return np.array([0, 0, 0 if ground_z < -_MIN_SENSOR_HEIGHT_M else ground_z + _DEFAULT_SENSOR_HEIGHT_M], np.float32)


def extract_objects(scan: Scan) -> list[ObjectSample]:
    """Return the foreground objects of `scan`, and its small isolated background objects such as poles and bushes."""
    assert scan.foreground is not None
    heights = compute_height_above_ground(scan.points)
    sensor_position = estimate_sensor_position(scan.points, heights)
    labels = np.full(len(heights), IGNORED) if scan.labels is None else scan.labels
    samples = (
        _build_object_sample(scan.points[indices] - sensor_position, heights[indices], labels[indices], is_foreground)
        for is_foreground, objects in (
            (True, _find_foreground_objects(scan, labels, heights)),
            (False, _find_background_objects(scan, heights)),
        )
        for indices in objects
    )
    return [sample for sample in samples if sample is not None]


def _find_foreground_objects(scan: Scan, labels: np.ndarray, heights: np.ndarray) -> Iterator[np.ndarray]:
    """Yield the point indices of each instance. Points without an instance id form components of equal label."""
    candidate_mask = (scan.foreground == 1) & (heights > MAX_GROUND_HEIGHT_M)
    if scan.instances is not None:
        instance_indices = np.flatnonzero(candidate_mask & (scan.instances > 0))
        yield from _split_by_id(instance_indices, scan.instances[instance_indices])
        candidate_mask[instance_indices] = False
    for label in np.unique(labels[candidate_mask]):
        yield from _split_into_components(scan, heights, candidate_mask & (labels == label))


def _find_background_objects(scan: Scan, heights: np.ndarray) -> Iterator[np.ndarray]:
    """Yield the point indices of each component that is all background."""
    assert scan.foreground is not None
    # Foreground points are candidates too, so that a component that touches a foreground object is rejected.
    candidate_mask = (heights > MAX_GROUND_HEIGHT_M) & (heights < _MAX_BACKGROUND_HEIGHT_M)
    for indices in _split_into_components(scan, heights, candidate_mask & (scan.foreground != UNKNOWN)):
        if not scan.foreground[indices].any():
            yield indices


def _split_into_components(scan: Scan, heights: np.ndarray, mask: np.ndarray) -> list[np.ndarray]:
    """Return the point indices of each bird's-eye-view connected component of the points in `mask` (N,)."""
    indices = np.flatnonzero(mask)
    if not len(indices):
        return []
    component_ids = label_bev_components(scan.points[indices], heights[indices] > MIN_OBSTACLE_HEIGHT_M)
    return _split_by_id(indices[component_ids >= 0], component_ids[component_ids >= 0])


def _split_by_id(indices: np.ndarray, ids: np.ndarray) -> list[np.ndarray]:
    order = np.argsort(ids, kind="stable")
    groups = np.split(indices[order], np.flatnonzero(np.diff(ids[order])) + 1)
    return [group for group in groups if len(group) >= _MIN_POINT_COUNT]


def _build_object_sample(
    points: np.ndarray, heights: np.ndarray, labels: np.ndarray, is_foreground: bool
) -> ObjectSample | None:
    """Convert (K, 3) points relative to the sensor, with (K,) heights above the ground, or None if out of limits."""
    x, y, z = points.mean(0).tolist()
    range_m = float(np.hypot(x, y))
    max_width = _MAX_FOREGROUND_WIDTH_M if is_foreground else _MAX_BACKGROUND_WIDTH_M
    if (
        range_m < _MIN_RANGE_M
        or np.ptp(points[:, :2], axis=0).max() > max_width
        or heights.max() < _MIN_TOP_HEIGHT_M
        or heights.min() > _MAX_GROUND_CLEARANCE_M
    ):
        return None
    points = transform_points(make_yaw_transform(-np.arctan2(y, x)), points)
    azimuths, slopes = np.arctan2(points[:, 1], points[:, 0]), points[:, 2] / np.hypot(*points[:, :2].T)
    image_points = range_m * np.column_stack([azimuths, slopes])
    spacings = _estimate_point_spacings(image_points)
    if spacings.max() > _MAX_POINT_SPACING_M:
        return None
    surfel_radii = np.maximum(_RADIUS_PER_SPACING * spacings, _MIN_SURFEL_RADIUS_M)
    if len(points) > _MAX_SURFEL_COUNT:  # Keep one point per cell, which bounds the cost of pasting.
        cell_size = np.sqrt(np.ptp(image_points, axis=0).prod() / _MAX_SURFEL_COUNT)
        _, indices = np.unique(np.floor(image_points / cell_size) @ (1, 1j), return_index=True)
        points, labels, surfel_radii = points[indices], labels[indices], np.maximum(surfel_radii, 0.9 * cell_size)
    distinct_labels, label_counts = np.unique(labels, return_counts=True)
    object_points = (points - (range_m, 0, z - heights.mean())).astype(np.float32)
    label = int(distinct_labels[label_counts.argmax()])
    # The point spacing is proportional to the range, which varies along a long vehicle.
    surfel_radii = np.outer(np.hypot(*points[:, :2].T) / range_m, surfel_radii).astype(np.float32)
    depth_m = -float(object_points[:, 0].min())
    return ObjectSample(object_points, labels, surfel_radii, range_m, depth_m, is_foreground, label)


def _estimate_point_spacings(image_points: np.ndarray) -> np.ndarray:
    """Return the typical horizontal and vertical distance (2,) between neighbors among `image_points` (K, 2).

    The vertical one is infinite for a single row of points; the horizontal one is 0 for a single column.
    """
    queries = image_points[:: len(image_points) // _SPACING_QUERY_COUNT + 1]
    horizontal, vertical = (np.abs(queries[:, axis, None] - image_points[:, axis]) for axis in range(2))
    spacings = [
        np.quantile(np.where(along > across, along, np.inf).min(1), 0.7, method="lower")
        for along, across in ((horizontal, vertical), (vertical, horizontal))
    ]
    return np.array([spacings[0] if spacings[0] < _MAX_POINT_SPACING_M else 0.0, spacings[1]])
