"""A CSV writer that escapes spreadsheet formulas."""

import csv
import io
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from mink_core.io.atomic import atomic_write

_FORMULA_PREFIXES = ("=", "+", "-", "@", "\t", "\r")


@contextmanager
def open_csv_writer(path: Path, columns: Sequence[str]) -> Iterator[Callable[[Iterable[object]], object]]:
    """Yield a function that writes one row. A string that starts like a formula gets a leading apostrophe."""
    with atomic_write(path) as file:
        text_file = io.TextIOWrapper(file, "utf-8", "backslashreplace", newline="", write_through=True)
        writer = csv.writer(text_file)
        try:
            writer.writerow(columns)
            yield lambda row: writer.writerow(map(_escape_formula, row))
        finally:
            text_file.detach()


def _escape_formula(cell: object) -> object:
    return f"'{cell}" if isinstance(cell, str) and cell.startswith(_FORMULA_PREFIXES) else cell
