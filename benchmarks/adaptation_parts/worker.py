"""Training and scoring of the study's runs, in a worker process."""

import time
from functools import cache
from pathlib import Path

from filelock import FileLock

from adaptation_parts.runs import CONFIG_DIRECTORY, WARM_START_CONFIGS, Run, Study
from adaptation_parts.sample_pool import create_task, prepare_sample_pool
from mink_core.io.atomic import atomic_write
from mink_core.scan import Scan
from mink_core.training import loop
from mink_core.training.config import load_config
from mink_core.training.data import Source
from mink_core.training.task import Task
from mink_seg import LabelMap, Segmenter
from mink_seg.config import SegmentationRunConfig
from mink_seg.data import LabeledData
from mink_seg.evaluation.metrics import Scores
from mink_seg.evaluation.model_info import ModelInfo
from mink_seg.evaluation.scoring import compute_pooled_confusion

_RANGE_IMAGE_OVERRIDES = ("augment.thin=0", "adapt.keep_rate=null")
"""The target has fewer non-empty pixels than the source, so the keep rate can be measured."""
_TUNING_SCAN_STRIDE = 3


def train_warm_start(study: Study, network: str) -> None:
    """Train the initial weights of `network`, unless they exist. Waits if another process is training them."""
    weights_path = study.get_warm_start_path(network)
    weights_path.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(weights_path.with_suffix(".lock")):
        if not weights_path.exists():
            config = _load_warm_start_config(study, network)
            trained_path = _train_on_pool(study, config, _prepare_warm_start_pool(study, config), network)
            with atomic_write(weights_path) as file:
                file.write(trained_path.read_bytes())


def train_and_score(study: Study, run: Run) -> None:
    """Train `run` from its warm start, and write the scores of its last step."""
    warm_start_config = _load_warm_start_config(study, run.network)
    warm_start_path = study.get_warm_start_path(run.network)
    if not warm_start_path.exists():
        _prepare_warm_start_pool(study, warm_start_config)  # Shortens the wait for the process that trains on it.
    overrides = [*(() if run.network == "voxels" else _RANGE_IMAGE_OVERRIDES), *study.overrides, *run.overrides]
    config = load_config(SegmentationRunConfig, run.config_path, overrides)
    splits = {"validation": config.validation, "tuning": _load_tuning_data()}
    config = config.model_copy(
        update={"model": warm_start_config.model, "start_from": warm_start_path, "validation": None}
    )
    pool = prepare_sample_pool(config, study.output_directory / "samples", study.sample_count, seed=1)
    train_warm_start(study, run.network)
    weights_path = _train_on_pool(study, config, pool, run.name)

    segmenter = Segmenter.load(weights_path, config.train.device)
    classes = segmenter.classes
    model_info = ModelInfo.from_weights(str(weights_path), weights_path, segmenter.network.config.model)
    for split, data in splits.items():
        if data is not None:
            scans = _load_scans(data, config.classes, _TUNING_SCAN_STRIDE if split == "tuning" else 1)
            confusion = compute_pooled_confusion(segmenter, scans, classes)
            Scores(classes.names, confusion, config.scoring, model_info).save(run.get_scores_path(study, split))


def _load_warm_start_config(study: Study, network: str) -> SegmentationRunConfig:
    config_path = CONFIG_DIRECTORY / f"{WARM_START_CONFIGS[network]}.yaml"
    return load_config(SegmentationRunConfig, config_path, [*study.warm_start_overrides, "validation=null"])


def _prepare_warm_start_pool(study: Study, config: SegmentationRunConfig) -> Source:
    return prepare_sample_pool(config, study.output_directory / "samples", 2 * study.sample_count, seed=0)


def _train_on_pool(study: Study, config: SegmentationRunConfig, pool: Source, name: str) -> Path:
    """Train on the prepared samples of `pool`, and return the path of the final weights."""

    def build_task(config: SegmentationRunConfig) -> Task:
        task = create_task(config)
        task.sources, task.prepare, task.validation_samples = [pool], None, ()
        return task

    train = config.train.model_copy(
        update={"runs_folder": study.output_directory / "runs", "checkpoint_every": config.train.steps}
    )
    start_time = time.monotonic()
    weights_path = loop.train(build_task, config.model_copy(update={"train": train}), name=name).run.weights_file
    print(f"{name} took {time.monotonic() - start_time:.0f} s", flush=True)
    return weights_path


def _load_tuning_data() -> LabeledData:
    """Return SemanticKITTI's training sequences, whose labels are the only ones that may select a setting."""
    return load_config(SegmentationRunConfig, CONFIG_DIRECTORY / "real_labels.yaml").data[0]


@cache
def _load_scans(data: LabeledData, classes: Path, stride: int) -> list[Scan]:
    return list(data.open(LabelMap.load(classes))[::stride])
