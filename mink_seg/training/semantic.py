"""Supervised training of the segmentation network."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import torch
from torch import Tensor, nn

from mink_core.errors import InputError
from mink_core.scan import UNKNOWN, Scan
from mink_core.sparse.engines import Engine, select_engine
from mink_core.training.data import Source, WeightedMixtureDataset
from mink_core.training.task import Task
from mink_core.visualization.layers import Panel
from mink_seg.config import SegmentationRunConfig, create_initial_network
from mink_seg.data import TrainingLabels
from mink_seg.evaluation.metrics import Scores
from mink_seg.evaluation.scoring import compute_pooled_confusion
from mink_seg.labels.label_map import LabelMap
from mink_seg.models.cells import concatenate_to_device
from mink_seg.models.foreground import compute_foreground_loss
from mink_seg.models.semantic import SemanticNetwork
from mink_seg.segmenter import Segmenter
from mink_seg.training.copy_paste import ObjectBank
from mink_seg.training.losses import compute_segmentation_loss
from mink_seg.training.sampler import TrainingSample, TrainingSampler, preprocess_lazily
from mink_seg.visualization import modes
from mink_seg.visualization.modes import SegmentationFrame


def open_labeled_sources(
    config: SegmentationRunConfig, classes: LabelMap, with_partial_labels: bool = False
) -> list[Source]:
    """Open the entries of `config.data` that have a nonzero weight, with their label ids mapped to class indices."""
    if not config.data:
        raise InputError("The configuration has no `data`, but training needs at least one labeled data set.")
    return [
        Source(entry.open(classes, with_partial_labels), entry.weight, entry.dataset.kind)
        for entry in config.data
        if entry.weight
    ]


class SemanticTask(Task):
    def __init__(self, config: SegmentationRunConfig) -> None:
        network = create_initial_network(config)
        engine = select_engine(config.engine, config.train.device)
        self.segmenter = Segmenter(network, engine, checks=False)
        self.scoring = config.scoring
        classes = self.segmenter.classes
        config.scoring.validate_class_names(classes.names)
        self._cache = TemporaryDirectory(prefix="mink-seg-") if config.cache_scans else None
        sources = [
            replace(
                source,
                samples=preprocess_lazily(source.samples, Path(self._cache.name, str(index)) if self._cache else None),
            )
            for index, source in enumerate(open_labeled_sources(config, classes, with_partial_labels=True))
        ]
        object_bank = _build_object_bank(config, classes, sources) if config.paste else None
        all_scans, background_label = WeightedMixtureDataset(sources, None, 0), TrainingLabels(classes).background_label
        super().__init__(
            _SegmentationObjective(network, engine, config.foreground_loss),
            sources,
            config.validation.open(classes) if config.validation else (),
            TrainingSampler(config, network.project_points, object_bank, all_scans, background_label),
        )

    def validate(self, samples: Iterable[Scan]) -> np.ndarray:
        """Return the confusion matrix of the labeled points of all `samples`."""
        return compute_pooled_confusion(self.segmenter, samples, self.segmenter.classes)

    def score(self, states: list[np.ndarray]) -> dict[str, float]:
        """Return the mIoU and accuracy and, if the label map has foreground classes, their precision and recall."""
        classes, confusion = self.segmenter.classes, np.sum(states, axis=0)
        scores = Scores(classes.names, confusion, self.scoring)
        metrics = {"miou": scores.mean_iou, "accuracy": scores.accuracy}
        if classes.foreground:
            indices = np.flatnonzero(classes.foreground_flags)
            true_positives = confusion[np.ix_(indices, indices)].sum()
            metrics["precision"] = float(true_positives / max(confusion[:, indices].sum(), 1))
            metrics["recall"] = float(true_positives / max(confusion[indices].sum(), 1))
        return metrics

    def pictures(self) -> dict[str, Panel]:
        scan = self.validation_samples[0]
        frame = SegmentationFrame(scan.points, self.segmenter.classes.names, self.segmenter.classify(scan), scan.labels)
        return {"classes": modes.build_prediction_panel(frame), "error": modes.build_error_panel(frame)}

    def export(self, path: Path) -> None:
        self.segmenter.network.save(path)


def _build_object_bank(config: SegmentationRunConfig, classes: LabelMap, sources: Sequence[Source]) -> ObjectBank:
    if not classes.foreground:
        raise InputError(f"paste is {config.paste}, but the label map {config.classes} has no `foreground` classes.")
    names = TrainingLabels(classes).names
    if unknown_names := [name for name in config.paste_weights or () if name not in names]:
        raise InputError(f"paste_weights has {unknown_names[0]}, which is not one of {', '.join(names)}.")
    class_weights = {names.index(name): weight for name, weight in (config.paste_weights or {}).items()}
    entries = (entry for entry in config.data if entry.weight)
    datasets = []
    for entry, source in zip(entries, sources, strict=True):
        if entry.paste_scans:
            datasets.append(source.samples[:: -(-len(source.samples) // entry.paste_scans)])
    return ObjectBank.from_datasets(datasets, class_weights or None, max(map(len, datasets), default=1))


class _SegmentationObjective(nn.Module):
    def __init__(self, network: SemanticNetwork, engine: Engine, foreground_loss_weight: float) -> None:
        super().__init__()
        self.network, self.engine, self.foreground_loss_weight = network, engine, foreground_loss_weight
        training_labels = TrainingLabels(network.config.classes)
        foreground = np.where(training_labels.foreground == UNKNOWN, np.nan, training_labels.foreground)
        self._allowed_classes = torch.tensor(training_labels.allowed_classes, device=engine.device)
        self._foreground_targets = torch.tensor(foreground, dtype=torch.float32, device=engine.device)

    def forward(self, batch: list[TrainingSample]) -> dict[str, Tensor]:
        network, device = self.network, self.engine.device
        keys, *columns = zip(*batch, strict=True)
        input_features, labels, weights = (concatenate_to_device(arrays, device) for arrays in columns)
        logits = network.classify_embeddings(keys, network.embed_inputs(input_features.float()), self.engine)
        total = compute_segmentation_loss(logits, labels, self._allowed_classes, weights.float())
        if not (self.foreground_loss_weight and network.config.classes.foreground):
            return {"total": total}
        foreground_logits = network.compute_foreground_logits(logits)
        foreground_loss = compute_foreground_loss(foreground_logits, self._foreground_targets[labels.long()])
        return {"total": total + self.foreground_loss_weight * foreground_loss, "foreground": foreground_loss}
