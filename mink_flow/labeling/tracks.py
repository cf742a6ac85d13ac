"""Tracks that continue across the flow stream's id changes, and while a person or a rider stands still."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from itertools import count

import numpy as np

from mink_flow.labeling.detections import Detection
from mink_flow.labeling.track_labels import TrackLabel
from mink_flow.result import NO_OBJECT

_TIMEOUT_S = 0.65
_VELOCITY_DETECTION_COUNT = 6
_MAX_DETECTION_COUNT = 600
"""A longer track is classified in parts, which bounds its memory."""

# Limits of an association by position.
_BASE_GATE_M, _GATE_PER_EXTENT = 0.35, 0.15
_MAX_TOP_DIFFERENCE_M = 0.4
_MAX_POINT_COUNT_RATIO = 3.0


@dataclass
class _Track:
    id: int
    detections: list[Detection] = field(default_factory=list)

    def predict_center(self, time: float) -> np.ndarray:
        first, last = self.detections[-_VELOCITY_DETECTION_COUNT:][0], self.detections[-1]
        if first is last:
            return last.center
        return last.center + (last.center - first.center) * (time - last.time) / (last.time - first.time)


class TrackBuilder:
    """Links detections to tracks, and reduces each finished track to its label."""

    def __init__(self, classify_track: Callable[[Sequence[Detection]], TrackLabel | None]) -> None:
        self.labels: dict[int, TrackLabel] = {}
        """By track id, for the finished tracks that have one."""
        self._classify_track = classify_track
        self._tracks: list[_Track] = []
        self._track_ids = count()

    def add_detections(self, detections: Sequence[Detection], time: float) -> list[int]:
        """Link the detections of the scan at `time`, and return their track ids."""
        self.finish_tracks(time - _TIMEOUT_S)
        track_by_object = {track.detections[-1].object_id: track for track in self._tracks}
        track_by_object.pop(NO_OBJECT, None)
        matches = {
            index: track_by_object[detection.object_id]
            for index, detection in enumerate(detections)
            if detection.object_id in track_by_object
        }
        matches |= self._match_by_position(detections, matches, time)
        for index, detection in enumerate(detections):
            if index not in matches:
                matches[index] = _Track(next(self._track_ids))
                self._tracks.append(matches[index])
            track = matches[index]
            track.detections.append(detection)
            if len(track.detections) == _MAX_DETECTION_COUNT:
                self._record_label(track)
                del track.detections[: _MAX_DETECTION_COUNT // 2]
        return [matches[index].id for index in range(len(detections))]

    def finish_tracks(self, before_time: float = np.inf) -> None:
        """Classify and remove the tracks whose last detection precedes `before_time`."""
        for track in self._tracks:
            if track.detections[-1].time < before_time:
                self._record_label(track)
        self._tracks = [track for track in self._tracks if track.detections[-1].time >= before_time]

    def _record_label(self, track: _Track) -> None:
        previous_label = self.labels.get(track.id)
        if not (previous_label and previous_label.has_moved) and (label := self._classify_track(track.detections)):
            self.labels[track.id] = label

    def _match_by_position(
        self, detections: Sequence[Detection], matches: dict[int, _Track], time: float
    ) -> dict[int, _Track]:
        """Match the remaining detections to the remaining tracks of similar size, the nearest pair first."""
        matched_ids = {track.id for track in matches.values()}
        tracks = [track for track in self._tracks if track.id not in matched_ids]
        indices = [index for index in range(len(detections)) if index not in matches]
        if not (tracks and indices):
            return {}
        centers = np.array([detections[index].center for index in indices])
        distances = np.linalg.norm(centers[:, None] - [track.predict_center(time) for track in tracks], axis=2)
        gates = np.array([_BASE_GATE_M + _GATE_PER_EXTENT * track.detections[-1].extents.max() for track in tracks])
        new_matches: dict[int, _Track] = {}
        for row, column in sorted(np.argwhere(distances <= gates).tolist(), key=lambda pair: distances[*pair]):
            index, track = indices[row], tracks[column]
            is_available = index not in new_matches and track.id not in matched_ids
            if is_available and _have_similar_size(detections[index], track.detections[-1]):
                new_matches[index] = track
                matched_ids.add(track.id)
        return new_matches


def _have_similar_size(first: Detection, second: Detection) -> bool:
    smaller_count, larger_count = sorted((first.point_count, second.point_count))
    is_top_similar = abs(first.top - second.top) <= _MAX_TOP_DIFFERENCE_M
    return is_top_similar and larger_count <= _MAX_POINT_COUNT_RATIO * smaller_count
