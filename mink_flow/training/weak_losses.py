"""The paper's losses, which need only poses and foreground masks. Each returns one value for each pair, (B,).

Each is a sum over the rows in `row_mask` (R,), divided by the size of the pair's whole source. Separate means would
let a little clustered background weigh as much as all the foreground, and teach that everything is static.
"""

import torch
from torch import Tensor

from mink_core.ops.column_grid import ColumnGrid, build_column_grid
from mink_core.ops.segments import gather_rows
from mink_flow.model.hypotheses import MotionState
from mink_flow.training.targets import PatchTargets, sum_per_pair

_TRUNCATION_M = 1.0
"""A larger error is taken for occlusion, or for a hypothesis that no update can repair."""


def compute_ego_loss(state: MotionState, targets: PatchTargets, row_mask: Tensor) -> Tensor:
    """The background follows the ego-motion."""
    patch_indices, clusters = state.hypotheses.patch_indices, targets.clusters
    errors = (state.rigid_flow - targets.static_flow[patch_indices]).abs().sum(1)
    is_in_background_cluster = clusters.is_background[clusters.patches.cluster_ids[patch_indices]]
    errors = torch.where(is_in_background_cluster, errors, errors.clamp_max(_TRUNCATION_M))
    return _average_over_patches(errors * (row_mask & targets.is_background[patch_indices]), state, targets)


def compute_rigid_loss(state: MotionState, targets: PatchTargets, row_mask: Tensor) -> Tensor:
    """The raw flow of each object is already rigid."""
    errors = (state.raw_flow - state.rigid_flow.detach()).abs().sum(1)
    is_foreground = ~targets.is_background[state.hypotheses.patch_indices]
    return _average_over_patches(errors * (row_mask & is_foreground), state, targets)


def compute_chamfer_loss(state: MotionState, targets: PatchTargets, row_mask: Tensor) -> Tensor:
    """The warped foreground lies on the target's, and the target's on it.

    It is measured between voxels. Both scans' patches lie on one grid, and would bias a translation to whole cells.
    """
    patches, patch_indices, pair_count = targets.clusters.patches, state.hypotheses.patch_indices, targets.pair_count
    selected_patches = patch_indices.masked_fill(~row_mask | targets.is_background[patch_indices], -1)
    row_voxels, voxels = patches.voxel_segments.select_rows(selected_patches)
    warped = patches.points[voxels] + row_voxels.broadcast(state.raw_flow)
    pair_ids, target_ids = row_voxels.broadcast(patches.pair_ids[patch_indices]), targets.target_pair_ids
    target_points = targets.clusters.target_patches.points
    forward = _measure_distances(warped, pair_ids, targets.target_foreground_grid, target_points)
    backward = _measure_distances(
        target_points, target_ids, build_column_grid(warped.detach(), pair_ids, pair_count), warped
    )

    # With only a part of the source, most of the target has no counterpart.
    is_whole_source = sum_per_pair(row_mask, patches.pair_ids[patch_indices], pair_count) == targets.count_patches()
    totals = sum_per_pair(forward, pair_ids, pair_count) + is_whole_source * sum_per_pair(
        backward, target_ids, pair_count
    )
    source_counts, target_counts = (sum_per_pair(ids >= 0, ids, pair_count) for ids in (pair_ids, target_ids))
    voxel_counts = sum_per_pair(patches.voxel_segments.sizes, patches.pair_ids, pair_count)
    return totals * (source_counts * target_counts > 0) / voxel_counts.clamp_min(1)


def _average_over_patches(errors: Tensor, state: MotionState, targets: PatchTargets) -> Tensor:
    pair_ids = targets.clusters.patches.pair_ids[state.hypotheses.patch_indices]
    return sum_per_pair(errors, pair_ids, targets.pair_count) / targets.count_patches().clamp_min(1)


def _measure_distances(points: Tensor, pair_ids: Tensor, grid: ColumnGrid, other_points: Tensor) -> Tensor:
    nearest, _ = grid.query_nearest(points.detach(), pair_ids, _TRUNCATION_M)
    return (points - gather_rows(other_points, nearest)).norm(dim=1).masked_fill(nearest < 0, _TRUNCATION_M)
