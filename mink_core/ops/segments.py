"""Reductions and broadcasts over contiguous runs of rows. None uses atomics, so all are reproducible."""

from math import prod
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from mink_core.kernels import Array, element_kernel, float32, get_lane_count
from mink_core.ops.capacity import is_exact_on_host, is_padded, reserve_rows


def gather_rows(values: Tensor, indices: Tensor, fill_value: float = 0) -> Tensor:
    """Return `values[indices]` along the first axis, with `fill_value` where an index is -1."""
    if is_exact_on_host(indices) and not _has_negative(indices.numpy()):
        return values.index_select(0, indices)
    if not len(values):
        return values.new_full((len(indices), *values.shape[1:]), fill_value)
    is_missing = (indices < 0).view(-1, *[1] * (values.ndim - 1))
    return values.index_select(0, indices.clamp_min(0)).masked_fill_(is_missing, fill_value)


def _has_negative(values: np.ndarray) -> bool:
    return bool(values.size) and values[values.argmin()] < 0  # `argmin` has a fifth of the overhead of `min`.


def scatter_rows(values: Tensor, indices: Tensor, replacements: Tensor | float) -> Tensor:
    """Return a copy of `values` (N,) with `replacements` at `indices`, where -1 is skipped."""
    padded = functional.pad(values, (1, 0))
    if isinstance(replacements, Tensor):
        return padded.scatter_(0, indices + 1, replacements)[1:]
    return padded.index_fill_(0, indices + 1, replacements)[1:]


class Segments(NamedTuple):
    """R rows in S contiguous segments. Padding rows follow the last segment, and padding segments are empty."""

    offsets: Tensor
    """(S + 1,): segment s holds the rows from `offsets[s]` up to `offsets[s + 1]`."""
    ids: Tensor
    """(R,): each row's segment, or -1."""

    @classmethod
    def from_sizes(cls, sizes: Tensor, capacity: int | None = None) -> "Segments":
        """Lay out segments of `sizes` (S,). `capacity` is a known bound on their total, for padded mode."""
        offsets = functional.pad(sizes.cumsum(0), (1, 0))
        row_count = reserve_rows(offsets[-1]) if capacity is None or not is_padded() else capacity
        return cls.from_offsets(offsets.clamp_max(row_count), row_count)

    @classmethod
    def from_offsets(cls, offsets: Tensor, row_count: int) -> "Segments":
        ids, lane_count = offsets.new_full((row_count,), -1), get_lane_count(offsets.device, 8)
        _fill_segment_ids((len(offsets) - 1) * lane_count, offsets, lane_count, ids=ids)
        return cls(offsets, ids)

    @classmethod
    def from_ids(cls, ids: Tensor, segment_count: int) -> "Segments":
        """From ascending `ids` (R,), which may end in padding."""
        segments = torch.arange(segment_count + 1, device=ids.device)
        return cls(torch.searchsorted(ids.masked_fill(ids < 0, segment_count), segments), ids)

    @property
    def segment_count(self) -> int:
        return len(self.offsets) - 1

    @property
    def sizes(self) -> Tensor:
        return self.offsets.diff()

    def get_row_indices(self) -> Tensor:
        """Return (R,): 0, 1, 2 and so on, with -1 for padding."""
        return torch.arange(len(self.ids), device=self.ids.device).masked_fill_(self.ids < 0, -1)

    def get_first_rows(self) -> Tensor:
        """Return (S,): the first row of each segment; -1 for an empty one."""
        return self.offsets[:-1].masked_fill(self.sizes == 0, -1)

    def sum(self, values: Tensor) -> Tensor:
        """(R, ...) to (S, ...)."""
        return _Sum.apply(values, self, False) if values.requires_grad else sum_segments(values, self.offsets)

    def mean(self, values: Tensor) -> Tensor:
        """(R, ...) to (S, ...). The mean of an empty segment is 0."""
        return _Sum.apply(values, self, True) if values.requires_grad else sum_segments(values, self.offsets, True)

    def broadcast(self, values: Tensor) -> Tensor:
        """(S, ...) to (R, ...), with 0 in padding rows."""
        return _Broadcast.apply(values, self) if values.requires_grad else gather_rows(values, self.ids)

    def argmax(self, scores: Tensor) -> Tensor:
        """Return (S,): the first row with the highest of `scores` (R,) in each segment; -1 for an empty one."""
        best_rows = self.offsets.new_empty(self.segment_count)
        _find_argmax(len(best_rows), scores.detach().float(), self.offsets, best_rows=best_rows)
        return best_rows

    def is_argmax(self, scores: Tensor) -> Tensor:
        """Return (R,): whether each row is its segment's `argmax`."""
        return self.broadcast(self.argmax(scores)) == self.get_row_indices()

    def select_rows(self, segments: Tensor, capacity: int | None = None) -> tuple["Segments", Tensor]:
        """Concatenate the listed `segments` (K,), where -1 is empty. Return the new layout and each row's old index."""
        selected = Segments.from_sizes(gather_rows(self.sizes, segments), capacity)
        shifts = selected.broadcast(gather_rows(self.offsets, segments) - selected.offsets[:-1])
        return selected, shifts + selected.get_row_indices()


def sum_segments(values: Tensor, offsets: Tensor, divide_by_size: bool = False) -> Tensor:
    """Sum the floating-point `values` (R, ...) between consecutive `offsets` (S + 1,), without a gradient."""
    segment_count, channel_count = len(offsets) - 1, prod(values.shape[1:])
    sums, lane_count = values.new_empty(segment_count, channel_count), get_lane_count(values.device, channel_count)
    rows = values.reshape(len(values), channel_count)
    _sum_segments(segment_count * lane_count, rows, offsets, lane_count, divide_by_size, sums=sums)
    return sums.view(segment_count, *values.shape[1:])


def compute_frame_weights(frame_ids: Tensor, frame_count: int, weights: Tensor | None = None) -> Tensor:
    """Return (frame_count, N): the matrix whose product with (N, C) values is each frame's weighted mean.

    A product is the quickest reproducible reduction over a few very long segments.
    """
    matrix = (frame_ids == torch.arange(frame_count, device=frame_ids.device)[:, None]).float()
    matrix = matrix if weights is None else matrix * weights
    return matrix / matrix.sum(1, keepdim=True).clamp_min(1e-30)


def normalize_per_frame(values: Tensor, frame_ids: Tensor, frame_count: int, epsilon: float) -> Tensor:
    """Give each channel of `values` (N, C) zero mean and unit variance over the rows of each frame."""
    with torch.autocast(values.device.type, enabled=False):
        weights = compute_frame_weights(frame_ids, frame_count).to(values.dtype)
        membership = weights.T.sign()
        centered = values - membership @ (weights @ values)
        return centered * (membership @ torch.rsqrt(weights @ centered.square() + epsilon))


class _Sum(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, values: Tensor, segments: Segments, divide_by_size: bool) -> Tensor:
        ctx.segments, ctx.divide_by_size = segments, divide_by_size
        return sum_segments(values, segments.offsets, divide_by_size)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None, None]:
        if ctx.divide_by_size:
            gradient = gradient / ctx.segments.sizes.clamp_min(1).view(-1, *[1] * (gradient.ndim - 1))
        return gather_rows(gradient, ctx.segments.ids), None, None


class _Broadcast(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, values: Tensor, segments: Segments) -> Tensor:
        ctx.offsets = segments.offsets
        return gather_rows(values, segments.ids)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None]:
        return sum_segments(gradient, ctx.offsets), None


@element_kernel(64)
def _sum_segments(index: int, values: Array, offsets: Array, lane_count: int, divide_by_size: int, sums: Array) -> None:
    segment, width = index // lane_count, values.shape[1] // lane_count
    start, stop, first_channel = offsets[segment], offsets[segment + 1], index % lane_count * width
    divisor = float32(max(stop - start, 1) if divide_by_size else 1)
    if width == 1:  # The sum stays in a register.
        sums[segment, first_channel] = 0
        total = sums[segment, first_channel]
        for row in range(start, stop):
            total += values[row, first_channel]
        sums[segment, first_channel] = total / divisor
        return
    for channel in range(width):
        sums[segment, channel] = 0
    for row in range(start, stop):
        for channel in range(width):
            sums[segment, channel] += values[row, channel]
    for channel in range(width):
        sums[segment, channel] /= divisor


@element_kernel()
def _find_argmax(segment: int, scores: Array, offsets: Array, best_rows: Array) -> None:
    best_row = -1
    for row in range(offsets[segment], offsets[segment + 1]):
        if best_row < 0 or scores[row] > scores[best_row]:
            best_row = row
    best_rows[segment] = best_row


@element_kernel(8192)
def _fill_segment_ids(index: int, offsets: Array, lane_count: int, ids: Array) -> None:
    segment = index // lane_count
    for row in range(offsets[segment] + index % lane_count, offsets[segment + 1], lane_count):
        ids[row] = segment
