from importlib import import_module
from pathlib import Path

import pytest
from typer.testing import CliRunner

from mink_core.sparse import engines

QUICK_CHECK = ["check", "--device", "cpu", "--sensor", "vlp16", "--no-training", "--no-benchmark"]


@pytest.fixture
def check_gpu(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[2] / "tools")
    monkeypatch.setattr(engines, "_find_minkowski_problem", lambda device: "is not installed")
    return import_module("check_gpu")


def test_check_device_passes_every_stage_on_cpu_without_minkowski(check_gpu):
    result = CliRunner().invoke(check_gpu.app, QUICK_CHECK)
    assert result.exit_code == 0, result.output
    assert "MinkowskiEngine is not installed" in result.output
    for name in ("voxel indices", "heights", "ego-motion", "candidate scores", "clusters", "residuals"):
        assert f"| builtin, padded: {name} |" in result.output
    for name in ("exact: backbone gradients, bfloat16", "replayed: final flow", "replayed: host synchronizations"):
        assert f"| builtin, {name} |" in result.output


def test_check_device_fails_if_required_engine_is_missing(check_gpu):
    result = CliRunner().invoke(check_gpu.app, [*QUICK_CHECK, "--engine", "minkowski"])
    assert result.exit_code == 1
    assert "minkowski: availability" in result.output


def test_report_continues_after_exception_nan_and_excessive_difference(check_gpu, capsys):
    report = check_gpu.Report()
    with report.record_exception("exception"):
        raise RuntimeError("The kernel did not launch.")
    for name, value in {"nan": float("nan"), "above": 0.2, "below": 0.05}.items():
        report.add_measurement(name, "error", value, 0.1)
    assert report.failed_checks == ["exception", "nan", "above"]
    assert "| below | error | 0.05 | 0.1 | passed |" in capsys.readouterr().out
