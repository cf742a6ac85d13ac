"""The manifest of an output directory: the run's settings, and one record per processed scan."""

import json
import zlib
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

import numpy as np
from pydantic import TypeAdapter

from mink_core.cli.journal import read_journal
from mink_core.errors import InputError
from mink_core.io.atomic import atomic_write
from mink_core.io.format_version import check_format_version
from mink_core.scan import Scan

MANIFEST_FILE, JOURNAL_FILE = "run.json", "scans.jsonl"
FORMAT_VERSION = 1
"""The version of these two files, and of the names and columns of the result files."""


class DamagedManifestError(InputError):
    """The manifest is missing or cannot be parsed."""

    def __init__(self, path: Path) -> None:
        super().__init__(f"{path} is missing or damaged. Run `predict` with --overwrite to compute the results again.")


@dataclass
class ScanRecord:
    name: str
    time: float
    checksum: int | None
    """The result of `compute_scan_checksum`, or None if the scan was unreadable."""
    skipped: bool = False
    problem: str = ""
    files: list[str] = field(default_factory=list)
    """The files written while this scan was processed, relative to the output directory."""


@dataclass
class Manifest:
    command: str
    settings: dict[str, Any]
    """The JSON values, other than the scans, on which the results depend, and the package `version`."""
    inputs: list[str]
    time_source: str
    names: list[str]
    """The names of all scans, processed or not."""
    records: list[ScanRecord] = field(default_factory=list)
    """Stored in JOURNAL_FILE, in the order of `names`."""

    @classmethod
    def read(cls, directory: Path) -> Self:
        path = directory / MANIFEST_FILE
        try:
            header = json.loads(path.read_bytes())
            format_version = int(header.pop("format_version"))
        except FileNotFoundError as error:
            raise InputError(f"{directory} holds no results of `predict`: it has no {MANIFEST_FILE}.") from error
        except (ValueError, TypeError, KeyError, AttributeError) as error:
            raise DamagedManifestError(path) from error
        check_format_version(path, format_version, FORMAT_VERSION)
        try:
            manifest = TypeAdapter(cls).validate_python(header)
        except ValueError as error:
            raise DamagedManifestError(path) from error
        manifest.records, invalid_line_count = read_journal(directory / JOURNAL_FILE, ScanRecord)
        if invalid_line_count:
            raise DamagedManifestError(directory / JOURNAL_FILE)
        return manifest

    def write_header(self, directory: Path) -> None:
        """Write every field except `records` to MANIFEST_FILE."""
        header = {key: value for key, value in vars(self).items() if key != "records"}
        with atomic_write(directory / MANIFEST_FILE) as file:
            file.write(json.dumps({"format_version": FORMAT_VERSION} | header, indent=1).encode())


def compute_scan_checksum(scan: Scan) -> int:
    """Compute a CRC-32 of the scan's content, which also depends on every option that changes how it is read.

    Output directories store the value, so the fields, their order and their dtypes must not change.
    """
    checksum = 0
    for values in (scan.points, scan.time, scan.pose, scan.point_times, scan.intensity):
        checksum = zlib.crc32(b"-" if values is None else np.asarray(values).tobytes(), checksum)
    return checksum
