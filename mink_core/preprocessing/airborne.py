"""Airborne returns: rain, snow, spray and exhaust. Most rays in their direction pass them and end farther away."""

import math

import torch
from torch import Tensor

from mink_core.kernels import Array, atomic_add, device_function, element_kernel, float32
from mink_core.ops.segments import gather_rows
from mink_core.ops.voxels import Voxels

_ANGLE_BIN_COUNT, _RANGE_BIN_COUNT = 160, 24
"""Of a spherical histogram. Range bins grow by a factor of e^(1/8) from 1 m, and the last holds all beyond 17 m."""
MAX_AIRBORNE_RANGE_M = math.exp((_RANGE_BIN_COUNT - 1) / 8)
_MIN_SOLID_WIDTH_M = 0.08
"""A voxel is airborne if, of the rays in the 3 x 3 angular bins around it, fewer end within one range bin of it than
a pole of this width would stop."""
_MIN_WEATHER_FRACTION = 0.01
"""Of a scan's voxels, or of 10,000 in a smaller scan. In clear weather, the few such voxels are twigs and wires."""


def find_airborne_voxels(voxels: Voxels, viewpoints: Tensor) -> Tensor:
    """Return the mask (V,), for sensors at `viewpoints` (B, 3)."""
    direction_count = len(viewpoints) * _ANGLE_BIN_COUNT**2 // 2
    counts = voxels.batch_ids.new_zeros(direction_count, _RANGE_BIN_COUNT + 1, dtype=torch.int32)
    bins, is_airborne = torch.empty_like(voxels.batch_ids), torch.zeros_like(voxels.batch_ids, dtype=torch.bool)
    inputs = voxels.centroids, voxels.batch_ids, voxels.groups.sizes.int(), viewpoints
    _count_returns(len(bins), *inputs, bins=bins, counts=counts.view(-1))
    _compare_counts(len(bins), bins, counts, is_airborne=is_airborne)
    membership = voxels.batch_ids == torch.arange(len(viewpoints), device=viewpoints.device)[:, None]
    min_counts = _MIN_WEATHER_FRACTION * membership.sum(1).clamp_min(10_000)
    return is_airborne & gather_rows((membership & is_airborne).sum(1) > min_counts, voxels.batch_ids)


@device_function
def _get_angle_bin(angle: float) -> int:
    return int(angle * float32(_ANGLE_BIN_COUNT) / (2.0 * math.pi)) % _ANGLE_BIN_COUNT


@element_kernel(4096)
def _count_returns(
    voxel: int, points: Array, frame_ids: Array, point_counts: Array, viewpoints: Array, bins: Array, counts: Array
) -> None:
    """A direction's last column counts its returns at any range."""
    frame, bins[voxel] = frame_ids[voxel], -1
    if frame < 0:
        return
    x, y = points[voxel, 0] - viewpoints[frame, 0], points[voxel, 1] - viewpoints[frame, 1]
    z, horizontal = points[voxel, 2] - viewpoints[frame, 2], math.sqrt(x * x + y * y)
    row = min(max(_get_angle_bin(math.atan2(horizontal, z)), 1), _ANGLE_BIN_COUNT // 2 - 2)
    direction = (frame * (_ANGLE_BIN_COUNT // 2) + row) * _ANGLE_BIN_COUNT + _get_angle_bin(math.atan2(y, x) + math.pi)
    range_bin = min(int(4.0 * math.log(max(horizontal * horizontal + z * z, 1.0))), _RANGE_BIN_COUNT - 1)
    bins[voxel] = direction * (_RANGE_BIN_COUNT + 1) + range_bin
    atomic_add(counts, bins[voxel], point_counts[voxel])
    atomic_add(counts, bins[voxel] - range_bin + _RANGE_BIN_COUNT, point_counts[voxel])


@element_kernel(4096)
def _compare_counts(voxel: int, bins: Array, counts: Array, is_airborne: Array) -> None:
    direction, range_bin = bins[voxel] // (_RANGE_BIN_COUNT + 1), bins[voxel] % (_RANGE_BIN_COUNT + 1)
    if bins[voxel] < 0 or range_bin == _RANGE_BIN_COUNT - 1:
        return
    column, near_count, total_count = direction % _ANGLE_BIN_COUNT, 0, 0
    for neighbor in range(9):
        other = direction - column + (neighbor // 3 - 1) * _ANGLE_BIN_COUNT
        other += (column + neighbor % 3 - 1 + _ANGLE_BIN_COUNT) % _ANGLE_BIN_COUNT
        total_count += counts[other, _RANGE_BIN_COUNT]
        for other_bin in range(max(range_bin - 1, 0), range_bin + 2):
            near_count += counts[other, other_bin]
    window_width = math.exp(float32(range_bin) / 8.0) * 6.0 * math.pi / float32(_ANGLE_BIN_COUNT)
    is_airborne[voxel] = float32(near_count) * window_width < _MIN_SOLID_WIDTH_M * float32(total_count)
