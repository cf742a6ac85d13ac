"""The meaning of a pose file's columns, from the names in its header or in `--pose-columns`."""

import re
from collections import defaultdict
from dataclasses import dataclass

from mink_core.io.column_names import METERS_PER_UNIT, TICKS_PER_SECOND, parse_column_name

_AXIS_SYNONYMS = {
    **dict.fromkeys(("east", "easting"), "x"),
    **dict.fromkeys(("north", "northing"), "y"),
    **dict.fromkeys(("up", "height", "elevation", "altitude"), "z"),
}
# The patterns match a normalized name without its component letter, in order of precedence.
_QUATERNION_PATTERNS = ("q", r"q.*|[or]|.*(q|quat|ori|rot|att).*")
_POSITION_PATTERNS = ("", "t", "p", "pos|position", r"p.*|.*(pos|trans|loc).*")
_TIME_PATTERNS = (".*headerstamp", "timestamp", "time", "t", "stamp", "ts", ".*(time|stamp).*")
_INDEX_NAME = re.compile(r"|i|n|k|no|nr|unnamed0|.*(index|idx|id|frame|scan|seq|num|number|count|counter|step|node)")
_TUM_COMPONENTS = list("xyzxyzw")
_TUM_COLUMN_COUNT = 8


@dataclass(frozen=True)
class PoseColumns:
    """Column indices of the parts of a pose."""

    position: list[int]
    """x, y, z."""
    rotation: list[int]
    """A quaternion as x, y, z, w, or the nine entries of a matrix in row-major order."""
    time: list[int]
    """Empty, one column, or whole seconds and nanoseconds."""


def find_pose_columns(names: list[str]) -> PoseColumns | None:
    """Identify the columns of one pose per row. Return None if a part is missing or has several candidates."""
    bases = [parse_column_name(name, METERS_PER_UNIT)[0] for name in names]
    components = [_split_component(_AXIS_SYNONYMS.get(base, base)) for base in bases]
    vectors: dict[str, dict[str, int]] = defaultdict(dict)
    for index, (vector_name, component) in enumerate(components):
        vectors[vector_name].setdefault(component, index)

    quaternions = {name: [parts[key] for key in "xyzw"] for name, parts in vectors.items() if {*"xyzw"} <= {*parts}}
    triples = {name: [parts[key] for key in "xyz"] for name, parts in vectors.items() if {*"xyz"} == {*parts}}
    rotation = _select_unique(quaternions, _QUATERNION_PATTERNS) or _find_matrix_columns(bases)
    # With at most an index and a time besides the pose, the only triple is the position whatever its name.
    has_only_pose = len(names) <= len(rotation or []) + 5
    position = _select_unique(triples, (*_POSITION_PATTERNS, ".*") if has_only_pose else _POSITION_PATTERNS)
    if not (rotation and position):
        if [component for _, component in components[1:]] != _TUM_COMPONENTS:
            return None
        position, rotation = [1, 2, 3], [4, 5, 6, 7]
    other_names = {index: name for index, name in enumerate(names) if index not in position + rotation}
    time = find_time_columns(other_names)
    if time == [] and len(names) == _TUM_COLUMN_COUNT and 0 in other_names and not _INDEX_NAME.fullmatch(bases[0]):
        time = [0]
    return None if time is None else PoseColumns(position, rotation, time)


def find_time_columns(names: dict[int, str]) -> list[int] | None:
    """Return the index of the time column, or those of seconds and nanoseconds; [] for none, None if ambiguous."""
    groups: dict[str, dict[float | None, int]] = defaultdict(dict)
    for index, name in names.items():
        base, ticks_per_second = parse_column_name(name, TICKS_PER_SECOND)
        groups[base or ("time" if ticks_per_second else "")].setdefault(ticks_per_second, index)
    candidates = {
        base: [units[1.0], units[1e9]] if {1.0, 1e9} <= {*units} else [min(units.values())]
        for base, units in groups.items()
        if any(re.fullmatch(pattern, base) for pattern in _TIME_PATTERNS)
    }
    return _select_unique(candidates, _TIME_PATTERNS) if candidates else []


def count_pose_names(names: list[str]) -> int:
    """Count the names that denote a component of a pose, to tell a header from prose."""
    pattern = r"(|[tpqro]|pos|position|quat|rot|ori|orientation)[xyzw]|q[0-4ijkr]|roll|pitch|yaw|lat(itude)?|lon.*"
    return sum(bool(re.fullmatch(pattern, parse_column_name(name, METERS_PER_UNIT)[0])) for name in names)


def _split_component(base: str) -> tuple[str, str]:
    """Split `quatw` or `wquat` into `("quat", "w")`. The component is empty if the name has none."""
    if base.endswith(tuple("xyzw")):
        return base[:-1], base[-1]
    return (base[1:], base[0]) if base.startswith(tuple("xyzw")) else (f"{base}:", "")


def _select_unique(candidates: dict[str, list[int]], patterns: tuple[str, ...]) -> list[int] | None:
    """Return the only candidate that matches the first pattern with a match."""
    for pattern in patterns:
        if matches := [indices for name, indices in candidates.items() if re.fullmatch(pattern, name)]:
            return matches[0] if len(matches) == 1 else None
    return None


def _find_matrix_columns(bases: list[str]) -> list[int] | None:
    for digits in ("012", "123"):
        entries = [f"r{row}{column}" for row in digits for column in digits]
        if set(entries) <= set(bases):
            return [bases.index(entry) for entry in entries]
    return None
