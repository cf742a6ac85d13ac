"""The network's estimate for each cluster, in the form that is downloaded."""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from mink_core.ops.segments import gather_rows, scatter_rows
from mink_flow.clustering.foreground import ClusterBatch
from mink_flow.model.hypotheses import MotionState
from mink_flow.result import NO_OBJECT

_UNREFINED_ERROR_M = 0.2
"""The expected EPE of an object that no update has seen."""


class ClusterMotions(NamedTuple):
    motions: Tensor
    """(C, 4, 4): each cluster's own motion in the target's canonical frame, if it is dynamic."""
    dynamic_logits: Tensor
    """(C,): at or below 0, the cluster is static."""
    errors: Tensor
    """(C,): the expected EPE in meters."""
    is_object: Tensor
    """(C,): false for the background cluster and for padding."""
    is_background: Tensor
    voxel_cluster_ids: Tensor
    """(V,): the object that each source voxel moves with, or NO_OBJECT."""
    patch_centers: Tensor
    """(P, 3)."""
    patch_cluster_ids: Tensor
    """(P,)."""


def read_cluster_motions(state: MotionState, clusters: ClusterBatch, decides_static: bool) -> ClusterMotions:
    """`state` has one hypothesis for each cluster."""
    update, patches = state.update, clusters.patches
    is_object = (clusters.pair_ids >= 0) & ~clusters.is_background
    is_member = gather_rows(is_object, patches.cluster_ids)
    errors = update.log_errors.exp() if update else torch.full_like(state.support, _UNREFINED_ERROR_M)
    dynamic_logits = torch.full_like(errors, math.inf)
    if update and decides_static:
        dynamic_logits = update.dynamic_logits
        is_member &= (update.inlier_logits > 0) | gather_rows(dynamic_logits <= 0, patches.cluster_ids)
    member_ids = gather_rows(
        patches.cluster_ids.masked_fill(~is_member, NO_OBJECT), patches.voxel_segments.ids, NO_OBJECT
    )
    voxel_cluster_ids = scatter_rows(
        torch.full_like(clusters.window.source.non_ground_ids, NO_OBJECT), patches.voxel_indices, member_ids
    )
    return ClusterMotions(
        state.motions, dynamic_logits, errors, is_object, clusters.is_background, voxel_cluster_ids, patches.centers,
        patches.cluster_ids,
    )  # fmt: skip
