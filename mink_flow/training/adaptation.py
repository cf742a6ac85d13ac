"""Adapting a flow model's segmenter and updates to a new sensor, without labels or poses."""

import logging
from collections.abc import Iterable, Iterator
from functools import reduce
from operator import add
from pathlib import Path
from typing import Any, Self

from pydantic import Field, PositiveFloat, PositiveInt

from mink_core.config.base import Settings
from mink_core.datasets import DatasetConfig
from mink_core.datasets.unlabeled import remove_labels
from mink_core.io.timing import SequenceError
from mink_core.scan import Scan
from mink_core.sparse.engines import EngineName, select_engine
from mink_core.training.augmentation import Augmentation
from mink_core.training.data import Source, WeightedMixtureDataset, iterate_batches
from mink_core.training.distributed import DistributedContext
from mink_core.training.optimizer import Optimizer
from mink_core.training.settings import RunConfig, TrainConfig
from mink_core.training.sources import WeightedDataset
from mink_flow.estimator import FlowEstimator
from mink_flow.model.network import FlowNetwork
from mink_flow.training.config import FlowRunConfig, LossWeights, PseudoLabelConfig
from mink_flow.training.initial_weights import has_other_segmenter
from mink_flow.training.model_selection import LABEL_FREE_ERROR, average_object_errors, measure_object_errors
from mink_flow.training.task import FlowTask, concatenate_sequences
from mink_flow.training.teacher.dataset import HeldOutPair
from mink_seg.adaptation.foreground import CLASS_NAMES, ForegroundCellClassifier
from mink_seg.adaptation.task import AdaptationTask
from mink_seg.adaptation_config import AdaptationConfig
from mink_seg.training.foreground import open_labeled_scans

_FULL_SECTOR_DEG = 360
"""The head's instance norm takes its statistics over the whole scan, so scans are not cropped."""
_JOINT_ERROR = f"{LABEL_FREE_ERROR}_with_segmenter"

_logger = logging.getLogger(__name__)


class UpdateAdaptationConfig(Settings):
    """Training of the cost layer and the updates on the target's pseudo-labels. The keys are those of flow training."""

    pseudo_labels: PseudoLabelConfig = PseudoLabelConfig()
    displace_clusters: float = Field(default=0.0, ge=0, le=1)
    batch_size: PositiveInt = 4
    reuse: PositiveInt = 60
    learning_rate: PositiveFloat = 5e-4


class FlowAdaptationConfig(RunConfig):
    start_from: Path = Path("default")
    """Flow weights: a file, or the shipped `default`, `sim` or `weak`."""
    data: tuple[WeightedDataset, ...] = Field(min_length=1)
    """The source: scans whose foreground is known."""
    target: DatasetConfig
    """The new sensor's scans. Their labels are never opened."""
    adapt: AdaptationConfig = AdaptationConfig()
    updates: UpdateAdaptationConfig | None = None
    """If None, only the segmenter is adapted, and the result is not checked."""
    augment: Augmentation = Augmentation(thin=0, remove_ground=0, narrow=0)
    engine: EngineName = "auto"

    def match_exported_weights(self, weights_path: Path, /) -> Self:
        if has_other_segmenter(self.start_from, weights_path, self.collect_allowed_plugins()):
            return self.model_copy(update={"start_from": weights_path})
        return self


class FlowAdaptationTask(AdaptationTask):
    """Each step trains the segmenter and then, on the features of the initial segmenter, the cost layer and updates.

    The candidates for export are the initial weights, the trained updates alone, and those with the trained segmenter.
    """

    def __init__(self, config: FlowAdaptationConfig) -> None:
        network = FlowNetwork.from_file(config.start_from, allow_plugins=config.collect_allowed_plugins())
        sources = [
            Source(open_labeled_scans(entry.dataset), entry.weight, entry.dataset.kind)
            for entry in config.data
            if entry.weight
        ]
        cells, engine = ForegroundCellClassifier(network.background), select_engine(config.engine, config.train.device)
        super().__init__(
            cells, CLASS_NAMES, sources, config.target, config.adapt, config.augment, _FULL_SECTOR_DEG, engine
        )
        self.network = self.checkpoint_modules["network"] = network
        self.flow_task = _create_flow_task(config, network)
        self.best_weights = self.flow_task and self.flow_task.best_weights
        if self.flow_task:
            network.cost, network.update = self.flow_task.network.cost, self.flow_task.network.update
            self.checkpoint_modules["flow"] = self.flow_task.model
            self.validation_samples = concatenate_sequences(
                [self.validation_samples, self.flow_task.validation_samples]
            )
        self._flow_batches: Iterator[list[Any]] | None = None

    def build_optimizers(self, config: TrainConfig, world: DistributedContext) -> list[Optimizer]:
        optimizers = super().build_optimizers(config, world)
        return optimizers + (
            self.flow_task.build_optimizers(self.flow_task.config.train, world) if self.flow_task else []
        )

    def step(self, optimizers: list[Optimizer], batch: list[Any], step: int) -> dict[str, float]:
        metrics = {}
        if task := self.flow_task:
            optimizer = optimizers[-1]
            if self._flow_batches is None:
                dataset = WeightedMixtureDataset(task.sources, task.prepare, optimizer.config.seed)
                self._flow_batches = iterate_batches(dataset, task.precompute, optimizer.config, optimizer.world, step)
            metrics["updates"] = optimizer.step(next(self._flow_batches), step)["total"]
        return super().step(optimizers, batch, step) | metrics

    def validate(self, samples: Iterable[Scan | HeldOutPair]) -> list[Any]:
        """Return the scans' confidences, and the held-out pairs' errors without and with the trained segmenter."""
        state: list[Any] = [[], [], []]
        for sample in samples:
            if isinstance(sample, Scan):
                state[0] += super().validate([sample])
            elif self.flow_task:
                for errors, network in zip(state[1:], (self.flow_task.network, self.network), strict=True):
                    errors.append(measure_object_errors(FlowEstimator(network, self.engine), sample))
        return state

    def score(self, states: list[list[Any]]) -> dict[str, float]:
        confidences, *errors = (reduce(add, values) for values in zip(*states, strict=True))
        named_errors = zip((LABEL_FREE_ERROR, _JOINT_ERROR), errors, strict=True)
        return super().score([confidences]) | {
            name: average_object_errors(values) for name, values in named_errors if values
        }

    def select_weights(self, scores: dict[str, float]) -> str | None:
        if not (self.flow_task and self.best_weights):
            return None
        self.flow_task.select_weights(scores)
        return self.best_weights.update(self.network, scores[_JOINT_ERROR])

    def export(self, path: Path) -> None:
        (self.best_weights.network if self.best_weights else self.network).save(path)


def _create_flow_task(config: FlowAdaptationConfig, network: FlowNetwork) -> FlowTask | None:
    if (updates := config.updates) is None:
        return None
    loop_settings = updates.model_dump(include={"batch_size", "reuse", "learning_rate"})
    flow_config = FlowRunConfig(
        data=(WeightedDataset(dataset=remove_labels(config.target)),),
        model=network.config,
        start_from=config.start_from,
        freeze_segmenter=True,
        cache_clusters=True,
        pseudo_labels=updates.pseudo_labels.model_copy(update={"override_labels": True}),
        displace_clusters=updates.displace_clusters,
        augment=config.augment,
        losses=LossWeights(ego=0, chamfer=0, rigid=0),
        train=config.train.model_copy(update=loop_settings | {"workers": 0}),
        engine=config.engine,
        allow_plugins=tuple(config.collect_allowed_plugins()),
    )
    try:
        return FlowTask(flow_config)
    except SequenceError as error:
        _logger.warning(f"Only the segmenter is adapted, and the result is not checked, because: {error}")
        return None
