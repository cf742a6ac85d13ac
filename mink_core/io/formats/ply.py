"""The vertex element of ascii and binary `.ply` files."""

from pathlib import Path
from typing import NamedTuple

import numpy as np
from plyfile import PlyData, PlyParseError, PlyProperty

from mink_core.errors import InputError
from mink_core.io.formats.fields import build_scan_from_records
from mink_core.io.formats.text import read_declared_rows
from mink_core.io.scans import (
    ReadOptions,
    read_header,
    require_data_size,
    require_point_limit,
    require_points,
    translate_read_errors,
)
from mink_core.io.table import Table
from mink_core.scan import Scan

_BYTE_ORDERS = {"binary_little_endian": "<", "binary_big_endian": ">"}


class _Element(NamedTuple):
    row_count: int
    property_types: dict[str, str]


def read_file(path: Path, options: ReadOptions) -> Scan:
    lines, header_byte_count = read_header(path, "end_header")
    encoding, elements = _parse_header(lines)
    if "vertex" not in elements:
        raise InputError(f"{path} has no vertex element; it holds {', '.join(elements) or 'none'}.")
    point_count, property_types = elements["vertex"]
    require_point_limit(point_count, path)
    require_points(point_count, path)

    # Leading scalar vertices are read directly: plyfile rejects non-ASCII comments, parses text value by value,
    # and rounds map coordinates in text to their declared `float`.
    is_leading_table = next(iter(elements)) == "vertex" and "list" not in property_types.values()
    if is_leading_table and encoding == "ascii":
        table = Table(path, len(lines), len(property_types), names=list(property_types))
        return read_declared_rows(table, point_count, options.units, has_trailing_data=len(elements) > 1)
    if is_leading_table and encoding in _BYTE_ORDERS:
        byte_order = _BYTE_ORDERS[encoding]
        dtype = np.dtype([(name, PlyProperty(name, kind).dtype(byte_order)) for name, kind in property_types.items()])
        require_data_size(path.stat().st_size - header_byte_count, point_count * dtype.itemsize, path)
        return build_scan_from_records(
            np.fromfile(path, dtype, point_count, offset=header_byte_count), path, options.units
        )
    with translate_read_errors(path, PlyParseError):
        return build_scan_from_records(PlyData.read(path)["vertex"].data, path, options.units)


def _parse_header(lines: list[str]) -> tuple[str | None, dict[str, _Element]]:
    """Return the encoding and the elements. plyfile has no public call that reads only the header."""
    encoding = None
    elements: dict[str, _Element] = {}
    property_types: dict[str, str] = {}
    for line in lines:
        match line.split():
            case ["format", name, *_]:
                encoding = name
            case ["element", name, count]:
                elements[name] = _Element(int(count), property_types := {})
            case ["property", kind, *_, name]:
                # A repeated name gets a suffix, so that the row keeps its length.
                property_types[f"{name}_repeat_{len(property_types)}" if name in property_types else name] = kind
    return encoding, elements
