"""Verbs that compare the sizes of floats by their bits, so that NaN counts as the largest."""

from __future__ import annotations

import numpy as np
from llvmlite import ir

from nbdnn.simd.values import (
    Scalar,
    Tile,
    builder,
    constant_vector,
    emit_call,
    emit_reduction,
    mangled,
)
from nbdnn.simd.verb import verb


def _emit_bits(register: ir.Value, itemsize: int) -> ir.Value:
    return builder().bitcast(register, ir.VectorType(ir.IntType(8 * itemsize), register.type.count))


def _emit_magnitude(register: ir.Value, itemsize: int) -> ir.Value:
    bits = _emit_bits(register, itemsize)
    return builder().and_(
        bits, constant_vector(bits.type.element, (2 ** (8 * itemsize - 1) - 1,) * bits.type.count)
    )


@verb
def raise_peak(peak: Tile, values: Tile) -> Tile:
    """One vector, not negative, raised lane by lane to the magnitude of each vector of `values`."""
    itemsize = peak.shape.dtype.itemsize
    level = [_emit_magnitude(register, itemsize) for register in values.registers]
    level.append(_emit_bits(peak.registers[0], itemsize))
    while len(level) > 1:  # As a tree, which keeps the chain through `peak` short.
        name = f"llvm.smax.{mangled(level[0].type)}"
        level.insert(-1 if len(level) > 2 else 2, emit_call(name, level[0].type, *level[:2]))
        del level[:2]
    return Tile(peak.shape, [builder().bitcast(level[0], peak.registers[0].type)])


@verb
def highest(peak: Tile) -> Scalar:
    """The largest lane of a result of `raise_peak`."""
    bits = _emit_bits(peak.registers[0], peak.shape.dtype.itemsize)
    largest = emit_reduction("smax", bits)
    return Scalar(builder().bitcast(largest, peak.registers[0].type.element), peak.shape.dtype)


@verb
def reaches(values: Tile, level: Tile) -> Scalar:
    """Whether any lane of one vector is as large in magnitude as that of `level`."""
    itemsize = values.shape.dtype.itemsize
    magnitudes = _emit_magnitude(values.registers[0], itemsize)
    hits = builder().icmp_signed(">=", magnitudes, _emit_bits(level.registers[0], itemsize))
    found = emit_reduction("or", hits)
    return Scalar(found, np.dtype(bool))
