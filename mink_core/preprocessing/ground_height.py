"""Height above the local ground, from the lowest point of each 1 m cell. This module does not import torch."""

import math

import numpy as np

from mink_core.kernels import Array, atomic_min, device_function, element_kernel, float32, float64, uint64

TABLE_COUNT = 3
"""Per cell: the lowest point, the same without pits, and the same for ground cells only."""
MARGIN_CELLS = 5
"""The radius of the neighborhood that a cell is compared with."""

_MAX_SLOPE = 0.15
_ROUGHNESS_M = 0.08
_PIT_DEPTH_M = 0.3
_MIN_LEVEL_NEIGHBOR_FRACTION = 0.3
_LOWEST, _WITHOUT_PITS, _GROUND = range(TABLE_COUNT)


def compute_height_above_ground(points: np.ndarray) -> np.ndarray:
    """Return the heights (N,) in meters of one scan's finite `points` (N, 3), on the host.

    Where the ground was removed, the lowest points nearby stand in for it.
    """
    cells = np.floor(points[:, :2].T)
    low, high = cells.min(1), cells.max(1)
    width = int((high - low).max()) + 2 * MARGIN_CELLS + 3
    centered = (points - np.append((low + high) // 2, 0).astype(points.dtype)).astype(np.float32, copy=False)
    tables, heights = np.full((TABLE_COUNT, width * width), np.inf, np.float32), np.empty(len(points), np.float32)
    fill_heights(centered, np.zeros(len(points), np.int64), width, tables, heights)
    return heights


def fill_heights(points: Array, frame_ids: Array, width: int, tables: Array, heights: Array) -> None:
    """Write the `heights` (N,) of `points` (N, 3) float32, on any device. A frame id of -1 gives 0.

    `tables` (TABLE_COUNT, frame_count * width * width) float32 starts at infinity. Each frame's cells are centered
    on the origin, and points beyond them count toward the outermost cell inside the margin.
    """
    _record_lowest_points(len(points), points, frame_ids, width, lowest=tables[_LOWEST])
    cell_count = tables.shape[1]
    _remove_pits(cell_count, tables[_LOWEST], width, kept=tables[_WITHOUT_PITS])
    _remove_steep_cells(cell_count, tables[_WITHOUT_PITS], width, ground=tables[_GROUND])
    _interpolate_ground(cell_count, tables[_GROUND], width, lowest=tables[_LOWEST])
    _subtract_ground(len(points), points, frame_ids, width, tables[_LOWEST], heights=heights)


@device_function
def _get_cell(points: Array, frame_ids: Array, index: int, width: int) -> int:
    cell = frame_ids[index]
    for axis in range(2):
        coordinate = int(math.floor(points[index, axis])) + width // 2  # noqa: RUF046
        cell = cell * width + min(max(coordinate, MARGIN_CELLS), width - MARGIN_CELLS - 1)
    return cell


@element_kernel(8192)
def _record_lowest_points(index: int, points: Array, frame_ids: Array, width: int, lowest: Array) -> None:
    if frame_ids[index] >= 0:
        cell = _get_cell(points, frame_ids, index, width)
        if points[index, 2] < lowest[cell]:
            atomic_min(lowest, cell, points[index, 2])


@element_kernel(8192)
def _remove_pits(cell: int, lowest: Array, width: int, kept: Array) -> None:
    """Reflections put a few returns far below the road: drop a cell with few neighbors near its level."""
    if lowest[cell] == np.inf:
        return
    occupied_count = level_count = 0
    for dx in range(-2, 3):
        for dy in range(-2, 3):
            occupied_count += lowest[cell + dx * width + dy] < np.inf
            level_count += lowest[cell + dx * width + dy] < lowest[cell] + _PIT_DEPTH_M
    if float32(level_count) >= _MIN_LEVEL_NEIGHBOR_FRACTION * float32(occupied_count) - 1e-3:
        kept[cell] = lowest[cell]


@element_kernel(8192)
def _remove_steep_cells(cell: int, lowest: Array, width: int, ground: Array) -> None:
    """A cell is ground unless it rises from a nearby one more steeply than a road can."""
    if lowest[cell] == np.inf:
        return
    for dx in range(-MARGIN_CELLS, MARGIN_CELLS + 1):
        for dy in range(-MARGIN_CELLS, MARGIN_CELLS + 1):
            max_rise = _ROUGHNESS_M + _MAX_SLOPE * math.sqrt(float32(dx * dx + dy * dy))
            if lowest[uint64(cell + dx * width + dy)] + max_rise < lowest[cell]:
                return
    ground[cell] = lowest[cell]


@element_kernel(8192)
def _interpolate_ground(cell: int, ground: Array, width: int, lowest: Array) -> None:
    """Give an occupied non-ground cell the inverse-distance-weighted level of the ground around it."""
    if lowest[cell] == np.inf or ground[cell] < np.inf:
        return
    total = total_weight = float64(0)
    for dx in range(-MARGIN_CELLS, MARGIN_CELLS + 1):
        for dy in range(-MARGIN_CELLS, MARGIN_CELLS + 1):
            level = ground[uint64(cell + dx * width + dy)]
            if level < np.inf:
                weight = 1 / ((dx * dx + dy * dy) * (dx * dx + dy * dy))
                total, total_weight = total + weight * level, total_weight + weight
    if total_weight > 0:
        lowest[cell] = total / total_weight


@element_kernel(8192)
def _subtract_ground(index: int, points: Array, frame_ids: Array, width: int, levels: Array, heights: Array) -> None:
    heights[index] = 0
    if frame_ids[index] >= 0:
        heights[index] = points[index, 2] - levels[_get_cell(points, frame_ids, index, width)]
