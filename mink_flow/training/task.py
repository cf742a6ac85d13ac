"""Scene flow as a task for the training loop."""

from collections.abc import Iterable, Sequence
from functools import partial, reduce
from math import isnan
from operator import add
from pathlib import Path
from typing import Any

import torch

from mink_core.datasets.dataset import LazySequence
from mink_core.scan import ScanPair
from mink_core.sparse.engines import select_engine
from mink_core.training.data import Source
from mink_core.training.task import Task
from mink_core.visualization.layers import Panel
from mink_flow.estimator import FlowEstimator
from mink_flow.evaluation import Accumulator, open_pairs, open_validation_pairs
from mink_flow.model.network import FlowNetwork
from mink_flow.training.clustered_pairs import ClusteredPairs, cluster_pairs, compact_for_cache
from mink_flow.training.config import FlowRunConfig
from mink_flow.training.initial_weights import load_segmenter
from mink_flow.training.model_selection import (
    LABEL_FREE_ERROR,
    BestWeights,
    ObjectErrors,
    average_object_errors,
    measure_object_errors,
)
from mink_flow.training.objective import Objective
from mink_flow.training.samples import TrainingPair, prepare_pair
from mink_flow.training.teacher.dataset import HeldOutPair, label_dataset
from mink_flow.visualization.sequences import build_training_panels

_ValidationState = tuple[Accumulator, list[ObjectErrors]]


class FlowTask(Task):
    def __init__(self, config: FlowRunConfig) -> None:
        self.config, self.network = config, create_initial_network(config)
        self.engine = select_engine(config.engine, config.train.device)
        objective = Objective(self.network, self.engine, config)
        validation_sets = [open_validation_pairs(config.validation, config.protocol)] if config.validation else []
        datasets = [(entry, open_pairs(entry.dataset)) for entry in config.data if entry.weight]
        sources, self.best_weights = [], None
        for entry, pairs in datasets:
            if config.pseudo_labels and (config.pseudo_labels.override_labels or pairs[0].flow is None):
                pairs, held_out = label_dataset(entry.dataset, config.pseudo_labels, self.network, self.engine)
                validation_sets.append(held_out)
                if held_out and config.pseudo_labels.keep_best:
                    self.best_weights = objective.best_weights = BestWeights(self.network)
            sources.append(Source(pairs, entry.weight, entry.dataset.kind))
        super().__init__(objective, sources, concatenate_sequences(validation_sets), partial(prepare_pair, config))

    @torch.no_grad()
    def precompute(self, sample: TrainingPair) -> TrainingPair | ClusteredPairs:
        if not self.config.cache_clusters:
            return sample
        return compact_for_cache(cluster_pairs(self.network, self.engine, self.config, [sample]))

    def validate(self, samples: Iterable[ScanPair]) -> _ValidationState:
        estimator, protocol = FlowEstimator(self.network, self.engine), self.config.protocol
        accumulator, object_errors = Accumulator(protocol), []
        for sample in samples:
            if isinstance(sample, HeldOutPair):
                object_errors.append(measure_object_errors(estimator, sample))
            else:
                pair = protocol.select(sample)
                accumulator.add(pair, estimator.estimate_pair(protocol.withhold_truth(pair)))
        return accumulator, object_errors

    def score(self, states: list[_ValidationState]) -> dict[str, float]:
        accumulator, object_errors = (reduce(add, values) for values in zip(*states, strict=True))
        scores = accumulator.scores() if self.config.validation else {}
        if object_errors:
            scores[LABEL_FREE_ERROR] = average_object_errors(object_errors)
        return {name: score for name, score in scores.items() if not isnan(score)}

    def select_weights(self, scores: dict[str, float]) -> str | None:
        return self.best_weights.update(self.network, scores[LABEL_FREE_ERROR]) if self.best_weights else None

    def pictures(self) -> dict[str, Panel]:
        estimator = FlowEstimator(self.network, self.engine)
        return build_training_panels(self.validation_samples[0], estimator, self.config.protocol)

    def export(self, path: Path) -> None:
        (self.best_weights.network if self.best_weights else self.network).save(path)


def concatenate_sequences(sequences: Iterable[Sequence[Any]]) -> Sequence[Any]:
    keys = [(sequence, index) for sequence in sequences for index in range(len(sequence))]
    return LazySequence(lambda key: key[0][key[1]], keys)


def create_initial_network(config: FlowRunConfig) -> FlowNetwork:
    allowed_plugins = config.collect_allowed_plugins()
    if config.start_from:
        changes = config.model.model_dump(mode="json", exclude_unset=True)
        network = FlowNetwork.from_file(config.start_from, changes, allowed_plugins)
    else:
        network = FlowNetwork(config.model)
    if segmenter := config.segmenter or config.start_from:
        network.background = load_segmenter(segmenter, allowed_plugins)
        path = FlowNetwork.resolve_weights_path(segmenter)
        network.config.background.validate_segmenter(network.background.config, path)
    network.background.requires_grad_(not config.freeze_segmenter)
    return network
