"""What two scans' landmarks say of a pose: its fitness against other poses, and its information matrix."""

from typing import NamedTuple

import torch
from torch import Tensor

from mink_core.geometry.batched import invert_transforms
from mink_core.ops.segments import gather_rows
from mink_core.registration.cloud import RegistrationCloud
from mink_core.registration.landmarks import observe_landmarks

_VIOLATION_PENALTY = 1.5
"""In inliers."""
_CHANCE_INLIER_COUNT = 10.0
"""Noise and missed vehicles give about this many inliers along an axis, so fewer are no evidence."""
_VARIANCE_PER_TOLERANCE_M = 0.04
"""Of one landmark's position, including the error that it shares with its neighbors: (0.1 m)^2 in a dense scan."""


class Evidence(NamedTuple):
    """For each of B pairs."""

    counts: Tensor
    """(B, 3): the weighted numbers of landmarks, of inliers and of free-space violations, in both scans."""
    information: Tensor
    """(B, 6, 6): of a twist (x, y, z, roll, pitch, yaw) about the source's viewpoint, in meters and radians."""


def compute_landmark_fitness(
    source: RegistrationCloud, target: RegistrationCloud, poses: Tensor, is_active: Tensor
) -> Tensor:
    """Return (B, P, 2), at most 1: the net inlier fraction of `poses` (B, P, 4, 4) along each axis."""
    totals, inliers, violations = _count_landmarks(source, target, poses, is_active)[0].unbind(3)
    net_inliers = inliers - _VIOLATION_PENALTY * violations
    return (net_inliers + _CHANCE_INLIER_COUNT) / (totals + _CHANCE_INLIER_COUNT)


def measure_evidence(source: RegistrationCloud, target: RegistrationCloud, poses: Tensor) -> Evidence:
    """Measure target_from_source `poses` (B, 4, 4). Only landmarks that are found again give information."""
    is_active = torch.ones(len(poses), 1, dtype=torch.bool, device=poses.device)
    counts, inlier_weights = (values[:, 0] for values in _count_landmarks(source, target, poses[:, None], is_active))
    net_inliers = counts[..., 1] - _VIOLATION_PENALTY * counts[..., 2]
    discounts = torch.where(net_inliers > _CHANCE_INLIER_COUNT, net_inliers / counts[..., 1], 0)
    # Landmarks that nearly all coincide, as a stationary sensor's do, have down to half the standard deviation.
    discounts = discounts / (4 * (1 - counts[..., 1] / counts[..., 0].clamp_min(1))).clamp(0.25, 1)

    # The coarse sample is the landmarks of each axis, and then as many ground points, which constrain z.
    sample = source.coarse_sample.view(len(poses), 3, -1)
    points = gather_rows(source.surface.points, sample.flatten()).view(*sample.shape, 3)
    x, y, _ = (points - source.rays.viewpoints[:, None, None]).unbind(3)
    along_x, along_y = source.landmarks.axes[..., :1], source.landmarks.axes[..., 1:2]
    jacobians = points.new_zeros(*sample.shape, 6)
    jacobians[:, :2, :, 0], jacobians[:, :2, :, 1] = along_x, along_y
    jacobians[:, :2, :, 5] = x[:, :2] * along_y - y[:, :2] * along_x
    jacobians[:, 2, :, 2].fill_(1)
    jacobians[:, 2, :, 3], jacobians[:, 2, :, 4] = y[:, 2], -x[:, 2]
    weights = torch.cat([inlier_weights * discounts[..., None], sample[:, 2:] >= 0], 1).flatten(1)
    weights = weights / (_VARIANCE_PER_TOLERANCE_M * target.landmarks.tolerances[:, None])
    jacobians = jacobians.flatten(1, 2).double()
    return Evidence(counts.sum(1), (jacobians * weights[..., None]).mT @ jacobians)


def _count_landmarks(
    source: RegistrationCloud, target: RegistrationCloud, poses: Tensor, is_active: Tensor
) -> tuple[Tensor, Tensor]:
    """Return `Evidence.counts` for each pose and axis (B, P, 2, 3), and the source's inlier weights (B, P, 2, K)."""
    counts, inlier_weights = [], []
    for cloud, other, other_from_cloud in ((source, target, poses), (target, source, invert_transforms(poses))):
        indices = cloud.landmarks.indices
        observations = observe_landmarks(
            cloud.surface.points, indices, other_from_cloud, is_active, other.surface.grid, other.rays,
            other.landmarks.tolerances,
        )  # fmt: skip
        weights = gather_rows(cloud.static_weights, indices.flatten()).view(indices.shape)[:, None, ..., None]
        weighted = torch.cat([torch.ones_like(observations[..., :1]), observations], 4) * weights
        counts.append((weighted * cloud.landmarks.weights[:, None, ..., None]).sum(3))
        inlier_weights.append(weighted[..., 1])
    return counts[0] + counts[1], inlier_weights[0]
