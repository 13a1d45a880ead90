"""A vector of 16 float32 lanes for Numba kernels.

Numba vectorizes innermost loops only, through memory. A search that keeps several running sums for each
voxel needs them in registers, with voxels as lanes. LLVM maps this type to the widest registers that the
processor has. Vectors support ``+``, ``-``, ``*`` and ``/``; products and sums fuse where they can.
"""

import operator
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, models, overload, register_model

LANES = 16
_IR = ir.VectorType(ir.FloatType(), LANES)


class _Vector(types.Type):
    def __init__(self) -> None:
        super().__init__(name=f"float32x{LANES}")


_vector = _Vector()


@register_model(_Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, numba_type: Any) -> None:
        super().__init__(manager, numba_type, _IR)


def _row(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    """The address of a row of a C-contiguous float32 array of shape (rows, LANES)."""
    array = context.make_array(signature.args[0])(context, builder, arguments[0])
    return builder.gep(builder.bitcast(array.data, _IR.as_pointer()), [arguments[1]])


@intrinsic
def load(_: Any, array: Any, row: Any) -> Any:
    """``array[row]`` as a vector."""
    return _vector(array, types.intp), lambda c, b, s, a: b.load(_row(c, b, s, a), align=4)


@intrinsic
def store(_: Any, array: Any, row: Any, value: Any) -> Any:
    """``array[row] = value``."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        builder.store(arguments[2], _row(context, builder, signature, arguments), align=4)

    return types.void(array, types.intp, _vector), generate


@intrinsic
def splat(_: Any, value: Any) -> Any:
    """A number in every lane."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        first = builder.insert_element(ir.Constant(_IR, ir.Undefined), arguments[0], cgutils.int32_t(0))
        return builder.shuffle_vector(first, first, ir.Constant(ir.VectorType(cgutils.int32_t, LANES), None))

    return _vector(types.float32), generate


@intrinsic
def if_greater(_: Any, left: Any, right: Any, then: Any, otherwise: Any) -> Any:
    """Lane by lane, ``then if left > right else otherwise``."""
    return _vector(*[_vector] * 4), lambda c, b, s, a: b.select(b.fcmp_ordered(">", a[0], a[1]), a[2], a[3])


def _define(symbol: Any, instruction: str) -> None:
    @intrinsic
    def apply(_: Any, left: Any, right: Any) -> Any:
        return _vector(_vector, _vector), lambda c, b, s, a: getattr(b, instruction)(*a, flags=["contract"])

    def choose(left, right):  # type: ignore[no-untyped-def]  # noqa: ANN001, ANN202  (Numba compares signatures)
        return (lambda left, right: apply(left, right)) if left == right == _vector else None

    overload(symbol)(choose)


_define(operator.add, "fadd")
_define(operator.sub, "fsub")
_define(operator.mul, "fmul")
_define(operator.truediv, "fdiv")
