"""The teacher's estimate for each cluster of one scan: its trajectory, and whether it is static, dynamic or unknown."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from mink_core.ops.segments import Segments
from mink_flow.clustering.foreground import ClusterBatch
from mink_flow.training.teacher.trajectories import (
    ContextScan,
    SurfaceSamples,
    Trajectories,
    compute_sample_costs,
    refine_trajectories,
)

_COARSE_SAMPLE_COUNT, _FINE_SAMPLE_COUNT = 32, 128
_COARSE_RESIDUAL_SCALES_M, _FINE_RESIDUAL_SCALES_M = (0.5, 0.4, 0.3, 0.2), (0.3, 0.2, 0.15, 0.15)
_MIN_DYNAMIC_SPEED_M_S, _MAX_STATIC_SPEED_M_S = 0.4, 0.25
_MAX_DYNAMIC_COST, _MAX_DYNAMIC_VIOLATION = 0.45, 0.15
_MIN_DYNAMIC_GAIN, _MAX_STATIC_GAIN = 0.15, 0.06
"""The gain is how much lower the cost plus the free-space violation is on the trajectory than at rest."""
_MIN_VIOLATION_GAIN = 0.03
"""Scan rings that travel with the sensor also lower the cost, but leave no free space behind."""


class ClusterFit(NamedTuple):
    """One row for each of C clusters."""

    trajectories: Trajectories
    is_dynamic: Tensor
    is_static: Tensor
    """A cluster that is neither has no label."""


def fit_clusters(
    clusters: ClusterBatch, normals: Tensor, cluster_ids: Tensor, velocities: Tensor, scans: Sequence[ContextScan]
) -> ClusterFit:
    """Fit from the initial `velocities` (H, 3) of the ascending `cluster_ids` (H,). `scans` are nearest first."""
    segments = clusters.patch_segments
    trajectories = Trajectories(
        segments.mean(clusters.patches.centers)[cluster_ids], functional.pad(velocities, (0, 3))
    )
    samples = SurfaceSamples.from_clusters(clusters, normals, cluster_ids, _COARSE_SAMPLE_COUNT)
    for iteration, scale in enumerate(_COARSE_RESIDUAL_SCALES_M):
        trajectories = refine_trajectories(trajectories, samples, scans[: 2 if iteration < 3 else 4], scale)
    costs, violations = map(samples.rows.mean, compute_sample_costs(trajectories, samples, scans))
    best = Segments.from_ids(cluster_ids, segments.segment_count).argmax(-costs - violations)

    trajectories = trajectories.select(best)
    samples = SurfaceSamples.from_clusters(clusters, normals, cluster_ids[best], _FINE_SAMPLE_COUNT)
    for scale in _FINE_RESIDUAL_SCALES_M:
        trajectories = refine_trajectories(trajectories, samples, scans, scale)
    static = trajectories._replace(parameters=torch.zeros_like(trajectories.parameters))
    measures = *compute_sample_costs(trajectories, samples, scans), *compute_sample_costs(static, samples, scans)
    costs, violations, static_costs, static_violations = map(samples.rows.mean, measures)

    speeds, violation_gains = trajectories.parameters[:, :2].norm(dim=1), static_violations - violations
    gains = static_costs - costs + violation_gains
    is_aligned = (costs < _MAX_DYNAMIC_COST) & (violations < _MAX_DYNAMIC_VIOLATION)
    beats_static = (gains > _MIN_DYNAMIC_GAIN) & (violation_gains > _MIN_VIOLATION_GAIN)
    fits_static = (gains < _MAX_STATIC_GAIN) & (static_violations < _MAX_DYNAMIC_VIOLATION)
    is_dynamic = (speeds > _MIN_DYNAMIC_SPEED_M_S) & is_aligned & beats_static
    return ClusterFit(trajectories, is_dynamic, (speeds < _MAX_STATIC_SPEED_M_S) | fits_static)
