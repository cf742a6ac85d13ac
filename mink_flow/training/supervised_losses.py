"""Losses against true flow. They weight objects, not points, so that a pedestrian counts beside a bus.

Each returns one value for each pair, (B,).
"""

import torch
from torch import Tensor
from torch.nn import functional

from mink_core.ops.segments import Segments, gather_rows
from mink_flow.model.correlation import OUT_OF_RANGE_LOGIT, compute_log_correlation
from mink_flow.model.hypotheses import MotionState
from mink_flow.pipeline import SceneMotion
from mink_flow.training.targets import PatchTargets, draw_ranks, sum_per_pair

_ERROR_SCALE_M = 0.1
_CONVERGENCE_RADIUS_M = 0.8
"""A hypothesis this near the truth is trained toward it, even if another is nearer."""
_MIN_DYNAMIC_FRACTION = 0.15
_STATIC_WEIGHT = 0.25
_INLIER_WEIGHT = 4.0
"""Dynamic points are scarce, so leaving one behind costs more than moving a static one."""
_MAX_WEIGHTED_PATCH_COUNT = 200
_MATCH_SAMPLE_SIZE, _MATCH_DISTANCE_M = 256, 0.4


class SupervisedFlowLoss:
    """The EPE of one state's hypotheses, and the three losses that it gives."""

    def __init__(self, state: MotionState, targets: PatchTargets) -> None:
        self._state, self._pair_count = state, targets.pair_count
        rows, patch_indices = state.hypotheses.rows, state.hypotheses.patch_indices
        self._clusters = Segments.from_ids(state.hypotheses.cluster_ids, len(targets.clusters.pair_ids))
        self._pair_ids = targets.clusters.pair_ids[state.hypotheses.cluster_ids]
        true_flow, self._is_known = targets.flow[patch_indices].nan_to_num(), targets.is_known[patch_indices]
        self._row_errors = (state.rigid_flow - true_flow).norm(dim=1)
        self._row_static_errors = (targets.static_flow[patch_indices] - true_flow).norm(dim=1)
        is_row_dynamic = targets.is_dynamic[patch_indices]
        self.is_dynamic = rows.mean(is_row_dynamic.float()) > _MIN_DYNAMIC_FRACTION
        # Background that was clustered with a dynamic object is for the inlier logit to reject.
        members = torch.where(rows.broadcast(self.is_dynamic), is_row_dynamic, self._is_known).float()
        counts = rows.sum(members)
        self._errors, self._static_errors = (
            rows.sum(errors * members) / counts.clamp_min(1) for errors in (self._row_errors, self._row_static_errors)
        )
        is_mostly_known = rows.mean(self._is_known.float()) > 0.5
        self._weights = (counts * is_mostly_known).clamp_max(_MAX_WEIGHTED_PATCH_COUNT).sqrt()
        self._flow_weights = self._weights * torch.where(self.is_dynamic, 1, _STATIC_WEIGHT)

    def compute_flow_loss(self) -> Tensor:
        """It is logarithmic, so that centimeters matter and a hopeless hypothesis does not."""
        errors = self._errors.detach()
        is_best = self._clusters.is_argmax(-errors)
        is_trained = is_best | (errors < _CONVERGENCE_RADIUS_M)
        return self._average_values((self._errors / _ERROR_SCALE_M).log1p(), self._flow_weights * is_trained)

    def compute_choice_loss(self) -> Tensor:
        """Among a cluster's hypotheses, the nearest to the truth should score highest."""
        assert self._state.update is not None
        expected = self._compute_log_softmax(-self._errors.detach() / (2 * _ERROR_SCALE_M))
        return self._average_values(
            expected - self._compute_log_softmax(self._state.update.scores), self._flow_weights * expected.exp()
        )

    def compute_decision_loss(self) -> Tensor:
        """Dynamic or static, weighted by the EPE that it decides; which patches are inliers; and the expected EPE."""
        update, rows, errors = self._state.update, self._state.hypotheses.rows, self._errors.detach()
        assert update is not None
        cross_entropy = functional.binary_cross_entropy_with_logits
        costs = ((errors - self._static_errors).abs() / _ERROR_SCALE_M).clamp(0.5, 5)
        should_move = self.is_dynamic & (errors < self._static_errors)
        dynamic_losses = costs * cross_entropy(update.dynamic_logits, should_move.float(), reduction="none")
        is_inlier = self._row_errors < self._row_static_errors
        inlier_losses = cross_entropy(update.inlier_logits, is_inlier.float(), reduction="none")
        inlier_losses = inlier_losses * torch.where(is_inlier, _INLIER_WEIGHT, 1)
        inlier_mask = self._is_known & rows.broadcast(self.is_dynamic & (errors < 0.5 * self._static_errors))
        final_errors = torch.where(update.dynamic_logits > 0, errors, self._static_errors)
        calibration_losses = functional.smooth_l1_loss(update.log_errors, (final_errors + 0.01).log(), reduction="none")
        return (
            self._average_values(dynamic_losses, self._weights)
            + self._average_values(inlier_losses, inlier_mask, rows.broadcast(self._pair_ids))
            + 0.1 * self._average_values(calibration_losses, self._flow_weights)
        )

    def _compute_log_softmax(self, logits: Tensor) -> Tensor:
        clusters = self._clusters
        shifted = logits - clusters.broadcast(gather_rows(logits.detach(), clusters.argmax(logits)))
        return shifted - clusters.broadcast(clusters.sum(shifted.exp())).log()

    def _average_values(self, values: Tensor, weights: Tensor, pair_ids: Tensor | None = None) -> Tensor:
        pair_ids = self._pair_ids if pair_ids is None else pair_ids
        total_weights = sum_per_pair(weights, pair_ids, self._pair_count).clamp_min(1e-6)
        return sum_per_pair(values * weights, pair_ids, self._pair_count) / total_weights


def compute_match_loss(motion: SceneMotion, targets: PatchTargets, max_speed: float, uses_true_flow: bool) -> Tensor:
    """A patch should correlate with its destination: by the true flow, or else by the final estimate."""
    final, encoded, pair_count = motion.final, motion.encoded, targets.pair_count
    patch_indices, flow = final.hypotheses.patch_indices, final.rigid_flow.detach()
    if uses_true_flow:
        flow = torch.where(targets.is_known[patch_indices, None], targets.flow[patch_indices], flow)
    pair_ids = encoded.source.pair_ids[patch_indices]
    sampled_rows = (draw_ranks(pair_ids, pair_count) < _MATCH_SAMPLE_SIZE).nonzero()[:, 0]
    slots = _arrange_by_pair(pair_ids[sampled_rows], pair_count)
    rows = gather_rows(sampled_rows, slots.flatten(), -1)
    source = encoded.source.select(gather_rows(patch_indices, rows, -1).view(slots.shape))
    target = encoded.target.select(_arrange_by_pair(encoded.target.pair_ids, pair_count))

    logits = compute_log_correlation(source, target, max_speed * targets.clusters.window.pairs.dt)
    destinations = source.centers + gather_rows(flow, rows).view(source.centers.shape)
    is_match = torch.cdist(destinations, target.centers) < _MATCH_DISTANCE_M
    has_match = (is_match & (logits != OUT_OF_RANGE_LOGIT)).any(2) & (slots >= 0)
    losses = logits.logsumexp(2) - logits.masked_fill(~is_match, OUT_OF_RANGE_LOGIT).logsumexp(2)
    return (losses * has_match).sum(1) / has_match.sum(1).clamp_min(1)


def _arrange_by_pair(pair_ids: Tensor, pair_count: int) -> Tensor:
    """Return (B, K): the rows of each pair, followed by -1, for ascending `pair_ids` (N,)."""
    segments = Segments.from_ids(pair_ids, pair_count)
    rows = segments.offsets[:-1, None] + torch.arange(max(1, int(segments.sizes.max())), device=pair_ids.device)
    return rows.masked_fill(rows >= segments.offsets[1:, None], -1)
