"""The KITTI tracking benchmark: `velodyne/NNNN/`, `label_02/NNNN.txt`, `calib/NNNN.txt` and `oxts/NNNN.txt`."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import numpy as np
from scipy.spatial.transform import Rotation

from mink_core.datasets.box_recording import BOX_CLASSES, BoxRecording, add_cuboid
from mink_core.datasets.cuboids import Cuboid
from mink_core.datasets.dataset import list_files, parse_frame_number
from mink_core.datasets.kitti import SCAN_PERIOD_S, select_frame_lines
from mink_core.datasets.labels import validate_file_sizes
from mink_core.datasets.recording import Recording, RecordingsConfig
from mink_core.datasets.selection import Names, select_names
from mink_core.errors import InputError
from mink_core.geometry.transforms import invert_transform, make_transform, transform_points, validate_transform
from mink_core.io.listing import sort_naturally
from mink_core.io.scans import KITTI_WIDTH, translate_read_errors
from mink_core.io.table import iterate_text_lines

CLASS_BY_TYPE = {
    "Car": "vehicle", "Van": "vehicle", "Truck": "vehicle", "Tram": "vehicle", "Pedestrian": "pedestrian",
    "Person": "pedestrian", "Person_sitting": "pedestrian", "Cyclist": "cyclist", "Misc": "other",
}  # fmt: skip
"""The devkit lists `Person_sitting`, which the label files spell `Person`."""
_UNLABELED_TYPE = "DontCare"
_IMAGE_SIZE_PX = (1224, 370)
"""The width and height of the smallest images in the data set. The calibration files have no image size."""
_EARTH_RADIUS_M = 6378137.0
_LABEL_COLUMN_COUNT, _OXTS_COLUMN_COUNT = 17, 30
_CALIBRATION_NAMES = {"R0_rect": "R_rect", "Tr_velo_to_cam": "Tr_velo_cam", "Tr_imu_to_velo": "Tr_imu_velo"}
"""Maps the names in the devkit's text, which converted copies also use, to those in the download."""
_CALIBRATION_COLUMN_COUNTS = {"P2": 4, "R_rect": 3, "Tr_velo_cam": 4, "Tr_imu_velo": 4}
_CAMERA_FROM_UNROTATED_BOX = np.array([[1, 0, 0], [0, 0, -1], [0, 1, 0]])
"""At a `rotation_y` of 0, a box's length is along the camera's x axis. The camera's y axis points down."""


@dataclass(frozen=True, eq=False)
class KittiTrackingRecording(BoxRecording):
    image_from_scan: np.ndarray
    """(4, 4). It maps a point to its homogeneous pixel coordinates in the left color image."""
    unlabeled_rectangles: dict[int, list[np.ndarray]]
    """The (4,) left, top, right and bottom pixel coordinates of each frame number's DontCare regions."""

    def compute_annotated_mask(self, points: np.ndarray, scan_index: int) -> np.ndarray:
        projected = transform_points(self.image_from_scan, points)
        pixels = projected[:, :2] / np.where(projected[:, 2:] > 0, projected[:, 2:], np.nan)
        annotated_mask = ((pixels >= 0) & (pixels < _IMAGE_SIZE_PX)).all(1)
        for rectangle in self.unlabeled_rectangles.get(int(self.frame_numbers[scan_index]), []):
            annotated_mask &= ~((pixels >= rectangle[:2]) & (pixels <= rectangle[2:])).all(1)
        return annotated_mask


class KittiTrackingConfig(RecordingsConfig):
    """`root` is the download, whose `training` split is then used, or the directory of one split."""

    kind: Literal["kitti_tracking"] = "kitti_tracking"
    sequences: Names = None

    def open_recordings(self) -> list[Recording]:
        split = self.root / "training" if (self.root / "training").is_dir() else self.root
        names = [path.name for path in sort_naturally(split.glob("velodyne/[0-9]*")) if path.is_dir()]
        if not names:
            raise InputError(f"{self.root} is not the data set's root: it has no training/velodyne/NNNN directory.")
        return [self._open_sequence(split, name) for name in select_names(names, self.sequences, split, "sequence")]

    def _open_sequence(self, split: Path, name: str) -> Recording:
        scan_paths = list_files(split / "velodyne" / name, [".bin"])
        for path in scan_paths:
            validate_file_sizes(path, KITTI_WIDTH, None, 0)
        frames = np.array([parse_frame_number(path) for path in scan_paths])
        calibration = _read_calibration(split / "calib" / f"{name}.txt")
        camera_from_scan = calibration["R_rect"] @ calibration["Tr_velo_cam"]
        oxts_path = split / "oxts" / f"{name}.txt"
        imu_poses = select_frame_lines(_read_imu_poses(oxts_path), frames, oxts_path)
        poses = imu_poses @ invert_transform(calibration["Tr_imu_velo"])
        cuboids = None
        rectangles: dict[int, list[np.ndarray]] = {}
        if self.labelled and (split / "label_02").is_dir():  # The test split has no labels.
            cuboids, rectangles = _read_labels(split / "label_02" / f"{name}.txt", invert_transform(camera_from_scan))
        image_from_scan = calibration["P2"] @ camera_from_scan
        return KittiTrackingRecording(
            name, frames, frames * SCAN_PERIOD_S, poses, scan_paths, cuboids, image_from_scan, rectangles
        )


def _read_calibration(path: Path) -> dict[str, np.ndarray]:
    """Return the matrices that `_CALIBRATION_COLUMN_COUNTS` names, extended to (4, 4)."""
    matrices = {}
    for location, (key, *cells) in _iterate_rows(path):
        name = _CALIBRATION_NAMES.get(key.rstrip(":"), key.rstrip(":"))
        if column_count := _CALIBRATION_COLUMN_COUNTS.get(name):
            _require_cell_count(cells, 3 * column_count, location)
            matrix = np.eye(4)
            matrix[:3, :column_count] = _parse_numbers(cells, location).reshape(3, -1)
            matrices[name] = matrix if name == "P2" else validate_transform(matrix, f"{name} in {path}")
    if missing := [name for name in _CALIBRATION_COLUMN_COUNTS if name not in matrices]:
        raise InputError(f"{path} has no {missing[0]} line; take it from KITTI's tracking calibration download.")
    return matrices


def _read_imu_poses(path: Path) -> np.ndarray:
    """Return (K, 4, 4) world_from_imu, in a Mercator projection with x east, y north and the first position at 0."""
    rows = []
    for location, cells in _iterate_rows(path):
        _require_cell_count(cells, _OXTS_COLUMN_COUNT, location)
        rows.append(_parse_numbers(cells[:6], location))
    if not rows:
        raise InputError(f"{path} is empty.")
    values = np.array(rows)
    latitudes, longitudes = np.radians(values[:, :2].T)
    scale_m = _EARTH_RADIUS_M * np.cos(latitudes[0])
    positions = np.column_stack([scale_m * longitudes, scale_m * np.arctanh(np.sin(latitudes)), values[:, 2]])
    rotations = Rotation.from_euler("xyz", values[:, 3:]).as_matrix()  # Roll, pitch and yaw about the fixed axes.
    return np.array(list(map(make_transform, rotations, positions - positions[0])))


def _read_labels(
    path: Path, scan_from_camera: np.ndarray
) -> tuple[dict[int, list[Cuboid]], dict[int, list[np.ndarray]]]:
    """Return the boxes, and the pixel rectangles of the DontCare regions, by frame number."""
    cuboids: dict[int, list[Cuboid]] = {}
    rectangles: dict[int, list[np.ndarray]] = {}
    for location, cells in _iterate_rows(path):
        _require_cell_count(cells, _LABEL_COLUMN_COUNT, location)
        frame, track_id, object_type = cells[:3]
        if object_type != _UNLABELED_TYPE and object_type not in CLASS_BY_TYPE:
            raise InputError(f"{location} has the type {object_type!r}, which is none of {', '.join(CLASS_BY_TYPE)}.")
        if not (frame.isdecimal() and (track_id.isdecimal() or object_type == _UNLABELED_TYPE)):
            raise InputError(f"{location} has frame {frame} and track ID {track_id}; both must be integers from 0.")
        values = _parse_numbers(cells[6:], location)
        if object_type == _UNLABELED_TYPE:
            rectangles.setdefault(int(frame), []).append(values[:4])
            continue
        height, width, length, x, bottom_y, z, rotation_y = values[4:]
        rotation = Rotation.from_rotvec([0, rotation_y, 0]).as_matrix() @ _CAMERA_FROM_UNROTATED_BOX
        scan_from_box = scan_from_camera @ make_transform(rotation, (x, bottom_y - height / 2, z))
        class_id = BOX_CLASSES.index(CLASS_BY_TYPE[object_type])
        cuboid = Cuboid(int(track_id) + 1, class_id, scan_from_box, np.array([length, width, height]))
        add_cuboid(cuboids.setdefault(int(frame), []), cuboid, location)
    return cuboids, rectangles


def _iterate_rows(path: Path) -> Iterator[tuple[str, list[str]]]:
    """Yield the location, for error messages, and the whitespace-separated cells of each line that is not blank."""
    with translate_read_errors(path):
        for line_number, line in iterate_text_lines(path):
            if cells := line.split():
                yield f"Line {line_number} of {path}", cells


def _require_cell_count(cells: list[str], expected_count: int, location: str) -> None:
    if len(cells) != expected_count:
        raise InputError(f"{location} has {len(cells)} values, but needs {expected_count}, separated by spaces.")


def _parse_numbers(cells: list[str], location: str) -> np.ndarray:
    try:
        return np.asarray_chkfinite(cells, float)
    except ValueError as error:
        raise InputError(f"{location} has a value that is not a finite number ({error}).") from None
