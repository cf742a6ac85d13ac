"""Everything but the simulator works on a platform that has no embreex wheel."""

import platform
import subprocess
import sys
from functools import partial
from pathlib import Path

import numpy as np
import pytest
import yaml
from typer.testing import CliRunner

from mink_core.errors import InputError
from mink_core.simulation import SimulatorConfig, simulate_pair, simulate_scan, simulate_sequence
from mink_flow.cli.main import app as flow_app
from mink_seg.cli.main import app as seg_app

IMPORT_ALL_MODULES_SCRIPT = """
import importlib, pkgutil, sys
sys.modules["embreex"] = None
for package_name in ("mink_core", "mink_seg", "mink_flow"):
    for module in pkgutil.walk_packages(importlib.import_module(package_name).__path__, package_name + "."):
        if module.name.endswith("__main__"):
            continue
        try:
            importlib.import_module(module.name)
        except ModuleNotFoundError as error:
            if error.name not in ("MinkowskiEngine", "triton", "numba.cuda.core"):
                raise
"""
APPS = {"flow": flow_app, "seg": seg_app}
CONFIG_DIRECTORY = Path(__file__).parents[3] / "configs"
SHORT_TRAINING_OVERRIDES = ["train.steps=1", "train.batch_size=1", "validation=null"]


@pytest.fixture(scope="module")
def dataset_root(tmp_path_factory):
    """Two labeled scans in the SemanticKITTI layout, simulated before the import is blocked."""
    root = tmp_path_factory.mktemp("semantickitti")
    config = SimulatorConfig(sensor="hdl32", scene="city", columns=(300, 300), rate_hz=(10, 10), sensor_frame=True)
    pair = simulate_pair(0, config)
    sequence_directory = root / "sequences/00"
    (sequence_directory / "velodyne").mkdir(parents=True)
    (sequence_directory / "labels").mkdir()
    for index, scan in enumerate((pair.source, pair.target)):
        np.pad(scan.points, ((0, 0), (0, 1))).tofile(sequence_directory / f"velodyne/{index:06d}.bin")
        scan.labels.astype(np.uint32).tofile(sequence_directory / f"labels/{index:06d}.label")
    np.savetxt(sequence_directory / "poses.txt", [np.eye(4)[:3].ravel(), np.linalg.inv(pair.ego_motion)[:3].ravel()])
    np.savetxt(sequence_directory / "times.txt", [0, pair.dt])
    (sequence_directory / "calib.txt").write_text("Tr: 1 0 0 0 0 1 0 0 0 0 1 0\n")
    return root


@pytest.fixture(autouse=True)
def block_embreex_import(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    for module_name in {"embreex", *(name for name in sys.modules if name.startswith("embreex."))}:
        monkeypatch.setitem(sys.modules, module_name, None)


def invoke_command(app_name, *arguments, expected_exit_code=0):
    result = CliRunner().invoke(APPS[app_name], [str(argument) for argument in arguments], catch_exceptions=False)
    assert result.exit_code == expected_exit_code, result.output
    return result.output


def test_every_module_is_importable():
    subprocess.run([sys.executable, "-c", IMPORT_ALL_MODULES_SCRIPT], check=True)


@pytest.mark.parametrize("simulate", [simulate_pair, simulate_scan, partial(simulate_sequence, length=2)])
def test_simulation_raises_input_error_with_package_and_platform(simulate):
    with pytest.raises(InputError, match=f"embreex.* {platform.system()} {platform.machine()}"):
        simulate(0)


def test_demo_reports_one_error_line():
    output = invoke_command("flow", "demo", expected_exit_code=1)
    assert output.startswith("Error: The simulator requires the package embreex")
    assert len(output.splitlines()) == 1


@pytest.mark.parametrize("app_name", APPS)
def test_training_on_simulator_reports_error_without_traceback(app_name):
    config_path = CONFIG_DIRECTORY / app_name / "quickstart.yaml"
    output = invoke_command(app_name, "train", "--cfg", config_path, *SHORT_TRAINING_OVERRIDES, expected_exit_code=1)
    assert output.count("Error: The simulator requires the package embreex") == 1
    assert "Traceback" not in output


@pytest.mark.parametrize("app_name", APPS)
def test_help_lists_commands(app_name):
    assert "predict" in invoke_command(app_name, "--help")


@pytest.mark.parametrize("app_name", APPS)
def test_predict_writes_results(app_name, dataset_root, tmp_path):
    output_directory = tmp_path / "results"
    invoke_command(app_name, "predict", dataset_root / "sequences/00/velodyne", "--out", output_directory)
    assert list(output_directory.rglob("000000.*"))


@pytest.mark.parametrize("app_name", APPS)
def test_train_and_eval_run_on_semantickitti(app_name, dataset_root, tmp_path):
    dataset = {"kind": "semantickitti", "root": str(dataset_root), "sequences": ["00"]}
    task_settings = {
        "flow": {"validation": dataset},
        "seg": {"validation": {"dataset": dataset}, "classes": "semantickitti19"},
    }
    config_path = tmp_path / "config.yaml"
    config_path.write_text(yaml.safe_dump({"data": [{"dataset": dataset}], **task_settings[app_name]}))
    invoke_command(app_name, "train", "--cfg", config_path, *SHORT_TRAINING_OVERRIDES, "train.workers=0")
    [weights_path] = tmp_path.glob("runs/*/weights.safetensors")
    invoke_command(app_name, "eval", "--cfg", config_path, "--weights", weights_path)
