"""A run of float32 values that Numba keeps in vector registers, with their arithmetic.

Left to itself, its compiler keeps a product's running sums in memory, at less than half the speed.
"""

import operator
from collections.abc import Callable
from typing import Any

import torch
from llvmlite import ir
from numba import float32, int64, types
from numba.core import cgutils
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable
from numpy import ndarray
from torch import Tensor

LANES = 32
_VECTOR = ir.VectorType(ir.FloatType(), LANES)


class _Lanes(types.Type):
    pass


_lanes = _Lanes("lanes")
register_model(_Lanes)(lambda manager, kind: models.PrimitiveModel(manager, kind, _VECTOR))


def empty(*shape: int) -> ndarray:
    """An array that starts on a cache line, as torch's do and NumPy's need not."""
    return torch.empty(shape, dtype=torch.float32, device="cpu").numpy()


def padded(x: Tensor) -> Tensor:
    """With zeros after its last axis, up to whole lanes."""
    return torch.nn.functional.pad(x, (0, -x.shape[-1] % LANES)).contiguous()


@intrinsic
def load(_: Any, array: Any, row: Any, start: Any) -> Any:
    """array[row, start : start + LANES], where each row is contiguous."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.load(_address(context, builder, array, *arguments), align=4)

    return _lanes(array, int64, int64), emit


@intrinsic
def store(_: Any, array: Any, row: Any, start: Any, values: Any) -> Any:
    """array[row, start : start + LANES] = values."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        builder.store(arguments[3], _address(context, builder, array, *arguments[:3]), align=4)

    return types.void(array, int64, int64, _lanes), emit


@intrinsic
def repeat(_: Any, number: Any) -> Any:
    """`number` in every lane."""
    return _lanes(float32), lambda context, builder, _, arguments: _repeat(builder, *arguments)


def _address(context: Any, builder: Any, kind: Any, array: Any, row: Any, start: Any) -> Any:
    parts = context.make_array(kind)(context, builder, array)
    offset = builder.mul(row, builder.extract_value(parts.strides, 0))
    first = builder.gep(builder.bitcast(parts.data, cgutils.voidptr_t), [offset])
    return builder.bitcast(
        builder.gep(builder.bitcast(first, parts.data.type), [start]), _VECTOR.as_pointer()
    )


def _repeat(builder: Any, number: Any) -> Any:
    first = builder.insert_element(_VECTOR(ir.Undefined), number, ir.IntType(32)(0))
    return builder.shuffle_vector(first, first, ir.VectorType(ir.IntType(32), LANES)(None))


def _define(function: Any, emit: Callable[[Any, Any, Any], Any]) -> None:
    """Teach Numba `function(a, b)`, where one is lanes and the other lanes or a number."""
    type_callable(function)(lambda _: lambda a, b: _lanes if _lanes in (a, b) else None)

    def lower(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        a, b = (
            value if kind == _lanes else _repeat(builder, context.cast(builder, value, kind, float32))
            for value, kind in zip(arguments, signature.args, strict=True)
        )
        return emit(builder, a, b)

    for kinds in ((_Lanes, _Lanes), (_Lanes, types.Float), (types.Float, _Lanes)):
        lower_builtin(function, *kinds)(lower)


_define(operator.add, lambda builder, a, b: builder.fadd(a, b, flags=["contract"]))
_define(operator.sub, lambda builder, a, b: builder.fsub(a, b, flags=["contract"]))
_define(operator.mul, lambda builder, a, b: builder.fmul(a, b, flags=["contract"]))
_define(operator.truediv, lambda builder, a, b: builder.fdiv(a, b))
_define(min, lambda builder, a, b: builder.select(builder.fcmp_ordered("<", a, b), a, b))
_define(max, lambda builder, a, b: builder.select(builder.fcmp_ordered(">", a, b), a, b))
