"""From candidate voxels to clusters and their patches.

From here on, positions are in the target's canonical frame. The source is moved there by the ego-motion, so the
motion that remains to be estimated is each cluster's own.
"""

from typing import NamedTuple

import torch
from torch import Tensor

from mink_core.geometry.batched import transform_by_id
from mink_core.ops.column_grid import build_column_grid
from mink_core.ops.dbscan import NOISE, run_dbscan, run_sklearn_dbscan
from mink_core.ops.segments import Segments, gather_rows, scatter_rows
from mink_core.ops.sorting import PADDING_KEY, find_nonzero, group_by_key
from mink_core.ops.transfer import get_constant
from mink_flow.clustering.candidates import Candidates
from mink_flow.clustering.patches import Patches, pool_patches
from mink_flow.config import ClusterConfig, FlowConfig
from mink_flow.frames.encoding import FrameBatch
from mink_flow.frames.window import FrameWindow
from mink_flow.result import NO_OBJECT

UNASSIGNED = -2


class ClusterBatch(NamedTuple):
    """The C clusters of a batch of pairs, sorted by pair. They stay fixed through the updates."""

    window: FrameWindow
    ego_motions: Tensor
    """(B, 4, 4) float64: what moved the source into the target's frame."""
    pair_ids: Tensor
    """(C,)."""
    is_background: Tensor
    """(C,): a pair's background cluster, if it has one, follows its objects."""
    patches: Patches
    patch_segments: Segments
    """The patches of each cluster."""
    target_patches: Patches
    """Of the target's candidates."""
    target_cluster_ids: Tensor
    """(V,): what explains each target voxel if nothing moves: a cluster, NO_OBJECT (background) or UNASSIGNED."""
    measured_from_displaced: Tensor | None = None
    """(C, 4, 4), in training only: returns each displaced cluster to where the source scan's rays measured it."""

    @property
    def voxel_offsets(self) -> Tensor:
        """(C + 1,): where each cluster starts among the patches' voxels."""
        return self.patches.voxel_segments.offsets.index_select(0, self.patch_segments.offsets)


def cluster_foreground(window: FrameWindow, candidates: Candidates, config: FlowConfig) -> ClusterBatch:
    source, target, voxel_size = window.source, window.target, config.background.voxel_size
    labels = _label_objects(source, candidates.source_scores, config.clusters)
    is_target_candidate = candidates.target_scores >= config.clusters.foreground_threshold
    # A label is an index among the candidates. Keys order clusters by pair, then by label, with the background last.
    background_label = len(labels)
    if config.ego_motion != "registered":
        has_background = window.pairs.has_background_cluster
        is_background = (labels == NOISE) & (source.non_ground_ids >= 0) & has_background[source.non_ground_ids]
        labels = labels.masked_fill(is_background, background_label)
        is_target_candidate |= has_background[target.non_ground_ids]
    indices = find_nonzero(labels != NOISE)
    frame_ids = gather_rows(source.non_ground_ids, indices, -1)
    keys = frame_ids * (background_label + 1) + gather_rows(labels, indices)
    clusters = group_by_key(keys.masked_fill_(indices < 0, PADDING_KEY))
    points = transform_by_id(candidates.ego_motions, frame_ids, gather_rows(source.points, indices))
    patches = pool_patches(source, indices, points, clusters.group_ids, voxel_size)

    source_cluster_ids = scatter_rows(torch.full_like(labels, NO_OBJECT), indices, clusters.group_ids)
    target_cluster_ids = gather_rows(source_cluster_ids, candidates.static_matches, UNASSIGNED)
    if config.ego_motion == "learned":  # The scans are not aligned yet, so a static match means nothing.
        target_cluster_ids.fill_(UNASSIGNED)
    indices = find_nonzero((is_target_candidate | (target_cluster_ids >= 0)) & (target.non_ground_ids >= 0))
    frame_ids = gather_rows(target.non_ground_ids, indices, -1)
    target_patches = pool_patches(target, indices, gather_rows(target.points, indices), frame_ids, voxel_size)

    patch_segments = Segments.from_ids(patches.cluster_ids, len(clusters.keys))
    pair_ids = gather_rows(patches.pair_ids, patch_segments.get_first_rows(), -1)
    is_background = (clusters.keys % (background_label + 1) == background_label) & (pair_ids >= 0)
    return ClusterBatch(
        window, candidates.ego_motions, pair_ids, is_background, patches, patch_segments, target_patches,
        target_cluster_ids,
    )  # fmt: skip


def _label_objects(frames: FrameBatch, scores: Tensor, config: ClusterConfig) -> Tensor:
    """Return (V,): each voxel's DBSCAN label, or NOISE. A voxel's weight is its beam count."""
    indices = find_nonzero(scores >= config.foreground_threshold)
    points = gather_rows(frames.points, indices) * get_constant((1.0, 1.0, config.height_scale), scores.device)
    frame_ids, weights = (
        gather_rows(frames.non_ground_ids, indices, -1),
        gather_rows(frames.beam_counts, indices),
    )
    dbscan = run_dbscan if config.dbscan == "builtin" else run_sklearn_dbscan
    labels = dbscan(points, frame_ids, frames.frame_count, weights, config.eps, config.min_samples)

    groups, candidate_scores = (
        group_by_key(labels.masked_fill(labels == NOISE, PADDING_KEY)),
        gather_rows(scores, indices),
    )
    point_counts, score_sums = groups.sum(torch.stack([weights.float(), candidate_scores], 1)).unbind(1)
    is_kept = (point_counts >= config.min_points) & (score_sums >= config.cluster_threshold * groups.sizes)
    is_clustered = gather_rows(is_kept, groups.group_ids)

    # Assign each confident noise voxel to the nearest cluster. This recovers vehicle interiors, and surfaces at
    # grazing incidence.
    grid = build_column_grid(points, frame_ids.masked_fill(~is_clustered, -1), frames.frame_count)
    query_ids = frame_ids.masked_fill(is_clustered | (candidate_scores <= config.cluster_threshold), -1)
    nearest, _ = grid.query_nearest(points, query_ids, config.scrap_reach)
    labels = torch.where(is_clustered, labels, gather_rows(labels, nearest, NOISE))
    return scatter_rows(torch.full_like(frames.non_ground_ids, NOISE), indices, labels)
