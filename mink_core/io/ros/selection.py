"""Selection of one sensor's messages, without duplicates, from a topic."""

import logging
from collections import Counter
from itertools import groupby

from mink_core.errors import InputError
from mink_core.io.ros.bag import IndexEntry
from mink_core.io.ros.point_cloud import SensorKey
from mink_core.io.timing import SequenceError

logger = logging.getLogger(__name__)


def select_sensor_messages(entries: list[IndexEntry], sensor: str | None, label: str) -> list[IndexEntry]:
    """Return the entries of `sensor`. Without `sensor`, raise SequenceError if the topic interleaves several."""
    keys = [entry.sensor for entry in entries if entry.sensor]
    names = _name_sensors(keys)
    choices = ", ".join(f"{name!r} ({key.layout})" for key, name in names.items())
    if sensor is None:
        if _are_interleaved(keys):
            raise SequenceError(
                f"{label} mixes the scans of {len(names)} sensors: {choices}; "
                f"select one with --sensor {names[keys[0]]!r}."
            )
        return entries
    selected = [entry for entry in entries if entry.sensor and names[entry.sensor] == sensor.lstrip("/")]
    if not selected:
        raise InputError(f"{label} has no sensor {sensor!r}; choose with --sensor from {choices}.")
    return selected


def drop_duplicate_messages(entries: list[IndexEntry]) -> list[IndexEntry]:
    """Keep the first of the messages with the same stamp and points, which a relay or overlapping files repeat."""
    unique: dict[object, IndexEntry] = {}
    for entry in entries:
        unique.setdefault((entry.stamp, entry.checksum) if entry.checksum else entry.number, entry)
    if len(unique) in (1, len(entries)):  # Without any change, this is a static scene with unset stamps.
        return entries
    logger.warning("Skipping %d of %d messages that were recorded twice.", len(entries) - len(unique), len(entries))
    return list(unique.values())


def _name_sensors(keys: list[SensorKey]) -> dict[SensorKey, str]:
    """Name each sensor by its frame_id, with a number if several share it."""
    distinct = list(dict.fromkeys(keys))
    frame_counts = Counter(key.frame for key in distinct)
    return {
        key: key.frame if key.frame and frame_counts[key.frame] == 1 else f"{key.frame}:{number}"
        for number, key in enumerate(distinct, 1)
    }


def _are_interleaved(keys: list[SensorKey]) -> bool:
    """One change of settings during the recording, or one incomplete cloud, is not a second sensor."""
    counts = Counter(keys)
    frames = [key.frame for key in keys]
    if len(set(frames)) == len(frames) > 1:
        return True
    repeated_keys = [key for key in keys if counts[key] > 1]
    return any(len(list(groupby(values))) > len(set(values)) for values in (frames, repeated_keys))
