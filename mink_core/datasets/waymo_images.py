"""Reading Waymo's range images from Parquet files, and converting them to points."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
from pyarrow import parquet

from mink_core.errors import InputError
from mink_core.geometry.transforms import invert_transform, transform_points
from mink_core.io.scans import translate_read_errors

TIMESTAMP, LASER = "key.frame_timestamp_micros", "key.laser_name"
TOP_LASER = 1


@dataclass(frozen=True)
class TopLidar:
    vehicle_from_sensor: np.ndarray
    inclinations: np.ndarray
    """(H,) radians, lowest beam first. The first row of an image is the highest beam."""

    def unproject_ranges(
        self, ranges: np.ndarray, pixel_poses: np.ndarray, world_from_vehicle: np.ndarray
    ) -> np.ndarray:
        """Return the (N, 3) motion-compensated points, in the vehicle frame, of the pixels that have a return.

        `ranges` is (H, W) in meters, and `pixel_poses` is (H, W, 6): the vehicle's pose when each pixel was measured.
        """
        rows, columns = np.nonzero(ranges > 0)
        # Columns run clockwise from behind the vehicle, regardless of the sensor's mounting yaw.
        mount_yaw = np.arctan2(self.vehicle_from_sensor[1, 0], self.vehicle_from_sensor[0, 0])
        azimuth = np.pi * (1 - (2 * columns + 1) / ranges.shape[1]) - mount_yaw
        inclination = self.inclinations[::-1][rows]
        cos_inclination = np.cos(inclination)
        rays = np.column_stack(
            [cos_inclination * np.cos(azimuth), cos_inclination * np.sin(azimuth), np.sin(inclination)]
        )
        points = transform_points(self.vehicle_from_sensor, rays * ranges[rows, columns, None])
        world_points = _apply_euler_poses(points, pixel_poses[rows, columns].astype(np.float64))
        return transform_points(invert_transform(world_from_vehicle), world_points).astype(np.float32)


def _apply_euler_poses(points: np.ndarray, poses: np.ndarray) -> np.ndarray:
    """Transform (N, 3) `points` by (N, 6) `poses`: roll, pitch and yaw in radians, applied in order, then x, y, z."""
    points = points.copy()
    for angle, (a, b) in zip(poses.T[:3], ((1, 2), (2, 0), (0, 1)), strict=True):
        cos, sin = np.cos(angle), np.sin(angle)
        points[:, a], points[:, b] = cos * points[:, a] - sin * points[:, b], sin * points[:, a] + cos * points[:, b]
    return points + poses[:, 3:]


def read_range_images(path: Path, component: str, timestamps_us: list[int]) -> list[np.ndarray]:
    """Return the top LiDAR's (H, W, C) first-return image at each of `timestamps_us`.

    A row group contains about fifty frames of five lasers and allows only sequential access, so it is decoded one
    record at a time, up to the last requested record.
    """
    values_key, shape_key = (f"{component}.range_image_return1.{part}" for part in ("values", "shape"))
    images: dict[int, np.ndarray] = {}
    with translate_read_errors(path), parquet.ParquetFile(path) as file:
        for group in range(file.num_row_groups):
            keys = file.read_row_group(group, [TIMESTAMP, LASER])
            group_timestamps_us = keys[TIMESTAMP].to_numpy()
            requested_indices = np.flatnonzero(
                np.isin(group_timestamps_us, timestamps_us) & (keys[LASER].to_numpy() == TOP_LASER)
            )
            if not len(requested_indices):
                continue
            batches = file.iter_batches(1, [group], [values_key, shape_key], use_threads=False)
            for record_index, batch in zip(range(requested_indices[-1] + 1), batches, strict=False):
                if record_index in requested_indices:
                    images[int(group_timestamps_us[record_index])] = (
                        batch[values_key].flatten().to_numpy().reshape(batch[shape_key][0].as_py())
                    )
    if missing := [timestamp for timestamp in timestamps_us if timestamp not in images]:
        raise InputError(f"{path} has no image of the top LiDAR at {missing[0]}.")
    return [images[timestamp] for timestamp in timestamps_us]
