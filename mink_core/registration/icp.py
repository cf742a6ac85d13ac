"""Robust point-to-plane ICP, for several initial poses of each pair of a batch at once.

Convergence is a flag on the device, so the number of launches does not depend on the data.
"""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from mink_core.geometry.transforms import rotate_vector, transform_point
from mink_core.kernels import Array, device_function, element_kernel, float32, float64, local_array, uint64
from mink_core.ops.capacity import can_skip
from mink_core.ops.column_grid import find_nearest
from mink_core.ops.normals import MAX_LINE_STD_M, MINOR_AXIS_STD, NORMAL_STD
from mink_core.registration.cloud import RegistrationCloud
from mink_core.registration.landmarks import RANGE_NOISE_M

REFERENCE_RANGE_M = 20.0
"""Converts a rotation to the displacement of a typical point."""

_REMATCH_FRACTION = 0.05
"""Correspondences are kept until the points have moved by this fraction of the robust kernel's scale."""
_CONVERGENCE_M = 5e-4
_POINTS_PER_ELEMENT = 16
_SYSTEM_SIZE = 27
"""The lower triangle of the 6 x 6 normal equations, each row followed by its right-hand side."""


class Iteration(NamedTuple):
    max_distance_m: float
    """Of a correspondence."""
    kernel_scale_m: float
    """The point-to-plane distance at which a correspondence's weight starts to fall."""


class Correspondences(NamedTuple):
    indices: Tensor
    """(B * P, K): for each pose and sampled source point, the nearest target point or -1."""
    distances: Tensor


def find_correspondences(
    source: RegistrationCloud, target: RegistrationCloud, sample: Tensor, poses: Tensor, is_active: Tensor,
    max_distance_m: float, previous: Correspondences | None = None,
) -> Correspondences:  # fmt: skip
    """Match `sample` (B, K) under float32 `poses` (B * P, 4, 4). Inactive poses keep `previous`, or match nothing."""
    shape = len(poses), sample.shape[1]
    matches = previous or Correspondences(sample.new_full(shape, -1), poses.new_full(shape, math.inf))
    if not can_skip(is_active):
        inputs = source.surface.points, target.surface.grid, sample, poses, is_active, max_distance_m
        _match_points(matches.indices.numel(), *inputs, indices=matches.indices, distances=matches.distances)
    return matches


def run_icp(
    source: RegistrationCloud, target: RegistrationCloud, sample: Tensor, poses: Tensor, is_active: Tensor,
    schedule: tuple[Iteration, ...], uses_target_normals: bool = False,
) -> Tensor:  # fmt: skip
    """Refine the target_from_source `poses` (B, P, 4, 4) float64 for which `is_active` (B, P) is set.

    `sample` (B, K) lists the source points to use. Without `uses_target_normals`, only the source normals are fitted.
    """
    if can_skip(is_active):
        return poses
    source.surface.fit_planes(sample)
    refined = poses.flatten(0, 1).clone(memory_format=torch.contiguous_format)
    is_active, is_stale, matched_poses = is_active.flatten().clone(), is_active.flatten().clone(), refined.clone()
    partial_sums = refined.new_empty(len(refined), -(-sample.shape[1] // _POINTS_PER_ELEMENT), _SYSTEM_SIZE)
    matches = None
    for iteration, following in zip(schedule, (*schedule[1:], schedule[-1]), strict=True):
        current = refined.float()
        matches = find_correspondences(source, target, sample, current, is_stale, iteration.max_distance_m, matches)
        if uses_target_normals and not can_skip(is_stale):
            target.surface.fit_planes(matches.indices)
        _accumulate_normal_equations(
            partial_sums.numel() // _SYSTEM_SIZE, _get_kernel_view(source), _get_kernel_view(target), sample, matches,
            current, is_active, iteration, uses_target_normals, sums=partial_sums,
        )  # fmt: skip
        tolerance = _CONVERGENCE_M if iteration.kernel_scale_m == schedule[-1].kernel_scale_m else 0.0
        _apply_gauss_newton_step(
            len(refined), partial_sums.sum(1), tolerance, _REMATCH_FRACTION * following.kernel_scale_m,
            poses=refined, matched_poses=matched_poses, is_active=is_active, is_stale=is_stale,
        )  # fmt: skip
        if can_skip(is_active):
            break
    return refined.view(poses.shape)


class _CloudView(NamedTuple):
    points: Tensor
    planes: Tensor
    static_weights: Tensor
    axes: Tensor
    constraints: Tensor


def _get_kernel_view(cloud: RegistrationCloud) -> _CloudView:
    return _CloudView(cloud.surface.points, cloud.surface.planes, cloud.static_weights, *cloud.landmarks[:2])


@element_kernel(256)
def _match_points(
    index: int, points: Array, grid: Array, sample: Array, poses: Array, is_active: Array, max_distance: float,
    indices: Array, distances: Array,
) -> None:  # fmt: skip
    pose, slot = index // sample.shape[1], index % sample.shape[1]
    pair = pose // (len(poses) // len(sample))
    if is_active[pose] and sample[pair, slot] >= 0:
        x, y, z = transform_point(poses, pose, points, sample[pair, slot])
        indices[pose, slot], distances[pose, slot] = find_nearest(grid, pair, x, y, z, max_distance)


@element_kernel(32)
def _accumulate_normal_equations(
    index: int, source: Array, target: Array, sample: Array, matches: Array, poses: Array, is_active: Array,
    iteration: Array, uses_target_normals: int, sums: Array,
) -> None:  # fmt: skip
    """Sum Gauss-Newton terms for a small rotation and translation, with Geman-McClure weights."""
    pose, chunk = index // sums.shape[1], index % sums.shape[1]
    pair, squared_scale = pose // (len(poses) // len(sample)), iteration.kernel_scale_m * iteration.kernel_scale_m
    totals, jacobian = local_array(_SYSTEM_SIZE, float32), local_array(6, float32)
    for entry in range(_SYSTEM_SIZE):
        totals[entry] = 0
    for slot in range(chunk * _POINTS_PER_ELEMENT, min((chunk + 1) * _POINTS_PER_ELEMENT, sample.shape[1])):
        if not (is_active[pose] and matches.distances[pose, slot] < iteration.max_distance_m):
            continue
        point, match = uint64(sample[pair, slot]), uint64(matches.indices[pose, slot])
        x, y, z = transform_point(poses, pose, source.points, point)
        nx, ny, nz = rotate_vector(
            poses, pose, source.planes[point, 0], source.planes[point, 1], source.planes[point, 2]
        )
        surface_variance = source.planes[point, NORMAL_STD] * source.planes[point, NORMAL_STD]
        minor_axis_std = source.planes[point, MINOR_AXIS_STD]
        weight = source.static_weights[point] * target.static_weights[match]
        if uses_target_normals:
            tx, ty, tz = target.planes[match, 0], target.planes[match, 1], target.planes[match, 2]
            agreement = nx * tx + ny * ty + nz * tz
            half = 0.5 if agreement > 0.0 else -0.5
            nx, ny, nz = 0.5 * nx + half * tx, 0.5 * ny + half * ty, 0.5 * nz + half * tz
            surface_variance = 0.5 * (
                surface_variance + target.planes[match, NORMAL_STD] * target.planes[match, NORMAL_STD]
            )
            minor_axis_std = min(minor_axis_std, target.planes[match, MINOR_AXIS_STD])
            weight *= agreement * agreement
        error = (
            nx * (target.points[match, 0] - x) + ny * (target.points[match, 1] - y) + nz * (target.points[match, 2] - z)
        )
        variance = RANGE_NOISE_M * RANGE_NOISE_M + surface_variance
        robust = 1.0 + error * error / (variance + squared_scale)
        weight /= (variance + 0.25 * squared_scale) * robust * robust
        if minor_axis_std < MAX_LINE_STD_M:  # A ring's normal points up, and would tie it to the same ring.
            horizontal = 1.0 - min(1.0, 2.0 * abs(nz))
            weight *= horizontal * horizontal
        # Horizontally, a point pulls only along the axes on which it is a landmark.
        pull_x = pull_y = 0.0
        for axis in range(2):
            if source.constraints[point] >> axis & 1:
                ax, ay, _ = rotate_vector(poses, pose, source.axes[pair, axis, 0], source.axes[pair, axis, 1], 0.0)
                pull_x, pull_y = pull_x + ax * (ax * nx + ay * ny), pull_y + ay * (ax * nx + ay * ny)
        weight *= min(1.0, (pull_x * pull_x + pull_y * pull_y + nz * nz) / (nx * nx + ny * ny + nz * nz))
        jacobian[0], jacobian[1], jacobian[2] = y * nz - z * pull_y, z * pull_x - x * nz, x * pull_y - y * pull_x
        jacobian[3], jacobian[4], jacobian[5] = pull_x, pull_y, nz
        for row in range(6):
            for column in range(6):
                if column <= row:
                    totals[_get_entry(row, column)] += weight * jacobian[row] * jacobian[column]
            totals[_get_entry(row, row + 1)] += weight * jacobian[row] * error
    for entry in range(_SYSTEM_SIZE):
        sums[pose, chunk, entry] = totals[entry]


@device_function
def _get_entry(row: int, column: int) -> int:
    return (row * (row + 3) >> 1) + column


@element_kernel()
def _apply_gauss_newton_step(
    pose: int, systems: Array, tolerance: float, rematch_distance: float,
    poses: Array, matched_poses: Array, is_active: Array, is_stale: Array,
) -> None:  # fmt: skip
    if not is_active[pose]:
        return
    step, motion = local_array(6, float64), local_array(3, float64)
    _solve_damped_system(systems, pose, step)
    # Rodrigues' formula, applied to each column of the pose.
    angle = math.sqrt(step[0] * step[0] + step[1] * step[1] + step[2] * step[2]) + 1e-12
    sine_factor, cosine_factor = math.sin(angle) / angle, (1 - math.cos(angle)) / (angle * angle)
    drift = step_size = float64(0)
    for column in range(4):
        x, y, z = poses[pose, 0, column], poses[pose, 1, column], poses[pose, 2, column]
        motion[0], motion[1], motion[2] = (
            step[1] * z - step[2] * y,
            step[2] * x - step[0] * z,
            step[0] * y - step[1] * x,
        )
        for row in range(3):
            after, before = (row + 1) % 3, (row + 2) % 3
            change = sine_factor * motion[row] + cosine_factor * (
                step[after] * motion[before] - step[before] * motion[after]
            )
            poses[pose, row, column] += change + (step[3 + row] if column == 3 else 0.0)
            lever = 1.0 if column == 3 else REFERENCE_RANGE_M
            drift = max(drift, lever * abs(poses[pose, row, column] - matched_poses[pose, row, column]))
            step_size = max(step_size, REFERENCE_RANGE_M * abs(step[row]), abs(step[3 + row]))
    is_active[pose] = step_size >= tolerance
    is_stale[pose] = step_size >= tolerance and drift > rematch_distance
    if is_stale[pose]:
        for entry in range(12):
            matched_poses[pose, entry >> 2, entry & 3] = poses[pose, entry >> 2, entry & 3]


@device_function
def _solve_damped_system(systems: Array, index: int, solution: Array) -> None:
    """Solve by Cholesky. The damping holds directions that the scene does not constrain, as along a bare tunnel."""
    factor, damping = local_array(_SYSTEM_SIZE, float64), float64(1e-9)
    for row in range(3, 6):
        damping += 1e-6 * systems[index, _get_entry(row, row)]
    for row in range(6):
        solution[row] = systems[index, _get_entry(row, row + 1)]
        for column in range(row + 1):
            value = systems[index, _get_entry(row, column)]
            for inner in range(column):
                value -= factor[_get_entry(row, inner)] * factor[_get_entry(column, inner)]
            if column < row:
                factor[_get_entry(row, column)] = value / factor[_get_entry(column, column)]
                solution[row] -= factor[_get_entry(row, column)] * solution[column]
            else:
                factor[_get_entry(row, row)] = math.sqrt(max(value, 0.0) + damping)
        solution[row] /= factor[_get_entry(row, row)]
    for row in range(5, -1, -1):
        for inner in range(row + 1, 6):
            solution[row] -= factor[_get_entry(inner, row)] * solution[inner]
        solution[row] /= factor[_get_entry(row, row)]
