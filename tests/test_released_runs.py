"""Run directories that release 0.2.0 wrote, with very small networks, interrupted after step 2 of 3."""

import shutil
from pathlib import Path

import pytest

from mink_core.io.weights import load_weights
from mink_core.training.config import load_config
from mink_core.training.loop import train
from mink_core.training.run_directory import RunDirectory
from mink_flow import FlowEstimator
from mink_flow.training.config import FlowRunConfig
from mink_flow.training.task import FlowTask
from mink_seg import Segmenter
from mink_seg.adaptation.semantic import SemanticAdaptationTask
from mink_seg.config import SegmentationRunConfig
from mink_seg.training.semantic import SemanticTask

FIXTURE_DIRECTORY = Path(__file__).parent / "fixtures/0.2.0"


def migrate_keys(tensors):
    return {key.replace("background.backbone.", "background.body.backbone."): value for key, value in tensors.items()}


@pytest.fixture(autouse=True)
def copied_runs(tmp_path, monkeypatch):
    """Copy all runs to the working directory, because the adaptation run's `start_from` is the semantic run."""
    for directory in FIXTURE_DIRECTORY.glob("run_*"):
        shutil.copytree(directory, tmp_path / directory.name)
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize(
    ("name", "kind", "predictor_class"),
    [
        ("run_flow", "flow", FlowEstimator),
        ("run_semantic", "semantic", Segmenter),
        ("run_adaptation", "semantic", Segmenter),
    ],
)
def test_released_weights_load_completely(name, kind, predictor_class):
    weights_file = RunDirectory(Path(name)).weights_file
    stored_tensors, _ = load_weights(weights_file, kind)
    loaded_tensors = predictor_class.load(weights_file, device="cpu").network.state_dict()
    stored_tensors = migrate_keys(stored_tensors)
    assert loaded_tensors.keys() == stored_tensors.keys()
    assert all(loaded_tensors[key].equal(tensor) for key, tensor in stored_tensors.items())


@pytest.mark.parametrize(
    ("name", "config_class", "task_class", "optimizer_count"),
    [
        ("run_flow", FlowRunConfig, FlowTask, 1),
        ("run_semantic", SegmentationRunConfig, SemanticTask, 1),
        ("run_adaptation", SegmentationRunConfig, SemanticAdaptationTask, 2),
    ],
)
def test_released_run_resumes_with_its_weights_and_optimizer_state(name, config_class, task_class, optimizer_count):
    run = RunDirectory(Path(name))
    before = run.load_checkpoint()
    train(task_class, load_config(config_class, run.config_file), resume=run.path)
    after = run.load_checkpoint()
    assert (before["steps_done"], after["steps_done"]) == (2, 3)

    assert len(before["optimizers"]) == optimizer_count
    for old, new in zip(before["optimizers"], after["optimizers"], strict=True):
        assert old["state"].keys() == new["state"].keys()
        assert {int(new["state"][index]["step"] - state["step"]) for index, state in old["state"].items()} == {1}

    # One AdamW step changes a parameter by about the learning rate at most; a reinitialization changes it far more.
    learning_rate = max(group["lr"] for state_dict in after["optimizers"] for group in state_dict["param_groups"])
    old_tensors = migrate_keys(before["model"])
    parameter_keys = [key for key in old_tensors if key.endswith(("weight", "bias", "kernel"))]
    max_change = max((after["model"][key] - old_tensors[key]).abs().max() for key in parameter_keys)
    assert 0 < max_change < 2 * learning_rate
