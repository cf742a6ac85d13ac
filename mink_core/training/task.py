"""The interface between a task and the training loop."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from torch import nn

from mink_core.training.data import SampleTransform, Source
from mink_core.training.distributed import DistributedContext
from mink_core.training.optimizer import Optimizer
from mink_core.training.settings import TrainConfig
from mink_core.visualization.layers import Panel


class Task(ABC):
    """A subclass implements `validate`, `score` and `export`. The other defaults suit one network with one loss.

    `model` contains every module of the task, and its state dict is the task's complete state. The loop moves it to the
    device. `model.forward(batch: list[sample])` moves the samples to that device and returns a dict of scalar tensors:
    "total", the loss to minimize, which need not require a gradient, and any metrics to log, whose names may vary
    between batches. A submodule frozen with `requires_grad_(False)` also stays in eval mode. Random numbers must come
    from torch's global generator, which the loop seeds at each step.

    `prepare(sample, rng)` crops and augments a training sample, with `rng` as its only source of randomness. It is
    pickled for the workers, so it must be a module-level function or a `functools.partial` of one, not a task method.
    """

    def __init__(
        self,
        model: nn.Module,
        sources: Sequence[Source],
        validation_samples: Sequence[Any] = (),
        prepare: SampleTransform | None = None,
    ) -> None:
        self.model = model
        self.sources = sources
        self.validation_samples = validation_samples
        self.prepare = prepare

    def precompute(self, sample: Any) -> Any:
        """Convert a prepared sample to a batch element. Runs in the training process, in eval mode, without gradients.

        With `train.reuse`, the result is cached for the whole run. It must then depend only on the sample and on frozen
        weights, and the model must not modify it in place.
        """
        return sample

    def build_optimizers(self, config: TrainConfig, world: DistributedContext) -> list[Optimizer]:
        """Return one optimizer per objective. The loop saves and restores their state.

        With more than one, the loop rejects `train.accumulation_steps` above 1.
        """
        return [Optimizer(self.model, config, world)]

    def step(self, optimizers: list[Optimizer], batch: list[Any], step: int) -> dict[str, float]:
        """Run the zero-based training `step` and return the metrics to log.

        `batch` has `batch_size * accumulation_steps` samples, which `Optimizer.step` splits into forward passes.
        """
        (optimizer,) = optimizers
        return optimizer.step(batch, step)

    @abstractmethod
    def validate(self, samples: Iterable[Any]) -> Any:
        """Return a picklable state, such as sums and counts, for this rank's shard of the validation samples.

        `samples` is not empty, and is neither prepared nor precomputed. Runs in eval mode, without gradients.
        """

    @abstractmethod
    def score(self, states: list[Any]) -> dict[str, float]:
        """Reduce the ranks' validation states to named metrics."""

    def select_weights(self, scores: dict[str, float]) -> str | None:
        """Choose what `export` writes, after the validation at step 0 and after each scheduled one, on every rank.

        A task that does so keeps its choice in `model` and returns a line for the log. The loop then exports again.
        """
        return None

    def pictures(self) -> Mapping[str, Panel]:
        """Return named visualizations of `validation_samples[0]`, which are logged to TensorBoard at each validation.

        Runs on rank 0 only, in eval mode, without gradients.
        """
        return {}

    @abstractmethod
    def export(self, path: Path) -> None:
        """Write the inference weights to `path` with `save_weights`."""
