"""The labels of one scan: a draft while its tracks are unfinished, and the result once they have a class."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
from scipy.spatial import KDTree

from mink_flow.labeling.background import UNLABELED, label_background
from mink_flow.labeling.detections import compute_extents, split_by_id
from mink_flow.labeling.observation import MIN_OBSTACLE_HEIGHT_M, Observation
from mink_flow.labeling.pooling import PooledVoxels
from mink_flow.labeling.track_labels import VEHICLE_IDS, TrackLabel

NO_INSTANCE = 0

# Feet and wheels: the low points under a detection.
_MAX_LEG_HEIGHT_M = 0.6
_FOOT_RADIUS_M, _SURROUNDING_RADIUS_M = 0.12, 0.6
_MIN_FOOT_HEIGHT_M = 0.07

_MAX_TRIMMED_FRACTION = 0.5


class DraftLabels(NamedTuple):
    """Arrays with one row for each of the M points of an observation."""

    points: np.ndarray
    point_indices: np.ndarray
    heights: np.ndarray
    background_ids: np.ndarray
    track_ids: np.ndarray
    """The track of the point's detection, or -1."""
    is_persistent: np.ndarray


class ScanLabels(NamedTuple):
    class_ids: np.ndarray
    """(M,): SemanticKITTI IDs, partial labels, or UNLABELED."""
    instances: np.ndarray
    """(M,): constant along a track, or NO_INSTANCE."""


def draft_labels(
    observation: Observation, voxels: PooledVoxels, track_ids: np.ndarray, class_ids: np.ndarray
) -> DraftLabels:
    """`track_ids` (M,) are those of the points' detections, and `class_ids` (C,) those of the segmenter."""
    track_ids = _add_feet(observation, track_ids)
    background_ids = label_background(observation, voxels, class_ids)
    background_ids[track_ids >= 0] = UNLABELED
    is_persistent = voxels.is_persistent[voxels.point_to_voxel]
    return DraftLabels(
        observation.points, observation.point_indices, observation.heights, background_ids, track_ids, is_persistent
    )


def assign_track_ids(point_count: int, members: Sequence[np.ndarray], track_ids: Sequence[int]) -> np.ndarray:
    """Return each point's track id, or -1, given the point indices and the track id of each detection."""
    point_track_ids = np.full(point_count, -1)
    for indices, track_id in zip(members, track_ids, strict=True):
        point_track_ids[indices] = track_id
    return point_track_ids


def finalize_labels(draft: DraftLabels, track_labels: Mapping[int, TrackLabel]) -> ScanLabels:
    """Give each detection the label of its track. The instance is the track id plus one."""
    class_ids, instances = draft.background_ids.copy(), np.full(len(draft.points), NO_INSTANCE)
    for indices in split_by_id(draft.track_ids):
        track_id = int(draft.track_ids[indices[0]])
        if not (label := track_labels.get(track_id)):
            continue
        is_persistent = draft.is_persistent[indices]
        if label.label_id not in VEHICLE_IDS and is_persistent.mean() < _MAX_TRIMMED_FRACTION:
            indices = indices[~is_persistent]  # A post or a bush that was clustered with a passing pedestrian.
        if label.fits_detection(compute_extents(draft.points[indices]).max(), draft.heights[indices].max()):
            class_ids[indices], instances[indices] = label.label_id, track_id + 1
    return ScanLabels(class_ids, instances)


def _add_feet(observation: Observation, track_ids: np.ndarray) -> np.ndarray:
    """Extend the detections to the low points under them that are above the surrounding ground."""
    points, heights, track_ids = observation.points, observation.heights, track_ids.copy()
    leg_indices = np.flatnonzero((track_ids >= 0) & (heights <= _MAX_LEG_HEIGHT_M))
    low_indices = np.flatnonzero(heights <= MIN_OBSTACLE_HEIGHT_M)
    distances, nearest = KDTree(points[leg_indices, :2]).query(
        points[low_indices, :2], distance_upper_bound=_SURROUNDING_RADIUS_M
    )
    nearest_track_ids = np.append(track_ids[leg_indices], -1)[nearest]
    for members in split_by_id(nearest_track_ids):
        indices, is_under = low_indices[members], distances[members] <= _FOOT_RADIUS_M
        if not is_under.all():
            ground_z = np.median(points[indices[~is_under], 2])
            is_under &= points[indices, 2] > ground_z + _MIN_FOOT_HEIGHT_M
        track_ids[indices[is_under]] = nearest_track_ids[members[0]]
    return track_ids
