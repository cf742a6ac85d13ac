"""Ego-motion of a window's last pair: registration, then deskewing."""

from typing import NamedTuple

import torch
from torch import Tensor

from mink_core.geometry.batched import invert_transforms
from mink_core.geometry.deskew import deskew_points
from mink_core.ops.capacity import can_skip
from mink_core.registration.config import RegistrationConfig
from mink_core.registration.icp import REFERENCE_RANGE_M
from mink_core.registration.register import Registration, compute_fine_fitness, refine_registration, register_clouds
from mink_flow.frames.encoding import FrameBatch
from mink_flow.frames.window import FrameWindow

_MIN_SKEW_M = 0.03
_DESKEW_FITNESS_TOLERANCE = 0.0005
"""The largest decrease in fitness at which the deskewed pair is still used.

Both scans have nearly the same motion distortion, so fitness changes little; ties go to deskewing."""


class EgoMotion(NamedTuple):
    transforms: Tensor
    """(B, 4, 4) float64: target_from_source for a static point, between canonical frames."""
    is_deskewed: Tensor
    """(B,)."""
    registration: Registration
    """Before deskewing."""


def estimate_ego_motion(window: FrameWindow, config: RegistrationConfig) -> tuple[FrameWindow, EgoMotion]:
    """Register each pair whose ego-motion is not known. Return the window too, with its last two frames deskewed."""
    source, target, pairs = window.source, window.target, window.pairs
    registration = register_clouds(
        source.cloud, target.cloud, pairs.dt, pairs.max_dt, pairs.ego_motion_priors, ~pairs.is_ego_motion_known, config
    )
    points, transforms, is_deskewed = _deskew_if_fitness_improves(window, registration.poses)
    source, target = (
        frames.with_scene_index(frame_points) if frames.scene_index is None else frames
        for frames, frame_points in zip((source, target), points, strict=True)
    )
    return window.with_pair(source, target), EgoMotion(transforms, is_deskewed, registration)


def _deskew_if_fitness_improves(window: FrameWindow, transforms: Tensor) -> tuple[list[Tensor], Tensor, Tensor]:
    """Some drivers deskew a scan and still give its point times, so compare the fitness with and without.

    Returns the points of both scans, the transforms (B, 4, 4), and whether each pair (B,) is deskewed.
    """
    source, target, pairs = window.source, window.target, window.pairs
    displacements = (
        REFERENCE_RANGE_M * (transforms[:, :3, :3] - torch.eye(3, device=transforms.device)) + transforms[:, :3, 3:]
    )
    is_skewed = displacements.abs().amax((1, 2)) * pairs.sweep_durations / pairs.dt >= _MIN_SKEW_M
    if source.times is None or target.times is None or can_skip(is_skewed):
        return [source.points, target.points], transforms, is_skewed

    rig_inverse = invert_transforms(pairs.rig_transforms)
    points = (
        _deskew_frames(source, rig_inverse @ transforms, pairs.dt),
        _deskew_frames(target, transforms @ rig_inverse, pairs.dt),
    )
    clouds = source.cloud.with_points(points[0]), target.cloud.with_points(points[1])
    refined = refine_registration(*clouds, transforms, is_skewed & ~pairs.is_ego_motion_known)
    raw_fitness = compute_fine_fitness(source.cloud, target.cloud, transforms, is_skewed)
    is_deskewed = is_skewed & (
        compute_fine_fitness(*clouds, refined, is_skewed) >= raw_fitness - _DESKEW_FITNESS_TOLERANCE
    )
    selected_points = [
        torch.where(is_deskewed[frames.voxels.batch_ids, None], deskewed, frames.points)
        for frames, deskewed in zip((source, target), points, strict=True)
    ]
    return selected_points, torch.where(is_deskewed[:, None, None], refined, transforms), is_deskewed


def _deskew_frames(frames: FrameBatch, ego_motions: Tensor, dt: Tensor) -> Tensor:
    assert frames.times is not None
    frame_ids = frames.voxels.batch_ids
    return deskew_points(frames.points, frames.times / dt[frame_ids], ego_motions, frame_ids)
