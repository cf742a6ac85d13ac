"""The CUDA target: one thread for each element, on torch's current stream."""

from collections.abc import Callable
from functools import cache
from itertools import count
from typing import Any

import torch
from numba import cuda as numba_cuda
from numba.cuda.core import config
from numba.cuda.extending import intrinsic

from mink_core.jit import compile_cached
from mink_core.kernels import language
from mink_core.kernels.calling_convention import (
    PackedArguments,
    TypeKey,
    bind_entry_point,
    emit_arguments,
    get_numba_type,
)
from mink_core.kernels.cpu_intrinsics import define_local_array

cuda: Any = numba_cuda  # Its annotations do not describe calls from device code.
_BLOCK_SIZE = 64

# Small grids are normal here, and Numba would warn about each.
config.CUDA_LOW_OCCUPANCY_WARNINGS = False


@cuda.jit(device=True)
def _atomic_add(array: Any, index: int, value: Any) -> Any:
    return cuda.atomic.add(array, index, value)


@cuda.jit(device=True)
def _atomic_min(array: Any, index: int, value: Any) -> Any:
    return cuda.atomic.min(array, index, value)


_INTRINSICS = {
    language.local_array: intrinsic(define_local_array),
    language.atomic_add: _atomic_add,
    language.atomic_min: _atomic_min,
    language.accumulate: _atomic_add,
}


@cache
def _compile_function(function: Callable[..., Any]) -> Any:
    return cuda.jit(language.bind_to_target(function, _INTRINSICS, _compile_function), device=True)


def _run_thread(element_count: int, words: Any) -> None:
    """The template of a CUDA kernel. `bind_entry_point` binds its two free names."""
    index = cuda.grid(1)
    if index < element_count:
        run_element(index, *unpack_arguments(words))  # type: ignore[name-defined]  # noqa: F821


def create_entry_point(function: Callable[..., None], type_key: TypeKey) -> Callable[[int, Any], None]:
    """Return the uncompiled CUDA kernel, whose parameters are the element count and a tuple of packed words."""
    argument_type = get_numba_type(type_key)

    def emit(context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        words = (builder.extract_value(arguments[0], index) for index in count())
        return emit_arguments(context, builder, argument_type, words)

    unpack = intrinsic(lambda _context, words: (argument_type(words), emit))
    return bind_entry_point(_run_thread, function, argument_type, unpack, _compile_function(function))


@cache
def _compile_kernel(function: Callable[..., None], type_key: TypeKey) -> Any:
    return compile_cached(cuda.jit, create_entry_point(function, type_key))


@cache
def _wrap_stream(device_index: int, handle: int) -> Any:
    return cuda.external_stream(handle)


def launch_kernel(function: Callable[..., None], element_count: int, arguments: Any, device: torch.device) -> None:
    if device.index != torch.cuda.current_device():
        torch.cuda.set_device(device)
    packed = PackedArguments(arguments)
    stream = _wrap_stream(device.index, torch.cuda.current_stream(device).cuda_stream)
    kernel = _compile_kernel(function, packed.type_key)
    kernel[-(-element_count // _BLOCK_SIZE), _BLOCK_SIZE, stream](element_count, tuple(packed.words))
