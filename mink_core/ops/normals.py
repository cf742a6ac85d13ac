"""Surface normals from the covariance of each point's nearest neighbors."""

import math
from typing import NamedTuple

from torch import Tensor

from mink_core.kernels import Array, device_function, element_kernel, float32, float64, int64, local_array
from mink_core.ops.column_grid import UNBOUNDED_RADIUS, ColumnGrid, build_column_grid, find_knn
from mink_core.ops.voxels import voxelize_points

NORMAL_STD, MINOR_AXIS_STD = 3, 4
"""Columns of a local plane, after the unit normal: the neighbors' standard deviations in meters, along the normal
and across their principal axis."""
MAX_LINE_STD_M = 0.06
"""A neighborhood with a smaller MINOR_AXIS_STD lies on one scan ring or on a pole, and its normal is unreliable."""
COARSE_VOXEL_SIZE_M = 0.7

_NEIGHBOR_COUNT = 10
_MAX_COARSE_NORMAL_STD_M = 0.06


class NormalEstimator(NamedTuple):
    """A batch of point clouds whose local planes are fitted on request, since most are never needed."""

    points: Tensor
    """(N, 3) float32."""
    frame_ids: Tensor
    """(N,); -1 for a point that is left out."""
    grid: ColumnGrid
    coarse_points: Tensor
    coarse_grid: ColumnGrid
    planes: Tensor
    """(N, 5): the normal, NORMAL_STD and MINOR_AXIS_STD; -1 until the plane is fitted."""

    @classmethod
    def from_grid(cls, points: Tensor, frame_ids: Tensor, frame_count: int, grid: ColumnGrid) -> "NormalEstimator":
        coarse = voxelize_points(points, frame_ids, COARSE_VOXEL_SIZE_M)
        coarse_grid = build_column_grid(coarse.centroids, coarse.batch_ids, frame_count, cell_size=2.0, width=96)
        return cls(points, frame_ids, grid, coarse.centroids, coarse_grid, points.new_full((len(points), 5), -1))

    def fit_planes(self, indices: Tensor) -> None:
        """Fill the rows of `planes` at `indices`, of any shape. An index of -1 is skipped."""
        _fit_missing_planes(indices.numel(), self, indices.flatten(), planes=self.planes)


@element_kernel(64)
def _fit_missing_planes(index: int, cloud: Array, indices: Array, planes: Array) -> None:
    point = indices[index]
    if point < 0 or planes[point, MINOR_AXIS_STD] >= 0:
        return
    x, y, z, frame = cloud.points[point, 0], cloud.points[point, 1], cloud.points[point, 2], cloud.frame_ids[point]
    neighbors = local_array(_NEIGHBOR_COUNT, int64)
    plane = (0.0, 0.0, 1.0, 0.0, 0.0)
    # One ring does not determine its plane. The coarse neighborhood reaches the next ring, and is used if it is flat.
    for is_coarse in range(2):
        grid, points = (cloud.coarse_grid, cloud.coarse_points) if is_coarse else (cloud.grid, cloud.points)
        find_knn(grid, frame, x, y, z, UNBOUNDED_RADIUS, _NEIGHBOR_COUNT, neighbors)
        if neighbors[0] < 0:
            break
        fit = _fit_plane(points, neighbors)
        if not is_coarse or (fit[NORMAL_STD] < _MAX_COARSE_NORMAL_STD_M and fit[MINOR_AXIS_STD] > 3 * MAX_LINE_STD_M):
            plane = fit
        if plane[MINOR_AXIS_STD] >= MAX_LINE_STD_M:
            break
    planes[point, 0], planes[point, 1], planes[point, 2], planes[point, 3], planes[point, 4] = plane


@device_function
def _fit_plane(points: Array, neighbors: Array) -> tuple[float, float, float, float, float]:
    """Solve the symmetric 3 x 3 eigenproblem in closed form."""
    mean_x = mean_y = mean_z = xx = xy = xz = yy = yz = zz = float64(0)
    for rank in range(_NEIGHBOR_COUNT):
        x = float64(points[neighbors[rank], 0] - points[neighbors[0], 0])
        y = float64(points[neighbors[rank], 1] - points[neighbors[0], 1])
        z = float64(points[neighbors[rank], 2] - points[neighbors[0], 2])
        mean_x, mean_y, mean_z = mean_x + x, mean_y + y, mean_z + z
        xx, xy, xz, yy, yz, zz = xx + x * x, xy + x * y, xz + x * z, yy + y * y, yz + y * z, zz + z * z
    weight = float64(1) / _NEIGHBOR_COUNT
    mean_x, mean_y, mean_z = weight * mean_x, weight * mean_y, weight * mean_z
    xx, yy, zz = weight * xx - mean_x * mean_x, weight * yy - mean_y * mean_y, weight * zz - mean_z * mean_z
    xy, xz, yz = weight * xy - mean_x * mean_y, weight * xz - mean_x * mean_z, weight * yz - mean_y * mean_z

    mean = (xx + yy + zz) / 3
    a, b, c = xx - mean, yy - mean, zz - mean
    spread = math.sqrt((a * a + b * b + c * c + 2 * (xy * xy + xz * xz + yz * yz)) / 6) + 1e-20
    determinant = a * (b * c - yz * yz) - xy * (xy * c - yz * xz) + xz * (xy * yz - b * xz)
    angle = math.acos(min(1.0, max(-1.0, determinant / (2 * spread * spread * spread)))) / 3
    cosine, sine = spread * math.cos(angle), spread * math.sqrt(float64(3)) * math.sin(angle)
    smallest, middle = mean - cosine - sine, mean - cosine + sine

    # Each row of the adjugate of (covariance - smallest) lies along the normal. The longest is the most accurate.
    a, b, c = xx - smallest, yy - smallest, zz - smallest
    aa, bb, cc = b * c - yz * yz, a * c - xz * xz, a * b - xy * xy
    ab, ac, bc = xz * yz - xy * c, xy * yz - xz * b, xy * xz - a * yz
    x, y, z = (aa, ab, ac) if aa >= max(bb, cc) else (ab, bb, bc) if bb >= cc else (ac, bc, cc)
    length = math.sqrt(x * x + y * y + z * z)
    if length < 1e-30:
        z, length = float64(1), float64(1)
    normal_std, minor_axis_std = math.sqrt(max(smallest, 0.0)), math.sqrt(max(middle, 0.0))
    return (
        float32(x / length), float32(y / length), float32(z / length),
        float32(normal_std), float32(minor_axis_std),
    )  # fmt: skip
