"""Gather-GEMM-scatter kernels for sparse convolution on the CPU.

A LiDAR voxel has few neighbors, so copying rows for BLAS costs more than multiplying them. These loops read the rows
in place and hold a tile of accumulators in vector registers. Numba does not keep such a tile in registers by itself,
so the innermost loops are emitted as LLVM vector instructions.
"""

from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.codegen import get_host_cpu_features
from numba.extending import intrinsic

from mink_core.kernels import Array, element_kernel

# Floats in a register, and tiles as (vectors wide, rows high), widest first: AVX-512 has 32 registers, AVX2 16.
SIMD_WIDTH, _TILES = (
    (16, ((4, 6), (3, 8), (2, 8), (1, 8))) if "+avx512f" in get_host_cpu_features() else (8, ((2, 6), (1, 8)))
)

_VECTOR = ir.VectorType(ir.FloatType(), SIMD_WIDTH)
_MINUS_INFINITY = float("-inf")
_INDEX = ir.IntType(64)
Address = Callable[..., ir.Value]


def _emit_product(builder: Any, shape: tuple[Any, Any, Any], left: Address, right: Address, result: Address) -> None:
    """Emit result(i)[:columns] += sum over t of left(i, t) * right(t)[:columns], for a (rows, columns, depth) shape."""
    rows, columns, depth = shape
    signature = ir.FunctionType(_VECTOR, [_VECTOR] * 3)
    multiply_add = cgutils.get_or_insert_function(builder.module, signature, f"llvm.fmuladd.v{SIMD_WIDTH}f32")

    def get_vector_addresses(row: Any, column: Any, count: int) -> list[Any]:
        starts = (builder.gep(row, [builder.add(column, _INDEX(SIMD_WIDTH * v))]) for v in range(count))
        return [builder.bitcast(start, _VECTOR.as_pointer()) for start in starts]

    def broadcast(address: Any) -> Any:
        lane = builder.insert_element(_VECTOR(ir.Undefined), builder.load(address), ir.IntType(32)(0))
        return builder.shuffle_vector(lane, lane, ir.VectorType(ir.IntType(32), SIMD_WIDTH)([0] * SIMD_WIDTH))

    def emit_tile(first_row: Any, column: Any, vectors: int, height: int) -> None:
        # A tile past the end repeats the last row: it stores the same sums again, and needs no code of its own.
        last = builder.sub(rows, _INDEX(1))
        unclamped_rows = [builder.add(first_row, _INDEX(r)) for r in range(height)]
        tile_rows = [builder.select(builder.icmp_signed("<", row, last), row, last) for row in unclamped_rows]
        addresses = [get_vector_addresses(result(row), column, vectors) for row in tile_rows]
        sums = [
            [cgutils.alloca_once_value(builder, builder.load(address, align=4)) for address in row] for row in addresses
        ]
        with cgutils.for_range(builder, depth) as loop:
            factors = [
                builder.load(address, align=4) for address in get_vector_addresses(right(loop.index), column, vectors)
            ]
            for row, row_sums in zip(tile_rows, sums, strict=True):
                scalar = broadcast(left(row, loop.index))
                for factor, total in zip(factors, row_sums, strict=True):
                    builder.store(builder.call(multiply_add, [scalar, factor, builder.load(total)]), total)
            # An empty barrier. Without it LLVM interleaves two passes of this loop, and the tile spills to memory.
            builder.asm(ir.FunctionType(ir.VoidType(), []), "", "", [], side_effect=True)
        for row_sums, row_addresses in zip(sums, addresses, strict=True):
            for total, address in zip(row_sums, row_addresses, strict=True):
                builder.store(builder.load(total), address, align=4)

    start = _INDEX(0)
    for vectors, height in _TILES:
        width = _INDEX(vectors * SIMD_WIDTH)
        stop = builder.sub(columns, builder.srem(builder.sub(columns, start), width))
        with (
            cgutils.for_range_slice(builder, start, stop, width) as (column, _),
            cgutils.for_range_slice(builder, _INDEX(0), rows, _INDEX(height)) as (first_row, _),
        ):
            emit_tile(first_row, column, vectors, height)
        start = stop


def _create_pair_product(is_weight_gradient: bool) -> Any:
    """Return an intrinsic for one offset's pairs.

    It computes y[outputs] += x[inputs] @ weight, or else weight += x[inputs].T @ y[outputs].
    """

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        arrays = [context.make_array(t)(context, builder, a) for t, a in zip(signature.args, arguments, strict=True)]
        x, inputs, weight, y, outputs = arrays
        in_channels, out_channels = cgutils.unpack_tuple(builder, weight.shape)

        def get_row(matrix: Any, width: Any, index: Any, row_indices: Any = None) -> Any:
            if row_indices is not None:
                index = builder.sext(builder.load(builder.gep(row_indices.data, [index])), _INDEX)
            return builder.gep(matrix.data, [builder.mul(index, width)])

        def get_input_address(pair: Any, channel: Any) -> Any:
            return builder.gep(get_row(x, in_channels, pair, inputs), [channel])

        def get_output_row(pair: Any) -> Any:
            return get_row(y, out_channels, pair, outputs)

        def get_weight_row(channel: Any) -> Any:
            return get_row(weight, out_channels, channel)

        if is_weight_gradient:
            shape = (in_channels, out_channels, inputs.nitems)
            _emit_product(
                builder, shape, lambda channel, pair: get_input_address(pair, channel), get_output_row, get_weight_row
            )
        else:
            _emit_product(
                builder, (inputs.nitems, out_channels, in_channels), get_input_address, get_weight_row, get_output_row
            )

    def define(_context: Any, x: Any, inputs: Any, weight: Any, y: Any, outputs: Any) -> Any:
        return types.void(x, inputs, weight, y, outputs), emit

    return intrinsic(define)


_add_to_outputs = _create_pair_product(is_weight_gradient=False)
_add_to_weight = _create_pair_product(is_weight_gradient=True)
_PAIRS_PER_PASS = 96
"""The weight gradient reads its pairs many times, so they must fit in the L1 cache."""


@element_kernel(1)
def convolve_blocks(
    block: int, x: Array, weight: Array, scale: Array, bias: Array, residual: Array, relu: int, pairs: Array,
    block_offsets: Array, y: Array,
) -> None:  # fmt: skip
    """Fill one block of rows of `y`, whose width is a multiple of SIMD_WIDTH. `residual` may have no rows."""
    block_count, width = len(block_offsets) - 1, y.shape[1]
    start, stop = block * len(y) // block_count, (block + 1) * len(y) // block_count
    for row in range(start, stop):
        for channel in range(width):
            y[row, channel] = 0.0
    for offset in range(len(weight)):
        first, last = block_offsets[block, offset], block_offsets[block + 1, offset]
        inputs = pairs.inputs[pairs.input_starts[offset] + first : pairs.input_starts[offset] + last]
        _add_to_outputs(x, inputs, weight[offset], y, pairs.outputs[pairs.output_starts[offset] + first :])
    floor = 0.0 if relu else _MINUS_INFINITY
    for row in range(start, stop):
        for channel in range(width):
            value = y[row, channel] * scale[channel] + bias[channel]
            if len(residual):
                value += residual[row, channel]
            y[row, channel] = floor if value < floor else value


@element_kernel(1)
def accumulate_weight_gradient(
    part: int, x: Array, y_gradient: Array, pairs: Array, block_offsets: Array, partial_sums: Array
) -> None:
    """Add every `len(partial_sums)`-th block's gradient to `partial_sums[part]`, which has the weight's shape."""
    for block in range(part, len(block_offsets) - 1, len(partial_sums)):
        for offset in range(partial_sums.shape[1]):
            stop = block_offsets[block + 1, offset]
            for first in range(block_offsets[block, offset], stop, _PAIRS_PER_PASS):
                start = pairs.input_starts[offset]
                inputs = pairs.inputs[start + first : start + min(first + _PAIRS_PER_PASS, stop)]
                outputs = pairs.outputs[pairs.output_starts[offset] + first :]
                _add_to_weight(x, inputs, partial_sums[part, offset], y_gradient, outputs)
