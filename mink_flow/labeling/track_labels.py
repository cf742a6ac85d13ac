"""The class of a track, from its motion, its size and the segmenter's probabilities along it."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from mink_core.datasets.partial_labels import PartialLabel
from mink_flow.labeling.detections import DIRECTION_COUNT, Detection

CAR_ID, PERSON_ID = 10, 30
VEHICLE_IDS = (CAR_ID, PartialLabel.VEHICLE, PartialLabel.LARGE_VEHICLE)

# Persistent motion.
_INTERVAL_S = 0.45
"""The minimum duration over which a velocity is measured."""
_MIN_SPEED_M_S = 0.6
_MIN_MOVING_DURATION_S = 0.75
_MIN_DISPLACEMENT_M = 1.0
_MIN_DISPLACEMENT_PER_EXTENT = 0.7
_MIN_DYNAMIC_FRACTION, _SUFFICIENT_DYNAMIC_COUNT = 0.5, 12
_MAX_BOTTOM_M = 0.8

_SIZE_PERCENTILE = 80
"""Occlusion only reduces the size, but a merged neighbor increases it."""
_SIZE_TOLERANCE_M, _SIZE_TOLERANCE_RATIO = 0.3, 1.2

# People and riders.
_HUMAN_TOP_LIMITS_M = (1.3, 2.1)
_MAX_HUMAN_EXTENT_M = 2.4
_MAX_HUMAN_CAR_PROBABILITY = 0.2
_MAX_WALKING_SPEED_M_S, _MIN_RIDING_SPEED_M_S = 2.0, 2.7
_MAX_RIDER_WIDTH_M, _MIN_RIDER_LENGTH_M = 1.1, 1.3

# Vehicles.
_MIN_VEHICLE_WIDTH_M, _MIN_VEHICLE_LENGTH_M, _MIN_VEHICLE_TOP_M = 1.4, 3.0, 1.0
_MAX_CAR_TOP_M, _MAX_CAR_LENGTH_M = 1.9, 6.0
_MAX_VAN_TOP_M, _MAX_VAN_LENGTH_M = 2.8, 7.5
_MIN_CAR_PROBABILITY = 0.8

_MIN_PARKED_DETECTION_COUNT = 4
_MIN_PARKED_FOREGROUND_PROBABILITY = 0.8


class TrackLabel(NamedTuple):
    label_id: int
    """A SemanticKITTI ID or a PartialLabel."""
    has_moved: bool
    max_extent_m: float
    max_top_m: float

    def fits_detection(self, extent_m: float, top_m: float) -> bool:
        """Return False for a detection that is so large that it includes something else."""
        return extent_m <= self.max_extent_m and top_m <= self.max_top_m


class TrackMotion(NamedTuple):
    """Measured over the moving part of a track, in meters and m/s."""

    speed: float
    length: float
    width: float
    top: float


def classify_track(detections: Sequence[Detection], car_mask: np.ndarray) -> TrackLabel | None:
    """Return the label of a track, or None if it is uncertain. `car_mask` (C,) marks the segmenter's car class."""
    point_counts = [item.point_count for item in detections]
    probabilities = np.average([item.class_probabilities for item in detections], 0, point_counts)
    car_probability = probabilities[car_mask].sum() / max(probabilities.sum(), np.finfo(np.float32).tiny)
    foreground = np.average([item.foreground for item in detections], 0, point_counts)
    extent, top = np.percentile([(item.extents.max(), item.top) for item in detections], _SIZE_PERCENTILE, axis=0)
    if motion := measure_motion(detections):
        label_id = _classify_mover(motion, car_probability)
    elif (
        len(detections) >= _MIN_PARKED_DETECTION_COUNT
        and car_probability >= _MIN_CAR_PROBABILITY
        and foreground >= _MIN_PARKED_FOREGROUND_PROBABILITY
        and _MIN_VEHICLE_WIDTH_M <= extent <= _MAX_VAN_LENGTH_M
        and _MIN_VEHICLE_TOP_M <= top <= _MAX_VAN_TOP_M
    ):
        label_id = classify_vehicle(extent, top)
    else:
        return None
    max_extent = _SIZE_TOLERANCE_RATIO * extent + _SIZE_TOLERANCE_M
    if label_id in VEHICLE_IDS:
        max_extent = max(max_extent, _MAX_CAR_LENGTH_M)  # Most views of a vehicle show only its front or rear.
    return TrackLabel(label_id, motion is not None, max_extent, top + _SIZE_TOLERANCE_M)


def classify_vehicle(length_m: float, height_m: float) -> int:
    """Return the label of a vehicle. Vans are cars in some data sets and not in others, so their label is partial."""
    if height_m <= _MAX_CAR_TOP_M:
        return CAR_ID if length_m <= _MAX_CAR_LENGTH_M else PartialLabel.VEHICLE
    is_large = height_m > _MAX_VAN_TOP_M or length_m > _MAX_VAN_LENGTH_M
    return PartialLabel.LARGE_VEHICLE if is_large else PartialLabel.VEHICLE


def measure_motion(detections: Sequence[Detection]) -> TrackMotion | None:
    """Return None unless the track moves persistently on the ground.

    A centroid also moves when an occlusion changes, and the flow stream has false positives, so both must agree.
    """
    times, centers = np.array([item.time for item in detections]), np.array([item.center for item in detections])
    end_indices = np.searchsorted(times, times + _INTERVAL_S)
    start_indices = np.flatnonzero(end_indices < len(times))
    end_indices = end_indices[start_indices]
    velocities = (centers[end_indices] - centers[start_indices]) / (times[end_indices] - times[start_indices])[:, None]
    speeds = np.linalg.norm(velocities, axis=1)
    is_moving = speeds >= _MIN_SPEED_M_S
    if not is_moving.any():
        return None
    starts, ends = start_indices[is_moving], end_indices[is_moving]
    moving = [detections[index] for index in (starts + ends) // 2]
    displacement = np.linalg.norm(centers[starts] - centers[ends, None], axis=2).max()
    extent = np.median([item.extents.max() for item in moving])
    if (
        np.diff(times)[starts].sum() + _INTERVAL_S < _MIN_MOVING_DURATION_S
        or displacement < max(_MIN_DISPLACEMENT_M, _MIN_DISPLACEMENT_PER_EXTENT * extent)
        or sum(item.is_dynamic for item in moving) < min(_MIN_DYNAMIC_FRACTION * len(moving), _SUFFICIENT_DYNAMIC_COUNT)
        or np.median([item.bottom for item in moving]) > _MAX_BOTTOM_M
    ):
        return None
    headings = np.arctan2(velocities[is_moving, 1], velocities[is_moving, 0])
    directions = np.rint(headings / np.pi * DIRECTION_COUNT).astype(int)
    sizes = [
        (*item.extents.take([direction, direction + DIRECTION_COUNT // 2], mode="wrap"), item.top)
        for item, direction in zip(moving, directions, strict=True)
    ]
    return TrackMotion(np.median(speeds[is_moving]), *np.percentile(sizes, _SIZE_PERCENTILE, axis=0))


def _classify_mover(motion: TrackMotion, car_probability: float) -> int:
    speed, length, width, top = motion
    is_human = (
        _HUMAN_TOP_LIMITS_M[0] <= top <= _HUMAN_TOP_LIMITS_M[1]
        and max(length, width) <= _MAX_HUMAN_EXTENT_M
        and car_probability <= _MAX_HUMAN_CAR_PROBABILITY
    )
    if is_human and speed <= _MAX_WALKING_SPEED_M_S:
        return PERSON_ID  # One person, or several who walk together.
    if is_human and width <= _MAX_RIDER_WIDTH_M:
        is_rider = speed >= _MIN_RIDING_SPEED_M_S and length >= _MIN_RIDER_LENGTH_M
        return PartialLabel.RIDER if is_rider else PartialLabel.PERSON_OR_RIDER
    if width >= _MIN_VEHICLE_WIDTH_M or length >= _MIN_VEHICLE_LENGTH_M:
        label_id = classify_vehicle(length, top)
        if car_probability >= _MIN_CAR_PROBABILITY:
            return label_id
        is_rider_group = top <= _HUMAN_TOP_LIMITS_M[1] and car_probability <= _MAX_HUMAN_CAR_PROBABILITY
        if speed >= _MIN_RIDING_SPEED_M_S and not is_rider_group:
            return PartialLabel.VEHICLE if label_id == CAR_ID else label_id
    return PartialLabel.FOREGROUND
