"""Scan files, a directory or a bag as one sequence of scans, in meters and seconds with z up."""

import logging
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import overload

import numpy as np

from mink_core.errors import InputError
from mink_core.geometry.transforms import compute_rotation_angle, transform_points
from mink_core.io.axes import build_axis_conversion
from mink_core.io.column_names import METERS_PER_UNIT
from mink_core.io.formats.point_times import rebase_point_times, scale_normalized_times
from mink_core.io.input_options import InputOptions
from mink_core.io.matching import compute_scan_poses, convert_camera_poses, find_line_indices
from mink_core.io.poses import Trajectory, read_poses, read_times
from mink_core.io.scan_times import assign_nominal_times, resolve_scan_times
from mink_core.io.sources import ScanSource, make_file_clock, open_source
from mink_core.io.timing import Clock
from mink_core.scan import Scan

logger = logging.getLogger(__name__)


@dataclass(frozen=True, eq=False)
class ScanSeries(Sequence[Scan]):
    """Scans that are read on access. An invalid scan raises InputError, and the others remain readable."""

    names: list[str]
    """Unique, and valid as file stems."""
    times: np.ndarray
    """(K,) increasing seconds."""
    time_source: str
    """The origin of `times`, for messages."""
    poses: np.ndarray | None
    """(K, 4, 4) world_from_scan."""
    scan_from_raw: np.ndarray
    """(4, 4) change of axes, units and tilt that is applied to the stored points."""
    files: list[Path] | None
    """The file of each scan; None for a bag."""
    _read: Callable[[int], Scan]
    _source_indices: list[int]

    def __len__(self) -> int:
        return len(self._source_indices)

    def __iter__(self) -> Iterator[Scan]:
        return (self[index] for index in range(len(self)))

    @overload
    def __getitem__(self, index: int) -> Scan: ...
    @overload
    def __getitem__(self, index: slice) -> "ScanSeries": ...
    def __getitem__(self, index: int | slice) -> "Scan | ScanSeries":
        if isinstance(index, slice):
            return self._select_scans(list(range(len(self))[index]))
        pose = None if self.poses is None else self.poses[index].copy()
        return replace(self._read(self._source_indices[index]), time=float(self.times[index]), pose=pose)

    def get_display_name(self, index: int) -> str:
        """Return the name of a scan for messages."""
        return str(self.files[index]) if self.files else f"Scan {self.names[index]}"

    def _select_scans(self, indices: list[int]) -> "ScanSeries":
        return replace(
            self,
            names=[self.names[index] for index in indices],
            times=self.times[indices],
            poses=None if self.poses is None else self.poses[indices],
            files=self.files and [self.files[index] for index in indices],
            _source_indices=[self._source_indices[index] for index in indices],
        )


def open_series(
    paths: Sequence[str | Path],
    options: InputOptions = InputOptions(),  # noqa: B008
    require_sequence: bool = True,
) -> ScanSeries:
    """Open `paths`: scan files in the order to use, one directory, or one bag.

    With `require_sequence`, the series is one sensor's scans without repeats, and ambiguous times raise
    SequenceError. Without it, for scans that are processed independently, every scan is kept and times are nominal.
    """
    source = open_source([Path(path) for path in paths], options, require_sequence)
    if options.times is not None:
        times = read_times(options.times)
        times = times[_match_lines(source, len(times), options.times)]
        source = replace(source, stamps=times, clocks=[Clock(options.times.name, times)])
    raw_poses, source = _read_raw_poses(source, options)
    scan_times = resolve_scan_times(source, options) if require_sequence else assign_nominal_times(source, options.dt)

    conversion = build_axis_conversion(options, source.up_vector)
    if options.tilt is None and (angle := compute_rotation_angle(conversion.level_from_upright)):
        logger.info("Leveling the scans by %.1f degrees, the mounting in the bag's TF tree", np.degrees(angle))
    indices, time_sign = scan_times.indices.tolist(), scan_times.direction if options.deskew else 0
    series = ScanSeries(
        [source.names[index] for index in indices],
        scan_times.times,
        scan_times.origin,
        None if raw_poses is None else conversion.convert_poses(raw_poses)[indices],
        conversion.scan_from_raw,
        source.files and [source.files[index] for index in indices],
        partial(_read_converted_scan, source, conversion.scan_from_raw, time_sign, scan_times.period),
        indices,
    )
    if series.poses is None or (has_pose := np.isfinite(series.poses).all((1, 2))).all():
        return series
    logger.warning(
        "Skipping %d of %d scans, first %s: %s has no pose near their times.",
        *((~has_pose).sum(), len(series), series.names[has_pose.argmin()], options.poses or options.odometry),
    )
    return series._select_scans(np.flatnonzero(has_pose).tolist())


def _read_converted_scan(
    source: ScanSource, scan_from_raw: np.ndarray, time_sign: int, period: float | None, index: int
) -> Scan:
    """`time_sign` multiplies the point times, and 0 removes them."""
    scan = scale_normalized_times(source.read(index), period)
    if source.stamps is not None:
        scan = rebase_point_times(scan, float(source.stamps[index]))
    if scan.point_times is not None:
        scan = replace(scan, point_times=scan.point_times * time_sign if time_sign else None)
    if np.array_equal(scan_from_raw, np.eye(4)):
        return scan
    return replace(scan, points=transform_points(scan_from_raw, scan.points))


def _read_raw_poses(source: ScanSource, options: InputOptions) -> tuple[np.ndarray | None, ScanSource]:
    """Return (K, 4, 4) poses in the recording's axes and units, and `source` with any clock of the pose file."""
    if source.odometry is not None and source.stamps is not None:
        poses = compute_scan_poses(source.odometry, source.stamps, f"{options.odometry} in {source.label}")
        poses[:, :3, 3] /= METERS_PER_UNIT[options.units]
        return poses, source
    if options.poses is None:
        return None, source
    poses, times = read_poses(options.poses, options.pose_columns, options.units)
    if source.files and options.has_standard_axes:
        poses = convert_camera_poses(poses, options.poses, source.files[0].parent)
    if times is not None and np.array_equal(times - times[0], np.arange(len(times))) and times[0] <= 1:
        times = None  # Odometry programs write frame numbers for scans without timestamps.
    if times is not None and source.stamps is not None and len(times) != len(source.names):
        return compute_scan_poses(Trajectory(poses, times), source.stamps, options.poses), source
    indices = _match_lines(source, len(poses), options.poses)
    if times is not None and options.times is None:
        source = replace(source, clocks=[make_file_clock(options.poses, times[indices]), *source.clocks])
    return poses[indices], source


def _match_lines(source: ScanSource, line_count: int, path: Path) -> np.ndarray:
    """Return (K,) each scan's line in the file `path` that the user passed."""
    if line_count == len(source.names):
        return np.arange(line_count)
    if not source.files or (indices := find_line_indices(line_count, source.files)) is None:
        raise InputError(f"{path} has {line_count} lines, but {source.label} has {len(source.names)} scans.")
    return indices
