"""A batch of point clouds with what registration needs of them."""

from typing import NamedTuple

import torch
from torch import Tensor

from mink_core.ops.column_grid import build_column_grid
from mink_core.ops.normals import NormalEstimator
from mink_core.ops.point_subset import PointSubset
from mink_core.ops.visibility import VisibilityMap
from mink_core.registration.landmarks import Landmarks, find_landmarks

_MIN_NON_GROUND_HEIGHT_M = 0.4
"""Lower points fix height, roll and pitch but not the translation, since their rings travel with the sensor."""
_COARSE_SAMPLE_SIZE, _FINE_SAMPLE_SIZE = 1000, 16000


class RegistrationCloud(NamedTuple):
    surface: NormalEstimator
    rays: VisibilityMap
    static_weights: Tensor
    """(N,): the probability that each point is static."""
    landmarks: Landmarks
    coarse_sample: Tensor
    """(B, 3 K) point indices, or -1: the landmarks along each axis, and then ground points."""
    fine_sample: Tensor
    """(B, K) point indices, or -1. Two thirds are non-ground points."""
    structure_sample: Tensor
    """(B, K): static non-ground points, or -1."""

    @classmethod
    def from_points(
        cls, points: Tensor, frame_ids: Tensor, viewpoints: Tensor, heights: Tensor, static_weights: Tensor
    ) -> "RegistrationCloud":
        """From `points` (N, 3) float32, their `heights` (N,) above the ground, and sensor positions (B, 3)."""
        frame_count, is_non_ground, is_static = (
            len(viewpoints),
            heights > _MIN_NON_GROUND_HEIGHT_M,
            static_weights > 0.5,
        )
        non_ground, ground = (
            PointSubset.from_mask(mask & is_static, frame_ids, frame_count) for mask in (is_non_ground, ~is_non_ground)
        )
        surface = _build_surface(points, frame_ids, frame_count)
        rays = VisibilityMap.from_points(points, frame_ids, viewpoints)
        landmarks = find_landmarks(surface, rays, is_non_ground & is_static, _COARSE_SAMPLE_SIZE // 3)
        coarse_sample = torch.cat([landmarks.indices.flatten(1), ground.sample_evenly(_COARSE_SAMPLE_SIZE // 3)], 1)
        structure = non_ground.sample_evenly(2 * _FINE_SAMPLE_SIZE // 3)
        fine_sample = torch.cat([structure, ground.sample_evenly(_FINE_SAMPLE_SIZE // 3)], 1)
        return cls(surface, rays, static_weights, landmarks, coarse_sample, fine_sample, structure[:, ::2].contiguous())

    def with_points(self, points: Tensor) -> "RegistrationCloud":
        """Return the same cloud with each point moved. `rays` stay as they were measured."""
        return self._replace(surface=_build_surface(points, self.surface.frame_ids, len(self.rays.viewpoints)))


def _build_surface(points: Tensor, frame_ids: Tensor, frame_count: int) -> NormalEstimator:
    return NormalEstimator.from_grid(points, frame_ids, frame_count, build_column_grid(points, frame_ids, frame_count))
