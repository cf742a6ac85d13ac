from types import SimpleNamespace

import numpy as np
import pytest
from mcap.writer import Writer as McapWriter
from rosbags import rosbag1, rosbag2
from rosbags.typesys import Stores, get_types_from_msg, get_typestore
from scipy.spatial.transform import Rotation

START_NS = 1_700_000_000 * 10**9
DATATYPES = {"i2": 3, "u1": 2, "u2": 4, "i4": 5, "u4": 6, "f4": 7, "f8": 8}


@pytest.fixture(scope="session")
def points():
    """(120, 3) coordinates that are exact with three decimals."""
    return (np.random.default_rng(0).integers(-400, 400, (120, 3)) / 8).astype(np.float32)


@pytest.fixture
def write_scans(tmp_path, points):
    """Write one scan per name. Scan k is moved by k mm, so that no file repeats another."""

    def write_files(*names, points=points):
        for index, name in enumerate(names):
            path, moved = tmp_path / name, points + np.float32(index / 1000)
            path.parent.mkdir(parents=True, exist_ok=True)
            if name.lower().endswith(".bin"):
                np.column_stack([moved, np.linspace(0, 1, len(moved))]).astype("<f4").tofile(path)
            elif name.endswith(".npy"):
                np.save(path, moved)
            else:
                np.savetxt(path, moved)
        return [tmp_path / name for name in names]

    return write_files


class BagBuilder:
    """Writes messages as a ROS 1 bag, a ROS 2 directory, or a single MCAP file of either."""

    def __init__(self, storage, directory, types):
        self.storage, self.directory, self.types, self.is_ros1 = storage, directory, types, storage.startswith("ros1")
        self.entries = []

    def build_message(self, name, /, **values):
        return self.types.types[name.replace("/", "/msg/")](**values)

    def build_header(self, time, frame):
        sec, nanosec = (0, 0) if time is None else divmod(START_NS + round(time * 1e9), 10**9)
        stamp = self.build_message("builtin_interfaces/Time", sec=sec, nanosec=nanosec)
        return self.build_message(
            "std_msgs/Header", stamp=stamp, frame_id=frame, **({"seq": 0} if self.is_ros1 else {})
        )

    def add_message(self, topic, arrival, message, max_bytes=None):
        serialize = self.types.serialize_ros1 if self.is_ros1 else self.types.serialize_cdr
        data = bytes(serialize(message, message.__msgtype__))[:max_bytes]
        self.entries.append((START_NS + round(arrival * 1e9), topic, message.__msgtype__, data))

    def add_cloud(
        self,
        records,
        time,
        *,
        topic="/points",
        frame="lidar",
        arrival=None,
        height=1,
        padding=0,
        max_bytes=None,
        **overrides,
    ):
        if not records.dtype.names:
            records = np.rec.fromarrays(records.T, names="x,y,z")
        fields = [
            self.build_message(
                "sensor_msgs/PointField", name=name, offset=offset, datatype=DATATYPES[dtype.str[1:]], count=1
            )
            for name, (dtype, offset) in records.dtype.fields.items()
        ]
        rows = np.pad(np.frombuffer(records.tobytes(), np.uint8).reshape(height, -1), ((0, 0), (0, padding)))
        values = {
            "header": self.build_header(time, frame),
            "height": height,
            "width": len(records) // height,
            "fields": fields,
            "is_bigendian": records.dtype[0].byteorder == ">",
            "point_step": records.itemsize,
            "row_step": rows.shape[1],
            "data": rows.ravel(),
            "is_dense": False,
        }
        message = self.build_message("sensor_msgs/PointCloud2", **values | overrides)
        self.add_message(topic, time + 0.03 if arrival is None else arrival, message, max_bytes)

    def build_pose_parts(self, pose, vector_type):
        x, y, z, w = Rotation.from_matrix(pose[:3, :3]).as_quat()
        translation = self.build_message(vector_type, x=pose[0, 3], y=pose[1, 3], z=pose[2, 3])
        return translation, self.build_message("geometry_msgs/Quaternion", x=x, y=y, z=z, w=w)

    def add_transform(self, parent, child, pose, time=None):
        """Publish on /tf at `time`, or on /tf_static without one."""
        translation, rotation = self.build_pose_parts(pose, "geometry_msgs/Vector3")
        transform = self.build_message("geometry_msgs/Transform", translation=translation, rotation=rotation)
        link = self.build_message(
            "geometry_msgs/TransformStamped",
            header=self.build_header(time or 0, parent),
            child_frame_id=child,
            transform=transform,
        )
        self.add_message(
            "/tf_static" if time is None else "/tf",
            time or 0,
            self.build_message("tf2_msgs/TFMessage", transforms=[link]),
        )

    def add_odometry(self, time, pose, child="base_link"):
        """Publish an Odometry message, or a PoseStamped if `child` is None."""
        translation, rotation = self.build_pose_parts(pose, "geometry_msgs/Point")
        pose, header = (
            self.build_message("geometry_msgs/Pose", position=translation, orientation=rotation),
            self.build_header(time, "odom"),
        )
        message = self.build_message("geometry_msgs/PoseStamped", header=header, pose=pose)
        if child:
            zero, covariance = self.build_message("geometry_msgs/Vector3", x=0, y=0, z=0), np.zeros(36)
            twist = self.build_message("geometry_msgs/Twist", linear=zero, angular=zero)
            message = self.build_message(
                "nav_msgs/Odometry",
                header=header,
                child_frame_id=child,
                pose=self.build_message("geometry_msgs/PoseWithCovariance", pose=pose, covariance=covariance),
                twist=self.build_message("geometry_msgs/TwistWithCovariance", twist=twist, covariance=covariance),
            )
        self.add_message("/odom", time + 0.01, message)

    def write_bag(self, name="drive", compression="NONE"):
        entries, self.entries = sorted(self.entries, key=lambda entry: entry[0]), []
        topic_types = {topic: type_name for _, topic, type_name, _ in entries}
        if self.storage.endswith(("bare", "unindexed")):
            return self.write_mcap(self.directory / f"{name}.mcap", entries, topic_types)
        path = self.directory / (f"{name}.bag" if self.is_ros1 else name)
        plugin = rosbag2.StoragePlugin.MCAP if self.storage == "ros2_mcap" else rosbag2.StoragePlugin.SQLITE3
        writer = rosbag1.Writer(path) if self.is_ros1 else rosbag2.Writer(path, version=9, storage_plugin=plugin)
        if not self.is_ros1:
            writer.set_compression(rosbag2.CompressionMode[compression], rosbag2.CompressionFormat.ZSTD)
        with writer:
            connections = {
                topic: writer.add_connection(topic, type_name, typestore=self.types)
                for topic, type_name in topic_types.items()
            }
            for arrival, topic, _, data in entries:
                writer.write(connections[topic], arrival, data)
        return path

    def write_mcap(self, path, entries, topic_types):
        with path.open("wb") as file:
            unindexed_options = {"use_chunking": False, "repeat_channels": False, "repeat_schemas": False}
            writer = McapWriter(
                file, chunk_size=4000, **(unindexed_options if self.storage.endswith("unindexed") else {})
            )
            writer.start(self.storage[:4])
            channels = {}
            for topic, type_name in topic_types.items():
                name = type_name.replace("/msg", "") if self.is_ros1 else type_name
                schema = writer.register_schema(name, f"{self.storage[:4]}msg", b"")
                channels[topic] = writer.register_channel(topic, "ros1" if self.is_ros1 else "cdr", schema)
            for arrival, topic, _, data in entries:
                writer.add_message(channels[topic], arrival, data, arrival)
            writer.finish()
        return path


@pytest.fixture(scope="session")
def ros_types():
    ros1 = get_typestore(Stores.ROS1_NOETIC)
    ros1.register(get_types_from_msg("geometry_msgs/TransformStamped[] transforms", "tf2_msgs/msg/TFMessage"))
    return SimpleNamespace(ros1=ros1, ros2=get_typestore(Stores.LATEST))


@pytest.fixture(params=["ros2_sqlite", "ros2_mcap"])
def ros2_bag(request, tmp_path, ros_types):
    return BagBuilder(request.param, tmp_path, ros_types.ros2)


@pytest.fixture(params=["ros1", "ros2_sqlite", "ros2_mcap", "ros1_bare", "ros2_bare", "ros2_unindexed"])
def any_bag(request, tmp_path, ros_types):
    return BagBuilder(request.param, tmp_path, getattr(ros_types, request.param[:4]))


@pytest.fixture
def bag(tmp_path, ros_types):
    return BagBuilder("ros1", tmp_path, ros_types.ros1)
