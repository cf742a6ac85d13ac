"""The top LiDAR of Waymo Open's Parquet release, in the vehicle frame."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

import numpy as np
from pyarrow import parquet
from pydantic import PositiveInt

from mink_core.datasets.cuboids import Cuboid, attach_cuboid_labels, compute_cuboid_flow
from mink_core.datasets.dataset import list_files
from mink_core.datasets.recording import Recording, RecordingsConfig
from mink_core.datasets.selection import Names, select_names
from mink_core.datasets.waymo_images import LASER, TIMESTAMP, TOP_LASER, TopLidar, read_range_images
from mink_core.errors import InputError
from mink_core.geometry.transforms import make_yaw_transform
from mink_core.io.scans import translate_read_errors
from mink_core.scan import UNKNOWN, Scan, ScanPair

FOREGROUND_TYPES = (1, 2, 4)
"""Vehicle, pedestrian and cyclist. These are the values of `Scan.labels`. Signs (type 3) are background."""
_BOX_PREFIX = "[LiDARBoxComponent]."
_CALIBRATION_PREFIX = "[LiDARCalibrationComponent]."


class WaymoConfig(RecordingsConfig):
    """`root` is the directory of one split, such as `training`."""

    kind: Literal["waymo"] = "waymo"
    segments: Names = None
    first: PositiveInt | None = None
    """The maximum number of segments to use."""

    def open_recordings(self) -> list[Recording]:
        if not (self.root / "lidar").is_dir():
            raise InputError(
                f"{self.root} is not one split of Waymo's Parquet release: it contains no lidar directory."
            )
        available_names = sorted(path.stem for path in list_files(self.root / "lidar", [".parquet"]))
        return [
            _open_segment(self.root, name, self.labelled)
            for name in select_names(available_names, self.segments, self.root, "segment")[: self.first]
        ]


@dataclass(frozen=True, eq=False)
class WaymoSegment(Recording):
    poses: np.ndarray
    root: Path
    timestamps_us: np.ndarray
    lidar: TopLidar
    has_boxes: bool

    def read_scan(self, scan_index: int) -> Scan:
        return next(self._read_scans([scan_index]))

    def read_source_and_target(self, source_index: int, target_index: int) -> Iterable[Scan]:
        return self._read_scans([source_index, target_index])

    def compute_flow(self, pair: ScanPair, source_index: int, target_index: int) -> np.ndarray | None:
        if not self.has_boxes:
            return None
        return compute_cuboid_flow(pair, self._read_cuboids(source_index), self._read_cuboids(target_index))

    def _read_scans(self, scan_indices: Sequence[int]) -> Iterator[Scan]:
        timestamps_us = self.timestamps_us[list(scan_indices)].tolist()
        images = read_range_images(
            _get_component_path(self.root, "lidar", self.name), "[LiDARComponent]", timestamps_us
        )
        pixel_poses = read_range_images(
            _get_component_path(self.root, "lidar_pose", self.name), "[LiDARPoseComponent]", timestamps_us
        )
        for scan_index, image, pixel_pose in zip(scan_indices, images, pixel_poses, strict=True):
            _, intensity, _, no_label_zone = image[image[..., 0] > 0].T
            scan = Scan(
                self.lidar.unproject_ranges(image[..., 0], pixel_pose, self.poses[scan_index]),
                intensity=intensity.copy(),
                pixels=np.argwhere(image[..., 0] > 0).astype(np.int16),
            )
            if self.has_boxes:
                scan = attach_cuboid_labels(scan, self._read_cuboids(scan_index))
                unknown_mask = (no_label_zone > 0) & (scan.foreground == 0)
                scan = replace(scan, foreground=np.where(unknown_mask, UNKNOWN, scan.foreground == 1).astype(np.int8))
            yield scan

    def _read_cuboids(self, scan_index: int) -> list[Cuboid]:
        with translate_read_errors(path := _get_component_path(self.root, "lidar_box", self.name)):
            table = parquet.read_table(path)
            object_ids = table["key.laser_object_id"].unique().to_pylist()
            return [
                Cuboid(
                    object_ids.index(box["key.laser_object_id"]) + 1,
                    box[f"{_BOX_PREFIX}type"],
                    make_yaw_transform(
                        box[f"{_BOX_PREFIX}box.heading"], [box[f"{_BOX_PREFIX}box.center.{axis}"] for axis in "xyz"]
                    ),
                    np.array([box[f"{_BOX_PREFIX}box.size.{axis}"] for axis in "xyz"]),
                )
                for box in table.filter(table[TIMESTAMP].to_numpy() == self.timestamps_us[scan_index]).to_pylist()
                if box[f"{_BOX_PREFIX}type"] in FOREGROUND_TYPES
            ]


def _open_segment(root: Path, name: str, use_labels: bool) -> WaymoSegment:
    _read_record_count(_get_component_path(root, "lidar", name))
    _read_record_count(_get_component_path(root, "lidar_pose", name))
    # The test split has no boxes.
    has_boxes = (
        use_labels
        and (root / "lidar_box").is_dir()
        and _read_record_count(_get_component_path(root, "lidar_box", name)) > 0
    )
    with translate_read_errors(path := _get_component_path(root, "vehicle_pose", name)):
        table = parquet.read_table(path).sort_by(TIMESTAMP)
        timestamps_us = table[TIMESTAMP].to_numpy()
        poses = np.reshape(table["[VehiclePoseComponent].world_from_vehicle.transform"].to_pylist(), (-1, 4, 4))
    with translate_read_errors(path := _get_component_path(root, "lidar_calibration", name)):
        calibration = {record[LASER]: record for record in parquet.read_table(path).to_pylist()}.get(TOP_LASER)
        if calibration is None or not (inclinations := calibration[f"{_CALIBRATION_PREFIX}beam_inclination.values"]):
            raise InputError(f"{path} lacks the beam inclinations of the top LiDAR.")
        lidar = TopLidar(
            np.reshape(calibration[f"{_CALIBRATION_PREFIX}extrinsic.transform"], (4, 4)), np.array(inclinations)
        )
    times = (timestamps_us - timestamps_us[:1]) * 1e-6
    return WaymoSegment(name, np.arange(len(times)), times, poses, root, timestamps_us, lidar, has_boxes)


def _read_record_count(path: Path) -> int:
    """Read the Parquet footer only. This fails for an incomplete download."""
    with translate_read_errors(path):
        return parquet.read_metadata(path).num_rows


def _get_component_path(root: Path, component: str, segment: str) -> Path:
    return root / component / f"{segment}.parquet"
