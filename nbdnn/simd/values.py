"""The values that verbs compute with. They exist while IR is built; each operation emits some."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextvars import ContextVar
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any

import numpy as np
from llvmlite import ir

from nbdnn.simd.numba_types import element_type
from nbdnn.simd.shape import Shape

I1, I32, I64 = ir.IntType(1), ir.IntType(32), ir.IntType(64)
WORD = np.dtype(np.int64)

active_builder: ContextVar[ir.IRBuilder] = ContextVar("nbdnn_builder")
builder = active_builder.get


def emit_call(name: str, result: ir.Type, *arguments: ir.Value) -> ir.Value:
    """Call an LLVM intrinsic or a C function."""
    module = builder().module
    signature = ir.FunctionType(result, [argument.type for argument in arguments])
    function = module.globals.get(name) or ir.Function(module, signature, name)
    return builder().call(function, arguments)


def mangled(vector: ir.VectorType) -> str:
    """The suffix by which an overloaded LLVM intrinsic names this type."""
    return f"v{vector.count}{vector.element.intrinsic_name}"


@lru_cache(maxsize=4096)
def constant_vector(element: ir.Type, values: tuple[float, ...]) -> ir.Value:
    """Remembered, because llvmlite takes longer over a constant than over ten instructions."""
    return ir.VectorType(element, len(values))(list(values))


def emit_shuffle(first: ir.Value, second: ir.Value, lanes: Sequence[int]) -> ir.Value:
    return builder().shuffle_vector(first, second, constant_vector(I32, tuple(lanes)))


def emit_splat(scalar: ir.Value, lanes: int) -> ir.Value:
    vector = builder().insert_element(ir.VectorType(scalar.type, 1)(None), scalar, I32(0))
    return emit_shuffle(vector, vector, [0] * lanes)


@dataclass(frozen=True)
class Scalar:
    """A number. Arithmetic on it is for indices, which are all int64."""

    value: ir.Value
    dtype: np.dtype = WORD

    def __add__(self, other: Index) -> Scalar:
        return Scalar(builder().add(self.value, word(other)))

    def __sub__(self, other: Index) -> Scalar:
        return Scalar(builder().sub(self.value, word(other)))

    def __mul__(self, other: Index) -> Scalar:
        return Scalar(builder().mul(self.value, word(other)))

    __radd__ = __add__
    __rmul__ = __mul__


Index = Scalar | int


def word(index: Index) -> ir.Value:
    return index.value if isinstance(index, Scalar) else I64(index)


def emit_less(left: Index, right: Index) -> ir.Value:
    return builder().icmp_signed("<", word(left), word(right))


@dataclass(frozen=True)
class Pointer:
    """The address of an element. It need not be aligned, as a NumPy array need not be."""

    value: ir.Value
    dtype: np.dtype

    def to(self, pointee: ir.Type) -> ir.Value:
        return builder().bitcast(self.value, pointee.as_pointer())

    def __add__(self, offset: Index) -> Pointer:
        start = self.to(element_type(self.dtype))
        return Pointer(builder().gep(start, [word(offset)]) if offset else start, self.dtype)

    def __sub__(self, offset: Index) -> Pointer:
        return self + offset * -1

    def __getitem__(self, offset: Index) -> Scalar:
        address = (self + offset).to(element_type(self.dtype))
        return Scalar(builder().load(address, align=1), self.dtype)

    def __setitem__(self, offset: Index, scalar: Scalar) -> None:
        builder().store(scalar.value, (self + offset).to(scalar.value.type), align=1)


@dataclass(frozen=True)
class Tile:
    """Vector registers, row by row. Arithmetic is lane by lane, and repeats a smaller operand."""

    shape: Shape
    registers: Sequence[ir.Value]

    @classmethod
    def of_rows(cls, shape: Shape, rows: Sequence[Sequence[ir.Value]]) -> Tile:
        resized = replace(shape, rows=len(rows), vectors=len(rows[0]))
        return cls(resized, [register for row in rows for register in row])

    @classmethod
    def full(cls, shape: Shape, scalar: Scalar | float) -> Tile:
        element = element_type(shape.dtype)
        if isinstance(scalar, Scalar):
            value = scalar.value
            if scalar.dtype.kind == "i" and shape.dtype.kind == "f":
                value = builder().sitofp(value, element)
            elif scalar.dtype != shape.dtype:
                widens = shape.dtype.itemsize > scalar.dtype.itemsize
                value = (builder().fpext if widens else builder().fptrunc)(value, element)
            register = emit_splat(value, shape.lanes)
        else:
            number = shape.dtype.type(scalar).item()
            register = constant_vector(element, (number,) * shape.lanes)
        return cls(shape, [register] * (shape.rows * shape.vectors))

    @property
    def is_float(self) -> bool:
        return self.shape.dtype.kind == "f"

    def row(self, row: int) -> Sequence[ir.Value]:
        return self.registers[row * self.shape.vectors : (row + 1) * self.shape.vectors]

    def map(self, emit: Callable[..., ir.Value], *others: Operand) -> Tile:
        tiles = [o if isinstance(o, Tile) else Tile.full(self.shape, o) for o in (self, *others)]
        return Tile(
            self.shape,
            [
                emit(*(t.row(row % t.shape.rows)[vector % t.shape.vectors] for t in tiles))
                for row in range(self.shape.rows)
                for vector in range(self.shape.vectors)
            ],
        )

    def __add__(self, other: Operand) -> Tile:
        return self.map(builder().fadd if self.is_float else builder().add, other)

    def __sub__(self, other: Operand) -> Tile:
        return self.map(builder().fsub if self.is_float else builder().sub, other)

    def __mul__(self, other: Operand) -> Tile:
        return self.map(builder().fmul if self.is_float else builder().mul, other)


Operand = Tile | Scalar | float


@dataclass(frozen=True)
class Opaque:
    """A value of a Numba type that another module defines."""

    value: ir.Value
    numba_type: Any
