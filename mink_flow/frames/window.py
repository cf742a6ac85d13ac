"""The frames that one motion estimate reads: consecutive time steps of B independent sequences."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from mink_core.geometry.transforms import invert_transform
from mink_core.ops.transfer import upload
from mink_flow.frames.canonical import CanonicalScan
from mink_flow.frames.encoding import FrameBatch

_SMALLEST_DT_BOUND_S = 0.11


class PairPrior(NamedTuple):
    """What the host knows of one pair."""

    source: CanonicalScan
    target: CanonicalScan
    dt: float
    ego_motion: np.ndarray | None
    """(4, 4): target_from_source between the input frames."""
    is_ego_motion_known: bool
    """If not, `ego_motion` is only an initial pose for registration."""
    has_background_cluster: bool
    """Whether the network estimates the background's motion like an object's."""


class PairBatch(NamedTuple):
    """B of `PairPrior`, as tensors. Transforms are (B, 4, 4) float64, between canonical frames."""

    dt: Tensor
    max_dt: float
    """A bound on `dt` that sets tensor sizes. It takes few distinct values, so that CUDA graphs are reused."""
    ego_motion_priors: Tensor
    is_ego_motion_known: Tensor
    has_background_cluster: Tensor
    is_in_sensor_frame: Tensor
    rig_transforms: Tensor
    """target_from_source for a point that is fixed to the sensor."""
    sweep_durations: Tensor
    """(B,): seconds; 0 for a pair that cannot be deskewed."""


class FrameWindow(NamedTuple):
    frames: tuple[FrameBatch, ...]
    """Oldest first. Motion is estimated from the second to last, the source, to the last, the target."""
    pairs: PairBatch

    @property
    def source(self) -> FrameBatch:
        return self.frames[-2]

    @property
    def target(self) -> FrameBatch:
        return self.frames[-1]

    def with_pair(self, source: FrameBatch, target: FrameBatch) -> "FrameWindow":
        return self._replace(frames=(*self.frames[:-2], source, target))


def convert_to_canonical(source: CanonicalScan, target: CanonicalScan, target_from_source: np.ndarray) -> np.ndarray:
    """Express a transform between two scans' input frames between their canonical frames."""
    input_from_canonical = invert_transform(source.transforms.canonical_from_input)
    return target.transforms.canonical_from_input @ target_from_source @ input_from_canonical


def convert_to_input(source: CanonicalScan, target: CanonicalScan, target_from_source: np.ndarray) -> np.ndarray:
    """The inverse of `convert_to_canonical`."""
    input_from_canonical = invert_transform(target.transforms.canonical_from_input)
    return input_from_canonical @ target_from_source @ source.transforms.canonical_from_input


def upload_pairs(pairs: Sequence[PairPrior], device: torch.device) -> PairBatch:
    transforms, durations, flags = [], [], []
    for source, target, dt, ego_motion, is_known, has_background_cluster in pairs:
        motions = np.eye(4) if ego_motion is None else ego_motion, np.eye(4)
        transforms.append([convert_to_canonical(source, target, motion) for motion in motions])
        is_in_sensor_frame, sweep_duration = source.is_in_sensor_frame and target.is_in_sensor_frame, 0.0
        if is_in_sensor_frame and source.point_times is not None and target.point_times is not None:
            sweep_duration = np.ptp(source.point_times)
        durations.append((dt, sweep_duration))
        flags.append((is_known, has_background_cluster, is_in_sensor_frame))
    priors, rig_transforms = upload(np.array(transforms).swapaxes(0, 1).copy(), device)
    time_steps, sweep_durations = upload(np.array(durations, np.float32).T.copy(), device)
    doubling_count = max(0, math.ceil(math.log2(max(pair.dt for pair in pairs) / _SMALLEST_DT_BOUND_S)))
    are_known, have_background, are_in_sensor_frame = upload(np.array(flags).T.copy(), device)
    max_dt = _SMALLEST_DT_BOUND_S * 2**doubling_count
    return PairBatch(
        time_steps, max_dt, priors, are_known, have_background, are_in_sensor_frame, rig_transforms, sweep_durations
    )
