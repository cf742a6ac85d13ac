"""Domain adaptation of any `CellNetwork`, as a task for the training loop."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
from torch import nn

from mink_core.datasets import DatasetConfig
from mink_core.datasets.dataset import LazySequence
from mink_core.datasets.unlabeled import open_unlabeled_scans
from mink_core.preprocessing.pipeline import preprocess_scan
from mink_core.scan import Scan
from mink_core.sparse.engines import Engine
from mink_core.training.augmentation import Augmentation
from mink_core.training.data import Source, WeightedMixtureDataset
from mink_core.training.distributed import DistributedContext, unwrap_result
from mink_core.training.optimizer import Optimizer, ParameterGroupConfig
from mink_core.training.settings import TrainConfig
from mink_core.training.task import Task
from mink_core.visualization.layers import Panel
from mink_seg.adaptation.discriminator import Discriminator
from mink_seg.adaptation.objective import DiscriminatorObjective, StudentObjective
from mink_seg.adaptation.samples import AdaptationSampler, preprocess_to_sensor_frame
from mink_seg.adaptation.sensor_matching import SensorMatcher
from mink_seg.adaptation_config import AdaptationConfig
from mink_seg.models.cells import CellNetwork
from mink_seg.training.samples import preprocess_labeled_scan
from mink_seg.visualization import build_class_panel, build_mask_panel

_SENSOR_MATCHING_SCAN_COUNT = 24
_VALIDATION_SCAN_COUNT = 2
_ADVERSARIAL_BETA1 = 0.5
"""Adam's beta1 for the mask and the discriminator. Higher values make their training oscillate."""


class AdaptationTask(Task):
    """Alternates student and discriminator updates. A subclass implements `export`.

    Validation reports the mean confidence on a few target scans, and uses no target labels.
    """

    def __init__(
        self,
        network: CellNetwork,
        class_names: Sequence[str],
        sources: Sequence[Source],
        target: DatasetConfig,
        config: AdaptationConfig,
        augmentation: Augmentation,
        sector_deg: float,
        engine: Engine,
    ) -> None:
        self.class_names = class_names
        self.config = config
        self.engine = engine
        self.discriminator = Discriminator(network.class_count, engine) if config.is_adversarial else None
        self.student = StudentObjective(network, self.discriminator, config, engine)
        self.checkpoint_modules = nn.ModuleDict({"student": self.student})
        """All modules that a checkpoint stores. A subclass adds the network that it exports."""
        if self.discriminator:
            self.checkpoint_modules["discriminator"] = self.discriminator

        targets = _open_target_scans(target, config.additional_targets)
        sensor_matcher = _fit_sensor_matcher(sources, targets) if config.match_sensor else None
        sampler = AdaptationSampler(
            targets, network.project_points, augmentation, sector_deg, sensor_matcher, config.teacher
        )
        super().__init__(self.checkpoint_modules, sources, targets[:_VALIDATION_SCAN_COUNT], sampler)

    def build_optimizers(self, config: TrainConfig, world: DistributedContext) -> list[Optimizer]:
        """Return the student's optimizer, followed by the discriminator's if there is a discriminator."""
        adversarial_group = ParameterGroupConfig(self.config.adversarial_learning_rate, _ADVERSARIAL_BETA1)
        mask = self.student.mask
        optimizers = [Optimizer(self.student, config, world, {mask: adversarial_group} if mask else {})]
        if self.discriminator:
            objective = DiscriminatorObjective(self.discriminator)
            optimizers.append(Optimizer(objective, config, world, {objective: adversarial_group}))
        return optimizers

    def step(self, optimizers: list[Optimizer], batch: list[Any], step: int) -> dict[str, float]:
        """Update the student and its mask, then the discriminator, then the teacher."""
        metrics = optimizers[0].step(batch, step)
        if self.discriminator:
            metrics["discriminator"] = optimizers[1].step(self.student.discriminator_inputs, step)["total"]
        if self.student.teacher:
            self.student.teacher.update_weights(self.student.network)
        return metrics

    def validate(self, samples: Iterable[Scan]) -> list[float]:
        """Return, for each scan, the probability of the predicted class, averaged over the points."""
        return [float(self._predict_probabilities(preprocess_labeled_scan(scan)).max(1).mean()) for scan in samples]

    def score(self, states: list[list[float]]) -> dict[str, float]:
        return {"target_confidence": float(np.concatenate(states).mean())}

    def pictures(self) -> Mapping[str, Panel]:
        """Return the predicted classes of a target scan and, with a learned mask, the mask on a source scan."""
        target = preprocess_labeled_scan(self.validation_samples[0])
        predicted_classes = self._predict_probabilities(target).argmax(1)
        panels = {"target": build_class_panel("Target", target.points, predicted_classes, self.class_names)}
        if self.student.mask:
            network = self.student.network
            cells = network.project_points(preprocess_to_sensor_frame(self.sources[0].samples[0]).points).cells
            keep_probabilities = self.student.mask.predict_keep_probabilities(cells, network, self.engine)
            panels["mask"] = build_mask_panel(cells.positions, keep_probabilities)
        return panels

    def _predict_probabilities(self, scan: Scan) -> np.ndarray:
        """Return the student's (N, class count) probabilities for the points of a preprocessed scan."""
        network = self.student.network
        projection = network.project_points(scan.points)
        cell_probabilities = network.compute_logits([projection.cells], self.engine).softmax(1)
        return cell_probabilities.cpu().numpy()[projection.point_to_cell]


def _open_target_scans(target: DatasetConfig, additional_targets: Sequence[DatasetConfig]) -> Sequence[Scan]:
    """Return the unlabeled scans of all data sets, after validating the units and up axis of each one's first scan."""
    scans_by_key = {"target": open_unlabeled_scans(target)}
    for index, config in enumerate(additional_targets):
        scans_by_key[f"adapt.additional_targets.{index}"] = open_unlabeled_scans(config)
    for key, scans in scans_by_key.items():
        preprocess_scan(scans[0], f"The first scan of `{key}`")
    scan_keys = [(scans, index) for scans in scans_by_key.values() for index in range(len(scans))]
    return LazySequence(_load_scan, scan_keys)


def _load_scan(key: tuple[Sequence[Scan], int]) -> Scan:
    scans, index = key
    return scans[index]


def _fit_sensor_matcher(sources: Sequence[Source], targets: Sequence[Scan]) -> SensorMatcher:
    return SensorMatcher.from_scans(_sample_scans(sources), _sample_scans([Source(targets, name="target")]))


def _sample_scans(sources: Sequence[Source]) -> list[Scan]:
    """Draw scans with a fixed seed, so that every process and every resumed run fits the same sensor matcher."""
    dataset = WeightedMixtureDataset(sources, None, seed=0)
    scans = (unwrap_result(dataset[(index,)]) for index in range(_SENSOR_MATCHING_SCAN_COUNT))
    return [preprocess_to_sensor_frame(scan) for scan in scans]
