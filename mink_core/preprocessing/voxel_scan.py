"""Voxels, heights and network inputs: of a batch on any device, and of one scan as arrays on the host."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from mink_core.geometry.transforms import make_yaw_transform
from mink_core.ops.sorting import Groups
from mink_core.ops.voxels import Voxels, voxelize_points
from mink_core.preprocessing.filtering import find_valid_points
from mink_core.preprocessing.ground_height import TABLE_COUNT, compute_height_above_ground, fill_heights

INPUT_CHANNELS = 6
_GROUND_TABLE_WIDTH = 416
"""In 1 m cells. The few points beyond 200 m take the ground level of the outermost cells."""


def compute_grid_transform(points: np.ndarray) -> np.ndarray:
    """Return grid_from_scan: a rotation about z and a translation along it, which `points` (N, 3) determine.

    The position of voxel boundaries changes a result slightly. In this frame it does not depend on the scan's axes.
    """
    x, y, z = (points[:, axis].mean(dtype=np.float64) for axis in range(3))
    return make_yaw_transform(-np.arctan2(y, x), (0, 0, -z))


def compute_voxel_heights(voxels: Voxels, frame_count: int) -> Tensor:
    """Return (V,): the height of each voxel above the ground of its frame, in meters."""
    tables = voxels.centroids.new_full((TABLE_COUNT, frame_count * _GROUND_TABLE_WIDTH**2), torch.inf)
    heights = tables.new_empty(len(voxels.centroids))
    fill_heights(voxels.centroids, voxels.batch_ids, _GROUND_TABLE_WIDTH, tables, heights)
    return heights


def compute_input_features(centroids: Tensor, heights: Tensor, voxel_size: float) -> Tensor:
    """Return (V, INPUT_CHANNELS). Only what transfers between sensors: no position, intensity or point count."""
    positions = centroids / voxel_size
    height_features = torch.stack([torch.ones_like(heights), (heights / 0.3).tanh(), heights.clamp(-1, 6) / 2], 1)
    return torch.cat([height_features, 2 * (positions - positions.floor()) - 1], 1)


@dataclass(frozen=True)
class VoxelScan:
    """The V voxels of one scan."""

    voxel_size: float
    groups: Groups
    centroids: np.ndarray
    """(V, 3) float32."""
    heights: np.ndarray
    """(V,): above the ground."""
    point_indices: np.ndarray
    """(M,): the input rows that were voxelized."""

    def __len__(self) -> int:
        return len(self.centroids)

    @property
    def keys(self) -> np.ndarray:
        return self.groups.keys.numpy()

    @property
    def point_to_voxel(self) -> np.ndarray:
        """(M,)."""
        return self.groups.group_ids.numpy()

    def compute_input_features(self) -> Tensor:
        return compute_input_features(torch.from_numpy(self.centroids), torch.from_numpy(self.heights), self.voxel_size)

    def compute_means(self, values: np.ndarray) -> np.ndarray:
        """Return each voxel's float32 mean of `values` (N,), one for each input row, leaving out NaN."""
        return self.groups.compute_nan_means(torch.from_numpy(values[self.point_indices].astype(np.float32))).numpy()

    def scatter_to_input_points(self, values: np.ndarray, point_count: int, fill_value: float) -> np.ndarray:
        """(V,) to (point_count,), with `fill_value` for the rows that were not voxelized."""
        scattered = np.full(point_count, fill_value, values.dtype)
        scattered[self.point_indices] = values[self.point_to_voxel]
        return scattered


def voxelize_scan(points: np.ndarray, voxel_size: float, name: str = "The scan") -> VoxelScan:
    """Voxelize the valid rows of `points` (N, 3) on the host."""
    indices = find_valid_points(points, name)
    valid_points = torch.from_numpy(points.take(indices, axis=0).astype(np.float32, copy=False))
    voxels = voxelize_points(valid_points, torch.zeros(len(indices), dtype=torch.int64), voxel_size)
    centroids = voxels.centroids.numpy()
    return VoxelScan(voxel_size, voxels.groups, centroids, compute_height_above_ground(centroids), indices)
