"""Landmarks: static points whose horizontal position a scan really measures.

The rings on a wall or a road travel with the sensor, and their noisy normals suggest constraints that do not exist.
A point is a landmark along an axis only if, displaced along it, the point would lie in the scan's own free space.
"""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from mink_core.geometry.transforms import transform_point
from mink_core.kernels import Array, device_function, element_kernel
from mink_core.ops.capacity import can_skip
from mink_core.ops.column_grid import ColumnGrid, find_nearest
from mink_core.ops.normals import COARSE_VOXEL_SIZE_M, MAX_LINE_STD_M, MINOR_AXIS_STD, NORMAL_STD, NormalEstimator
from mink_core.ops.point_subset import PointSubset
from mink_core.ops.segments import compute_frame_weights, gather_rows
from mink_core.ops.visibility import VisibilityMap, is_in_free_space
from mink_core.ops.voxels import group_by_voxel

RANGE_NOISE_M = 0.02
MIN_TOLERANCE_M = 0.25

_PROBE_CELL_COUNT = 1000
_VEHICLE_RADIUS_M = 3.5
_MAX_STRUCTURE_WEIGHT = 3.0


class Landmarks(NamedTuple):
    axes: Tensor
    """(B, 2, 3): two perpendicular horizontal directions. The surface normals constrain the first the least."""
    constraints: Tensor
    """(N,) int64: bit k is set if the point may constrain the motion along axis k."""
    indices: Tensor
    """(B, 2, K): landmarks along each axis, at most one in each coarse voxel, or -1."""
    weights: Tensor
    """(B, 2, K): together, the landmarks of one compact structure weigh no more than a few separate ones."""
    tolerances: Tensor
    """(B,): in meters, and larger in a sparse scan. A position with a nearer point violates no free space, and
    landmarks are tested at twice this displacement."""


def find_landmarks(surface: NormalEstimator, rays: VisibilityMap, is_candidate: Tensor, count: int) -> Landmarks:
    """Select up to `count` landmarks for each frame and axis, among the points for which `is_candidate` (N,) is set."""
    points, frame_count = surface.points, len(rays.viewpoints)
    frame_ids = surface.frame_ids.masked_fill(~is_candidate, -1)
    cells = group_by_voxel(points, frame_ids, COARSE_VOXEL_SIZE_M)
    middles = ((cells.offsets[:-1] + cells.offsets[1:]) // 2).long().masked_fill_(cells.sizes == 0, -1)
    cell_points = gather_rows(cells.order.long(), middles, -1)
    cell_frame_ids = gather_rows(frame_ids, cell_points, -1)
    # The ego vehicle's returns would testify that the sensor stands still. A small room has no such vehicle.
    ranges = (gather_rows(points, cell_points) - gather_rows(rays.viewpoints, cell_frame_ids))[:, :2].norm(dim=1)
    vehicle_radii = (compute_frame_weights(cell_frame_ids, frame_count) @ ranges / 4).clamp_max(_VEHICLE_RADIUS_M)
    is_far = ranges > gather_rows(vehicle_radii, cell_frame_ids)
    probes = PointSubset.from_mask(is_far, cell_frame_ids, frame_count).sample_evenly(_PROBE_CELL_COUNT)
    sample = PointSubset.from_mask(is_candidate, frame_ids, frame_count).sample_evenly(count)
    axes, tolerances = _compute_axes(surface, sample), _compute_tolerances(surface, sample)

    # A frame whose probes find many landmarks needs no more, and its untested cells keep both constraints.
    flags = torch.where(is_far, -1, 0)
    inputs = cell_points, points, frame_ids, surface.grid, rays, axes, tolerances
    _test_cells(probes.numel(), probes.flatten(), *inputs, flags=flags)
    is_poor = (gather_rows(flags, probes.flatten()).view(probes.shape) & 1).sum(1) < count // 3
    if not can_skip(is_poor):
        is_untested = (flags < 0) & gather_rows(is_poor, cell_frame_ids)
        remaining = torch.arange(len(flags), device=flags.device).masked_fill_(~is_untested, -1)
        _test_cells(len(remaining), remaining, *inputs, flags=flags)

    subsets = (PointSubset.from_mask((flags > 0) & (flags & bit > 0), cell_frame_ids, frame_count) for bit in (1, 2))
    indices = torch.stack([subset.sample_evenly(count) for subset in subsets], 1)
    indices = gather_rows(cell_points, indices.flatten(), -1).view(indices.shape)
    weights = points.new_zeros(indices.shape)
    _weigh_landmarks(weights.numel(), points, indices.flatten(0, 1), vehicle_radii, weights=weights.view(-1))
    return Landmarks(axes, gather_rows(flags & 3, cells.group_ids), indices, weights, tolerances)


def _compute_axes(surface: NormalEstimator, sample: Tensor) -> Tensor:
    """Return (B, 2, 3): the principal axes of the horizontal normals of `sample` (B, K), the minor axis first."""
    surface.fit_planes(sample)
    planes = gather_rows(surface.planes, sample.flatten()).view(*sample.shape, -1)
    weights = (planes[..., MINOR_AXIS_STD] > MAX_LINE_STD_M) / (planes[..., NORMAL_STD].square() + RANGE_NOISE_M**2)
    x, y = planes[..., 0], planes[..., 1]
    angles = torch.atan2((2 * weights * x * y).sum(1), (weights * (x * x - y * y)).sum(1)) / 2
    cos, sin, zeros = angles.cos(), angles.sin(), torch.zeros_like(angles)
    return torch.stack([-sin, cos, zeros, cos, sin, zeros], 1).view(-1, 2, 3)


def _compute_tolerances(surface: NormalEstimator, sample: Tensor) -> Tensor:
    """Return (B,), from the median distance between the points of `sample` (B, K) and their nearest neighbors."""
    points, frame_ids = (
        gather_rows(surface.points, sample.flatten()),
        gather_rows(surface.frame_ids, sample.flatten(), -1),
    )
    neighbors = gather_rows(surface.points, surface.grid.query_knn(points, frame_ids, 2)[:, 1], torch.nan)
    spacings = (neighbors - points).norm(dim=1).view(sample.shape).nanmedian(1).values.nan_to_num()
    return (1.25 * spacings).clamp(MIN_TOLERANCE_M, 4 * MIN_TOLERANCE_M)


def observe_landmarks(
    points: Tensor, indices: Tensor, poses: Tensor, is_active: Tensor, grid: ColumnGrid, rays: VisibilityMap,
    tolerances: Tensor,
) -> Tensor:  # fmt: skip
    """Look for the landmarks `indices` (B, 2, K) of `points` in another scan, under each of `poses` (B, P, 4, 4).

    Returns (B, P, 2, K, 2): an inlier score from 0 to 1, and 1 for a free-space violation. Both are 0 for a pose for
    which `is_active` (B, P) is not set.
    """
    observations = points.new_zeros(*is_active.shape, *indices.shape[1:], 2)
    if not can_skip(is_active):
        inputs = points, indices.flatten(1), poses.float().flatten(0, 1).contiguous(), is_active.flatten(), grid, rays
        _observe_landmarks(observations.numel() // 2, *inputs, tolerances, observations=observations.view(-1, 2))
    return observations


@device_function
def _observe_point(
    grid: Array, rays: Array, frame: int, x: float, y: float, z: float, tolerance: float
) -> tuple[float, bool]:
    """Return the distance to the scan, and whether the scan saw through the point."""
    _, distance = find_nearest(grid, frame, x, y, z, 2.0 * tolerance)
    return distance, distance > tolerance and is_in_free_space(rays, frame, x, y, z)


@element_kernel(64)
def _test_cells(
    index: int, cells: Array, cell_points: Array, points: Array, frame_ids: Array, grid: Array, rays: Array,
    axes: Array, tolerances: Array, flags: Array,
) -> None:  # fmt: skip
    if cells[index] < 0:
        return
    point = cell_points[cells[index]]
    frame, flag = frame_ids[point], 0
    for trial in range(4):
        axis, step = trial >> 1, (2.0 if trial & 1 else -2.0) * tolerances[frame]
        x, y = points[point, 0] + step * axes[frame, axis, 0], points[point, 1] + step * axes[frame, axis, 1]
        if not flag >> axis and _observe_point(grid, rays, frame, x, y, points[point, 2], tolerances[frame])[1]:
            flag |= 1 << axis
    flags[cells[index]] = flag


@element_kernel(256)
def _weigh_landmarks(index: int, points: Array, indices: Array, radii: Array, weights: Array) -> None:
    """A vehicle that the segmenter missed must not determine the motion alone."""
    row = index // indices.shape[1]
    point, radius, neighbor_count = indices[row, index % indices.shape[1]], radii[row >> 1], 0.0
    if point < 0:
        return
    for slot in range(indices.shape[1]):
        other = max(indices[row, slot], 0)
        dx, dy = points[other, 0] - points[point, 0], points[other, 1] - points[point, 1]
        neighbor_count += 1.0 if indices[row, slot] >= 0 and dx * dx + dy * dy <= radius * radius else 0.0
    weights[index] = min(1.0, _MAX_STRUCTURE_WEIGHT / neighbor_count)


@element_kernel(128)
def _observe_landmarks(
    index: int, points: Array, indices: Array, poses: Array, is_active: Array, grid: Array, rays: Array,
    tolerances: Array, observations: Array,
) -> None:  # fmt: skip
    pose = index // indices.shape[1]
    pair = pose // (len(poses) // len(indices))
    point = indices[pair, index % indices.shape[1]]
    if is_active[pose] and point >= 0:
        x, y, z = transform_point(poses, pose, points, point)
        distance, is_violation = _observe_point(grid, rays, pair, x, y, z, tolerances[pair])
        observations[index, 0] = math.exp(-(min(distance / tolerances[pair], 4.0) ** 2))
        observations[index, 1] = 1.0 if is_violation else 0.0
