"""Let a kernel ask for memory before it needs it, which Numba has no function for."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic

_READ, _KEEP_CLOSE, _DATA = 0, 3, 1


def _prefetch(_: Any, array: Any, index: Any) -> Any:
    """Start to bring an element of a contiguous array, by its flat index, into the cache.

    It is only a hint to the processor, so an index beyond the array does no harm.
    """

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        start = context.make_array(signature.args[0])(context, builder, arguments[0]).data
        address = builder.bitcast(builder.gep(start, [arguments[1]]), context.get_value_type(types.voidptr))
        values = [address, *map(ir.IntType(32), (_READ, _KEEP_CLOSE, _DATA))]
        kind = ir.FunctionType(ir.VoidType(), [value.type for value in values])
        builder.call(builder.module.declare_intrinsic("llvm.prefetch", [address.type], kind), values)

    return types.void(array, types.intp), generate


prefetch: Any = intrinsic(_prefetch)
