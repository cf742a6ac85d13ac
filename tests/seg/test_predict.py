from pathlib import Path

import numpy as np
import pytest
from plyfile import PlyData
from typer.testing import CliRunner

from mink_core.visualization import options
from mink_seg import Segmenter
from mink_seg.cli.main import app


def run_predict(arguments):
    return CliRunner().invoke(app, ["predict", "--weights", "small.safetensors", *arguments.split()])


@pytest.fixture(autouse=True)
def expected_labels(simulated_scans, create_small_network, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    create_small_network().save(tmp_path / "small.safetensors")
    np.save("scan.npy", simulated_scans[0].points)
    np.save("mm.npy", simulated_scans[0].points * 1000)
    return Segmenter.load("small.safetensors")(simulated_scans[0].points)


def test_predict_writes_labels_as_ply_field(expected_labels, simulated_scans):
    assert run_predict("scan.npy --format ply --out one.ply").exit_code == 0
    table = PlyData.read("one.ply")["vertex"]
    np.testing.assert_array_equal(table["x"], simulated_scans[0].points[:, 0])
    np.testing.assert_array_equal(table["scalar_label"], expected_labels)


def test_predict_rejects_output_file_with_wrong_suffix():
    assert "a .label file, not labels.npz" in run_predict("scan.npy --out labels.npz").stderr
    assert not Path("labels.npz").exists()


def test_predict_reports_single_invalid_scan_with_its_path():
    outcome = run_predict("mm.npy")
    assert outcome.stderr.splitlines()[-1].startswith("Error: mm.npy has a quarter of its points")
    assert (outcome.exit_code, outcome.stdout) == (1, "")


def test_show_requires_display_before_prediction(monkeypatch):
    monkeypatch.delenv("DISPLAY", raising=False)
    monkeypatch.setattr("sys.platform", "linux")
    assert "no display" in run_predict("scan.npy --show").stderr
    assert not Path("segmentation").exists()


def test_show_displays_written_labels(monkeypatch):
    sequences = []
    monkeypatch.setattr(options, "require_window", lambda: None)
    monkeypatch.setattr(options.ViewOptions, "display_sequence", lambda _, sequence: sequences.append(sequence))
    assert run_predict("scan.npy --show").exit_code == 0
    displayed_labels = Segmenter.load("small.safetensors").classes.map_classes_to_ids(
        sequences[0].load_frame(0).predictions
    )
    np.testing.assert_array_equal(displayed_labels, np.fromfile("segmentation/labels/scan.label", "<u4"))


def test_predict_labels_every_scan_of_two_sensors_with_repeats(simulated_scans):
    Path("scans").mkdir()
    names = [f"{index}_{sensor}" for index in range(2) for sensor in ("lidar1", "lidar2")]
    for name in names:
        np.save(f"scans/{name}.npy", simulated_scans[0].points)
    assert run_predict("scans").exit_code == 0
    assert sorted(path.stem for path in Path("segmentation/labels").iterdir()) == names
