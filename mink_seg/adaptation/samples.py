"""Adaptation samples: a labeled source scan and an unlabeled target scan, cropped to the same azimuth sector."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from mink_core.geometry.transforms import make_yaw_transform, transform_points
from mink_core.scan import Scan
from mink_core.training.augmentation import Augmentation
from mink_seg.adaptation.sensor_matching import SensorMatcher
from mink_seg.models.cells import Cells, Projector
from mink_seg.training.samples import (
    crop_to_sector,
    estimate_ground_z,
    preprocess_labeled_scan,
    select_valid_points,
)

_MIN_SENSOR_HEIGHT_M = 0.6
"""An origin that is closer to the ground than this is the origin of a vehicle frame, not the sensor."""
_DEFAULT_SENSOR_HEIGHT_M = 1.8


class AdaptationSample(NamedTuple):
    source: Cells
    target: Cells
    teacher_view: Cells | None = None
    """The target scan, mirrored and rotated by a random yaw. None if the teacher is disabled."""
    target_to_teacher_view: np.ndarray | None = None
    """(M,) for each target cell, the index of a `teacher_view` cell that shares a point with it."""


@dataclass(frozen=True)
class AdaptationSampler:
    """The `prepare` function of the adaptation task, which pairs a source scan with a random target scan."""

    targets: Sequence[Scan]
    project_points: Projector
    augmentation: Augmentation
    sector_deg: float
    sensor_matcher: SensorMatcher | None
    include_teacher_view: bool

    def __call__(self, source: Scan, rng: np.random.Generator) -> AdaptationSample:
        target = self.targets[int(rng.integers(len(self.targets)))]
        azimuth_rad = rng.uniform(-np.pi, np.pi)
        source = crop_to_sector(preprocess_to_sensor_frame(source), azimuth_rad, self.sector_deg)
        target = crop_to_sector(preprocess_to_sensor_frame(target), azimuth_rad, self.sector_deg)
        if self.sensor_matcher:
            source = self.sensor_matcher.match_scan(source, target, rng)

        # Mixing needs both scans to cover the same sector, so they share a transform. Only the source is subsampled.
        augmented_from_sensor = self.augmentation.sample_transform(rng)
        (source_indices,) = self.augmentation.sample_point_indices([source], rng)
        source = _transform_scan(augmented_from_sensor, source.select(source_indices))
        target = _transform_scan(augmented_from_sensor, target)
        assert source.labels is not None
        source_cells = self.project_points(source.points, source.pixels).assign_labels(source.labels).cells
        target_projection = self.project_points(target.points, target.pixels)
        if not self.include_teacher_view:
            return AdaptationSample(source_cells, target_projection.cells)

        view_from_augmented = make_yaw_transform(rng.uniform(-np.pi, np.pi)) * [1, -1, 1, 1]  # Mirrors y, then rotates.
        view_projection = self.project_points(transform_points(view_from_augmented, target.points), target.pixels)
        target_to_view = np.zeros(len(target_projection.cells.keys), np.int64)
        target_to_view[target_projection.point_to_cell] = view_projection.point_to_cell
        return AdaptationSample(source_cells, target_projection.cells, view_projection.cells, target_to_view)


def preprocess_to_sensor_frame(scan: Scan) -> Scan:
    """Preprocess `scan` and, if its origin is at ground level, raise the origin to a typical sensor height.

    Sensor matching and mixing measure ray directions from the origin.
    """
    scan = preprocess_labeled_scan(scan)
    ground_z = estimate_ground_z(scan.points)
    if ground_z < -_MIN_SENSOR_HEIGHT_M:
        return scan
    return _transform_scan(make_yaw_transform(0, (0, 0, -ground_z - _DEFAULT_SENSOR_HEIGHT_M)), scan)


def _transform_scan(output_from_input: np.ndarray, scan: Scan) -> Scan:
    return select_valid_points(replace(scan, points=transform_points(output_from_input, scan.points)))
