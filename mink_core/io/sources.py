"""Scan files and bags behind one interface, with the timestamps, mounting and poses that they store."""

import filecmp
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from pathlib import Path

import numpy as np

from mink_core.errors import InputError
from mink_core.io.input_options import ALL_SENSORS, InputOptions
from mink_core.io.listing import find_recording_files, get_scan_stem, order_listed_files
from mink_core.io.names import parse_name_times
from mink_core.io.poses import Trajectory
from mink_core.io.ros.files import is_bag_file, is_ros2_directory, select_bag_files
from mink_core.io.scans import read_scan, require_scan_file
from mink_core.io.sensors import require_single_sensor, select_sensor_files
from mink_core.io.time_files import read_standard_time_file
from mink_core.io.timing import Clock, compute_median_interval, is_frame_counter
from mink_core.scan import Scan


@dataclass(frozen=True, eq=False)
class ScanSource:
    label: str
    """The name of the recording in messages."""
    names: list[str]
    read: Callable[[int], Scan]
    repeat_mask: np.ndarray
    """(K,) True for a scan with the same content as the previous one."""
    files: list[Path] | None = None
    stamps: np.ndarray | None = None
    """(K,) seconds, on the clock that poses and point times use."""
    clocks: Sequence[Clock] = ()
    """By priority."""
    up_vector: np.ndarray | None = None
    """(3,) the vertical in the raw frame."""
    odometry: Trajectory | None = None
    """world_from_sensor, in meters."""


def open_source(paths: Sequence[Path], options: InputOptions, require_sequence: bool) -> ScanSource:
    """Open scan files, one directory, or the files or directories of one bag. See `open_series`."""
    if not paths:
        raise InputError("The list of scans is empty.")
    label = str(paths[0]) if len(paths) == 1 else "the list of files"
    is_directory = len(paths) == 1 and paths[0].is_dir()
    if is_directory or all(map(is_ros2_directory, paths)):
        files = [file for path in paths for file in find_recording_files(path)]
    else:
        files = order_listed_files(paths)
    if all(map(is_bag_file, files)):
        return _open_bag(select_bag_files(files), label, options, require_sequence)
    for file in () if is_directory else files:
        require_scan_file(file)
    if options.topic or options.odometry:
        raise InputError(f"--topic and --odometry are for bags, but {label} contains scan files.")
    if options.sensor != ALL_SENSORS:
        files = files if options.sensor is None else select_sensor_files(files, options.sensor, label)
        if require_sequence:
            require_single_sensor(files, label)

    clocks = _find_file_clocks(files, label, options, is_directory)
    repeat_mask = np.array([False, *(require_sequence and _are_copies(*pair) for pair in pairwise(files))])
    read = partial(_read_file, files, options)
    stamps = clocks[0].times if clocks else None
    return ScanSource(label, _make_unique_names(files), read, repeat_mask, files, stamps, clocks)


def make_file_clock(path: Path, times: np.ndarray) -> Clock:
    """Wrap the `times` (K,) of a file that the user did not pass as --times."""
    ambiguity = f"{path} counts in steps of 1, which could be seconds or frame numbers"
    return Clock(path.name, times, ambiguity if is_frame_counter(times) else "")


def _open_bag(files: list[Path], label: str, options: InputOptions, require_sequence: bool) -> ScanSource:
    # Imported here because the bag libraries are slow to import.
    from mink_core.io.ros.bag import Bag
    from mink_core.io.ros.selection import drop_duplicate_messages, select_sensor_messages
    from mink_core.io.ros.stamps import build_bag_clock

    bag = Bag(files, options.topic, label)
    entries = bag.entries
    if options.sensor != ALL_SENSORS and (options.sensor or require_sequence):
        entries = select_sensor_messages(entries, options.sensor, f"{bag.topic} in {bag.label}")
    if require_sequence:
        entries = drop_duplicate_messages(entries)
    entries, clock = build_bag_clock(entries, require_sequence)
    frame = next((entry.sensor.frame for entry in entries if entry.sensor), "")
    checksums = [entry.checksum if require_sequence else None for entry in entries]
    return ScanSource(
        label,
        [f"{entry.number:06d}" for entry in entries],
        partial(bag.read_entry, entries),
        np.array([False, *(first is not None and first == second for first, second in pairwise(checksums))]),
        stamps=clock.times,
        clocks=[clock],
        up_vector=bag.find_up_vector(frame) if options.tilt is None and options.has_standard_axes else None,
        odometry=bag.read_trajectory(options.odometry, frame) if options.odometry else None,
    )


def _find_file_clocks(files: list[Path], label: str, options: InputOptions, is_directory: bool) -> list[Clock]:
    clocks = []
    if options.times is None and (options.dt is None or options.poses):
        time_file = read_standard_time_file(files, label, is_directory, is_directory and options.dt is None)
        clocks += [make_file_clock(*time_file)] if time_file else []
    if name_times := parse_name_times([get_scan_stem(path) for path in files]):
        ambiguity = (
            f"the names {files[0].name} to {files[-1].name} could hold a frame counter "
            f"or times that are {compute_median_interval(name_times.times):.3g} s apart"
        )
        clocks.append(Clock("file names", name_times.times, ambiguity if name_times.is_ambiguous else ""))
    return clocks


def _are_copies(first: Path, second: Path) -> bool:
    """Compare sizes, then bytes up to the first difference. An unreadable file is reported when its scan is read."""
    try:
        return filecmp.cmp(first, second, shallow=False) and first.stat().st_size > 0
    except OSError:
        return False


def _read_file(files: list[Path], options: InputOptions, index: int) -> Scan:
    return read_scan(files[index], options.columns, options.dtype, options.units)


def _make_unique_names(files: list[Path]) -> list[str]:
    names = [re.sub(r"[^\w.+-]|^[.-]", "_", get_scan_stem(path)) for path in files]
    if len({name.casefold() for name in names}) == len(names):
        return names
    return [f"{index:0{len(str(len(names) - 1))}d}_{name}" for index, name in enumerate(names)]
