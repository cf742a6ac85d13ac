"""The CPU backend for float32: a list of (input, output) pairs for each offset of the kernel."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from mink_core.kernels import Array, element_kernel, int64, local_array, uint64
from mink_core.ops.voxel_keys import find_lower_bound
from mink_core.sparse.builtin.cpu_gemm import SIMD_WIDTH, accumulate_weight_gradient, convolve_blocks
from mink_core.sparse.builtin.kernel_map import KernelMap, get_column_offset
from mink_core.sparse.builtin.memory import allocate_features
from mink_core.sparse.coordinate_map import Affine, Epilogue

_MAX_KERNEL_SIZE = 7
_MIN_BLOCK_ROWS, _MAX_BLOCK_ROWS = 64, 512
"""Output rows that one thread completes at a time: few enough that they and their inputs stay in its L2 cache."""


class Pairs(NamedTuple):
    """Offset k joins `inputs[input_starts[k] + i]` to `outputs[output_starts[k] + i]`, for i below `counts[k]`.

    An offset shifts sorted keys, so both of its lists ascend.
    """

    inputs: Tensor
    input_starts: Tensor
    outputs: Tensor
    output_starts: Tensor
    counts: Tensor


@dataclass(eq=False)
class PairLists(KernelMap):
    pairs: Pairs
    input_count: int
    output_count: int

    @classmethod
    def from_keys(cls, input_keys: Tensor, output_keys: Tensor, size: int, stride: int) -> Self:
        """From sorted keys, where the inputs lie `stride` apart. Within one map, half of the kernel is searched."""
        is_symmetric, offset_count, capacity = input_keys is output_keys, size**3, len(output_keys)
        # Each list has room for every output. Pages that are never written are never allocated.
        lists = torch.empty(2, offset_count, capacity, dtype=torch.int32)
        counts, column_count = np.zeros(offset_count, np.int64), size * size // 2 + 1 if is_symmetric else size * size
        _merge_keys(column_count, input_keys, output_keys, size, stride, lists=lists, counts=counts)
        input_starts = capacity * np.arange(offset_count)
        output_starts = input_starts + capacity * offset_count
        if is_symmetric:
            is_searched = np.arange(offset_count) % (size * size) < column_count
            input_starts, output_starts, counts = (
                np.where(is_searched, own, mirrored[::-1])
                for own, mirrored in ((input_starts, output_starts), (output_starts, input_starts), (counts, counts))
            )
        starts, rows = map(torch.from_numpy, (input_starts, output_starts)), lists.view(-1)
        return cls(Pairs(rows, next(starts), rows, next(starts), torch.from_numpy(counts)), len(input_keys), capacity)

    @cached_property
    def transposed(self) -> "PairLists":
        inputs, input_starts, outputs, output_starts, counts = self.pairs
        return PairLists(
            Pairs(outputs, output_starts, inputs, input_starts, counts), self.output_count, self.input_count
        )

    @cached_property
    def _block_offsets(self) -> Tensor:
        """(blocks + 1, offsets): how many of an offset's pairs precede each of the equal blocks of output rows."""
        thread_count = max(1, min(torch.get_num_threads(), self.output_count // _MIN_BLOCK_ROWS))
        block_count = -(-self.output_count // (thread_count * _MAX_BLOCK_ROWS)) * thread_count
        block_offsets = torch.empty(block_count + 1, len(self.pairs.counts), dtype=torch.int64)
        _split_into_blocks(len(self.pairs.counts), self.pairs, self.output_count, block_offsets=block_offsets)
        return block_offsets

    def multiply(self, features: Tensor, weight: Tensor, affine: Affine | None, epilogue: Epilogue) -> Tensor:
        channel_count, blocks = weight.shape[2], self._block_offsets
        scale, bias = affine or (features.new_ones(channel_count), features.new_zeros(channel_count))
        residual = features.new_empty(0, channel_count) if epilogue.residual is None else epilogue.residual
        weight, scale, bias, residual = (
            _pad_to_simd_width(tensor.float()) for tensor in (weight, scale, bias, residual)
        )
        output = allocate_features(self.output_count, len(scale))
        convolve_blocks(
            len(blocks) - 1, features, weight, scale, bias, residual, epilogue.relu, self.pairs, blocks, y=output
        )
        return output if len(scale) == channel_count else output[:, :channel_count].clone()

    def compute_weight_gradient(self, features: Tensor, output_gradient: Tensor) -> Tensor:
        padded, blocks = _pad_to_simd_width(output_gradient), self._block_offsets
        part_count = min(torch.get_num_threads(), len(blocks) - 1)
        partial_sums = features.new_zeros(part_count, len(self.pairs.counts), features.shape[1], padded.shape[1])
        accumulate_weight_gradient(part_count, features, padded, self.pairs, blocks, partial_sums=partial_sums)
        return partial_sums[..., : output_gradient.shape[1]].sum(0)


def _pad_to_simd_width(tensor: Tensor) -> Tensor:
    missing = -tensor.shape[-1] % SIMD_WIDTH
    return pad(tensor, (0, missing)) if missing else tensor


@element_kernel(1)
def _merge_keys(
    column: int, inputs: Array, outputs: Array, size: int, stride: int, lists: Array, counts: Array
) -> None:
    """Merge the two sorted key lists for one (x, y) column of the kernel, whose z offsets are adjacent keys."""
    column_offset, stride_bits, cursor = get_column_offset(column, size, stride), 0, 0
    found = local_array(_MAX_KERNEL_SIZE, int64)  # Private, since threads would contend for the lines of `counts`.
    for z in range(size):
        found[z] = 0
    while stride >> stride_bits > 1:
        stride_bits += 1
    for output in range(len(outputs)):
        lowest_key = outputs[output] + column_offset
        while cursor + 4 <= len(inputs):  # Counts four keys at a time, which spares most mispredicted branches.
            advance = 0
            for ahead in range(4):
                advance += inputs[uint64(cursor + ahead)] < lowest_key
            cursor += advance
            if advance < 4:
                break
        while cursor + 4 > len(inputs) > cursor and inputs[cursor] < lowest_key:
            cursor += 1
        row = cursor
        while row < len(inputs) and inputs[row] < lowest_key + size * stride:
            z = (inputs[row] - lowest_key) >> stride_bits
            offset, count = z * size * size + column, found[z]
            lists[0, offset, count], lists[1, offset, count], found[z] = row, output, count + 1
            row += 1
    for z in range(size):
        counts[z * size * size + column] = found[z]


@element_kernel()
def _split_into_blocks(offset: int, pairs: Array, output_count: int, block_offsets: Array) -> None:
    outputs = pairs.outputs[pairs.output_starts[offset] : pairs.output_starts[offset] + pairs.counts[offset]]
    for block in range(len(block_offsets)):
        block_offsets[block, offset] = find_lower_bound(outputs, block * output_count // (len(block_offsets) - 1))
