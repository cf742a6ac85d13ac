import json

import numpy as np
import pytest
from typer.testing import CliRunner

from mink_core.datasets import FolderConfig
from mink_core.datasets.partial_labels import CANDIDATE_IDS, PartialLabel
from mink_core.errors import InputError
from mink_core.io.input_options import InputOptions
from mink_core.io.series import open_series
from mink_core.simulation import simulate_sequence
from mink_flow.cli.main import app
from mink_flow.labeling.annotations import BoxAnnotations
from mink_flow.labeling.output import stage_output
from mink_flow.labeling.scan_labels import ScanLabels


def run_label(*arguments):
    return CliRunner().invoke(app, ["label", *map(str, arguments), "--device", "cpu"], catch_exceptions=False)


@pytest.fixture(scope="module")
def simulated_scans(street):
    config = street.model_copy(update={"rate_hz": (5, 5), "sensor_frame": True, "max_range": (40, 40)})
    return [pair.source for pair in simulate_sequence(3, 8, config)]


@pytest.fixture
def drive(simulated_scans, tmp_path):
    """The intensity column holds each point's row, which identifies it in the output."""
    (directory := tmp_path / "drive").mkdir()
    for index, scan in enumerate(simulated_scans):
        rows = np.arange(len(scan.points)) / 2**16
        np.column_stack([scan.points, rows]).astype("<f4").tofile(directory / f"{index:06d}.bin")
    return directory


def test_output_is_a_dataset_with_precise_labels(drive, simulated_scans, tmp_path):
    (drive / "000006.bin").write_bytes(b"damaged")
    outcome = run_label(drive, "--out", tmp_path / "out", "--dt", 0.2, "--every", 3)
    assert outcome.exit_code == 0, outcome.output
    scans = FolderConfig(**json.loads(outcome.stdout.splitlines()[-1])).open().scans
    assert [scan.time for scan in scans] == pytest.approx([0, 0.6])
    scan = scans[1]
    expected = simulated_scans[3].select(np.rint(scan.intensity * 2**16).astype(int))
    np.testing.assert_array_equal(scan.points, expected.points)
    for value, min_precision, min_recall in ((0, 0.99, 0.5), (1, 0.95, 0.3)):
        assert np.mean(expected.foreground[scan.foreground == value] == value) > min_precision
        assert np.mean(scan.foreground[expected.foreground == value] == value) > min_recall
    np.testing.assert_array_equal(scan.instances > 0, scan.foreground == 1)


def test_existing_output_is_refused_and_unchanged(drive, tmp_path):
    (kept_file := tmp_path / "out" / "times.txt").parent.mkdir()
    kept_file.write_text("edited")
    outcome = run_label(drive, "--out", tmp_path / "out")
    assert (outcome.exit_code, kept_file.read_text()) == (1, "edited")
    assert "is not empty: it contains times.txt" in outcome.output
    assert list(kept_file.parent.iterdir()) == [kept_file]


def test_interrupted_run_leaves_no_partial_dataset(tmp_path):
    def write_output(is_interrupted):
        with stage_output(tmp_path) as directory:
            (directory / "scans").mkdir()
            if is_interrupted:
                raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        write_output(True)
    assert not (tmp_path / "scans").exists()
    write_output(False)
    assert (tmp_path / "scans").is_dir()


def test_partial_labels_have_foreground_and_ground_masks(tmp_path):
    np.random.default_rng(0).uniform(0, 1, (len(PartialLabel), 4)).astype("<f4").tofile(tmp_path / "000000.bin")
    np.array(list(PartialLabel), "<u4").tofile(tmp_path / "000000.label")
    (scan,) = FolderConfig(root=tmp_path, labels=tmp_path, steps=(), columns="x,y,z,intensity").open().scans
    assert scan.foreground.tolist() == [max(CANDIDATE_IDS[label]) < 40 for label in PartialLabel]
    assert scan.labels[scan.ground].tolist() == [PartialLabel.GROUND]


def test_boxes_override_model_labels(tmp_path, drive):
    rows = [
        # x, y, z, model label, model instance, expected label, expected instance
        (10, 0, 1.0, 70, 0, 30, -1),  # In the pedestrian's box.
        (15, 3, 1.0, 0, 0, PartialLabel.STRUCTURE, 0),
        (15, 3, 0.1, 0, 0, PartialLabel.BACKGROUND, 0),
        (15, 4, 0.0, 40, 0, 40, 0),
        (15, 5, 1.0, 10, 7, 0, 0),  # An object without a box.
        (19, 0, 1.0, 10, 8, PartialLabel.LARGE_VEHICLE, -2),
        (23, 0, 1.0, 0, 0, PartialLabel.LARGE_VEHICLE, -2),  # In the same box, beyond the region.
        (30, 5, 1.0, 10, 9, 10, 9),
        (30, 9, 1.0, 0, 0, 0, 0),
    ]
    table, root = np.array(rows), tmp_path / "sequence"
    for name in ("scans", "reference"):
        (root / name).mkdir(parents=True)
    np.pad(table[:, :3], ((0, 0), (0, 1))).astype("<f4").tofile(root / "scans/000000.bin")
    (root / "times.txt").write_text("0\n")
    np.savetxt(root / "reference/poses.txt", [np.eye(4)[:3].ravel()])
    (root / "reference/region.json").write_text('{"max_range_m": 20}')
    (root / "reference/boxes.csv").write_text(
        "frame,track_id,category,x,y,z,length,width,height,yaw\n"
        "0,a,pedestrian,10,0,0.9,0.6,0.6,1.8,0\n0,b,vehicle,21,0,1.7,8,2.5,3.4,0\n"
    )
    annotations = BoxAnnotations(root, open_series([root / "scans"], InputOptions(), require_sequence=False))
    labels = annotations.override_labels(ScanLabels(*table.T[3:5].astype(int)), 0, np.arange(len(rows)), table[:, 2])
    np.testing.assert_array_equal(labels, table.T[5:])
    with pytest.raises(InputError, match="annotates only the scans in"):
        BoxAnnotations(root, open_series([drive], InputOptions()))
