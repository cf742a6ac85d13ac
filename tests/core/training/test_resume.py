import signal
import subprocess
import sys
from pathlib import Path

import pytest
import torch

from mink_core.errors import InputError
from mink_core.training.loop import train

RUN = Path("runs/run-001")


def assert_resumes_exactly(toy, config):
    resumed = train(toy.ToyTask, config, resume=RUN)
    uninterrupted = train(toy.ToyTask, config)
    assert resumed.run.path == RUN != uninterrupted.run.path
    assert resumed.scores == uninterrupted.scores
    torch.testing.assert_close(toy.read_weights(RUN), toy.read_weights(uninterrupted.run.path), rtol=0, atol=0)


@pytest.mark.parametrize("accumulation_steps", [1, 3])
@pytest.mark.parametrize("reuse", ["null", "5", "100"])
@pytest.mark.parametrize("step", [2, 4, 11])
def test_resume_after_interrupt_gives_identical_weights(toy, step, reuse, accumulation_steps):
    config = toy.make_config(
        f"train.reuse={reuse}", f"train.accumulation_steps={accumulation_steps}", "faults={3: nan_loss}"
    )
    with pytest.raises(KeyboardInterrupt):
        train(toy.make_interrupted_task(step), config)
    assert_resumes_exactly(toy, config)
    assert not list(RUN.glob("weights-backup-*"))


def test_resume_after_sigkill_during_checkpoint_finds_no_stale_lock(toy):
    killed = subprocess.run([sys.executable, toy.__file__, "kill"], capture_output=True, check=False)
    assert killed.returncode == -signal.SIGKILL, killed.stderr
    assert list(RUN.glob(".*.partial"))
    assert_resumes_exactly(toy, toy.make_config())
    assert not list(RUN.glob(".*.partial"))


def test_resume_after_kill_before_config_was_written(toy):
    RUN.mkdir(parents=True)
    (RUN / ".mink.lock").touch()
    (RUN / ".0123456789abcdef.partial").touch()
    assert_resumes_exactly(toy, toy.make_config())


def test_resume_of_finished_run_changes_no_weights(toy):
    train(toy.ToyTask, toy.make_config())
    assert_resumes_exactly(toy, toy.make_config("train.log_every=3", "train.checkpoint_every=5"))


def test_resume_rejects_changed_config_and_names_keys(toy):
    train(toy.ToyTask, toy.make_config())
    with pytest.raises(InputError, match=r"train.steps was 12 and is now 13; validation_samples was 5 and is now 1\."):
        train(toy.ToyTask, toy.make_config("train.steps=13", "validation_samples=1"), resume=RUN)
    with pytest.raises(InputError, match=r"train.accumulation_steps was 1 and is now 2\."):
        train(toy.ToyTask, toy.make_config("train.accumulation_steps=2"), resume=RUN)


class CreatesDirectoryWhenUnpickled:
    def __reduce__(self):
        return Path.mkdir, (Path("unpickled"),)


def reverse_weight_bytes(path):
    weight_bytes = torch.load(path)["model"]["objects.weight"].numpy().tobytes()
    path.write_bytes(path.read_bytes().replace(weight_bytes, weight_bytes[::-1]))


@pytest.mark.parametrize(
    ("corrupt_file", "message"),
    [
        (lambda path: path.write_bytes(path.read_bytes()[:999]), "damaged"),
        (reverse_weight_bytes, "damaged"),
        (
            lambda path: torch.save({"format_version": 1, "model": CreatesDirectoryWhenUnpickled()}, path),
            "more than tensors",
        ),
        (lambda path: torch.save(torch.load(path) | {"format_version": 2}, path), "format version 2"),
        (lambda path: torch.save([1], path), "no format version"),
        (lambda path: torch.save(torch.load(path) | {"world_size": 2}, path), "processes: it was 2 and is now 1"),
        (lambda path: torch.save(torch.load(path) | {"model": {}}, path), "does not fit"),
    ],
)
def test_resume_rejects_invalid_checkpoint_without_running_its_code(toy, corrupt_file, message):
    config = toy.make_config("train.steps=1")
    corrupt_file(train(toy.ToyTask, config).run.checkpoint_file)
    with pytest.raises(InputError, match=message):
        train(toy.ToyTask, config, resume=RUN)
    assert not Path("unpickled").exists()
