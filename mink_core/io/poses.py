"""Pose, time and calibration files."""

import re
from itertools import islice
from pathlib import Path
from textwrap import shorten
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy.spatial.transform import Rotation

from mink_core.errors import InputError
from mink_core.io.atomic import atomic_write
from mink_core.io.column_names import TICKS_PER_SECOND, get_length_scale, parse_column_name, split_column_names
from mink_core.io.pose_columns import PoseColumns, count_pose_names, find_pose_columns, find_time_columns
from mink_core.io.scans import translate_read_errors
from mink_core.io.table import Table, find_table, iterate_text_lines
from mink_core.io.timing import MIN_UNIX_TIME_S, convert_ticks_to_seconds, parse_date

_TUM_COLUMN_COUNT = 8
_MATRIX_COLUMN_COUNTS = (12, 16)
_ARGOVERSE_COLUMNS = ("timestamp_ns", "tx_m", "ty_m", "tz_m", "qx", "qy", "qz", "qw")
_MAX_ROTATION_ERROR = 1e-2  # accepts files that were written with three decimals
_MIN_POSE_NAME_COUNT = 2
_SCALAR_FIRST_TEXT = re.compile(r"w\W+\S*x\W+\S*y\W+\S*z\b|wxyz|\bq_?0\b|scalar.first", re.IGNORECASE)
_POSE_COLUMNS_HINT = "name the columns with --pose-columns, such as time,x,y,z,qw,qx,qy,qz"


class Trajectory(NamedTuple):
    """The poses of a sensor in time order."""

    poses: np.ndarray
    """(K, 4, 4) world_from_scan."""
    times: np.ndarray | None
    """(K,) seconds, or None if the file has no times."""


def read_poses(path: str | Path, columns: str | None = None, units: str = "m") -> Trajectory:
    """Read a text file with one pose per line, or Argoverse 2's `city_SE3_egovehicle.feather`.

    Without column names a line is a row-major 3 x 4 or 4 x 4 matrix (KITTI) or `time x y z qx qy qz qw` (TUM).

    Args:
        path: The pose file.
        columns: Comma-separated names of all columns, such as `time,x,y,z,qw,qx,qy,qz`. They replace a header.
        units: The length unit to convert to where a column name states one, as `tx_mm` does. Other positions are
            returned as stored.
    """
    path = Path(path)
    with translate_read_errors(path):
        if path.suffix.lower() == ".feather":
            if columns:
                raise InputError(f"{path} names its own columns; --pose-columns applies to text files.")
            return _build_unnamed_trajectory(_read_argoverse_poses(path), path)
        table = find_table(path, 1, is_header=lambda names: find_pose_columns(names) is not None)
        if columns or find_pose_columns(table.names):
            table = table.apply_column_names(split_column_names(columns), "--pose-columns")
        if pose_columns := find_pose_columns(table.names):
            return _read_named_trajectory(table, pose_columns, units)
        _require_default_order(table, has_option=bool(columns))
        return _build_unnamed_trajectory(_read_unnamed_columns(table), path)


def write_poses(path: str | Path, poses: ArrayLike, times: ArrayLike | None = None) -> None:
    """Write (K, 4, 4) poses in KITTI format or, with (K,) `times` in seconds, in TUM format."""
    poses = np.reshape(poses, (-1, 4, 4))
    values = poses[:, :3].reshape(-1, 12)
    if times is not None:
        quaternions = Rotation.from_matrix(poses[:, :3, :3]).as_quat(canonical=True)
        values = np.column_stack([times, poses[:, :3, 3], quaternions])
    with atomic_write(path) as file:
        np.savetxt(file, values, "%.9f")


def read_times(path: str | Path) -> np.ndarray:
    """Return (K,) seconds from one time per line: a date and time, or a number of s, ms, µs or ns."""
    path = Path(path)
    with translate_read_errors(path):
        lines = [line for _, line in iterate_text_lines(path) if line.lstrip('" ')[:1].isdecimal()]
        dates = [parse_date(line) if ":" in line else None for line in lines]
        if dates and None not in dates:
            return _convert_to_seconds(np.array(dates)[:, None], [], path)
        if lines and all(":" in line for line in lines):
            raise InputError(
                f"{path} has the time {lines[0].strip()!r}; write dates year first, as in 2024-01-05 10:00:59.9."
            )
        table = find_table(path, 1, is_header=lambda names: False)
        names = table.names or table.comment_words
        if indices := find_time_columns(dict(enumerate(names))):
            return _convert_to_seconds(_read_finite_columns(table, indices), [names[index] for index in indices], path)
        ticks = _read_unnamed_columns(table)
    if ticks.shape[1] != 1:
        raise InputError(f"{path} has {ticks.shape[1]} numbers per line, but needs one time, with no decimal comma.")
    return _convert_to_seconds(ticks, [], path)


def read_kitti_calibration(path: Path) -> np.ndarray:
    """Return the (4, 4) camera_from_lidar of the `Tr:` line of a KITTI odometry `calib.txt`."""
    with translate_read_errors(path):
        lines = [line.split()[1:] for _, line in iterate_text_lines(path) if line.lstrip().startswith("Tr:")]
        if not lines:
            raise InputError(f"{path} lacks the 'Tr:' line; take it from KITTI's odometry calibration download.")
        return _build_matrix_poses(np.array(lines[0], float).reshape(1, 12), path)[0]


def make_poses_from_quaternions(wxyz: ArrayLike, translations: ArrayLike) -> np.ndarray:
    """Return (K, 4, 4) transforms from (K, 4) scalar-first quaternions and (K, 3) translations."""
    rotations = Rotation.from_quat(np.roll(wxyz, -1, axis=1)).as_matrix()
    poses = np.tile(np.eye(4), (len(rotations), 1, 1))
    poses[:, :3, :3], poses[:, :3, 3] = rotations, translations
    return poses


def _require_default_order(table: Table, has_option: bool) -> None:
    """Raise `InputError` if the columns have names that were not understood, since they may state another order."""
    names = table.names or table.comment_words
    is_header = count_pose_names(names) >= _MIN_POSE_NAME_COUNT or bool(table.names and table.delimiter)
    # Matrix entries in another order fail the rotation check, whereas a permuted quaternion stays valid.
    if has_option or (is_header and len(names) not in _MATRIX_COLUMN_COUNTS):
        raise InputError(
            f"{table.path} has the columns {shorten(', '.join(names), 120)}, which do not identify one position, one "
            f"quaternion or matrix, and at most one time; {_POSE_COLUMNS_HINT}."
        )
    for line_number, line in islice(iterate_text_lines(table.path), table.preamble_line_count):
        if table.column_count < min(_MATRIX_COLUMN_COUNTS) and _SCALAR_FIRST_TEXT.search(line):
            raise InputError(
                f"{table.path} mentions a scalar-first quaternion on line {line_number}, but the default order is "
                f"qx qy qz qw; {_POSE_COLUMNS_HINT}."
            )


def _read_named_trajectory(table: Table, columns: PoseColumns, units: str) -> Trajectory:
    values = _read_finite_columns(table, columns.position + columns.rotation + columns.time)
    positions, rotations, ticks = np.split(values, [3, 3 + len(columns.rotation)], axis=1)
    positions = positions * [get_length_scale(table.names[index], units) for index in columns.position]
    if rotations.shape[1] == 4:
        poses = _build_quaternion_poses(rotations, positions, table.path)
    else:
        poses = _build_matrix_poses(np.dstack([rotations.reshape(-1, 3, 3), positions]).reshape(-1, 12), table.path)
    time_names = [table.names[index] for index in columns.time]
    return Trajectory(poses, _convert_to_seconds(ticks, time_names, table.path) if time_names else None)


def _build_unnamed_trajectory(values: np.ndarray, path: Path) -> Trajectory:
    if values.shape[1] in _MATRIX_COLUMN_COUNTS:
        return Trajectory(_build_matrix_poses(values, path), None)
    if values.shape[1] != _TUM_COLUMN_COUNT:
        raise InputError(
            f"{path} has {values.shape[1]} numbers per line, but KITTI poses have 12 and TUM poses 8; "
            f"{_POSE_COLUMNS_HINT}."
        )
    poses = _build_quaternion_poses(values[:, 4:], values[:, 1:4], path)
    return Trajectory(poses, _convert_to_seconds(values[:, :1], [], path))


def _read_unnamed_columns(table: Table) -> np.ndarray:
    """Read all columns except a pandas index and the empty columns with which spreadsheets pad a table."""
    column_count = max(index + 1 for row in table.sample_rows for index, cell in enumerate(row) if cell)
    has_index = table.has_index_column or table.names[:1] == [""]
    return _read_finite_columns(table, list(range(int(has_index), min(column_count, table.column_count))))


def _read_finite_columns(table: Table, indices: list[int]) -> np.ndarray:
    """Read the columns at `indices` without the empty rows with which spreadsheets pad a table."""
    values = table.read_columns(indices)
    values = values[~np.isnan(values).all(1)]
    is_finite = np.isfinite(values).all(1)
    if not len(values) or not is_finite.all():
        row_number = int(is_finite.argmin()) + 1 if len(values) else 1
        raise InputError(f"{table.path} has a number that is missing or not finite in data row {row_number}.")
    return values


def _read_argoverse_poses(path: Path) -> np.ndarray:
    """Return (K, 8) values in TUM order, with times in nanoseconds."""
    from pyarrow import feather  # slow to import

    table = feather.read_table(path)
    values = np.column_stack([table[name].to_numpy() for name in _ARGOVERSE_COLUMNS])
    # Some poses are a few nanoseconds apart, which is below the resolution of float64 at this magnitude.
    return values[np.unique(values[:, 0].round(-3), return_index=True)[1]]


def _build_quaternion_poses(xyzw: np.ndarray, positions: np.ndarray, path: Path) -> np.ndarray:
    _require_rigid_transforms(np.abs(np.linalg.norm(xyzw, axis=1) - 1), path)
    return make_poses_from_quaternions(np.roll(xyzw, 1, axis=1), positions)


def _build_matrix_poses(values: np.ndarray, path: Path) -> np.ndarray:
    """Return (K, 4, 4) transforms from (K, 12) or (K, 16) row-major entries."""
    poses = np.tile(np.eye(4), (len(values), 1, 1))
    poses.reshape(len(values), -1)[:, : values.shape[1]] = values
    rotations = poses[:, :3, :3]
    orthogonality_errors = np.abs(rotations @ rotations.transpose(0, 2, 1) - np.eye(3)).max((1, 2))
    last_row_errors = np.abs(poses[:, 3] - (0, 0, 0, 1)).max(1)
    _require_rigid_transforms(orthogonality_errors + (np.linalg.det(rotations) < 0) + last_row_errors, path)
    return poses


def _require_rigid_transforms(errors: np.ndarray, path: Path) -> None:
    if len(invalid_indices := np.flatnonzero(~(errors < _MAX_ROTATION_ERROR))):
        index = invalid_indices[0]
        raise InputError(
            f"Pose {index + 1} of {path} is not a rotation and a translation: its error is {errors[index]:.2g} "
            f"(maximum {_MAX_ROTATION_ERROR}). For another column order, use --pose-columns."
        )


def _convert_to_seconds(ticks: np.ndarray, names: list[str], path: Path) -> np.ndarray:
    """Return (K,) increasing seconds from (K, 1) clock readings or (K, 2) seconds and nanoseconds.

    A unit in `names` is applied unless the values are Unix times, whose magnitude gives their unit.
    """
    if ticks.shape[1] == 2:
        is_split_time = (ticks[:, 0] % 1 == 0).all() and ticks[:, 1].max() < 1e9
        times = ticks[:, 0] + ticks[:, 1] / 1e9 if is_split_time else ticks[:, 0]
    else:
        ticks_per_second = parse_column_name(names[0], TICKS_PER_SECOND)[1] if names else None
        inferred_times = convert_ticks_to_seconds(ticks[:, 0])
        if inferred_times is not None and (ticks_per_second is None or inferred_times.min() > MIN_UNIX_TIME_S):
            times = inferred_times
        else:
            times = ticks[:, 0] / (ticks_per_second or 1)
    if len(invalid_indices := np.flatnonzero(np.diff(times) <= 0)):
        index = invalid_indices[0] + 1
        raise InputError(
            f"Time {index + 1} of {path}, {times[index]:.6f} s, is not later than the previous one, "
            f"{times[index - 1]:.6f} s."
        )
    return times
