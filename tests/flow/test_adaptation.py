from pathlib import Path

import numpy as np
import pytest
import torch
from typer.testing import CliRunner

from mink_flow import FlowEstimator
from mink_flow.cli.main import app

CONFIG_PATH = Path(__file__).parents[2] / "configs/flow/adapt.yaml"
SMALL_DATASET = "{kind: simulator, count: 2, simulator: {sensor: vlp16, columns: [200, 200], sensor_frame: true}}"


def run_adaptation(runs_directory, *overrides):
    """Return the initial network and the exported one."""
    arguments = [
        f"data=[{{dataset: {SMALL_DATASET}}}]",
        f"target={SMALL_DATASET}",
        f"train={{steps: 2, batch_size: 1, runs_folder: {runs_directory}}}",
        "adapt.match_sensor=false",
        *overrides,
    ]
    outcome = CliRunner().invoke(app, ["adapt", "--cfg", str(CONFIG_PATH), *arguments])
    assert outcome.exit_code == 0, outcome.output
    paths = "default", runs_directory / "adapt-001/weights.safetensors"
    return [FlowEstimator.load(path).network for path in paths]


def list_changed_modules(before, after):
    initial = before.state_dict()
    return {name.split(".")[0] for name, values in after.state_dict().items() if not torch.equal(values, initial[name])}


def test_adapt_without_updates_changes_only_the_segmenter(tmp_path):
    networks = run_adaptation(tmp_path, "updates=null")
    assert list_changed_modules(*networks) == {"background"}


@pytest.mark.parametrize(
    ("final_errors", "expected"),
    [((2, 3), set()), ((0.5, 3), {"cost", "update"}), ((0.5, 0.4), {"background", "cost", "update"})],
)
def test_adapt_exports_candidate_with_lowest_label_free_error(tmp_path, monkeypatch, final_errors, expected):
    errors = iter([1, 1, *final_errors])
    monkeypatch.setattr("mink_flow.training.adaptation.average_object_errors", lambda _: next(errors))
    networks = run_adaptation(tmp_path, "updates.batch_size=1", "updates.reuse=1")
    assert list_changed_modules(*networks) == expected


def test_adapt_to_scans_without_time_order_warns_and_trains_segmenter(tmp_path, pair, caplog):
    (directory := tmp_path / "scans").mkdir()
    for name in ("north", "south"):
        np.save(directory / f"{name}.npy", pair.source.points[::4])
    networks = run_adaptation(tmp_path, f"target={{kind: folder, root: {directory}, dt: 5}}")
    assert "the result is not checked" in caplog.text
    assert list_changed_modules(*networks) == {"background"}
