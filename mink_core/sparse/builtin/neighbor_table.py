"""The backend for CUDA, for padded mode and for dtypes other than float32: a dense table of input rows."""

import os
import shutil
import sysconfig
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache, cached_property
from importlib.util import find_spec
from pathlib import Path

import torch
from torch import Tensor
from torch.nn.functional import pad

from mink_core.kernels import Array, element_kernel
from mink_core.ops.sorting import PADDING_KEY
from mink_core.ops.voxel_keys import find_lower_bound
from mink_core.sparse.builtin.kernel_map import KernelMap, get_column_offset
from mink_core.sparse.coordinate_map import Affine, Epilogue

_MAX_GATHERED_VALUES = 1 << 26


@dataclass(eq=False)
class NeighborTable(KernelMap):
    input_keys: Tensor
    output_keys: Tensor
    size: int
    stride: int
    is_transposed: bool = False

    def __post_init__(self) -> None:
        self.input_count = len(self.input_keys)

    @cached_property
    def table(self) -> Tensor:
        """(offsets, outputs) int32: the input row, or -1."""
        table = self.input_keys.new_full((self.size**3, len(self.output_keys)), -1, dtype=torch.int32)
        keys = self.input_keys, self.output_keys
        _fill_table(self.size**2 * table.shape[1], *keys, self.size, self.stride, self.is_transposed, table=table)
        return table

    @cached_property
    def transposed(self) -> "NeighborTable":
        return NeighborTable(self.output_keys, self.input_keys, self.size, self.stride, not self.is_transposed)

    def multiply(self, features: Tensor, weight: Tensor, affine: Affine | None, epilogue: Epilogue) -> Tensor:
        if _can_use_triton(features):
            from mink_core.sparse.builtin.triton_gemm import convolve_implicit_gemm

            return convolve_implicit_gemm(features, weight, self.table, affine, epilogue)
        output = torch.cat([gathered @ weight.flatten(0, 1) for _, gathered in self._gather_neighbors(features)])
        return epilogue(affine(output) if affine else output)

    def compute_weight_gradient(self, features: Tensor, output_gradient: Tensor) -> Tensor:
        if _can_use_triton(features):
            from mink_core.sparse.builtin.triton_gemm import compute_weight_gradient

            return compute_weight_gradient(features, output_gradient, self.table)
        parts = [gathered.T @ output_gradient[rows] for rows, gathered in self._gather_neighbors(features)]
        return torch.stack(parts).sum(0).unflatten(0, (len(self.table), features.shape[1]))

    def _gather_neighbors(self, features: Tensor) -> Iterator[tuple[slice, Tensor]]:
        """Yield runs of output rows with their neighbors' features side by side, and zeros for the missing."""
        table, padded = self.table.T + 1, pad(features, (0, 0, 1, 0))
        step = max(1, _MAX_GATHERED_VALUES // (table.shape[1] * features.shape[1]))
        for start in range(0, len(table), step):
            rows = slice(start, start + step)
            yield rows, padded.index_select(0, table[rows].flatten()).view(len(table[rows]), -1)


def _can_use_triton(features: Tensor) -> bool:
    if not features.is_cuda or features.dtype == torch.float64:
        return False
    lacks_bfloat16 = features.dtype == torch.bfloat16 and torch.cuda.get_device_capability(features.device)[0] < 8
    return not lacks_bfloat16 and _is_triton_usable()


@cache
def _is_triton_usable() -> bool:
    """Triton comes with torch's CUDA builds, but builds its launchers with a C compiler and Python's headers."""
    has_compiler = any(map(shutil.which, (os.environ.get("CC", "gcc"), "clang")))
    return find_spec("triton") is not None and has_compiler and Path(sysconfig.get_path("include"), "Python.h").exists()


@element_kernel(1024)
def _fill_table(
    index: int, input_keys: Array, output_keys: Array, size: int, stride: int, is_transposed: int, table: Array
) -> None:
    column, output = index // len(output_keys), index % len(output_keys)
    if output_keys[output] == PADDING_KEY:
        return
    column_offset, span = get_column_offset(column, size, stride), (size - 1) * stride
    lowest_key = output_keys[output] + (-column_offset - span if is_transposed else column_offset)
    row = find_lower_bound(input_keys, lowest_key)
    while row < len(input_keys) and input_keys[row] <= lowest_key + span:
        z = (input_keys[row] - lowest_key) // stride
        table[(size - 1 - z if is_transposed else z) * size * size + column, output] = row
        row += 1
