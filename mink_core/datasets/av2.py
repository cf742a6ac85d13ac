"""Argoverse 2 sensor logs. Points are in the ego-vehicle frame."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import numpy as np
import pyarrow as pa
from pyarrow import feather

from mink_core.datasets.cuboids import Cuboid, attach_cuboid_labels, compute_cuboid_flow
from mink_core.datasets.dataset import list_files, parse_frame_number
from mink_core.datasets.recording import Recording, RecordingsConfig
from mink_core.datasets.selection import Names
from mink_core.errors import InputError
from mink_core.geometry.transforms import transform_points
from mink_core.io.poses import make_poses_from_quaternions
from mink_core.io.scans import translate_read_errors
from mink_core.scan import Scan, ScanPair, convert_rings_to_pixels

CATEGORIES = (
    "NONE", "ANIMAL", "ARTICULATED_BUS", "BICYCLE", "BICYCLIST", "BOLLARD", "BOX_TRUCK", "BUS", "CONSTRUCTION_BARREL",
    "CONSTRUCTION_CONE", "DOG", "LARGE_VEHICLE", "MESSAGE_BOARD_TRAILER", "MOBILE_PEDESTRIAN_CROSSING_SIGN",
    "MOTORCYCLE", "MOTORCYCLIST", "OFFICIAL_SIGNALER", "PEDESTRIAN", "RAILED_VEHICLE", "REGULAR_VEHICLE", "SCHOOL_BUS",
    "SIGN", "STOP_SIGN", "STROLLER", "TRAFFIC_LIGHT_TRAILER", "TRUCK", "TRUCK_CAB", "VEHICULAR_TRAILER", "WHEELCHAIR",
    "WHEELED_DEVICE", "WHEELED_RIDER",
)  # fmt: skip
"""`Scan.labels` are indices into this tuple, as in the official flow labels."""
MAX_GROUND_HEIGHT_M = 0.3


class Av2Config(RecordingsConfig):
    """`root` is the download, its `sensor` directory, one split or one log."""

    kind: Literal["av2"] = "av2"
    split: Literal["train", "val", "test"] | None = None
    """Required if the selected logs could come from several splits."""
    logs: Names = None
    """Log IDs, or prefixes of them."""

    def open_recordings(self) -> list[Recording]:
        root = self.root.resolve()
        sweep_directories = (path for depth in range(4) for path in root.glob("*/" * depth + "sensors/lidar"))
        logs = sorted(path.parents[1] for path in sweep_directories if self.split in (None, path.parents[2].name))
        if not logs:
            raise InputError(f"{self.root} contains no Argoverse 2 {self.split or 'sensor'} log, LOG/sensors/lidar.")
        selected = {log for prefix in self.logs or [""] for log in self._match_logs(logs, prefix)}
        return [_open_log(log, self.labelled) for log in sorted(selected)]

    def _match_logs(self, logs: list[Path], prefix: str) -> list[Path]:
        """Return the log directory named `prefix`, or else all whose names start with it. They must be in one split."""
        matches = [log for log in logs if log.name == prefix] or [log for log in logs if log.name.startswith(prefix)]
        if not matches:
            raise InputError(f"{self.root} contains no log named {prefix}, and none whose name starts with it.")
        if len(splits := sorted({log.parent.name for log in matches})) > 1:
            raise InputError(
                f"The logs {prefix}* under {self.root} are in the splits {', '.join(splits)}; choose one with `split`."
            )
        return matches


@dataclass(frozen=True, eq=False)
class Av2Log(Recording):
    poses: np.ndarray
    directory: Path
    timestamps_ns: np.ndarray
    use_annotations: bool

    def read_scan(self, scan_index: int) -> Scan:
        path = self.directory / "sensors" / "lidar" / f"{self.timestamps_ns[scan_index]}.feather"
        with translate_read_errors(path):
            sweep = feather.read_table(path)
            points = _stack_columns(sweep, "x", "y", "z").astype(np.float32)
            has_rings = "laser_number" in sweep.column_names
            scan = Scan(
                points,
                point_times=(sweep["offset_ns"].to_numpy() * 1e-9).astype(np.float32),
                intensity=sweep["intensity"].to_numpy().astype(np.float32),
                ground=self._compute_ground_mask(transform_points(self.poses[scan_index], points.astype(np.float64))),
                pixels=convert_rings_to_pixels(sweep["laser_number"].to_numpy()) if has_rings else None,
            )
        cuboids = self._read_cuboids(scan_index)
        return scan if cuboids is None else attach_cuboid_labels(scan, cuboids)

    def compute_flow(self, pair: ScanPair, source_index: int, target_index: int) -> np.ndarray | None:
        return compute_cuboid_flow(pair, self._read_cuboids(source_index) or [], self._read_cuboids(target_index) or [])

    def get_scan_name(self, scan_index: int) -> str:
        return str(self.timestamps_ns[scan_index])

    def _read_cuboids(self, scan_index: int) -> list[Cuboid] | None:
        path = self.directory / "annotations.feather"
        if not (self.use_annotations and path.exists()):  # The test split has no annotations.
            return None
        with translate_read_errors(path):
            table = feather.read_table(path)
            track_uuids = table["track_uuid"].unique().to_pylist()
            visible_mask = table["num_interior_pts"].to_numpy() > 0  # The official flow omits occluded objects.
            table = table.filter(visible_mask & (table["timestamp_ns"].to_numpy() == self.timestamps_ns[scan_index]))
            if not len(table):
                return []
            sizes = _stack_columns(table, "length_m", "width_m", "height_m")
            return [
                Cuboid(track_uuids.index(box["track_uuid"]) + 1, CATEGORIES.index(box["category"]), pose, size)
                for box, pose, size in zip(table.to_pylist(), _parse_poses(table), sizes, strict=True)
            ]

    def _compute_ground_mask(self, city_points: np.ndarray) -> np.ndarray | None:
        """Return the (N,) mask of the (N, 3) city-frame points at most MAX_GROUND_HEIGHT_M above the map's ground.

        Points outside the map are not ground. Returns None if the log has no ground height raster.
        """
        raster_path = next(self.directory.glob("map/*_ground_height_surface____*.npy"), None)
        if raster_path is None:
            return None
        with translate_read_errors(raster_path):
            ground_heights = np.load(raster_path)
        with translate_read_errors(path := raster_path.with_name(f"{self.name}___img_Sim2_city.json")):
            similarity = json.loads(path.read_text())
            pixels = (city_points[:, :2] @ np.reshape(similarity["R"], (2, 2)).T + similarity["t"]) * similarity["s"]
        map_mask = ((pixels > -1) & (pixels < ground_heights.shape[::-1])).all(1)
        columns, rows = pixels[map_mask].astype(int).T
        ground_mask = np.zeros(len(city_points), bool)
        ground_mask[map_mask] = city_points[map_mask, 2] - ground_heights[rows, columns] <= MAX_GROUND_HEIGHT_M
        return ground_mask


def _open_log(directory: Path, use_annotations: bool) -> Av2Log:
    sweep_paths = list_files(directory / "sensors" / "lidar", [".feather"])
    timestamps_ns = np.array([parse_frame_number(path) for path in sweep_paths])
    with translate_read_errors(path := directory / "city_SE3_egovehicle.feather"):
        table = feather.read_table(path)
        pose_indices = {timestamp: index for index, timestamp in enumerate(table["timestamp_ns"].to_pylist())}
        if missing := [timestamp for timestamp in timestamps_ns.tolist() if timestamp not in pose_indices]:
            raise InputError(f"{path} has no pose for the sweep {missing[0]}.")
        poses = _parse_poses(table.take([pose_indices[timestamp] for timestamp in timestamps_ns]))
    times = (timestamps_ns - timestamps_ns[0]) * 1e-9
    return Av2Log(directory.name, np.arange(len(times)), times, poses, directory, timestamps_ns, use_annotations)


def _parse_poses(table: pa.Table) -> np.ndarray:
    quaternions = _stack_columns(table, "qw", "qx", "qy", "qz")
    return make_poses_from_quaternions(quaternions, _stack_columns(table, "tx_m", "ty_m", "tz_m"))


def _stack_columns(table: pa.Table, *names: str) -> np.ndarray:
    return np.column_stack([table[name].to_numpy() for name in names])
