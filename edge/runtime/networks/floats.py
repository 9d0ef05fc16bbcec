"""Vectors of 16 float32 for Numba kernels: two AVX2 registers, or four of NEON.

They are LLVM's own vector type, so one source compiles for any processor. Nothing here checks an index.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

from edge.vectors import address, call, pick

LANES = 16
_LLVM = ir.VectorType(ir.FloatType(), LANES)


class _Floats(types.Type):
    pass


_FLOATS = _Floats("Floats")
register_model(_Floats)(lambda manager, kind: models.PrimitiveModel(manager, kind, _LLVM))


def _spread(builder: Any, number: ir.Value) -> ir.Value:
    first = builder.insert_element(_LLVM(None), number, ir.IntType(32)(0))
    return pick(builder, first, first, [0] * LANES)


@intrinsic
def load(typing: Any, array: Any, index: Any) -> Any:
    """The vector that starts at an element of an array, counted as if it were flat."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> ir.Value:
        return builder.load(address(context, builder, signature, args, _LLVM), align=4)

    return _FLOATS(array, types.intp), emit


@intrinsic
def store(typing: Any, array: Any, index: Any, vector: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        builder.store(args[2], address(context, builder, signature, args, _LLVM), align=4)

    return types.void(array, types.intp, _FLOATS), emit


@intrinsic
def filled(typing: Any, number: Any) -> Any:
    """A vector with this number in every lane."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> ir.Value:
        return _spread(builder, args[0])

    return _FLOATS(types.float32), emit


@intrinsic
def total(typing: Any, vector: Any) -> Any:
    """The sum of a vector's lanes."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> ir.Value:
        result = call(builder, f"llvm.vector.reduce.fadd.v{LANES}f32", _LLVM.element, _LLVM.element(0), *args)
        result.fastmath.add("reassoc")
        return result

    return types.float32(_FLOATS), emit


@intrinsic
def rectified(typing: Any, vector: Any, slope: Any) -> Any:
    """A vector with its negative lanes multiplied by `slope`. NaN stays NaN."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> ir.Value:
        return builder.select(builder.fcmp_ordered("<", args[0], _LLVM(None)), builder.fmul(*args), args[0])

    return _FLOATS(_FLOATS, _FLOATS), emit


def _define(operation: Callable, instruction: str) -> None:
    """Make `vector OP vector` and `number OP vector` work lane by lane. A product and a sum may fuse."""

    @type_callable(operation)
    def typing(context: Any) -> Callable:
        return lambda a, b: _FLOATS if b == _FLOATS else None

    @lower_builtin(operation, _Floats, _Floats)
    @lower_builtin(operation, types.Float, _Floats)
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> ir.Value:
        a, b = args
        if signature.args[0] != _FLOATS:
            a = _spread(builder, context.cast(builder, a, signature.args[0], types.float32))
        return getattr(builder, instruction)(a, b, flags=["contract"])


_define(operator.add, "fadd")
_define(operator.sub, "fsub")
_define(operator.mul, "fmul")
