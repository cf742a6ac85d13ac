from pathlib import Path

import numpy as np
import pytest
from matplotlib.image import imread
from typer.testing import CliRunner

from mink_core.cli.app import create_app
from mink_core.simulation import SimulatorConfig, simulate_pair
from mink_core.visualization.colors import VERMILION
from mink_seg.cli.view import view
from mink_seg.labels.label_map import LabelMap
from mink_seg.models.semantic import SemanticConfig, SemanticNetwork
from mink_seg.models.voxels import VoxelModelConfig
from mink_seg.visualization import modes
from mink_seg.visualization.modes import SegmentationFrame, build_class_color_table

CAR_ID, ROAD_ID = 10, 40
SMALL_SENSOR = {"beams": [32, 32], "columns": [256, 256], "sensor": "hdl32"}
LEGEND_TOP_PX = 860

app = create_app("")
app.command()(view)


def invoke_view(arguments):
    return CliRunner().invoke(app, ["view", *arguments.split()])


def count_pixels(color):
    """Count the pixels with `color` in a.png, above the legend."""
    return (np.abs(imread("a.png")[:LEGEND_TOP_PX, :, :3] - color).max(axis=2) < 0.01).sum()


@pytest.fixture(scope="module")
def points():
    return simulate_pair(0, SimulatorConfig(**SMALL_SENSOR)).source.points


@pytest.fixture(autouse=True)
def write_scans_and_labels(points, tmp_path, monkeypatch):
    """Write two scans to the working directory: scan 1 labeled as car, and scan 2 as road, with instance id 7."""
    monkeypatch.chdir(tmp_path)
    for directory in ("scans", "out/labels"):
        (tmp_path / directory).mkdir(parents=True)
    for name, label_id in (("1", CAR_ID), ("2", ROAD_ID)):
        np.save(f"scans/{name}.npy", points)
        np.full(len(points), label_id | 7 << 16, "<u4").tofile(f"out/labels/{name}.label")


def test_view_matches_label_files_to_scans_by_name():
    car_color, road_color = build_class_color_table(["car", "road"]).palette[:2]
    assert invoke_view("scans --labels out --save a.png").exit_code == 0
    assert count_pixels(car_color) > 1000 > count_pixels(road_color)
    assert invoke_view("scans --labels out/labels --frame 2 --save a.png").exit_code == 0
    assert count_pixels(road_color) > 1000 > count_pixels(car_color)
    assert invoke_view("scans/1.npy --labels out --truth out/labels/2.label --mode error --save a.png").exit_code == 0
    assert count_pixels(VERMILION) > 1000


@pytest.mark.parametrize(
    ("arguments", "expected_message"),
    [
        ("scans --labels out/labels/1.label", "pass a directory"),
        ("scans/1.npy --labels short.label", "short.label has 3 labels"),
        ("scans --labels scans", "1.label"),
        ("scans --labels out --mode error", "no mode 'error'"),
        ("--labels out", "name the scans"),
        ("out", "add --labels out"),
    ],
)
def test_view_reports_invalid_arguments(arguments, expected_message):
    np.zeros(3, "<u4").tofile("short.label")
    Path("out/run.json").touch()
    assert expected_message in invoke_view(f"{arguments} --save a.png").stderr


def test_view_segments_scans_and_validation_data_with_weights_file(tmp_path):
    network = SemanticNetwork(SemanticConfig(classes=LabelMap.load("semantickitti19"), model=VoxelModelConfig()))
    network.save(tmp_path / "w.safetensors")
    (tmp_path / "c.yaml").write_text(
        f"classes: semantickitti19\nvalidation: {{dataset: {{kind: simulator, count: 1, simulator: {SMALL_SENSOR}}}}}"
    )
    assert invoke_view("scans --weights w.safetensors --save a.gif").exit_code == 0
    assert invoke_view("--cfg c.yaml --checkpoint w.safetensors --mode error --save a.png").exit_code == 0
    assert count_pixels(VERMILION) > 1000


def test_captions_exclude_unlabeled_points_and_nan_probabilities():
    predictions, ground_truth = np.array([0, 1, 1, 0]), np.array([0, 1, 0, -1])
    keep_probability = np.array([1, 1, 0.25, np.nan])
    frame = SegmentationFrame(np.eye(4)[:, :3], ["car", "road"], predictions, ground_truth, lambda: keep_probability)
    assert "66.7%" in modes.build_error_panel(frame).caption
    assert "25%" in modes.build_drop_probability_panel(frame).caption
