"""How both targets pass arguments: as 64-bit words, from which compiled code rebuilds arrays, scalars and tuples.

Packing a tensor's address and shape takes about a microsecond, a tenth of what Numba's own argument handling takes,
and no unboxing code has to be compiled.
"""

import hashlib
import inspect
import struct
from collections.abc import Callable, Iterator
from functools import cache
from pathlib import Path
from types import FunctionType
from typing import Any, cast

import numba
import numpy as np
from llvmlite import ir
from numba import types

from mink_core.kernels.language import get_referenced_globals, is_device_function

TypeKey = tuple[Any, ...]
"""A hashable description of a tuple: its class, then for each member a scalar class, (dtype, ndim) or a TypeKey."""


class PackedArguments:
    def __init__(self, arguments: tuple[Any, ...]) -> None:
        self.words: list[int] = []
        self._contiguous_copies: list[Any] = []  # They must outlive the launch.
        self.type_key = self._pack_arguments(arguments)

    def _pack_arguments(self, arguments: tuple[Any, ...]) -> TypeKey:
        words = self.words
        key: list[Any] = [type(arguments)]
        for argument in arguments:
            if hasattr(argument, "data_ptr"):
                if not argument.is_contiguous():
                    self._contiguous_copies.append(argument := argument.contiguous())
                words += argument.data_ptr(), *argument.shape
                key.append((argument.dtype, argument.ndim))
            elif isinstance(argument, tuple):
                key.append(self._pack_arguments(argument))
            elif isinstance(argument, float):
                words += struct.unpack("=i", struct.pack("=f", argument))
                key.append(float)
            elif isinstance(argument, np.ndarray):
                self._contiguous_copies.append(argument := np.ascontiguousarray(argument))
                words += argument.ctypes.data, *argument.shape
                key.append((argument.dtype, argument.ndim))
            else:
                words.append(int(argument))
                key.append(int)
        return tuple(key)


def get_numba_type(key: Any) -> Any:
    if key in (int, float):
        return types.int64 if key is int else types.float32
    if isinstance(key[0], type):
        return types.BaseTuple.from_types([get_numba_type(member) for member in key[1:]], key[0])
    return types.Array(numba.from_dtype(np.dtype(str(key[0]).removeprefix("torch."))), key[1], "C")


def emit_arguments(context: Any, builder: Any, value_type: Any, words: Iterator[Any]) -> Any:
    """Emit the LLVM instructions that build a value of `value_type` from the next `words`."""
    if isinstance(value_type, types.BaseTuple):
        members = [emit_arguments(context, builder, member_type, words) for member_type in cast(Any, value_type)]
        return context.make_tuple(builder, value_type, members)
    if value_type == types.float32:
        return builder.bitcast(builder.trunc(next(words), ir.IntType(32)), ir.FloatType())
    if value_type == types.int64:
        return next(words)
    item_type = context.get_data_type(value_type.dtype)
    data = builder.inttoptr(next(words), item_type.as_pointer())
    shape = [next(words) for _ in range(value_type.ndim)]
    strides = [ir.IntType(64)(context.get_abi_sizeof(item_type))]
    for size in shape[:0:-1]:
        strides.insert(0, builder.mul(strides[0], size))
    array = context.make_array(value_type)(context, builder)
    context.populate_array(array, data=data, shape=shape, strides=strides, itemsize=strides[-1], meminfo=None)
    return array._getvalue()


def bind_entry_point(
    template: Callable[..., None], function: Callable[..., None], argument_type: Any, unpack: Any, run_element: Any
) -> FunctionType:
    """Return `template` with its names `unpack_arguments` and `run_element` bound for the kernel `function`.

    Numba names a cache file after the function, and by itself notices changes to the template's file only. So the
    name includes a hash of everything else that the machine code depends on.
    """
    namespace = template.__globals__ | {"unpack_arguments": unpack, "run_element": run_element}
    entry_point = FunctionType(template.__code__, namespace)
    dependencies = [template.__name__, str(argument_type), *_iterate_dependencies(function)]
    dependencies += map(_hash_file, sorted(Path(__file__).parent.glob("*.py")))
    entry_point.__qualname__ = f"{function.__name__}_{hashlib.sha256(repr(dependencies).encode()).hexdigest()[:16]}"
    return entry_point


def _iterate_dependencies(function: Callable[..., Any]) -> Iterator[Any]:
    yield _hash_file(Path(inspect.getfile(function)))
    for value in get_referenced_globals(function).values():
        if is_device_function(value):
            yield from _iterate_dependencies(value)
        elif isinstance(value, int | float | tuple):
            yield value


@cache
def _hash_file(path: Path) -> str:
    return hashlib.sha256(path.read_bytes()).hexdigest()
