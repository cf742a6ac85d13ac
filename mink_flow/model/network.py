"""The flow network: its learned parts, and the steps that use them."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple, Protocol

import torch
from torch import Tensor, nn

from mink_core.geometry.batched import make_translations
from mink_core.nn.stored_network import StoredNetwork
from mink_core.ops.kabsch import fit_rigid_transforms
from mink_core.ops.segments import gather_rows
from mink_core.ops.sorting import find_nonzero
from mink_flow.clustering.foreground import ClusterBatch
from mink_flow.config import FlowConfig
from mink_flow.model.correlation import DescribedPatches, compute_mean_flow
from mink_flow.model.cost_volume import compute_cost_volume_residuals
from mink_flow.model.hypotheses import Hypotheses, MotionState, UpdateOutput, select_best_hypotheses
from mink_flow.model.paper.cost_layer import PaperCostLayer
from mink_flow.model.paper.motion_model import PaperModel
from mink_flow.model.paper.update import PaperUpdate
from mink_flow.model.patch_features import PatchFeatures, compute_patch_features
from mink_flow.model.refinement import RecurrentUpdate
from mink_flow.model.residuals import AlignmentResiduals, compute_alignment_residuals
from mink_flow.model.set_conv import CostLayer
from mink_flow.model.voting import vote_for_translations
from mink_seg.models.semantic import SemanticNetwork

_ROTATION_REGULARIZATION_M2 = 0.05


class EncodedClusters(NamedTuple):
    clusters: ClusterBatch
    features: PatchFeatures
    normals: Tensor
    """(M, 3): of the patches' voxels."""
    source: DescribedPatches
    target: DescribedPatches


class MotionModel(Protocol):
    """The steps from clusters to motions that `estimate_motion` calls. Each architecture has its own value types."""

    def encode_clusters(self, clusters: ClusterBatch, /) -> Any:
        """Return what stays fixed through the updates. Its `clusters` attribute is the argument."""

    def propose_motions(self, encoded: Any, is_selected: Tensor, predicted_translations: Tensor | None, /) -> Any:
        """Return the initial state. `is_selected` (C,) lists the clusters that need a hypothesis."""

    def prune_hypotheses(self, state: Any, encoded: Any, /) -> Any:
        """Return the state with one hypothesis for each selected cluster."""

    def compute_residuals(self, state: Any, encoded: Any, /) -> Any:
        """Compare the warped source with the target."""

    def refine_flow(self, state: Any, encoded: Any, residuals: Any, /) -> Any:
        """Run one recurrent update."""

    def fit_motions(self, state: Any, encoded: Any, update: Any, /) -> Any:
        """Return the next state, with the rigid motions that are nearest to the updated flow."""

    def select_best_hypotheses(self, state: Any, encoded: Any, /) -> MotionState:
        """Return each selected cluster's final motion."""


class FlowNetwork(StoredNetwork):
    KIND, CONFIG = "flow", FlowConfig
    SHIPPED_WEIGHTS_DIRECTORY = Path(__file__).parents[1] / "weights"
    config: FlowConfig
    cost: Any
    update: Any

    def __init__(self, config: FlowConfig) -> None:
        super().__init__(config)
        self.background = SemanticNetwork(config.background.build_network_config())
        if config.architecture == "paper":
            self.cost = PaperCostLayer(config.descriptor_width)
            self.update = _create_update(config, PaperUpdate, config.hidden_width, config.updates == "error")
        else:
            self.cost = CostLayer(self.background.body.out_channels, config.descriptor_width)
            self.update = _create_update(config, RecurrentUpdate, config.hidden_width)

    @property
    def motion_model(self) -> MotionModel:
        """The steps of the configured architecture. The modules stay here, because their names are state-dict keys."""
        model_class = PaperModel if self.config.architecture == "paper" else PatchModel
        return model_class(self.config, self.cost, self.update)

    def _dump_config(self) -> dict[str, Any]:
        """A run's `segmenter` can replace `background` by a network with other classes and input features."""
        tree = super()._dump_config()
        tree["background"]["stored_segmenter"] = self.background.config.model_dump(mode="json")
        return tree


@dataclass(frozen=True)
class PatchModel:
    """The default `MotionModel`: each cluster's patches vote for several hypotheses, and the updates rank them."""

    config: FlowConfig
    cost: CostLayer
    update: RecurrentUpdate

    def encode_clusters(self, clusters: ClusterBatch) -> EncodedClusters:
        source, target = (
            DescribedPatches(self.cost(patches, len(clusters.ego_motions)), patches.centers, patches.pair_ids)
            for patches in (clusters.patches, clusters.target_patches)
        )
        return EncodedClusters(clusters, *compute_patch_features(clusters), source, target)

    def propose_motions(
        self, encoded: EncodedClusters, is_selected: Tensor, predicted_translations: Tensor | None
    ) -> MotionState:
        """Return the initial hypotheses of the clusters that `is_selected` (C,) lists."""
        clusters, max_speed = encoded.clusters, self.config.max_speed
        if self.config.initial_flow == "mean":
            hypotheses = Hypotheses.from_cluster_ids(clusters, find_nonzero(is_selected))
            source = encoded.source.select(hypotheses.patch_indices)
            flow = compute_mean_flow(source, encoded.target, max_speed * clusters.window.pairs.dt)
            support = flow.new_ones(len(hypotheses.cluster_ids))
            return fit_motions(_create_state(hypotheses, flow.new_zeros(len(support), 3), support), flow, None)
        descriptors = encoded.source.descriptors.detach(), encoded.target.descriptors.detach()
        cluster_ids, translations, support = vote_for_translations(
            clusters, is_selected, *descriptors, max_speed, predicted_translations
        )
        return _create_state(Hypotheses.from_cluster_ids(clusters, cluster_ids), translations, support)

    def compute_residuals(self, state: MotionState, encoded: EncodedClusters) -> AlignmentResiduals:
        hypotheses, motions = state.hypotheses, state.motions.detach()
        if self.config.updates == "cost_volume":
            return compute_cost_volume_residuals(self.cost, hypotheses, motions, encoded.clusters, encoded.target)
        if state.update or self.config.initial_flow == "mean":
            return compute_alignment_residuals(hypotheses, motions, encoded.clusters, encoded.normals)
        # Each cluster's first proposal is no motion, whose residuals are already among the patch features.
        is_static = (motions[:, :3, 3] == 0).all(1)
        measured = compute_alignment_residuals(hypotheses, motions, encoded.clusters, encoded.normals, is_static)
        static_patches = hypotheses.patch_indices.masked_fill(~hypotheses.rows.broadcast(is_static), -1)
        static = encoded.features.static_residuals
        return AlignmentResiduals(
            *(moved + gather_rows(unmoved, static_patches) for moved, unmoved in zip(measured, static, strict=True))
        )

    def refine_flow(self, state: MotionState, encoded: EncodedClusters, residuals: AlignmentResiduals) -> UpdateOutput:
        """Run one recurrent update. Only the hidden state carries a gradient from the previous one."""
        patch_indices = state.hypotheses.patch_indices
        if state.update:
            hidden, confidence_logits = state.update.hidden, state.update.confidence_logits.detach()
        else:
            hidden = gather_rows(self.update.compute_initial_state(encoded.features), patch_indices)
            confidence_logits = hidden.new_zeros(len(hidden))
        features, flow = encoded.features.select(patch_indices), state.rigid_flow.detach()
        return self.update(state.hypotheses.rows, features, residuals, flow, hidden, confidence_logits, state.support)

    def fit_motions(self, state: MotionState, _encoded: EncodedClusters, update: UpdateOutput, /) -> MotionState:
        return fit_motions(state, update.flow_change, update)

    def select_best_hypotheses(self, state: MotionState, encoded: EncodedClusters) -> MotionState:
        return select_best_hypotheses(state, encoded.clusters)

    prune_hypotheses = select_best_hypotheses


def fit_motions(state: MotionState, flow_change: Tensor, update: UpdateOutput | None) -> MotionState:
    """Compose each motion with the rigid transform that is nearest to `flow_change` (R, 3), by weighted Kabsch."""
    hypotheses, flow = state.hypotheses, state.rigid_flow.detach()
    weights = torch.ones_like(flow[:, 0]) if update is None else update.confidence_logits.sigmoid() + 1e-3
    warped = hypotheses.centers + flow
    changes = fit_rigid_transforms(warped, warped + flow_change, weights, hypotheses.rows, _ROTATION_REGULARIZATION_M2)
    motions = changes @ state.motions.detach()
    return MotionState(hypotheses, motions, hypotheses.compute_flow(motions), flow + flow_change, state.support, update)


def _create_update(config: FlowConfig, builtin_class: type[nn.Module], *arguments: Any) -> nn.Module:
    plugin = config.update_module
    return plugin.create(builtin_class, *arguments) if plugin else builtin_class(*arguments)


def _create_state(hypotheses: Hypotheses, translations: Tensor, support: Tensor) -> MotionState:
    flow = hypotheses.rows.broadcast(translations)
    return MotionState(hypotheses, make_translations(translations), flow, flow, support, None)
