"""Sparse convolution on CUDA as an implicit GEMM: a block gathers its inputs through the neighbor table."""

import torch
import triton
import triton.language as tl
from torch import Tensor

from mink_core.sparse.coordinate_map import Affine, Epilogue

_ROWS_PER_BLOCK = 64
_TARGET_BLOCK_COUNT = 2048
"""The weight gradient splits its rows until it has about this many blocks."""


def convolve_implicit_gemm(
    features: Tensor, weight: Tensor, table: Tensor, affine: Affine | None, epilogue: Epilogue
) -> Tensor:
    """Convolve `features` (inputs, in) with `weight` (offsets, in, out) through `table` (offsets, outputs)."""
    (offset_count, in_channels, out_channels), row_count = weight.shape, table.shape[1]
    output = features.new_empty(row_count, out_channels)
    scale, bias = affine or (None, None)
    residual = None if epilogue.residual is None else epilogue.residual.contiguous()
    block_out = _choose_block_width(out_channels, 64)
    with torch.cuda.device_of(features):
        convolution_kernel[triton.cdiv(row_count, _ROWS_PER_BLOCK), triton.cdiv(out_channels, block_out)](
            features.contiguous(), weight.contiguous(), table, scale, bias, residual, output, row_count,
            offset_count, in_channels, out_channels, epilogue.relu,
            _ROWS_PER_BLOCK, _choose_block_width(in_channels, 32), block_out, _choose_precision(features),
        )  # fmt: skip
    return output


def compute_weight_gradient(features: Tensor, output_gradient: Tensor, table: Tensor) -> Tensor:
    """Return (offsets, in, out). Partial sums over runs of rows are added afterwards, so no atomics are needed."""
    (offset_count, row_count), in_channels, out_channels = table.shape, features.shape[1], output_gradient.shape[1]
    block_in, block_out = _choose_block_width(in_channels, 64), _choose_block_width(out_channels, 64)
    tile_count = triton.cdiv(in_channels, block_in) * triton.cdiv(out_channels, block_out)
    split_count = min(triton.cdiv(_TARGET_BLOCK_COUNT, offset_count * tile_count), triton.cdiv(row_count, 512))
    partial_sums = features.new_empty(split_count, offset_count, in_channels, out_channels, dtype=torch.float32)
    with torch.cuda.device_of(features):
        weight_gradient_kernel[offset_count, tile_count, split_count](
            features.contiguous(), output_gradient.contiguous(), table, partial_sums, row_count,
            in_channels, out_channels, _ROWS_PER_BLOCK, block_in, block_out, _choose_precision(features),
        )  # fmt: skip
    return partial_sums.sum(0).to(features.dtype)


def _choose_block_width(channel_count: int, max_width: int) -> int:
    """Return a power of two of at least 16, which `tl.dot` needs, that pads `channel_count` little."""
    widths = [width for width in (64, 32, 16) if width <= max_width]
    return min(widths, key=lambda width: triton.cdiv(channel_count, width) * (width + 8))


def _choose_precision(features: Tensor) -> str:
    """Three TF32 products give float32's accuracy on tensor cores, which have TF32 from compute capability 8.0."""
    has_tf32 = features.is_cuda and torch.cuda.get_device_capability(features.device)[0] >= 8
    return "tf32x3" if features.dtype == torch.float32 and has_tf32 else "ieee"


@triton.jit(do_not_specialize=["row_count"])
def convolution_kernel(
    features: tl.tensor, weight: tl.tensor, table: tl.tensor, scale: tl.tensor, bias: tl.tensor,
    residual: tl.tensor, output: tl.tensor, row_count: tl.tensor,
    OFFSET_COUNT: tl.constexpr, IN: tl.constexpr, OUT: tl.constexpr, RELU: tl.constexpr,
    BLOCK_ROWS: tl.constexpr, BLOCK_IN: tl.constexpr, BLOCK_OUT: tl.constexpr, PRECISION: tl.constexpr,
) -> None:  # fmt: skip
    rows = tl.program_id(0).to(tl.int64) * BLOCK_ROWS + tl.arange(0, BLOCK_ROWS)
    columns = tl.program_id(1) * BLOCK_OUT + tl.arange(0, BLOCK_OUT)
    is_row, is_column = rows < row_count, (columns < OUT)[None, :]
    IN_BLOCKS: tl.constexpr = (IN + BLOCK_IN - 1) // BLOCK_IN
    total = tl.zeros((BLOCK_ROWS, BLOCK_OUT), tl.float32)
    for step in range(OFFSET_COUNT * IN_BLOCKS):
        offset, channels = step // IN_BLOCKS, step % IN_BLOCKS * BLOCK_IN + tl.arange(0, BLOCK_IN)
        inputs = tl.load(table + offset * row_count.to(tl.int64) + rows, is_row, -1).to(tl.int64)[:, None]
        left = tl.load(features + inputs * IN + channels[None, :], (inputs >= 0) & (channels < IN)[None, :], 0.0)
        weight_rows = (offset * IN + channels)[:, None]
        right = tl.load(weight + weight_rows * OUT + columns[None, :], (channels < IN)[:, None] & is_column, 0.0)
        total = tl.dot(left, right, total, input_precision=PRECISION)
    positions, mask = rows[:, None] * OUT + columns[None, :], is_row[:, None] & is_column
    if scale is not None:
        total = total * tl.load(scale + columns[None, :], is_column) + tl.load(bias + columns[None, :], is_column)
    if residual is not None:
        total += tl.load(residual + positions, mask)
    if RELU:
        total = tl.where(total < 0.0, 0.0, total)
    tl.store(output + positions, total, mask)


@triton.jit(do_not_specialize=["row_count"])
def weight_gradient_kernel(
    features: tl.tensor, output_gradient: tl.tensor, table: tl.tensor, partial_sums: tl.tensor, row_count: tl.tensor,
    IN: tl.constexpr, OUT: tl.constexpr,
    BLOCK_ROWS: tl.constexpr, BLOCK_IN: tl.constexpr, BLOCK_OUT: tl.constexpr, PRECISION: tl.constexpr,
) -> None:  # fmt: skip
    offset, tile, split = tl.program_id(0).to(tl.int64), tl.program_id(1), tl.program_id(2)
    OUT_BLOCKS: tl.constexpr = (OUT + BLOCK_OUT - 1) // BLOCK_OUT
    channels = (tile // OUT_BLOCKS * BLOCK_IN + tl.arange(0, BLOCK_IN))[:, None]
    columns = (tile % OUT_BLOCKS * BLOCK_OUT + tl.arange(0, BLOCK_OUT))[None, :]
    total = tl.zeros((BLOCK_IN, BLOCK_OUT), tl.float32)
    first_row = split * BLOCK_ROWS
    while first_row < row_count:
        rows = first_row + tl.arange(0, BLOCK_ROWS).to(tl.int64)
        inputs = tl.load(table + offset * row_count + rows, rows < row_count, -1).to(tl.int64)
        left = tl.load(features + inputs[None, :] * IN + channels, (inputs >= 0)[None, :] & (channels < IN), 0.0)
        right = tl.load(output_gradient + rows[:, None] * OUT + columns, (inputs >= 0)[:, None] & (columns < OUT), 0.0)
        total = tl.dot(left, right, total, input_precision=PRECISION)
        first_row += tl.num_programs(2) * BLOCK_ROWS
    positions = ((split * tl.num_programs(0) + offset) * IN + channels) * OUT + columns
    tl.store(partial_sums + positions, total, (channels < IN) & (columns < OUT))
