from pathlib import Path

import numpy as np
import pytest
import torch

from mink_core.datasets import FolderConfig
from mink_core.errors import InputError
from mink_core.geometry.transforms import compute_rigid_flow
from mink_core.simulation import SimulatorConfig, simulate_sequence
from mink_core.sparse.engines import select_engine
from mink_core.training.loop import train
from mink_flow import FlowEstimator
from mink_flow.model.network import FlowNetwork
from mink_flow.training.config import FlowRunConfig, PseudoLabelConfig
from mink_flow.training.model_selection import average_object_errors, sum_object_errors
from mink_flow.training.task import FlowTask
from mink_flow.training.teacher.dataset import label_dataset

ENGINE = select_engine("builtin", "cpu")
SIMULATOR = SimulatorConfig(
    sensor="hdl32", scene="city", columns=(500, 500), rate_hz=(10, 10), max_range=(35, 35), sweep_timing=False
)


@pytest.fixture(scope="module")
def drive():
    return simulate_sequence(3, 6, SIMULATOR)


@pytest.fixture(scope="module")
def dataset(drive, tmp_path_factory):
    """The drive's points, without times, poses or labels."""
    directory = tmp_path_factory.mktemp("scans")
    for index, scan in enumerate([drive[0].source, *(pair.target for pair in drive)]):
        np.save(directory / f"{index:06d}.npy", scan.points)
    return FolderConfig(root=directory, dt=0.1)


def compute_own_flow(pair):
    return pair.flow - compute_rigid_flow(pair.ego_motion, pair.source.points)


def make_config(dataset, runs_directory, **train_settings):
    return FlowRunConfig.model_validate(
        {
            "data": [{"dataset": dataset}],
            "segmenter": "weak",
            "freeze_segmenter": True,
            "cache_clusters": True,
            "pseudo_labels": {},
            "displace_clusters": 0.5,
            "augment": {"thin": 0, "remove_ground": 0, "narrow": 0},
            "losses": {"ego": 0, "chamfer": 0, "rigid": 0},
            "train": {"device": "cpu", "runs_folder": runs_directory, "reuse": 4} | train_settings,
        }
    )


def test_pseudo_labels_match_true_flow(drive, dataset):
    training, held_out = label_dataset(dataset, PseudoLabelConfig(), FlowNetwork.from_file("weak"), ENGINE)
    assert (len(training), len(held_out)) == (4, 2)
    pairs = sorted([*training, *held_out], key=lambda pair: pair.name)
    errors = np.concatenate([np.linalg.norm(a.flow - b.flow, axis=1) for a, b in zip(pairs, drive, strict=True)])
    displacements = np.concatenate([np.linalg.norm(compute_own_flow(pair), axis=1) for pair in drive])
    is_clustered = np.concatenate([pair.source.instances > 0 for pair in pairs])
    is_dynamic = is_clustered & (displacements > 0.05)
    assert np.isfinite(errors[is_dynamic]).sum() > 2000
    assert np.nanmean(errors[is_dynamic]) < 0.15 * displacements[is_dynamic].mean()
    assert np.nanmean(errors[displacements < 0.001]) < 0.01


def test_pseudo_labels_cover_longer_steps_and_respect_max_scans(dataset):
    config = PseudoLabelConfig(max_scans=3, held_out_pairs=0)
    training, held_out = label_dataset(
        dataset.model_copy(update={"steps": (1, 2)}), config, FlowNetwork.from_file("weak"), ENGINE
    )
    assert not held_out
    assert [pair.dt for pair in training] == pytest.approx([0.1, 0.2, 0.1])
    short, long = (np.nansum(np.linalg.norm(compute_own_flow(pair), axis=1)) for pair in training[:2])
    assert long == pytest.approx(2 * short, rel=0.1)


def test_scans_without_time_order_are_refused(dataset):
    with pytest.raises(InputError, match="needs consecutive scans that overlap"):
        label_dataset(
            dataset.model_copy(update={"dt": 5.0}), PseudoLabelConfig(), FlowNetwork.from_file("weak"), ENGINE
        )


def measure_true_error(network, pairs):
    """Return the mean EPE of the true instances. They are given as masks, so that segmentation errors do not count."""
    estimator = FlowEstimator(network, ENGINE)
    return average_object_errors(sum_object_errors(pair, estimator.estimate_pair(pair)) for pair in pairs)


def test_weak_training_lowers_true_error_on_other_drives(dataset, tmp_path):
    config = make_config(dataset, tmp_path, steps=40, learning_rate=4e-3)
    pairs = [simulate_sequence(seed, 1, SIMULATOR)[0] for seed in (4, 5, 6)]
    initial_errors = []

    def create_task(config):
        task = FlowTask(config)
        initial_errors.append(measure_true_error(task.network, pairs))
        return task

    result = train(create_task, config)
    assert measure_true_error(FlowNetwork.from_file(result.run.weights_file), pairs) < 0.95 * initial_errors[0]


def test_run_that_raises_label_free_error_exports_initial_weights(dataset, tmp_path, capsys):
    class DivergingTask(FlowTask):
        def step(self, optimizers, batch, step):
            self.network.update.body_head.bias.data[1:4] = 5  # Every cluster becomes dynamic, and overshoots.
            return super().step(optimizers, batch, step)

    config = make_config(dataset, tmp_path, steps=1).model_copy(update={"start_from": Path("weak")})
    run = train(DivergingTask, config).run
    train(DivergingTask, config, resume=run.path)
    exported, initial = (FlowNetwork.from_file(path).state_dict() for path in (run.weights_file, "weak"))
    torch.testing.assert_close(exported, initial, rtol=0, atol=0)
    assert "Keeping the initial weights" in capsys.readouterr().out
