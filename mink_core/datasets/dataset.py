"""The lazy sequences that every reader returns, and the readers' directory checks."""

from collections.abc import Callable, Collection, Hashable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, TypeVar, overload

from pydantic import AfterValidator

from mink_core.errors import InputError
from mink_core.io.listing import sort_naturally
from mink_core.scan import Scan, ScanPair

Sample = TypeVar("Sample")

UserPath = Annotated[Path, AfterValidator(Path.expanduser)]


class LazySequence(Sequence[Sample]):
    """A sequence whose item i is `load(keys[i])`, computed on each access. It can be pickled if `load` can.

    `recording_ids` identifies the recording of each item, so that items can be grouped without loading them.
    By default all items belong to one recording.
    """

    def __init__(
        self, load: Callable[[Any], Sample], keys: Sequence[Any], recording_ids: Sequence[Hashable] | None = None
    ) -> None:
        self._load, self._keys = load, keys
        self.recording_ids = recording_ids

    def __len__(self) -> int:
        return len(self._keys)

    def __iter__(self) -> Iterator[Sample]:
        # Sequence.__iter__ would treat an IndexError raised inside `load` as the end of the sequence.
        return map(self._load, self._keys)

    @overload
    def __getitem__(self, index: int) -> Sample: ...
    @overload
    def __getitem__(self, index: slice) -> "LazySequence[Sample]": ...
    def __getitem__(self, index: int | slice) -> "Sample | LazySequence[Sample]":
        if isinstance(index, slice):
            return LazySequence(self._load, self._keys[index], self.recording_ids and self.recording_ids[index])
        return self._load(self._keys[index])


@dataclass(frozen=True)
class Dataset:
    scans: Sequence[Scan]
    pairs: Sequence[ScanPair]
    """Empty if the data set has no consecutive scans."""


def require_directory(path: Path) -> Path:
    """Return `path`, or raise InputError if it is not a directory."""
    if not path.is_dir():
        raise InputError(f"{path} is not a directory." if path.exists() else f"The directory {path} does not exist.")
    return path


def list_files(directory: Path, suffixes: Collection[str], *, recursive: bool = False) -> list[Path]:
    """Return the non-hidden files with one of `suffixes`, in natural order. Raise InputError if there are none."""
    entries = require_directory(directory).glob("**/*" if recursive else "*")
    paths = [path for path in entries if path.suffix.lower() in suffixes and not path.name.startswith(".")]
    if not paths:
        raise InputError(f"{directory} contains no {' or '.join(suffixes)} files.")
    return sort_naturally(paths)


def parse_frame_number(path: Path) -> int:
    if not path.stem.isdecimal():
        raise InputError(f"The name of {path} must be a frame number, as in the data set's download.")
    return int(path.stem)
