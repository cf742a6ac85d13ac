"""The three losses of `architecture: paper`, on every voxel after the initial flow and after each update.

Each is a sum over voxels, divided by the voxel count of the pair's source, and averaged over pairs and iterations.
"""

import torch
from torch import Tensor

from mink_core.geometry.batched import transform_by_id
from mink_core.ops.column_grid import build_column_grid
from mink_core.ops.segments import gather_rows
from mink_core.ops.sorting import find_nonzero
from mink_flow.clustering.foreground import ClusterBatch
from mink_flow.pipeline import SceneMotion
from mink_flow.training.targets import VoxelTruth, sum_per_pair

_MAX_CHAMFER_DISTANCE_M = 2.0
"""A farther neighbor is on another object, because this one is occluded or was not segmented in the other scan."""


def compute_paper_losses(motion: SceneMotion, truth: VoxelTruth, foreground_threshold: float) -> dict[str, Tensor]:
    """Return the scalars `ego`, `chamfer` and `rigid`. The registered ego-motion stands in for an unknown true one."""
    clusters = motion.encoded.clusters
    patches, pair_count = clusters.patches, len(clusters.ego_motions)
    pair_ids = clusters.window.source.voxels.batch_ids[patches.voxel_indices]
    is_object = ~clusters.is_background[patches.cluster_ids[patches.voxel_segments.ids]]
    rigid_flow = torch.stack([state.rigid_flow for state in motion.states])
    raw_flow = torch.stack([state.raw_flow for state in motion.states])

    ego_motions = torch.where(truth.ego_motions.isnan(), motion.ego_motion.transforms, truth.ego_motions)
    source_points = truth.source_points[patches.voxel_indices]
    ego_flow = transform_by_id(ego_motions - clusters.ego_motions, pair_ids, source_points)
    is_static = ~is_object & ~(truth.source_foreground[patches.voxel_indices] > 0.5)  # An unknown label is NaN.

    objects = find_nonzero(is_object)
    warped = patches.points[objects] + raw_flow.index_select(1, objects)
    sums = {
        "ego": sum_per_pair((rigid_flow - ego_flow).abs().sum(2).mean(0) * is_static, pair_ids, pair_count),
        "chamfer": _sum_chamfer_distances(warped, pair_ids[objects], clusters, foreground_threshold),
        "rigid": sum_per_pair((raw_flow - rigid_flow).abs().sum(2).mean(0) * is_object, pair_ids, pair_count),
    }
    voxel_counts = sum_per_pair(torch.ones_like(pair_ids), pair_ids, pair_count).clamp_min(1)
    return {name: (pair_sums / voxel_counts).mean() for name, pair_sums in sums.items()}


def _sum_chamfer_distances(warped: Tensor, pair_ids: Tensor, clusters: ClusterBatch, threshold: float) -> Tensor:
    """Return (B,): the two-way squared distances between `warped` (T, K, 3) and the target's foreground, over T."""
    target, pair_count, state_count = clusters.window.target, len(clusters.ego_motions), len(warped)
    voxels = find_nonzero((target.foreground >= threshold) & (target.non_ground_ids >= 0))
    # Each of the T iterations is a frame of its own, so that one search serves all.
    first_frame_ids = pair_count * torch.arange(state_count, device=warped.device)[:, None]
    source_cloud = warped.flatten(0, 1), (first_frame_ids + pair_ids).flatten()
    target_cloud = (
        target.points[voxels].repeat(state_count, 1),
        (first_frame_ids + target.non_ground_ids[voxels]).flatten(),
    )
    sums = warped.new_zeros(pair_count)
    for (queries, query_ids), (points, frame_ids) in ((source_cloud, target_cloud), (target_cloud, source_cloud)):
        grid = build_column_grid(points.detach(), frame_ids, state_count * pair_count)
        nearest, _ = grid.query_nearest(queries.detach(), query_ids, _MAX_CHAMFER_DISTANCE_M)
        squared = (queries - gather_rows(points, nearest)).square().sum(1)
        squared = squared.masked_fill(nearest < 0, _MAX_CHAMFER_DISTANCE_M**2)
        sums = sums + sum_per_pair(squared, query_ids % pair_count, pair_count)
    return sums / state_count
