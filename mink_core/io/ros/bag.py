"""Random access to the scans of one point cloud topic, in a bag of one or more files."""

import logging
import os
import threading
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path
from textwrap import shorten
from typing import Any, NamedTuple

import numpy as np
from rosbags.serde import SerdeError

from mink_core.errors import InputError
from mink_core.io.poses import Trajectory
from mink_core.io.ros.custom_msg import CUSTOM_MSG_SUFFIX, parse_custom_msg
from mink_core.io.ros.frames import POSE_TYPES, TransformTree, compute_sensor_trajectory
from mink_core.io.ros.point_cloud import POINT_CLOUD_TYPE, PointCloud, SensorKey, convert_point_cloud2
from mink_core.io.ros.storage import TRANSFORM_TYPES, BagFile, Message, Storage
from mink_core.scan import Scan

logger = logging.getLogger(__name__)

_MAX_OPEN_FILES = 16


class IndexEntry(NamedTuple):
    """The location and the header of one message. The last three fields keep their defaults if it is damaged."""

    arrival_ns: int
    file_index: int
    tie_index: int
    """The number of earlier messages in the file with the same `arrival_ns`."""
    position: int
    """The index among the topic's messages in the file."""
    number: int = 0
    """The index among the topic's messages in the bag, which names the scan."""
    stamp: float = 0.0
    sensor: SensorKey | None = None
    checksum: tuple[int, ...] | None = None


@dataclass
class _Cursor:
    storages: dict[int, Storage] = field(default_factory=dict)
    messages: Iterator[Message] = field(default_factory=lambda: iter(()))
    next_location: tuple[int, int] | None = None
    """The file index and position of the next item of `messages`."""


class Bag:
    """Indexes the topic in one pass, keeps no points in memory, and then seeks to any scan."""

    def __init__(self, paths: Sequence[Path], topic: str | None, label: str) -> None:
        self.label = label if len(paths) == 1 or Path(label).exists() else str(paths[0].parent)
        self._files = [BagFile(path) for path in paths]
        self._cursors: dict[tuple[int, int], _Cursor] = {}
        self._trees: dict[bool, TransformTree] = {}
        self._topic_types = {
            name: type_name for storage in self._iterate_storages() for name, type_name in storage.topic_types.items()
        }
        point_cloud2_topics = self._find_topics([POINT_CLOUD_TYPE])
        custom_topics = sorted(
            name for name, type_name in self._topic_types.items() if type_name.endswith(CUSTOM_MSG_SUFFIX)
        )
        # Drivers and converters publish the same sensor in both types.
        is_default = topic is None and len(point_cloud2_topics) == 1
        candidates = point_cloud2_topics + ([] if is_default else custom_topics)
        self.topic = self._select_topic(topic, candidates, "point cloud", "--topic")
        logger.info("Indexing %s in %s", self.topic, self.label)
        entries = sorted(self._build_index(), key=lambda entry: entry[:4])
        if not entries:
            raise InputError(f"{self.label} has no messages on {self.topic}.")
        self.entries = [entry._replace(number=number) for number, entry in enumerate(entries)]

    def __getstate__(self) -> dict[str, Any]:
        return self.__dict__ | {"_cursors": {}, "_trees": {}}

    def read_entry(self, entries: Sequence[IndexEntry], index: int) -> Scan:
        """Read the scan of `entries[index]`. Consecutive messages are read without seeking."""
        entry, cursor = entries[index], self._get_cursor()
        label = f"Scan {entry.number} of {self.label}"
        if cursor.next_location != (entry.file_index, entry.position):
            messages = self._open_storage(entry.file_index).iterate_messages([self.topic], entry.arrival_ns)
            cursor.messages = islice(messages, entry.tie_index, None)
        cursor.next_location = None
        if (message := next(cursor.messages, None)) is None or message.arrival_ns != entry.arrival_ns:
            raise InputError(f"{label} cannot be found again: the bag has changed, or is unindexed and out of order.")
        cursor.next_location = entry.file_index, entry.position + 1
        try:
            return _decode_cloud(message).convert_to_scan(label)
        except SerdeError as error:
            raise _make_decode_error(message, label) from error

    def find_up_vector(self, sensor_frame: str) -> np.ndarray | None:
        """Return (3,) the vehicle's z axis in `sensor_frame`, if TF fixes the sensor to the vehicle."""
        for include_dynamic in (False, True):  # /tf is long, so it is read only if /tf_static does not suffice.
            tree = self._read_tree(include_dynamic)
            if (base := tree.find_base_frame(sensor_frame)) is not None:
                sensor_from_base = tree.find_static_transform(sensor_frame, base)
                return None if sensor_from_base is None else sensor_from_base[:3, 2]
        return None

    def read_trajectory(self, odometry: str, sensor_frame: str) -> Trajectory:
        """Return world_from_sensor from `odometry`: a pose topic, a TF topic, or TF_TOPIC:FIXED_FRAME."""
        topic, _, fixed_frame = odometry.partition(":")
        candidates = self._find_topics(POSE_TYPES) + self._find_tf_topics(is_static=False)
        topic = self._select_topic(topic, candidates, "odometry", "--odometry")
        tree, label = self._read_tree(include_dynamic=True), f"{topic} in {self.label}"
        if self._topic_types[topic] in TRANSFORM_TYPES:
            return tree.compute_trajectory(sensor_frame, fixed_frame or None, label)
        if fixed_frame:
            raise InputError(f"--odometry {odometry} names a fixed frame, but {topic} is not a TF topic.")
        return compute_sensor_trajectory(self._decode_messages([topic]), tree, sensor_frame, label)

    def _find_topics(self, type_names: Collection[str]) -> list[str]:
        return sorted(topic for topic, type_name in self._topic_types.items() if type_name in type_names)

    def _find_tf_topics(self, is_static: bool) -> list[str]:
        return [topic for topic in self._find_topics(TRANSFORM_TYPES) if topic.endswith("tf_static") == is_static]

    def _select_topic(self, requested: str | None, candidates: list[str], description: str, option: str) -> str:
        if not candidates:
            topics = ", ".join(
                f"{name} ({type_name.rpartition('/')[2]})" for name, type_name in sorted(self._topic_types.items())
            )
            raise InputError(
                f"{self.label} has no {description} topic; it has {shorten(topics, 600) or 'no messages'}."
            )
        matches = [name for name in candidates if requested is None or name.lstrip("/") == requested.lstrip("/")]
        if len(matches) != 1:
            problem = f"no {description} topic {requested}" if requested else f"several {description} topics"
            raise InputError(f"{self.label} has {problem}; choose with {option} from {', '.join(candidates)}.")
        return matches[0]

    def _build_index(self) -> Iterator[IndexEntry]:
        for file_index, storage in enumerate(self._iterate_storages()):
            arrival_counts: Counter[int] = Counter()
            for position, message in enumerate(storage.iterate_messages([self.topic])):
                entry = IndexEntry(message.arrival_ns, file_index, arrival_counts[message.arrival_ns], position)
                with suppress(SerdeError):  # Reported when the scan is read.
                    cloud = _decode_cloud(message)
                    sensor, checksum = cloud.get_sensor_key(), cloud.compute_checksum()
                    entry = entry._replace(stamp=cloud.stamp, sensor=sensor, checksum=checksum)
                yield entry
                arrival_counts[message.arrival_ns] += 1

    def _read_tree(self, include_dynamic: bool) -> TransformTree:
        if include_dynamic not in self._trees:
            dynamic_topics = self._find_tf_topics(is_static=False) if include_dynamic else []
            self._trees[include_dynamic] = TransformTree(
                self._decode_messages(self._find_tf_topics(is_static=True)),
                self._decode_messages(dynamic_topics, skip_damaged=True),
            )
        return self._trees[include_dynamic]

    def _decode_messages(self, topics: Collection[str], skip_damaged: bool = False) -> Iterator[Any]:
        self._get_cursor().next_location = None
        for storage in self._iterate_storages() if topics else ():
            for message in storage.iterate_messages(topics):
                try:
                    yield message.decode()
                except SerdeError as error:
                    if not skip_damaged:
                        raise _make_decode_error(message, f"A message on {message.topic} in {self.label}") from error

    def _iterate_storages(self) -> Iterator[Storage]:
        return map(self._open_storage, range(len(self._files)))

    def _open_storage(self, file_index: int) -> Storage:
        storages = self._get_cursor().storages
        if file_index not in storages:
            if len(storages) == _MAX_OPEN_FILES:
                del storages[next(iter(storages))]
            storages[file_index] = self._files[file_index].open()
        return storages[file_index]

    def _get_cursor(self) -> _Cursor:
        """Each thread and each loader worker needs its own file position."""
        return self._cursors.setdefault((os.getpid(), threading.get_ident()), _Cursor())


def _decode_cloud(message: Message) -> PointCloud:
    if message.type_name == POINT_CLOUD_TYPE:
        return convert_point_cloud2(message.decode())
    return parse_custom_msg(message.decompress(), message.is_ros1)


def _make_decode_error(message: Message, label: str) -> InputError:
    return InputError(
        f"{label} is damaged or has another definition: {len(message.data)} bytes are no {message.type_name}."
    )
