"""Exact neighbor search on a grid of vertical columns, for a batch of point clouds.

Points are sorted by frame, then by their cell in x and y, so a run of cells along y is one run of points.
"""

import math
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from mink_core.kernels import (
    Array,
    device_function,
    element_kernel,
    float32,
    float64,
    int32,
    int64,
    local_array,
    uint64,
)
from mink_core.ops.sorting import sort_by_bucket

MAX_NEIGHBOR_COUNT = 10
UNBOUNDED_RADIUS = 1e4

_UNIFORM_FRACTION = 0.3
"""Cells have their nominal size within this fraction of the grid's width from the origin."""
_OUTER_SCALE = 0.15
"""Farther cells are larger by the inverse of this factor, and the outermost extend to infinity."""
_ALL_INDICES = 1 << 31


class ColumnGrid(NamedTuple):
    points: Tensor
    """(N, 3) float32, sorted by cell."""
    indices: Tensor
    """(N,) int32: the input row of each sorted point."""
    cell_offsets: Tensor
    """(frame_count * width * width + 1,) int32."""
    cell_size: float
    width: int

    def query_nearest(self, queries: Tensor, frame_ids: Tensor, radius: float) -> tuple[Tensor, Tensor]:
        """Find each of `queries` (Q, 3) its nearest point in its frame; a frame id of -1 skips the query.

        Returns the input rows (Q,) and the distances (Q,): -1 and infinity where no point is within `radius`.
        """
        indices, distances = frame_ids.new_empty(len(queries)), queries.new_empty(len(queries))
        _query_nearest(len(queries), self, queries, frame_ids, float(radius), indices=indices, distances=distances)
        return indices, distances

    def query_knn(self, queries: Tensor, frame_ids: Tensor, neighbor_count: int) -> Tensor:
        """Return (Q, neighbor_count) input rows, nearest first.

        A frame with fewer points repeats the farthest. An empty frame, or a frame id of -1, gives -1.
        """
        if not 0 < neighbor_count <= MAX_NEIGHBOR_COUNT:
            raise ValueError(f"neighbor_count={neighbor_count} is outside 1 to {MAX_NEIGHBOR_COUNT}.")
        indices = frame_ids.new_empty(len(queries), neighbor_count)
        _query_knn(len(queries), self, queries, frame_ids, indices=indices)
        return indices


def build_column_grid(
    points: Tensor, frame_ids: Tensor, frame_count: int, cell_size: float = 0.8, width: int = 192
) -> ColumnGrid:
    """Index `points` (N, 3) float32 by `frame_ids` (N,). A frame id of -1 leaves the point out."""
    cell_ids, cell_count = torch.empty_like(frame_ids, dtype=torch.int32), frame_count * width * width
    _compute_cell_ids(len(points), points, frame_ids, cell_size, width, cell_count, cell_ids=cell_ids)
    order, cell_offsets = sort_by_bucket(cell_ids, cell_count)
    return ColumnGrid(points.index_select(0, order), order, cell_offsets, cell_size, width)


@device_function
def get_grid_position(coordinate: float, cell_size: float, width: int) -> float:
    """Map a coordinate to [0, width) in cells. The map never stretches a distance, so search windows stay valid."""
    cells, extent = coordinate / cell_size, float32(width)
    inner = min(max(cells, -_UNIFORM_FRACTION * extent), _UNIFORM_FRACTION * extent)
    position = inner + _OUTER_SCALE * (cells - inner) + 0.5 * extent
    return min(position, extent - 0.5) if position > 0.0 else 0.0  # NaN maps to 0.


@device_function
def get_cell_range(grid: Array, low: float, high: float) -> tuple[int, int]:
    """Return the first and last cell, along one axis, that hold coordinates from `low` to `high`."""
    size, width = grid.cell_size, grid.width
    return int(get_grid_position(low, size, width)), int(get_grid_position(high, size, width))


@device_function
def get_cell_window(grid: Array, x: float, y: float, radius: float) -> tuple[tuple[int, int], tuple[int, int]]:
    """Return the cell ranges, along x and along y, that cover the square of half side `radius` around a position."""
    return get_cell_range(grid, x - radius, x + radius), get_cell_range(grid, y - radius, y + radius)


@device_function
def get_point_range(grid: Array, frame: int, cell_x: int, first_y: int, last_y: int) -> tuple[int, int]:
    """Return the start and stop, among the sorted points, of a run of cells along y."""
    base = (frame * grid.width + cell_x) * grid.width
    return grid.cell_offsets[uint64(base + first_y)], grid.cell_offsets[uint64(base + last_y + 1)]


@device_function
def compute_squared_distance(points: Array, index: int, x: float, y: float, z: float) -> float:
    row = uint64(index)  # Unsigned, which spares the check for a negative index.
    dx, dy, dz = points[row, 0] - x, points[row, 1] - y, points[row, 2] - z
    return dx * dx + dy * dy + dz * dz


@device_function
def search_within(
    grid: Array, frame: int, x: float, y: float, z: float, radius: float, first_index: int, stop_index: int,
    neighbor_count: int, keys: Array,
) -> None:  # fmt: skip
    """Fill `keys` with the nearest points within `radius` whose input rows are in [first_index, stop_index).

    The search visits the query's cell, then the rest of its strip, then the strips to either side, and each visit
    covers only the cells that can hold a point nearer than the farthest kept so far.
    """
    last = neighbor_count - 1
    for rank in range(neighbor_count):
        keys[rank] = _pack_neighbor(radius * radius, -1)
    u, v = get_grid_position(x, grid.cell_size, grid.width), get_grid_position(y, grid.cell_size, grid.width)
    center_x, center_y, inverse_area = int(u), int(v), 1.0 / (grid.cell_size * grid.cell_size)
    bound, visit, consecutive_misses = radius * radius, -1, 0
    while consecutive_misses < 2:
        visit += 1
        step = max(visit - 1, 0) >> 1
        cell_x = center_x - step if visit & 1 else center_x + step
        gap = max(float32(cell_x) - u, u - float32(cell_x + 1), 0.0)
        remainder = bound * inverse_area - gap * gap
        if not (remainder > 0.0 and 0 <= cell_x < grid.width):
            consecutive_misses += 1
            continue
        consecutive_misses, half_length = 0, math.sqrt(remainder)
        first_y = int(max(v - half_length, 0.0))
        last_y = int(min(v + half_length, float32(grid.width - 1)))
        if visit == 0:
            first_y, last_y = center_y, center_y
        elif visit == 1:
            last_y = center_y - 1
        elif visit == 2:
            first_y = center_y + 1
        start, stop = get_point_range(grid, frame, cell_x, first_y, last_y)
        for position in range(start, stop):
            squared, index = compute_squared_distance(grid.points, position, x, y, z), grid.indices[uint64(position)]
            key = _pack_neighbor(squared, index) if first_index <= index < stop_index else keys[last]
            for rank in range(neighbor_count):  # Sorted insertion, without a branch to mispredict.
                kept = keys[rank]
                keys[rank], key = key if key < kept else kept, kept if key < kept else key
        bound = _get_squared_distance(keys[last])


@device_function
def _pack_neighbor(squared_distance: float, index: int) -> float:
    """Return a float64 that sorts by distance, then by index. NaN sorts last."""
    bits = int64(float32(squared_distance).view(int32)) & 0x7FFFFFFF
    return int64(bits << 31 | index & 0x7FFFFFFF).view(float64)


@device_function
def _get_squared_distance(key: float) -> float:
    return int32(float64(key).view(int64) >> 31).view(float32)


@device_function
def _get_index(key: float) -> int:
    index = float64(key).view(int64) & 0x7FFFFFFF
    return index if index != 0x7FFFFFFF else -1


@device_function
def find_nearest_among(
    grid: Array, frame: int, x: float, y: float, z: float, radius: float, first_index: int, stop_index: int
) -> tuple[int, float]:
    """Return the nearest input row in [first_index, stop_index) and its distance; -1 and infinity for none."""
    keys = local_array(1, float64)
    search_within(grid, frame, x, y, z, radius, first_index, stop_index, 1, keys)
    index = _get_index(keys[0])
    return index, math.sqrt(_get_squared_distance(keys[0])) if index >= 0 else float32(np.inf)


@device_function
def find_nearest(grid: Array, frame: int, x: float, y: float, z: float, radius: float) -> tuple[int, float]:
    return find_nearest_among(grid, frame, x, y, z, radius, -_ALL_INDICES, _ALL_INDICES)


@device_function
def find_knn(
    grid: Array, frame: int, x: float, y: float, z: float, max_radius: float, neighbor_count: int, indices: Array
) -> float:
    """Fill `indices` with the nearest input rows within `max_radius`, repeating the farthest if there are too few.

    Returns the distance to the nearest.
    """
    keys, radius = local_array(MAX_NEIGHBOR_COUNT, float64), min(2.0 * grid.cell_size, max_radius)
    while True:
        search_within(grid, frame, x, y, z, radius, -_ALL_INDICES, _ALL_INDICES, neighbor_count, keys)
        if _get_index(keys[neighbor_count - 1]) >= 0 or radius >= max_radius:
            break
        radius = min(2.5 * radius, max_radius)
    index = -1
    for rank in range(neighbor_count):
        index = indices[rank] = _get_index(keys[rank]) if _get_index(keys[rank]) >= 0 else index
    return math.sqrt(_get_squared_distance(keys[0]))


@element_kernel(8192)
def _compute_cell_ids(
    index: int, points: Array, frame_ids: Array, cell_size: float, width: int, cell_count: int, cell_ids: Array
) -> None:
    cell_x = int(get_grid_position(points[index, 0], cell_size, width))
    cell_y = int(get_grid_position(points[index, 1], cell_size, width))
    cell_ids[index] = (frame_ids[index] * width + cell_x) * width + cell_y if frame_ids[index] >= 0 else cell_count


@element_kernel(256)
def _query_nearest(
    index: int, grid: Array, queries: Array, frame_ids: Array, radius: float, indices: Array, distances: Array
) -> None:
    indices[index], distances[index] = -1, np.inf
    if frame_ids[index] >= 0:
        x, y, z = queries[index, 0], queries[index, 1], queries[index, 2]
        indices[index], distances[index] = find_nearest(grid, frame_ids[index], x, y, z, radius)


@element_kernel(64)
def _query_knn(index: int, grid: Array, queries: Array, frame_ids: Array, indices: Array) -> None:
    nearest, neighbor_count = local_array(MAX_NEIGHBOR_COUNT, int64), indices.shape[1]
    if frame_ids[index] >= 0:
        x, y, z = queries[index, 0], queries[index, 1], queries[index, 2]
        find_knn(grid, frame_ids[index], x, y, z, UNBOUNDED_RADIUS, neighbor_count, nearest)
    for rank in range(neighbor_count):
        indices[index, rank] = nearest[rank] if frame_ids[index] >= 0 else -1
