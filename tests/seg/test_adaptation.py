import builtins
import io
from pathlib import Path

import numpy as np
import pytest
import torch
from typer.testing import CliRunner

from mink_core.scan import Scan
from mink_core.simulation import SimulatorConfig, simulate_scan
from mink_core.sparse.engines import select_engine
from mink_core.training.config import load_config
from mink_core.training.run_directory import RunDirectory
from mink_seg import Segmenter
from mink_seg.adaptation.mixing import mix_elevation_bands
from mink_seg.adaptation.samples import preprocess_to_sensor_frame
from mink_seg.adaptation.semantic import SemanticAdaptationTask
from mink_seg.adaptation.sensor_matching import SensorMatcher
from mink_seg.adaptation.teacher import MeanTeacher
from mink_seg.cli.main import app
from mink_seg.config import SegmentationRunConfig
from mink_seg.labels.label_map import IGNORED
from mink_seg.models.range_image import compute_elevations

OWN_SCANS_CONFIG = Path(__file__).parents[2] / "configs/seg/own_scans.yaml"
OPTIONAL_METRICS = ("keep_rate", "discriminator", "pseudo", "mixed")


@pytest.fixture
def run_adapt(create_small_network, kitti_root, tmp_path):
    """A function that runs two steps of `mink-seg adapt` on the simulated scans, with further arguments."""
    create_small_network().save(tmp_path / "initial.safetensors")
    source_directory = tmp_path / "source"
    source_directory.mkdir()
    for scan_path in (kitti_root / "sequences/00/velodyne").iterdir():
        points = np.fromfile(scan_path, "<f4").reshape(-1, 4)
        labels = np.fromfile(scan_path.parents[1] / f"labels/{scan_path.stem}.label", "<u4")
        np.savez(source_directory / scan_path.stem, points=points, labels=labels)
    overrides = [
        f"data=[{{dataset: {{kind: folder, root: {source_directory}}}}}]",
        f"target={{kind: semantickitti, root: {kitti_root}}}",
        f"start_from={tmp_path}/initial.safetensors",
        f"train={{steps: 2, batch_size: 1, runs_folder: {tmp_path}}}",
    ]
    return lambda *arguments: CliRunner().invoke(app, ["adapt", "--cfg", str(OWN_SCANS_CONFIG), *overrides, *arguments])


@pytest.mark.parametrize("target_kind", ["semantickitti", "folder"])
def test_adapt_never_opens_target_labels(target_kind, run_adapt, kitti_root, monkeypatch):
    sequence_directory = kitti_root / "sequences/00"
    for label_path in (sequence_directory / "labels").iterdir():
        label_path.write_bytes(b"no labels")  # Invalid, so a read through an unpatched function also fails the test.
    opened_paths = []

    def record_paths(open_function):
        def open_and_record(file, *args, **kwargs):
            opened_paths.append(str(file))
            return open_function(file, *args, **kwargs)

        return open_and_record

    for module, function_name in ((builtins, "open"), (io, "open"), (np, "fromfile")):
        monkeypatch.setattr(module, function_name, record_paths(getattr(module, function_name)))
    overrides = [f"validation.dataset={{kind: semantickitti, root: {kitti_root}}}"]
    if target_kind == "folder":
        overrides.append(
            f"target={{kind: folder, root: {sequence_directory}/velodyne, labels: {sequence_directory}/labels}}"
        )
    result = run_adapt(*overrides)
    assert result.exit_code == 0, result.output
    assert any(path.endswith(".bin") for path in opened_paths)
    assert not any(path.endswith(".label") for path in opened_paths)


def test_adapt_runs_all_methods_on_each_engine(engine_name, run_adapt, tmp_path):
    result = run_adapt(f"engine={engine_name}", "train.log_every=1")
    assert result.exit_code == 0, result.output
    for metric_name in OPTIONAL_METRICS:
        assert metric_name in result.output
    assert Segmenter.load(tmp_path / "own_scans-001/weights.safetensors").network.mask is not None


def test_adapt_logs_no_metrics_of_disabled_methods(run_adapt):
    disable_all = "adapt={mask: none, alignment_weight: 0, teacher: false, mixing: false, match_sensor: false}"
    result = run_adapt(disable_all, "train.log_every=1")
    assert result.exit_code == 0, result.output
    assert not any(metric_name in result.output for metric_name in OPTIONAL_METRICS)


def test_adapt_resumes_to_identical_weights(run_adapt, tmp_path, monkeypatch):
    overrides = ("train.steps=3", "train.checkpoint_every=2")
    save_checkpoint = RunDirectory.save_checkpoint

    def save_checkpoint_and_crash(run_directory, checkpoint):
        save_checkpoint(run_directory, checkpoint)
        raise RuntimeError("Simulated crash after the first checkpoint.")

    assert run_adapt(*overrides).exit_code == 0
    with monkeypatch.context() as patch:
        patch.setattr(RunDirectory, "save_checkpoint", save_checkpoint_and_crash)
        assert run_adapt(*overrides).exit_code != 0
    assert run_adapt(*overrides, "--resume", str(tmp_path / "own_scans-002")).exit_code == 0
    uninterrupted = Segmenter.load(tmp_path / "own_scans-001/weights.safetensors").network
    resumed = Segmenter.load(tmp_path / "own_scans-002/weights.safetensors").network
    torch.testing.assert_close(resumed.state_dict(), uninterrupted.state_dict(), atol=0, rtol=0)


@pytest.mark.parametrize(
    ("override", "expected_message"), [("target=null", "no `target`"), ("start_from=null", "trained weights")]
)
def test_adapt_reports_missing_configuration_key(override, expected_message, run_adapt):
    result = run_adapt(override)
    assert result.exit_code == 1
    assert expected_message in result.stderr


def test_adapt_rejects_target_in_millimeters(run_adapt, simulated_scans, tmp_path):
    (tmp_path / "mm").mkdir()
    np.save(tmp_path / "mm/0.npy", 1000 * simulated_scans[0].points)
    result = run_adapt(f"target={{kind: folder, root: {tmp_path}/mm}}")
    assert result.exit_code == 1
    assert "meters" in result.stderr


def test_adapt_validates_additional_targets(run_adapt, simulated_scans, tmp_path):
    (tmp_path / "mm").mkdir()
    np.save(tmp_path / "mm/0.npy", 1000 * simulated_scans[0].points)
    result = run_adapt(f"adapt.additional_targets=[{{kind: folder, root: {tmp_path}/mm}}]")
    assert result.exit_code == 1
    assert "adapt.additional_targets.0" in result.stderr


def test_adaptation_task_pools_scans_and_pixels_of_all_targets(kitti_root, simulated_scans, tmp_path):
    scan = simulated_scans[0].select(np.arange(3000))
    (tmp_path / "drive").mkdir()
    np.savez(tmp_path / "drive/0.npz", points=scan.points, ring=scan.pixels[:, 0])
    overrides = [
        f"target={{kind: semantickitti, root: {kitti_root}}}",
        f"adapt={{match_sensor: false, additional_targets: [{{kind: folder, root: {tmp_path}/drive}}]}}",
    ]
    targets = SemanticAdaptationTask(load_config(SegmentationRunConfig, OWN_SCANS_CONFIG, overrides)).prepare.targets
    assert [len(target.points) for target in targets] == [len(scan.points) for scan in (*simulated_scans, scan)]
    np.testing.assert_array_equal(targets[2].pixels, scan.pixels)


def test_sensor_matcher_resamples_source_to_target_beams():
    source = simulate_scan(0, SimulatorConfig(sensor="hdl64", columns=(600, 600), sensor_frame=True))
    target = simulate_scan(1, SimulatorConfig(sensor="vlp16", columns=(600, 600), sensor_frame=True))
    matched = SensorMatcher.from_scans([source], [target]).match_scan(source, target, np.random.default_rng(0))
    elevations_deg = np.degrees(compute_elevations(matched.points))
    assert np.median(np.abs(elevations_deg % 2 - 1)) < 0.3  # The VLP-16 has its beams at odd degrees.
    assert elevations_deg.min() > -17
    assert 0.2 * len(target.points) < len(matched.points) == len(matched.labels) <= len(target.points)


def simulate_square_room(beam_offset_std_m, rng):
    """Return a scan of four walls 12 m from the sensor, with a range offset per beam and 5 mm of noise per point."""
    elevations, azimuths = np.meshgrid(np.radians(np.arange(-10.2, 3, 0.4)), np.linspace(-np.pi, np.pi, 1500))
    wall_ranges = 12 / np.maximum(np.abs(np.cos(azimuths)), np.abs(np.sin(azimuths)))
    beam_offsets = rng.normal(0, beam_offset_std_m, elevations.shape[1])
    ranges = wall_ranges + beam_offsets + rng.normal(0, 0.005, elevations.shape)
    points = np.stack([ranges * np.cos(azimuths), ranges * np.sin(azimuths), wall_ranges * np.tan(elevations)], -1)
    return Scan(np.float32(points.reshape(-1, 3)))


@pytest.mark.parametrize("expected_std_m", [0, 0.04])
def test_sensor_matcher_estimates_beam_offset_std(expected_std_m):
    rng = np.random.default_rng(0)
    sources = [simulate_square_room(0, rng) for _ in range(4)]
    targets = [simulate_square_room(expected_std_m, rng) for _ in range(4)]
    assert SensorMatcher.from_scans(sources, targets).beam_offset_std_m == pytest.approx(expected_std_m, abs=0.012)


def test_preprocess_to_sensor_frame_raises_ground_level_origin(simulated_scans):
    expected = preprocess_to_sensor_frame(simulated_scans[0]).points
    actual = preprocess_to_sensor_frame(Scan(expected + np.float32([0, 0, 1.8]))).points
    assert np.median(actual[:, 2]) == pytest.approx(np.median(expected[:, 2]), abs=0.4)


def test_mix_elevation_bands_alternates_domains_and_sorts_keys(create_small_network, simulated_scans):
    source, target = (create_small_network().project_points(scan.points).cells for scan in simulated_scans)
    mixed = mix_elevation_bands(
        source._replace(labels=np.zeros_like(source.labels)), target._replace(labels=np.ones_like(target.labels))
    )
    domains_by_elevation = mixed.labels[np.argsort(compute_elevations(mixed.positions))]
    assert 2 <= np.count_nonzero(np.diff(domains_by_elevation)) <= 5
    assert (np.diff(mixed.keys) > 0).all()


def test_mean_teacher_averages_student_and_labels_only_confident_cells(create_small_network, simulated_scans):
    student = create_small_network()
    teacher = MeanTeacher(student, max_threshold=0.9, decay=0.75).eval()
    cells = student.project_points(simulated_scans[0].points).cells
    engine = select_engine("builtin", "cpu")
    assert (teacher([cells], engine)[0] == IGNORED).all()

    initial_bias = student.head.bias[3].item()
    with torch.no_grad():
        student.head.bias[3] += 40
    teacher.update_weights(student)
    assert teacher.network.head.bias[3].item() == pytest.approx(initial_bias + 10)
    assert (teacher([cells], engine)[0] == 3).all()
