"""The configuration of the training loop."""

from pathlib import Path
from typing import Literal, Self

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt

from mink_core.config.base import Settings
from mink_core.config.plugins import find_import_paths


class TrainConfig(Settings):
    steps: PositiveInt = 1000
    """Number of optimizer steps."""
    max_seconds: PositiveFloat | None = None
    """If set, training ends after this wall-clock time or after `steps`, and the schedule follows the earlier end."""
    batch_size: PositiveInt = 1
    """Samples per forward pass in each process."""
    accumulation_steps: PositiveInt = 1
    """Batches whose gradients are averaged for each optimizer step."""
    seed: NonNegativeInt = Field(default=0, lt=2**32)
    reuse: PositiveInt | None = None
    """If set, batches are drawn from a fixed pool of this many prepared samples, cached in memory."""

    learning_rate: PositiveFloat = 1e-3
    """The peak value, between a linear warm-up and a cosine decay toward zero."""
    warmup_fraction: float = Field(default=0.05, ge=0, le=1)
    weight_decay: NonNegativeFloat = 0.01
    max_gradient_norm: PositiveFloat = 1.0
    max_skipped_steps: PositiveInt = 20
    """Training stops after this many consecutive non-finite steps."""

    device: Literal["auto", "cpu", "cuda"] = "auto"
    mixed_precision: bool = False
    """Autocast to bfloat16, on CUDA only."""
    workers: NonNegativeInt = 0
    """Data loader processes. With 0, the training process loads the samples."""

    runs_folder: Path = Path("runs")
    log_every: PositiveInt = 20
    validate_every: PositiveInt = 500
    checkpoint_every: PositiveInt = 200

    @property
    def samples_per_step(self) -> int:
        """Samples per optimizer step in each process."""
        return self.batch_size * self.accumulation_steps


KEYS_CHANGEABLE_ON_RESUME = (
    "allow_plugins",
    *(
        f"train.{name}"
        for name in ("workers", "runs_folder", "log_every", "validate_every", "checkpoint_every", "max_skipped_steps")
    ),
)
"""These keys do not affect the trained weights."""


class RunConfig(Settings):
    """The root of a configuration file. A task subclasses it to add its own sections."""

    train: TrainConfig = TrainConfig()
    allow_plugins: tuple[str, ...] = ()
    """The import paths of plug-ins that weight files may refer to, besides those that this configuration uses."""

    def collect_allowed_plugins(self) -> set[str]:
        return find_import_paths(self) | set(self.allow_plugins)

    def inherit_settings(self, _saved_config_path: Path | None = None, /) -> Self:
        """Fill omitted settings from the initial weights or, on resume, from the run's saved configuration."""
        return self

    def match_exported_weights(self, _weights_path: Path, /) -> Self:
        """Return the configuration whose task has the network structure of a resumed run's exported weights."""
        return self
