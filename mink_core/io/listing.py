"""Selection and order of the scan files or bag files in a directory."""

import logging
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from pathlib import Path
from textwrap import shorten

from mink_core.errors import InputError
from mink_core.io.names import NUMBER, get_name_pattern, pad_fractions
from mink_core.io.ros.files import is_bag_file, is_ros2_directory, select_bag_files
from mink_core.io.scans import SCAN_FORMATS, read_header, read_scan

logger = logging.getLogger(__name__)

_SCAN_SUBDIRECTORIES = ("velodyne", "velodyne_points/data", "sensors/lidar")  # KITTI, raw KITTI, Argoverse 2
_METADATA_STEM = re.compile(
    r"(.*[._ -])?(readme|licen[cs]e|notes?|times|(time)?stamps|poses?|calib|calibration|trajectory|objects)([._ -]\D*)?"
)
_RESULT_MARKER = "mink-flow"
_MIN_SCAN_POINTS = 50  # More rows than a calibration matrix or a note has.
_MAX_PROBED_FILES = 3


def sort_naturally(paths: Iterable[Path]) -> list[Path]:
    """Sort by the values of the numbers in each path: scan_2 before scan_10, and 1.25 before 1.5."""
    paths = sorted(paths)
    keys = {}
    for path, name in zip(paths, pad_fractions([path.name for path in paths]), strict=True):
        parts = NUMBER.split((path.parent / name).as_posix().lower())
        keys[path] = [(float if "." in part else int)(part) if index % 2 else part for index, part in enumerate(parts)]
    return sorted(paths, key=keys.__getitem__)


def get_scan_stem(path: Path) -> str:
    return path.stem[: -len(".pcd")] if path.name.lower().endswith(".pcd.bin") else path.stem


def find_recording_files(directory: Path) -> list[Path]:
    """Return the scan files or the bag files of `directory`, in order. Raise InputError if there are none."""
    entries = _list_visible_entries(directory)
    bag_files = [path for path in entries if is_bag_file(path)]
    if bag_files and is_ros2_directory(directory):
        return select_bag_files(bag_files, directory)
    layouts = (directory / name.removeprefix(f"{directory.absolute().name}/") for name in _SCAN_SUBDIRECTORIES)
    scan_files = list_scan_files(next(filter(Path.is_dir, layouts), directory))
    if bag_files and (len(scan_files) < 2 or not contain_scans(scan_files)):
        return select_bag_files(bag_files)
    if not scan_files:
        subdirectories = [path.name for path in entries if path.is_dir()]
        hint = f"; try one of its subdirectories: {shorten(', '.join(subdirectories), 100)}" if subdirectories else ""
        raise InputError(f"{directory} holds no scan files and no bag{hint}.")
    return scan_files


def get_recording_directory(scan_directory: Path) -> Path:
    """Return the directory of the timestamps and the calibration: the parent in a data set's layout."""
    directory = scan_directory.absolute()
    return directory.parent if any(directory.match(name) for name in _SCAN_SUBDIRECTORIES) else scan_directory


def list_scan_files(directory: Path) -> list[Path]:
    """Return the largest group of similarly named scan files, in natural order."""
    files = [
        path
        for path in _list_visible_entries(directory)
        if path.suffix.lower() in SCAN_FORMATS and not _METADATA_STEM.fullmatch(path.stem.lower()) and not path.is_dir()
    ]
    files = [path for path in files if not _is_result_file(path)]
    groups = [group for suffix in SCAN_FORMATS if (group := [path for path in files if path.suffix.lower() == suffix])]
    if not groups:
        return []
    groups.sort(key=len, reverse=True)
    main_group = groups[0] if len(groups) == 1 else next(filter(contain_scans, groups), groups[0])
    files_by_stem = {get_scan_stem(path): path for path in _drop_unrelated_files(main_group, directory)}
    patterns = set(map(_get_pattern, files_by_stem.values()))
    for group in groups:  # A recording may change its format midway.
        others = [path for path in group if _get_pattern(path) in patterns and get_scan_stem(path) not in files_by_stem]
        if others and contain_scans(others):
            files_by_stem |= {get_scan_stem(path): path for path in others}
    return sort_naturally(files_by_stem.values())


def order_listed_files(files: Sequence[Path]) -> list[Path]:
    """Keep the caller's order, unless it is that of a shell wildcard, which puts 10 before 2."""
    names = list(map(str, files))
    shell_orders = sorted(names), sorted(names, key=lambda name: re.sub(r"[\W_]", "", name).lower())
    return sort_naturally(files) if len(files) > 2 and names in shell_orders else list(files)


def contain_scans(files: list[Path]) -> bool:
    """Test a few evenly spaced `files` for a readable scan."""
    return any(map(_is_scan_file, files[:: -(-len(files) // _MAX_PROBED_FILES)]))


def _list_visible_entries(directory: Path) -> list[Path]:
    return sort_naturally(path for path in directory.iterdir() if not path.name.startswith((".", "~$")))


def _get_pattern(path: Path) -> str:
    return get_name_pattern(get_scan_stem(path))


def _drop_unrelated_files(files: list[Path], directory: Path) -> list[Path]:
    """Drop single files such as map.pcd among numbered scans, and numbered files that hold no scans."""
    counts = Counter(map(_get_pattern, files))
    groups = [[path for path in files if _get_pattern(path) == name] for name, count in counts.items() if count > 1]
    if 2 * sum(map(len, groups)) <= len(files):
        return files
    if len(groups) > 1:
        groups = list(filter(contain_scans, groups)) or groups
    selected = [path for group in groups for path in group]
    if skipped := sorted(path.name for path in set(files) - set(selected)):
        logger.info("Skipping %s in %s: not named like the scans", shorten(", ".join(skipped), 100), directory)
    return selected


def _is_result_file(path: Path) -> bool:
    """A PLY result holds the points of a scan, so only its header distinguishes it."""
    try:
        return path.suffix.lower() == ".ply" and any(
            _RESULT_MARKER in line for line in read_header(path, "end_header")[0]
        )
    except (InputError, OSError):
        return False  # Reported when the scan is read.


def _is_scan_file(path: Path) -> bool:
    try:
        return len(read_scan(path).points) >= _MIN_SCAN_POINTS
    except InputError:
        return False
