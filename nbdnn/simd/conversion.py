"""Conversion between any two types. It rounds once, to nearest and even, and keeps subnormals.

Integers saturate, and take NaN as 0. Narrow floats overflow as their `Format` says.
"""

from __future__ import annotations

import math
from functools import partial
from typing import NamedTuple

import numpy as np
from llvmlite import ir

from nbdnn.simd.lanewise import (
    at_least,
    at_most,
    bits_of,
    float_of,
    is_nan,
    rounding_constant,
    where,
)
from nbdnn.simd.lowering import lowering
from nbdnn.simd.numba_types import element_type
from nbdnn.simd.shape import F32, F64, Shape, dtype_name
from nbdnn.simd.values import (
    Tile,
    builder,
    compiling_for,
    emit_call,
    mangled,
)

_S32 = np.dtype(np.int32)


class Format(NamedTuple):
    """A float that is only stored. Codes are without the sign, which is the next bit up."""

    exponent_bits: int
    mantissa_bits: int
    largest: int
    overflow: int  # the code for what is larger
    nan: int

    @property
    def bits(self) -> int:
        return self.exponent_bits + self.mantissa_bits

    @property
    def bias(self) -> int:
        return 2 ** (self.exponent_bits - 1) - 1

    @property
    def least_subnormal(self) -> float:
        return 2.0 ** (1 - self.bias - self.mantissa_bits)

    def finite_values(self) -> list[float]:
        """By code and sign, for a format that has no others."""
        ones = 2**self.mantissa_bits
        fields = (divmod(code, ones) for code in range(2**self.bits))
        sizes = [self.least_subnormal * (m + ones << e - 1 if e else m) for e, m in fields]
        return sizes + [-size for size in sizes]


_F16, _BF16 = Format(5, 10, 0x7BFF, 0x7C00, 0x7E00), Format(8, 7, 0x7F7F, 0x7F80, 0x7FC0)
_FORMATS = {
    "float16": _F16,
    "bfloat16": _BF16,
    "float8_e5m2": Format(5, 2, 0x7B, 0x7C, 0x7E),
    "float8_e4m3fn": Format(4, 3, 0x7E, 0x7F, 0x7F),
    "float4_e2m1fn": Format(2, 1, 7, 7, 7),
    "float4_e3m0fn": Format(3, 0, 7, 7, 7),
}


def emit_conversion(x: Tile, dtype: np.dtype) -> Tile:
    source = x.shape.dtype
    if source == dtype:
        return x
    if stored := _FORMATS.get(dtype_name(source)):
        return emit_conversion(_decoded(x, stored), dtype)
    if stored := _FORMATS.get(dtype_name(dtype)):
        if source.itemsize == 8 and not x.is_float:  # What f64 would drop must still break a tie.
            large = abs(emit_conversion(x, F64)) >= 2.0**53
            x = where(large, (x | (x & 2047) + 2047) & -2048, x)
        exact = F32 if source == F32 or source.itemsize <= 2 else F64
        return _encoded(emit_conversion(x, exact), stored, dtype)
    if dtype.kind == "b":
        return x.compare("!=", 0).cast("zext", dtype)
    if dtype.kind != "f":
        return _rounded(x, dtype) if x.is_float else _saturated(x, dtype)
    if x.is_float:
        return x.cast("fpext" if dtype == F64 else "fptrunc", dtype)
    return x.cast("sitofp" if source.kind == "i" else "uitofp", dtype)


def _saturated(x: Tile, dtype: np.dtype) -> Tile:
    source, limits = x.shape.dtype, np.iinfo(dtype)
    held = np.iinfo(np.uint8 if source.kind == "b" else source)
    x = at_least(x, limits.min) if held.min < limits.min else x
    x = at_most(x, limits.max) if held.max > limits.max else x
    if dtype.itemsize > source.itemsize:
        return x.cast("sext" if source.kind == "i" else "zext", dtype)
    return x.cast("trunc", dtype)


def _to_integers(name: str, x: Tile, dtype: np.dtype) -> Tile:
    result = ir.VectorType(element_type(dtype), x.shape.lanes)
    name = f"llvm.{name}.{mangled(result)}.{mangled(x.registers[0].type)}"
    return x.map(lambda register: emit_call(name, result, register), dtype=dtype)


def _rounded(x: Tile, dtype: np.dtype) -> Tile:
    limits = np.iinfo(dtype)
    if limits.max > 2**31:
        return _to_integers(f"fpto{'s' if limits.min else 'u'}i.sat", x.intrinsic("rint"), dtype)
    return _saturated(_nearly_saturated(x, dtype), dtype)


def _nearly_saturated(x: Tile, dtype: np.dtype) -> Tile:
    """s32 that saturates to the right value."""
    limits, mantissa_bits = np.iinfo(dtype), np.finfo(x.shape.dtype).nmant
    x = where(is_nan(x), 0, x) if limits.min else x
    holds_limit = limits.max.bit_length() <= mantissa_bits
    held = at_most(x, limits.max if holds_limit else limits.max + 1 - 2 ** (30 - mantissa_bits))
    nearest = held.map(lowering().to_nearest, dtype=_S32)
    if nearest.registers[0] is None:
        held, constant = where(held > limits.min, held, limits.min), x.filled(rounding_constant(x))
        if holds_limit:  # By an addition, since LLVM makes scalar code of some clamped conversions.
            nearest = (bits_of(held + constant) - bits_of(constant)).cast("trunc", _S32)
        else:
            nearest = held.intrinsic("rint").cast("fptosi", _S32)
    return nearest if holds_limit else where(x < limits.max + 1, nearest, limits.max)


def emit_packed(row: Tile, dtype: np.dtype) -> Tile:
    """One row in `dtype`. Bytes may come as one register, and then perhaps with spare lanes."""
    if dtype.kind in "iu" and dtype.itemsize == 1 and row.shape.dtype in (F32, _S32):
        row = _nearly_saturated(row, dtype) if row.is_float else row
        if (packed := lowering().pack_bytes(row.registers, dtype)) is not None:
            return Tile(Shape(dtype, 1, 1, packed.type.count), [packed])
    return emit_conversion(row, dtype)


def _has_instruction(stored: Format) -> bool:
    return stored == _F16 and lowering().converts_f16


def _decoded(codes: Tile, stored: Format) -> Tile:
    if _has_instruction(stored):
        half, wide = (ir.VectorType(t(), codes.shape.lanes) for t in (ir.HalfType, ir.FloatType))
        return codes.map(lambda r: builder().fpext(builder().bitcast(r, half), wide), dtype=F32)
    codes = codes.cast("zext", _S32)
    if stored == _BF16:
        return float_of(codes << 16)
    lanes = codes.shape.lanes
    if 2 << stored.bits == lanes and (F32.itemsize, lanes) in compiling_for.get().permutes:
        table = Tile.of_lanes(F32, stored.finite_values()).registers[0]
        return (codes & lanes - 1).map(partial(lowering().permute, table), dtype=F32)
    code = codes & 2**stored.bits - 1
    normal = float_of((code << 23 - stored.mantissa_bits) + (127 - stored.bias << 23))
    subnormal = code.cast("sitofp", F32) * stored.least_subnormal
    value = where(code < 2**stored.mantissa_bits, subnormal, normal)
    if stored.overflow != stored.nan:
        value = where(code > stored.largest, math.inf, value)
    if stored.nan != stored.largest:
        value = where(code > stored.largest + (stored.overflow != stored.nan), math.nan, value)
    return float_of(bits_of(value) | codes >> stored.bits << 31)


def _without_low_bits(bits: Tile, count: int) -> Tile:
    return bits + (2 ** (count - 1) - 1) + (bits >> count & 1) >> count


def _encoded(x: Tile, stored: Format, dtype: np.dtype) -> Tile:
    limits = np.finfo(x.shape.dtype)
    if x.shape.dtype == F32 and _has_instruction(stored):
        half, words = (ir.VectorType(t, x.shape.lanes) for t in (ir.HalfType(), ir.IntType(16)))
        return x.map(lambda r: builder().bitcast(builder().fptrunc(r, half), words), dtype=dtype)
    if x.shape.dtype == F32 and stored == _BF16:
        return where(is_nan(x), stored.nan, _without_low_bits(bits_of(x), 16)).cast("trunc", dtype)
    size, rebias = abs(x), limits.maxexp - 1 - stored.bias << limits.nmant
    normal = _without_low_bits(bits_of(size) - rebias, limits.nmant - stored.mantissa_bits)
    # A float whose last place is the least subnormal rounds what is added to it to just that.
    anchor = Tile.full(x.shape, stored.least_subnormal * 2.0**limits.nmant)
    subnormal = bits_of(size + anchor) - bits_of(anchor)
    code = where(size < 2.0 ** (1 - stored.bias), subnormal, at_most(normal, stored.overflow))
    sign = bits_of(x) >> limits.bits - 1 & 2**stored.bits
    if stored.nan != stored.overflow:
        code = where(is_nan(x), stored.nan, code)
    return (code | sign).cast("trunc", dtype)
