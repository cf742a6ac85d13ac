"""The `adapt` section of a run configuration. All methods are enabled by default."""

from typing import Literal

from pydantic import Field, NonNegativeFloat, PositiveFloat

from mink_core.config.base import Settings
from mink_core.datasets import DatasetConfig


class AdaptationConfig(Settings):
    mask: Literal["learned", "paper", "random", "none"] = "learned"
    """`learned` is our variant of adaptive spatial masking (ASM), and `paper` is Algorithm 1 of the ASM supplement.

    `random` is the control: uniform dropout of source cells.
    """
    keep_rate: float | None = Field(default=None, gt=0, lt=1)
    """Desired fraction of source cells to keep. Defaults to the target cell count over the source cell count."""
    anchor_weight: NonNegativeFloat = 10.0
    """Weight of the squared difference between the mean keep probability and `keep_rate`."""
    segmentation_loss_reaches_mask: bool = False
    """Backpropagate the source segmentation loss into the `learned` mask. This loss favors keeping every cell."""
    adversarial_weight: PositiveFloat = 1.0
    """Weight of the student's adversarial loss."""
    alignment_weight: NonNegativeFloat = 0.2
    """Scale of the adversarial gradient on the target predictions (AdaptSeg's output-space alignment)."""
    adversarial_learning_rate: PositiveFloat = 2e-2
    """Peak learning rate of the mask and the discriminator."""

    match_sensor: bool = True
    """Resample source scans to the beam pattern, range-dependent density and calibration error of the target sensor."""
    teacher: bool = True
    """Train on the target pseudo-labels of a mean teacher."""
    confidence: float = Field(default=0.9, ge=0, le=1)
    """Upper limit of the per-class confidence thresholds of pseudo-labels."""
    teacher_decay: float = Field(default=0.95, ge=0, le=1)
    """Per-step decay of the teacher's exponential moving average."""
    mixing: bool = True
    """Also train on scans whose elevation bands alternate between source and target (LaserMix)."""
    additional_targets: tuple[DatasetConfig, ...] = ()
    """Further unlabeled data sets, whose scans are pooled with those of `target`."""

    @property
    def has_mask_network(self) -> bool:
        return self.mask in ("learned", "paper")

    @property
    def is_adversarial(self) -> bool:
        """Whether the run needs a discriminator."""
        return self.has_mask_network or self.alignment_weight > 0
