"""The CPU target.

Each kernel becomes a C function over a range of elements, which reads its arguments from one packed buffer. A single
`prange` loop distributes ranges of any kernel, because a `prange` for each kernel takes several times as long to
compile.
"""

import ctypes
import os
import struct
import sys
import threading
from collections.abc import Callable
from functools import cache, partial
from itertools import count
from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba import prange, types
from numba.core.caching import NullCache
from numba.extending import intrinsic

from mink_core.jit import compile_cached
from mink_core.kernels.calling_convention import (
    PackedArguments,
    TypeKey,
    bind_entry_point,
    emit_arguments,
    get_numba_type,
)
from mink_core.kernels.cpu_intrinsics import INTRINSICS, atomic_add, call_range_function
from mink_core.kernels.language import bind_to_target
from mink_core.kernels.precompile import report_cache_miss

_OPTIONS: dict[str, Any] = {"fastmath": {"reassoc", "contract", "nsz"}, "error_model": "numpy", "_nrt": False}
_INLINE_OPTIONS: dict[str, Any] = {"forceinline": True, "no_cpython_wrapper": True, "no_cfunc_wrapper": True}
_CHUNKS_PER_THREAD = 16
_RANGE_SIGNATURE = types.void(types.int64, types.int64, types.CPointer(types.int64))
_RangeFunction = ctypes.CFUNCTYPE(None, ctypes.c_int64, ctypes.c_int64, ctypes.c_char_p)
_is_forked = False
_thread_state = threading.local()


def launch_kernel(function: Callable[..., None], element_count: int, min_chunk_size: int, arguments: Any) -> None:
    packed = PackedArguments(arguments)
    compiled, run_range = compile_kernel(function, packed.type_key)
    words = struct.pack(f"{len(packed.words)}q", *packed.words)
    thread_count = min(_get_thread_count(), element_count // min_chunk_size)
    if thread_count <= 1:
        run_range(0, element_count, words)
        return
    chunk_size = max(min_chunk_size, element_count // (_CHUNKS_PER_THREAD * thread_count))
    _get_parallel_loop()(compiled.address, np.frombuffer(words, np.int64), element_count, chunk_size, thread_count)


def _get_thread_count() -> int:
    """Return torch's thread count; 1 in a program without torch, and in a forked child."""
    return 1 if _is_forked or "torch" not in sys.modules else sys.modules["torch"].get_num_threads()


def _use_one_thread_after_fork() -> None:
    """GNU OpenMP's threads do not survive a fork, and the child's next parallel region would wait for them forever."""
    global _is_forked
    if "torch" in sys.modules:
        _is_forked = True
        sys.modules["torch"].set_num_threads(1)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_use_one_thread_after_fork)


@cache
def _compile_function(function: Callable[..., Any]) -> Any:
    bound = bind_to_target(function, INTRINSICS, _compile_function)
    return numba.njit(bound, **_OPTIONS, **_INLINE_OPTIONS)


def _run_range(start: int, stop: int, words: Any) -> None:
    """The template of a kernel's C function. `bind_entry_point` binds its two free names."""
    arguments = unpack_arguments(words)  # type: ignore[name-defined]  # noqa: F821
    for index in range(start, stop):
        run_element(index, *arguments)  # type: ignore[name-defined]  # noqa: F821


@cache
def compile_kernel(function: Callable[..., None], type_key: TypeKey) -> tuple[Any, Any]:
    """Return the compiled C function, and its ctypes wrapper."""
    argument_type = get_numba_type(type_key)

    def emit(context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        words = (builder.load(builder.gep(arguments[0], [ir.IntType(64)(index)])) for index in count())
        return emit_arguments(context, builder, argument_type, words)

    unpack = intrinsic(lambda _context, words: (argument_type(words), emit))
    entry_point = bind_entry_point(_run_range, function, argument_type, unpack, _compile_function(function))
    compiled = compile_cached(partial(numba.cfunc, _RANGE_SIGNATURE), entry_point, **_OPTIONS)
    if not compiled.cache_hits:
        is_cached = not isinstance(compiled._cache, NullCache)
        report_cache_miss(idle_core_count=_get_thread_count() - 1 if is_cached else 0)
    return compiled, _RangeFunction(compiled.address)


def _run_chunks(address: int, words: np.ndarray, element_count: int, chunk_size: int, thread_count: int) -> None:
    """Let each thread take the next chunk until none is left, since elements differ greatly in cost."""
    next_start = np.zeros(1, np.int64)
    for _ in prange(thread_count):
        start = atomic_add(next_start, 0, chunk_size)
        while start < element_count:
            call_range_function(address, start, min(start + chunk_size, element_count), words)
            start = atomic_add(next_start, 0, chunk_size)


@cache
def _compile_parallel_loop() -> Any:
    passes = dict.fromkeys(("comprehension", "reduction", "inplace_binop", "setitem", "numpy", "stencil"), False)
    return compile_cached(numba.njit, _run_chunks, parallel=passes, nogil=True)


def _get_parallel_loop() -> Any:
    """Return the compiled `_run_chunks`, with this thread's Numba pool set to torch's size."""
    torch = sys.modules["torch"]
    if getattr(_thread_state, "pool_size", None) != (thread_count := torch.get_num_threads()):
        numba.set_num_threads(min(thread_count, numba.config.NUMBA_NUM_THREADS))  # type: ignore[attr-defined]
        torch.set_num_threads(thread_count)  # The two share OpenMP, and Numba resets it when it starts.
        _thread_state.pool_size = thread_count
    return _compile_parallel_loop()
