"""An exclusive lock on an output directory, so that two runs cannot mix their results."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from mink_core.errors import InputError

LOCK_FILE = ".mink.lock"
"""May remain in the directory after a run. Its presence means nothing: the kernel holds the lock."""


@contextmanager
def lock_directory(directory: str | Path) -> Iterator[None]:
    """Create `directory` and hold its lock during the block. The lock ends with the process, even on SIGKILL.

    Raises InputError without waiting if another run holds the lock.
    """
    directory = Path(directory)
    directory.mkdir(parents=True, exist_ok=True)
    lock = FileLock(directory / LOCK_FILE, timeout=0)
    try:
        lock.acquire()
    except Timeout:
        raise InputError(
            f"{directory} is locked by another run. Wait until that run ends, or use another output directory."
        ) from None
    try:
        yield
    finally:
        lock.release()
