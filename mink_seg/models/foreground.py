"""The segmentation network as a part of scene flow: its settings in a flow model, and the foreground loss."""

from pathlib import Path

import torch
from pydantic import Field, PositiveInt
from torch import Tensor
from torch.nn import functional

from mink_core.config.base import Settings
from mink_core.config.loading import find_differences
from mink_core.config.plugins import Pluggable
from mink_core.errors import InputError
from mink_core.nn.backbone import BackboneConfig
from mink_seg.models.semantic import SemanticConfig

FOREGROUND_CLASS_WEIGHT = 2.0
"""Loss weight relative to background. A false negative loses an object's flow; a false positive is found static."""


class ForegroundConfig(Settings):
    voxel_size: float = Field(default=0.2, ge=0.01, le=1)
    """Edge length in meters."""
    backbone: Pluggable[BackboneConfig] = BackboneConfig()
    head_width: PositiveInt = 16
    """Channel count of the hidden layer of a head that has only the classes background and foreground."""
    stored_segmenter: SemanticConfig | None = Field(default=None, exclude=True, repr=False)
    """In a flow weights file, the network's classes and remaining settings. It is not part of a run's configuration."""

    def __eq__(self, other: object) -> bool:
        """Ignore `stored_segmenter`, so that a run's settings equal those of the weights that it exports."""
        return isinstance(other, ForegroundConfig) and self.model_dump() == other.model_dump()

    def __hash__(self) -> int:
        return hash((self.voxel_size, self.head_width))

    def build_network_config(self) -> SemanticConfig:
        if (stored := self.stored_segmenter) is None:
            return SemanticConfig.for_foreground(**self.model_dump())
        return stored.model_copy(update={"model": self._apply_settings(stored)})

    def validate_segmenter(self, config: SemanticConfig, path: Path) -> None:
        """Raise InputError unless the network of the weights file `path`, with `config`, fits these settings."""
        if not config.supports_flow:
            raise InputError(
                f"{path} cannot be the segmenter of scene flow, which needs model.kind = voxels and a label map with "
                f"`foreground` classes. It has model.kind = {config.model.kind} and foreground = "
                f"{list(config.classes.foreground)}."
            )
        if differences := find_differences(config.model.model_dump(), self._apply_settings(config).model_dump()):
            key, (trained, configured) = differences.popitem()
            raise InputError(f"{path} was trained with model.background.{key} = {trained}, not {configured}.")

    def _apply_settings(self, config: SemanticConfig) -> Settings:
        """Return `config.model` with these settings. A linear head stays linear."""
        head_width = self.head_width if config.voxel_model.head_width else None
        settings = {"voxel_size": self.voxel_size, "backbone": self.backbone, "head_width": head_width}
        return config.model.model_copy(update=settings)


def compute_foreground_loss(logits: Tensor, fractions: Tensor) -> Tensor:
    """Return the class-weighted cross-entropy of `logits` (V, 2) against soft targets (V,). NaN targets are ignored."""
    weighted_targets = torch.stack([1 - fractions, FOREGROUND_CLASS_WEIGHT * fractions], dim=1).nan_to_num()
    total = -(weighted_targets * functional.log_softmax(logits.float(), dim=1)).sum()
    return total / weighted_targets.sum().clamp_min(1)
