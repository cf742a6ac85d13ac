"""Copy-paste augmentation: objects are cut from scans and rendered into other scans.

A small data set contains few pedestrians, riders and trucks. Pasting them at random positions, along with background
objects of similar size, makes the network separate them by shape instead of by context or by data set.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from mink_core.errors import InputError
from mink_core.geometry.transforms import make_yaw_transform
from mink_core.preprocessing.ground_height import compute_height_above_ground
from mink_core.scan import Scan
from mink_seg.training.object_samples import (
    MAX_GROUND_HEIGHT_M,
    MIN_OBSTACLE_HEIGHT_M,
    ObjectSample,
    estimate_sensor_position,
    extract_objects,
)
from mink_seg.training.samples import select_valid_points
from mink_seg.training.surfel_rendering import ScanRays

# Class balance.
_MAX_GROUP_SIZE = 400
_FULL_WEIGHT_GROUP_SIZE = 20
"""A group with fewer objects is sampled less often, so that the network does not memorize them."""
_DOMINANT_CLASS_WEIGHT = 0.15
_BACKGROUND_TO_FOREGROUND_RATIO = 0.5

# Free ground.
_MAX_OBSTACLE_HEIGHT_M = 2.2
_OCCUPANCY_CELL_SIZE_M = 0.3
_OCCUPANCY_WIDTH = 512
_MAX_GROUND_SEARCH_POINT_COUNT = 45_000
_MAX_GROUND_POINT_COUNT = 5000

# Randomization of a pasted object.
_RANGE_RATIO_LIMITS = (0.75, 2.0)
"""Pasted range over observed range. A much nearer object would be coarser than its surroundings."""
_RANGE_WINDOW = np.array([0.9, 1.1])
_MIN_RANGE_M = 2.5
_SCALE_LIMITS = (0.9, 1.1)
_YAW_STD_RAD = 0.12
_RANGE_NOISE_STD_M = 0.008
_PLACEMENT_ATTEMPT_COUNT = 4
_MIN_VISIBLE_POINT_COUNT = 8


class ObjectGroup(NamedTuple):
    """The objects of one class in one data set."""

    is_foreground: bool
    label: int
    objects: list[ObjectSample]


@dataclass(frozen=True)
class ObjectBank:
    groups: list[ObjectGroup]
    probabilities: np.ndarray
    """The sampling probability of each group."""

    @classmethod
    def from_datasets(
        cls,
        datasets: Sequence[Sequence[Scan]],
        class_weights: Mapping[int, float] | None = None,
        max_scan_count: int = 24,
    ) -> Self:
        """Extract the objects of up to `max_scan_count` evenly spaced scans of each data set.

        The scans need `foreground`; `labels` and `instances` are optional. `class_weights` maps a label to its relative
        sampling probability, which is 0 for an absent label. By default, a third of the objects are background, and
        the foreground classes are equally likely, except that the one with the most points is rare.
        """
        if max_scan_count < 1:
            raise InputError(f"max_scan_count must be at least 1, but is {max_scan_count}.")
        if class_weights and min(class_weights.values()) < 0:
            raise InputError(f"class_weights must not be negative, but is {dict(class_weights)}.")
        groups = [group for dataset in datasets for group in _extract_groups(dataset, max_scan_count)]
        if class_weights is not None:
            groups = [group for group in groups if class_weights.get(group.label, 0)]
        return cls(groups, _compute_group_probabilities(groups, class_weights))

    def paste_objects(self, scan: Scan, max_object_count: int, rng: np.random.Generator) -> Scan:
        """Render up to `max_object_count` objects into `scan`, on free ground and at about their observed range.

        A point whose ray hits an object moves onto it, so objects have the scan's beam pattern, cast shadows, and are
        occluded by what is in front of them. The result has `points`, and the `foreground`, `labels` and `instances`
        that `scan` has. Each foreground object gets a new instance id. `labels` must use the bank's numbering.
        """
        editor = _ScanEditor(select_valid_points(scan))
        for _ in range(rng.integers(max_object_count + 1) if self.groups else 0):
            objects = self.groups[rng.choice(len(self.groups), p=self.probabilities)].objects
            sample = objects[rng.integers(len(objects))]
            for _ in range(_PLACEMENT_ATTEMPT_COUNT):
                if editor.try_paste_object(sample, rng):
                    break
        return editor.build_scan()


def _extract_groups(dataset: Sequence[Scan], max_scan_count: int) -> list[ObjectGroup]:
    objects_by_class = defaultdict(list)
    for index in range(0, len(dataset), math.ceil(len(dataset) / max_scan_count) or 1):
        for sample in extract_objects(select_valid_points(dataset[index])):
            objects_by_class[sample.is_foreground, sample.label].append(sample)
    return [
        ObjectGroup(is_foreground, label, objects[:: math.ceil(len(objects) / _MAX_GROUP_SIZE)])
        for (is_foreground, label), objects in objects_by_class.items()
    ]


def _compute_group_probabilities(groups: list[ObjectGroup], class_weights: Mapping[int, float] | None) -> np.ndarray:
    """Return (len(groups),) probabilities. A class's weight is divided among the data sets that have it."""
    classes = [(group.is_foreground, group.label) for group in groups]
    weights = np.array([min(len(group.objects) / _FULL_WEIGHT_GROUP_SIZE, 1) ** 0.5 for group in groups])
    weights /= [max(weights[[other == key for other in classes]].sum(), 1) for key in classes]
    if class_weights is not None:
        weights *= [class_weights[group.label] for group in groups]
    elif (foreground_mask := np.array([group.is_foreground for group in groups], bool)).any():
        point_counts: Counter[tuple[bool, int]] = Counter()
        for key, group in zip(classes, groups, strict=True):
            point_counts[key] += group.is_foreground * sum(len(sample.points) for sample in group.objects)
        weights[[key == point_counts.most_common(1)[0][0] for key in classes]] *= _DOMINANT_CLASS_WEIGHT
        background_weights = weights[~foreground_mask] / weights[~foreground_mask].sum()
        weights[~foreground_mask] = background_weights * _BACKGROUND_TO_FOREGROUND_RATIO * (weights @ foreground_mask)
    return weights / weights.sum()


class _ScanEditor:
    """A copy of a scan into which objects are pasted. Positions are relative to the sensor, in meters."""

    def __init__(self, scan: Scan) -> None:
        # Column-major, so that operations along the point axis are contiguous.
        sparse_points = np.asfortranarray(scan.points[:: len(scan.points) // _MAX_GROUND_SEARCH_POINT_COUNT + 1])
        heights = compute_height_above_ground(sparse_points)
        self._sensor_position = estimate_sensor_position(sparse_points, heights)
        self._rays = ScanRays(scan.points, self._sensor_position)
        sparse_points = sparse_points - self._sensor_position
        cells = _compute_occupancy_cells(sparse_points)
        self._occupancy = np.zeros(_OCCUPANCY_WIDTH**2, bool)
        self._occupancy[cells[(heights > MIN_OBSTACLE_HEIGHT_M) & (heights < _MAX_OBSTACLE_HEIGHT_M)]] = True
        ground_indices = np.flatnonzero((np.abs(heights) < MAX_GROUND_HEIGHT_M) & ~self._occupancy[cells])
        ground_points = sparse_points[ground_indices[:: len(ground_indices) // _MAX_GROUND_POINT_COUNT + 1]]
        ground_ranges = np.hypot(*ground_points[:, :2].T)
        range_order = np.argsort(ground_ranges)
        self._ground_points, self._ground_ranges = ground_points[range_order], ground_ranges[range_order]

        fields = {name: getattr(scan, name) for name in ("foreground", "labels", "instances")}
        self._fields = {"points": scan.points.copy()}
        self._fields |= {name: values.copy() for name, values in fields.items() if values is not None}
        self._appended_fields: list[dict[str, np.ndarray]] = []
        self._last_instance_id = 0 if scan.instances is None else int(scan.instances.max())

    def try_paste_object(self, sample: ObjectSample, rng: np.random.Generator) -> bool:
        """Paste `sample` at one random position, unless it collides or is hidden there. Return whether it was."""
        centers = self._sample_placement(sample, rng)
        if centers is None:
            return False
        cells = _compute_occupancy_cells(centers)
        if self._occupancy[cells].any() or self._rays.has_reserved_direction(centers):
            return False
        point_indices, surfel_indices, ranges, unsampled_indices = self._rays.cast(centers, sample.surfel_radii, rng)
        if len(point_indices) < _MIN_VISIBLE_POINT_COUNT:
            return False
        self._occupancy[cells] = True
        self._last_instance_id += sample.is_foreground
        ranges = ranges + rng.normal(0, _RANGE_NOISE_STD_M, len(ranges))
        points = self._fields["points"][point_indices] - self._sensor_position
        points *= (ranges / self._rays.ranges[point_indices])[:, None]
        self._rays.ranges[point_indices] = ranges
        for name, values in self._build_fields(sample, points, surfel_indices).items():
            self._fields[name][point_indices] = values
        if len(unsampled_indices):
            self._appended_fields.append(self._build_fields(sample, centers[unsampled_indices], unsampled_indices))
            self._rays.reserve_directions(centers[unsampled_indices])
        return True

    def build_scan(self) -> Scan:
        parts = [self._fields, *self._appended_fields]
        fields = {name: np.concatenate([part[name] for part in parts]) for name in self._fields}
        return Scan(
            fields["points"],
            labels=fields.get("labels"),
            instances=fields.get("instances"),
            foreground=fields.get("foreground"),
        )

    def _sample_placement(self, sample: ObjectSample, rng: np.random.Generator) -> np.ndarray | None:
        """Return the (K, 3) surfel centers on a random ground point, or None if the sampled range has no ground.

        The object is randomly scaled, mirrored and rotated; its observed side still faces the sensor.
        """
        range_ratio = math.exp(rng.uniform(*np.log(_RANGE_RATIO_LIMITS)))
        nearest_range_m = (sample.range_m - sample.depth_m) * range_ratio
        start, stop = np.searchsorted(
            self._ground_ranges, (nearest_range_m * _RANGE_WINDOW + sample.depth_m).astype(np.float32)
        )
        if start >= stop:
            return None
        position = self._ground_points[rng.integers(start, stop)]
        scale = rng.uniform(*_SCALE_LIMITS, 3) * (1, 1 if rng.random() < 0.5 else -1, 1)
        # A long vehicle is seen at a grazing angle, where a small rotation would open gaps between its surfels.
        yaw = math.atan2(position[1], position[0]) + rng.normal(0, _YAW_STD_RAD / max(sample.depth_m, 1))
        linear_map = (make_yaw_transform(yaw)[:3, :3] * scale).astype(np.float32)
        centers = linear_map @ sample.points.T + position[:, None]
        return centers.T if (centers[0] ** 2 + centers[1] ** 2).min() > _MIN_RANGE_M**2 else None

    def _build_fields(
        self, sample: ObjectSample, points: np.ndarray, surfel_indices: np.ndarray
    ) -> dict[str, np.ndarray]:
        """Return the per-point fields of the scan for `points` (M, 3) on the surfels `surfel_indices` (M,)."""
        fields = {
            "points": points + self._sensor_position,
            "foreground": np.full(len(points), sample.is_foreground),
            "labels": sample.labels[surfel_indices],
            "instances": np.full(len(points), self._last_instance_id * sample.is_foreground),
        }
        return {name: fields[name].astype(values.dtype) for name, values in self._fields.items()}


def _compute_occupancy_cells(points: np.ndarray) -> np.ndarray:
    """Return the flat cell indices (N,) of `points` (N, 3). A point beyond the grid is in its outermost cell."""
    coordinates = points[:, :2].T / _OCCUPANCY_CELL_SIZE_M + _OCCUPANCY_WIDTH / 2
    rows, columns = coordinates.clip(0, _OCCUPANCY_WIDTH - 1).astype(np.int32)
    return rows * _OCCUPANCY_WIDTH + columns
