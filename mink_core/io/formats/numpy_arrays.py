"""NumPy `.npy` and `.npz` files."""

import math
from collections.abc import Callable
from contextlib import AbstractContextManager
from functools import partial
from pathlib import Path
from typing import IO
from zipfile import ZipFile

import numpy as np

from mink_core.errors import InputError
from mink_core.io.formats.fields import AXES, build_scan_from_fields, build_scan_from_records, find_fields, has_axes
from mink_core.io.formats.unnamed_columns import build_scan_from_columns
from mink_core.io.scans import ReadOptions, require_point_limit
from mink_core.scan import Scan

_POINT_ARRAY_NAMES = (
    *("points", "xyz", "xyzi", "pc", "pcd", "cloud"),
    *("point_cloud", "pointcloud", "scan", "lidar", "arr_0"),
)
_MAX_CHANNEL_COUNT = 16
_MAX_IMAGE_WIDTH = 8192


def read_file(path: Path, options: ReadOptions) -> Scan:
    if path.suffix.lower() == ".npz":
        return _read_archive(path, options)
    return _build_scan(_read_array(lambda: path.open("rb"), path), path, options)


def _read_archive(path: Path, options: ReadOptions) -> Scan:
    """Read the arrays x, y and z, or one array of points, together with any intensity, ring and time arrays."""
    with ZipFile(path) as archive:
        members = {name.removesuffix(".npy"): partial(archive.open, name) for name in archive.namelist()}
        field_names = find_fields(members)
        fields = {name: _read_array(members[name], path) for name in field_names.values()}
        if has_axes(fields):
            _reject_column_names(path, options)
            return build_scan_from_fields(fields, path, options.units)
        point_names = [name for expected in _POINT_ARRAY_NAMES for name in members if name.lower() == expected]
        if not point_names and len(members) != 1:
            raise InputError(f"{path} lacks the array 'points'; it holds {', '.join(members) or 'none'}.")
        array = _read_array(members[(point_names or list(members))[0]], path)
    scan = _build_scan(array, path, options)
    if array.dtype.names or options.column_names:
        return scan
    if scan.intensity is not None and "intensity" not in field_names:
        fields["intensity"] = scan.intensity
    optional_fields = {name: values for name, values in fields.items() if name not in map(field_names.get, AXES)}
    return build_scan_from_fields(dict(zip(AXES, scan.points.T, strict=True)) | optional_fields, path)


def _build_scan(array: np.ndarray, path: Path, options: ReadOptions) -> Scan:
    if array.dtype.names:
        _reject_column_names(path, options)
        return build_scan_from_records(array, path, options.units)
    return build_scan_from_columns(_reshape_to_points(array, path), path, options)


def _reject_column_names(path: Path, options: ReadOptions) -> None:
    if options.column_names:
        raise InputError(f"{path} names its own fields; --columns applies to arrays with unnamed columns.")


def _read_array(open_file: Callable[[], AbstractContextManager[IO[bytes]]], path: Path) -> np.ndarray:
    """Read one array after checking its header against the point limit."""
    with open_file() as file:
        is_version_1 = np.lib.format.read_magic(file) == (1, 0)
        read_header = np.lib.format.read_array_header_1_0 if is_version_1 else np.lib.format.read_array_header_2_0
        shape, _, dtype = read_header(file)
        if dtype.hasobject:
            raise InputError(f"{path} holds pickled Python objects. Object arrays are not loaded; save a float array.")
        channel_count = min(*shape, _MAX_CHANNEL_COUNT) if len(shape) > 1 and not dtype.names else 1
        require_point_limit(math.prod(shape) // max(channel_count, 1), path)
        file.seek(0)
        return np.lib.format.read_array(file, allow_pickle=False)


def _reshape_to_points(array: np.ndarray, path: Path) -> np.ndarray:
    """Return (N, C) from (N, C) or (C, N), or from a range image of shape (H, W, C) or (C, H, W)."""
    if array.ndim == 3 and len(array) == 1:
        array = array[0]
    if array.ndim > 1 and 3 <= len(array) <= _MAX_CHANNEL_COUNT < array.shape[-1]:
        array = np.moveaxis(array, 0, -1)
    if array.ndim != 3:
        return array
    if array.shape[1] > _MAX_IMAGE_WIDTH:
        raise InputError(f"{path} has the shape {array.shape} of several scans; save each in a separate file.")
    return array.reshape(-1, array.shape[-1])
