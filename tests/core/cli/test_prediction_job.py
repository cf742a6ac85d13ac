"""PredictionJob with a model that writes text, so that every crash point can be tested."""

import itertools
import json
import os
import shutil
from pathlib import Path

import numpy as np
import pytest

from mink_core.cli.output_layout import OutputLayout, lock_output_directory
from mink_core.cli.prediction_job import PredictionJob
from mink_core.errors import InputError
from mink_core.io.input_options import InputOptions
from mink_core.io.locking import LOCK_FILE, lock_directory
from mink_core.io.series import open_series

LAYOUT = OutputLayout("test predict", "results/{}.txt", derived_templates=("summary.txt",))
OUT = Path("out")


@pytest.fixture(autouse=True)
def scan_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("scans").mkdir()
    for index in range(4):
        np.save(f"scans/{index}.npy", np.random.default_rng(index).uniform(-20, 20, (200, 3)))


def run_job(scan_count=3, overwrite=False, weights="a", directory=OUT):
    """Return the indices of the scans that were processed."""
    paths, processed_indices = [Path(f"scans/{index}.npy") for index in range(scan_count)], []
    series = open_series(paths, InputOptions(dt=0.1))

    def process_scan(scan_index, scan):
        processed_indices.append(scan_index)
        with job.write_result(series.names[scan_index]) as path:
            path.write_text(f"{weights} {scan_index}")

    with lock_output_directory(directory, LAYOUT, paths):
        job = PredictionJob(LAYOUT, series, paths, directory, overwrite)
        job.prepare({"weights": weights}, lambda path, _: path.stat().st_size > 0)
        job.process_scans(process_scan)
        with job.files.write_file("summary.txt") as path:
            path.write_text(f"{weights} {scan_count}")
        job.finish()
    job.require_complete()
    return processed_indices


def read_files(directory=OUT):
    paths = (path for path in directory.rglob("*") if path.is_file() and path.name != LOCK_FILE)
    return {path.relative_to(directory).as_posix(): path.read_bytes() for path in paths}


def crash_after(operation_count, monkeypatch):
    """Let `operation_count` renames, deletions and syncs succeed. Later ones fail, so that no cleanup runs."""
    counter = itertools.count()

    def wrap_operation(operation):
        def run_operation(*args, **kwargs):
            if LOCK_FILE not in str(args[0]) and next(counter) >= operation_count:
                raise KeyboardInterrupt
            return operation(*args, **kwargs)

        return run_operation

    monkeypatch.setattr(os, "fsync", wrap_operation(lambda _: None))
    for name in ("replace", "unlink"):
        monkeypatch.setattr(os, name, wrap_operation(getattr(os, name)))


@pytest.mark.parametrize("scenario", ["new", "appended", "appended_without_checksums", "overwritten"])
def test_run_resumes_after_crash_at_every_file_operation(monkeypatch, scenario):
    monkeypatch.setattr(os, "fsync", lambda _: None)
    run_job(directory=Path("expected"))
    for operation_count in itertools.count():
        shutil.rmtree(OUT, ignore_errors=True)
        if scenario != "new":
            run_job(*((4, False, "b") if scenario == "overwritten" else (2,)))
        if scenario == "appended_without_checksums":
            (OUT / "output_checksums.jsonl").unlink()
            (OUT / "summary.txt").unlink()
        try:
            with monkeypatch.context() as patch:
                crash_after(operation_count, patch)
                run_job(overwrite=scenario == "overwritten")
            break
        except KeyboardInterrupt:
            run_job(overwrite=b'"3"' in read_files().get("scans.jsonl", b""))
        files, expected_files = read_files(), read_files(Path("expected"))
        if scenario == "appended_without_checksums":
            del files["output_checksums.jsonl"], expected_files["output_checksums.jsonl"]
        assert files == expected_files, operation_count
    assert operation_count > 10


def test_rerun_processes_only_new_scans_and_missing_results():
    run_job()
    assert run_job() == []
    (OUT / "results/1.txt").unlink()
    assert run_job(4) == [1, 3]


@pytest.mark.parametrize("filename", ["results/1.txt", "summary.txt"])
@pytest.mark.parametrize("content", [b"", b"a 9"])
def test_modified_file_is_kept_and_reported_until_overwrite(filename, content):
    run_job()
    (OUT / filename).write_bytes(content)
    for scan_count in (3, 4, 4):
        with pytest.raises(InputError, match=f"modified.*{filename}.*--overwrite"):
            run_job(scan_count)
        assert (OUT / filename).read_bytes() == content
    assert (OUT / "results/3.txt").exists()
    run_job(4, overwrite=True)
    assert (OUT / filename).read_bytes() in (b"a 1", b"a 4")


def test_overwrite_deletes_only_unmodified_or_replaced_files():
    run_job(4)
    for filename in ("results/0.txt", "results/3.txt", "results/user.txt", "notes.txt"):
        (OUT / filename).write_text("user")
    with pytest.raises(InputError, match=r"2 was removed.*--overwrite"):
        run_job(2)
    run_job(2, overwrite=True)
    assert {name: content for name, content in read_files().items() if name.endswith(".txt")} == {
        **{"results/0.txt": b"a 0", "results/1.txt": b"a 1", "summary.txt": b"a 2"},
        **dict.fromkeys(["results/3.txt", "results/user.txt", "notes.txt"], b"user"),
    }
    assert run_job(2) == []


@pytest.mark.parametrize("overwrite", [False, True])
@pytest.mark.parametrize("kind", ["file", "directory", "dangling_symlink"])
def test_untracked_path_rejects_run_before_any_change(kind, overwrite):
    run_job()
    path = OUT / "results/3.txt"
    {"file": path.touch, "directory": path.mkdir, "dangling_symlink": lambda: path.symlink_to("absent")}[kind]()
    original_files = read_files()
    with pytest.raises(InputError, match=r"3\.txt was not written by this command"):
        run_job(4, overwrite)
    assert read_files() == original_files


def test_overwrite_replaces_symlink_and_keeps_its_target():
    run_job()
    (target := Path("user.txt").absolute()).write_text("user")
    (link := OUT / "results/0.txt").unlink()
    link.symlink_to(target)
    with pytest.raises(InputError, match="modified"):
        run_job()
    run_job(overwrite=True)
    assert (target.read_text(), link.read_text()) == ("user", "a 0")


def test_record_of_path_outside_directory_is_ignored():
    run_job()
    shutil.copy(OUT / "summary.txt", "summary.txt")
    checksum_file = OUT / "output_checksums.jsonl"
    checksum_file.write_text(checksum_file.read_text().replace("summary.txt", "../summary.txt"))
    run_job(overwrite=True)
    assert Path("summary.txt").exists()


@pytest.mark.parametrize("has_checksums", [True, False])
@pytest.mark.parametrize(
    ("filename", "content"),
    [
        *(("run.json", content) for content in (b"", b"{", b"[]", b"{}", b"\xff\0", b'{"format_version": 1}')),
        ("scans.jsonl", b'{"name": 3}\n'),
    ],
)
def test_damaged_manifest_names_overwrite_and_does_not_block_it(filename, content, has_checksums):
    run_job()
    expected_files = read_files()
    (OUT / filename).write_bytes(content)
    if not has_checksums:
        (OUT / "output_checksums.jsonl").unlink()
    with pytest.raises(InputError, match=f"{filename} is missing or damaged.*--overwrite"):
        run_job()
    assert run_job(overwrite=True) == [0, 1, 2]
    assert read_files() == expected_files


def test_package_version_does_not_block_resume():
    run_job()
    manifest = json.loads((OUT / "run.json").read_text())
    manifest["settings"]["version"] = "0.0.1"
    (OUT / "run.json").write_text(json.dumps(manifest))
    assert run_job(4) == [3]


def test_locked_directory_rejects_second_run():
    with lock_directory(OUT), pytest.raises(InputError, match="locked by another run"):
        run_job(overwrite=True)
    assert read_files() == {}
