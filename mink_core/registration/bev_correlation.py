"""Initial poses for ICP, from the cross-correlation of two bird's-eye views over yaw and translation."""

import math

import torch
from torch import Tensor

from mink_core.kernels import Array, accumulate, element_kernel, float32, float64, get_lane_count
from mink_core.registration.cloud import RegistrationCloud
from mink_core.registration.config import RegistrationConfig

_MIN_YAW_RANGE_RAD = math.radians(8.01)
_YAW_STEP_RAD = math.radians(2)
_IMAGE_WIDTH, _CELL_SIZE_M = 160, 0.75
_MAX_POINTS_PER_CELL = 3
_MIN_RELATIVE_PEAK = 0.3


def estimate_initial_poses(
    source: RegistrationCloud, target: RegistrationCloud, dt: Tensor, max_dt: float, pose_count: int,
    config: RegistrationConfig,
) -> Tensor:  # fmt: skip
    """Return (B, pose_count, 4, 4) float64: distinct target_from_source poses, best first, then identities.

    `dt` (B,) limits each pair's search, and `max_dt`, which bounds it, sets the sizes of the tensors.
    """
    max_yaw_rate = math.radians(config.max_yaw_rate_deg)
    max_yaw_step = int(min(max(max_yaw_rate * max_dt, _MIN_YAW_RANGE_RAD), math.pi) / _YAW_STEP_RAD)
    max_shift = min(int(config.max_speed * max_dt / _CELL_SIZE_M) + 1, _IMAGE_WIDTH // 2 - 1)
    yaws = _YAW_STEP_RAD * torch.arange(-max_yaw_step, max_yaw_step + 1, device=dt.device)
    is_in_range = (yaws.abs() <= (max_yaw_rate * dt).clamp_min(_MIN_YAW_RANGE_RAD)[:, None])[..., None, None]
    source_spectra = torch.fft.rfft2(_rasterize_cloud(source, yaws) * is_in_range)
    target_spectra = torch.fft.rfft2(_rasterize_cloud(target, yaws[max_yaw_step, None]))
    # Whitening suppresses long walls and rails, which overlap themselves at any translation, in favor of their ends.
    mean_magnitudes = _compute_magnitudes(source_spectra).sum(1, keepdim=True) / is_in_range.sum(1, keepdim=True)
    whitened = target_spectra * torch.rsqrt(mean_magnitudes * _compute_magnitudes(target_spectra) + 1e-6)
    shifts = torch.arange(-max_shift, max_shift + 1, device=dt.device) % _IMAGE_WIDTH
    rows = torch.fft.ifft(whitened * source_spectra.conj(), dim=2).index_select(2, shifts)
    correlations, yaw_indices = torch.fft.irfft(rows, dim=3).index_select(3, shifts).max(1)
    poses = torch.eye(4, dtype=torch.float64, device=dt.device).repeat(len(dt), pose_count, 1, 1)
    _select_peaks(
        len(dt), yaws[yaw_indices], config.max_speed * dt, correlations=correlations.contiguous(), poses=poses
    )
    return poses


def _compute_magnitudes(spectra: Tensor) -> Tensor:
    return torch.addcmul(spectra.real.square(), spectra.imag, spectra.imag).sqrt_()  # Several times as fast as abs().


def _rasterize_cloud(cloud: RegistrationCloud, yaws: Tensor) -> Tensor:
    """Return (B, len(yaws), width, width): the clipped count of structure points in each cell, after each rotation."""
    indices, lane_count = cloud.structure_sample, get_lane_count(yaws.device, 1024)
    counts = yaws.new_zeros(len(indices), len(yaws), _IMAGE_WIDTH, _IMAGE_WIDTH)
    element_count = len(indices) * len(yaws) * lane_count
    _count_points(element_count, cloud.surface.points, indices, yaws, lane_count, counts=counts.view(-1))
    return counts.clamp_max_(_MAX_POINTS_PER_CELL)


@element_kernel(1)
def _count_points(index: int, points: Array, indices: Array, yaws: Array, lane_count: int, counts: Array) -> None:
    image = index // lane_count
    frame, yaw = image // len(yaws), yaws[image % len(yaws)]
    cos, sin, center = math.cos(yaw) / _CELL_SIZE_M, math.sin(yaw) / _CELL_SIZE_M, float32(_IMAGE_WIDTH // 2)
    for slot in range(index % lane_count, indices.shape[1], lane_count):
        point = indices[frame, slot]
        if point >= 0:
            u = cos * points[point, 0] - sin * points[point, 1] + center
            v = sin * points[point, 0] + cos * points[point, 1] + center
            if 0.0 <= u < 2.0 * center and 0.0 <= v < 2.0 * center:
                accumulate(counts, (image * _IMAGE_WIDTH + int(u)) * _IMAGE_WIDTH + int(v), 1.0)


@element_kernel()
def _select_peaks(pair: int, yaws: Array, max_distances: Array, correlations: Array, poses: Array) -> None:
    """Take the highest correlations in turn, down to a fraction of the first, and suppress the neighbors of each."""
    center = correlations.shape[1] // 2
    radius = min(int(max_distances[pair] / _CELL_SIZE_M + 1e-4) + 1, center)
    min_peak = 0.0
    for rank in range(poses.shape[1]):
        best, best_x, best_y = min_peak, -1, -1
        for x in range(center - radius, center + radius + 1):
            for y in range(center - radius, center + radius + 1):
                if correlations[pair, x, y] > best:
                    best, best_x, best_y = correlations[pair, x, y], x, y
        if best_x < 0:
            return
        min_peak = max(min_peak, _MIN_RELATIVE_PEAK * best)
        cos, sin = math.cos(float64(yaws[pair, best_x, best_y])), math.sin(float64(yaws[pair, best_x, best_y]))
        poses[pair, rank, 0, 0], poses[pair, rank, 0, 1], poses[pair, rank, 0, 3] = (
            cos,
            -sin,
            _CELL_SIZE_M * (best_x - center),
        )
        poses[pair, rank, 1, 0], poses[pair, rank, 1, 1], poses[pair, rank, 1, 3] = (
            sin,
            cos,
            _CELL_SIZE_M * (best_y - center),
        )
        for x in range(max(best_x - 1, 0), min(best_x + 2, 2 * center + 1)):
            for y in range(max(best_y - 1, 0), min(best_y + 2, 2 * center + 1)):
                correlations[pair, x, y] = 0
