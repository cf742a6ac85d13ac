"""Points as text: `.xyz`, `.csv`, `.pts` and similar files, and the data of ascii PCD and PLY files."""

from functools import partial
from itertools import islice
from pathlib import Path

import numpy as np

from mink_core.errors import InputError
from mink_core.io.formats.fields import AXES, build_scan_from_fields, find_fields, has_axes, require_xyz_fields
from mink_core.io.formats.unnamed_columns import (
    COLUMNS_HINT,
    MIN_EVIDENCE_ROWS,
    is_row_index,
    require_leading_coordinates,
)
from mink_core.io.scans import ReadOptions, require_point_limit
from mink_core.io.table import Table, find_table, is_row_count, parse_number
from mink_core.scan import MAX_POINTS, Scan

_BLOCK_BYTES = 1 << 22
_MAX_HEADER_LINES = 100
_MIN_INTEGER_INDEX_ROWS = 3
_NON_CARTESIAN_NAMES = frozenset(
    ("index", "id", "ring", "range", "distance", "azimuth", "theta", "phi", "lat", "latitude", "lon", "longitude")
)


def read_file(path: Path, options: ReadOptions) -> Scan:
    line_count = _count_lines(path)
    table = find_table(path, len(AXES), is_header=has_axes)
    table = table.apply_column_names(options.column_names or _get_comment_header(table), "--columns")
    is_pts = path.suffix.lower() == ".pts"
    declared_count = table.declared_row_count
    if is_pts and declared_count and line_count > table.preamble_line_count + declared_count:
        _require_single_block(table, declared_count)

    if table.names:
        fields = _read_named_fields(table, require_xyz_fields(table.names, path, COLUMNS_HINT))
    else:
        fields = _read_unnamed_fields(table)
    point_count = len(next(iter(fields.values())))
    # Outside PTS, the integer above the data may also be a frame number or a time stamp.
    if declared_count is not None and (is_pts or point_count < declared_count <= MAX_POINTS):
        _require_declared_count(path, point_count, declared_count)
    require_point_limit(point_count, path)
    return build_scan_from_fields(fields, path, options.units, prefer_float32=True)


def read_declared_rows(table: Table, point_count: int, units: str, has_trailing_data: bool = False) -> Scan:
    """Read the `point_count` rows that a PCD or PLY header declares. With `has_trailing_data`, other rows follow."""
    field_names = require_xyz_fields(table.names, table.path)
    fields = _read_named_fields(table, field_names, point_count if has_trailing_data else None)
    _require_declared_count(table.path, len(fields[field_names["x"]]), point_count)
    return build_scan_from_fields(fields, table.path, units, prefer_float32=True)


def _get_comment_header(table: Table) -> list[str]:
    """Return a comment's words if they name columns and contradict the default order; prose gives an empty list."""
    words = table.comment_words
    fields = find_fields(words)
    known_words = {*fields.values(), *(word for word in words if word.lower() in _NON_CARTESIAN_NAMES)}
    is_misplaced = any(
        word in known_words and word != fields.get(axis) for word, axis in zip(words, AXES, strict=False)
    )
    return words if not table.names and len(known_words) > 1 and is_misplaced else []


def _read_named_fields(
    table: Table, field_names: dict[str, str], max_row_count: int | None = None
) -> dict[str, np.ndarray]:
    names = list(field_names.values())
    values = table.read_columns([table.names.index(name) for name in names], len(AXES), max_row_count)
    return dict(zip(names, values.T, strict=True))


def _read_unnamed_fields(table: Table) -> dict[str, np.ndarray]:
    """Read x, y and z after an optional row index, and then intensity unless exactly three columns follow."""
    sample_columns = list(zip(*table.sample_rows, strict=False))
    has_decimal_point = any("." in cell for column in sample_columns for cell in column)
    has_signed_odd_column = any("-" in cell for column in sample_columns[1:6:2] for cell in column)
    if table.delimiter == "," and table.column_count >= 6 and not (has_decimal_point or has_signed_odd_column):
        raise InputError(
            f"{table.path} seems to use commas both between and within numbers; save it with decimal points or, "
            "if its values are integers, name every column with --columns."
        )
    first_column = np.array([parse_number(cell) for cell in sample_columns[0]], np.float64)
    min_row_count = _MIN_INTEGER_INDEX_ROWS if "".join(sample_columns[0]).isdecimal() else MIN_EVIDENCE_ROWS
    has_index = table.column_count > len(AXES) and (table.has_index_column or is_row_index(first_column, min_row_count))
    values = table.read_columns(range(int(has_index), table.column_count), len(AXES))
    require_leading_coordinates(values, table.path)
    names = AXES if values.shape[1] in (3, 6) else (*AXES, "intensity")
    return dict(zip(names, values.T, strict=False))


def _require_declared_count(path: Path, row_count: int, declared_count: int) -> None:
    if row_count != declared_count:
        fault = "is truncated" if row_count < declared_count else "is inconsistent"
        raise InputError(f"{path} {fault}: it has {row_count} rows, but its header says {declared_count}.")


def _require_single_block(table: Table, declared_count: int) -> None:
    """Raise `InputError` if another point count follows the first block of a PTS file."""
    for line_number, cells in islice(table.iterate_rows(), declared_count, declared_count + 1):
        if is_row_count(cells):
            raise InputError(
                f"{table.path} holds several scans: a second one starts on line {line_number}. "
                "Save each in a separate file."
            )


def _count_lines(path: Path) -> int:
    """Count the line feeds, and raise `InputError` as soon as they exceed the point limit."""
    line_count = 0
    with path.open("rb") as file:
        for block in iter(partial(file.read, _BLOCK_BYTES), b""):
            if (line_count := line_count + block.count(b"\n")) > MAX_POINTS + _MAX_HEADER_LINES:
                raise InputError(f"{path} has more lines than the limit of {MAX_POINTS:,} points per scan.")
    return line_count
