"""Livox's CustomMsg, parsed as one strided array. A generic deserializer would create an object per point.

Message: header, uint64 timebase, uint32 point_num, uint8 lidar_id, uint8[3] rsvd, CustomPoint[] points.
CustomPoint: uint32 offset_time (ns after timebase), float32 x, y, z, uint8 reflectivity, tag, line.
Early definitions have a uint32 timestep after timebase, or no tag.
"""

import struct

import numpy as np
from rosbags.serde import SerdeError

from mink_core.io.ros.point_cloud import PointCloud

CUSTOM_MSG_SUFFIX = "/msg/CustomMsg"
"""The package name differs between the drivers: livox_ros_driver, livox_ros_driver2 and livox_interfaces."""

_POINT_FIELDS = {"offset_time": ("u4", 0), "x": ("f4", 4), "y": ("f4", 8), "z": ("f4", 12), "reflectivity": ("u1", 16)}
_POINT_SIZES = (19, 18)
_CDR_POINT_STEP = 20
_CDR_HEADER_SIZE = 4
_MAX_CDR_PADDING = 7
_TIMESTEP_SIZES = (0, 4)


def parse_custom_msg(data: bytes, is_ros1: bool) -> PointCloud:
    """Parse a ROS 1 or CDR payload. Raise SerdeError if its size fits no definition."""
    try:
        return _parse_payload(data, is_ros1)
    except (struct.error, IndexError) as error:
        raise SerdeError(str(error)) from error


def _parse_payload(data: bytes, is_ros1: bool) -> PointCloud:
    byte_order = "<" if is_ros1 or data[1] & 1 else ">"
    # The stamp follows 4 bytes in both encodings: header.seq in ROS 1, and the encapsulation header in CDR.
    seconds, nanoseconds, frame_size = struct.unpack_from(f"{byte_order}3I", data, 4)
    offset = 16 + frame_size
    frame = bytes(data[16:offset]).rstrip(b"\0").decode(errors="replace")
    offset += 0 if is_ros1 else -(offset - _CDR_HEADER_SIZE) % 8
    (timebase_ns,) = struct.unpack_from(f"{byte_order}Q", data, offset)
    stamp = seconds + nanoseconds * 1e-9 or timebase_ns * 1e-9

    tail = struct.Struct(f"{byte_order}4xB3xI")  # point_num, lidar_id, rsvd and the length of points.
    for timestep_size in _TIMESTEP_SIZES:
        start = offset + 8 + timestep_size + tail.size
        lidar_id, point_count = tail.unpack_from(data, start - tail.size)
        if point_step := _find_point_step(len(data) - start, point_count, is_ros1):
            size = point_count * point_step
            # In CDR, the last point has no padding.
            points = np.frombuffer(bytes(data[start : start + size]).ljust(size, b"\0"), np.uint8)
            fields = {name: (np.dtype(byte_order + code), position) for name, (code, position) in _POINT_FIELDS.items()}
            return PointCloud(stamp, frame, fields, 1, point_count, point_step, size, points, lidar_id)
    raise SerdeError(f"{len(data)} bytes do not match the point count")


def _find_point_step(byte_count: int, point_count: int, is_ros1: bool) -> int | None:
    if is_ros1:
        return next((size for size in _POINT_SIZES if byte_count == size * point_count), None)
    padding = byte_count - point_count * _CDR_POINT_STEP
    return _CDR_POINT_STEP if min(_POINT_SIZES) - _CDR_POINT_STEP <= padding <= _MAX_CDR_PADDING else None
