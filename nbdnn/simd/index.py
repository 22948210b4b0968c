"""Verbs for index arithmetic. Numba's own `min`, `max` and `divmod` each cost a compile."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np
from llvmlite import ir

from nbdnn.simd.numba_types import element_type
from nbdnn.simd.shape import MOST_BITS
from nbdnn.simd.values import I64, Index, Pointer, Scalar, builder, emit_hidden, emit_less, word
from nbdnn.simd.verb import verb


@verb
def least(first: Index, second: Index) -> Scalar:
    return Scalar(builder().select(emit_less(first, second), word(first), word(second)))


@verb
def most(first: Index, second: Index) -> Scalar:
    return Scalar(builder().select(emit_less(first, second), word(second), word(first)))


@verb
def divide(numerator: Index, denominator: Index) -> tuple[Scalar, Scalar]:
    """Quotient and remainder of numbers that are not negative."""
    operands = word(numerator), word(denominator)
    return Scalar(builder().udiv(*operands)), Scalar(builder().urem(*operands))


@verb
def ceil_divide(numerator: Scalar, denominator: Scalar) -> Scalar:
    """Rounds up, and takes a negative numerator as zero. A denominator of 1 costs no division."""
    ir_builder, positive = builder(), most(numerator, 0)
    before = ir_builder.block
    with ir_builder.if_then(emit_less(1, denominator)):
        quotient, dividing = divide(positive + denominator - 1, denominator)[0], ir_builder.block
    result = ir_builder.phi(positive.value.type)
    result.add_incoming(positive.value, before)
    result.add_incoming(quotient.value, dividing)
    return Scalar(result)


@verb
def in_range(origin: Scalar, step: Scalar, count: Scalar, size: Scalar) -> tuple[Scalar, Scalar]:
    """The range of i below `count` for which 0 ≤ origin + i · step < size."""
    stop = least(count, ceil_divide(size - origin, step))
    return least(stop, ceil_divide(origin * -1, step)), stop


@verb
def bit_range(start: Scalar, stop: Scalar) -> Scalar:
    """A word whose bits from `start` up to `stop` are set, as far as they lie below `MOST_BITS`."""
    low, high = (builder().shl(I64(1), word(most(0, least(b, MOST_BITS)))) for b in (start, stop))
    return Scalar(builder().sub(high, low))


def emit_has_bit(bits: Scalar, bit: int) -> ir.Value:
    return builder().icmp_unsigned("!=", builder().and_(bits.value, I64(1 << bit)), I64(0))


@verb
def pinned(value: Any) -> Any:
    """The same scalar or pointer, computed here in a register, with its origin hidden from LLVM.

    LLVM would turn a chain of additions into dozens of hoisted products, and then spill them.
    """
    return replace(value, value=emit_hidden(value.value, "r"))


def pointer_at(address: Scalar, dtype: np.dtype) -> Pointer:
    return Pointer(builder().inttoptr(address.value, element_type(dtype).as_pointer()), dtype)


def distance(first: Pointer, second: Pointer) -> Scalar:
    """From one element of an array to another."""
    start, stop = (builder().ptrtoint(pointer.value, I64) for pointer in (first, second))
    shift = I64(second.dtype.itemsize.bit_length() - 1)
    return Scalar(builder().ashr(builder().sub(stop, start), shift, flags=("exact",)))


def or_zeros(condition: ir.Value, place: Pointer) -> Pointer:
    """`place` if the condition holds, and otherwise a vector's worth of zeros; with no branch."""
    module, kind = builder().module, ir.ArrayType(I64, 8)
    if not (zeros := module.globals.get("zeros")):
        zeros = ir.GlobalVariable(module, kind, "zeros")
        zeros.initializer, zeros.global_constant, zeros.linkage = kind(None), True, "internal"
    other = pinned(Pointer(builder().bitcast(zeros, place.value.type), place.dtype))
    return Pointer(builder().select(condition, place.value, other.value), place.dtype)
