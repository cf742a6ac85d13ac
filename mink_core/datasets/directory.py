"""A data set from one recording: a directory of scans, or a bag."""

from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import Literal, Self

import numpy as np
from pydantic import PositiveFloat, model_validator

from mink_core.datasets.dataset import Dataset, UserPath, require_directory
from mink_core.datasets.files import FileRecording, get_label_path
from mink_core.datasets.labels import Numbering
from mink_core.datasets.partial_labels import SEMANTICKITTI_WITH_PARTIAL_LABELS
from mink_core.datasets.recording import RecordingsConfig, build_dataset
from mink_core.errors import InputError
from mink_core.io.input_options import InputOptions
from mink_core.io.poses import read_poses
from mink_core.io.ros.files import is_bag_file
from mink_core.io.scans import KITTI_WIDTH, NUSCENES_WIDTH, translate_read_errors
from mink_core.io.series import ScanSeries, open_series
from mink_core.io.timing import SequenceError
from mink_core.scan import Scan, ScanPair


@dataclass(frozen=True, eq=False)
class SeriesRecording(FileRecording):
    """A recording that is read through a ScanSeries. `scan_paths` is empty for a bag."""

    series: ScanSeries
    use_labels: bool
    sequence_problem: str | None
    """Why the scans cannot be paired. Single scans remain usable."""

    def get_scan_name(self, index: int) -> str:
        return self.series.names[index]

    def load_pair(self, source_index: int, target_index: int) -> ScanPair:
        if self.sequence_problem:
            raise SequenceError(f"{self.sequence_problem} In a data set, set the key of the same name.")
        return super().load_pair(source_index, target_index)

    def _read_points(self, index: int) -> Scan:
        scan = self.series[index]
        if not (self.scan_paths and self.use_labels) or (path := self.scan_paths[index]).suffix.lower() != ".npz":
            return scan
        with translate_read_errors(path), np.load(path) as archive:
            labels = archive.get("labels")
        if labels is not None and labels.dtype.kind not in "iub":
            raise InputError(f"{path} has labels of type {labels.dtype}, but class ids must be integers.")
        return scan if labels is None else self.numbering.attach_labels(scan, labels, path)


class FolderConfig(RecordingsConfig):
    """`root` is a directory of scans or a bag. The settings up to `repeats` are those of `InputOptions`."""

    kind: Literal["folder", "bag"] = "folder"
    poses: UserPath | None = None
    """A KITTI or TUM file with the sensor's poses."""
    times: UserPath | None = None
    """A file with one timestamp per scan. It overrides the timestamps of TUM poses."""
    dt: PositiveFloat | None = None
    """Seconds between scans, unless `times` or `poses` has timestamps. Default: the recording's timestamps."""
    topic: str | None = None
    odometry: str | None = None
    axes: str = InputOptions.axes
    units: str = InputOptions.units
    tilt: tuple[float, float] | None = None
    deskew: bool = InputOptions.deskew
    columns: str | None = None
    dtype: str | None = None
    pose_columns: str | None = None
    sensor: str | None = None
    repeats: str | None = None
    labels: UserPath | None = None
    """A directory with a SemanticKITTI-style NAME.label for each scan."""
    foreground_labels: tuple[int, ...] | None = None
    """The class ids of movable objects. Default: SemanticKITTI's ids."""
    ignore_labels: tuple[int, ...] = ()
    ground_labels: tuple[int, ...] = ()

    @model_validator(mode="after")
    def _validate_custom_labels(self) -> Self:
        if self.foreground_labels is None and (self.ignore_labels or self.ground_labels):
            raise ValueError("ignore_labels and ground_labels describe custom class ids, so set foreground_labels too")
        return self

    def open(self) -> Dataset:
        (recording,) = self.open_recordings()
        return build_dataset([recording], self.steps)

    def open_recordings(self) -> list[SeriesRecording]:
        root = self.root if is_bag_file(self.root) else require_directory(self.root)
        options, sequence_problem = self._build_input_options(), None
        try:
            series = open_series([root], options, require_sequence=bool(self.steps))
        except SequenceError as error:
            series, sequence_problem = open_series([root], options, require_sequence=False), str(error)
        if self.labels is not None and series.files is None:
            raise InputError(f"labels are matched to scan files by name, but {root} is a bag.")
        label_directory = require_directory(self.labels) if self.labels and self.labelled else None
        recording = SeriesRecording(
            root.resolve().name,
            np.arange(len(series)),
            series.times,
            series.poses,
            series.files or [],
            label_directory,
            self._build_numbering(),
            series,
            self.labelled,
            sequence_problem,
        )
        self._validate_labels(recording)
        return [recording]

    def _build_input_options(self) -> InputOptions:
        options = InputOptions(**{field.name: getattr(self, field.name) for field in fields(InputOptions)})
        has_pose_times = self.poses is not None and read_poses(self.poses, self.pose_columns).times is not None
        return replace(options, dt=None) if self.times is not None or has_pose_times else options

    def _validate_labels(self, recording: FileRecording) -> None:
        if recording.read_scan(0).labels is None:
            return
        for index, path in enumerate(recording.scan_paths):
            if not self._has_matching_size(path):
                recording.read_scan(index)  # Raises if the label count differs from the point count.

    def _has_matching_size(self, scan_file: Path) -> bool:
        """Compare the sizes of a `.bin` and its label file, which avoids reading every scan."""
        if self.labels is None or scan_file.suffix != ".bin":
            return False
        with translate_read_errors(path := get_label_path(self.labels, scan_file)):
            return scan_file.stat().st_size / path.stat().st_size in (KITTI_WIDTH, NUSCENES_WIDTH)

    def _build_numbering(self) -> Numbering:
        if self.foreground_labels is None:
            return SEMANTICKITTI_WITH_PARTIAL_LABELS
        return Numbering(self.foreground_labels, self.ignore_labels, self.ground_labels)
