"""The verbs of `nbdnn.tile`: tiles to and from NumPy arrays, in functions that Numba compiles.

They are the kernels' own verbs behind checks. An array's top left corner stands for the tile; what
the tile has beyond the array reads as zero, and is not written.
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir
from numba import types
from numba.core.datamodel import default_manager
from numba.core.imputils import lower_getattr_generic
from numba.core.registry import cpu_target
from numba.core.typing.templates import AttributeTemplate, infer_getattr
from numba.extending import NativeValue, unbox

from nbdnn.simd import tile
from nbdnn.simd.index import or_zeros
from nbdnn.simd.lanewise import at_least, at_most
from nbdnn.simd.numba_types import ADDRESS, DescribedType, StaticType, TileType
from nbdnn.simd.shape import Shape
from nbdnn.simd.targets import find_target
from nbdnn.simd.values import (
    I64,
    Opaque,
    Pointer,
    Scalar,
    Tile,
    builder,
    compiling_for,
    emit_call,
    emit_less,
    mangled,
)
from nbdnn.simd.verb import arithmetic, packed, register, unpacked

_BYTE = np.dtype(np.uint8)
_SIZES = ("rows", "vectors", "lanes", "width")


def _described(value: Any) -> str:
    match value:
        case Shape():
            return f"the shape {value.rows}x{value.vectors}x{value.lanes} of {value.dtype}"
        case Tile():
            return f"a tile with {_described(value.shape)}"
        case Scalar():
            return f"a number of type {value.dtype}"
        case Opaque():
            return str(value.numba_type)
    return "a tuple" if isinstance(value, tuple) else repr(value)


class ArrayTile(DescribedType):
    """Apart from the kernels' type, whose operators trust their operands."""

    description: Shape
    llvm = TileType.llvm


def _checked(emit: Callable[..., Any], name: str) -> Callable[..., Any]:
    def adopted(value: Any) -> Any:
        if isinstance(value, Opaque) and isinstance(value.numba_type, ArrayTile):
            return Tile(value.numba_type.description, unpacked(value.value))
        return value

    def emit_checked(*arguments: Any) -> Any:
        # Plain IR, which suits whichever CPU Numba compiles for.
        token = compiling_for.set(find_target("portable"))
        try:
            result = emit(*map(adopted, arguments))
        except TypeError as error:
            raise TypeError(f"{name}: {error}") from None
        finally:
            compiling_for.reset(token)
        if not isinstance(result, Tile):
            return result
        numba_type, value = packed(ArrayTile(result.shape), result.registers)
        return Opaque(value, numba_type)

    return emit_checked


def _public(emit: Callable[..., Any]) -> Callable[..., Any]:
    name = f"tile.{emit.__name__}"

    @functools.wraps(emit)
    def outside_numba(*arguments: Any, **keywords: Any) -> None:
        raise TypeError(f"{name} was called from Python; expected a call in a numba.njit function")

    register(outside_numba, _checked(emit, name))
    return outside_numba


def _expect(holds: bool, argument: str, value: Any, expected: str) -> None:
    if not holds:
        raise TypeError(f"{argument} is {_described(value)}; expected {expected}")


def _check_shape(shape: Any) -> None:
    _expect(isinstance(shape, Shape), "shape", shape, "what tile.shape(...) returns")


def _check_tile(value: Any, argument: str) -> None:
    _expect(isinstance(value, Tile), argument, value, "a tile")


def _is_real(value: Any) -> bool:
    return isinstance(value, Scalar) and value.dtype.kind in "biuf"


def _operand(value: Any, like: Tile, argument: str) -> Tile:
    fits = _is_real(value) or (isinstance(value, Tile) and value.shape == like.shape)
    _expect(fits, argument, value, f"a real number, or {_described(like)}")
    return like.filled(value)


class _Array(NamedTuple):
    """The last two axes. A vector counts as one row."""

    start: Pointer
    rows: Scalar
    columns: Scalar
    row_bytes: Scalar
    column_bytes: Scalar

    @classmethod
    def of(cls, array: Any, argument: str, ranks: tuple[int, ...]) -> _Array:
        kind = getattr(array, "numba_type", None)
        fits = isinstance(kind, types.Array) and kind.ndim in ranks
        expected = f"an array of {' or '.join(f'{rank}D' for rank in ranks)}"
        _expect(fits, argument, array, expected)
        assert kind is not None
        is_real = isinstance(kind.dtype, types.Integer) or kind.dtype in types.real_domain
        _expect(is_real, argument, array, "float32, float64 or integers")
        dtype = np.dtype(kind.dtype.name)
        field = functools.partial(default_manager[kind].get, builder(), array.value)
        sizes = [I64(1), *unpacked(field("shape"))][-2:]
        strides = [I64(0), *unpacked(field("strides"))][-2:]
        if kind.layout == "C":
            strides[1] = I64(dtype.itemsize)
        return cls(Pointer(field("data"), dtype), *map(Scalar, sizes + strides))

    def at(self, offset_bytes: Scalar) -> Pointer:
        return Pointer((Pointer(self.start.value, _BYTE) + offset_bytes).value, self.start.dtype)

    def emit_row_check(self, argument: str) -> None:
        has_gaps = builder().icmp_signed(
            "!=", self.column_bytes.value, I64(self.start.dtype.itemsize)
        )
        with builder().if_then(builder().and_(has_gaps, emit_less(1, self.columns)), likely=False):
            message = f"{argument} has gaps along its last axis; expected contiguous rows"
            cpu_target.target_context.call_conv.return_user_exc(builder(), ValueError, (message,))

    def emit_covers(self, rows: int, columns: int) -> ir.Value:
        return builder().and_(emit_less(rows - 1, self.rows), emit_less(columns - 1, self.columns))

    def emit_count(self, row: int) -> Scalar:
        """The elements that a row has, which are none if it is past the last."""
        return Scalar(builder().select(emit_less(row, self.rows), self.columns.value, I64(0)))


def _either(is_whole: ir.Value, old: Tile, emit: Callable[[Tile, bool], Tile]) -> Tile:
    """`emit(old, True)`, which needs no masks, or at an array's edge `emit(old, False)`."""
    inside = tile.update_if(is_whole, old, lambda: emit(old, True))
    return tile.update_if(builder().not_(is_whole), inside, lambda: emit(inside, False), False)


def _emit_rows(shape: Shape, array: _Array, rows: int, is_whole: bool) -> Tile:
    line = replace(shape, rows=1)
    lines = (
        tile.load(
            line, array.at(array.row_bytes * row), None if is_whole else array.emit_count(row)
        )
        for row in range(rows)
    )
    return Tile.of_rows(shape, [each.registers for each in lines])


def _emit_element(shape: Shape, column: _Array, row: int, is_whole: bool) -> Tile:
    place = column.at(column.column_bytes * row)
    place = place if is_whole else or_zeros(emit_less(row, column.columns), place)
    return tile.broadcast(replace(shape, rows=1), place)


@_public
def zeros(shape: Shape) -> Tile:
    """A tile of zeros."""
    _check_shape(shape)
    return tile.zeros(shape)


@_public
def full(shape: Shape, value: Any) -> Tile:
    """A tile with one number in every lane."""
    _check_shape(shape)
    _expect(_is_real(value), "value", value, "a real number")
    return tile.full(shape, value)


@_public
def load(shape: Shape, array: Any) -> Tile:
    """`array[:shape.rows, :shape.width]`, padded with zeros. A 1D array fills every row."""
    _check_shape(shape)
    source = _Array.of(array, "array", (1, 2))
    source.emit_row_check("tile.load: array")
    rows = shape.rows if array.numba_type.ndim == 2 else 1
    return _either(
        source.emit_covers(rows, shape.width),
        tile.zeros(shape),
        lambda old, is_whole: old.filled(_emit_rows(shape, source, rows, is_whole)),
    )


@_public
def store(values: Tile, array: Any) -> None:
    """`array[:rows, :width] = values`, as far as the array reaches. Integers round and saturate."""
    _check_tile(values, "values")
    shape = values.shape
    target = _Array.of(array, "array", (1, 2) if shape.rows == 1 else (2,))
    _expect(array.numba_type.mutable, "array", array, "a writable array")
    target.emit_row_check("tile.store: array")
    places = [target.at(target.row_bytes * row) for row in range(shape.rows)]
    with builder().if_else(target.emit_covers(shape.rows, shape.width), True) as (whole, edge):
        with whole:
            tile.store(values, places)
        with edge:
            tile.store(values, places, target.columns, target.rows)


@_public
def outer_add(acc: Tile, column: Any, row: Any) -> Tile:
    """`acc + np.outer(column[:rows], row[:width])`: one step of a matrix product."""
    _check_tile(acc, "acc")
    left, right = _Array.of(column, "column", (1,)), _Array.of(row, "row", (1,))
    right.emit_row_check("tile.outer_add: row")
    shape = acc.shape

    def emit_step(old: Tile, is_whole: bool) -> Tile:
        line = _emit_rows(shape, right, 1, is_whole)
        sums = (
            tile.multiply_add(_emit_element(shape, left, r, is_whole), line, old.one_row(r))
            for r in range(shape.rows)
        )
        return Tile.of_rows(shape, [each.registers for each in sums])

    is_whole = builder().and_(left.emit_covers(1, shape.rows), right.emit_covers(1, shape.width))
    return _either(is_whole, acc, emit_step)


@_public
def multiply_add(left: Tile, right: Any, addend: Any) -> Tile:
    """`left * right + addend`, in one instruction where the CPU has it."""
    _check_tile(left, "left")
    return tile.multiply_add(left, _operand(right, left, "right"), _operand(addend, left, "addend"))


@_public
def maximum(values: Tile, other: Any) -> Tile:
    """The greater in each lane. A NaN in `values` stays."""
    _check_tile(values, "values")
    return at_least(values, _operand(other, values, "other"))


@_public
def minimum(values: Tile, other: Any) -> Tile:
    """The lesser in each lane. A NaN in `values` stays."""
    _check_tile(values, "values")
    return at_most(values, _operand(other, values, "other"))


@_public
def total(values: Tile) -> Scalar:
    """The sum of all lanes."""
    _check_tile(values, "values")
    sums = functools.reduce(builder().fadd, values.registers)
    element = sums.type.element
    name = f"llvm.vector.reduce.fadd.{mangled(sums.type)}"
    return Scalar(emit_call(name, element, element(0), sums), values.shape.dtype)


def _define_operator(name: str, symbol: str) -> None:
    def emit(left: Any, right: Any) -> Tile:
        like = left if isinstance(left, Tile) else right
        operands = (
            _operand(left, like, "the left operand"),
            _operand(right, like, "the right operand"),
        )
        return getattr(operator, name)(*operands)

    checked = _checked(emit, f"a tile's {symbol}")
    arithmetic(ArrayTile, name, checked)
    register(getattr(operator, name), checked, types.Number, ArrayTile)


for _name, _symbol in {"add": "+", "sub": "-", "mul": "*", "truediv": "/"}.items():
    _define_operator(_name, _symbol)
register(operator.neg, _checked(operator.neg, "a tile's -"), ArrayTile)


@infer_getattr
class _ShapeSizes(AttributeTemplate):
    key = StaticType

    def generic_resolve(self, static: StaticType, name: str) -> Any:
        return types.int64 if isinstance(static.description, Shape) and name in _SIZES else None


@lower_getattr_generic(StaticType)
def _emit_size(context: Any, ir_builder: Any, static: StaticType, value: Any, name: str) -> Any:
    return I64(getattr(static.description, name))


# A shape may be an argument. Its type says it all, so each one gets a compile of its own.
unbox(StaticType)(lambda numba_type, value, context: NativeValue(ADDRESS(None)))
