"""Lane-by-lane operations beyond a tile's operators, for use within verbs."""

from __future__ import annotations

from functools import reduce

import numpy as np
from llvmlite import ir

from nbdnn.simd.lowering import lowering
from nbdnn.simd.values import Operand, Tile, builder, emit_reduction


def where(mask: Tile, chosen: Operand, otherwise: Operand) -> Tile:
    """One of the two must be a tile, which gives the type."""
    like = chosen if isinstance(chosen, Tile) else otherwise
    assert isinstance(like, Tile)
    return like.map(lambda _, *operands: builder().select(*operands), mask, chosen, otherwise)


def at_least(x: Tile, low: Operand) -> Tile:
    """This and `at_most` keep a NaN in `x`."""
    return where(x < low, low, x)


def at_most(x: Tile, high: Operand) -> Tile:
    return where(x > high, high, x)


def clamp(x: Tile, low: Operand, high: Operand) -> Tile:
    return at_most(at_least(x, low), high)


def is_nan(x: Tile) -> Tile:
    return x.compare("!=", x)


def bits_of(x: Tile) -> Tile:
    return x.cast("bitcast", np.dtype(f"i{x.shape.dtype.itemsize}"))


def float_of(bits: Tile) -> Tile:
    return bits.cast("bitcast", np.dtype(f"f{bits.shape.dtype.itemsize}"))


def rounding_constant(x: Tile) -> float:
    """Adding this rounds a float of moderate size to a whole number, left in its low bits."""
    return 1.5 * 2.0 ** np.finfo(x.shape.dtype).nmant


def times_power_of_two(x: Tile, exponent: Tile) -> Tile:
    """`exponent` holds whole floats, up to twice as far from zero as a normal number's."""
    scaled = x.map(lowering().scale, exponent)
    if scaled.registers[0] is not None:
        return scaled
    limits, constant = np.finfo(x.shape.dtype), rounding_constant(x)
    # In two factors, so that results may overflow or be subnormal though neither factor does.
    first = exponent * 0.5 + constant
    second = exponent - (first - constant) + constant
    for half in (first, second):
        x *= float_of(bits_of(half) + (limits.maxexp - 1) << limits.nmant)
    return x


def any_lane(mask: Tile) -> ir.Value:
    return emit_reduction("or", reduce(builder().or_, mask.registers))
