"""Element kernels: each is written once, and compiled for the CPU and for CUDA.

A kernel is a plain function of an element index, arrays and scalars. It allocates nothing and returns nothing:

    @element_kernel()
    def _scale_values(index: int, values: Array, factor: float, scaled: Array) -> None:
        scaled[index] = factor * values[index]

    _scale_values(len(values), values, 2.0, scaled=scaled)

Arrays that the kernel writes are passed by keyword, after the others. Python floats, whether arguments, literals or
module constants, become float32.
"""

from mink_core.kernels.language import (
    Array,
    accumulate,
    atomic_add,
    atomic_min,
    device_function,
    float32,
    float64,
    int32,
    int64,
    local_array,
    uint64,
)
from mink_core.kernels.launch import element_kernel, get_lane_count, is_cuda_target_available

__all__ = [
    "Array",
    "accumulate",
    "atomic_add",
    "atomic_min",
    "device_function",
    "element_kernel",
    "float32",
    "float64",
    "get_lane_count",
    "int32",
    "int64",
    "is_cuda_target_available",
    "local_array",
    "uint64",
]
