"""The values that verbs compute with. They exist while IR is built; each operation emits some."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextvars import ContextVar
from dataclasses import dataclass, replace
from functools import lru_cache, partial, partialmethod
from typing import Any

import numpy as np
from llvmlite import ir

from nbdnn.simd.numba_types import MASK, element_type
from nbdnn.simd.shape import F32, F64, Shape
from nbdnn.simd.target import Target

I1, I32, I64 = ir.IntType(1), ir.IntType(32), ir.IntType(64)
WORD = np.dtype(np.int64)

active_builder: ContextVar[ir.IRBuilder] = ContextVar("nbdnn_builder")
builder = active_builder.get
# Numba keeps the IR of a module's own functions for all targets. So only functions that a factory
# makes may use verbs that emit instructions of one family.
compiling_for: ContextVar[Target] = ContextVar("nbdnn_compiling_for")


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


def emit_reduction(operation: str, register: ir.Value) -> ir.Value:
    return emit_call(
        f"llvm.vector.reduce.{operation}.{mangled(register.type)}", register.type.element, register
    )


def emit_hidden(value: ir.Value, register_class: str) -> ir.Value:
    """The same value in a register of that class, with its origin hidden from LLVM."""
    return builder().asm(
        ir.FunctionType(value.type, [value.type]), "", f"={register_class},0", [value], False
    )


def register_bytes(vector: ir.VectorType) -> int:
    return vector.count * int(vector.element.intrinsic_name[1:]) // 8


def as_vector_of(element: ir.IntType, register: ir.Value) -> ir.Value:
    return builder().bitcast(
        register, ir.VectorType(element, register_bytes(register.type) * 8 // element.width)
    )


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

    def constant(self, offset: Index) -> Scalar:
        """An element that the kernel never changes, so it need not be read after each store."""
        scalar = self[offset]
        scalar.value.set_metadata("invariant.load", builder().module.add_metadata([]))
        return scalar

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
            elif scalar.dtype.kind in "ub" and shape.dtype.kind == "f":
                value = builder().uitofp(value, element)
            elif scalar.dtype != shape.dtype:
                widens = shape.dtype.itemsize > scalar.dtype.itemsize
                value = (builder().fpext if widens else builder().fptrunc)(value, element)
            register = emit_splat(value, shape.lanes)
        else:
            number = shape.dtype.type(scalar).item() if shape.dtype in (F32, F64) else int(scalar)
            register = constant_vector(element, (number,) * shape.lanes)
        return cls(shape, [register] * (shape.rows * shape.vectors))

    @classmethod
    def of_lanes(cls, dtype: np.dtype, numbers: Sequence[float]) -> Tile:
        register = constant_vector(element_type(dtype), tuple(np.array(numbers, dtype).tolist()))
        return cls(Shape(dtype, 1, 1, len(numbers)), [register])

    def filled(self, other: Operand) -> Tile:
        """A tile of this shape that holds `other`."""
        return self.map(lambda _, register: register, other)

    @property
    def is_float(self) -> bool:
        return self.shape.dtype in (F32, F64)

    def row(self, row: int) -> Sequence[ir.Value]:
        return self.registers[row * self.shape.vectors : (row + 1) * self.shape.vectors]

    def one_row(self, row: int) -> Tile:
        return Tile(replace(self.shape, rows=1), self.row(row % self.shape.rows))

    def map(
        self, emit: Callable[..., ir.Value], *others: Operand, dtype: np.dtype | None = None
    ) -> Tile:
        """`dtype` is that of what `emit` gives, if not this tile's."""
        tiles = [o if isinstance(o, Tile) else Tile.full(self.shape, o) for o in (self, *others)]
        rows, vectors = (
            max(sizes) for sizes in zip(*((t.shape.rows, t.shape.vectors) for t in tiles))
        )
        dtype = self.shape.dtype if dtype is None else dtype
        return Tile(
            replace(self.shape, dtype=dtype, rows=rows, vectors=vectors),
            [
                emit(*(t.row(row % t.shape.rows)[vector % t.shape.vectors] for t in tiles))
                for row in range(rows)
                for vector in range(vectors)
            ],
        )

    def __add__(self, other: Operand) -> Tile:
        return self.map(builder().fadd if self.is_float else builder().add, other)

    def __sub__(self, other: Operand) -> Tile:
        return self.map(builder().fsub if self.is_float else builder().sub, other)

    def __mul__(self, other: Operand) -> Tile:
        return self.map(builder().fmul if self.is_float else builder().mul, other)

    def __truediv__(self, other: Operand) -> Tile:
        return self.map(builder().fdiv, other)

    __radd__, __rmul__ = __add__, __mul__

    def __rsub__(self, other: float) -> Tile:
        return Tile.full(self.shape, other) - self

    def __rtruediv__(self, other: float) -> Tile:
        return Tile.full(self.shape, other) / self

    def __neg__(self) -> Tile:
        return self.map(builder().fneg)

    def __abs__(self) -> Tile:
        return self.intrinsic("fabs")

    def __invert__(self) -> Tile:
        return self.map(builder().not_)

    def __and__(self, other: Operand) -> Tile:
        return self.map(builder().and_, other)

    def __or__(self, other: Operand) -> Tile:
        return self.map(builder().or_, other)

    def __lshift__(self, other: int) -> Tile:
        return self.map(builder().shl, other)

    def __rshift__(self, other: int) -> Tile:
        return self.map(builder().ashr if self.shape.dtype.kind == "i" else builder().lshr, other)

    def compare(self, relation: str, other: Operand) -> Tile:
        """A mask. As in Python, only `!=` holds for NaN."""
        if self.is_float:
            emit = builder().fcmp_unordered if relation == "!=" else builder().fcmp_ordered
        else:
            emit = (
                builder().icmp_signed if self.shape.dtype.kind == "i" else builder().icmp_unsigned
            )
        return self.map(partial(emit, relation), other, dtype=MASK)

    __lt__, __le__ = partialmethod(compare, "<"), partialmethod(compare, "<=")
    __gt__, __ge__ = partialmethod(compare, ">"), partialmethod(compare, ">=")

    def cast(self, instruction: str, dtype: np.dtype) -> Tile:
        """By one of LLVM's casts, such as "bitcast" or "sitofp"."""
        register = ir.VectorType(element_type(dtype), self.shape.lanes)
        return self.map(lambda value: getattr(builder(), instruction)(value, register), dtype=dtype)

    def intrinsic(self, name: str, *others: Operand) -> Tile:
        """By one of LLVM's lane-wise intrinsics, such as "sqrt"."""
        register = self.registers[0].type
        return self.map(partial(emit_call, f"llvm.{name}.{mangled(register)}", register), *others)


Operand = Tile | Scalar | float


@dataclass(frozen=True)
class Opaque:
    """A value of a Numba type that another module defines."""

    value: ir.Value
    numba_type: Any
