"""Constant-acceleration trajectories of clusters, fitted to the scans before and after their own.

Times are in seconds after the source scan. Positions are in the frame of the `ClusterBatch`.
"""

from collections.abc import Sequence
from typing import NamedTuple, Self

import torch
from torch import Tensor

from mink_core.geometry.batched import invert_transforms, make_transforms, transform_by_id
from mink_core.ops.column_grid import ColumnGrid
from mink_core.ops.segments import Segments, gather_rows
from mink_core.ops.transfer import get_constant
from mink_core.ops.visibility import VisibilityMap
from mink_flow.clustering.foreground import ClusterBatch

_SEARCH_RADIUS_M = 0.8
_POINT_WEIGHT = 0.05
"""Of the point-to-point residual against the point-to-plane one. It mostly reflects where the beams fell."""
_NOISE_STD_M, _MODEL_ERROR_STD_M_S2 = 0.05, 0.5
"""A residual's standard deviation is the first, plus the second times the squared time."""
_PRIOR_STDS = (1e3, 1e3, 0.15, 0.15, 1.0, 1.0)
"""Of each trajectory parameter, around zero."""
_INDEPENDENT_SAMPLE_COUNT = 12
"""The residuals of a cluster in one scan are correlated, and count as at most this many against the priors."""
_MAX_COST_DISTANCE_M = 0.3
_CLOSE_MATCH_DISTANCE_M, _MIN_DEPTH_M, _MAX_RAY_DISTANCE_M = 0.12, 0.25, 0.3
_OCCLUDED_COST = 0.5


class ContextScan(NamedTuple):
    time: float
    scan_from_clusters: Tensor
    """(4, 4) float32, for a static point."""
    points: Tensor
    """(V, 3)."""
    grid: ColumnGrid
    """Of the non-ground `points`."""
    rays: VisibilityMap


class Trajectories(NamedTuple):
    centers: Tensor
    """(H, 3): the centers of rotation."""
    parameters: Tensor
    """(H, 6): velocity (3), yaw rate, and acceleration in x and y."""

    def select(self, indices: Tensor) -> "Trajectories":
        return Trajectories(self.centers[indices], self.parameters[indices])

    def compute_motions(self, time: float) -> Tensor:
        """Return (H, 4, 4): each trajectory's own motion from time 0 to `time`."""
        velocities, yaw_rates, accelerations = self.parameters.split([3, 1, 2], 1)
        translations = velocities * time + torch.nn.functional.pad(accelerations, (0, 1)) * (time * time / 2)
        rotations = make_yaw_rotations(yaw_rates[:, 0] * time)
        return make_transforms(rotations, self.centers + translations - (rotations @ self.centers[..., None])[..., 0])


def make_yaw_rotations(yaws: Tensor) -> Tensor:
    """(N,) radians to (N, 3, 3)."""
    cosines, sines, zeros = yaws.cos(), yaws.sin(), torch.zeros_like(yaws)
    return torch.stack([cosines, -sines, zeros, sines, cosines, zeros, zeros, zeros, zeros + 1], 1).view(-1, 3, 3)


class SurfaceSamples(NamedTuple):
    """R voxels of the clusters of H trajectories."""

    rows: Segments
    points: Tensor
    normals: Tensor

    @classmethod
    def from_clusters(cls, clusters: ClusterBatch, normals: Tensor, cluster_ids: Tensor, max_count: int) -> Self:
        """Take at most `max_count` evenly spaced voxels for each of `cluster_ids` (H,)."""
        offsets = clusters.voxel_offsets
        sizes = offsets.diff()[cluster_ids]
        rows = Segments.from_sizes(sizes.clamp_max(max_count))
        fractions = (rows.get_row_indices() - rows.broadcast(rows.offsets[:-1]) + 0.5) / rows.broadcast(rows.sizes)
        voxels = rows.broadcast(offsets[cluster_ids]) + (fractions * rows.broadcast(sizes)).long()
        return cls(rows, clusters.patches.points[voxels], normals[voxels])


class _Matches(NamedTuple):
    warped: Tensor
    """(R, 3), in the context scan's frame."""
    residuals: Tensor
    """(R, 3): to the nearest voxel, rotated back to the cluster's orientation at time 0."""
    distances: Tensor
    """(R,): infinite if there is no match."""
    plane_distances: Tensor
    """(R,), signed."""


def refine_trajectories(
    trajectories: Trajectories, samples: SurfaceSamples, scans: Sequence[ContextScan], residual_scale_m: float
) -> Trajectories:
    """Run one Gauss-Newton step on robust point-to-plane residuals against all `scans`."""
    rows, normals, parameters = samples.rows, samples.normals, trajectories.parameters
    device = parameters.device
    offsets = samples.points - rows.broadcast(trajectories.centers)
    yaw_jacobians = offsets[:, 0] * normals[:, 1] - offsets[:, 1] * normals[:, 0]
    hessians = torch.diag(get_constant(_PRIOR_STDS, device) ** -2).repeat(len(parameters), 1, 1)
    gradients = -hessians.diagonal(dim1=1, dim2=2) * parameters
    sample_weights = (_INDEPENDENT_SAMPLE_COUNT / rows.sizes).clamp_max(1)
    plane_jacobians = torch.cat([normals, yaw_jacobians[:, None]], 1)
    outer_products = (plane_jacobians[:, :, None] * plane_jacobians[:, None]).flatten(1)
    identity = torch.eye(4, device=device)
    for scan in scans:
        matches = _match_samples(trajectories, samples, scan)
        time = scan.time
        weights = (1 + (_compute_surface_distances(matches) / residual_scale_m).square()).square().reciprocal()
        terms = [outer_products, plane_jacobians * matches.plane_distances[:, None], matches.residuals]
        sums = rows.sum(weights[:, None] * torch.cat([*terms, torch.ones_like(weights)[:, None]], 1))
        sums *= (sample_weights / (_NOISE_STD_M + _MODEL_ERROR_STD_M_S2 * time * time) ** 2)[:, None]
        hessian = sums[:, :16].view(-1, 4, 4) + _POINT_WEIGHT * sums[:, 23, None, None] * identity
        gradient = sums[:, 16:20] + _POINT_WEIGHT * torch.nn.functional.pad(sums[:, 20:23], (0, 1))
        displacement_jacobian = torch.cat([identity * time, identity[:, :2] * (time * time / 2)], 1)
        hessians += displacement_jacobian.T @ hessian @ displacement_jacobian
        gradients += gradient @ displacement_jacobian
    return trajectories._replace(parameters=parameters + torch.linalg.solve(hessians, gradients))


def compute_sample_costs(
    trajectories: Trajectories, samples: SurfaceSamples, scans: Sequence[ContextScan]
) -> tuple[Tensor, Tensor]:
    """Return each sample's alignment cost (R,), from 0 to 1, and the fraction (R,) of `scans` that saw through it."""
    costs, violations = [], []
    for scan in scans:
        matches = _match_samples(trajectories, samples, scan)
        frame_ids = (matches.distances > _CLOSE_MATCH_DISTANCE_M).long() - 1
        free_depths, occlusion_depths, ray_distances = scan.rays.query_visibility(matches.warped, frame_ids).unbind(1)
        is_observed = (occlusion_depths < _MIN_DEPTH_M) & (ray_distances < _MAX_RAY_DISTANCE_M)
        cost = (_compute_surface_distances(matches) / _MAX_COST_DISTANCE_M).clamp_max(1)
        costs.append(torch.where(is_observed, cost, cost.clamp_max(_OCCLUDED_COST)))
        violations.append(is_observed & (free_depths > _MIN_DEPTH_M))
    return torch.stack(costs).mean(0), torch.stack(violations).float().mean(0)


def _compute_surface_distances(matches: _Matches) -> Tensor:
    return (matches.plane_distances.square() + 2 * _POINT_WEIGHT * matches.distances.square()).sqrt()


def _match_samples(trajectories: Trajectories, samples: SurfaceSamples, scan: ContextScan) -> _Matches:
    rows, transforms = samples.rows, scan.scan_from_clusters @ trajectories.compute_motions(scan.time)
    warped = transform_by_id(transforms, rows.ids, samples.points)
    nearest, distances = scan.grid.query_nearest(warped, torch.zeros_like(rows.ids), _SEARCH_RADIUS_M)
    matched = transform_by_id(invert_transforms(transforms), rows.ids, gather_rows(scan.points, nearest))
    residuals = (matched - samples.points) * (nearest >= 0)[:, None]
    return _Matches(warped, residuals, distances, (residuals * samples.normals).sum(1))
