"""Reading the results of `mink-flow predict`, with the scans that they contain."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from mink_core.cli.manifest import Manifest
from mink_core.errors import InputError
from mink_flow.result import FlowResult, read_result_arrays

PAIR_FILE = "npz/{}.npz"
"""The path of a pair's result in an output directory. `{}` is the name of the source scan."""


class SavedPair(NamedTuple):
    name: str
    source: np.ndarray
    """(N, 3) points in meters, in the source scan's frame."""
    target: np.ndarray | None
    """(M, 3) points in meters, in the target scan's frame, or None if no file holds them."""
    result: FlowResult


@dataclass(frozen=True)
class SavedResults(Sequence[SavedPair]):
    """A lazy sequence: indexing reads the pair's file."""

    files: list[Path]

    def __len__(self) -> int:
        return len(self.files)

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, slice):
            return SavedResults(self.files[index])
        path = self.files[index]
        arrays = read_result_arrays(path)
        if "source" not in arrays:
            raise InputError(f"{path} does not hold its scans; to view it, name its source and target after it.")
        return SavedPair(path.stem, arrays["source"], _read_target_points(path, arrays), FlowResult.from_arrays(arrays))


def open_results(path: str | Path) -> SavedResults:
    """Open one .npz file, or the pairs of a finished or interrupted output directory in scan order."""
    path = Path(path)
    if not path.is_dir():
        return SavedResults([path])
    names = [record.name for record in Manifest.read(path).records if not record.skipped]
    files = [file for name in names[:-1] if (file := path / PAIR_FILE.format(name)).exists()]
    if not files:
        raise InputError(f"{path} holds no flow results yet.")
    return SavedResults(files)


def _read_target_points(path: Path, arrays: dict[str, np.ndarray]) -> np.ndarray | None:
    """An output directory stores each scan once, so a pair's target is the source of the next pair."""
    if "target" in arrays or "target_name" not in arrays:
        return arrays.get("target")
    next_path = path.with_name(f"{arrays['target_name']}.npz")
    return read_result_arrays(next_path).get("source") if next_path.exists() else None
