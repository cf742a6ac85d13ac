"""The training forward pass, which is inference's on a batch, and the sum of its losses."""

from collections import defaultdict
from collections.abc import Iterator

import torch
from torch import Tensor, nn

from mink_core.ops.segments import Segments
from mink_core.sparse.engines import Engine
from mink_flow.estimator import estimate_cluster_motions
from mink_flow.model.network import FlowNetwork
from mink_flow.pipeline import SceneMotion
from mink_flow.training.clustered_pairs import ClusteredPairs, cluster_pairs
from mink_flow.training.config import FlowRunConfig
from mink_flow.training.displacement import displace_static_clusters
from mink_flow.training.paper_losses import compute_paper_losses
from mink_flow.training.plugin_loss import FlowLoss
from mink_flow.training.samples import TrainingPair
from mink_flow.training.supervised_losses import SupervisedFlowLoss, compute_match_loss
from mink_flow.training.targets import PatchTargets, sum_per_pair
from mink_flow.training.weak_losses import compute_chamfer_loss, compute_ego_loss, compute_rigid_loss

_WEAK_LOSSES = {"ego": compute_ego_loss, "chamfer": compute_chamfer_loss, "rigid": compute_rigid_loss}


class Objective(nn.Module):
    def __init__(self, network: FlowNetwork, engine: Engine, config: FlowRunConfig) -> None:
        super().__init__()
        self.network, self.engine, self.config = network, engine, config
        self.plugins = nn.ModuleDict({name: entry.create(FlowLoss) for name, entry in config.losses.plugins.items()})

    def forward(self, batch: list[TrainingPair] | list[ClusteredPairs]) -> dict[str, Tensor]:
        """Return each loss that applies, averaged over pairs and iterations, and their weighted `total`."""
        device, losses, terms = self.engine.device, {}, defaultdict(list)
        clustered = [sample for sample in batch if isinstance(sample, ClusteredPairs)]
        if pairs := [sample for sample in batch if isinstance(sample, TrainingPair)]:
            clustered.append(cluster_pairs(self.network, self.engine, self.config, pairs))
        # Rigid fits need full precision, and these layers are too small to gain from less.
        with torch.autocast(device.type, enabled=False):
            for ego_motion, targets, truth, foreground_loss in clustered:
                if foreground_loss is not None:
                    losses["background"] = foreground_loss
                if self.config.displace_clusters:
                    targets = displace_static_clusters(targets, self.config.displace_clusters)
                motion = estimate_cluster_motions(
                    self.network, ego_motion, targets.clusters, is_selected=self._select_clusters(targets)
                )
                scalars = {name: plugin(motion, targets) for name, plugin in self.plugins.items()}
                if truth:
                    scalars |= compute_paper_losses(motion, truth, self.network.config.clusters.foreground_threshold)
                else:
                    for name, pair_losses, applies in self._iterate_losses(motion, targets):
                        terms[name].append(torch.stack([(pair_losses * applies).sum(), applies.sum()]))
                for name, loss in scalars.items():
                    terms[name].append(torch.stack([loss, torch.ones_like(loss)]))
            for name, sums in terms.items():
                total, count = torch.stack(sums).sum(0)
                losses[name] = total / count.detach().clamp_min(1)
        weighted = [self.config.losses.get_weight(name) * loss for name, loss in losses.items()]
        return losses | {"total": sum(weighted, torch.zeros((), device=device))}

    def _select_clusters(self, targets: PatchTargets) -> Tensor | None:
        weights = self.config.losses
        if not (self.config.objects_per_pair and weights.supervised):
            return None
        return targets.sample_clusters(self.config.objects_per_pair, any(map(weights.get_weight, _WEAK_LOSSES)))

    def _iterate_losses(self, motion: SceneMotion, targets: PatchTargets) -> Iterator[tuple[str, Tensor, Tensor]]:
        """Yield each loss's name, its value for each pair (B,), and the mask (B,) of the pairs that it applies to."""
        weights, model, clusters = self.config.losses, self.network.config, targets.clusters
        is_supervised = targets.is_known & (weights.supervised > 0)
        has_weak, has_supervised = targets.count_patches(~is_supervised) > 0, targets.count_patches(is_supervised) > 0
        any_weak, any_supervised = torch.stack([has_weak.any(), has_supervised.any()]).tolist()
        states = [state for state in motion.states if state.motions.requires_grad]  # A vote has no gradient.

        for state in states if any_weak else ():
            hypotheses, row_mask = state.hypotheses, ~is_supervised[state.hypotheses.patch_indices]
            if state.update:
                segments = Segments.from_ids(hypotheses.cluster_ids, len(clusters.pair_ids))
                row_mask &= hypotheses.rows.broadcast(segments.is_argmax(state.update.scores))
            for name, compute_loss in _WEAK_LOSSES.items():
                if weights.get_weight(name):
                    yield name, compute_loss(state, targets, row_mask), has_weak

        supervised_losses = [SupervisedFlowLoss(state, targets) for state in states if any_supervised]
        # Labels that cover only static points, as SemanticKITTI's do, would teach that nothing ever moves.
        has_dynamic = bool(supervised_losses and supervised_losses[-1].is_dynamic.any())
        for state, loss in zip(states, supervised_losses, strict=False):
            yield "supervised", loss.compute_flow_loss(), has_supervised
            cluster_ids = state.hypotheses.cluster_ids
            if state.update and has_dynamic and len(cluster_ids) > len(motion.final.hypotheses.cluster_ids):
                is_alternative = cluster_ids[1:] == cluster_ids[:-1]
                has_choice = sum_per_pair(is_alternative, clusters.pair_ids[cluster_ids[1:]], targets.pair_count) > 0
                yield "choice", loss.compute_choice_loss(), has_supervised & has_choice
            if state.update and has_dynamic and model.decide_static:
                yield "decision", loss.compute_decision_loss(), has_supervised
        if weights.match and (any_weak or any_supervised):
            yield (
                "match",
                compute_match_loss(motion, targets, model.max_speed, weights.supervised > 0),
                has_weak | has_supervised,
            )
