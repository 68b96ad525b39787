"""Steps on `WIDTH` bytes at once, for compiled loops. Importing this loads numba.

None checks its bounds, so a buffer must be longer than its content.
"""

from functools import reduce
from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic

WIDTH = 32
_VECTOR, _INTEGER = ir.VectorType(ir.IntType(8), WIDTH), types.int64


def _vector_at(context: Any, builder: Any, call: Any, number: int = 0) -> Any:
    """The address that an array among the arguments, and the position after it, stand for."""
    signature, arguments = call
    array = context.make_array(signature.args[number])(context, builder, arguments[number])
    return builder.bitcast(builder.gep(array.data, [arguments[number + 1]]), _VECTOR.as_pointer())


def _copy(context: Any, builder: Any, *call: Any) -> None:
    source, target = (_vector_at(context, builder, call, number) for number in (0, 2))
    builder.store(builder.load(source, align=1), target, align=1)


def _stops(context: Any, builder: Any, *call: Any) -> Any:
    signs = builder.load(_vector_at(context, builder, call), align=1)
    tests = (
        builder.icmp_unsigned(relation, signs, ir.Constant(_VECTOR, [ord(sign)] * WIDTH))
        for relation, sign in (("==", '"'), ("==", "\\"), ("<", " "))
    )
    bits = builder.bitcast(reduce(builder.or_, tests), ir.IntType(WIDTH))
    return builder.zext(bits, ir.IntType(64))


def _prefetch(context: Any, builder: Any, *call: Any) -> None:
    place, number = _vector_at(context, builder, call), ir.IntType(32)
    kind = ir.FunctionType(ir.VoidType(), [place.type, number, number, number])
    # For reading, into every level of the cache, as data.
    options = number(0), number(3), number(1)
    builder.call(builder.module.declare_intrinsic("llvm.prefetch", fnty=kind), [place, *options])


def _zeros(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    return builder.cttz(arguments[0], ir.Constant(ir.IntType(1), 0))


copy: Any = intrinsic(
    lambda _, data, at, out, to: (types.none(data, _INTEGER, out, _INTEGER), _copy)
)
string_stops: Any = intrinsic(lambda _, data, at: (_INTEGER(data, _INTEGER), _stops))
"""A bit for each byte that is a quote, a backslash or a control code."""
prefetch: Any = intrinsic(lambda _, data, at: (types.none(data, _INTEGER), _prefetch))
"""Asks for bytes that will be needed soon, so that nothing waits for them then."""
trailing_zeros: Any = intrinsic(lambda _, bits: (_INTEGER(_INTEGER), _zeros))
