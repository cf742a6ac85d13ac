"""Weighted DBSCAN on a batch of point clouds. It gives the partition of scikit-learn's, which defines it."""

import numpy as np
import torch
from torch import Tensor

from mink_core.kernels import Array, element_kernel, int64, uint64
from mink_core.ops.column_grid import (
    build_column_grid,
    compute_squared_distance,
    get_cell_range,
    get_cell_window,
    get_point_range,
)
from mink_core.ops.components import merge_sets, read_root

NOISE = -1


def run_dbscan(
    points: Tensor, frame_ids: Tensor, frame_count: int, weights: Tensor, eps: float, min_samples: int
) -> Tensor:
    """Return (N,): for each of `points` (N, 3), the lowest core point index of its cluster, or NOISE.

    A core point has a total of `min_samples` integer `weights` (N,) within `eps` in its frame, its own included.
    """
    grid = build_column_grid(points, frame_ids, frame_count, cell_size=eps / 2, width=384)
    parents, labels = torch.empty_like(frame_ids), torch.empty_like(frame_ids)
    _mark_core_points(len(points), grid, points, frame_ids, weights, eps, min_samples, parents=parents)
    _link_core_points(len(points), grid, frame_ids, eps, parents=parents)
    _label_points(len(points), grid, points, frame_ids, parents, eps, labels=labels)
    return labels


def run_sklearn_dbscan(
    points: Tensor, frame_ids: Tensor, frame_count: int, weights: Tensor, eps: float, min_samples: int
) -> Tensor:
    """As `run_dbscan`, with scikit-learn's own implementation, on the host."""
    from sklearn.cluster import DBSCAN

    point_array, frame_array, weight_array = (tensor.cpu().numpy() for tensor in (points, frame_ids, weights))
    labels = np.full(len(points), NOISE)
    for frame in range(frame_count):
        if len(indices := np.flatnonzero(frame_array == frame)):
            model = DBSCAN(eps=eps, min_samples=min_samples)
            cluster_ids = model.fit_predict(point_array[indices], sample_weight=weight_array[indices])
            core_indices = model.core_sample_indices_
            first_cores = core_indices[np.unique(cluster_ids[core_indices], return_index=True)[1]]
            labels[indices] = np.append(indices[first_cores], NOISE)[cluster_ids]
    return torch.from_numpy(labels).to(points.device)


@element_kernel(512)
def _mark_core_points(
    index: int, grid: Array, points: Array, frame_ids: Array, weights: Array, eps: float, min_samples: int,
    parents: Array,
) -> None:  # fmt: skip
    """Make each core point its own parent, and give the others NOISE."""
    parents[index], total = NOISE, 0
    if frame_ids[index] < 0:
        return
    x, y, z = points[index, 0], points[index, 1], points[index, 2]
    (first_x, last_x), (first_y, last_y) = get_cell_window(grid, x, y, eps)
    for cell_x in range(first_x, last_x + 1):
        start, stop = get_point_range(grid, frame_ids[index], cell_x, first_y, last_y)
        for position in range(start, stop):
            if compute_squared_distance(grid.points, position, x, y, z) <= eps * eps:
                total += weights[grid.indices[position]]
                if total >= min_samples:
                    parents[index] = index
                    return


@element_kernel(128)
def _link_core_points(own_position: int, grid: Array, frame_ids: Array, eps: float, parents: Array) -> None:
    """Merge each core point with the core points within `eps` that precede it in the grid."""
    index = int64(grid.indices[own_position])
    root = parents[index]
    if root == NOISE:
        return
    x, y, z = grid.points[own_position, 0], grid.points[own_position, 1], grid.points[own_position, 2]
    (first_x, last_x), (first_y, last_y) = get_cell_range(grid, x - eps, x), get_cell_range(grid, y - eps, y + eps)
    for cell_x in range(first_x, last_x + 1):
        start, stop = get_point_range(grid, frame_ids[index], cell_x, first_y, last_y)
        for position in range(start, min(stop, own_position)):
            parent = parents[uint64(grid.indices[position])]
            if (
                parent != root
                and parent != NOISE
                and compute_squared_distance(grid.points, position, x, y, z) <= eps * eps
            ):
                root = merge_sets(parents, root, int64(grid.indices[position]))


@element_kernel(1024)
def _label_points(
    index: int, grid: Array, points: Array, frame_ids: Array, parents: Array, eps: float, labels: Array
) -> None:
    """A border point joins the adjacent cluster with the lowest label, which scikit-learn expands first."""
    if parents[index] != NOISE or frame_ids[index] < 0:
        labels[index] = NOISE if parents[index] == NOISE else read_root(parents, index)
        return
    x, y, z, label = points[index, 0], points[index, 1], points[index, 2], len(points)
    (first_x, last_x), (first_y, last_y) = get_cell_window(grid, x, y, eps)
    for cell_x in range(first_x, last_x + 1):
        start, stop = get_point_range(grid, frame_ids[index], cell_x, first_y, last_y)
        for position in range(start, stop):
            neighbor = int64(grid.indices[position])
            if parents[neighbor] != NOISE and compute_squared_distance(grid.points, position, x, y, z) <= eps * eps:
                label = min(label, read_root(parents, neighbor))
    labels[index] = label if label < len(points) else NOISE
