"""Connected components of occupied cells, by a lock-free union-find."""

import numpy as np
import torch
from torch import Tensor

from mink_core.kernels import Array, atomic_min, device_function, element_kernel
from mink_core.ops.segments import gather_rows
from mink_core.ops.sorting import PADDING_KEY, Groups, group_by_key
from mink_core.ops.transfer import get_constant
from mink_core.ops.voxel_keys import X_STEP, Y_STEP, find_lower_bound
from mink_core.ops.voxels import group_by_voxel

BEV_CELL_SIZE_M = 0.4


@device_function
def find_root(parents: Array, node: int) -> int:
    """Return the lowest index that `node` is known to be connected to."""
    parent = parents[node]
    while parent != node:
        grandparent = parents[parent]
        if grandparent != parent:
            parents[node] = grandparent  # Shortens the path. `node` is no root, so no merge depends on its entry.
        node, parent = parent, grandparent
    return node


@device_function
def merge_sets(parents: Array, first: int, second: int) -> int:
    """Connect two nodes, concurrently with other elements, and return their root at that moment."""
    while True:
        first, second = find_root(parents, first), find_root(parents, second)
        if first == second:
            return first
        low, high = min(first, second), max(first, second)
        previous = atomic_min(parents, high, low)
        if previous == high:
            return low
        first, second = previous, low  # Another element linked `high` first.


def group_connected_points(points: Tensor, frame_ids: Tensor, cell_size: float, is_solid: Tensor) -> Groups:
    """Group `points` (N, 3) by connected component. A cell that holds an `is_solid` point joins its 26 neighbors.

    A point in any other cell, or with a frame id of -1, is in no group.
    """
    cells = group_by_voxel(points, frame_ids, cell_size)
    is_occupied = cells.sum(is_solid.float()) > 0
    parents, roots = torch.arange(len(cells.keys), device=points.device), torch.empty_like(cells.keys)
    _link_adjacent_cells(len(parents), cells.keys, is_occupied, parents=parents)
    _read_roots(len(parents), parents, is_occupied, roots=roots)
    return group_by_key(gather_rows(roots, cells.group_ids, PADDING_KEY))


def group_bev_components(points: Tensor, frame_ids: Tensor, is_solid: Tensor) -> Groups:
    """As `group_connected_points`, in bird's-eye view."""
    flattened = points * get_constant((1.0, 1.0, 0.0), points.device)
    return group_connected_points(flattened, frame_ids, BEV_CELL_SIZE_M, is_solid)


def label_bev_components(points: np.ndarray, is_solid: np.ndarray) -> np.ndarray:
    """Return each point's component (N,), or -1, for one scan on the host."""
    tensor = torch.from_numpy(np.ascontiguousarray(points, np.float32))
    frame_ids = torch.zeros(len(tensor), dtype=torch.int64)
    return group_bev_components(tensor, frame_ids, torch.from_numpy(is_solid)).group_ids.numpy()


@element_kernel(512)
def _link_adjacent_cells(cell: int, keys: Array, is_occupied: Array, parents: Array) -> None:
    if not is_occupied[cell]:
        return
    for column in range(5):  # The columns with lower keys; the others link to this cell themselves.
        lowest_key = keys[cell] + (column // 3 - 1) * X_STEP + (column % 3 - 1) * Y_STEP - 1
        neighbor = find_lower_bound(keys, lowest_key)
        while neighbor < cell and keys[neighbor] <= lowest_key + 2:
            if is_occupied[neighbor]:
                merge_sets(parents, cell, neighbor)
            neighbor += 1


@device_function
def read_root(parents: Array, node: int) -> int:
    """As `find_root`, without changing `parents`."""
    while parents[node] != node:
        node = parents[node]
    return node


@element_kernel()
def _read_roots(cell: int, parents: Array, is_occupied: Array, roots: Array) -> None:
    roots[cell] = read_root(parents, cell) if is_occupied[cell] else PADDING_KEY
