"""Point Cloud Library `.pcd` files: ascii, binary and binary_compressed."""

import math
import struct
from io import BufferedReader, BytesIO
from pathlib import Path

from pydantic import ValidationError
from pypcd4 import Encoding, MetaData, PointCloud

from mink_core.errors import InputError
from mink_core.io.formats.fields import build_scan_from_fields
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

_COMPRESSED_SIZES = struct.Struct("<II")


def read_file(path: Path, options: ReadOptions) -> Scan:
    lines, header_byte_count = read_header(path, "DATA")
    header, names = _parse_header(lines, path)
    require_point_limit(header.points, path)
    require_points(header.points, path)
    if header.data == Encoding.ASCII:
        return read_declared_rows(Table(path, len(lines), len(names), names=names), header.points, options.units)

    data = path.read_bytes()[header_byte_count:]
    expected_byte_count = header.points * header.build_dtype().itemsize
    with translate_read_errors(path, struct.error, RuntimeError, TypeError):
        if header.data != Encoding.BINARY:
            compressed_byte_count, decompressed_byte_count = _COMPRESSED_SIZES.unpack_from(data)
            if decompressed_byte_count != expected_byte_count:
                raise InputError(
                    f"{path} is damaged: its data decompresses to {decompressed_byte_count} bytes, "
                    f"but the {header.points} points of its header need {expected_byte_count}."
                )
            expected_byte_count = _COMPRESSED_SIZES.size + compressed_byte_count
        require_data_size(len(data), expected_byte_count, path)
        records = PointCloud.from_fileobj(BufferedReader(BytesIO(header.compose_header().encode() + data))).pc_data
    fields = {name: records[key] for name, key in zip(names, records.dtype.names or (), strict=True)}
    return build_scan_from_fields(fields, path, options.units)


def _parse_header(lines: list[str], path: Path) -> tuple[MetaData, list[str]]:
    """Return the header, with placeholder field names, and the name of each scalar column.

    pypcd4 is stricter than the files in use: it requires version 0.7, COUNT, POINTS, and unique field names without
    punctuation.
    """
    entries = {words[0]: words[1:] for words in map(str.split, lines) if words}
    field_names = entries["FIELDS"]
    entries.pop("VERSION", None)
    entries.setdefault("COUNT", ["1"] * len(field_names))
    if "POINTS" not in entries and "WIDTH" in entries:
        entries["POINTS"] = [str(math.prod(map(int, entries["WIDTH"] + entries.get("HEIGHT", []))))]
    entries["FIELDS"] = [f"field_{index}" for index in range(len(field_names))]
    try:
        header = MetaData.parse_header([" ".join([keyword, *values]) for keyword, values in entries.items()])
    except ValidationError as error:
        keyword = str(error.errors()[0]["loc"][0]).upper()
        raise InputError(f"{path} is damaged: its {keyword} line is missing or invalid.") from error
    if not len(field_names) == len(header.size) == len(header.type) == len(header.count):
        raise InputError(f"{path} is damaged: its FIELDS, SIZE, TYPE and COUNT lines differ in length.")
    names = [
        name if count == 1 else f"{name}_element_{index}"
        for name, count in zip(field_names, header.count, strict=True)
        for index in range(count)
    ]
    return header, names
