"""One interface to the messages of a ROS 1 bag, a ROS 2 SQLite file and an MCAP file."""

import os
import sqlite3
import tempfile
import weakref
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import zstandard
from mcap.reader import make_reader
from rosbags import rosbag1
from rosbags.serde import SerdeError
from rosbags.typesys import Stores, get_types_from_msg, get_typestore
from rosbags.typesys.store import Typestore

from mink_core.errors import InputError
from mink_core.io.ros.files import strip_compression_suffix
from mink_core.io.scans import translate_read_errors

TRANSFORM_TYPES = ("tf2_msgs/msg/TFMessage", "tf/msg/tfMessage")
_MCAP_MAGIC = b"\x89MCAP0\r\n"


class Message(NamedTuple):
    topic: str
    arrival_ns: int
    type_name: str
    is_ros1: bool
    data: bytes

    def decompress(self) -> bytes:
        """Undo `--compression-mode message`. A CDR payload starts with 0, so the zstd magic is unambiguous."""
        if self.is_ros1 or self.data[:4] != zstandard.FRAME_HEADER:
            return self.data
        try:
            return zstandard.ZstdDecompressor().decompressobj().decompress(self.data)
        except zstandard.ZstdError as error:
            raise SerdeError(str(error)) from error

    def decode(self) -> Any:
        """Deserialize with the standard definitions, because a bag may store none. Raise SerdeError if invalid."""
        store = _get_typestore(self.is_ros1)
        return (store.deserialize_ros1 if self.is_ros1 else store.deserialize_cdr)(self.decompress(), self.type_name)


class Storage(ABC):
    """An open file. It is closed when the object is collected."""

    path: Path
    """The file as the user knows it, for messages."""
    topic_types: dict[str, str]
    """The message type, in ROS 2 notation, of each topic that has messages."""

    def iterate_messages(self, topics: Collection[str], start_ns: int | None = None) -> Iterator[Message]:
        """Yield the messages on `topics` that arrived at or after `start_ns`, in order of arrival."""
        if present := self.topic_types.keys() & topics:
            with _translate_bag_errors(self.path):
                yield from self._iterate_messages(present, start_ns)

    @abstractmethod
    def _iterate_messages(self, topics: set[str], start_ns: int | None) -> Iterator[Message]: ...


class BagFile:
    """A storage file. A compressed one is decompressed once, to a temporary file that threads and workers share."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._decompressed_path: Path | None = None

    def open(self) -> Storage:
        uncompressed_path = strip_compression_suffix(self.path)
        storage_class = _STORAGE_CLASSES[uncompressed_path.suffix.lower()]
        with _translate_bag_errors(self.path):
            return storage_class(self.path, self.path if uncompressed_path == self.path else self._decompress_file())

    def _decompress_file(self) -> Path:
        if self._decompressed_path and self._decompressed_path.exists():
            return self._decompressed_path
        with self.path.open("rb") as source:
            try:
                with tempfile.NamedTemporaryFile(prefix="mink-flow-", delete=False) as target:
                    weakref.finalize(self, _remove_own_file, Path(target.name), os.getpid())
                    zstandard.ZstdDecompressor().copy_stream(source, target)
            except OSError as error:
                raise InputError(
                    f"{self.path} cannot be decompressed into {tempfile.gettempdir()}: {error.strerror}; "
                    "set TMPDIR to another directory."
                ) from error
        self._decompressed_path = Path(target.name)
        return self._decompressed_path


class _Ros1Storage(Storage):
    def __init__(self, path: Path, data_path: Path) -> None:
        self.path, self._reader = path, rosbag1.Reader(data_path)
        self._reader.open()
        weakref.finalize(self, self._reader.close)
        self.topic_types = {item.topic: item.msgtype for item in self._reader.connections if item.msgcount}

    def _iterate_messages(self, topics: set[str], start_ns: int | None) -> Iterator[Message]:
        connections = [connection for connection in self._reader.connections if connection.topic in topics]
        for connection, arrival_ns, data in self._reader.messages(connections, start_ns):
            yield Message(connection.topic, arrival_ns, connection.msgtype, True, data)


class _SqliteStorage(Storage):
    """Reads only the columns that every schema version has, so QoS profiles and definitions cannot fail to parse."""

    def __init__(self, path: Path, data_path: Path) -> None:
        # After a crash, the last messages are in the write-ahead log, which an immutable database ignores.
        log_path = data_path.with_name(f"{data_path.name}-wal")
        mode = "mode=ro" if log_path.exists() and log_path.stat().st_size else "immutable=1"
        self.path = path
        self._database = sqlite3.connect(f"{data_path.absolute().as_uri()}?{mode}", uri=True, check_same_thread=False)
        weakref.finalize(self, self._database.close)
        query = "SELECT id, name, type FROM topics WHERE id IN (SELECT DISTINCT topic_id FROM messages)"
        rows = self._database.execute(query).fetchall()
        self._topics = {topic_id: topic for topic_id, topic, _ in rows}
        self.topic_types = {topic: type_name for _, topic, type_name in rows}

    def _iterate_messages(self, topics: set[str], start_ns: int | None) -> Iterator[Message]:
        ids = [topic_id for topic_id, topic in self._topics.items() if topic in topics]
        query = (
            f"SELECT topic_id, timestamp, data FROM messages WHERE topic_id IN ({','.join('?' * len(ids))}) "
            "AND timestamp >= ? ORDER BY timestamp, id"
        )
        for topic_id, arrival_ns, data in self._database.execute(query, (*ids, start_ns or 0)):
            yield Message(topic := self._topics[topic_id], arrival_ns, self.topic_types[topic], False, data)


class _McapStorage(Storage):
    """Uses the mcap library, because rosbags does not read files that were converted from ROS 1."""

    def __init__(self, path: Path, data_path: Path) -> None:
        self.path, file = path, data_path.open("rb")
        weakref.finalize(self, file.close)
        self._reader = make_reader(file, validate_crcs=True)
        file.seek(-len(_MCAP_MAGIC), os.SEEK_END)
        if file.read() != _MCAP_MAGIC:
            raise InputError(f"{path} is truncated: it has no MCAP footer; repair it with `mcap recover`.")
        summary = self._reader.get_summary()
        if summary and summary.channels and summary.schemas:
            counts = summary.statistics and summary.statistics.channel_message_counts
            used = (channel for channel in summary.channels.values() if not counts or counts.get(channel.id))
            channels: Any = ((summary.schemas.get(channel.schema_id), channel) for channel in used)
        else:
            channels = (entry[:2] for entry in self._reader.iter_messages(log_time_order=False))
        self.topic_types = {channel.topic: _convert_to_ros2_name(schema.name) for schema, channel in channels if schema}
        # To sort a file without an index, the library would load all of it.
        self._is_indexed = bool(summary and summary.chunk_indexes)

    def _iterate_messages(self, topics: set[str], start_ns: int | None) -> Iterator[Message]:
        for _, channel, message in self._reader.iter_messages(
            topics, starting_at=start_ns, log_time_order=self._is_indexed
        ):
            if (encoding := channel.message_encoding) not in ("ros1", "cdr"):
                raise InputError(f"{self.path} encodes {channel.topic} as {encoding}; only ros1 and cdr are supported.")
            type_name = self.topic_types[channel.topic]
            yield Message(channel.topic, message.log_time, type_name, encoding == "ros1", message.data)


_STORAGE_CLASSES: dict[str, Callable[[Path, Path], Storage]] = {
    ".bag": _Ros1Storage,
    ".db3": _SqliteStorage,
    ".mcap": _McapStorage,
}


@contextmanager
def _translate_bag_errors(path: Path) -> Iterator[None]:
    # SQLite, three decompressors, struct and bare asserts report corruption, and share no narrower base class.
    with translate_read_errors(path, Exception):
        try:
            yield
        except rosbag1.ReaderError as error:
            if "not supported" in str(error):  # An encrypted bag, or another format version.
                raise InputError(f"{path} cannot be read: {error}") from error
            if "not indexed" in str(error):
                raise InputError(f"{path} was not closed by its recorder; run `rosbag reindex` on it.") from error
            raise


def _remove_own_file(path: Path, owner_pid: int) -> None:
    if os.getpid() == owner_pid:  # A forked worker inherits the finalizer.
        path.unlink(missing_ok=True)


def _convert_to_ros2_name(type_name: str) -> str:
    return type_name if "/msg/" in type_name else type_name.replace("/", "/msg/")


@cache
def _get_typestore(is_ros1: bool) -> Typestore:
    store = get_typestore(Stores.ROS1_NOETIC if is_ros1 else Stores.LATEST)
    for type_name in TRANSFORM_TYPES:
        if type_name not in store.types:
            store.register(get_types_from_msg("geometry_msgs/TransformStamped[] transforms", type_name))
    return store
