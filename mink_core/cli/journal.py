"""Append-only JSON Lines files of dataclass records."""

import json
import os
from collections.abc import Iterable
from dataclasses import asdict
from pathlib import Path
from typing import Any, TypeVar

from pydantic import TypeAdapter

from mink_core.io.atomic import atomic_write

Record = TypeVar("Record")


def read_journal(path: Path, record_class: type[Record]) -> tuple[list[Record], int]:
    """Return the valid records and the number of invalid lines. A missing file has no lines."""
    # The text after the last newline is empty, or is a line that a crash truncated.
    lines = path.read_bytes().split(b"\n")[:-1] if path.exists() else []
    adapter, records = TypeAdapter(record_class), []
    for line in lines:
        try:
            records.append(adapter.validate_python(json.loads(line)))
        except ValueError:
            continue
    return records, len(lines) - len(records)


def write_journal(path: Path, records: Iterable[Any]) -> None:
    with atomic_write(path) as file:
        file.writelines(map(_serialize_record, records))


def append_record(path: Path, record: Any) -> None:
    """Append `record`, and return when it is on disk."""
    with path.open("ab") as file:
        file.write(_serialize_record(record))
        file.flush()
        os.fsync(file.fileno())


def _serialize_record(record: Any) -> bytes:
    return json.dumps(asdict(record)).encode() + b"\n"
