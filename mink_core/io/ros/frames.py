"""The sensor's mounting and trajectory, from TF messages and odometry topics."""

import math
from collections import defaultdict
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np

from mink_core.errors import InputError
from mink_core.io.matching import interpolate_poses
from mink_core.io.poses import Trajectory, make_poses_from_quaternions
from mink_core.io.ros.point_cloud import get_stamp

POSE_TYPES = (
    "nav_msgs/msg/Odometry",
    "geometry_msgs/msg/PoseStamped",
    "geometry_msgs/msg/PoseWithCovarianceStamped",
)
_BASE_FRAMES = ("base_link", "base_footprint", "base", "vehicle", "ego_vehicle", "chassis")
_FIXED_FRAMES = ("odom", "map", "world")
"""By priority. REP 105 keeps odom continuous, whereas a pose in map may jump, which would appear as speed."""
_CONSTANT_TOLERANCE = 1e-6

_PoseRow = tuple[float, ...]
"""qw, qx, qy, qz, x, y, z."""


class _Link(NamedTuple):
    parent: str
    trajectory: Trajectory
    """parent_from_child."""
    is_constant: bool


class TransformTree:
    """The links of /tf_static and /tf. A link on /tf whose value never changes counts as static."""

    def __init__(self, static_messages: Iterable[Any], dynamic_messages: Iterable[Any] = ()) -> None:
        samples: dict[tuple[str, str], dict[float, _PoseRow]] = defaultdict(dict)
        for is_static, messages in ((False, dynamic_messages), (True, static_messages)):
            for link in (link for message in messages for link in message.transforms):
                frames = _normalize_frame(link.header.frame_id), _normalize_frame(link.child_frame_id)
                if not _is_valid_pose(row := _make_pose_row(link.transform.rotation, link.transform.translation)):
                    continue
                if is_static:
                    samples.pop(frames, None)  # The latest static value replaces all others.
                samples[frames][get_stamp(link)] = row
        self._links = {}
        for (parent, child), rows in samples.items():
            trajectory = _build_trajectory(rows)
            is_constant = bool(np.ptp(trajectory.poses, axis=0).max() < _CONSTANT_TOLERANCE)
            self._links[child] = _Link(parent, trajectory, is_constant)

    def find_static_transform(self, target: str, source: str) -> np.ndarray | None:
        """Return (4, 4) target_from_source if a chain of constant links connects the frames."""
        from_target, from_source = self._compose_static_chain(target), self._compose_static_chain(source)
        common = next((frame for frame in from_source if frame in from_target), None)
        return None if common is None else np.linalg.inv(from_target[common]) @ from_source[common]

    def find_base_frame(self, sensor: str) -> str | None:
        """Return the vehicle frame, whose z axis is up by convention, if the sensor is fixed to one."""
        frames = [frame for child, link in self._links.items() for frame in (link.parent, child)]
        bases = (frame for name in _BASE_FRAMES for frame in frames if _strip_namespace(frame) == name)
        return next((base for base in bases if self.find_static_transform(base, sensor) is not None), None)

    def compute_trajectory(self, sensor: str, fixed_frame: str | None, label: str) -> Trajectory:
        """Return fixed_from_sensor at the stamps of the most frequent link between the frames."""
        chain = self._list_ancestors(sensor)
        if fixed_frame is None:
            named = (frame for name in _FIXED_FRAMES for frame in chain if _strip_namespace(frame) == name)
            fixed_frame = next(named, chain[-1])
        elif (fixed_frame := _normalize_frame(fixed_frame)) not in chain:
            raise InputError(f"{label} does not connect {sensor} to {fixed_frame}; its chain is {' -> '.join(chain)}.")
        links = [self._links[frame] for frame in chain[: chain.index(fixed_frame)]]
        moving = [link for link in links if not link.is_constant]
        if not (moving or (links and _strip_namespace(fixed_frame) in _FIXED_FRAMES)):
            raise InputError(f"{label} has no poses of {sensor}: no link of its chain {' -> '.join(chain)} changes.")
        times = max(moving or links, key=lambda link: len(link.trajectory.poses)).trajectory.times
        assert times is not None
        poses = np.tile(np.eye(4), (len(times), 1, 1))
        for link in links:
            poses = (
                link.trajectory.poses[0] if link.is_constant else interpolate_poses(link.trajectory, times)
            ) @ poses
        valid_mask = np.isfinite(poses).all((1, 2))
        return Trajectory(poses[valid_mask], times[valid_mask])

    def _list_ancestors(self, frame: str) -> list[str]:
        """Return `frame` and its ancestors, nearest first."""
        chain = [_normalize_frame(frame)]
        while chain[-1] in self._links and (parent := self._links[chain[-1]].parent) not in chain:
            chain.append(parent)
        return chain

    def _compose_static_chain(self, frame: str) -> dict[str, np.ndarray]:
        """Return ancestor_from_frame for each ancestor up to the first link that changes, nearest first."""
        child, *ancestors = self._list_ancestors(frame)
        transforms = {child: np.eye(4)}
        for parent in ancestors:
            if not self._links[child].is_constant:
                break
            transforms[parent] = self._links[child].trajectory.poses[0] @ transforms[child]
            child = parent
        return transforms


def compute_sensor_trajectory(messages: Iterable[Any], tree: TransformTree, sensor: str, label: str) -> Trajectory:
    """Return world_from_sensor at the stamps of the pose `messages` of one topic."""
    rows = {}
    for message in messages:
        pose = getattr(message.pose, "pose", message.pose)  # With or without a covariance.
        if _is_valid_pose(row := _make_pose_row(pose.orientation, pose.position)):
            rows[get_stamp(message)] = row
    if not rows:
        raise InputError(f"{label} has no valid pose.")
    if _normalize_frame(message.header.frame_id) == _normalize_frame(sensor):
        raise InputError(f"{label} is not needed: the scans are already in its fixed frame, {sensor}.")
    body = getattr(message, "child_frame_id", "") or tree.find_base_frame(sensor) or sensor
    if (body_from_sensor := tree.find_static_transform(body, sensor)) is None:
        raise InputError(f"{label} has the poses of {body}, but no static TF chain connects that frame to {sensor}.")
    world_from_body, times = _build_trajectory(rows)
    return Trajectory(world_from_body @ body_from_sensor, times)


def _normalize_frame(frame: str) -> str:
    return frame.lstrip("/")  # ROS 1 allows a leading slash.


def _strip_namespace(frame: str) -> str:
    return frame.rpartition("/")[2]


def _make_pose_row(rotation: Any, translation: Any) -> _PoseRow:
    return rotation.w, rotation.x, rotation.y, rotation.z, translation.x, translation.y, translation.z


def _is_valid_pose(row: _PoseRow) -> bool:
    """An uninitialized filter publishes zeros or NaN."""
    return all(map(math.isfinite, row)) and any(row[:4])


def _build_trajectory(rows: dict[float, _PoseRow]) -> Trajectory:
    times = sorted(rows)
    values = np.array([rows[time] for time in times])
    return Trajectory(make_poses_from_quaternions(values[:, :4], values[:, 4:]), np.array(times))
