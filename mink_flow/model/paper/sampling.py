"""Farthest-point sampling, and the neighborhoods between the levels that it gives."""

from typing import NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

from mink_core.kernels import Array, element_kernel, float32
from mink_core.ops.point_subset import PointSubset
from mink_core.ops.segments import gather_rows
from mink_core.ops.transfer import upload

MAX_POINT_COUNT = 8192
"""Of the voxels of one cloud that the feature extractor reads."""
INTERPOLATION_NEIGHBOR_COUNT = 3
_VOXEL_NEIGHBOR_COUNT = 16
_BLOCK_SIZE = 32
_PADDING_COORDINATE_M = 1e5
_MIN_DISTANCE_M = 1e-10


def sample_farthest_points(points: Tensor, count: int) -> Tensor:
    """Return (B, count) indices into `points` (B, N, 3). Each is the farthest from those before it; the first is 0.

    The loop is sequential, so it runs on the host. A cloud with fewer distinct points repeats index 0.
    """
    clouds = points.cpu().contiguous().numpy()
    block_starts = np.arange(0, clouds.shape[1], _BLOCK_SIZE)
    bounds = np.minimum.reduceat(clouds, block_starts, 1), np.maximum.reduceat(clouds, block_starts, 1)
    indices = np.zeros((len(clouds), count), np.int64)
    _sample_farthest_points(
        len(clouds), clouds, *bounds, indices=indices,
        squared_distances=np.full(clouds.shape[:2], np.inf, np.float32),
        block_maxima=np.full(bounds[0].shape[:2], np.inf, np.float32),
        block_indices=np.zeros(bounds[0].shape[:2], np.int64),
    )  # fmt: skip
    return upload(indices, points.device)


@element_kernel(1)
def _sample_farthest_points(
    cloud: int, points: Array, lows: Array, highs: Array, indices: Array, squared_distances: Array,
    block_maxima: Array, block_indices: Array,
) -> None:  # fmt: skip
    """A block of consecutive points is skipped if its bounding box is too far from the last sample to change."""
    for rank in range(1, indices.shape[1]):
        last, best_block = indices[cloud, rank - 1], 0
        x, y, z = points[cloud, last, 0], points[cloud, last, 1], points[cloud, last, 2]
        for block in range(lows.shape[1]):
            dx = max(lows[cloud, block, 0] - x, x - highs[cloud, block, 0], 0.0)
            dy = max(lows[cloud, block, 1] - y, y - highs[cloud, block, 1], 0.0)
            if dx * dx + dy * dy < block_maxima[cloud, block]:
                maximum, farthest = float32(-1), 0
                for index in range(block * _BLOCK_SIZE, min((block + 1) * _BLOCK_SIZE, points.shape[1])):
                    dx, dy, dz = points[cloud, index, 0] - x, points[cloud, index, 1] - y, points[cloud, index, 2] - z
                    squared = min(squared_distances[cloud, index], dx * dx + dy * dy + dz * dz)
                    squared_distances[cloud, index] = squared
                    if squared > maximum:
                        maximum, farthest = squared, index
                block_maxima[cloud, block], block_indices[cloud, block] = maximum, farthest
            if block_maxima[cloud, block] > block_maxima[cloud, best_block]:
                best_block = block
        indices[cloud, rank] = block_indices[cloud, best_block]


class Neighborhoods(NamedTuple):
    rows: Tensor
    """(K, N, B): each center's neighbors, as rows of features whose leading axes are flattened."""
    offsets: Tensor
    """(K, N, B, 3): from the center to the neighbor, in meters."""

    def interpolate(self, values: Tensor) -> Tensor:
        """Return the mean of each center's neighbors' `values` (..., C), weighted by inverse distance."""
        weights = self.offsets.norm(dim=-1, keepdim=True).clamp_min(_MIN_DISTANCE_M).reciprocal()
        return (gather_features(values, self.rows) * (weights / weights.sum(0))).sum(0)


def gather_features(features: Tensor, rows: Tensor) -> Tensor:
    """Return (*rows.shape, C) from `features` (..., C), whose leading axes are flattened."""
    return features.flatten(0, -2).index_select(0, rows.flatten()).unflatten(0, rows.shape)


class PointPyramid:
    """B clouds, each with N centers in farthest-point order. A level is named by its stride: it has N / stride."""

    def __init__(self, points: Tensor, center_indices: Tensor, voxel_neighbors: Tensor) -> None:
        """`center_indices` (N, B) and their `voxel_neighbors` (K, N, B) are rows of `points` (V, 3)."""
        self.points, self.center_indices = points, center_indices
        self.centers = gather_features(points, center_indices)
        self.voxel_neighborhoods = Neighborhoods(
            voxel_neighbors, gather_features(points, voxel_neighbors) - self.centers
        )
        self._distances = torch.cdist(self.centers.transpose(0, 1), self.centers.transpose(0, 1))
        self._neighborhoods: dict[tuple[int, int, int], Neighborhoods] = {}

    @classmethod
    def from_voxels(cls, points: Tensor, frame_ids: Tensor, frame_count: int, center_count: int) -> Self:
        """Sample the centers of each frame from `points` (V, 3). A frame id of -1 leaves the point out."""
        sample = PointSubset.from_mask(frame_ids >= 0, frame_ids, frame_count).sample_evenly(MAX_POINT_COUNT)
        sample = sample[:, : max(int((sample >= 0).sum(1).max()), _VOXEL_NEIGHBOR_COUNT)]
        padded_points = gather_rows(points, sample.flatten(), _PADDING_COORDINATE_M).unflatten(0, sample.shape)
        sample = torch.where(sample < 0, sample[:, :1], sample).clamp_min(0)
        center_indices = sample.gather(1, sample_farthest_points(gather_features(points, sample), center_count))
        nearest = _find_nearest(
            torch.cdist(gather_features(points, center_indices), padded_points), _VOXEL_NEIGHBOR_COUNT
        )
        neighbors = sample.gather(1, nearest.flatten(1)).view(nearest.shape)
        return cls(points, center_indices.T.contiguous(), neighbors.permute(2, 1, 0).contiguous())

    def with_points(self, points: Tensor) -> "PointPyramid":
        """Return the pyramid of the same voxels at other `points` (V, 3)."""
        return PointPyramid(points, self.center_indices, self.voxel_neighborhoods.rows)

    def get_centers(self, stride: int) -> Tensor:
        """Return (N / stride, B, 3)."""
        return self.centers[: len(self.centers) // stride]

    def find_neighborhoods(self, stride: int, neighbor_stride: int, neighbor_count: int) -> Neighborhoods:
        """Return, for each center of the level `stride`, its nearest centers of the level `neighbor_stride`."""
        key = stride, neighbor_stride, neighbor_count
        if key not in self._neighborhoods:
            centers, candidate_count = self.get_centers(stride), len(self.get_centers(neighbor_stride))
            nearest = _find_nearest(self._distances[:, : len(centers), :candidate_count], neighbor_count)
            cloud_count = len(nearest)
            rows = nearest.permute(2, 1, 0).contiguous() * cloud_count + torch.arange(
                cloud_count, device=nearest.device
            )
            self._neighborhoods[key] = Neighborhoods(rows, gather_features(self.centers, rows) - centers)
        return self._neighborhoods[key]

    def upsample(self, values: Tensor, stride: int) -> Tensor:
        """Interpolate the `values` (M, B, C) of a coarser level at the centers of the level `stride`."""
        neighborhoods = self.find_neighborhoods(stride, len(self.centers) // len(values), INTERPOLATION_NEIGHBOR_COUNT)
        return neighborhoods.interpolate(values)


def _find_nearest(distances: Tensor, count: int) -> Tensor:
    return distances.topk(min(count, distances.shape[-1]), largest=False, sorted=False).indices
