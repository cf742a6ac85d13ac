import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from matplotlib.image import imread
from typer.testing import CliRunner

from mink_flow.cli.main import app

CONFIG_DIRECTORY = Path(__file__).parents[2] / "configs"


def run_cli(*arguments):
    return CliRunner().invoke(app, list(map(str, arguments)))


@pytest.fixture
def scan_paths(pair, tmp_path):
    np.pad(pair.source.points, ((0, 0), (0, 1))).tofile(tmp_path / "source.bin")
    np.save(tmp_path / "target.npy", pair.target.points)
    return tmp_path / "source.bin", tmp_path / "target.npy"


def test_predict_saves_every_field_of_pair_result(scan_paths, result, tmp_path):
    outcome = run_cli("predict", *scan_paths, "--out", tmp_path / "flow.npz", "--device", "cpu", "--engine", "builtin")
    assert outcome.exit_code == 0
    assert f"of {len(result.objects)} objects are moving" in " ".join(outcome.stdout.split())
    saved = np.load(tmp_path / "flow.npz")
    for name in ("flow", "ego_motion", "foreground", "object_id", "dynamic", "dt"):
        np.testing.assert_array_equal(saved[name], getattr(result, name))
    for name in result.objects[0]._fields:
        np.testing.assert_array_equal(
            saved["objects"][name], [getattr(rigid_object, name) for rigid_object in result.objects]
        )
    assert saved["format_version"] == 2


@pytest.mark.parametrize(
    ("content", "cause"),
    [(b"", "is empty"), (np.ones(8, np.float32).tobytes(), "2 usable points"), (b"x" * 7, "bad.bin"), (None, "exist")],
)
def test_predict_reports_invalid_scan_in_one_line(scan_paths, tmp_path, content, cause):
    if content is not None:
        (tmp_path / "bad.bin").write_bytes(content)
    outcome = run_cli("predict", scan_paths[0], tmp_path / "bad.bin", "--out", tmp_path / "flow.npz")
    assert outcome.exit_code == 1
    (message,) = outcome.stderr.splitlines()
    assert message.startswith("Error: ")
    assert cause in message
    assert "bad.bin" in message
    assert not (tmp_path / "flow.npz").exists()


def test_predict_rejects_input_scan_as_output(scan_paths):
    original_content = scan_paths[1].read_bytes()
    assert run_cli("predict", *scan_paths, "--out", scan_paths[1]).exit_code == 1
    assert scan_paths[1].read_bytes() == original_content


def test_demo_prints_dynamic_objects_and_saves_image(tmp_path):
    outcome = run_cli("demo", "--out", tmp_path / "demo.png")
    assert outcome.exit_code == 0
    assert "Speed (m/s)" in outcome.stdout
    assert "m on moving objects" in outcome.stdout
    assert imread(tmp_path / "demo.png").std() > 0.05


@pytest.mark.parametrize("arguments", [("demo", "--out"), ("view", "flow.npz", "--save")])
def test_image_output_does_not_replace_user_file(tmp_path, arguments):
    (path := tmp_path / "photo.png").write_bytes(b"user")
    outcome = run_cli(*arguments, path)
    assert (outcome.exit_code, path.read_bytes()) == (1, b"user")
    assert "--overwrite" in outcome.stderr


def test_eval_prints_and_saves_scores_with_their_protocol(tmp_path):
    common = "eval", "--cfg", CONFIG_DIRECTORY / "flow/quickstart.yaml", "validation.count=6", "--json"
    outcome = run_cli(*common, tmp_path / "full.json")
    assert "Three-way EPE" in outcome.stdout
    assert "predicted masks" in " ".join(outcome.stdout.split())
    run_cli(*common, tmp_path / "votes.json", "model.iterations=0")
    full, votes = (json.loads((tmp_path / f"{name}.json").read_text()) for name in ("full", "votes"))
    assert full["pairs"] == 6
    assert full["scores"]["three_way_epe"] < votes["scores"]["three_way_epe"]


def test_help_of_commands_and_tools_does_not_import_torch():
    script = """
import contextlib, runpy, sys
import typer.main
import mink_flow.cli.main, mink_seg.cli.main
for app in (mink_flow.cli.main.app, mink_seg.cli.main.app):
    for arguments in ([], *([name] for name in typer.main.get_command(app).commands)):
        app([*arguments, "--help"], standalone_mode=False)
for tool in sys.argv[1:]:
    sys.argv = [tool, "--help"]
    with contextlib.suppress(SystemExit):
        runpy.run_path(tool, run_name="__main__")
print({"torch", "numba", "sklearn"} & set(sys.modules))
"""
    tools = sorted((Path(__file__).parents[2] / "tools").glob("*.py"))
    output = subprocess.check_output([sys.executable, "-c", script, *tools], text=True, cwd=tools[0].parent)
    assert output.lower().count("usage:") == len(tools) + (1 + 7) + (1 + 5)
    assert output.split()[-1] == "set()"
