"""The CPU implementations of the kernel language's intrinsics."""

from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.errors import TypingError
from numba.extending import intrinsic

from mink_core.kernels import language


def define_local_array(_context: Any, size: Any, dtype: Any) -> Any:
    """Type and emit `local_array` as a stack allocation. The CUDA target uses this too."""
    if not isinstance(size, types.IntegerLiteral):
        raise TypingError("size must be a compile-time constant.")  # Numba then retries with literal types.
    array_type = types.Array(dtype.instance_type, 1, "C")

    def emit(context: Any, builder: Any, _signature: Any, _arguments: Any) -> Any:
        array, item_type = context.make_array(array_type)(context, builder), context.get_data_type(array_type.dtype)
        with builder.goto_entry_block():
            storage = builder.alloca(ir.ArrayType(item_type, size.literal_value))
        shape, item_size = [cgutils.intp_t(size.literal_value)], cgutils.intp_t(context.get_abi_sizeof(item_type))
        data = builder.bitcast(storage, item_type.as_pointer())
        context.populate_array(array, data=data, shape=shape, strides=[item_size], itemsize=item_size, meminfo=None)
        return array._getvalue()

    return array_type(size, dtype), emit


def _create_update(emit_update: Callable[[Any, Any, Any, bool], Any]) -> Any:
    """Return an intrinsic `(array, index, value)` from `emit_update(builder, address, value, is_float)`."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        array = context.make_array(signature.args[0])(context, builder, arguments[0])
        address = builder.gep(array.data, [arguments[1]])
        return emit_update(builder, address, arguments[2], isinstance(signature.return_type, types.Float))

    return intrinsic(lambda _context, array, index, value: (array.dtype(array, types.int64, array.dtype), emit))


def _emit_plain_add(builder: Any, address: Any, value: Any, is_float: bool) -> Any:
    previous = builder.load(address)
    builder.store((builder.fadd if is_float else builder.add)(previous, value), address)
    return previous


def _create_atomic(operation: str) -> Any:
    return _create_update(
        lambda builder, address, value, is_float: builder.atomic_rmw(
            f"f{operation}" if is_float else operation, address, value, "monotonic"
        )
    )


atomic_add = _create_atomic("add")

INTRINSICS = {
    language.local_array: intrinsic(define_local_array),
    language.atomic_add: atomic_add,
    language.atomic_min: _create_atomic("min"),
    language.accumulate: _create_update(_emit_plain_add),
}


def _define_range_call(_context: Any, address: Any, start: Any, stop: Any, words: Any) -> Any:
    """Call the C function `void(start, stop, words)` at `address`."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        data = context.make_array(signature.args[3])(context, builder, arguments[3]).data
        function_type = ir.FunctionType(ir.VoidType(), [ir.IntType(64), ir.IntType(64), data.type])
        builder.call(builder.inttoptr(arguments[0], function_type.as_pointer()), [*arguments[1:3], data])

    return types.void(types.int64, types.int64, types.int64, words), emit


call_range_function: Any = intrinsic(_define_range_call)
