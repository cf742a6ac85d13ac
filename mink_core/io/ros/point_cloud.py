"""Conversion of a point cloud message to a scan."""

import zlib
from typing import Any, NamedTuple

import numpy as np

from mink_core.errors import InputError
from mink_core.io.formats.fields import build_scan_from_fields, require_xyz_fields
from mink_core.io.scans import require_point_limit, require_points
from mink_core.scan import Scan

POINT_CLOUD_TYPE = "sensor_msgs/msg/PointCloud2"
_DTYPES = dict(enumerate(("i1", "u1", "i2", "u2", "i4", "u4", "f4", "f8", "i8", "u8"), 1))
"""The NumPy type of each PointField.datatype."""


class SensorKey(NamedTuple):
    """The properties of a message that are constant for one sensor."""

    frame: str
    layout: str


class PointCloud(NamedTuple):
    """A deserialized message. `data` is a view of its bytes."""

    stamp: float
    """Seconds; 0 if unset."""
    frame: str
    fields: dict[str, tuple[np.dtype, int]]
    """The type and byte offset of each field."""
    height: int
    width: int
    point_step: int
    row_step: int
    data: np.ndarray
    device_id: int | None = None

    def get_sensor_key(self) -> SensorKey | None:
        """Return None for an empty cloud, whose layout is often unset."""
        if not (self.fields and self.height and self.width):
            return None
        # Drivers put the beams along either axis, and the length of the other axis may vary.
        beams = f", {min(self.height, self.width)} beams" if min(self.height, self.width) > 1 else ""
        device = "" if self.device_id is None else f", lidar_id {self.device_id}"
        return SensorKey(self.frame.lstrip("/"), f"fields {' '.join(self.fields)}{beams}{device}")

    def compute_checksum(self) -> tuple[int, ...] | None:
        """Identify the points, without the header. Return None for an empty cloud."""
        return (self.height, self.width, zlib.crc32(self.data.data)) if self.get_sensor_key() else None

    def convert_to_scan(self, label: str) -> Scan:
        point_count, row_bytes = self.height * self.width, self.width * self.point_step
        require_point_limit(point_count, label)
        require_points(point_count, label)
        # Many publishers set row_step incorrectly, so it is used only if the data has room for padding.
        row_step = row_bytes if len(self.data) == self.height * row_bytes else max(self.row_step, row_bytes)
        if len(self.data) < (self.height - 1) * row_step + row_bytes:
            raise InputError(f"{label} is truncated: {len(self.data)} bytes cannot hold {point_count} points.")
        arrays = {}
        for name in require_xyz_fields(self.fields, label).values():
            dtype, offset = self.fields[name]
            if offset + dtype.itemsize > self.point_step:
                raise InputError(
                    f"{label} is damaged: field {name} at offset {offset} exceeds point_step={self.point_step}."
                )
            arrays[name] = np.ndarray((self.height, self.width), dtype, self.data, offset, (row_step, self.point_step))
        return build_scan_from_fields(arrays, label)


def convert_point_cloud2(message: Any) -> PointCloud:
    """Wrap a deserialized sensor_msgs/PointCloud2."""
    byte_order = ">" if message.is_bigendian else "<"
    fields = {
        field.name: (np.dtype(byte_order + _DTYPES[field.datatype]), field.offset)
        for field in message.fields
        if field.datatype in _DTYPES
    }
    layout = message.height, message.width, message.point_step, message.row_step
    return PointCloud(get_stamp(message), message.header.frame_id, fields, *layout, message.data)


def get_stamp(message: Any) -> float:
    """Return `header.stamp` in seconds."""
    return message.header.stamp.sec + message.header.stamp.nanosec * 1e-9
