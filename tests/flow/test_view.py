import shutil
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
import torch
from PIL import Image
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from typer.testing import CliRunner

from mink_core.errors import InputError
from mink_core.geometry.transforms import transform_points
from mink_core.io.series import open_series
from mink_core.training.run_loading import load_network, resolve_config_and_weights
from mink_core.visualization.extent import ViewExtent
from mink_flow.cli.main import app
from mink_flow.evaluation import Protocol
from mink_flow.model.network import FlowNetwork
from mink_flow.result import FlowResult
from mink_flow.visualization import modes
from mink_flow.visualization.frame import FlowFrame
from mink_flow.visualization.sequences import build_pair_frame, build_series_sequence

TINY_RUN_CONFIG = """
data: [{dataset: &small {kind: simulator, count: 1, simulator: {beams: [32, 32], columns: [256, 256], sensor: hdl32}}}]
validation: *small
start_from: default
train: {steps: 1, batch_size: 1, device: cpu}
"""


def invoke_cli(*arguments):
    return CliRunner().invoke(app, list(map(str, arguments)))


@pytest.fixture(scope="module")
def frame(pair, estimator):
    return build_pair_frame(pair, estimator, Protocol())


@pytest.fixture
def scan_directory(pair, tmp_path):
    """Five scan files, of which the third is empty."""
    (directory := tmp_path / "scans").mkdir()
    for number, scan in ((1, pair.source), (2, pair.target), (4, pair.source), (5, pair.target)):
        np.save(directory / f"{number}.npy", scan.points)
    (directory / "3.npy").touch()
    return directory


@pytest.fixture(scope="module")
def run_directory(tmp_path_factory):
    """The output of one training step."""
    runs_root = tmp_path_factory.mktemp("runs")
    (runs_root / "tiny.yaml").write_text(TINY_RUN_CONFIG)
    assert invoke_cli("train", "--cfg", runs_root / "tiny.yaml", f"train.runs_folder={runs_root}").exit_code == 0
    return runs_root / "tiny-001"


def test_boxes_arrows_and_point_velocities_match_dynamic_objects(frame):
    result = frame.result
    _, _, dynamic_points, boxes, arrows = modes.build_objects_panel(frame).layers
    dynamic_objects = [rigid_object for rigid_object in result.objects if rigid_object.dynamic]
    largest = max(dynamic_objects, key=lambda rigid_object: rigid_object.point_count)
    assert len(dynamic_points.positions) == result.dynamic.sum()
    np.testing.assert_allclose([boxes.centers[0], arrows.vectors[0]], [largest.centre, largest.velocity / 2])
    warped_points = transform_points(result.ego_motion, frame.source + frame.point_velocities * result.dt)
    np.testing.assert_allclose(warped_points, frame.source + result.flow, atol=1e-3)


def test_last_iteration_panel_matches_error_panel(frame, estimator):
    panels = modes.build_iteration_panels(frame)
    assert len(panels) == estimator.network.config.iterations + 1
    assert panels[0].caption != panels[-1].caption == modes.build_error_panel(frame).caption


def test_all_modes_use_same_extent(frame):
    panels = [panel for mode in modes.ALL_MODES for panel in mode.build_panels(frame)]
    assert len({(panel.center, panel.radius) for panel in panels}) == 1


def test_unknown_result_supports_scans_mode_but_not_objects_mode(frame):
    unknown_result = FlowResult.create_unknown(len(frame.source), 0.1, "No overlap.")
    unknown_frame = FlowFrame(frame.source, frame.target, unknown_result)
    assert [layer.label for layer in modes.build_scans_panel(unknown_frame).layers] == ["target", "source"]
    with pytest.raises(InputError, match="No overlap"):
        modes.build_objects_panel(unknown_frame)


def test_build_error_panel_requires_ground_truth(frame):
    with pytest.raises(InputError, match="no ground-truth flow"):
        modes.build_error_panel(replace(frame, ground_truth_flow=None))


def test_build_series_sequence_centers_scans_in_map_coordinates(pair, estimator, tmp_path):
    map_offset = np.array([600_000, 5_400_000, 300])
    for name, scan in (("1", pair.source), ("2", pair.target)):
        np.save(tmp_path / name, scan.points + map_offset)
    sequence = build_series_sequence(open_series([tmp_path]), estimator)
    extent = ViewExtent.from_panels(sequence.build_panels(0, modes.OBJECTS))
    np.testing.assert_allclose(extent.origin, map_offset, atol=10, rtol=0)
    assert 10 < extent.radius < 80
    assert 1 < np.linalg.norm(sequence.load_frame(0).point_velocities, axis=1).max() < 40


def test_view_gif_skips_pairs_with_unreadable_scan(scan_directory, tmp_path, caplog):
    assert invoke_cli("view", scan_directory, "--save", tmp_path / "a.gif").exit_code == 0
    assert "3.npy" in caplog.text
    with Image.open(tmp_path / "a.gif") as gif:
        assert gif.n_frames == 2


def test_view_renders_saved_result_without_importing_torch_or_open3d(frame, tmp_path):
    frame.result.save(tmp_path / "flow.npz", source=frame.source, target=frame.target)
    script = (
        "import sys; from mink_flow.cli.main import app\n"
        "app('view flow.npz --save a.png'.split(), standalone_mode=False)\n"
        "print({'torch', 'open3d'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path, text=True) == "Wrote a.png\nset()\n"


def test_view_takes_scans_as_arguments_for_result_without_scans(frame, scan_directory, tmp_path):
    frame.result.save(tmp_path / "flow.npz")
    command = "view", "--save", tmp_path / "a.png", tmp_path / "flow.npz"
    source_path, target_path = scan_directory / "1.npy", scan_directory / "2.npy"
    assert "does not hold its scans" in invoke_cli(*command).stderr
    assert "but its source scan has" in invoke_cli(*command, target_path).stderr
    assert invoke_cli(*command, source_path, target_path, "--mode", "warped").exit_code == 0


def test_view_no_checks_disables_up_axis_validation(pair, tmp_path):
    np.save(scan_path := tmp_path / "camera.npy", pair.source.points[::8, [1, 2, 0]])
    command = "view", scan_path, shutil.copy(scan_path, tmp_path / "copy.npy"), "--save", tmp_path / "a.png"
    assert "not z up" in invoke_cli(*command).stderr
    assert invoke_cli(*command, "--no-checks").exit_code == 0


def test_view_renders_single_scan_in_height_mode(scan_directory, tmp_path):
    assert invoke_cli("view", scan_directory / "1.npy", "--mode", "height", "--save", tmp_path / "a.png").exit_code == 0


@pytest.mark.parametrize(
    ("arguments", "expected_message"),
    [
        ("view a.bin b.bin", "--save"),
        ("demo --show", "no display"),
        ("view --save a.png", "no input to display"),
        ("view a.bin --cfg a.yaml --save a.png", "either a.bin or --cfg"),
    ],
)
def test_cli_reports_invalid_view_arguments_in_one_line(arguments, expected_message, monkeypatch):
    monkeypatch.delenv("DISPLAY", raising=False)
    monkeypatch.setattr(sys, "platform", "linux")
    (error_line,) = invoke_cli(*arguments.split()).stderr.splitlines()
    assert expected_message in error_line


def test_train_logs_validation_images_to_tensorboard(run_directory):
    events = EventAccumulator(str(run_directory)).Reload()
    assert set(events.Tags()["images"]) == {"validation/objects", "validation/motion", "validation/error"}
    assert [image.step for image in events.Images("validation/error")] == [0, 1]


def test_resolve_config_and_weights_completes_from_run_directory(run_directory):
    config_path = run_directory / "config.yaml"
    assert resolve_config_and_weights(config_path, None)[1] == str(run_directory)
    assert resolve_config_and_weights(None, str(run_directory / "checkpoint.pt"))[0] == config_path


def test_load_network_reads_checkpoint_inside_or_outside_run_directory(run_directory, tmp_path):
    copied_checkpoint = shutil.copy(run_directory / "checkpoint.pt", tmp_path / "best.pt")
    expected = load_network(FlowNetwork, run_directory)
    for network in (
        load_network(FlowNetwork, run_directory / "checkpoint.pt"),
        load_network(FlowNetwork, copied_checkpoint, lambda: FlowNetwork(expected.config)),
    ):
        torch.testing.assert_close(network.state_dict(), expected.state_dict(), atol=1e-4, rtol=1e-3)
    with pytest.raises(InputError, match="in the same directory"):
        load_network(FlowNetwork, copied_checkpoint)
    options = "--cfg", run_directory.parent / "tiny.yaml", "--checkpoint", copied_checkpoint, "--mode", "error"
    assert invoke_cli("view", "model.iterations=1", *options, "--save", tmp_path / "a.png").exit_code == 0
