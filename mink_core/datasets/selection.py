"""Selection of parts of a data set: recordings by name, and every n-th pair of each recording."""

from collections import defaultdict
from collections.abc import Collection, Hashable, Iterable, Sequence
from itertools import count
from pathlib import Path
from textwrap import shorten
from typing import Annotated

from pydantic import AfterValidator, BeforeValidator, Field, ValidationInfo

from mink_core.datasets.dataset import LazySequence
from mink_core.errors import InputError
from mink_core.scan import ScanPair

_Name = Annotated[str, Field(min_length=1), BeforeValidator(str)]
Names = Annotated[tuple[_Name, ...], Field(min_length=1)] | None
"""The names of the sequences, logs, segments or scenes to use. None selects all."""


def _pad_single_digits(names: tuple[str, ...] | None, info: ValidationInfo) -> tuple[str, ...] | None:
    """Replace 8 by 08, as saved run configurations have it, unless `root` has a directory named 8."""
    if names is None or (root := info.data.get("root")) is None:
        return names
    return tuple(
        name.zfill(2)
        if name.isdecimal() and not ((root / name).is_dir() or (root / "sequences" / name).is_dir())
        else name
        for name in names
    )


DirectoryNames = Annotated[Names, AfterValidator(_pad_single_digits)]
"""`Names` of directories under a configuration's `root`."""


def select_names(available: Collection[str], requested: Sequence[str] | None, root: Path, noun: str) -> list[str]:
    """Return the `available` name for each `requested` name, without duplicates; all of them if `requested` is None.

    A number without an exact match selects the name with the same value, so 7 selects 07.
    `root` and `noun`, such as "sequence", are used in error messages.
    """
    if requested is None:
        return list(available)
    return list(dict.fromkeys(_match_name(available, name, root, noun) for name in requested))


def select_strided_indices(recording_ids: Iterable[Hashable], stride: int) -> list[int]:
    """Return the indices of items 0, `stride`, 2 * `stride`, ... of each recording, given each item's recording."""
    counters: dict[Hashable, count[int]] = defaultdict(count)
    return [index for index, recording_id in enumerate(recording_ids) if next(counters[recording_id]) % stride == 0]


def subsample_pairs(pairs: Sequence[ScanPair], stride: int) -> Sequence[ScanPair]:
    """Return pairs 0, `stride`, 2 * `stride`, ... of each recording.

    No pair of a reader's sequence is loaded. In any other sequence, such as a list, a pair's recording is the part of
    its name before the last slash, which is how the readers name pairs.
    """
    if stride == 1:
        return pairs
    if not isinstance(pairs, LazySequence):
        recording_ids: Sequence[Hashable] = [pair.name.rpartition("/")[0] for pair in pairs]
    elif pairs.recording_ids is None:
        return pairs[::stride]
    else:
        recording_ids = pairs.recording_ids
    indices = select_strided_indices(recording_ids, stride)
    return LazySequence(pairs.__getitem__, indices, [recording_ids[index] for index in indices])


def _match_name(available: Collection[str], requested: str, root: Path, noun: str) -> str:
    if requested in available:
        return requested
    matches = [name for name in available if requested.isdecimal() and name.isdecimal() and int(name) == int(requested)]
    if not matches:
        raise InputError(f"{root} contains no {noun} {requested}; it has {shorten(', '.join(available), 150)}.")
    if len(matches) > 1:
        raise InputError(f"In {root}, {noun} {requested} matches {' and '.join(matches)}; write the name in full.")
    return matches[0]
