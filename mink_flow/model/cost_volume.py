"""The baseline for error-aware updates: correlate again at the warped points."""

import torch
from torch import Tensor

from mink_core.geometry.batched import transform_by_id
from mink_core.ops.segments import Segments, gather_rows
from mink_flow.clustering.foreground import ClusterBatch
from mink_flow.clustering.patches import index_patches
from mink_flow.model.correlation import DescribedPatches, compute_mean_flow
from mink_flow.model.hypotheses import Hypotheses
from mink_flow.model.residuals import SCALAR_COUNT, SEARCH_RADIUS_M, AlignmentResiduals
from mink_flow.model.set_conv import CostLayer


def compute_cost_volume_residuals(
    cost_layer: CostLayer, hypotheses: Hypotheses, motions: Tensor, clusters: ClusterBatch, target: DescribedPatches
) -> AlignmentResiduals:
    """Return the mean flow of a rebuilt cost volume in place of each measured residual."""
    patches, dt = clusters.patches, clusters.window.pairs.dt
    cluster_voxels = Segments(clusters.voxel_offsets, patches.voxel_segments.broadcast(patches.cluster_ids))
    voxel_rows, voxels = cluster_voxels.select_rows(hypotheses.cluster_ids)
    points = transform_by_id(motions, voxel_rows.ids, gather_rows(patches.points, voxels))
    centers = transform_by_id(motions, hypotheses.rows.ids, hypotheses.centers)
    pair_ids = gather_rows(patches.pair_ids, hypotheses.patch_indices, -1)
    voxel_pair_ids = gather_rows(gather_rows(clusters.pair_ids, hypotheses.cluster_ids, -1), voxel_rows.ids, -1)
    voxel_grid, center_grid = index_patches(points, voxel_pair_ids, centers, pair_ids, len(dt))
    warped = patches._replace(
        points=points, features=gather_rows(patches.features, voxels), centers=centers, pair_ids=pair_ids,
        voxel_grid=voxel_grid, center_grid=center_grid,
    )  # fmt: skip
    source = DescribedPatches(cost_layer(warped, len(dt)), centers, pair_ids)
    flow = compute_mean_flow(source, target, torch.full_like(dt, SEARCH_RADIUS_M))
    scalars = flow.new_zeros(len(flow), 2, SCALAR_COUNT)
    scalars[:, :, :2] = flow.detach().norm(dim=1)[:, None, None]
    scalars[:, :, -1].fill_(1)
    return AlignmentResiduals(torch.stack([flow, torch.zeros_like(flow)] * 2, 1), scalars)
