"""Prepared training samples on disk, which all runs with the same data settings share.

On a GPU, preparing a sample takes several times as long as training on it.
"""

import hashlib
import pickle
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np

from mink_core.datasets.dataset import LazySequence
from mink_core.io.atomic import atomic_write
from mink_core.training.data import Source, WeightedMixtureDataset
from mink_core.training.distributed import unwrap_result
from mink_core.training.task import Task
from mink_seg.adaptation.semantic import SemanticAdaptationTask
from mink_seg.config import SegmentationRunConfig, create_initial_network
from mink_seg.training.semantic import SemanticTask

_SAMPLE_SETTINGS: dict[str, Any] = {
    **dict.fromkeys(("classes", "data", "target", "augment", "sector", "paste", "paste_weights", "mix", "warp"), True),
    "adapt": {"match_sensor", "teacher", "additional_targets"},
    "model": {"voxel_size", "rows", "columns", "elevations", "projection"},
}
"""The keys of a run configuration that a prepared sample depends on."""


def prepare_sample_pool(config: SegmentationRunConfig, directory: Path, sample_count: int, seed: int) -> Source:
    """Return `sample_count` prepared samples, after writing those that are not yet under `directory`."""
    digest = hashlib.sha256(config.model_dump_json(include=_SAMPLE_SETTINGS).encode()).hexdigest()[:16]
    paths = [directory / f"{digest}-{seed}" / f"{index}.pickle" for index in range(sample_count)]
    if not all(map(Path.exists, paths)):
        task = _create_untrained_task(config)
        dataset = WeightedMixtureDataset(task.sources, task.prepare, seed)
        # A sample depends only on its index. The unseeded order lets concurrent processes divide the work.
        for index in np.random.default_rng().permutation(sample_count).tolist():
            if not paths[index].exists():
                sample = unwrap_result(dataset[(index,)])
                with atomic_write(paths[index], durable=False) as file:
                    pickle.dump(sample, file)
    return Source(LazySequence(_load_sample, paths))


def create_task(config: SegmentationRunConfig) -> Task:
    return SemanticAdaptationTask(config) if config.target else SemanticTask(config)


def _create_untrained_task(config: SegmentationRunConfig) -> Task:
    """Create the task on the CPU and without `start_from`, which another process may still be training."""
    config = config.model_copy(update={"start_from": None, "train": config.train.model_copy(update={"device": "cpu"})})
    with TemporaryDirectory() as directory:
        create_initial_network(config).save(weights_path := Path(directory, "untrained.safetensors"))
        return create_task(config.model_copy(update={"start_from": weights_path}))


def _load_sample(path: Path) -> Any:
    return pickle.loads(path.read_bytes())
