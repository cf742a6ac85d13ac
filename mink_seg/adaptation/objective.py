"""The two losses of adaptation: that of the student and its mask, and that of the discriminator.

docs/adaptation.md gives the equations.
"""

import math
from collections.abc import Sequence

import torch
from torch import Tensor, nn

from mink_core.sparse.engines import Engine
from mink_seg.adaptation.discriminator import (
    SOURCE_LABEL,
    TARGET_LABEL,
    Discriminator,
    DiscriminatorInput,
    compute_least_squares_loss,
)
from mink_seg.adaptation.masking import SampledMask
from mink_seg.adaptation.mixing import mix_elevation_bands
from mink_seg.adaptation.samples import AdaptationSample
from mink_seg.adaptation.teacher import MeanTeacher
from mink_seg.adaptation_config import AdaptationConfig
from mink_seg.labels.label_map import IGNORED
from mink_seg.models.cells import CellNetwork, Cells, concatenate_to_device
from mink_seg.models.spatial_mask import SpatialMask, convert_to_keep_probabilities
from mink_seg.training.losses import compute_segmentation_loss

_MAX_KEEP_RATE = 0.95
"""Limit of the measured keep rate. The gradient of the mask vanishes as its keep probabilities approach 1."""
_NEVER_DROP_LOGIT = -1e4
_LOSS_TERMS = ("source", "mixed", "pseudo", "adversarial", "anchor")
"""The metrics that sum to the student's total loss. The other metrics are only logged."""


class StudentObjective(nn.Module):
    cell_counts: Tensor
    """(2,) cumulative source and target cell counts of the run."""

    def __init__(
        self, network: CellNetwork, discriminator: Discriminator | None, config: AdaptationConfig, engine: Engine
    ) -> None:
        super().__init__()
        self.network = network
        self.config = config
        self.engine = engine
        self.mask = SpatialMask(network.embedding_width, config.mask == "paper") if config.has_mask_network else None
        self.teacher = MeanTeacher(network, config.confidence, config.teacher_decay) if config.teacher else None
        # The tuple prevents registration as a submodule, so the student's optimizer does not get these parameters.
        self._unregistered_discriminator = (discriminator,)
        self.register_buffer("cell_counts", torch.zeros(2, dtype=torch.float64))
        self.discriminator_inputs: list[DiscriminatorInput] = []
        """The detached source and target inputs of the last batch, for the discriminator's optimizer step."""

    def forward(self, batch: list[AdaptationSample]) -> dict[str, Tensor]:
        """Return the total loss, its enabled terms, the mean keep probability and the pseudo-labeled fraction."""
        config = self.config
        sources = [sample.source for sample in batch]
        targets = self._pseudo_label_targets(batch)
        self.cell_counts += self.cell_counts.new_tensor([_count_cells(sources), _count_cells(targets)])

        # Each domain has its own forward pass, so batch norm uses per-domain statistics, and its running statistics
        # average the domains. Target statistics alone would impose the source class frequencies on the target.
        metrics, mask, source_embeddings = self._mask_sources(sources)
        source_logits = self.network.classify_embeddings(mask.keys, source_embeddings, self.engine)
        source_labels = mask.select_kept(self._concatenate_field(sources, "labels"))
        metrics["source"] = compute_segmentation_loss(source_logits, source_labels)
        if config.mixing:
            metrics["mixed"] = self._compute_mixing_loss(sources, targets)
        with torch.set_grad_enabled(config.teacher or config.alignment_weight > 0):
            target_logits = self.network.compute_logits(targets, self.engine)
        if config.teacher:
            pseudo_labels = self._concatenate_field(targets, "labels")
            metrics["pseudo"] = compute_segmentation_loss(target_logits, pseudo_labels)
            metrics["confident"] = (pseudo_labels != IGNORED).float().mean()
        if config.is_adversarial:
            source_input = self._build_source_input(sources, mask, source_logits)
            metrics["adversarial"] = self._compute_adversarial_loss(source_input, targets, target_logits)
        return {"total": torch.stack([metrics[name] for name in _LOSS_TERMS if name in metrics]).sum(), **metrics}

    def _get_desired_keep_rate(self) -> float:
        """Return `config.keep_rate`, or by default the target cell count over the source cell count."""
        source_cell_count, target_cell_count = self.cell_counts
        return self.config.keep_rate or min(float(target_cell_count / source_cell_count), _MAX_KEEP_RATE)

    def _pseudo_label_targets(self, batch: list[AdaptationSample]) -> list[Cells]:
        """Return the target cells, with the teacher's pseudo-labels if the teacher is enabled."""
        if self.teacher is None:
            return [sample.target for sample in batch]
        view_labels = self.teacher([sample.teacher_view for sample in batch], self.engine)
        return [
            sample.target._replace(labels=labels[sample.target_to_teacher_view])
            for sample, labels in zip(batch, view_labels, strict=True)
        ]

    def _mask_sources(self, sources: list[Cells]) -> tuple[dict[str, Tensor], SampledMask, Tensor]:
        """Return the mask's metrics, the sampled mask, and the (K, embedding width) embeddings that it leaves."""
        config, is_paper = self.config, self.config.mask == "paper"
        embeddings = self.network.embed_inputs(self._concatenate_field(sources, "input_features"))
        positions = self._concatenate_field(sources, "positions")
        mask_logits = self._compute_mask_logits(positions, embeddings if is_paper else embeddings.detach())
        mask = SampledMask.from_logits([cells.keys for cells in sources], mask_logits, remove_masked=not is_paper)

        metrics = {}
        if config.mask != "none":
            metrics["keep_rate"] = convert_to_keep_probabilities(mask_logits).mean()
        if self.mask is not None and config.anchor_weight:
            metrics["anchor"] = config.anchor_weight * (metrics["keep_rate"] - self._get_desired_keep_rate()).square()
        gate = mask.gate if is_paper or config.segmentation_loss_reaches_mask else mask.gate.detach()
        return metrics, mask, mask.select_kept(embeddings) * gate

    def _build_source_input(self, sources: list[Cells], mask: SampledMask, logits: Tensor) -> DiscriminatorInput:
        """Return the discriminator's input for the cells that `mask` leaves, whose `logits` are (K, class count)."""
        geometry = [mask.select_kept(self._concatenate_field(sources, name)) for name in ("positions", "heights")]
        if self.config.mask == "paper":
            return DiscriminatorInput.from_logits(mask.keys, logits, *geometry)
        # The logits are detached, so on the source the adversarial gradient reaches only the mask, through the gate.
        source_input = DiscriminatorInput.from_logits(mask.keys, logits.detach(), *geometry)
        return source_input._replace(features=source_input.features * mask.gate)

    def _compute_mask_logits(self, positions: Tensor, embeddings: Tensor) -> Tensor:
        """Return (M, 2) (keep, drop) logits, which are constant without a mask network."""
        if self.mask is not None:
            return self.mask(positions, embeddings)
        is_random = self.config.mask == "random"
        drop_logit = math.log(1 / self._get_desired_keep_rate() - 1) if is_random else _NEVER_DROP_LOGIT
        return positions.new_tensor([0, drop_logit]).expand(len(positions), 2)

    def _compute_mixing_loss(self, sources: list[Cells], targets: list[Cells]) -> Tensor:
        mixed = list(map(mix_elevation_bands, sources, targets))
        logits = self.network.compute_logits(mixed, self.engine)
        return compute_segmentation_loss(logits, self._concatenate_field(mixed, "labels"))

    def _compute_adversarial_loss(
        self, source_input: DiscriminatorInput, targets: list[Cells], target_logits: Tensor
    ) -> Tensor:
        """Return the frozen discriminator's loss with swapped domain labels, and store `discriminator_inputs`."""
        (discriminator,) = self._unregistered_discriminator
        assert discriminator is not None
        # lerp keeps the values and scales their gradient by alignment_weight. Weighting the target loss term instead
        # would not be equivalent: through batch norm, each term depends on both domains.
        target_logits = torch.lerp(target_logits.detach(), target_logits, self.config.alignment_weight)
        target_input = DiscriminatorInput.from_logits(
            [cells.keys for cells in targets],
            target_logits,
            self._concatenate_field(targets, "positions"),
            self._concatenate_field(targets, "heights"),
        )
        self.discriminator_inputs = [source_input.detach(), target_input.detach()]
        frozen_parameters = {name: parameter.detach() for name, parameter in discriminator.named_parameters()}
        source_scores, target_scores = torch.func.functional_call(
            discriminator, frozen_parameters, (source_input, target_input)
        )
        loss = compute_least_squares_loss(source_scores, TARGET_LABEL)
        if self.config.alignment_weight > 0:
            loss = loss + compute_least_squares_loss(target_scores, SOURCE_LABEL)
        return self.config.adversarial_weight * loss

    def _concatenate_field(self, batch: Sequence[Cells], field_name: str) -> Tensor:
        return concatenate_to_device([getattr(cells, field_name) for cells in batch], self.engine.device)


class DiscriminatorObjective(nn.Module):
    def __init__(self, discriminator: Discriminator) -> None:
        super().__init__()
        self.discriminator = discriminator

    def forward(self, inputs: list[DiscriminatorInput]) -> dict[str, Tensor]:
        """Return the loss for `inputs`, which is [source input, target input]."""
        source_scores, target_scores = self.discriminator(*inputs)
        source_loss = compute_least_squares_loss(source_scores, SOURCE_LABEL)
        target_loss = compute_least_squares_loss(target_scores, TARGET_LABEL)
        return {"total": (source_loss + target_loss) / 2}


def _count_cells(batch: Sequence[Cells]) -> int:
    return sum(len(cells.keys) for cells in batch)
