"""Directories with one `.npz` file per pair of scans."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Literal

import numpy as np

from mink_core.config.base import Settings
from mink_core.datasets.dataset import Dataset, LazySequence, UserPath, list_files
from mink_core.errors import InputError
from mink_core.io.scans import build_scan_from_array, read_arrays
from mink_core.scan import UNKNOWN, Scan, ScanPair


class PairsConfig(Settings):
    """Each file has `source`, `target` and `dt`, and optionally `flow`, `ego_motion`, `foreground` and `ground`."""

    kind: Literal["pairs"] = "pairs"
    root: UserPath

    def open(self) -> Dataset:
        return open_pair_files(list_files(self.root, [".npz"], recursive=True), self._read_pair)

    def _read_pair(self, path: Path) -> ScanPair:
        arrays = read_arrays(path, "source", "target", "dt")
        points = build_scan_from_array(arrays["source"], path).points
        point_count = len(points)
        dt = get_optional_array(arrays, "dt", (), np.float64, path)
        if dt is None or not 0 < dt < np.inf:
            raise InputError(f"{path} has dt = {dt}, but the time between scans must be positive.")
        if len(invalid_values := np.setdiff1d(arrays.get("foreground", []), (UNKNOWN, 0, 1))):
            raise InputError(
                f"'foreground' in {path} has the value {invalid_values[0]}, but it is a mask, not class IDs: "
                f"use 1 for foreground, 0 for background and {UNKNOWN} for unknown."
            )
        source = Scan(
            points,
            foreground=get_optional_array(arrays, "foreground", (point_count,), np.int8, path),
            ground=get_optional_array(arrays, "ground", (point_count,), np.bool_, path),
        )
        return ScanPair(
            source,
            build_scan_from_array(arrays["target"], path),
            float(dt),
            ego_motion=get_optional_array(arrays, "ego_motion", (4, 4), np.float64, path),
            flow=get_optional_array(arrays, "flow", (point_count, 3), np.float32, path),
            name=get_pair_name(self.root, path),
        )


def open_pair_files(paths: list[Path], read_pair: Callable[[Path], ScanPair]) -> Dataset:
    """Return a data set with one pair per file. Its scans are the sources, and each directory is one recording."""
    read_pair(paths[0])  # Reject unrelated .npz files before any work starts.
    pairs = LazySequence(read_pair, paths, recording_ids=[path.parent for path in paths])
    return Dataset(LazySequence(partial(_read_source, read_pair), paths), pairs)


def get_pair_name(root: Path, path: Path) -> str:
    return path.relative_to(root).with_suffix("").as_posix()


def get_optional_array(
    arrays: dict[str, np.ndarray], name: str, shape: tuple[int, ...], dtype: type, path: Path
) -> np.ndarray | None:
    """Return `arrays[name]` as `dtype`, or None if it is absent. Raise InputError if its shape is not `shape`."""
    if name not in arrays:
        return None
    if arrays[name].shape != shape:
        raise InputError(f"{path} contains {name!r} of shape {arrays[name].shape}, but {shape} is expected.")
    return arrays[name].astype(dtype)


def _read_source(read_pair: Callable[[Path], ScanPair], path: Path) -> Scan:
    return read_pair(path).source
