"""Motion hypotheses. A cluster has several until the updates have ranked them, and then one."""

from typing import NamedTuple

import torch
from torch import Tensor

from mink_core.geometry.batched import apply_transforms
from mink_core.ops.segments import Segments, gather_rows
from mink_core.ops.sorting import find_nonzero
from mink_flow.clustering.foreground import ClusterBatch

_SUPPORT_WEIGHT = 0.3
"""Of the votes, beside a hypothesis's score. Scan rings travel with the sensor, so a hypothesis that starts from no
motion stops short of the voted one, and scores nearly the same."""


class Hypotheses(NamedTuple):
    """H hypotheses with R rows: one for each patch of a hypothesis's cluster."""

    cluster_ids: Tensor
    """(H,), ascending."""
    rows: Segments
    patch_indices: Tensor
    """(R,)."""
    centers: Tensor
    """(R, 3): each row's patch center, before any motion of its own."""

    @classmethod
    def from_cluster_ids(cls, clusters: ClusterBatch, cluster_ids: Tensor) -> "Hypotheses":
        rows, patch_indices = clusters.patch_segments.select_rows(cluster_ids)
        return cls(cluster_ids, rows, patch_indices, gather_rows(clusters.patches.centers, patch_indices))

    @classmethod
    def from_clusters(cls, clusters: ClusterBatch) -> "Hypotheses":
        """One for each cluster, so that the rows are the patches."""
        segments, cluster_ids = (
            clusters.patch_segments,
            torch.arange(len(clusters.pair_ids), device=clusters.pair_ids.device),
        )
        return cls(
            cluster_ids.masked_fill_(clusters.pair_ids < 0, -1),
            segments,
            segments.get_row_indices(),
            clusters.patches.centers,
        )

    def find_best(self, scores: Tensor, cluster_count: int) -> Tensor:
        """Return (cluster_count,): each cluster's hypothesis with the highest of `scores` (H,), or -1."""
        return Segments.from_ids(self.cluster_ids, cluster_count).argmax(scores)

    def compute_flow(self, motions: Tensor) -> Tensor:
        """Return (R, 3): each row's displacement under its hypothesis's entry of `motions` (H, 4, 4)."""
        return apply_transforms(self.rows.broadcast(motions[:, :3]), self.centers) - self.centers


class UpdateOutput(NamedTuple):
    hidden: Tensor
    """(R, hidden_width)."""
    flow_change: Tensor
    """(R, 3)."""
    confidence_logits: Tensor
    """(R,): a patch's weight in the rigid fit and in the next update."""
    inlier_logits: Tensor
    """(R,): that a patch moves with its cluster, and is not background that was clustered with it."""
    scores: Tensor
    """(H,): logits against the cluster's other hypotheses."""
    dynamic_logits: Tensor
    """(H,): that the motion is nearer the truth than no motion is."""
    log_errors: Tensor
    """(H,): the expected logarithm of the final EPE in meters."""


class MotionState(NamedTuple):
    """The hypotheses after the initial flow, or after an update."""

    hypotheses: Hypotheses
    motions: Tensor
    """(H, 4, 4): each hypothesis's own motion, which follows the ego-motion."""
    rigid_flow: Tensor
    """(R, 3): under `motions`."""
    raw_flow: Tensor
    """(R, 3): before the rigid fit."""
    support: Tensor
    """(H,): votes, as a fraction of the best peak's."""
    update: UpdateOutput | None


def select_best_hypotheses(state: MotionState, clusters: ClusterBatch) -> MotionState:
    """Keep each cluster's highest-scoring hypothesis. If every cluster has one, the rows become the patches."""
    cluster_count, update = len(clusters.pair_ids), state.update
    best = state.hypotheses.find_best(_SUPPORT_WEIGHT * state.support + (update.scores if update else 0), cluster_count)
    best = gather_rows(best, find_nonzero(best >= 0, cluster_count), -1)
    rows, row_indices = state.hypotheses.rows.select_rows(best, len(clusters.patches.centers))
    hypotheses = Hypotheses(
        gather_rows(state.hypotheses.cluster_ids, best, -1),
        rows,
        gather_rows(state.hypotheses.patch_indices, row_indices, -1),
        gather_rows(state.hypotheses.centers, row_indices),
    )
    if update:
        per_row, per_hypothesis = update[:4], update[4:]
        update = UpdateOutput(
            *(gather_rows(values, row_indices) for values in per_row),
            *(gather_rows(values, best) for values in per_hypothesis),
        )
    rigid_flow, raw_flow = gather_rows(state.rigid_flow, row_indices), gather_rows(state.raw_flow, row_indices)
    return MotionState(
        hypotheses, gather_rows(state.motions, best), rigid_flow, raw_flow, gather_rows(state.support, best), update
    )
