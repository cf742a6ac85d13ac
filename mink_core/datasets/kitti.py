"""SemanticKITTI, KITTI odometry, SemanticPOSS and SynLiDAR, which all use the layout `sequences/NN/velodyne`."""

from abc import abstractmethod
from dataclasses import replace
from pathlib import Path
from typing import ClassVar, Literal

import numpy as np

from mink_core.datasets.dataset import Dataset, list_files, parse_frame_number, require_directory
from mink_core.datasets.files import FileRecording, get_label_path
from mink_core.datasets.labels import (
    BYTES_PER_LABEL,
    SEMANTICKITTI,
    SEMANTICPOSS,
    SYNLIDAR,
    Numbering,
    validate_file_sizes,
)
from mink_core.datasets.recording import Recording, RecordingsConfig, build_dataset
from mink_core.datasets.selection import DirectoryNames, select_names
from mink_core.errors import InputError
from mink_core.geometry.transforms import invert_transform
from mink_core.io.listing import sort_naturally
from mink_core.io.poses import read_kitti_calibration, read_poses, read_times
from mink_core.io.scans import KITTI_WIDTH

SCAN_PERIOD_S = 0.1


class KittiLayoutConfig(RecordingsConfig):
    NUMBERING: ClassVar[Numbering] = SEMANTICKITTI

    sequences: DirectoryNames = None

    def open_recordings(self) -> list[Recording]:
        return [self._open_sequence(directory, self.NUMBERING) for directory in self._list_sequences()]

    def open_with_custom_numbering(self) -> Dataset:
        """Open the data set with class IDs that the caller validates and interprets."""
        numbering = Numbering(foreground=())
        return build_dataset([self._open_sequence(path, numbering) for path in self._list_sequences()], self.steps)

    @abstractmethod
    def _find_pose_file(self, sequence_directory: Path) -> Path | None: ...

    def _find_label_directory(self, sequence_directory: Path) -> Path | None:
        label_directory = sequence_directory / "labels"
        return label_directory if label_directory.is_dir() else None

    def _list_sequences(self) -> list[Path]:
        parent = self.root / "sequences" if (self.root / "sequences").is_dir() else require_directory(self.root)
        names = [path.parent.name for path in sort_naturally(parent.glob("*/velodyne"))]
        if not names:
            raise InputError(f"{self.root} is not the data set's root: it contains no sequences/NN/velodyne directory.")
        return [parent / name for name in select_names(names, self.sequences, parent, "sequence")]

    def _open_sequence(self, directory: Path, numbering: Numbering) -> Recording:
        label_directory = self._find_label_directory(directory) if self.labelled else None
        scan_paths = list_files(directory / "velodyne", [".bin"])
        frames = np.array([parse_frame_number(path) for path in scan_paths])
        for path in scan_paths:
            label_path = label_directory and get_label_path(label_directory, path)
            validate_file_sizes(path, KITTI_WIDTH, label_path, BYTES_PER_LABEL)
        times = frames * SCAN_PERIOD_S
        recording = FileRecording(directory.name, frames, times, None, scan_paths, label_directory, numbering)

        # Labels are validated before poses, because a wrong `kind` also explains a missing pose file.
        if label_directory is not None and numbering.valid_ids is not None and scan_paths[0].stat().st_size:
            numbering.validate_ground_classes(recording.read_scan(0), scan_paths[0])
        if (time_path := directory / "times.txt").exists():
            recording = replace(recording, times=select_frame_lines(read_times(time_path), frames, time_path))
        if (pose_path := self._find_pose_file(directory)) is not None:
            camera_from_lidar = read_kitti_calibration(directory / "calib.txt")
            camera_poses = select_frame_lines(read_poses(pose_path).poses, frames, pose_path)
            recording = replace(recording, poses=invert_transform(camera_from_lidar) @ camera_poses @ camera_from_lidar)
        return recording


class SemanticKittiConfig(KittiLayoutConfig):
    kind: Literal["semantickitti"] = "semantickitti"

    def _find_pose_file(self, sequence_directory: Path) -> Path:
        return sequence_directory / "poses.txt"


class KittiOdometryConfig(KittiLayoutConfig):
    kind: Literal["kitti_odometry"] = "kitti_odometry"

    def _find_pose_file(self, sequence_directory: Path) -> Path | None:
        path = sequence_directory.absolute().parents[1] / "poses" / f"{sequence_directory.name}.txt"
        return path if path.exists() else None  # Poses are published for sequences 00 to 10 only.

    def _find_label_directory(self, sequence_directory: Path) -> None:
        return None


class SemanticPossConfig(KittiLayoutConfig):
    NUMBERING: ClassVar[Numbering] = SEMANTICPOSS

    kind: Literal["semanticposs"] = "semanticposs"

    def _find_pose_file(self, sequence_directory: Path) -> Path | None:
        path = sequence_directory / "poses.txt"
        return path if path.exists() else None


class SynLidarConfig(KittiLayoutConfig):
    NUMBERING: ClassVar[Numbering] = SYNLIDAR

    kind: Literal["synlidar"] = "synlidar"
    steps: tuple[()] = ()
    """SynLiDAR has neither timestamps nor poses, so it has no pairs."""

    def _find_pose_file(self, sequence_directory: Path) -> None:
        return None

    def _find_label_directory(self, sequence_directory: Path) -> Path:
        return require_directory(sequence_directory / "labels")


def select_frame_lines(table: np.ndarray, frames: np.ndarray, path: Path) -> np.ndarray:
    """Return the entry of each frame from `table`, which has one entry per line of the file `path`.

    A frame number is a zero-based line number, except that frames 1 to N match the lines of an N-line file in order.
    """
    if np.array_equal(frames, np.arange(1, len(table) + 1)):
        return table
    if frames[-1] >= len(table):
        raise InputError(f"{path} has {len(table)} lines, too few for frame {frames[-1]}.")
    return table[frames]
