"""A vector of eight floats for compiled code, which the processor works on all at once.

`+ - * /` and the functions here go element by element, and take a scalar for a vector of copies.
They are exact IEEE operations in a fixed order, so any processor gives the same result.
`copy_block`, `copy_bytes` and `prefetch` are three more instructions that numba lacks.
"""

import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir  # type: ignore[import-untyped]
from numba import types
from numba.core import cgutils
from numba.core.imputils import lower_constant
from numba.extending import (
    intrinsic,
    lower_builtin,
    models,
    register_model,
    type_callable,
    typeof_impl,
)

Vector = Any
WIDTH = 8
BLOCK_BYTES = 32

_DOUBLES = ir.VectorType(ir.DoubleType(), WIDTH)
_INDEX = ir.IntType(32)


class _VectorType(types.Type):  # type: ignore[misc]
    pass


_VECTOR = _VectorType("Vector")
register_model(_VectorType)(lambda manager, kind: models.PrimitiveModel(manager, kind, _DOUBLES))


class _Constant(np.ndarray):
    """Compiled code takes this array for a vector."""


def constant(values: Any) -> Vector:
    """Eight numbers that are a vector to compiled code, and an array to Python."""
    return np.array(values, np.float64).view(_Constant)


typeof_impl.register(_Constant)(lambda value, context: _VECTOR)
lower_constant(_VectorType)(lambda context, builder, kind, value: _DOUBLES(value.tolist()))


def _shuffle(builder: Any, vector: Any, order: list[int]) -> Any:
    return builder.shuffle_vector(vector, vector, ir.Constant(ir.VectorType(_INDEX, WIDTH), order))


def _as_vector(context: Any, builder: Any, value: Any, kind: Any) -> Any:
    if kind == _VECTOR:
        return value
    scalar = context.cast(builder, value, kind, types.float64)
    return _shuffle(builder, builder.insert_element(_DOUBLES(None), scalar, _INDEX(0)), [0] * WIDTH)


def _data(context: Any, builder: Any, array: Any, kind: Any) -> Any:
    return context.make_array(kind)(context, builder, array).data


def _as_vector_pointer(context: Any, builder: Any, address: Any, kind: Any) -> Any:
    return builder.bitcast(
        address, ir.VectorType(context.get_data_type(kind.dtype), WIDTH).as_pointer()
    )


def _row_address(context: Any, builder: Any, kinds: Any, arguments: Any) -> Any:
    """The address of array[index], where those are the first two arguments."""
    array = context.make_array(kinds[0])(context, builder, arguments[0])
    row = context.cast(builder, arguments[1], kinds[1], types.intp)
    return builder.gep(array.data, [builder.mul(row, row.type(WIDTH if kinds[0].ndim > 1 else 1))])


def _load(_: Any, kind: Any) -> Any:
    """The eight values of a contiguous array, or eight copies of a scalar."""

    def build(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
        if not isinstance(kind, types.Array):
            return _as_vector(context, builder, arguments[0], kind)
        address = _data(context, builder, arguments[0], kind)
        vector = builder.load(_as_vector_pointer(context, builder, address, kind), align=1)
        widen = builder.sitofp if kind.dtype == types.int8 else builder.fpext
        return widen(vector, _DOUBLES)

    return _VECTOR(kind), build


def _store(_: Any, kind: Any, index: Any, value: Any) -> Any:
    """Set array[index], which is eight contiguous values, or else a scalar that takes the first."""

    def build(context: Any, builder: Any, _: Any, arguments: Any) -> None:
        vector = _as_vector(context, builder, arguments[2], value)
        narrow = builder.fptosi if kind.dtype == types.int8 else builder.fptrunc
        vector = narrow(vector, ir.VectorType(context.get_data_type(kind.dtype), WIDTH))
        address = _row_address(context, builder, (kind, index), arguments)
        if kind.ndim == 1:
            builder.store(builder.extract_element(vector, _INDEX(0)), address)
        else:
            builder.store(vector, _as_vector_pointer(context, builder, address, kind), align=1)

    return types.none(kind, index, value), build


def _copy_block(_: Any, target: Any, at: Any, source: Any, start: Any) -> Any:
    """Copy BLOCK_BYTES bytes from source[start:] to target[at:] in one move."""
    kinds = (target, at, source, start)

    def build(context: Any, builder: Any, _: Any, arguments: Any) -> None:
        block = ir.VectorType(ir.IntType(8), BLOCK_BYTES).as_pointer()
        target, source = (
            builder.bitcast(place, block) for place in _places(context, builder, arguments, kinds)
        )
        builder.store(builder.load(source, align=1), target, align=1)

    return types.none(*kinds), build


def _copy_bytes(_: Any, target: Any, at: Any, source: Any, start: Any, size: Any) -> Any:
    """Copy `size` bytes from source[start:] to target[at:], with memcpy."""
    kinds = (target, at, source, start, size)

    def build(context: Any, builder: Any, _: Any, arguments: Any) -> None:
        cgutils.raw_memcpy(builder, *_places(context, builder, arguments, kinds), arguments[4], 1)

    return types.none(*kinds), build


def _places(context: Any, builder: Any, arguments: Any, kinds: Any) -> list[Any]:
    """The addresses of target[at] and source[start]."""
    return [
        builder.gep(_data(context, builder, arguments[i], kinds[i]), [arguments[i + 1]])
        for i in (0, 2)
    ]


def _prefetch(_: Any, kind: Any, index: Any) -> Any:
    """Start to bring array[index] into the processor's cache, and do not wait for it."""

    def build(context: Any, builder: Any, _: Any, arguments: Any) -> None:
        array = context.make_array(kind)(context, builder, arguments[0])
        row = context.cast(builder, arguments[1], index, types.intp)
        offset = builder.mul(row, builder.extract_value(array.strides, 0))
        address = cgutils.pointer_add(builder, array.data, offset, cgutils.voidptr_t)
        signature = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, _INDEX, _INDEX, _INDEX])
        call = cgutils.get_or_insert_function(builder.module, signature, "llvm.prefetch.p0")
        builder.call(call, [address, _INDEX(0), _INDEX(3), _INDEX(1)])

    return types.none(kind, index), build


def _elementwise(instruction: Callable[[Any, Any, Any], Any]) -> Any:
    def typed(_: Any, left: Any, right: Any) -> Any:
        def build(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
            a = _as_vector(context, builder, arguments[0], left)
            return instruction(builder, a, _as_vector(context, builder, arguments[1], right))

        return _VECTOR(left, right), build

    return intrinsic(typed)


def _reduction(instruction: Callable[[Any, Any, Any], Any]) -> Any:
    def build(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
        vector = arguments[0]
        for half in (4, 2, 1):
            swapped = _shuffle(builder, vector, [i ^ half for i in range(WIDTH)])
            vector = instruction(builder, vector, swapped)
        return builder.extract_element(vector, _INDEX(0))

    return intrinsic(lambda _, vector: (types.float64(_VECTOR), build))


def _pick(test: str) -> Callable[[Any, Any, Any], Any]:
    return lambda builder, a, b: builder.select(builder.fcmp_ordered(test, a, b), a, b)


def _indicator(test: str) -> Callable[[Any, Any, Any], Any]:
    ones, zeros = _DOUBLES([1.0] * WIDTH), _DOUBLES(None)
    return lambda builder, a, b: builder.select(builder.fcmp_ordered(test, a, b), ones, zeros)


def _define(symbol: Any, instruction: Callable[[Any, Any, Any], Any]) -> None:
    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        pairs = zip(arguments, signature.args, strict=True)
        return instruction(builder, *(_as_vector(context, builder, *pair) for pair in pairs))

    type_callable(symbol)(lambda _: lambda a, b: _VECTOR if _VECTOR in (a, b) else None)
    for kinds in (_VECTOR, _VECTOR), (_VECTOR, types.Number), (types.Number, _VECTOR):
        lower_builtin(symbol, *kinds)(build)


load = intrinsic(_load)
store = intrinsic(_store)
copy_block = intrinsic(_copy_block)
copy_bytes = intrinsic(_copy_bytes)
prefetch = intrinsic(_prefetch)
minimum = _elementwise(_pick("<"))
maximum = _elementwise(_pick(">"))
above = _elementwise(_indicator(">"))
"""1 where a > b, else 0."""
equal = _elementwise(_indicator("=="))
"""1 where a = b, else 0."""
total = _reduction(ir.IRBuilder.fadd)
least = _reduction(_pick("<"))

_define(operator.add, ir.IRBuilder.fadd)
_define(operator.sub, ir.IRBuilder.fsub)
_define(operator.mul, ir.IRBuilder.fmul)
_define(operator.truediv, ir.IRBuilder.fdiv)
