"""A recording, which is one continuous sequence of scans, and the data sets that consist of recordings."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

import numpy as np
from pydantic import PositiveInt

from mink_core.config.base import Settings
from mink_core.datasets.dataset import Dataset, LazySequence, UserPath, require_directory
from mink_core.geometry.transforms import invert_transform
from mink_core.scan import Scan, ScanPair


@dataclass(frozen=True, eq=False)
class Recording(ABC):
    """Keeps the metadata of S scans in memory, and reads their points on demand."""

    name: str
    frame_numbers: np.ndarray
    """(S,) increasing frame numbers, possibly with gaps."""
    times: np.ndarray
    """(S,) seconds."""
    poses: np.ndarray | None
    """(S, 4, 4) world_from_scan."""

    @abstractmethod
    def read_scan(self, scan_index: int) -> Scan:
        """Read the points of a scan and their per-point attributes."""

    def read_source_and_target(self, source_index: int, target_index: int) -> Iterable[Scan]:
        """Read two scans. A format with sequential access overrides this to read both in one pass."""
        return self.read_scan(source_index), self.read_scan(target_index)

    def compute_flow(self, pair: ScanPair, source_index: int, target_index: int) -> np.ndarray | None:
        """Return the (N, 3) ground-truth flow in meters, NaN where unknown, or None if there are no annotations."""
        return None

    def get_scan_name(self, scan_index: int) -> str:
        return f"{self.frame_numbers[scan_index]:06d}"

    def load_scan(self, scan_index: int) -> Scan:
        """Load a scan with its time and pose."""
        return self._attach_time_and_pose(self.read_scan(scan_index), scan_index)

    def load_pair(self, source_index: int, target_index: int) -> ScanPair:
        """Load two scans with their ego-motion and ground-truth flow."""
        source, target = self.read_source_and_target(source_index, target_index)
        poses = self.poses
        pair = ScanPair(
            self._attach_time_and_pose(source, source_index),
            self._attach_time_and_pose(target, target_index),
            dt=float(self.times[target_index] - self.times[source_index]),
            ego_motion=None if poses is None else invert_transform(poses[target_index]) @ poses[source_index],
            name=f"{self.name}/{self.get_scan_name(source_index)}_{self.get_scan_name(target_index)}",
        )
        return replace(pair, flow=self.compute_flow(pair, source_index, target_index))

    def list_pair_indices(self, steps: Iterable[int]) -> list[tuple[int, int]]:
        """Return the sorted (source, target) indices of the scans whose frame numbers differ by one of `steps`."""
        index_by_frame = {frame: index for index, frame in enumerate(self.frame_numbers.tolist())}
        return sorted(
            (source_index, index_by_frame[frame + step])
            for step in set(steps)
            for frame, source_index in index_by_frame.items()
            if frame + step in index_by_frame
        )

    def _attach_time_and_pose(self, scan: Scan, scan_index: int) -> Scan:
        pose = None if self.poses is None else self.poses[scan_index].copy()
        return replace(scan, time=float(self.times[scan_index]), pose=pose)


class RecordingsConfig(Settings):
    """The base configuration of data sets that consist of recordings."""

    root: UserPath
    steps: tuple[PositiveInt, ...] = (1,)
    """The frame offsets between the source and the target of a pair."""
    labelled: bool = True
    """If false, no label or box file is opened."""

    @abstractmethod
    def open_recordings(self) -> Sequence[Recording]:
        """Find the selected recordings under `root`, and validate their metadata."""

    def open(self) -> Dataset:
        require_directory(self.root)
        return build_dataset(self.open_recordings(), self.steps)


def build_dataset(recordings: Sequence[Recording], steps: Sequence[int]) -> Dataset:
    """Concatenate the scans of `recordings`, and their pairs at the frame offsets `steps`."""
    scan_keys = [(recording, index) for recording in recordings for index in range(len(recording.frame_numbers))]
    pair_keys = [(recording, *indices) for recording in recordings for indices in recording.list_pair_indices(steps)]
    pairs = LazySequence(_load_pair, pair_keys, recording_ids=[key[0] for key in pair_keys])
    return Dataset(LazySequence(_load_scan, scan_keys), pairs)


def _load_scan(key: tuple[Recording, int]) -> Scan:
    recording, scan_index = key
    return recording.load_scan(scan_index)


def _load_pair(key: tuple[Recording, int, int]) -> ScanPair:
    recording, source_index, target_index = key
    return recording.load_pair(source_index, target_index)
