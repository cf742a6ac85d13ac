"""Numeric text tables as programs and spreadsheets write them: the search for delimiter and header, and parsing."""

import csv
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import chain, islice
from pathlib import Path
from typing import Self, TextIO

import numpy as np

from mink_core.errors import InputError
from mink_core.io.column_names import METERS_PER_UNIT, TICKS_PER_SECOND

HeaderPredicate = Callable[[list[str]], bool]

_SPREADSHEET_ERRORS = ("#n/a", "#div/0!", "#value!", "#num!", "#ref!", "#name?")
_MISSING_VALUES = frozenset(("", "na", "n/a", "null", "none", "-nan(ind)", *_SPREADSHEET_ERRORS))
_COMMENT = re.compile(f"(?!{'|'.join(map(re.escape, _SPREADSHEET_ERRORS))})#|//|%", re.IGNORECASE)
_HEADER_PREFIX = re.compile(r"^[ #/%]*([A-Za-z]+:\s)?")
_BRACKETED_TEXT = re.compile(r" ?[(\[]([^,;]*?)[)\]]")
_GROUPED_DIGITS = re.compile(r"[-+]?\d[\d.,'\s]*")
_MAX_PREAMBLE_LINES = 1000
_SAMPLE_ROW_COUNT = 200
_MIN_FIXED_FORMAT_ROWS = 10
_TAIL_BYTES = 4096


@dataclass(frozen=True)
class Table:
    """The location and layout of the data rows of a text file."""

    path: Path
    preamble_line_count: int
    column_count: int
    delimiter: str | None = None
    """None stands for any run of whitespace."""
    names: list[str] = field(default_factory=list)
    """The column names; empty if there is no header."""
    comment_words: list[str] = field(default_factory=list)
    """The words of a comment above the data that has one word per column. It may be a header or prose."""
    declared_row_count: int | None = None
    """An integer on a line of its own directly above the data."""
    has_index_column: bool = False
    """Whether the header is the `,0,1,2` that pandas writes for an index and unnamed columns."""

    @cached_property
    def sample_rows(self) -> list[list[str]]:
        """The cells of the first rows."""
        return [cells for _, cells in islice(self.iterate_rows(), _SAMPLE_ROW_COUNT)]

    @cached_property
    def invalid_decimal_mark(self) -> str | None:
        """The mark that the first rows do not use. In 1,234 or 1.234 it would be a thousands separator."""
        digits = "".join(cell for row in self.sample_rows for cell in row if _is_number(cell))
        return "," if "." in digits else "." if "," in digits else None

    def iterate_rows(self) -> Iterator[tuple[int, list[str]]]:
        """Yield the line number and the cells of each data row."""
        for line_number, line in iterate_text_lines(self.path, self.preamble_line_count):
            if cells := _split_cells(line, self.delimiter):
                yield line_number, cells

    def apply_column_names(self, column_names: list[str], option: str) -> Self:
        """Return the table with the names of `option`, if any, as its header. Their count must match the data."""
        names = column_names or self.names
        line_number, cells = next(row for row in self.iterate_rows() if any(row[1]))
        if names and (_count_filled_cells(cells) > len(names) or _count_filled_cells(names) > len(cells)):
            raise InputError(
                f"{self.path} {'is given' if column_names else 'names'} {len(names)} columns, but has {len(cells)} "
                f"values on line {line_number}; {option} must name every column."
            )
        return replace(self, names=names)

    def read_columns(
        self, indices: Sequence[int], numeric_count: int | None = None, max_row_count: int | None = None
    ) -> np.ndarray:
        """Return the columns at `indices` as (N, len(indices)) float64, with NaN for missing values.

        Text is an error in the first `numeric_count` of these columns (default: all), and NaN in the others.
        """
        if max_row_count is None:
            self.require_complete_last_number()
        if self.sample_rows:
            # NumPy parses uniform numeric rows. Any other table, and any error, is left to `_parse_rows`.
            with _open_text(self.path) as file, suppress(ValueError):
                lines: Iterator[str] = filter(str.strip, islice(file, self.preamble_line_count, None))
                lines = islice(lines, max_row_count)
                if self.invalid_decimal_mark == "." and self.delimiter != ",":
                    lines = (line.replace(".", "?").replace(",", ".") for line in lines)
                values = np.loadtxt(lines, delimiter=self.delimiter, comments=None, ndmin=2)
                if values.shape[1] == self.column_count:
                    return values[:, indices]
        rows = islice(self._parse_rows(indices, numeric_count), max_row_count)
        return np.fromiter(chain.from_iterable(rows), np.float64).reshape(-1, len(indices))

    def require_complete_last_number(self) -> None:
        """Raise `InputError` if the file ends inside a number of a column that has a fixed count of decimals."""
        with self.path.open("rb") as file:
            file.seek(max(self.path.stat().st_size - _TAIL_BYTES, 0))
            last_line = re.split(r"[\r\n]", file.read().decode(errors="replace"))[-1]
        cells = _split_cells(last_line, self.delimiter)
        if len(cells) != self.column_count or cells[-1].isalpha():
            return
        fractions = [_get_fraction_digits(row[-1]) for row in self.sample_rows[:-1]]
        # A trailing zero or an exponent shows that the writer pads every number to the same length.
        is_padded = any(re.search(r"0$|[eE]", fraction) for fraction in fractions)
        is_fixed_format = is_padded and len(fractions) >= _MIN_FIXED_FORMAT_ROWS and len(set(map(len, fractions))) == 1
        if is_fixed_format and len(_get_fraction_digits(cells[-1])) < len(fractions[0]):
            raise InputError(
                f"{self.path} is truncated: it ends in {cells[-1]!r} without a line break, "
                f"but that column has the format {self.sample_rows[0][-1]!r}."
            )

    def _parse_rows(self, indices: Sequence[int], numeric_count: int | None) -> Iterator[list[float]]:
        invalid_mark = self.invalid_decimal_mark
        for line_number, cells in self.iterate_rows():
            is_short = len(cells) < self.column_count
            if is_short or any(cells[self.column_count :]):
                raise InputError(
                    f"{self.path} {'is truncated or damaged' if is_short else 'has too many values'}: "
                    f"line {line_number} has {len(cells)} of {self.column_count} columns."
                )
            values = [parse_number(cells[index], invalid_mark) for index in indices]
            if None in values[:numeric_count]:
                cell = cells[indices[values.index(None)]]
                cause = "mixes decimal points and commas" if _is_number(cell) else "is not a number"
                raise InputError(f"{self.path} has {cell[:40]!r} on line {line_number}, which {cause}.")
            yield [np.nan if value is None else value for value in values]


def find_table(path: Path, min_column_count: int, is_header: HeaderPredicate) -> Table:
    """Locate the rows of at least `min_column_count` numbers below any titles, comments and header."""
    preamble, preamble_line_count, line_number, line = _find_first_row(path, min_column_count, is_header)
    delimiter = _detect_delimiter(line)
    column_count = len(_split_cells(line, delimiter))
    if column_count < min_column_count:
        raise InputError(
            f"{path} has {column_count} values on line {line_number}, but needs {min_column_count} or more."
        )
    table = Table(path, preamble_line_count, column_count, delimiter)
    if not preamble:
        return table
    last_line = preamble[-1]
    names = _find_header(preamble, delimiter, column_count, is_header)
    is_comment = bool(_COMMENT.match(last_line.lstrip()))
    words = _split_header(last_line) if is_comment else _split_cells(last_line, delimiter)
    has_word_per_column = _count_filled_cells(words) == column_count and not any(map(_is_number, words))
    return replace(
        table,
        names=names or (words if has_word_per_column and not is_comment else []),
        comment_words=words if has_word_per_column and is_comment else [],
        declared_row_count=int(words[0]) if not is_comment and is_row_count(words) else None,
        has_index_column=words == ["", *map(str, range(column_count - 1))],
    )


def iterate_text_lines(path: Path, skipped_line_count: int = 0) -> Iterator[tuple[int, str]]:
    """Yield the one-based number and the text of each line after the first `skipped_line_count`."""
    with _open_text(path) as file:
        yield from islice(enumerate(file, 1), skipped_line_count, None)


def parse_number(cell: str, invalid_mark: str | None = None) -> float | None:
    """Parse a number with a decimal point or comma. A missing value gives NaN; text or `invalid_mark` gives None."""
    if invalid_mark and invalid_mark in cell:
        return None
    try:
        return float(cell.replace(",", ".").replace("\N{MINUS SIGN}", "-"))
    except ValueError:
        return np.nan if cell.lower() in _MISSING_VALUES else None


def is_row_count(cells: list[str]) -> bool:
    """Return whether a line holds only one unsigned integer."""
    return _count_filled_cells(cells) == 1 and cells[0].isdecimal()


def _open_text(path: Path) -> TextIO:
    return path.open(encoding="utf-8-sig", errors="replace")


def _find_first_row(path: Path, min_column_count: int, is_header: HeaderPredicate) -> tuple[list[str], int, int, str]:
    """Return the non-blank preamble lines, the preamble's line count, and the number and text of the first row."""
    preamble: list[str] = []
    preamble_line_count = header_cell_count = 0
    for line_number, line in islice(iterate_text_lines(path), _MAX_PREAMBLE_LINES):
        if "\0" in line:
            raise InputError(f"{path} is not UTF-8 text: it is binary, or was saved as UTF-16.")
        cells = _split_cells(line, _detect_delimiter(line))
        if cells and not any(cells):
            # Empty cells are spacing below a title, and otherwise a row of NaN as pandas writes it.
            if preamble and not header_cell_count:
                preamble_line_count = line_number
        elif _is_data_row(cells, min_column_count, header_cell_count > 0) and not _is_metadata_row(
            cells, header_cell_count, path, line_number
        ):
            return preamble, preamble_line_count, line_number, line
        elif line.strip():
            preamble.append(line)
            preamble_line_count = line_number
            header_cell_count = header_cell_count or (len(cells) if is_header(cells) else 0)
    raise InputError(
        f"{path} holds no numbers" + (f" in rows of {min_column_count} or more." if min_column_count > 1 else ".")
    )


def _find_header(
    preamble: list[str], delimiter: str | None, column_count: int, is_header: HeaderPredicate
) -> list[str]:
    """Return the names of the last header line, with the units of a row below it. A comment must name every column."""
    for line, next_line in reversed(list(zip(preamble, [*preamble[1:], ""], strict=True))):
        for names in (_split_header(line), _split_cells(line, delimiter)):
            if is_header(names) and (not _COMMENT.match(line.lstrip()) or _count_filled_cells(names) == column_count):
                units = [cell.strip("()[]") for cell in _split_cells(next_line, delimiter)]
                if len(units) == len(names) and set(units) & {*METERS_PER_UNIT, *TICKS_PER_SECOND}:
                    return [f"{name}({unit})" if unit else name for name, unit in zip(names, units, strict=True)]
                return names
    return []


def _split_header(line: str) -> list[str]:
    """Split a line into names. A bracketed unit stays attached to its name, and `%` in it starts no comment."""
    text = _HEADER_PREFIX.sub("", line.lstrip() if _COMMENT.match(line.lstrip()) else line)
    text = _BRACKETED_TEXT.sub(lambda match: "({})".format(re.sub(r"\W", "_", match[1].strip())), text)
    # `Point #` and `Reflectivity %` are names; a marker that text follows starts a comment.
    text = re.sub(r'[#%](?="?\s*([,;|\t]|$))', "", text)
    return _split_cells(text, _detect_delimiter(text))


def _detect_delimiter(line: str) -> str | None:
    line = _COMMENT.split(line)[0].rstrip("\n")
    if delimiter := next((delimiter for delimiter in ";|" if delimiter in line), None):
        return delimiter
    # Tabs that are mixed with spaces, follow commas or align numbers are ordinary whitespace.
    if "\t" in line and not re.search(r"\d +[-+\d]|,\t|\d\t\t+[-+\d]|^\t+[-+\d]", line):
        return "\t"
    words = line.split()
    has_decimal_commas = len(words) > 1 and all(_is_number(word) and word.strip(",") == word for word in words)
    return "," if "," in line and not has_decimal_commas else None


def _split_cells(line: str, delimiter: str | None) -> list[str]:
    if comment := _COMMENT.search(line):
        line = line[: comment.start()]
    if delimiter is None or not line.strip(" \n"):
        return line.replace('"', "").split()
    cells = (
        next(csv.reader([line], delimiter=delimiter, skipinitialspace=True)) if '"' in line else line.split(delimiter)
    )
    return [cell.strip() for cell in cells]


def _count_filled_cells(cells: list[str]) -> int:
    """Count the cells up to the last one that is not empty."""
    return max((count for count, cell in enumerate(cells, 1) if cell), default=0)


def _get_fraction_digits(cell: str) -> str:
    return cell.replace(",", ".").partition(".")[2]


def _is_number(cell: str) -> bool:
    return cell.lower() not in _MISSING_VALUES and parse_number(cell) is not None


def _is_data_row(cells: list[str], min_column_count: int, is_below_header: bool) -> bool:
    """Return whether the line is data. Malformed rows count, so that they are reported instead of skipped."""
    is_numeric = [parse_number(cell) is not None or bool(_GROUPED_DIGITS.fullmatch(cell)) for cell in cells if cell]
    if is_row_count(cells) and min_column_count > 1:
        return False
    if is_below_header and len(cells) > 1:
        return any(is_numeric)
    is_mostly_numeric = 2 * sum(is_numeric) > len(is_numeric)
    if sum(is_numeric) >= min_column_count:
        return is_mostly_numeric or (min_column_count > 1 and is_numeric[0])
    return len(cells) > 1 and is_mostly_numeric


def _is_metadata_row(cells: list[str], header_cell_count: int, path: Path, line_number: int) -> bool:
    """Return whether a numeric line is pandas' default header `0,1,2`, or a device record below a header."""
    next_line = next(iterate_text_lines(path, line_number), (0, ""))[1]
    labels = cells if cells[0] else cells[1:]
    if len(labels) > 2 and labels == [str(index) for index in range(len(labels))]:
        return "." in next_line or not cells[0]
    # A device record, as Livox Viewer 2 writes it, is shorter than the data rows and starts with a serial number.
    next_cells = _split_cells(next_line, _detect_delimiter(next_line))
    is_short = len(cells) < header_cell_count == len(next_cells)
    return is_short and parse_number(cells[0]) is None and _is_number(next_cells[0])
