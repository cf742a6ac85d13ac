from pathlib import Path

import pytest
import torch

from mink_core.errors import InputError
from mink_core.io.weights import save_weights
from mink_core.training.config import save_config
from mink_core.training.loop import train

RUN = Path("runs/run-001")


def read_files(directory):
    return {path: path.is_file() and path.read_bytes() for path in Path(directory).rglob("*")}


def run_until_interrupt(toy, step):
    with pytest.raises(KeyboardInterrupt):
        train(toy.make_interrupted_task(step), toy.make_config())


@pytest.mark.parametrize("is_resumed", [False, True])
def test_resume_rejects_directory_of_active_run_and_changes_no_file(toy, is_resumed):
    rejected_steps = []

    class ConcurrentlyResumedTask(toy.ToyTask):
        def step(self, optimizers, batch, step):
            if step == 6:
                (RUN / ".0123456789abcdef.partial").write_text("a write in progress")
                expected_files = read_files(RUN)
                with pytest.raises(InputError, match="runs/run-001 is locked"):
                    train(toy.ToyTask, self.config, resume=RUN)
                assert read_files(RUN) == expected_files
                rejected_steps.append(step)
            return super().step(optimizers, batch, step)

    if is_resumed:
        run_until_interrupt(toy, 5)
    train(ConcurrentlyResumedTask, toy.make_config(), resume=RUN if is_resumed else None)
    assert rejected_steps == [6]
    expected_weights = toy.read_weights(train(toy.ToyTask, toy.make_config()).run.path)
    torch.testing.assert_close(toy.read_weights(RUN), expected_weights, rtol=0, atol=0)


def test_new_run_skips_existing_directories_and_files(toy):
    RUN.mkdir(parents=True)
    Path("runs/run-002").write_text("notes")
    assert train(toy.ToyTask, toy.make_config()).run.path == Path("runs/run-003")
    assert (list(RUN.iterdir()), Path("runs/run-002").read_text()) == ([], "notes")


@pytest.mark.parametrize("path", ["runs", "absent", "runs/run-001", "runs/run-001/notes.txt"])
def test_resume_rejects_other_paths_and_changes_no_file(toy, path):
    RUN.mkdir(parents=True)
    (RUN / "notes.txt").write_text("notes")
    expected_files = read_files(".")
    with pytest.raises(InputError, match="is not a run directory"):
        train(toy.ToyTask, toy.make_config(), resume=Path(path))
    assert read_files(".") == expected_files


def test_resume_rejects_user_directory_with_config_and_weights(toy):
    save_config(toy.make_config(), Path("project/config.yaml"))
    save_weights("project/weights.safetensors", toy.ToyNetwork().state_dict(), {}, "toy")
    expected_files = read_files(".")
    with pytest.raises(InputError, match=r"no checkpoint\.pt .* Omit --resume"):
        train(toy.ToyTask, toy.make_config(), resume=Path("project"))
    assert read_files(".") == expected_files


def test_resume_keeps_user_files_in_run_directory(toy):
    run_until_interrupt(toy, 5)
    user_files = [RUN / name for name in (".notes.partial", "best.safetensors", "checkpoint-4.pt")]
    for path in user_files:
        path.write_text("user data")
    with (RUN / "config.yaml").open("a") as file:
        file.write("# user data")
    train(toy.ToyTask, toy.make_config(), resume=RUN)
    assert all(path.read_text().endswith("user data") for path in [*user_files, RUN / "config.yaml"])


@pytest.mark.parametrize(
    "modify_run",
    [
        lambda: save_weights(RUN / "weights.safetensors", {"edited": torch.ones(1)}, {}, "toy"),
        lambda: (RUN / "weights.safetensors").write_text("another format"),
        lambda: (RUN / "checkpoint.pt").unlink(),
    ],
    ids=["edited_weights", "foreign_file", "deleted_checkpoint"],
)
def test_resume_backs_up_weights_that_checkpoint_does_not_reproduce(toy, capsys, modify_run):
    run_until_interrupt(toy, 5)
    modify_run()
    expected_content = (RUN / "weights.safetensors").read_bytes()
    train(toy.ToyTask, toy.make_config(), resume=RUN)
    (backup_file,) = RUN.glob("weights-backup-*.safetensors")
    assert backup_file.read_bytes() == expected_content
    assert f"copied it to {backup_file}" in capsys.readouterr().out
