"""The files that runs wrote in an output directory, with their checksums.

All writes and deletions of results go through `OutputFiles`. A checksum is recorded before its file is renamed to the
final path, so a process that is killed at any point leaves no unrecorded file.
"""

import hashlib
import itertools
import logging
import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from enum import Enum, auto
from pathlib import Path

from mink_core.cli.journal import append_record, read_journal, write_journal
from mink_core.io.atomic import reserve_temporary_path

CHECKSUM_FILE = "output_checksums.jsonl"

logger = logging.getLogger(__name__)


class FileStatus(Enum):
    MISSING = auto()
    INTACT = auto()
    """The file has the last recorded checksum."""
    OUTDATED = auto()
    """The file has an earlier recorded checksum: the process was killed before it replaced the file."""
    MODIFIED = auto()
    """The path is recorded, but its content has none of the recorded checksums."""
    UNVERIFIED = auto()
    """The path is recorded without a checksum, as for the output of release 0.2.0."""
    UNTRACKED = auto()
    """No run wrote the file."""


_REPLACEABLE_STATUSES = (FileStatus.MISSING, FileStatus.INTACT, FileStatus.OUTDATED)


@dataclass
class FileRecord:
    path: str
    sha256: str | None

    def __post_init__(self) -> None:
        if not is_inside_directory(self.path):
            raise ValueError(f"path={self.path!r} is outside the output directory.")


class OutputFiles:
    """Paths are relative to `directory`. The caller holds the directory's lock, and calls `save` before any write."""

    def __init__(self, directory: Path) -> None:
        self.directory = directory
        self.written_paths: set[str] = set()
        """The paths that this run wrote, or found to have the new content already."""
        self.conflicts: dict[str, FileStatus] = {}
        """The paths at which this run kept a file that is not its result."""
        records, invalid_line_count = read_journal(directory / CHECKSUM_FILE, FileRecord)
        self.has_valid_journal = (directory / CHECKSUM_FILE).exists() and not invalid_line_count
        self._checksums: dict[str, list[str | None]] = {}
        for record in records:
            if self.is_present(record.path):
                self._checksums.setdefault(record.path, []).append(record.sha256)

    @property
    def recorded_paths(self) -> set[str]:
        return set(self._checksums)

    @property
    def unverified_paths(self) -> set[str]:
        return {path for path, checksums in self._checksums.items() if checksums[-1] is None}

    def is_present(self, path: str) -> bool:
        """Return whether anything is at `path`, including a dangling symlink."""
        return os.path.lexists(self.directory / path)

    def get_status(self, path: str) -> FileStatus:
        if not self.is_present(path):
            return FileStatus.MISSING
        if path not in self._checksums or (self.directory / path).is_dir():
            return FileStatus.UNTRACKED
        *earlier_checksums, last_checksum = self._checksums[path]
        if last_checksum is None:
            return FileStatus.UNVERIFIED
        if (checksum := self._compute_checksum(path)) == last_checksum:
            return FileStatus.INTACT
        return FileStatus.OUTDATED if checksum and checksum in earlier_checksums else FileStatus.MODIFIED

    def add_unverified(self, paths: Iterable[str]) -> None:
        """Record the existing files among `paths` as the output of a run that stored no checksums."""
        for path in paths:
            if is_inside_directory(path) and self.is_present(path):
                self._checksums.setdefault(path, [None])

    def save(self) -> None:
        """Rewrite CHECKSUM_FILE in sorted order, without the records of missing files or a truncated last line."""
        records = (FileRecord(path, value) for path, values in sorted(self._checksums.items()) for value in values)
        write_journal(self.directory / CHECKSUM_FILE, records)

    @contextmanager
    def write_file(self, path: str, back_up_unverified: bool = False) -> Iterator[Path]:
        """Yield a temporary path to write, then record that file and rename it to `path`.

        Content that no run is known to have written stays at `path`, which is added to `conflicts`. With
        `back_up_unverified`, an UNVERIFIED file is instead renamed to a backup.
        """
        with reserve_temporary_path(self.directory / path) as temporary_path:
            yield temporary_path
            checksum = compute_file_digest(temporary_path)
            if not self._record_if_equal(path, checksum):
                status = self.get_status(path)
                if status is FileStatus.UNVERIFIED and back_up_unverified:
                    self._back_up_file(path)
                elif status not in _REPLACEABLE_STATUSES:
                    self.conflicts[path] = status
                    if status is FileStatus.UNVERIFIED:
                        self._record_checksum(path, checksum)  # Later runs then find the file MODIFIED.
                    return
                self._record_checksum(path, checksum)
                temporary_path.replace(self.directory / path)
            self.written_paths.add(path)

    @contextmanager
    def verify_file(self, path: str) -> Iterator[Path]:
        """Yield a temporary path to write. If the file at `path` has the same content, record its checksum."""
        with reserve_temporary_path(self.directory / path) as temporary_path:
            yield temporary_path
            self._record_if_equal(path, compute_file_digest(temporary_path))

    def remove_file(self, path: str) -> None:
        """Delete a recorded file and its record. For a symlink, this deletes the link and not its target."""
        (self.directory / path).unlink(missing_ok=True)
        self.remove_record(path)

    def remove_record(self, path: str) -> None:
        del self._checksums[path]

    def _record_checksum(self, path: str, checksum: str) -> None:
        if self._checksums.get(path, [None])[-1] != checksum:
            append_record(self.directory / CHECKSUM_FILE, FileRecord(path, checksum))
        self._checksums[path] = [checksum]

    def _record_if_equal(self, path: str, checksum: str) -> bool:
        if path not in self._checksums or self._compute_checksum(path) != checksum:
            return False
        self._record_checksum(path, checksum)
        return True

    def _compute_checksum(self, path: str) -> str | None:
        file = self.directory / path
        return compute_file_digest(file) if file.is_file() else None

    def _back_up_file(self, path: str) -> None:
        candidates = (f"{path}.{number}.bak" for number in itertools.count(1))
        backup_path = next(itertools.filterfalse(self.is_present, candidates))
        (self.directory / path).rename(self.directory / backup_path)
        logger.warning(f"{self.directory / path} had no checksum and was recomputed. Its backup is {backup_path}.")


def is_inside_directory(path: str) -> bool:
    return not Path(path).is_absolute() and ".." not in Path(path).parts


def compute_file_digest(path: Path) -> str:
    """Compute the SHA-256 of a file, in hexadecimal."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
