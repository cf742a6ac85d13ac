"""`mink-flow eval --compare` and `--plot`, and the protection of existing files."""

import json
from dataclasses import replace
from pathlib import Path
from zipfile import ZipFile

import numpy as np
import pyarrow as pa
import pytest
from matplotlib.figure import Figure
from pyarrow import feather
from typer.testing import CliRunner

from mink_core.io.export.embedded_checksum import write_with_checksum
from mink_flow import FlowEstimator
from mink_flow.cli.main import app
from mink_flow.evaluation import Protocol, Report
from mink_seg.cli.main import app as seg_app

FIXTURES = Path(__file__).parents[2] / "fixtures/0.2.0"
OLD_SCORE_FILE, SEG_SCORE_FILE = FIXTURES / "scores_flow.json", FIXTURES / "scores_seg.json"


def invoke_eval(*arguments, program=app):
    return CliRunner().invoke(program, ["eval", *map(str, arguments)], catch_exceptions=False)


def get_row(output, title):
    return next(line for line in output.splitlines() if line.strip().startswith(title)).replace(title, "").split()


@pytest.fixture(autouse=True)
def predicted_pairs(tmp_path, monkeypatch, make_prediction):
    """Change to a directory with `eval.yaml`, whose pair is predicted with 0.5 m of error. Returns the calls so far."""
    calls = []

    def estimate_pair(self, pair):
        calls.append(pair)
        return make_prediction(np.full((len(pair.source.points), 3), (0.5, 0, 0)))

    monkeypatch.setattr(FlowEstimator, "estimate_pair", estimate_pair)
    monkeypatch.chdir(tmp_path)
    points = np.ones((2, 3))
    np.savez("pair.npz", source=points, target=points, dt=0.1, flow=0 * points, ground=[False, False])
    Path("eval.yaml").write_text("validation: {kind: pairs, root: .}")
    return calls


def test_score_file_of_release_0_2_0_loads_whole():
    record, report = json.loads(OLD_SCORE_FILE.read_text()), Report.load(OLD_SCORE_FILE)
    assert json.loads(report.to_json()) == record | {"weights": None, "model": None}


def test_new_run_is_compared_with_release_0_2_0(caplog):
    result = invoke_eval("--cfg", "eval.yaml", "--json", "new.json", "--compare", OLD_SCORE_FILE)
    assert get_row(result.stdout, "EPE3D (m)") == ["0.0138", "0.5000"]
    assert get_row(result.stdout, "Dynamic IoU") == ["0.9422"]
    assert "Run: scores_flow\nWeights: not recorded\n\nRun: new\nWeights: default" in result.stdout
    assert "points is 6659 and 2" in caplog.text


def test_comparison_needs_no_configuration_and_warns_only_about_different_conditions(caplog):
    report = Report.load(OLD_SCORE_FILE)
    replace(report, scores=report.scores | {"epe3d": 1.0, "normalised_epe/car": 0.25}).save(Path("worse.json"))
    result = invoke_eval("--compare", OLD_SCORE_FILE, "--compare", "worse.json")
    assert get_row(result.stdout, "EPE3D (m)") == ["0.0138", "1.0000"]
    assert get_row(result.stdout, "Bucket-normalized EPE: car") == ["0.2500"]
    assert not caplog.text
    replace(report, protocol=Protocol(ground=True)).save(Path("ground.json"))
    invoke_eval("--compare", OLD_SCORE_FILE, "--compare", "ground.json")
    assert "protocol.ground is False and True" in caplog.text


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([], "nothing to score"),
        (["--compare", SEG_SCORE_FILE], "not a score file from `mink-flow eval --json`"),
        (["--compare", "eval.yaml"], "not a score file"),
        (["--compare", "absent.json"], "absent.json"),
        (["--cfg", "eval.yaml", "--plot", "a.jpg"], "--plot must end in"),
        (["--cfg", "eval.yaml", "--plot", "a.png", "--json", "./a.png"], "the same file"),
        (["--cfg", "eval.yaml", "--json", ".", "--overwrite"], "must name a regular file"),
        (["--cfg", "eval.yaml", "--json", "a.json", "--submission", "a.zip"], "cannot be combined"),
    ],
)
def test_invalid_arguments_are_reported_before_inference(arguments, message, predicted_pairs):
    assert message in invoke_eval(*arguments).stderr
    assert not predicted_pairs


@pytest.mark.parametrize("content", [b"notes", b"[1]", b'{"format_version": 1}', SEG_SCORE_FILE.read_bytes()], ids=len)
def test_json_replaces_only_score_files_of_same_command(content, predicted_pairs):
    arguments, path = ("--cfg", "eval.yaml", "--json", "out.json"), Path("out.json")
    path.write_bytes(content)
    assert "add --overwrite" in invoke_eval(*arguments).stderr
    assert (path.read_bytes(), predicted_pairs) == (content, [])
    assert invoke_eval(*arguments, "--overwrite").exit_code == 0
    path.write_bytes(OLD_SCORE_FILE.read_bytes())
    assert invoke_eval(*arguments).exit_code == 0
    assert Report.load(path).scores["epe3d"] == 0.5


@pytest.mark.parametrize("name", ["plot.png", "plot.svg", "plot.pdf"])
def test_plot_replaces_only_unmodified_plots_of_same_command(name):
    arguments, path = ("--compare", OLD_SCORE_FILE, "--plot", name), Path(name)
    with write_with_checksum(path, overwrite=False) as temporary_path:
        Figure().savefig(temporary_path)
    assert "add --overwrite" in invoke_eval(*arguments).stderr
    assert invoke_eval(*arguments, "--overwrite").exit_code == 0
    assert invoke_eval(*arguments).exit_code == 0
    assert "add --overwrite" in invoke_eval("--compare", SEG_SCORE_FILE, "--plot", name, program=seg_app).stderr
    path.write_bytes(edited_content := path.read_bytes().replace(b"Matplotlib", b"matplotlib"))
    assert "add --overwrite" in invoke_eval(*arguments).stderr
    assert path.read_bytes() == edited_content


def test_submission_replaces_only_submission_archives(av2_test_split):
    Path("av2.yaml").write_text(f"validation: {{kind: av2, root: {av2_test_split.root}}}")
    with ZipFile("masks.zip", "w") as archive, archive.open("log/100.feather", "w") as file:
        feather.write_feather(pa.table({"mask": [True, False]}), file)
    for path in map(Path, ("masks.zip", "pair.npz", "av2.yaml")):
        content = path.read_bytes()
        assert "add --overwrite" in invoke_eval("--cfg", "av2.yaml", "--submission", path).stderr
        assert path.read_bytes() == content
    for overrides in (["submission={version: 1, masks: masks.zip}"], [], []):
        assert invoke_eval("--cfg", "av2.yaml", "--submission", "out.zip", *overrides).exit_code == 0
