"""Normalization over runs of rows on the CPU, fused with the residual addition and the ReLU that follow it."""

from itertools import pairwise
from typing import Any

import numpy as np
import torch
from torch import Tensor

from mink_core.kernels import Array, element_kernel, float32
from mink_core.sparse.builtin.memory import allocate_features

_CHUNK_ROWS = 256
"""Rows that are summed in float32 before the sum continues in float64."""
_MINUS_INFINITY = float("-inf")


class FusedNorm(torch.autograd.Function):
    """Returns the output (V, C), and the mean and variance (runs, C) of each run between two `offsets`."""

    @staticmethod
    def forward(
        ctx: Any, x: Tensor, scale: Tensor, bias: Tensor, residual: Tensor | None, relu: bool, offsets: list[int],
        epsilon: float,
    ) -> tuple[Tensor, Tensor, Tensor]:  # fmt: skip
        x, y = x.contiguous(), allocate_features(*x.shape)
        values, added = _to_array(x), _to_array(x[:0] if residual is None else residual)
        means, variances = np.empty((2, len(offsets) - 1, x.shape[1]), np.float32)
        for run, (start, stop) in enumerate(pairwise(offsets)):
            rows = values[start:stop]
            # Moments about an approximate mean do not cancel, however far from zero the channel lies.
            pivot, sums = rows[:: max(1, len(rows) // 64)].mean(0), _allocate_chunk_sums(rows)
            _sum_moments(len(sums), rows, pivot, sums=sums)
            first_moment, second_moment = sums.sum(0, np.float64) / len(rows)
            means[run], variances[run] = pivot + first_moment, np.maximum(second_moment - first_moment**2, 0)
            gain = _to_array(scale) / np.sqrt(variances[run] + np.float32(epsilon))
            _normalize_rows(len(rows), rows, means[run], gain, bias, added[start:stop], relu, y=y[start:stop])
        ctx.save_for_backward(x, y, scale)
        ctx.state = means, 1 / np.sqrt(variances + np.float32(epsilon)), offsets, relu, residual is not None
        statistics = torch.from_numpy(means), torch.from_numpy(variances)
        ctx.mark_non_differentiable(*statistics)
        return y, *statistics

    @staticmethod
    def backward(ctx: Any, y_gradient: Tensor, *_: Tensor) -> tuple[Tensor | None, ...]:
        x, y, scale = map(_to_array, ctx.saved_tensors)
        means, inverse_stds, offsets, relu, has_residual = ctx.state
        incoming, x_gradient, masked = _to_array(y_gradient), allocate_features(*x.shape), allocate_features(*x.shape)
        bias_gradient, scale_gradient = torch.zeros(2, x.shape[1])
        for mean, inverse_std, (start, stop) in zip(means, inverse_stds, pairwise(offsets), strict=True):
            run, sums = slice(start, stop), _allocate_chunk_sums(x[start:stop])
            _mask_gradient(len(sums), incoming[run], x[run], mean, y[run], relu, masked=masked[run], sums=sums)
            total, weighted_total = sums.sum(0, np.float64)
            bias_gradient += torch.from_numpy(total)
            scale_gradient += torch.from_numpy(weighted_total * inverse_std)
            average, slope = (np.stack([total, weighted_total * inverse_std**2]) / (stop - start)).astype(np.float32)
            gain = scale * inverse_std
            _project_gradient(stop - start, masked[run], x[run], mean, average, slope, gain, x_gradient=x_gradient[run])
        return x_gradient, scale_gradient, bias_gradient, masked if has_residual else None, None, None, None


def _to_array(tensor: Tensor) -> np.ndarray:
    return tensor.detach().contiguous().numpy()


def _allocate_chunk_sums(rows: np.ndarray) -> np.ndarray:
    return np.zeros((-(-len(rows) // _CHUNK_ROWS), 2, rows.shape[1]), np.float32)


@element_kernel(4)
def _sum_moments(chunk: int, x: Array, pivot: Array, sums: Array) -> None:
    for row in range(chunk * _CHUNK_ROWS, min((chunk + 1) * _CHUNK_ROWS, len(x))):
        for channel in range(len(pivot)):
            deviation = x[row, channel] - pivot[channel]
            sums[chunk, 0, channel] += deviation
            sums[chunk, 1, channel] += deviation * deviation


@element_kernel(1024)
def _normalize_rows(
    row: int, x: Array, mean: Array, gain: Array, bias: Array, residual: Array, relu: int, y: Array
) -> None:
    floor = 0.0 if relu else _MINUS_INFINITY
    for channel in range(len(mean)):
        value = (x[row, channel] - mean[channel]) * gain[channel] + bias[channel]
        if len(residual):
            value += residual[row, channel]
        y[row, channel] = floor if value < floor else value


@element_kernel(4)
def _mask_gradient(
    chunk: int, incoming: Array, x: Array, mean: Array, y: Array, relu: int, masked: Array, sums: Array
) -> None:
    """Fill the gradient before the ReLU, and its sums: unweighted, and weighted by the centered input."""
    floor = 0.0 if relu else _MINUS_INFINITY
    for row in range(chunk * _CHUNK_ROWS, min((chunk + 1) * _CHUNK_ROWS, len(x))):
        for channel in range(len(mean)):
            masked[row, channel] = incoming[row, channel] * float32(y[row, channel] > floor)
        for channel in range(len(mean)):
            sums[chunk, 0, channel] += masked[row, channel]
            sums[chunk, 1, channel] += masked[row, channel] * (x[row, channel] - mean[channel])


@element_kernel(1024)
def _project_gradient(
    row: int, masked: Array, x: Array, mean: Array, average: Array, slope: Array, gain: Array, x_gradient: Array
) -> None:
    """Remove the part of the gradient that changes only the mean and the variance."""
    for channel in range(len(mean)):
        centered = x[row, channel] - mean[channel]
        x_gradient[row, channel] = (masked[row, channel] - average[channel] - centered * slope[channel]) * gain[channel]
