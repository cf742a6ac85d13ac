"""Registration of two mostly static scans: several initial poses, coarse ICP on each, and fine ICP on the best."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from mink_core.geometry.batched import apply_transforms
from mink_core.ops.capacity import can_skip
from mink_core.ops.segments import gather_rows
from mink_core.ops.transfer import get_constant
from mink_core.ops.viewpoints import estimate_viewpoints
from mink_core.registration.bev_correlation import estimate_initial_poses
from mink_core.registration.cloud import RegistrationCloud
from mink_core.registration.config import RegistrationConfig
from mink_core.registration.evidence import compute_landmark_fitness
from mink_core.registration.icp import REFERENCE_RANGE_M, Iteration, find_correspondences, run_icp
from mink_core.registration.landmarks import MIN_TOLERANCE_M

_TRIAL_SCHEDULE = (Iteration(2.0, 0.6), Iteration(1.5, 0.4))
_COARSE_SCHEDULE = (Iteration(1.0, 0.25), Iteration(1.0, 0.15), *[Iteration(0.8, 0.1)] * 4)
_FINE_SCHEDULE = (Iteration(0.8, 0.1), *[Iteration(0.35, 0.05)] * 9)
_CORRELATION_POSE_COUNT = 8
_FITNESS_MARGIN = 0.1
"""Poses whose fitness differs by less fit about equally well."""
_DUPLICATE_POSE_DISTANCE_M = 0.02


class Registration(NamedTuple):
    """Of B pairs. Poses are target_from_source (B, 4, 4) float64."""

    poses: Tensor
    rivals: Tensor
    """A distinct pose that fits about as well, as among evenly spaced posts; the pose itself if there is none."""


def register_clouds(
    source: RegistrationCloud, target: RegistrationCloud, dt: Tensor, max_dt: float, priors: Tensor, is_active: Tensor,
    config: RegistrationConfig,
) -> Registration:  # fmt: skip
    """Register scans that are `dt` (B,) seconds apart, where `max_dt` bounds `dt`.

    Each of `priors` (B, 4, 4) is one more initial pose, and is returned as it is where `is_active` (B,) is not set.
    """
    if can_skip(is_active):
        return Registration(priors, priors)
    identities = torch.eye(4, dtype=priors.dtype, device=priors.device).expand_as(priors)
    correlated = estimate_initial_poses(source, target, dt, max_dt, _CORRELATION_POSE_COUNT, config)
    poses = torch.cat([priors[:, None], identities[:, None], correlated], 1)
    is_candidate = is_active[:, None].expand(poses.shape[:2])
    for schedule in (_TRIAL_SCHEDULE, _COARSE_SCHEDULE):
        is_candidate = _drop_duplicates(poses, is_candidate)
        poses = run_icp(source, target, source.coarse_sample, poses, is_candidate, schedule)
    is_candidate = _drop_duplicates(poses, is_candidate)
    is_contested = is_candidate & (is_candidate.sum(1, keepdim=True) > 1)
    axis_fitness = compute_landmark_fitness(source, target, poses, is_contested)
    fitness = axis_fitness.amin(2).masked_fill(~is_candidate, -torch.inf)

    best = torch.where(is_active[:, None, None], _select_fittest(poses, fitness), priors)
    refined = refine_registration(source, target, best, is_active)
    # Fine ICP also uses untested points, and in a sparse scan they can drag it toward no motion.
    finalists = torch.stack([refined, best], 1)
    has_moved = _measure_distances(finalists, finalists).amax(2) > MIN_TOLERANCE_M / 2
    fine_fitness, coarse_fitness = compute_landmark_fitness(source, target, finalists, has_moved).amin(2).unbind(1)
    refined = torch.where((coarse_fitness > fine_fitness + _FITNESS_MARGIN / 2)[:, None, None], best, refined)
    is_distinct = _measure_distances(poses, finalists).amin(2) > MIN_TOLERANCE_M
    best_fitness = axis_fitness.take_along_dim(fitness.argmax(1)[:, None, None], 1)
    is_rival = is_distinct & is_candidate & (axis_fitness > best_fitness - _FITNESS_MARGIN).all(2)
    # A pose that had only not converged yet joins the best one here.
    rivals = _select_fittest(poses, fitness.masked_fill(~is_rival, -torch.inf))
    rivals = refine_registration(source, target, rivals, is_rival.any(1))
    has_rival = is_rival.any(1) & (_measure_distances(rivals[:, None], refined[:, None])[:, 0, 0] > MIN_TOLERANCE_M)
    return Registration(refined, torch.where(has_rival[:, None, None], rivals, refined))


def register_points(
    source: tuple[np.ndarray, np.ndarray], target: tuple[np.ndarray, np.ndarray], dt: float
) -> np.ndarray:
    """Register one pair on the host. Each scan is its static points (N, 3) float32 and their heights (N,)."""
    clouds = []
    for points, heights in (map(torch.from_numpy, scan) for scan in (source, target)):
        frame_ids = torch.zeros(len(points), dtype=torch.int64)
        viewpoints = estimate_viewpoints(points, frame_ids, heights, torch.zeros(1, 2))
        clouds.append(RegistrationCloud.from_points(points, frame_ids, viewpoints, heights, torch.ones(len(points))))
    identity, is_active = torch.eye(4, dtype=torch.float64)[None], torch.tensor([True])
    registration = register_clouds(
        clouds[0], clouds[1], torch.tensor([float(dt)]), dt, identity, is_active, RegistrationConfig()
    )
    return registration.poses[0].numpy()


def refine_registration(
    source: RegistrationCloud, target: RegistrationCloud, poses: Tensor, is_active: Tensor
) -> Tensor:
    """Refine `poses` (B, 4, 4) from an error of some decimeters to millimeters, where `is_active` (B,) is set."""
    return run_icp(source, target, source.fine_sample, poses[:, None], is_active[:, None], _FINE_SCHEDULE, True)[:, 0]


def compute_fine_fitness(
    source: RegistrationCloud, target: RegistrationCloud, poses: Tensor, is_active: Tensor
) -> Tensor:
    """Return (B,), from 0 to 1: how much of the source lies on the target's surfaces, to within the sensor's noise."""
    sample, poses, limits = source.fine_sample, poses.float(), _FINE_SCHEDULE[-1]
    matches = find_correspondences(source, target, sample, poses, is_active, limits.max_distance_m).indices
    target.surface.fit_planes(matches)
    points, matched, normals = (
        gather_rows(values, indices.flatten())[:, :3].view(*sample.shape, 3)
        for values, indices in (
            (source.surface.points, sample), (target.surface.points, matches), (target.surface.planes, matches)
        )
    )  # fmt: skip
    errors = ((matched - apply_transforms(poses[:, None], points)) * normals).sum(2)
    scores = (matches >= 0) / (1 + (errors / limits.kernel_scale_m).square())
    weights = gather_rows(source.static_weights, sample.flatten()).view(sample.shape)
    return (weights * scores).sum(1) / (weights.sum(1) + 1e-9)


def _select_fittest(poses: Tensor, fitness: Tensor) -> Tensor:
    return poses.take_along_dim(fitness.argmax(1)[:, None, None, None], 1)[:, 0]


def _measure_distances(poses: Tensor, others: Tensor) -> Tensor:
    """Return (B, P, Q): how far apart `poses` (B, P, 4, 4) and `others` (B, Q, 4, 4) put a typical point, in meters."""
    levers = get_constant((REFERENCE_RANGE_M, REFERENCE_RANGE_M, REFERENCE_RANGE_M, 1.0), poses.device)
    return ((poses[:, :, None] - others[:, None]) * levers).abs().amax((3, 4))


def _drop_duplicates(poses: Tensor, is_candidate: Tensor) -> Tensor:
    """Clear `is_candidate` (B, P) for each pose that moves the scene as an earlier candidate does."""
    is_duplicate = (_measure_distances(poses, poses) <= _DUPLICATE_POSE_DISTANCE_M) & is_candidate[:, None]
    return is_candidate & ~is_duplicate.tril(-1).any(2)
