"""The output directory of a training run: its resolved configuration, checkpoint, exported weights and logs."""

import io
import pickle
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from itertools import count
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NotRequired, Self, TypedDict

import torch

from mink_core.config.loading import find_differences
from mink_core.errors import InputError
from mink_core.io.atomic import PARTIAL_SUFFIX, atomic_write, remove_temporary_files
from mink_core.io.format_version import check_format_version
from mink_core.io.locking import LOCK_FILE, lock_directory
from mink_core.io.weights import read_weights_checksum
from mink_core.training.config import load_config, save_config
from mink_core.training.settings import KEYS_CHANGEABLE_ON_RESUME, RunConfig

CHECKPOINT_VERSION = 1


class Checkpoint(TypedDict):
    steps_done: int
    world_size: int
    model: dict[str, Any]
    optimizers: list[dict[str, Any]]
    used_time_fraction: NotRequired[float]
    """Of `train.max_seconds`. Absent before 0.3.0."""


@dataclass(frozen=True)
class RunDirectory:
    path: Path

    @property
    def config_file(self) -> Path:
        return self.path / "config.yaml"

    @property
    def checkpoint_file(self) -> Path:
        return self.path / "checkpoint.pt"

    @property
    def weights_file(self) -> Path:
        return self.path / "weights.safetensors"

    @classmethod
    @contextmanager
    def create(cls, config: RunConfig, name: str) -> Iterator[Self]:
        """Create the first unused directory of NAME-001, NAME-002 and so on, and hold its lock during the block."""
        config.train.runs_folder.mkdir(parents=True, exist_ok=True)
        for number in count(1):
            run = cls(config.train.runs_folder / f"{name}-{number:03d}")
            with suppress(FileExistsError):  # mkdir is atomic, so concurrent runs get different numbers.
                run.path.mkdir()
                break
        with lock_directory(run.path):
            save_config(config, run.config_file)
            yield run

    @classmethod
    @contextmanager
    def reopen(cls, config: RunConfig, path: Path) -> Iterator[Self]:
        """Open an existing run whose configuration is `config`, and hold its lock during the block."""
        run = cls(path)
        run._check_is_run_directory()  # Before locking, which would create the directory and a lock file.
        with lock_directory(path):
            if not run.config_file.is_file():
                save_config(config, run.config_file)
            run._check_config_unchanged(config)
            remove_temporary_files(path)
            yield run

    def back_up_modified_weights(self, export_weights: Callable[[Path], None]) -> Path | None:
        """Copy the weights file and return the copy's path, unless it is absent or `export_weights` reproduces it.

        A resumed run calls this before it replaces the file, which the user may have edited or replaced.
        """
        if not self.weights_file.is_file():
            return None
        with TemporaryDirectory() as directory, suppress(InputError):
            export_weights(expected_file := Path(directory) / self.weights_file.name)
            if read_weights_checksum(self.weights_file) == read_weights_checksum(expected_file):
                return None
        content = self.weights_file.read_bytes()
        backup_file = self.weights_file.with_stem(f"weights-backup-{zlib.crc32(content):08x}")
        if not backup_file.exists():
            with atomic_write(backup_file) as file:
                file.write(content)
        return backup_file

    def save_checkpoint(self, checkpoint: Checkpoint) -> None:
        content = io.BytesIO()  # torch.save on a file reports a full disk as an internal error, not as OSError.
        torch.save({"format_version": CHECKPOINT_VERSION, **checkpoint}, content)
        with atomic_write(self.checkpoint_file) as file:
            file.write(content.getbuffer())

    def load_checkpoint(self) -> Checkpoint | None:
        """Return the checkpoint, or None if there is none. `weights_only=True` keeps the file from running code."""
        path = self.checkpoint_file
        if not path.exists():
            return None
        try:
            with zipfile.ZipFile(path) as archive:
                if archive.testzip():  # torch.load does not verify the archive's checksums.
                    raise zipfile.BadZipFile
            content = torch.load(path, map_location="cpu", weights_only=True)
        except (zipfile.BadZipFile, pickle.UnpicklingError, RuntimeError) as error:
            raise InputError(f"{path} is damaged, or holds more than tensors and primitive values.") from error
        version = content.get("format_version") if isinstance(content, dict) else None
        check_format_version(path, version, CHECKPOINT_VERSION)
        return content

    def _check_is_run_directory(self) -> None:
        if not self.config_file.is_file():
            # A run that was killed before it wrote its configuration leaves only temporary files.
            temporary_files = {self.path / LOCK_FILE, *self.path.glob(f".*{PARTIAL_SUFFIX}")}
            if not (self.path.is_dir() and set(self.path.iterdir()) <= temporary_files):
                raise InputError(f"--resume {self.path} is not a run directory: there is no {self.config_file}.")
        elif self.weights_file.exists() and not (
            self.checkpoint_file.exists() or any(self.path.glob("events.out.tfevents.*"))
        ):
            raise InputError(
                f"--resume {self.path} has no {self.checkpoint_file.name} and no training log, so training would "
                f"restart at step 0 and replace {self.weights_file}. Omit --resume to start a new run."
            )

    def _check_config_unchanged(self, config: RunConfig) -> None:
        saved_config = load_config(type(config), self.config_file)
        changes = [
            f"{key} was {old} and is now {new}"
            for key, (old, new) in find_differences(saved_config.model_dump(), config.model_dump()).items()
            if key not in KEYS_CHANGEABLE_ON_RESUME
        ]
        if changes:
            raise InputError(f"{self.path} cannot resume with a changed configuration: {'; '.join(changes)}.")
