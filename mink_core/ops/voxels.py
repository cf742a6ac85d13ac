"""Voxelization of a batch of point clouds."""

import math
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from mink_core.kernels import Array, device_function, element_kernel, float64
from mink_core.ops.sorting import PADDING_KEY, Groups, group_by_key
from mink_core.ops.voxel_keys import AXIS_BITS


class Voxels(NamedTuple):
    """The V occupied cells of a cubic grid, sorted by key, so the order of the points does not matter."""

    groups: Groups
    """The points of each voxel."""
    centroids: Tensor
    """(V, 3) float32."""
    batch_ids: Tensor
    """(V,), ascending, then -1 for padding."""


def group_by_voxel(points: Tensor, batch_ids: Tensor, voxel_size: float, axis_bits: int = AXIS_BITS) -> Groups:
    """Group finite `points` (N, 3) float32 by batch id, then by voxel. A batch id of -1 leaves the point out.

    Coordinates wrap around after 2**axis_bits voxels, and the key's other bits hold the batch id.
    """
    keys = torch.empty_like(batch_ids)
    _compute_keys(len(keys), points, batch_ids, voxel_size, axis_bits, keys=keys)
    return group_by_key(keys)


def voxelize_points(points: Tensor, batch_ids: Tensor, voxel_size: float, axis_bits: int = AXIS_BITS) -> Voxels:
    """As `group_by_voxel`, with each voxel's centroid and batch id."""
    groups = group_by_voxel(points, batch_ids, voxel_size, axis_bits)
    centroids, voxel_batch_ids = points.new_empty(len(groups.keys), 3), torch.empty_like(groups.keys)
    _compute_centroids(len(centroids), points, batch_ids, groups, centroids=centroids, voxel_batch_ids=voxel_batch_ids)
    return Voxels(groups, centroids, voxel_batch_ids)


def compute_voxel_centroids(points: np.ndarray, voxel_size: float) -> np.ndarray:
    """Downsample one scan's finite `points` (N, 3) on the host."""
    tensor = torch.from_numpy(np.ascontiguousarray(points, np.float32))
    return voxelize_points(tensor, torch.zeros(len(tensor), dtype=torch.int64), voxel_size).centroids.numpy()


@device_function
def _quantize_coordinate(coordinate: float, voxel_size: float, axis_bits: int) -> int:
    return (int(math.floor(coordinate / voxel_size)) + (1 << (axis_bits - 1))) & ((1 << axis_bits) - 1)  # noqa: RUF046


@element_kernel(8192)
def _compute_keys(index: int, points: Array, batch_ids: Array, voxel_size: float, axis_bits: int, keys: Array) -> None:
    key = batch_ids[index]
    for axis in range(3):
        key = key << axis_bits | _quantize_coordinate(points[index, axis], voxel_size, axis_bits)
    keys[index] = key if batch_ids[index] >= 0 else PADDING_KEY


@element_kernel()
def _compute_centroids(
    voxel: int, points: Array, batch_ids: Array, groups: Array, centroids: Array, voxel_batch_ids: Array
) -> None:
    start, stop = groups.offsets[voxel], groups.offsets[voxel + 1]
    x = y = z = float64(0)
    for position in range(start, stop):
        point = groups.order[position]
        x, y, z = x + points[point, 0], y + points[point, 1], z + points[point, 2]
    point_count = max(stop - start, 1)
    centroids[voxel, 0], centroids[voxel, 1], centroids[voxel, 2] = x / point_count, y / point_count, z / point_count
    voxel_batch_ids[voxel] = batch_ids[groups.order[start]] if start < stop else -1
