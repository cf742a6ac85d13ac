import json
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from typer.testing import CliRunner

from mink_core.training.config import load_config
from mink_seg import LabelMap, Segmenter
from mink_seg.cli.main import app
from mink_seg.config import SegmentationRunConfig, create_initial_network

CONFIG_DIRECTORY = Path(__file__).parents[2] / "configs/seg"
CONFIG_PATHS = sorted(path for path in CONFIG_DIRECTORY.glob("**/*.yaml") if not path.name.startswith("background"))


def run_cli(*arguments):
    return CliRunner().invoke(app, list(map(str, arguments)))


@pytest.fixture
def weights_path(create_small_network, tmp_path):
    create_small_network().save(tmp_path / "small.safetensors")
    return tmp_path / "small.safetensors"


@pytest.mark.parametrize("config_path", CONFIG_PATHS, ids=lambda path: path.stem)
def test_train_or_adapt_updates_weights_with_each_shipped_config(config_path, simulated_scans, tmp_path):
    # The SynLiDAR configurations inherit one large model, so only their base is tested with it.
    inherits_large_model = config_path.stem.startswith("synlidar") and config_path.stem != "synlidar_kitti19"
    model_overrides = ["model=null"] if inherits_large_model else []
    config = load_config(SegmentationRunConfig, config_path, ["start_from=null", *model_overrides])
    initial_network = create_initial_network(config)
    initial_network.save(tmp_path / "initial.safetensors")

    classes = LabelMap.load(config.classes)
    points = simulated_scans[0].points[simulated_scans[0].points[:, 0] > 2 * np.abs(simulated_scans[0].points[:, 1])]
    (tmp_path / "scans").mkdir()
    np.savez(tmp_path / "scans/0", points=points, labels=classes.map_classes_to_ids(np.int64(points[:, 2] > -1) + 1))
    dataset = f"{{kind: folder, root: {tmp_path}/scans}}"
    overrides = [
        *model_overrides,
        f"start_from={tmp_path}/initial.safetensors",
        f"data=[{{dataset: {dataset}, numbering: {classes.output}}}]",
        "validation=null",
        "target=null",
        f"target={dataset}",
        f"train={{steps: 2, batch_size: 1, workers: 0, runs_folder: {tmp_path}}}",
    ]
    is_adaptation = config.target is not None and load_config(SegmentationRunConfig, config_path).start_from is not None
    result = run_cli("adapt" if is_adaptation else "train", "--cfg", config_path, *overrides)
    assert result.exit_code == 0, result.output
    trained_network = Segmenter.load(tmp_path / f"{config_path.stem}-001/weights.safetensors").network
    assert (trained_network.head.bias != initial_network.head.bias).all()


def test_predict_labels_every_point_in_label_and_lidarseg_formats(kitti_root, weights_path, tmp_path):
    scan_directory = kitti_root / "sequences/00/velodyne"
    points = np.fromfile(scan_directory / "000001.bin", "<f4").reshape(-1, 4)
    points[5], points[6] = np.nan, 0
    points.tofile(scan_directory / "000001.bin")
    arguments = ("predict", scan_directory, "--weights", weights_path)
    assert run_cli(*arguments, "--out", tmp_path / "kitti_output").exit_code == 0
    assert run_cli(*arguments, "--out", tmp_path / "nuscenes_output", "--format", "lidarseg").exit_code == 0

    label_ids = np.fromfile(tmp_path / "kitti_output/labels/000001.label", "<u4")
    np.testing.assert_array_equal(label_ids, Segmenter.load(weights_path)(points))
    assert label_ids[5] == label_ids[6] == 0
    assert (label_ids > 0).mean() > 0.9
    nuscenes_map = LabelMap.load("nuscenes13")
    lidarseg_ids = np.fromfile(tmp_path / "nuscenes_output/lidarseg/000001_lidarseg.bin", "u1")
    np.testing.assert_array_equal(
        nuscenes_map.map_ids_to_classes(lidarseg_ids), nuscenes_map.map_ids_to_classes(label_ids, "semantickitti")
    )


def test_predict_continues_after_truncated_scan(kitti_root, weights_path, tmp_path):
    scan_directory = kitti_root / "sequences/00/velodyne"
    (scan_directory / "000000.bin").write_bytes(b"truncated")
    result = run_cli("predict", scan_directory, "--out", tmp_path / "output", "--weights", weights_path)
    assert result.exit_code == 1
    assert "000000.bin" in result.stderr
    assert [path.name for path in (tmp_path / "output/labels").iterdir()] == ["000001.label"]


@pytest.mark.parametrize("relative_output_path", ["", "labels/000000.label", "velodyne/000000.bin"])
def test_predict_never_overwrites_ground_truth_or_scans(relative_output_path, kitti_root, weights_path):
    sequence_directory = kitti_root / "sequences/00"
    expected_contents = {path: path.read_bytes() for path in sequence_directory.glob("*/*")}
    scan_path = sequence_directory / "velodyne/000000.bin"
    result = run_cli(
        "predict", scan_path, "--out", sequence_directory / relative_output_path, "--weights", weights_path
    )
    assert result.exit_code == 1
    assert {path: path.read_bytes() for path in sequence_directory.glob("*/*")} == expected_contents


def test_eval_matches_segmenter_accuracy_and_compares_runs(kitti_root, weights_path, simulated_scans, tmp_path):
    override = f"validation.dataset={{kind: semantickitti, root: {kitti_root}}}"
    arguments = ("eval", "--cfg", CONFIG_DIRECTORY / "own_scans.yaml", override, "--weights", weights_path)
    fine_scores_path = tmp_path / "_fine $a^$ [red].json"  # Contains Matplotlib and Rich markup.
    coarse_scores_path = tmp_path / "coarse.json"
    assert run_cli(*arguments, "--json", fine_scores_path).exit_code == 0
    segmenter = Segmenter.load(weights_path)
    expected_classes = segmenter.classes.map_ids_to_classes(np.concatenate([scan.labels for scan in simulated_scans]))
    correct_mask = np.concatenate([segmenter.classify(scan.points) for scan in simulated_scans]) == expected_classes
    expected_accuracy = 100 * correct_mask[expected_classes >= 0].mean()
    assert json.loads(fine_scores_path.read_text())["accuracy"] == pytest.approx(expected_accuracy)

    result = run_cli(
        *arguments, "classes=nuscenes13", "validation.numbering=semantickitti", "--json", coarse_scores_path
    )
    assert "manmade" in result.output
    plot_path = tmp_path / "iou.png"
    result = run_cli("eval", "--compare", fine_scores_path, "--compare", coarse_scores_path, "--plot", plot_path)
    assert "[red]" in result.output
    assert Image.open(plot_path).width > 500


def test_train_reports_label_id_missing_from_label_map(kitti_root, simulated_scans, tmp_path):
    np.full(len(simulated_scans[0].points), 77, "<u4").tofile(kitti_root / "sequences/00/labels/000000.label")
    overrides = [
        f"data=[{{dataset: {{kind: semantickitti, root: {kitti_root}}}}}]",
        f"train.runs_folder={tmp_path}/runs",
    ]
    result = run_cli("train", "--cfg", CONFIG_DIRECTORY / "quickstart.yaml", *overrides)
    assert result.exit_code == 1
    assert "id 77" in result.stderr
    assert not (tmp_path / "runs").exists()
