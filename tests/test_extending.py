"""Runs the example of docs/extending.md, and checks that stored files import only what the user names."""

import re
import runpy
import shlex
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from typer.testing import CliRunner

from mink_core.errors import InputError
from mink_core.training.config import load_config
from mink_flow import FlowEstimator
from mink_flow.cli.main import app as flow_app
from mink_flow.training.config import FlowRunConfig
from mink_flow.training.task import FlowTask
from mink_seg import Segmenter
from mink_seg.cli.main import app as seg_app
from mink_seg.config import SegmentationRunConfig, create_initial_network

PAGE = (Path(__file__).parents[1] / "docs/extending.md").read_text(encoding="utf-8")
FILES = dict(re.findall(r'(?ms)^```\w+ title="(.*?)"\n(.*?)^```', PAGE))
BACKBONE, UPDATE, DATASET, LOSS = (
    f"my_lab.plugins:{name}" for name in ("ShallowBackbone", "ScaledUpdate", "open_sparse_streets", "VerticalFlowLoss")
)
WEIGHTS = "runs/lab-001/weights.safetensors"
ALLOW_MODEL = f"--allow-plugin {BACKBONE} --allow-plugin {UPDATE}"


def invoke_command(command):
    program, *arguments = shlex.split(command)
    return CliRunner().invoke({"mink-flow": flow_app, "mink-seg": seg_app}[program], arguments, catch_exceptions=False)


def unload_package():
    for name in ("my_lab", "my_lab.plugins"):
        sys.modules.pop(name, None)


def assert_refused(command, import_path):
    outcome = invoke_command(command)
    assert outcome.exit_code == 1
    assert f"--allow-plugin {import_path}" in outcome.stderr
    assert "my_lab" not in sys.modules


@pytest.fixture(scope="module")
def trained_directory(tmp_path_factory):
    """A directory with the page's files, in which its commands have run."""
    directory = tmp_path_factory.mktemp("lab")
    (directory / "my_lab").mkdir()
    for name, content in FILES.items():
        (directory / name).write_text(content)
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(directory)
        patch.setattr(sys, "path", sys.path.copy())
        for command in FILES["commands"].splitlines():
            outcome = invoke_command(command)
            assert outcome.exit_code == 0, outcome.output
        pair = load_config(FlowRunConfig, "lab.yaml").validation.open().pairs[0]
    np.save(directory / "source.npy", pair.source.points)
    np.save(directory / "target.npy", pair.target.points)
    return directory


@pytest.fixture(autouse=True)
def working_directory(trained_directory, tmp_path, monkeypatch):
    """Start each test in a copy of that directory, with the package importable but not imported."""
    monkeypatch.chdir(shutil.copytree(trained_directory, tmp_path / "lab"))
    monkeypatch.syspath_prepend(Path.cwd())
    unload_package()
    yield
    unload_package()


def test_example_trains_its_plugins_and_loads_with_permission():
    estimator = runpy.run_path("load.py")["estimator"]
    modules = {type(module).__name__: module for module in estimator.network.modules()}
    assert modules["ShallowBackbone"].out_channels == 24
    assert 0 < abs(modules["ScaledUpdate"].gain.item() - torch.tensor(0.9).item()) < 0.05
    assert np.isfinite(estimator(np.load("source.npy"), np.load("target.npy")).ego_motion).all()
    losses = [event.value for event in EventAccumulator("runs/lab-001").Reload().Scalars("train/vertical")]
    assert len(losses) == 3
    assert max(losses) > 0


@pytest.mark.parametrize("allow_plugins", [(), [BACKBONE], BACKBONE + UPDATE, ["my_lab.plugins", "my_lab"]])
def test_refused_weights_import_nothing(allow_plugins):
    with pytest.raises(InputError, match=f"--allow-plugin {UPDATE}"):
        FlowEstimator.load(WEIGHTS, allow_plugins=allow_plugins)
    assert "my_lab" not in sys.modules


@pytest.mark.parametrize(
    "command",
    [
        f"predict source.npy target.npy --weights {WEIGHTS}",
        f"eval --cfg other.yaml --weights {WEIGHTS}",
        "view source.npy target.npy --checkpoint runs/lab-001/checkpoint.pt --save view.png",
    ],
    ids=["predict", "eval", "view"],
)
def test_commands_need_allow_plugin_option(command):
    points = np.load("source.npy")
    Path("pairs").mkdir()
    np.savez("pairs/pair.npz", source=points, target=points, dt=0.1, flow=0 * points)
    Path("other.yaml").write_text("validation: {kind: pairs, root: pairs}\nprotocol: {ground: true}")
    assert_refused(f"mink-flow {command}", BACKBONE)
    assert invoke_command(f"mink-flow {command} {ALLOW_MODEL}").exit_code == 0


def test_view_does_not_trust_configuration_that_it_finds_in_run_directory():
    command = "mink-flow view --checkpoint runs/lab-001 --save view.png"
    config_file = Path("runs/lab-001/config.yaml")
    config_file.write_text(config_file.read_text().replace("allow_plugins: []", f"allow_plugins: ['{DATASET}']"))
    assert_refused(f"{command} {ALLOW_MODEL} --allow-plugin {LOSS}", DATASET)
    assert invoke_command(f"{command} --cfg {config_file}").exit_code == 0


@pytest.mark.parametrize("key", ["start_from", "segmenter"])
def test_initial_weights_need_plugins_named_in_configuration(key):
    with pytest.raises(InputError, match="allow_plugins"):
        FlowTask(load_config(FlowRunConfig, None, [f"{key}={WEIGHTS}"]))
    assert "my_lab" not in sys.modules
    task = FlowTask(load_config(FlowRunConfig, "lab.yaml", [f"{key}={WEIGHTS}", "validation=null"]))
    assert type(task.network.background.backbone).__name__ == "ShallowBackbone"


def test_resume_takes_plugins_from_user_configuration_only():
    config_file, command = Path("runs/lab-001/config.yaml"), "mink-flow train --cfg lab.yaml --resume runs/lab-001"
    assert invoke_command(command).exit_code == 0
    Path("unnamed_module.py").write_text("open('imported', 'w').close()")
    config_file.write_text(config_file.read_text().replace(LOSS, "unnamed_module:Loss"))
    assert "cannot resume with a changed configuration" in invoke_command(command).stderr
    assert not Path("imported").exists()


def test_segmenter_weights_need_permission():
    overrides = ["classes=semantickitti19", f"model={{kind: voxels, backbone: {{plugin: '{BACKBONE}'}}}}"]
    create_initial_network(load_config(SegmentationRunConfig, None, overrides)).save(Path("seg.safetensors"))
    unload_package()
    with pytest.raises(InputError, match=BACKBONE):
        Segmenter.load("seg.safetensors")
    overrides = ["classes=semantickitti19", "start_from=seg.safetensors"]
    with pytest.raises(InputError, match=BACKBONE):
        create_initial_network(load_config(SegmentationRunConfig, None, overrides))
    command = "mink-seg predict source.npy --weights seg.safetensors --out source.label"
    assert_refused(command, BACKBONE)

    assert invoke_command(f"{command} --allow-plugin {BACKBONE}").exit_code == 0
    labels = Segmenter.load("seg.safetensors", allow_plugins=[BACKBONE])(np.load("source.npy"))
    np.testing.assert_array_equal(np.fromfile("source.label", "<u4") & 0xFFFF, labels)
    config = load_config(SegmentationRunConfig, None, [*overrides, f"allow_plugins=['{BACKBONE}']"])
    assert create_initial_network(config).body.out_channels == 16
