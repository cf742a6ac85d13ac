"""Subsets of a batch's points, and even samples of them."""

from typing import NamedTuple

import torch
from torch import Tensor

from mink_core.kernels import Array, element_kernel
from mink_core.ops.sorting import sort_by_bucket


class PointSubset(NamedTuple):
    """The indices of some points, grouped by frame."""

    order: Tensor
    frame_offsets: Tensor

    @classmethod
    def from_mask(cls, mask: Tensor, frame_ids: Tensor, frame_count: int) -> "PointSubset":
        return cls(*sort_by_bucket(frame_ids.int().masked_fill_(~mask | (frame_ids < 0), frame_count), frame_count))

    def sample_evenly(self, size: int) -> Tensor:
        """Return (B, size) indices at equal steps through each frame's subset. A smaller subset is followed by -1."""
        indices = self.order.new_empty(len(self.frame_offsets) - 1, size, dtype=torch.int64)
        _sample_evenly(indices.numel(), self, indices=indices)
        return indices


@element_kernel(8192)
def _sample_evenly(index: int, subset: Array, indices: Array) -> None:
    frame, slot = index // indices.shape[1], index % indices.shape[1]
    start, count = subset.frame_offsets[frame], subset.frame_offsets[frame + 1] - subset.frame_offsets[frame]
    size = min(count, indices.shape[1])
    indices[frame, slot] = subset.order[start + slot * (count - 1) // max(size - 1, 1)] if slot < size else -1
