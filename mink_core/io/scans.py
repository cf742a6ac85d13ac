"""`read_scan`, and the validation and error translation that all file readers use."""

import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path
from zipfile import BadZipFile

import numpy as np

from mink_core.errors import InputError
from mink_core.io.column_names import split_column_names
from mink_core.scan import MAX_POINTS, Scan

KITTI_WIDTH, NUSCENES_WIDTH = 4, 5

SCAN_FORMATS = {
    ".bin": "raw_floats",
    ".pcd": "pcd",
    **dict.fromkeys((".las", ".laz"), "las"),
    ".feather": "feather",
    ".ply": "ply",
    **dict.fromkeys((".npy", ".npz"), "numpy_arrays"),
    **dict.fromkeys((".xyz", ".csv", ".tsv", ".pts", ".asc", ".txt"), "text"),
}
"""The module of `mink_core.io.formats` for each extension, in order of precedence within a directory."""
BAG_SUFFIXES = (".bag", ".mcap", ".db3")

_HEADERLESS_FORMATS = ("raw_floats", "numpy_arrays", "text")
_RAW_DTYPES = ("float32", "float64")
_MAX_HEADER_BYTES = 1 << 16


@dataclass(frozen=True)
class ReadOptions:
    """The arguments of `read_scan`, as the format modules receive them."""

    column_names: list[str]
    """Empty unless the caller named the columns."""
    dtype: str | None
    units: str


def read_scan(path: str | Path, columns: str | None = None, dtype: str | None = None, units: str = "m") -> Scan:
    """Read a file of any of the `SCAN_FORMATS`, in its own axes and point order. Non-finite points are kept.

    Args:
        path: The scan file.
        columns: Comma-separated names of all columns of a text, `.npy`, `.npz` or `.bin` file, such as
            `index,x,y,z,intensity`. They replace a text header. Columns with unknown names are ignored.
        dtype: `float32` (the default) or `float64`, for a `.bin` file.
        units: The length unit to convert to where a column name states one, as `X (mm)` does. Other coordinates
            are returned as stored.
    """
    require_scan_file(path := Path(path))
    format_name = SCAN_FORMATS[path.suffix.lower()]
    if columns and format_name not in _HEADERLESS_FORMATS:
        raise InputError(f"{path} names its own fields; --columns applies to text, .npy, .npz and .bin files.")
    if dtype and (dtype not in _RAW_DTYPES or format_name != "raw_floats"):
        raise InputError(f"{path} cannot be read with --dtype {dtype}, which is float32 or float64, for .bin files.")
    # The import is deferred so that only the library of this format is loaded.
    reader = import_module(f"mink_core.io.formats.{format_name}")
    with translate_read_errors(path):
        return reader.read_file(path, ReadOptions(split_column_names(columns), dtype, units))


@contextmanager
def translate_read_errors(path: Path, *parse_errors: type[Exception]) -> Iterator[None]:
    """Convert a failure to read or parse `path` to an `InputError`. `parse_errors` adds a library's exception types."""
    format_errors: tuple[type[Exception], ...] = (ValueError, EOFError, BadZipFile, zlib.error, *parse_errors)
    try:
        if path.stat().st_size == 0 and path.is_file():
            raise InputError(f"{path} is empty.")
        yield
    except InputError:
        raise
    except FileNotFoundError:
        raise InputError(f"{path} does not exist.") from None
    except OSError as error:
        raise InputError(f"{path} cannot be read: {error.strerror or error}.") from error
    except KeyError as error:
        raise InputError(f"{path} lacks {error.args[0]!r}.") from error
    except format_errors as error:
        cause = str(error).partition("\n")[0].split(". ")[0].rstrip(".") or type(error).__name__
        raise InputError(f"{path} is damaged, truncated or of another format ({cause}).") from error


def require_scan_file(path: Path) -> None:
    """Raise `InputError` unless `path` is a file with an extension of `SCAN_FORMATS`."""
    if not path.exists():
        raise InputError(f"{path} does not exist.")
    if path.is_dir():
        raise InputError(f"{path} is a directory, not a scan file.")
    if path.suffix.lower() in BAG_SUFFIXES:
        raise InputError(f"{path} is a bag, not a scan file: pass it as the only input.")
    if path.suffix.lower() not in SCAN_FORMATS:
        extensions = ", ".join([*SCAN_FORMATS, *BAG_SUFFIXES])
        raise InputError(f"{path} is not a scan file: the known extensions are {extensions}.")


def read_arrays(path: Path, *required_names: str) -> dict[str, np.ndarray]:
    """Read all arrays of an `.npz` file, which must include `required_names`."""
    with (
        translate_read_errors(path),
        path.open("rb") as file,
        np.lib.npyio.NpzFile(file, allow_pickle=False) as archive,
    ):
        arrays = dict(archive)
    if missing_names := [name for name in required_names if name not in arrays]:
        raise InputError(f"{path} lacks the array {missing_names[0]!r}; it holds {', '.join(arrays) or 'none'}.")
    return arrays


def read_header(path: Path, last_keyword: str) -> tuple[list[str], int]:
    """Return the stripped lines up to the one that starts with `last_keyword`, and their total size in bytes."""
    lines, byte_count = [], 0
    with path.open("rb") as file:
        while line := file.readline(_MAX_HEADER_BYTES - byte_count):
            lines.append(line.decode("utf-8-sig", "replace").strip())
            byte_count += len(line)
            if lines[-1].startswith(last_keyword):
                return lines, byte_count
    raise InputError(f"{path} is truncated or of another format: its header has no {last_keyword} line.")


def build_scan_from_array(array: np.ndarray, path: Path) -> Scan:
    """Build a scan from (N, C >= 3) floats: x, y, z and, if C > 3, intensity. Map coordinates keep their float64."""
    require_float_columns(array, path)
    require_points(len(array), path)
    require_point_limit(len(array), path)
    points = np.ascontiguousarray(array[:, :3], np.float64 if array.itemsize > 4 else np.float32)
    return Scan(points, intensity=array[:, 3].astype(np.float32) if array.shape[1] > 3 else None)


def require_float_columns(array: np.ndarray, path: Path) -> None:
    """Raise `InputError` unless `array` is (N, C >= 3) with a floating-point dtype."""
    if array.ndim != 2 or array.shape[1] < 3 or array.dtype.kind != "f":
        raise InputError(f"{path} holds {array.dtype} of shape {array.shape}, but a scan is N x 3 or more floats.")


def require_points(point_count: int, source: Path | str) -> None:
    """Raise `InputError` unless `point_count` is positive."""
    if point_count <= 0:
        raise InputError(f"{source} holds no points.")


def require_point_limit(point_count: int, source: Path | str) -> None:
    """Raise `InputError` if `point_count` exceeds `MAX_POINTS`."""
    if point_count > MAX_POINTS:
        raise InputError(f"{source} has {point_count:,} points, over the limit of {MAX_POINTS:,} points per scan.")


def require_data_size(byte_count: int, expected_byte_count: int, path: Path) -> None:
    """Raise `InputError` if a binary file has fewer bytes than its header declares."""
    if byte_count < expected_byte_count:
        raise InputError(f"{path} is truncated: it has {byte_count} of the {expected_byte_count} bytes of its points.")
