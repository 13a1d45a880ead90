"""A vector of 16 floating-point lanes for Numba kernels.

Numba vectorizes innermost loops only, through memory. A fit that keeps several running sums for each
voxel needs them in registers, with voxels as lanes. LLVM maps this type to the widest registers that the
processor has. Vectors of one precision support ``+``, ``-``, ``*`` and ``/``.

Numba's cache does not notice changes to this file: delete the ``__pycache__`` folders after editing it.
"""

import operator
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, models, overload, register_model

LANES = 16


class _Vector(types.Type):
    def __init__(self, dtype: Any) -> None:
        self.dtype = dtype
        super().__init__(name=f"{dtype}x{LANES}")


@register_model(_Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector: _Vector) -> None:
        super().__init__(manager, vector, ir.VectorType(manager[vector.dtype].get_value_type(), LANES))


def _address(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    kind, index_kind = signature.args[:2]
    index = [
        context.cast(builder, value, value_kind, types.intp)
        for value, value_kind in zip(cgutils.unpack_tuple(builder, arguments[1]), index_kind, strict=True)
    ]
    array = context.make_array(kind)(context, builder, arguments[0])
    first = cgutils.get_item_pointer(context, builder, kind, array, index)
    return builder.bitcast(first, context.get_value_type(_Vector(kind.dtype)).as_pointer())


@intrinsic
def load(_: Any, array: Any, index: Any) -> Any:
    """The 16 values of a C-contiguous array from the index tuple on. Bounds are not checked."""
    if array.layout != "C":
        return None
    return _Vector(array.dtype)(array, index), lambda c, b, s, a: b.load(_address(c, b, s, a), align=4)


@intrinsic
def store(_: Any, array: Any, index: Any, value: Any) -> Any:
    """The reverse of `load`."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        builder.store(arguments[2], _address(context, builder, signature, arguments), align=4)
        return context.get_dummy_value()

    return (types.void(array, index, _Vector(array.dtype)), generate) if array.layout == "C" else None


@intrinsic
def splat(_: Any, value: Any) -> Any:
    """A float32 or float64 number in every lane."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        blank = ir.Constant(context.get_value_type(signature.return_type), ir.Undefined)
        first = builder.insert_element(blank, arguments[0], cgutils.int32_t(0))
        return builder.shuffle_vector(first, blank, ir.Constant(ir.VectorType(cgutils.int32_t, LANES), None))

    return _Vector(value)(value), generate


@intrinsic
def single(_: Any, vector: Any) -> Any:
    """A float64 vector rounded to float32."""
    return _Vector(types.float32)(vector), lambda c, b, s, a: b.fptrunc(a[0], c.get_value_type(s.return_type))


@intrinsic
def root(_: Any, vector: Any) -> Any:
    """The square root of each lane."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        kind, name = arguments[0].type, f"llvm.sqrt.v{LANES}f{vector.dtype.bitwidth}"
        return builder.call(
            cgutils.get_or_insert_function(builder.module, ir.FunctionType(kind, [kind]), name), arguments
        )

    return vector(vector), generate


@intrinsic
def lane_sum(_: Any, vector: Any) -> Any:
    """The sum of the lanes, as a number."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        value, width = arguments[0], LANES
        while width := width // 2:
            kind = ir.VectorType(cgutils.int32_t, width)
            halves = [ir.Constant(kind, list(range(first, first + width))) for first in (0, width)]
            value = builder.fadd(*[builder.shuffle_vector(value, value, half) for half in halves])
        return builder.extract_element(value, cgutils.int32_t(0))

    return vector.dtype(vector), generate


@intrinsic
def if_greater(_: Any, left: Any, right: Any, then: Any, otherwise: Any) -> Any:
    """Lane by lane, ``then if left > right else otherwise``. A NaN is never greater."""
    return then(left, left, then, then), lambda c, b, s, a: b.select(b.fcmp_ordered(">", *a[:2]), *a[2:])


def _define(symbol: Any, instruction: str) -> None:
    @intrinsic
    def apply(_: Any, left: Any, right: Any) -> Any:
        return left(left, right), lambda c, b, s, a: getattr(b, instruction)(*a, flags=["contract"])

    # Numba compares this signature, annotations included, with that of the function that it returns.
    def choose(left, right):  # type: ignore[no-untyped-def]  # noqa: ANN001, ANN202
        return (lambda left, right: apply(left, right)) if isinstance(left, _Vector) and left == right else None

    overload(symbol)(choose)


_define(operator.add, "fadd")
_define(operator.sub, "fsub")
_define(operator.mul, "fmul")
_define(operator.truediv, "fdiv")
