"""Detection of several sensors among scan files, by their names."""

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from fnmatch import fnmatch
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

from mink_core.errors import InputError
from mink_core.io.listing import get_scan_stem
from mink_core.io.names import NUMBER, UNIX_STAMP, pad_fractions
from mink_core.io.timing import DATE, SequenceError

_MAX_SENSORS = 8
_TOKEN = re.compile("|".join(re.sub(r"\?P<\w+>", "?:", regex.pattern) for regex in (DATE, UNIX_STAMP, NUMBER)))
"""A timestamp that consists of several numbers, or one number."""


class _Name(NamedTuple):
    path: Path
    literals: tuple[str, ...]
    """The text before, between and after the tokens."""
    tokens: tuple[str, ...]


def select_sensor_files(files: Sequence[Path], pattern: str, label: str) -> list[Path]:
    """Return the files of the sensor `pattern`: a pattern that `require_single_sensor` lists, or any wildcard."""
    groups = _group_by_sensor(files)
    matching = [path for path in files if any(fnmatch(name, pattern) for name in (path.name, get_scan_stem(path)))]
    if not (selected := groups.get(pattern) or matching):
        hint = f"choose from {_quote_all(groups)}" if groups else f"the first file is {files[0].name}"
        raise InputError(f"No scan of {label} matches --sensor {pattern!r}; {hint}.")
    return selected


def require_single_sensor(files: Sequence[Path], label: str) -> None:
    """Raise SequenceError if the names form several sequences over the same frame numbers or times."""
    if groups := _group_by_sensor(files):
        raise SequenceError(
            f"{label} mixes the scans of {len(groups)} sensors or recordings, {_quote_all(groups)}; "
            f"select one with --sensor {next(iter(groups))!r}."
        )


def _group_by_sensor(files: Sequence[Path]) -> dict[str, list[Path]]:
    """Return the files for each sensor's wildcard pattern, or nothing for a single sensor."""
    stems = pad_fractions([get_scan_stem(path) for path in files])
    names = [
        _Name(path, tuple(_TOKEN.split(stem)[::2]), tuple(match[0] for match in _TOKEN.finditer(stem)))
        for path, stem in zip(files, stems, strict=True)
    ]
    columns = [set(column) for column in zip(*(name.tokens for name in names), strict=False)]
    # With few frames, the frame number also has few values. A sensor id has fewer, or is shorter.
    id_columns = sorted(
        (len(values), max(map(len, values)), index)
        for index, values in enumerate(columns)
        if 1 < len(values) <= _MAX_SENSORS and all(value.isdecimal() for value in values)
    )
    has_several_directories = len({path.parent for path in files}) > 1
    for id_column in (None, *(index for *_, index in id_columns)):
        groups = defaultdict(list)
        for name in names:
            pattern = _build_pattern(name, id_column)
            groups[str(name.path.parent / pattern) if has_several_directories else pattern].append(name)
        sequences = {pattern: group for pattern, group in groups.items() if len({name.tokens for name in group}) > 1}
        ranges = sorted(map(_compute_key_range, sequences.values()))
        if any(later[0] <= earlier[1] for earlier, later in pairwise(ranges)):
            return {pattern: [name.path for name in group] for pattern, group in sorted(sequences.items())}
    return {}


def _build_pattern(name: _Name, id_column: int | None) -> str:
    wildcards = [token if index == id_column else "*" for index, token in enumerate(name.tokens)]
    return "".join(literal + token for literal, token in zip(name.literals, [*wildcards, ""], strict=True)).lower()


def _compute_key_range(names: list[_Name]) -> tuple[list[float], list[float]]:
    """Return the lowest and highest sort key, from the tokens that vary among `names`."""
    varying = [column for column in zip(*(name.tokens for name in names), strict=True) if len(set(column)) > 1]
    keys = [list(map(float, NUMBER.findall(" ".join(tokens)))) for tokens in zip(*varying, strict=True)]
    return min(keys), max(keys)


def _quote_all(patterns: Iterable[str]) -> str:
    return " and ".join(map(repr, patterns))
