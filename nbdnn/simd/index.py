"""Verbs for index arithmetic. Numba's own `min`, `max` and `divmod` each cost a compile."""

from __future__ import annotations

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
