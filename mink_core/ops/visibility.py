"""Free-space and occlusion queries against a scan's rays. They need no sensor model."""

import math
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from mink_core.kernels import Array, device_function, element_kernel, float32, int64, local_array
from mink_core.ops.column_grid import ColumnGrid, build_column_grid, find_knn, get_cell_window, get_point_range

_RAY_COUNT = 3
_MAX_RAY_ANGLE_RAD = 0.1
"""A ray that passes a query at a wider angle is no evidence about it."""
_SEARCH_RADIUS_RAD = 0.25
_MIN_FREE_DEPTH_M = 0.2
_GRID_WIDTH = 512
_CELL_SIZE_RAD = 0.0205


class VisibilityMap(NamedTuple):
    viewpoints: Tensor
    """(B, 3): each frame's sensor position."""
    ranges: Tensor
    """(N,): the length of each ray in meters."""
    grid: ColumnGrid
    """The rays in Mercator coordinates, which preserve the order of nearby angular distances."""

    @classmethod
    def from_points(cls, points: Tensor, frame_ids: Tensor, viewpoints: Tensor) -> "VisibilityMap":
        directions, ranges = torch.empty_like(points), points.new_empty(len(points))
        _project_rays(len(points), points, frame_ids, viewpoints, directions=directions, ranges=ranges)
        grid = build_column_grid(directions, frame_ids, len(viewpoints), _CELL_SIZE_RAD, _GRID_WIDTH)
        return cls(viewpoints, ranges, grid)

    def query_visibility(self, queries: Tensor, frame_ids: Tensor) -> Tensor:
        """Compare `queries` (Q, 3) with the three rays nearest in direction. A frame id of -1 gives zeros.

        Returns (Q, 3) in meters, clipped to [0, 1]: the free-space depth behind the query, the occlusion depth in
        front of it, and the lateral distance to the nearest ray.
        """
        visibility = torch.empty_like(queries)
        _query_visibility(len(queries), self, queries, frame_ids, visibility=visibility)
        return visibility


@device_function
def _project_point(viewpoints: Array, frame: int, x: float, y: float, z: float) -> tuple[float, float, float, float]:
    """Return the azimuth, the Mercator ordinate, the range and the cosine of the elevation."""
    x, y, z = x - viewpoints[frame, 0], y - viewpoints[frame, 1], z - viewpoints[frame, 2]
    horizontal = math.sqrt(x * x + y * y) + 1e-6
    length = math.sqrt(horizontal * horizontal + z * z)
    return math.atan2(y, x), math.copysign(math.log((length + abs(z)) / horizontal), z), length, horizontal / length


@device_function
def compare_with_rays(rays: Array, frame: int, x: float, y: float, z: float) -> tuple[float, float, float]:
    """Return one row of `VisibilityMap.query_visibility`."""
    u, v, length, scale = _project_point(rays.viewpoints, frame, x, y, z)
    nearest = local_array(_RAY_COUNT, int64)
    mercator_distance = find_knn(rays.grid, frame, u, v, 0.0, _SEARCH_RADIUS_RAD, _RAY_COUNT, nearest)
    if nearest[0] < 0:
        return 0.0, 0.0, 1.0
    angle = scale * mercator_distance
    lateral_distance = min(angle * length, 1.0)
    if angle >= _MAX_RAY_ANGLE_RAD:
        return 0.0, 0.0, lateral_distance
    min_range = min(rays.ranges[nearest[0]], rays.ranges[nearest[1]], rays.ranges[nearest[2]])
    free_depth, occlusion_depth = min_range - length, length - rays.ranges[nearest[0]]
    return min(max(free_depth, 0.0), 1.0), min(max(occlusion_depth, 0.0), 1.0), lateral_distance


@device_function
def is_in_free_space(rays: Array, frame: int, x: float, y: float, z: float) -> bool:
    """Return whether the nearest rays above, below, left and right of a point all end behind it.

    Unlike `compare_with_rays`, it is never true on a surface between two rays, however sparse or grazing they are.
    """
    u, v, length, _ = _project_point(rays.viewpoints, frame, x, y, z)
    grid, squared_distances, ranges = rays.grid, local_array(4, float32), local_array(4, float32)
    radius = _SEARCH_RADIUS_RAD / 16.0
    while radius <= _SEARCH_RADIUS_RAD:
        for sector in range(4):
            squared_distances[sector], ranges[sector] = radius * radius, np.inf
        (first_u, last_u), (first_v, last_v) = get_cell_window(grid, u, v, radius)
        for cell_u in range(first_u, last_u + 1):
            start, stop = get_point_range(grid, frame, cell_u, first_v, last_v)
            for position in range(start, stop):
                du, dv = grid.points[position, 0] - u, grid.points[position, 1] - v
                sector = (2 if du > dv else 0) + (1 if du > -dv else 0)
                if du * du + dv * dv < squared_distances[sector]:
                    squared_distances[sector], ranges[sector] = du * du + dv * dv, rays.ranges[grid.indices[position]]
        if min(ranges[0], ranges[1], ranges[2], ranges[3]) < length + _MIN_FREE_DEPTH_M:
            return False
        if max(ranges[0], ranges[1], ranges[2], ranges[3]) < np.inf:
            return True
        radius *= 2.0
    return False


@element_kernel(1024)
def _project_rays(
    index: int, points: Array, frame_ids: Array, viewpoints: Array, directions: Array, ranges: Array
) -> None:
    frame = max(frame_ids[index], 0)
    u, v, ranges[index], _ = _project_point(viewpoints, frame, points[index, 0], points[index, 1], points[index, 2])
    directions[index, 0], directions[index, 1], directions[index, 2] = u, v, 0.0


@element_kernel(256)
def _query_visibility(index: int, rays: Array, queries: Array, frame_ids: Array, visibility: Array) -> None:
    values = (0.0, 0.0, 0.0)
    if frame_ids[index] >= 0:
        values = compare_with_rays(rays, frame_ids[index], queries[index, 0], queries[index, 1], queries[index, 2])
    visibility[index, 0], visibility[index, 1], visibility[index, 2] = values
