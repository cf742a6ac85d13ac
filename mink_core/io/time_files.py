"""Timestamps in files that are stored next to the scans."""

import logging
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import numpy as np

from mink_core.errors import InputError
from mink_core.io.input_options import DEFAULT_DT_S
from mink_core.io.listing import get_recording_directory
from mink_core.io.matching import find_line_indices
from mink_core.io.poses import read_poses, read_times
from mink_core.io.timing import SequenceError, compute_median_interval, is_frame_counter, is_same_period

logger = logging.getLogger(__name__)

_STANDARD_NAMES = ("times.txt", "timestamps.txt")
_TIME_FILE = re.compile(r"(.*[._ -])?(times?|(time_?)?stamps?)([._ -]\D*)?\.(txt|csv|tsv)", re.IGNORECASE)
_POSE_FILE = re.compile(
    r"(.*[._ -])?(poses?|traj|trajectory|tum|odom|odometry|ground_?truth)([._ -]\D*)?\.(txt|csv|tsv|tum)", re.IGNORECASE
)


class TimeFile(NamedTuple):
    path: Path
    times: np.ndarray
    """(K,) seconds, one per scan."""


def read_standard_time_file(
    files: list[Path], label: str, is_whole_recording: bool, is_required: bool
) -> TimeFile | None:
    """Read times.txt or timestamps.txt of the recording. If it is invalid, raise if `is_required`, otherwise warn."""
    directories = files[0].parent, get_recording_directory(files[0].parent)
    path = next(filter(Path.is_file, (directory / name for directory in directories for name in _STANDARD_NAMES)), None)
    if path is None or len({file.parent for file in files}) > 1:
        return None
    try:
        times = read_times(path)
        # Files that were picked from the directory need not be the ones that the lines belong to.
        if is_whole_recording and len(times) == len(files):
            return TimeFile(path, times)
        if (indices := find_line_indices(len(times), files)) is None:
            raise InputError(f"{path} has {len(times)} lines, but {label} has {len(files)} scans.")
    except InputError as error:
        if is_required:
            raise InputError(f"{str(error).removesuffix('.')}; correct it, or pass --times or --dt.") from error
        logger.warning("%s Its timestamps are not used.", error)
        return None
    return TimeFile(path, times[indices])


def iterate_other_time_files(files: list[Path]) -> Iterator[TimeFile]:
    """Yield each timestamp or pose file, in the scans' directory or its parent, that has a time for every scan.

    Raise SequenceError if the parent's times.txt matches no scans but contradicts the default period.
    """
    scan_directory = files[0].parent.absolute()
    for path in (*_list_entries(scan_directory), *_list_entries(scan_directory.parent)):
        if (times := _read_any_times(path)) is None or is_frame_counter(times):
            continue
        # Other files may be of a sensor with a higher rate, so a frame number does not index their lines.
        is_standard = path.name in _STANDARD_NAMES
        if (indices := find_line_indices(len(times), files, use_frame_numbers=is_standard)) is not None:
            yield TimeFile(path, times[indices])
            continue
        period = compute_median_interval(times) or DEFAULT_DT_S
        if is_standard and path.parent != scan_directory and not is_same_period(period, DEFAULT_DT_S):
            raise SequenceError(
                f"{path} has {len(times)} times that are {period:.3g} s apart, but there are {len(files)} scans; "
                "pass --dt SECONDS or --times FILE."
            )


def _list_entries(directory: Path) -> list[Path]:
    with suppress(OSError):  # The parent may not be readable.
        return sorted(path for path in directory.iterdir() if not path.name.startswith("."))
    return []


def _read_any_times(path: Path) -> np.ndarray | None:
    with suppress(InputError):  # The user did not select this file, so it may hold anything.
        if _POSE_FILE.fullmatch(path.name):
            return read_poses(path).times
        if _TIME_FILE.fullmatch(path.name):
            return read_times(path)
    return None
