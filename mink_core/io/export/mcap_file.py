"""An MCAP writer of ROS 2 point clouds, transforms and markers, for RViz or Foxglove."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import numpy as np
from mcap.writer import Writer
from rosbags.typesys import Stores, get_typestore
from scipy.spatial.transform import Rotation

from mink_core.io.atomic import atomic_write

WORLD_FRAME, SCAN_FRAME = "map", "lidar"
ARROW, CUBE = 0, 1
"""Values of `visualization_msgs/Marker.type`."""
_ACTION_ADD, _ACTION_DELETE_ALL = 0, 3
_DATATYPE_FLOAT32 = 7
_MESSAGE_TYPES = {
    "/tf": "tf2_msgs/msg/TFMessage",
    "/points": "sensor_msgs/msg/PointCloud2",
    "/objects": "visualization_msgs/msg/MarkerArray",
}


class Marker(NamedTuple):
    namespace: str
    id: int
    shape: int
    """A CUBE is centered on the marker's origin. An ARROW starts there and points along the marker's x axis."""
    scan_from_marker: np.ndarray
    size_m: Sequence[float]
    rgba: Sequence[float]


class McapWriter:
    def __init__(self, file: BinaryIO) -> None:
        self._typestore, self._writer = get_typestore(Stores.ROS2_HUMBLE), Writer(file)
        self._writer.start("ros2", "mink-flow")
        self._channel_ids = {}
        for topic, message_type in _MESSAGE_TYPES.items():
            definition, _ = self._typestore.generate_msgdef(message_type, ros_version=2)
            schema_id = self._writer.register_schema(message_type, "ros2msg", definition.encode())
            metadata = {"offered_qos_profiles": ""}
            self._channel_ids[topic] = self._writer.register_channel(topic, "cdr", schema_id, metadata)

    def write_scan(
        self, time_s: float, world_from_scan: np.ndarray, point_table: np.ndarray, markers: Sequence[Marker]
    ) -> None:
        """Write one message on each topic. `markers` replace those of the previous scan.

        `world_from_scan` is (4, 4). `point_table` is a float32 result of `build_point_table`, in the scan's frame.
        """
        time_ns = int(time_s) * 10**9 + round(time_s % 1 * 1e9)
        stamp = self._create_message("builtin_interfaces/Time", *divmod(time_ns, 10**9))
        world_header = self._create_message("std_msgs/Header", stamp, WORLD_FRAME)
        scan_header = self._create_message("std_msgs/Header", stamp, SCAN_FRAME)
        transform = self._create_message("geometry_msgs/Transform", *self._split_pose(world_from_scan, "Vector3"))
        stamped_transform = self._create_message("geometry_msgs/TransformStamped", world_header, SCAN_FRAME, transform)
        empty_marker = Marker("", 0, CUBE, np.eye(4), (1, 1, 1), (0, 0, 0, 0))
        marker_messages = [
            self._create_marker(scan_header, empty_marker, _ACTION_DELETE_ALL),
            *(self._create_marker(scan_header, marker, _ACTION_ADD) for marker in markers),
        ]
        messages = {
            "/tf": self._create_message("tf2_msgs/TFMessage", [stamped_transform]),
            "/points": self._create_point_cloud(scan_header, point_table),
            "/objects": self._create_message("visualization_msgs/MarkerArray", marker_messages),
        }
        for topic, message in messages.items():
            data = bytes(self._typestore.serialize_cdr(message, _MESSAGE_TYPES[topic]))
            self._writer.add_message(self._channel_ids[topic], time_ns, data, time_ns)

    def write_footer(self) -> None:
        self._writer.finish()

    def _create_message(self, message_type: str, *args: Any, **kwargs: Any) -> Any:
        return self._typestore.types[message_type.replace("/", "/msg/")](*args, **kwargs)

    def _split_pose(self, pose: np.ndarray, translation_type: str) -> tuple[Any, Any]:
        """Convert `pose` (4, 4) to a translation message and a quaternion message."""
        rotation = self._create_message("geometry_msgs/Quaternion", *Rotation.from_matrix(pose[:3, :3]).as_quat())
        return self._create_message(f"geometry_msgs/{translation_type}", *pose[:3, 3]), rotation

    def _create_point_cloud(self, header: Any, point_table: np.ndarray) -> Any:
        fields = [
            self._create_message("sensor_msgs/PointField", name, 4 * index, _DATATYPE_FLOAT32, 1)
            for index, name in enumerate(point_table.dtype.names or ())
        ]
        return self._create_message(
            "sensor_msgs/PointCloud2", header, height=1, width=len(point_table), fields=fields, is_bigendian=False,
            point_step=point_table.itemsize, row_step=point_table.nbytes, data=point_table.view(np.uint8),
            is_dense=True,
        )  # fmt: skip

    def _create_marker(self, header: Any, marker: Marker, action: int) -> Any:
        empty_data = np.empty(0, np.uint8)
        return self._create_message(
            "visualization_msgs/Marker", header, ns=marker.namespace, id=marker.id, type=marker.shape, action=action,
            pose=self._create_message("geometry_msgs/Pose", *self._split_pose(marker.scan_from_marker, "Point")),
            scale=self._create_message("geometry_msgs/Vector3", *marker.size_m),
            color=self._create_message("std_msgs/ColorRGBA", *marker.rgba),
            lifetime=self._create_message("builtin_interfaces/Duration", 0, 0),
            texture=self._create_message("sensor_msgs/CompressedImage", header, "", empty_data),
            mesh_file=self._create_message("visualization_msgs/MeshFile", "", empty_data),
            frame_locked=False, points=[], colors=[], texture_resource="", uv_coordinates=[], text="",
            mesh_resource="", mesh_use_embedded_materials=False,
        )  # fmt: skip


@contextmanager
def open_mcap_writer(path: Path) -> Iterator[McapWriter]:
    with atomic_write(path) as file:
        writer = McapWriter(file)
        yield writer
        writer.write_footer()
