"""`mink-flow predict` on a directory. Outputs are read with code that is independent of their writers."""

import csv
import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from mcap.reader import make_reader
from mcap_ros2.decoder import DecoderFactory
from scipy.spatial.transform import Rotation
from typer.testing import CliRunner

from mink_core.geometry.transforms import invert_transform, transform_points
from mink_core.io.export.spreadsheet import open_csv_writer
from mink_core.simulation import simulate_scan, simulate_sequence
from mink_flow import FlowResult
from mink_flow.cli.main import app
from mink_flow.saved import open_results

NAMES = ["scan_8", "scan_9", "scan_10", "scan_11"]
EXPORT_OPTIONS = "--export", "ply", "--export", "mcap"
START_TIME_S = 1_700_000_000.0


def run_predict(*arguments):
    return CliRunner().invoke(app, ["predict", *map(str, arguments), "--device", "cpu", "--engine", "builtin"])


def read_outputs(directory):
    """Read every file except the manifest, which holds the input path."""
    files = {str(path.relative_to(directory)): path for path in directory.rglob("*") if path.is_file()}
    del files["run.json"]
    return {
        name: {key: value.tobytes() for key, value in np.load(path).items()} if ".npz" in name else path.read_bytes()
        for name, path in files.items()
    }


@pytest.fixture(scope="module")
def small_config(street):
    return street.model_copy(update={"columns": (400, 400)})


@pytest.fixture(scope="module")
def drive(small_config):
    return simulate_sequence(3, 3, small_config)


@pytest.fixture(scope="module")
def scans(drive):
    return [drive[0].source, *(pair.target for pair in drive)]


@pytest.fixture(scope="module")
def recording(scans, tmp_path_factory):
    """Each scan ends with a row of NaN."""
    directory = tmp_path_factory.mktemp("recording")
    for name, scan in zip(NAMES, scans, strict=True):
        np.save(directory / f"{name}.npy", np.vstack([scan.points, np.full((1, 3), np.nan, np.float32)]))
    np.savetxt(directory / "times.txt", [START_TIME_S + scan.time for scan in scans], "%.3f")
    return directory


@pytest.fixture(scope="module")
def output_directory(recording, tmp_path_factory):
    directory = tmp_path_factory.mktemp("out")
    outcome = run_predict(recording, "--out", directory, *EXPORT_OPTIONS)
    assert outcome.exit_code == 0
    assert "Over 3 pairs" in outcome.stdout
    assert "dt is 0.1 s (from times.txt)" in outcome.stdout
    return directory


@pytest.fixture
def directory_copies(recording, output_directory, tmp_path):
    return shutil.copytree(recording, tmp_path / "scans"), shutil.copytree(output_directory, tmp_path / "out")


def test_flow_and_labels_match_ground_truth(output_directory, drive, scans):
    assert [pair.name for pair in open_results(output_directory)] == NAMES[:-1]
    for name, pair, saved in zip(NAMES, drive, open_results(output_directory), strict=False):
        assert (
            np.linalg.norm(np.load(output_directory / f"npz/{name}.npz")["flow"][:-1] - pair.flow, axis=1).mean() < 0.02
        )
        np.testing.assert_array_equal(saved.target[:-1], pair.target.points)
    first_pair = drive[0]
    object_displacements = np.linalg.norm(
        transform_points(first_pair.ego_motion, first_pair.source.points) - first_pair.source.points - first_pair.flow,
        axis=1,
    )
    dynamic_instance_ids = np.unique(
        first_pair.source.instances[(object_displacements > 0.05) & (first_pair.source.foreground == 1)]
    )
    for name, scan in zip(NAMES, scans, strict=True):  # The last scan has no flow, but has labels.
        *labels, nan_label = np.fromfile(output_directory / f"labels/{name}.label", "<u4")
        assert (set(labels), nan_label) == ({9, 251}, 0)
        predicted_mask, expected_mask = np.equal(labels, 251), np.isin(scan.instances, dynamic_instance_ids)
        assert (predicted_mask & expected_mask).sum() / (predicted_mask | expected_mask).sum() > 0.75


def test_trajectory_maps_each_scan_to_first_scan_frame(output_directory, scans):
    expected_poses = np.array([invert_transform(scans[0].pose) @ scan.pose for scan in scans])
    np.testing.assert_allclose(
        np.loadtxt(output_directory / "poses_kitti.txt").reshape(-1, 3, 4), expected_poses[:, :3], atol=0.02
    )
    tum = np.loadtxt(output_directory / "poses_tum.txt")
    np.testing.assert_allclose(tum[:, 0] - START_TIME_S, [0, 0.1, 0.2, 0.3], atol=1e-6)
    np.testing.assert_allclose(tum[:, 1:4], expected_poses[:, :3, 3], atol=0.02)
    np.testing.assert_allclose(Rotation.from_quat(tum[:, 4:]).as_matrix(), expected_poses[:, :3, :3], atol=2e-3)


def test_objects_csv_lists_every_object_of_every_pair(output_directory):
    with (output_directory / "objects.csv").open(newline="") as file:
        rows = list(csv.DictReader(file))
    named_objects = [
        (pair.name, rigid_object) for pair in open_results(output_directory) for rigid_object in pair.result.objects
    ]
    assert [(row["scan"], int(row["id"]), row["dynamic"] == "1") for row in rows] == [
        (name, rigid_object.id, rigid_object.dynamic) for name, rigid_object in named_objects
    ]
    values = [[float(row[key]) for key in ("x", "y", "z", "length", "vx", "vy", "vz")] for row in rows]
    np.testing.assert_allclose(
        values, [[*item.centre, item.size[0], *item.velocity] for _, item in named_objects], atol=6e-4
    )


def test_csv_writer_escapes_formulas(tmp_path):
    with open_csv_writer(tmp_path / "table.csv", ["name", "x"]) as write_row:
        for name in ("+SUM_1", "=1+1", "@a", "-b", 'straße,"1"'):
            write_row([name, -1.5])
    with (tmp_path / "table.csv").open(newline="", encoding="utf-8") as file:
        names, numbers = zip(*list(csv.reader(file))[1:], strict=True)
    assert names == ("'+SUM_1", "'=1+1", "'@a", "'-b", 'straße,"1"')
    assert set(numbers) == {"-1.5"}


def test_ply_export_has_flow_and_label_fields(output_directory, scans):
    header, body = (output_directory / "ply/scan_8.ply").read_bytes().split(b"end_header\n")
    names = [line.split()[2] for line in header.decode().splitlines() if line.startswith("property float ")]
    table, result = np.frombuffer(body, [(name, "<f4") for name in names]), open_results(output_directory)[0].result
    np.testing.assert_array_equal(table[["x", "y", "z"]].tolist(), scans[0].points)
    np.testing.assert_array_equal(table[[f"scalar_flow_{axis}" for axis in "xyz"]].tolist(), result.flow[:-1])
    np.testing.assert_array_equal(table["scalar_object_id"], result.object_id[:-1])
    np.testing.assert_array_equal(table["scalar_dynamic"], result.dynamic[:-1])
    assert table["scalar_speed"][result.object_id[:-1] < 0].max() < 1e-3 < table["scalar_speed"].max()


def test_predict_does_not_read_exported_ply_as_scans(output_directory, tmp_path):
    assert "holds no scan files" in run_predict(output_directory / "ply", "--out", tmp_path).stderr


def test_mcap_export_decodes_with_embedded_schemas(output_directory, scans):
    topics = {}
    with (output_directory / "flow.mcap").open("rb") as file:
        for _, channel, _, message in make_reader(file, decoder_factories=[DecoderFactory()]).iter_decoded_messages():
            topics.setdefault(channel.topic, []).append(message)
    assert {topic: len(messages) for topic, messages in topics.items()} == {"/tf": 3, "/points": 3, "/objects": 3}
    cloud, (transform,), result = (
        topics["/points"][1],
        topics["/tf"][1].transforms,
        open_results(output_directory)[1].result,
    )
    table = np.frombuffer(cloud.data, [(field.name, "<f4") for field in cloud.fields])
    np.testing.assert_array_equal(table[["x", "y", "z"]].tolist(), scans[1].points)
    np.testing.assert_array_equal(table["flow_y"], result.flow[:-1, 1])
    assert cloud.header.stamp.sec + cloud.header.stamp.nanosec / 1e9 == pytest.approx(START_TIME_S + 0.1, abs=1e-6)
    assert (transform.header.frame_id, transform.child_frame_id) == ("map", cloud.header.frame_id)
    assert transform.transform.translation.x == pytest.approx(np.loadtxt(output_directory / "poses_tum.txt")[1, 1])
    boxes = {marker.id: marker.pose.position.x for marker in topics["/objects"][1].markers if marker.ns == "moving"}
    assert boxes == {rigid_object.id: rigid_object.centre[0] for rigid_object in result.objects if rigid_object.dynamic}


@pytest.mark.parametrize("completed_pair_count", [0, 2])
def test_interrupted_run_resumes_to_identical_results(
    recording, output_directory, tmp_path, monkeypatch, completed_pair_count
):
    savez, calls = np.savez, []

    def interrupt_write(file, **arrays):
        calls.append(1)
        if len(calls) == completed_pair_count + 1:
            file.write(b"half a file")
            raise KeyboardInterrupt
        savez(file, **arrays)

    monkeypatch.setattr(np, "savez", interrupt_write)
    assert run_predict(recording, "--out", tmp_path, *EXPORT_OPTIONS).exit_code != 0
    assert sum(FlowResult.load(path).known for path in (tmp_path / "npz").iterdir()) == completed_pair_count
    # A power failure leaves a temporary file and a truncated journal line.
    (tmp_path / "npz/.0123456789abcdef.partial").write_bytes(b"half a file")
    with (tmp_path / "scans.jsonl").open("a") as journal:
        journal.write('{"name": "sca')
    assert run_predict(recording, "--out", tmp_path, *EXPORT_OPTIONS).exit_code == 0
    assert len(calls) == 4
    assert read_outputs(tmp_path) == read_outputs(output_directory)


def test_invalid_scan_is_reported_and_skipped_until_repaired(directory_copies, recording, output_directory, tmp_path):
    directory, result_directory = directory_copies[0], tmp_path / "new"
    (directory / "scan_10.npy").write_bytes((recording / "scan_10.npy").read_bytes()[:5000])
    for _ in range(2):  # A resumed run reports the problem again.
        outcome = run_predict(directory, "--out", result_directory, *EXPORT_OPTIONS)
        assert outcome.exit_code == 1
        assert "1 of 4 scans had a problem" in outcome.stderr
        assert "scan_10.npy is damaged, truncated" in outcome.stderr
    journal = list(map(json.loads, (result_directory / "scans.jsonl").read_text().splitlines()))
    assert [record["skipped"] for record in journal] == [False, False, True, False]
    assert [round(pair.result.dt, 3) for pair in open_results(result_directory)] == [0.1, 0.2]
    np.testing.assert_allclose(
        *(np.loadtxt(directory / "poses_kitti.txt") for directory in (result_directory, output_directory)), atol=0.03
    )

    shutil.copy(recording / "scan_10.npy", directory)
    assert run_predict(directory, "--out", result_directory, *EXPORT_OPTIONS).exit_code == 0
    assert read_outputs(result_directory) == read_outputs(output_directory)


def test_non_overlapping_scan_gets_unknown_flow(directory_copies, small_config, tmp_path):
    np.save(directory_copies[0] / "scan_11.npy", simulate_scan(4, small_config).points)
    outcome = run_predict(directory_copies[0], "--out", tmp_path / "new")
    assert outcome.exit_code == 1
    assert "scan_11.npy do not overlap" in outcome.stderr
    assert [pair.result.known for pair in open_results(tmp_path / "new")] == [True, True, False]
    assert not np.fromfile(tmp_path / "new/labels/scan_11.label", "<u4").any()


def test_results_of_other_settings_require_overwrite(directory_copies, output_directory):
    directory, result_directory = directory_copies
    (result_directory / "notes.txt").write_text("mine")
    original_outputs = read_outputs(result_directory)
    for options in (("--dt", 0.2), ("--weights", "sim"), ("--axes", "rfu")):
        assert "add --overwrite" in run_predict(directory, "--out", result_directory, *options).stderr
    assert read_outputs(result_directory) == original_outputs
    assert (
        run_predict(
            directory / "scan_9.npy", directory / "scan_10.npy", "--out", result_directory, "--overwrite"
        ).exit_code
        == 0
    )
    remaining_names = {
        Path(name).name for name in read_outputs(result_directory) if name.startswith(("npz", "ply", "flow", "notes"))
    }
    assert remaining_names == {"scan_9.npz", "notes.txt"}


def test_predict_does_not_replace_untracked_files(directory_copies, tmp_path):
    directory, labels = directory_copies[0], tmp_path / "sequence/labels/scan_9.label"
    labels.parent.mkdir(parents=True)
    labels.write_bytes(b"true")
    assert "was not written by this command" in run_predict(directory, "--out", labels.parents[1], "--overwrite").stderr
    assert "would write into the input" in run_predict(directory, "--out", directory, "--overwrite").stderr
    np.savez(tmp_path / "mine.npz", flow=[1])
    pair = directory / "scan_8.npy", directory / "scan_9.npy"
    assert "not an unmodified output" in run_predict(*pair, "--out", tmp_path / "mine.npz").stderr
    assert (labels.read_bytes(), np.load(tmp_path / "mine.npz")["flow"]) == (b"true", [1])
    (tmp_path / "temporary.npz").touch()
    assert run_predict(*pair, "--out", tmp_path / "temporary.npz").exit_code == 0


def test_predict_rejects_directory_of_newer_format(directory_copies):
    directory, result_directory = directory_copies
    manifest = json.loads((result_directory / "run.json").read_text())
    assert manifest["format_version"] == 1
    (result_directory / "run.json").write_text(json.dumps(manifest | {"format_version": 2, "new": 0}))
    original_outputs = read_outputs(result_directory)
    assert "upgrade mink-flow" in run_predict(directory, "--out", result_directory, "--overwrite").stderr
    assert read_outputs(result_directory) == original_outputs


def test_result_of_release_0_1_0_loads_every_field():
    path = Path(__file__).parents[1] / "fixtures/0.1.0/result.npz"  # Computed from a few simulated points.
    saved, result = np.load(path), FlowResult.load(path)
    for name in set(saved) - {"objects", "format_version"}:
        np.testing.assert_array_equal(getattr(result, name), saved[name])
    for name in saved["objects"].dtype.names:
        np.testing.assert_array_equal(
            [getattr(rigid_object, name) for rigid_object in result.objects], saved["objects"][name]
        )
    assert result.known
    assert any(rigid_object.dynamic for rigid_object in result.objects)
