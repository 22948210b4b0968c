"""Verbs for index arithmetic. Numba's own `min`, `max` and `divmod` each cost a compile."""

from __future__ import annotations

from llvmlite import ir

from nbdnn.simd.values import Index, Scalar, builder, emit_less, word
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


def is_within(index: Index, start: Scalar, stop: Scalar) -> ir.Value:
    """Whether start ≤ index < stop, given start ≤ stop, in one comparison."""
    return builder().icmp_unsigned("<", word(start * -1 + index), word(stop - start))
