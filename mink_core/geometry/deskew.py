"""Removal of the sensor's own motion during a sweep."""

import torch
from torch import Tensor
from torch.linalg import cross

from mink_core.geometry.batched import get_skew_vectors, invert_transforms


def deskew_points(points: Tensor, time_fractions: Tensor, ego_motions: Tensor, frame_ids: Tensor) -> Tensor:
    """Return `points` (N, 3) as the sensor would have measured them at their scan's time.

    Each was measured `time_fractions` (N,) of a time step later. Over a whole step, the sensor of frame `frame_ids[i]`
    makes its entry of `ego_motions` (B, 4, 4) at a constant twist.
    """
    sensor_motions = invert_transforms(ego_motions)
    rotations, translations = sensor_motions[:, :3, :3], sensor_motions[:, :3, 3]
    sine_axes = get_skew_vectors(rotations) / 2
    sines = sine_axes.norm(dim=1, keepdim=True).clamp_min(1e-12)
    angular = sine_axes / sines * torch.atan2(sines, (rotations.diagonal(dim1=1, dim2=2).sum(1, keepdim=True) - 1) / 2)
    # The series of the SE(3) logarithm, and then of the exponential, to third order in the rotation.
    linear = translations - cross(angular, translations) / 2 + cross(angular, cross(angular, translations)) / 12
    angular, linear = angular.float()[frame_ids], linear.float()[frame_ids]
    first_order, fractions = cross(angular, points) + linear, time_fractions[:, None]
    second_order = cross(angular, first_order)
    third_order = cross(angular, second_order)
    return points + fractions * (first_order + fractions / 2 * (second_order + fractions / 3 * third_order))
