"""The ground truth of a batch, pooled over the patches that the forward pass formed."""

from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor

from mink_core.geometry.batched import transform_by_id
from mink_core.ops.column_grid import ColumnGrid, build_column_grid
from mink_core.ops.segments import Segments
from mink_flow.clustering.foreground import ClusterBatch
from mink_flow.config import DYNAMIC_SPEED_M_S

_MIN_DYNAMIC_SPEED_M_S = 0.4 * DYNAMIC_SPEED_M_S
_MIN_TARGET_FOREGROUND_FRACTION = 0.3


@dataclass(frozen=True)
class VoxelTruth:
    """For each voxel of a batch; NaN where it is unknown."""

    source_points: Tensor
    """(V, 3): before deskewing, as `flow` refers to them."""
    flow: Tensor
    """(V, 3), ego-motion included."""
    source_foreground: Tensor
    target_foreground: Tensor
    ego_motions: Tensor
    """(B, 4, 4)."""


@dataclass(frozen=True)
class PatchTargets:
    clusters: ClusterBatch
    flow: Tensor
    """(P, 3): the true motion that remains after the clusters' ego-motion, or NaN."""
    static_flow: Tensor
    """(P, 3): what remains of the true ego-motion."""
    is_background: Tensor
    """(P,): by the labels."""
    target_pair_ids: Tensor
    """For each voxel of the target's patches, its pair if it is foreground, by labels or else by the network; or -1."""

    @classmethod
    def from_truth(cls, truth: VoxelTruth, clusters: ClusterBatch, registered_ego_motions: Tensor) -> "PatchTargets":
        """`registered_ego_motions` (B, 4, 4) stand in for unknown true ones."""
        patches, targets, window = clusters.patches, clusters.target_patches, clusters.window
        voxels, identity = patches.voxel_indices, torch.eye(4, device=patches.points.device)
        pair_ids, points = window.source.voxels.batch_ids[voxels], truth.source_points[voxels]
        true_ego_motions = torch.where(truth.ego_motions.isnan(), registered_ego_motions, truth.ego_motions)
        flow = truth.flow[voxels] - transform_by_id(clusters.ego_motions - identity, pair_ids, points)
        static_flow = transform_by_id(true_ego_motions - clusters.ego_motions, pair_ids, points)
        means = patches.voxel_segments.mean(torch.cat([flow, static_flow, truth.source_foreground[voxels, None]], 1))

        is_labeled = (
            sum_per_pair(~truth.source_foreground.isnan(), window.source.voxels.batch_ids, len(true_ego_motions)) > 0
        )
        is_background = torch.where(
            is_labeled[patches.pair_ids], means[:, 6] < 0.5, clusters.is_background[patches.cluster_ids]
        )
        labels = truth.target_foreground[targets.voxel_indices]
        fractions = targets.voxel_segments.mean(
            torch.where(labels.isnan(), window.target.foreground[targets.voxel_indices], labels)
        )
        foreground_pair_ids = targets.pair_ids.masked_fill(fractions <= _MIN_TARGET_FOREGROUND_FRACTION, -1)
        return cls(
            clusters, means[:, :3], means[:, 3:6], is_background, foreground_pair_ids[targets.voxel_segments.ids]
        )

    @property
    def pair_count(self) -> int:
        return len(self.clusters.ego_motions)

    @cached_property
    def is_known(self) -> Tensor:
        """(P,): whether `flow` is."""
        return ~self.flow[:, 0].isnan()

    @cached_property
    def is_dynamic(self) -> Tensor:
        """(P,): whether the patch is known to move."""
        dt = self.clusters.window.pairs.dt[self.clusters.patches.pair_ids]
        return (self.flow - self.static_flow).norm(dim=1) > _MIN_DYNAMIC_SPEED_M_S * dt

    @cached_property
    def target_foreground_grid(self) -> ColumnGrid:
        return build_column_grid(self.clusters.target_patches.points, self.target_pair_ids, self.pair_count)

    def count_patches(self, mask: Tensor | None = None) -> Tensor:
        """Return (B,): each pair's number of patches, or of those in `mask` (P,)."""
        pair_ids = self.clusters.patches.pair_ids
        return sum_per_pair(torch.ones_like(pair_ids) if mask is None else mask, pair_ids, self.pair_count)

    def sample_clusters(self, count: int, uses_weak_losses: bool) -> Tensor:
        """Return (C,): at most `count` clusters of each pair. Dynamic clusters have twice the weight.

        With `uses_weak_losses`, a pair with partly unknown flow keeps all, since the Chamfer loss also looks from the
        target.
        """
        pair_ids = self.clusters.pair_ids
        weights = 1 + (self.clusters.patch_segments.sum(self.is_dynamic.float()) > 0)
        is_partly_unknown = self.count_patches(~self.is_known & uses_weak_losses) > 0
        return (draw_ranks(pair_ids, self.pair_count, weights) < count) | is_partly_unknown[pair_ids]


def sum_per_pair(values: Tensor, pair_ids: Tensor, pair_count: int) -> Tensor:
    """(N,) to (pair_count,) float32, differentiably and without atomics."""
    return (values.float() * (pair_ids == torch.arange(pair_count, device=pair_ids.device)[:, None])).sum(1)


def draw_ranks(pair_ids: Tensor, pair_count: int, weights: Tensor | float = 1.0) -> Tensor:
    """Return each row's position in a weighted draw without replacement among its pair's. `pair_ids` (N,) ascend."""
    keys = torch.rand(len(pair_ids), dtype=torch.float64, device=pair_ids.device) ** (1 / weights)
    return (2 * pair_ids - keys).argsort().argsort() - Segments.from_ids(pair_ids, pair_count).offsets[pair_ids]
