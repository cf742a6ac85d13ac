"""Validation of a data set's poses against scan registration."""

from collections.abc import Sequence
from typing import TypeVar

import numpy as np
from scipy.spatial import KDTree

from mink_core.datasets.dataset import Dataset
from mink_core.errors import InputError
from mink_core.geometry.transforms import transform_points
from mink_core.preprocessing.ground_height import compute_height_above_ground
from mink_core.scan import Scan, ScanPair

Item = TypeVar("Item")

SAMPLE_COUNT = 6
_MAX_RANGE_M = 60.0
_VOXEL_SIZE_M = 0.2
_MIN_POINTS = 100
_MAX_QUERY_POINTS = 4000
_MAX_NEIGHBOR_DISTANCE_M = 0.5
_MIN_DISPLACEMENT_M = 0.15
"""Two transforms differ if the mean distance between the points that they produce exceeds this."""
_MAX_ERROR_RATIO = 1.15
"""The largest accepted ratio of the alignment error under the poses to the error after registration."""


def check_poses(dataset: Dataset) -> None:
    """Raise InputError if registration aligns at least half of the sampled pairs clearly better than the poses do.

    This detects camera-frame poses, inverted poses and wrong units. Pairs of a stationary sensor cannot show these
    errors and are not counted. A data set without poses passes.
    """
    moving_pair_count, misaligned_pairs = 0, []
    for pair in sample_evenly(dataset.pairs):
        points = _select_static_points(pair.source)
        if pair.ego_motion is None or min(len(points), len(_select_static_points(pair.target))) < _MIN_POINTS:
            continue
        registered = _register_pair(pair)
        pose_error_m = _compute_mean_displacement(registered, pair.ego_motion, points)
        motion_m = _compute_mean_displacement(registered, np.eye(4), points)
        moving_pair_count += max(pose_error_m, motion_m) > _MIN_DISPLACEMENT_M
        if pose_error_m > _MIN_DISPLACEMENT_M and (
            compute_alignment_error(pair, pair.ego_motion)
            > _MAX_ERROR_RATIO * compute_alignment_error(pair, registered)
        ):
            misaligned_pairs.append((pose_error_m, pair.name))
    if misaligned_pairs and 2 * len(misaligned_pairs) >= moving_pair_count:
        pose_error_m, name = max(misaligned_pairs)
        raise InputError(
            f"The poses do not align the scans in {len(misaligned_pairs)} of {moving_pair_count} sampled pairs "
            f"({name} is {pose_error_m:.2f} m from its registration, limit {_MIN_DISPLACEMENT_M} m). "
            "Each pose must be the world_from_lidar transform of its scan, in meters."
        )


def compute_alignment_error(pair: ScanPair, target_from_source: np.ndarray) -> float:
    """Return the mean truncated nearest-neighbor distance in meters from the transformed source to the target.

    The lower half of the source voxels is excluded, because the scan rings on the ground move with the sensor.
    """
    source, target = _select_static_points(pair.source), _select_static_points(pair.target)
    if not (len(source) and len(target)):
        return _MAX_NEIGHBOR_DISTANCE_M
    source = _downsample_points(source)
    source = source[source[:, 2] >= np.median(source[:, 2])]
    query_points = transform_points(target_from_source, source[:: len(source) // _MAX_QUERY_POINTS + 1])
    distances, _ = KDTree(target, balanced_tree=False).query(
        query_points, distance_upper_bound=_MAX_NEIGHBOR_DISTANCE_M
    )
    return float(distances.clip(max=_MAX_NEIGHBOR_DISTANCE_M).mean())


def sample_evenly(items: Sequence[Item]) -> list[Item]:
    """Return at most SAMPLE_COUNT evenly spaced items, including the first and the last."""
    return [items[index] for index in np.linspace(0, len(items) - 1, min(SAMPLE_COUNT, len(items)), dtype=int)]


def _register_pair(pair: ScanPair) -> np.ndarray:
    # These modules import torch, which importing mink_core.datasets must not do.
    from mink_core.registration.register import register_points

    scans = [_downsample_points(_select_static_points(scan)) for scan in (pair.source, pair.target)]
    source, target = ((points, compute_height_above_ground(points)) for points in scans)
    return register_points(source, target, pair.dt)


def _downsample_points(points: np.ndarray) -> np.ndarray:
    from mink_core.ops.voxels import compute_voxel_centroids

    return compute_voxel_centroids(points, _VOXEL_SIZE_M)


def _select_static_points(scan: Scan) -> np.ndarray:
    """Return the (M, 3) float32 points that are finite, within range, and not labeled as foreground."""
    range_mask = (np.abs(scan.points) < _MAX_RANGE_M).all(1)
    return scan.points[range_mask if scan.foreground is None else range_mask & (scan.foreground != 1)].astype(
        np.float32
    )


def _compute_mean_displacement(first_transform: np.ndarray, second_transform: np.ndarray, points: np.ndarray) -> float:
    return float(np.linalg.norm(transform_points(first_transform - second_transform, points), axis=1).mean())
