"""The objects of one scan: those of the flow stream, and the isolated components that it omits."""

from typing import NamedTuple

import numpy as np
import torch

from mink_core.geometry.transforms import transform_points
from mink_core.ops.components import group_connected_points
from mink_flow.labeling.observation import MIN_OBSTACLE_HEIGHT_M, Observation
from mink_flow.result import NO_OBJECT

DIRECTION_COUNT = 12
_ANGLES_RAD = np.arange(DIRECTION_COUNT) * np.pi / DIRECTION_COUNT
_DIRECTIONS = np.array([np.cos(_ANGLES_RAD), np.sin(_ANGLES_RAD)])

_CELL_SIZE_M = 0.25
_HEIGHT_SCALE = 0.5
"""Connectivity is tested on scaled heights, because scan rings are farther apart than the points within a ring."""
_MIN_POINT_COUNT = 10
_MIN_OBJECT_FRACTION = 0.6
"""A stream object that holds this fraction of a component's points is extended to the whole component."""

# Limits of a component that can be a person or a rider.
_MAX_EXTENT_M = 2.6
_TOP_LIMITS_M = (1.0, 2.3)
_MAX_BOTTOM_M = 1.0


class Detection(NamedTuple):
    time: float
    object_id: int
    """The flow stream's track id, or -1."""
    center: np.ndarray
    """(2,): the centroid in the world frame, in meters."""
    extents: np.ndarray
    """(DIRECTION_COUNT,) in meters, along horizontal world directions that divide 180 degrees evenly."""
    bottom: float
    top: float
    """With `bottom`, in meters above the ground."""
    point_count: int
    is_dynamic: bool
    foreground: float
    class_probabilities: np.ndarray
    """(C,): the mean over the points."""


def label_components(points: np.ndarray, cell_size_m: float) -> np.ndarray:
    """Return the (N,) index of the connected component of each of the (N, 3) `points`."""
    if not len(points):
        return np.empty(0, np.int64)
    scaled_points = torch.from_numpy((points * (1, 1, _HEIGHT_SCALE)).astype(np.float32))
    frame_ids, is_solid = torch.zeros(len(points), dtype=torch.int64), torch.ones(len(points), dtype=torch.bool)
    return group_connected_points(scaled_points, frame_ids, cell_size_m, is_solid).group_ids.numpy()


def split_by_id(ids: np.ndarray) -> list[np.ndarray]:
    """Return the indices that hold each distinct non-negative value of `ids` (N,), in ascending order of value."""
    indices = np.flatnonzero(ids >= 0)
    indices = indices[np.argsort(ids[indices], kind="stable")]
    return np.split(indices, np.flatnonzero(np.diff(ids[indices])) + 1) if len(indices) else []


def compute_extents(points: np.ndarray) -> np.ndarray:
    """Return the (DIRECTION_COUNT,) horizontal extents of the (N, 3) `points`."""
    return np.ptp(points[:, :2] @ _DIRECTIONS, axis=0)


def detect_objects(observation: Observation) -> tuple[list[Detection], list[np.ndarray]]:
    """Return the detections and the point indices of each. They hold no point near the ground."""
    obstacle_indices = np.flatnonzero(observation.heights > MIN_OBSTACLE_HEIGHT_M)
    object_ids = observation.object_ids[obstacle_indices]
    unclaimed_components = []
    for component in split_by_id(label_components(observation.points[obstacle_indices], _CELL_SIZE_M)):
        component_object_ids = object_ids[component]
        if (largest_id := component_object_ids.max()) == NO_OBJECT:
            if _can_be_person_or_rider(observation, obstacle_indices[component]):
                unclaimed_components.append((NO_OBJECT, obstacle_indices[component]))
        elif np.mean(component_object_ids == largest_id) >= _MIN_OBJECT_FRACTION:
            object_ids[component[component_object_ids == NO_OBJECT]] = largest_id
    stream_objects = [
        (int(object_ids[members[0]]), obstacle_indices[members])
        for members in split_by_id(object_ids)
        if len(members) >= _MIN_POINT_COUNT
    ]
    objects = stream_objects + unclaimed_components
    return [_measure_object(observation, *item) for item in objects], [indices for _, indices in objects]


def _can_be_person_or_rider(observation: Observation, indices: np.ndarray) -> bool:
    if len(indices) < _MIN_POINT_COUNT:
        return False
    heights = observation.heights[indices]
    return bool(
        _TOP_LIMITS_M[0] <= heights.max() <= _TOP_LIMITS_M[1]
        and heights.min() <= _MAX_BOTTOM_M
        and compute_extents(observation.points[indices]).max() <= _MAX_EXTENT_M
    )


def _measure_object(observation: Observation, object_id: int, indices: np.ndarray) -> Detection:
    points = transform_points(observation.world_from_level, observation.points[indices].astype(np.float64))
    heights = observation.heights[indices]
    return Detection(
        observation.time,
        object_id,
        points[:, :2].mean(0),
        compute_extents(points),
        float(heights.min()),
        float(heights.max()),
        len(indices),
        bool(observation.dynamic[indices].mean() > 0.5),
        float(observation.foreground[indices].mean()),
        observation.class_probabilities[indices].mean(0, np.float32),
    )
