"""Atomic file replacement: a crash leaves the old content or the new content, never a partial file."""

import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

PARTIAL_SUFFIX = ".partial"
"""The suffix of a temporary file. Only a killed process leaves one behind."""
_TOKEN_BYTES = 8


@contextmanager
def atomic_write(path: str | Path, durable: bool = True) -> Iterator[BinaryIO]:
    """Yield a binary file that replaces `path` if the block raises nothing. Parent directories are created.

    Without `durable`, the call does not wait for the disk, so a power failure can truncate the file.
    """
    with reserve_temporary_path(Path(path)) as temporary_path:
        with temporary_path.open("xb") as file:
            yield file
            if durable:
                file.flush()
                os.fsync(file.fileno())
        temporary_path.replace(path)


@contextmanager
def reserve_temporary_path(destination: Path) -> Iterator[Path]:
    """Yield an unused path in the directory of `destination`, and delete any file that remains there afterward.

    An OSError about the temporary path is raised with the filename of `destination`.
    """
    destination.parent.mkdir(parents=True, exist_ok=True)
    # The tempfile module would create the file with mode 0600 instead of applying the umask.
    temporary_path = destination.parent / f".{secrets.token_hex(_TOKEN_BYTES)}{PARTIAL_SUFFIX}"
    try:
        yield temporary_path
    except OSError as error:
        if error.errno and error.filename in (None, str(temporary_path)):
            raise OSError(error.errno, error.strerror, str(destination)) from error
        raise
    finally:
        temporary_path.unlink(missing_ok=True)


def remove_temporary_files(directory: Path) -> None:
    """Delete the temporary files that a killed process left in `directory`. The caller must hold its lock."""
    for path in directory.glob(f".{'[0-9a-f]' * 2 * _TOKEN_BYTES}{PARTIAL_SUFFIX}"):
        path.unlink()
