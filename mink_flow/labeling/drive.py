"""Labeling a drive in two passes, because a track's class is known only after its last scan."""

import pickle
from collections.abc import Container, Iterable, Iterator
from functools import partial
from pathlib import Path
from tempfile import TemporaryFile
from typing import NamedTuple

import numpy as np

from mink_flow.labeling.annotations import BoxAnnotations
from mink_flow.labeling.detections import detect_objects
from mink_flow.labeling.observation import Observation
from mink_flow.labeling.pooling import iterate_windows, pool_votes
from mink_flow.labeling.scan_labels import DraftLabels, ScanLabels, assign_track_ids, draft_labels, finalize_labels
from mink_flow.labeling.track_labels import CAR_ID, classify_track
from mink_flow.labeling.tracks import TrackBuilder


class LabeledScan(NamedTuple):
    scan_index: int
    points: np.ndarray
    """(M, 3) float32: the scan's distinct returns, in a level frame whose origin is near the sensor."""
    point_indices: np.ndarray
    """(M,): the input row of each point."""
    labels: ScanLabels


def label_drive(
    observations: Iterable[Observation],
    class_ids: np.ndarray,
    temporary_directory: Path,
    selected_indices: Container[int],
    annotations: BoxAnnotations | None = None,
) -> Iterator[LabeledScan]:
    """Yield the labels of the scans in `selected_indices`. All scans are used as evidence.

    `class_ids` (C,) are the SemanticKITTI IDs of the segmenter's classes. Memory holds one pooling window; the drafts
    of the first pass are in an unnamed file in `temporary_directory`.
    """
    tracks = TrackBuilder(partial(classify_track, car_mask=class_ids == CAR_ID))
    scan_indices, segment_index = [], 0
    with TemporaryFile(dir=temporary_directory) as draft_file:
        for observation, window in iterate_windows(observations):
            if observation.segment_index != segment_index:
                segment_index = observation.segment_index
                tracks.finish_tracks()
            detections, members = detect_objects(observation)
            track_ids = tracks.add_detections(detections, observation.time)
            if observation.scan_index in selected_indices:
                point_track_ids = assign_track_ids(len(observation.points), members, track_ids)
                voxels = pool_votes(observation, window)
                pickle.dump(draft_labels(observation, voxels, point_track_ids, class_ids), draft_file)
                scan_indices.append(observation.scan_index)
        tracks.finish_tracks()

        draft_file.seek(0)
        for scan_index in scan_indices:
            draft: DraftLabels = pickle.load(draft_file)
            labels = finalize_labels(draft, tracks.labels)
            if annotations:
                labels = annotations.override_labels(labels, scan_index, draft.point_indices, draft.heights)
            yield LabeledScan(scan_index, draft.points, draft.point_indices, labels)
