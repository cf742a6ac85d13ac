import os
import shutil
import subprocess
import sys
from functools import cache
from pathlib import Path

import numpy as np
import pytest
import torch

from mink_core.errors import InputError
from mink_core.io.weights import load_weights
from mink_core.simulation import simulate_pair
from mink_core.training.config import load_config
from mink_core.training.data import SeedNamespace, WeightedMixtureDataset
from mink_core.training.loop import train
from mink_core.training.run_directory import RunDirectory
from mink_flow import FlowEstimator
from mink_flow.model.network import FlowNetwork
from mink_flow.training.config import FlowRunConfig
from mink_flow.training.task import FlowTask

ROOT = Path(__file__).parents[2]
TRAINING_CONFIGS = sorted(
    path for path in ROOT.glob("configs/flow/*.yaml") if not path.name.startswith(("eval_", "adapt"))
)
SMALL_DATASET = (
    "{kind: simulator, count: 2, simulator: {sensor: hdl32, scene: city, columns: [300, 300], rate_hz: [10, 10]}}"
)


@pytest.fixture(scope="module", autouse=True)
def cache_simulated_pairs():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("mink_core.datasets.simulator.simulate_pair", cache(simulate_pair))
        yield


def load_short_config(name, runs_directory, *overrides):
    short_run = [
        "train.steps=2",
        "train.batch_size=1",
        "train.workers=0",
        f"train.runs_folder={runs_directory}",
        "validation=null",
    ]
    return load_config(
        FlowRunConfig, ROOT / "configs/flow" / name, [*short_run, f"data=[{{dataset: {SMALL_DATASET}}}]", *overrides]
    )


def read_weights(run):
    return load_weights(run.run.weights_file, "flow")[0]


@pytest.mark.parametrize("path", TRAINING_CONFIGS, ids=lambda path: path.stem)
def test_shipped_configuration_trains_and_validates(path, tmp_path):
    shipped_config = load_config(FlowRunConfig, path, [])
    segmenter = ["segmenter=default"] if shipped_config.segmenter else []
    config = load_short_config(path.name, tmp_path, f"validation={SMALL_DATASET}", "validation.count=1", *segmenter)
    config = config.inherit_settings()
    initial_weights = {}

    def create_task(config):
        task = FlowTask(config)
        initial_weights.update({name: tensor.clone() for name, tensor in task.network.state_dict().items()})
        return task

    run = train(create_task, config)
    changed = {
        name.split(".")[0] for name, tensor in read_weights(run).items() if (tensor != initial_weights[name]).any()
    }
    assert changed == ({"cost", "update"} if config.freeze_segmenter else {"background", "cost", "update"})
    assert np.isfinite(run.scores["epe3d"])
    assert FlowEstimator.load(run.run.weights_file).network.config == config.model


def test_training_gives_same_statistics_on_both_engines(minkowski, tmp_path):
    runs = [
        train(FlowTask, load_short_config("quickstart.yaml", tmp_path, f"engine={name}"))
        for name in ("builtin", minkowski)
    ]
    builtin_variance, minkowski_variance = (
        read_weights(run)["background.body.backbone.encoder.1.entry.norm.running_var"] for run in runs
    )
    assert (builtin_variance != 1).all()
    torch.testing.assert_close(builtin_variance, minkowski_variance, rtol=1e-2, atol=0)


def test_interrupted_run_resumes_to_identical_weights(tmp_path):
    class InterruptedTask(FlowTask):
        def step(self, optimizers, batch, step):
            if step == 2:
                raise KeyboardInterrupt
            return super().step(optimizers, batch, step)

    config = load_short_config("quickstart.yaml", tmp_path, "train.steps=4", "train.checkpoint_every=2")
    with pytest.raises(KeyboardInterrupt):
        train(InterruptedTask, config, name="stopped")
    resumed, uninterrupted = train(FlowTask, config, resume=tmp_path / "stopped-001"), train(FlowTask, config)
    torch.testing.assert_close(read_weights(resumed), read_weights(uninterrupted), rtol=0, atol=0)


def test_run_of_release_0_1_0_resumes(tmp_path):
    """Release 0.1.0 wrote this run directory, of a very small network, at step 2 of 3."""
    run = RunDirectory(shutil.copytree(Path(__file__).parents[1] / "fixtures/0.1.0/run", tmp_path / "run"))
    config, before = load_config(FlowRunConfig, run.config_file), run.load_checkpoint()
    assert FlowEstimator.load(run.weights_file).network.config == config.model
    train(FlowTask, config, resume=run.path)
    after = run.load_checkpoint()
    assert (before["steps_done"], after["steps_done"]) == (2, 3)
    old, new = (checkpoint["optimizers"][0]["state"] for checkpoint in (before, after))
    assert old.keys() == new.keys()
    assert {int(new[key]["step"] - old[key]["step"]) for key in old} == {1}
    before["model"] = {
        name.replace("background.backbone.", "background.body.backbone."): tensor
        for name, tensor in before["model"].items()
    }
    weights = [name for name in before["model"] if "running_" not in name and "num_batches" not in name]
    assert 0 < max((after["model"][name] - before["model"][name]).abs().max() for name in weights) < 0.004  # One step.


def test_run_keeps_omitted_settings_of_initial_weights(tmp_path):
    run = train(FlowTask, load_short_config("semantickitti.yaml", tmp_path, "train.steps=1", "model.iterations=2")).run
    for model in (FlowNetwork.from_file(run.weights_file).config, load_config(FlowRunConfig, run.config_file).model):
        assert (model.max_speed, model.iterations) == (70, 2)


def test_run_resumes_after_initial_weights_are_replaced(tmp_path):
    """The `default` weights of release 0.2.0 had two classes and max_speed 40, as `sim` has."""

    class InterruptedTask(FlowTask):
        def step(self, optimizers, batch, step):
            if step == 1:
                raise KeyboardInterrupt
            return super().step(optimizers, batch, step)

    initial_path = shutil.copy(FlowNetwork.resolve_weights_path("sim"), tmp_path / "initial.safetensors")
    config = load_short_config("semantickitti.yaml", tmp_path, f"start_from={initial_path}", "train.checkpoint_every=1")
    with pytest.raises(KeyboardInterrupt):
        train(InterruptedTask, config)
    shutil.copy(FlowNetwork.resolve_weights_path("default"), initial_path)
    network = FlowNetwork.from_file(train(FlowTask, config, resume=tmp_path / "run-001").run.weights_file)
    assert (network.config.max_speed, network.background.class_count) == (40, 2)


def test_directory_of_unlabeled_scans_trains(pair, tmp_path):
    (tmp_path / "scans").mkdir()
    for index, scan in enumerate((pair.source, pair.target)):
        np.save(tmp_path / f"scans/{index}.npy", scan.points)
    run = train(
        FlowTask,
        load_short_config("own_scans.yaml", tmp_path, f"data=[{{dataset: {{kind: folder, root: {tmp_path}/scans}}}}]"),
    )
    trained, shipped = read_weights(run), load_weights(FlowNetwork.resolve_weights_path("default"), "flow")[0]
    assert {name.split(".")[0] for name in shipped if (trained[name] != shipped[name]).any()} == {"cost", "update"}


def test_semantickitti_mixes_with_simulator(samples, tmp_path):
    kitti = f"{{kind: semantickitti, root: {samples}/semantickitti, sequences: [04]}}"
    config = load_short_config(
        "semantickitti.yaml", tmp_path, f"data=[{{dataset: {kitti}}}, {{dataset: {SMALL_DATASET}}}]"
    )
    assert [source.name for source in FlowTask(config).sources] == ["semantickitti", "simulator"]
    config = load_short_config("semantickitti.yaml", tmp_path, f"data=[{{dataset: {kitti}}}]")
    assert all(tensor.isfinite().all() for tensor in read_weights(train(FlowTask, config)).values())


def test_two_processes_train_when_one_has_no_clusters(pair, tmp_path):
    """The pool has two samples, one for each process: the street, and a floor without objects."""
    floor = np.random.default_rng(0).uniform(-9, 9, (3000, 3)).astype(np.float32) * np.float32([1, 1, 0])
    for name, (source, target) in {"floor": (floor, floor), "street": (pair.source.points, pair.target.points)}.items():
        (tmp_path / name).mkdir()
        np.save(tmp_path / name / "0.npy", source)
        np.save(tmp_path / name / "1.npy", target)
    data = ", ".join(f"{{dataset: {{kind: folder, root: {tmp_path / name}}}}}" for name in ("floor", "street"))
    overrides = [
        f"data=[{data}]",
        f"validation={SMALL_DATASET}",
        "train.steps=2",
        "train.batch_size=1",
        "train.workers=0",
    ]
    overrides += ["train.reuse=2", "train.device=cpu", f"train.runs_folder={tmp_path}"]
    config = load_config(FlowRunConfig, ROOT / "configs/flow/own_scans.yaml", overrides)
    seed = next(seed for seed in range(20) if find_cluster_presence(config, seed) == {True, False})

    launcher_arguments = [
        sys.executable,
        "-m",
        "torch.distributed.run",
        "--standalone",
        "--local-addr=127.0.0.1",
        "--nproc-per-node=2",
    ]
    script_arguments = [
        ROOT / "tools/train_flow.py",
        "--cfg",
        ROOT / "configs/flow/own_scans.yaml",
        *overrides,
        f"train.seed={seed}",
    ]
    subprocess.run(
        [*launcher_arguments, *script_arguments], check=True, timeout=300, env=os.environ | {"GLOO_SOCKET_IFNAME": "lo"}
    )
    trained = load_weights(tmp_path / "own_scans-001/weights.safetensors", "flow")[0]
    assert (
        trained["update.gru.bias_hh"]
        != load_weights(FlowNetwork.resolve_weights_path("default"), "flow")[0]["update.gru.bias_hh"]
    ).any()


def find_cluster_presence(config, seed):
    """Return, for the two samples in the pool, the set of whether each has a cluster and therefore a flow loss."""
    task = FlowTask(config)
    pool = WeightedMixtureDataset(task.sources, task.prepare, seed)
    return {"match" in task.model.eval()([pool[SeedNamespace.POOL, index]]) for index in range(2)}


def test_flow_task_rejects_segmenter_with_other_voxel_size(tmp_path):
    with pytest.raises(InputError, match=r"voxel_size = 0.2, not 0.1"):
        FlowTask(load_short_config("semantickitti.yaml", tmp_path, "model.background.voxel_size=0.1"))


@pytest.mark.parametrize("fraction", [0, 1])
def test_training_runs_with_registered_or_true_ego_motion(fraction, tmp_path):
    config = load_short_config("quickstart.yaml", tmp_path, f"true_ego_motion_fraction={fraction}", "train.steps=1")
    assert all(tensor.isfinite().all() for tensor in read_weights(train(FlowTask, config)).values())


def test_accumulation_steps_give_update_of_one_larger_batch(monkeypatch, tmp_path):
    monkeypatch.setattr("mink_flow.training.supervised_losses._MATCH_SAMPLE_SIZE", 10**6)  # Removes the random draw.
    overrides = ["start_from=sim", "freeze_segmenter=true", "objects_per_pair=null", "train.steps=1"]
    first_moments = []
    for batch_size, accumulation_steps in ((2, 1), (1, 2)):
        sizes = f"train.batch_size={batch_size}", f"train.accumulation_steps={accumulation_steps}"
        outcome = train(FlowTask, load_short_config("quickstart.yaml", tmp_path, *overrides, *sizes))
        states = outcome.run.load_checkpoint()["optimizers"][0]["state"].values()
        first_moments.append(torch.cat([state["exp_avg"].flatten() for state in states]))
    batched, accumulated = first_moments
    assert (accumulated - batched).norm() < 0.01 * batched.norm()
