"""Reruns of `predict` into existing output, including the directories that release 0.2.0 wrote."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from typer.testing import CliRunner

import mink_flow.cli.main
import mink_seg.cli.main
from mink_core.cli.output_files import compute_file_digest
from mink_flow.model.network import FlowNetwork
from mink_flow.saved import open_results
from mink_seg.models.semantic import SemanticNetwork

FIXTURE_DIRECTORY = Path(__file__).parents[1] / "fixtures/0.2.0"
SCAN_PATHS = sorted((FIXTURE_DIRECTORY / "predict_scans").iterdir())
"""Four simulated scans of 600 points. The finished runs have three of them. The interrupted runs have all four, and
stopped between writing the third scan's result and recording it."""
APPS = {"flow": mink_flow.cli.main.app, "seg": mink_seg.cli.main.app}
OUT = Path("out")


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def run_predict(command, scan_count, *options, out=OUT):
    arguments = *SCAN_PATHS[:scan_count], "--out", out, "--no-checks", "--device", "cpu", "--engine", "builtin"
    return CliRunner().invoke(APPS[command], ["predict", *map(str, arguments), *options], catch_exceptions=False)


def copy_fixture(command, state):
    """Copy a directory of release 0.2.0 to OUT, with the digest of the weights that are shipped now."""
    shutil.copytree(FIXTURE_DIRECTORY / f"predict_{command}_{state}", OUT)
    manifest = json.loads((OUT / "run.json").read_text())
    weights_path = (FlowNetwork.resolve_weights_path if command == "flow" else SemanticNetwork.resolve_weights_path)(
        "default"
    )
    manifest["settings"]["weights"] = compute_file_digest(weights_path)
    (OUT / "run.json").write_text(json.dumps(manifest))


def list_stems(pattern):
    return sorted(int(path.stem) for path in OUT.glob(pattern))


@pytest.mark.parametrize(("state", "pair_count"), [("finished", 2), ("interrupted", 1)])
def test_directory_of_release_0_2_0_opens_and_renders(state, pair_count):
    directory = FIXTURE_DIRECTORY / f"predict_flow_{state}"
    pairs = open_results(directory)
    assert len(pairs) == pair_count
    for index, pair in enumerate(pairs):
        np.testing.assert_array_equal(pair.source, np.load(SCAN_PATHS[index]))
        np.testing.assert_array_equal(pair.target, np.load(SCAN_PATHS[index + 1]))
        np.testing.assert_array_equal(pair.result.flow, np.load(directory / f"npz/{pair.name}.npz")["flow"])
    assert CliRunner().invoke(APPS["flow"], ["view", str(directory), "--save", "a.png"]).exit_code == 0


@pytest.mark.parametrize(("command", "first_result"), [("flow", "npz/000000.npz"), ("seg", "labels/000000.label")])
@pytest.mark.parametrize(("state", "scan_count"), [("finished", 3), ("finished", 4), ("interrupted", 4)])
def test_directory_of_release_0_2_0_resumes(command, first_result, state, scan_count):
    copy_fixture(command, state)
    inode = (OUT / first_result).stat().st_ino
    for _ in range(2):
        outcome = run_predict(command, scan_count)
        assert outcome.exit_code == 0, outcome.stderr
    assert (OUT / first_result).stat().st_ino == inode
    assert list_stems("labels/*") == list(range(scan_count))
    if command == "flow":
        assert len(open_results(OUT)) + 1 == len(np.loadtxt(OUT / "poses_tum.txt")) == scan_count


@pytest.mark.parametrize("scan_count", [3, 4])
@pytest.mark.parametrize(
    ("command", "filename"),
    [
        *(("flow", filename) for filename in ("labels/000002.label", "objects.csv", "npz/000001.npz")),
        ("seg", "labels/000001.label"),
    ],
)
def test_edit_in_directory_of_release_0_2_0_is_kept_until_overwrite(command, filename, scan_count):
    copy_fixture(command, "finished")
    (OUT / filename).write_bytes(b"user")
    for _ in range(2):
        outcome = run_predict(command, scan_count)
        assert (outcome.exit_code, (OUT / filename).read_bytes()) == (1, b"user")
        assert filename in outcome.stderr
        assert "--overwrite" in outcome.stderr
    assert run_predict(command, scan_count, "--overwrite").exit_code == 0
    assert (OUT / filename).read_bytes() != b"user"


def test_relabeled_points_of_release_0_2_0_survive_recomputing_earlier_scan():
    copy_fixture("seg", "finished")
    (OUT / "labels/000000.label").unlink()
    np.full(600, 10, "<u4").tofile(OUT / "labels/000001.label")
    run_predict("seg", 4)
    assert list_stems("labels/*") == [0, 1, 2, 3]
    assert set(np.fromfile(OUT / "labels/000001.label", "<u4")) == {10}


def test_unrecorded_result_of_release_0_2_0_is_backed_up_when_it_differs():
    copy_fixture("flow", "interrupted")
    (OUT / "npz/000001.npz").write_bytes(b"user")
    assert run_predict("flow", 4).exit_code == 0
    assert (OUT / "npz/000001.npz.1.bak").read_bytes() == b"user"


def test_overwrite_in_directory_of_release_0_2_0_deletes_only_its_files():
    copy_fixture("flow", "finished")
    for filename in ("flow.mcap", "labels/000009.label"):
        (OUT / filename).write_bytes(b"user")
    assert run_predict("flow", 2, "--overwrite").exit_code == 0
    assert (list_stems("npz/*"), list_stems("ply/*"), list_stems("labels/*")) == ([0], [], [0, 1, 9])
    assert (OUT / "flow.mcap").read_bytes() == b"user"


def test_appended_scans_update_earlier_exports_and_keep_user_files():
    assert run_predict("flow", 2, "--export", "ply").exit_code == 0
    (OUT / "flow.mcap").write_bytes(b"user")
    assert run_predict("flow", 3).exit_code == 0
    assert list_stems("ply/*") == [0, 1]
    assert "flow.mcap was not written" in run_predict("flow", 3, "--export", "mcap").stderr
    assert (OUT / "flow.mcap").read_bytes() == b"user"


def test_changed_format_deletes_earlier_labels_only_with_overwrite():
    assert run_predict("seg", 2).exit_code == 0
    assert "other format" in run_predict("seg", 2, "--format", "ply").stderr
    assert list_stems("labels/*") == [0, 1]
    assert run_predict("seg", 2, "--format", "ply", "--overwrite").exit_code == 0
    assert (list_stems("labels/*"), list_stems("ply/*")) == ([], [0, 1])


@pytest.mark.parametrize(("command", "exit_code"), [("flow", 1), ("seg", 0)])
def test_changed_scan_times_block_resume_only_for_flow(command, exit_code):
    copy_fixture(command, "finished")
    assert run_predict(command, 4, "--dt", "0.2").exit_code == exit_code


def test_edited_pair_file_is_kept_until_overwrite():
    path = Path("flow.npz")
    assert run_predict("flow", 2, out=path).exit_code == 0
    assert run_predict("flow", 2, "--dt", "0.2", out=path).exit_code == 0
    np.savez(path, **dict(np.load(path)), note="user")
    assert "--overwrite" in run_predict("flow", 2, out=path).stderr
    assert np.load(path)["note"] == "user"
    assert run_predict("flow", 2, "--overwrite", out=path).exit_code == 0
    assert "note" not in np.load(path)
