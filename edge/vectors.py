"""Vectors of 128 bytes for Numba kernels: four AVX2 registers, or eight of NEON.

They are LLVM's own vector types, so one source compiles for any processor. Only `lookup` names instructions.
Nothing here checks an index.
"""

import math
import operator
from collections.abc import Callable
from functools import partial
from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, models, overload, register_model

from edge import compiling  # noqa: F401

BYTES = 128

_STEP = {"_nrt": False, "error_model": "numpy", "no_cpython_wrapper": True, "no_cfunc_wrapper": True}
#: A step of a kernel. It may not allocate, and in return its arrays need no reference counting.
step = numba.njit(**_STEP)
#: A step that is always copied into its caller, where its vectors stay in registers.
inline_step = numba.njit(**_STEP, forceinline=True)


def _aligned(make: Callable, dtype: type, *shape: int) -> np.ndarray:
    """An array that starts on a cache line, so that no vector straddles two."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    raw = make(size + 64, np.uint8)
    return raw[-raw.ctypes.data % 64 :][:size].view(dtype).reshape(shape)


aligned_empty, aligned_zeros = partial(_aligned, np.empty), partial(_aligned, np.zeros)


class Vector(types.Type):
    def __init__(self, lane: types.Integer) -> None:
        self.lane = lane
        self.llvm = ir.VectorType(ir.IntType(lane.bitwidth), BYTES * 8 // lane.bitwidth)
        super().__init__(f"Vector({lane})")


@register_model(Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector: Vector) -> None:
        super().__init__(manager, vector, vector.llvm)


def address(context: Any, builder: Any, signature: Any, args: Any, of: ir.Type) -> ir.Value:
    """The address of element `args[1]` of the flat array `args[0]`."""
    data = context.make_array(signature.args[0])(context, builder, args[0]).data
    return builder.bitcast(builder.gep(data, [args[1]]), of.as_pointer())


def call(builder: Any, name: str, result: ir.Type, *args: ir.Value) -> ir.Value:
    kind = ir.FunctionType(result, [arg.type for arg in args])
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), args)


def pick(builder: Any, a: ir.Value, b: ir.Value, lanes: Any) -> ir.Value:
    return builder.shuffle_vector(a, b, ir.Constant(ir.VectorType(ir.IntType(32), len(lanes)), list(lanes)))


@intrinsic
def flat(typing: Any, array: Any) -> Any:
    """An array's elements, to index with no test for a negative index."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> ir.Value:
        return context.make_array(array)(context, builder, args[0]).data

    return types.CPointer(array.dtype)(array), emit


@intrinsic
def prefetch(typing: Any, array: Any, index: Any) -> Any:
    """Start fetching an element into the cache. Any index is safe."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        wanted = address(context, builder, signature, args, ir.IntType(8))
        call(builder, "llvm.prefetch.p0", ir.VoidType(), wanted, *map(ir.IntType(32), (0, 3, 1)))

    return types.void(array, types.intp), emit


@intrinsic
def load(typing: Any, array: Any, index: Any) -> Any:
    """The vector that starts at an element."""
    vector = Vector(array.dtype)

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> ir.Value:
        return builder.load(address(context, builder, signature, args, vector.llvm), align=1)

    return vector(array, types.intp), emit


@intrinsic
def store(typing: Any, array: Any, index: Any, vector: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        builder.store(args[2], address(context, builder, signature, args, vector.llvm), align=1)

    return types.void(array, types.intp, vector), emit


@intrinsic
def any_set(typing: Any, vector: Any) -> Any:
    """Whether any bit of a vector is set."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> ir.Value:
        lane, name = vector.llvm.element, f"v{vector.llvm.count}i{vector.lane.bitwidth}"
        return builder.icmp_unsigned(
            "!=", call(builder, f"llvm.vector.reduce.or.{name}", lane, args[0]), lane(0)
        )

    return types.boolean(vector), emit


@intrinsic
def lookup(typing: Any, array: Any, index: Any, choices: Any) -> Any:
    """For each byte of `choices` (0 to 15), that one of the 16 bytes at `array[index]`, two to a lane."""
    result, byte = Vector(types.uint16), ir.IntType(8)

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> ir.Value:
        table = builder.load(address(context, builder, signature, args, ir.VectorType(byte, 16)), align=1)
        wanted = builder.bitcast(args[2], ir.VectorType(byte, BYTES))
        triple, _, features = context.codegen().magic_tuple()
        if "+avx2" in features.split(","):
            name, table = "llvm.x86.avx2.pshuf.b", pick(builder, table, table, range(32))
        elif triple.startswith(("aarch64", "arm64")):
            name = "llvm.aarch64.neon.tbl1.v16i8"
        else:
            found = wanted
            for i in map(ir.IntType(32), range(BYTES)):
                found = builder.insert_element(
                    found, builder.extract_element(table, builder.extract_element(wanted, i)), i
                )
            return builder.bitcast(found, result.llvm)
        width = table.type.count
        parts = [
            call(builder, name, table.type, table, pick(builder, wanted, wanted, range(i, i + width)))
            for i in range(0, BYTES, width)
        ]
        while len(parts) > 1:
            parts = [
                pick(builder, a, b, range(2 * a.type.count))
                for a, b in zip(parts[::2], parts[1::2], strict=True)
            ]
        return builder.bitcast(parts[0], result.llvm)

    return result(array, types.intp, choices), emit


@intrinsic
def bytes_apart(typing: Any, vector: Any) -> Any:
    """Sixteen 64-bit lanes as their 16 lowest bytes, then their 16 next bytes, and so on."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> ir.Value:
        given = builder.bitcast(args[0], ir.VectorType(ir.IntType(8), BYTES))
        return pick(builder, given, given, [8 * lane + byte for byte in range(8) for lane in range(16)])

    return Vector(types.uint8)(vector), emit


def _define(operation: Callable, instruction: str) -> None:
    """Make `vector OP vector` and `vector OP integer` work lane by lane."""

    @intrinsic
    def lanewise(typing: Any, a: Any, b: Any) -> Any:
        def emit(context: Any, builder: Any, signature: Any, args: Any) -> ir.Value:
            other = args[1]
            if not isinstance(b, Vector):
                lane = context.cast(builder, other, b, a.lane)
                other = builder.insert_element(a.llvm(None), lane, ir.IntType(32)(0))
                other = pick(builder, other, other, [0] * a.llvm.count)
            return getattr(builder, instruction)(args[0], other)

        return a(a, b), emit

    overload(operation)(lambda a, b: (lambda a, b: lanewise(a, b)) if isinstance(a, Vector) else None)


_define(operator.and_, "and_")
_define(operator.or_, "or_")
_define(operator.xor, "xor")
_define(operator.add, "add")
_define(operator.lshift, "shl")
_define(operator.rshift, "lshr")


@inline_step
def transposed(a: Any, b: Any, c: Any, d: Any, width: int) -> tuple[Any, Any, Any, Any]:
    """Four vectors as the rows of 4×4 matrices whose cells are `width` bits (1, 4 or 16), transposed."""
    (a, b), (c, d) = _exchanged(a, b, width), _exchanged(c, d, width)
    (a, c), (b, d) = _exchanged(a, c, 2 * width), _exchanged(b, d, 2 * width)
    return a, b, c, d


@inline_step
def _exchanged(a: Any, b: Any, width: int) -> tuple[Any, Any]:
    """`a` and `b`, with the odd cells of one exchanged for the even cells of the other."""
    even = numba.uint64(2**64 - 1) // numba.uint64((1 << width) + 1)
    differing = ((a >> width) ^ b) & even
    return a ^ differing << width, b ^ differing
