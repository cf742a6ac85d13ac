"""What a kernel may call. The Python bodies define the semantics, and each target substitutes its own."""

from collections.abc import Callable, Mapping
from types import FunctionType
from typing import Any, TypeVar

import numpy as np

Array = Any
"""A C-contiguous array inside a kernel; a tensor or a NumPy array at the launch."""

# Casts, which are also the dtypes of local arrays. Mixing an integer with a float32 gives float64 unless it is cast.
float32: Any = np.float32
float64: Any = np.float64
int32: Any = np.int32
int64: Any = np.int64
uint64: Any = np.uint64

FunctionT = TypeVar("FunctionT", bound=Callable[..., Any])

_DEVICE_FUNCTIONS: set[Callable[..., Any]] = set()


def device_function(function: FunctionT) -> FunctionT:
    """Mark `function` as callable from kernels. It is compiled into each kernel that calls it."""
    _DEVICE_FUNCTIONS.add(function)
    return function


def local_array(size: int, dtype: type) -> Array:
    """Return an uninitialized array that is private to the element. `size` must be a compile-time constant."""
    return np.empty(size, dtype)


def atomic_add(array: Array, index: int, value: Any) -> Any:
    """Add `value` to `array[index]` atomically, and return the previous value."""
    previous = array[index]
    array[index] = previous + value
    return previous


def atomic_min(array: Array, index: int, value: Any) -> Any:
    """Lower `array[index]` to `value` atomically, and return the previous value."""
    previous = array[index]
    array[index] = min(previous, value)
    return previous


def accumulate(array: Array, index: int, value: Any) -> Any:
    """Add `value` to `array[index]`, which only the lanes of one work item write (see `get_lane_count`).

    The addition is atomic on CUDA and plain on the CPU. Use integers, so that the order does not change the sum.
    """
    return atomic_add(array, index, value)


def get_referenced_globals(function: Callable[..., Any]) -> dict[str, Any]:
    return {name: function.__globals__[name] for name in function.__code__.co_names if name in function.__globals__}


def is_device_function(value: Any) -> bool:
    return isinstance(value, FunctionType) and value in _DEVICE_FUNCTIONS


def bind_to_target(
    function: Callable[..., Any], intrinsics: Mapping[Any, Any], compile_function: Callable[[Any], Any]
) -> FunctionType:
    """Return a copy of `function` with float32 constants, a target's `intrinsics` and compiled device functions."""

    def substitute(value: Any) -> Any:
        if type(value) is float:
            return np.float32(value)
        if type(value) is tuple:
            return tuple(map(substitute, value))
        if is_device_function(value):
            return compile_function(value)
        return intrinsics.get(value, value) if isinstance(value, FunctionType) else value

    namespace = {name: substitute(value) for name, value in get_referenced_globals(function).items()}
    code = function.__code__.replace(co_consts=substitute(function.__code__.co_consts))
    return FunctionType(code, namespace | {"__name__": function.__module__})
