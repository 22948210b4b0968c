"""The instructions of AVX2 and AVX-512 that verbs ask for by name."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from llvmlite import ir

from nbdnn.simd.lowering import Lowering
from nbdnn.simd.target import Dot, Target
from nbdnn.simd.values import (
    I32,
    as_vector_of,
    builder,
    emit_call,
    emit_hidden,
    emit_shuffle,
    mangled,
)

_CURRENT_ROUNDING = I32(4)
_PAIR_PRODUCTS = {4: "sse2.pmadd.wd", 8: "avx2.pmadd.wd", 16: "avx512.pmaddw.d.512"}
_PERMUTES = {
    "v4f32": "avx.vpermilvar.ps",
    "v8f32": "avx2.permps",
    "v16f32": "avx512.permvar.sf.512",
    "v4f64": "avx512.permvar.df.256",
    "v8f64": "avx512.permvar.df.512",
}
_SCALES = {"v16f32": "avx512.mask.scalef.ps.512", "v8f64": "avx512.mask.scalef.pd.512"}
_PACKS = {8: ("avx2", "avx2.{}"), 16: ("avx512bw", "avx512.{}.512")}


def _call(name: str, result: ir.Type, *arguments: ir.Value) -> ir.Value:
    return emit_call("llvm.x86." + name, result, *arguments)


class X86(Lowering):
    def __init__(self, target: Target) -> None:
        super().__init__(target)
        self.converts_f16 = "f16c" in target.features

    def dot(self, dot: Dot, left: ir.Value, right: ir.Value, total: ir.Value) -> ir.Value:
        lanes = total.type.count
        if dot.src == "s16":
            pairs = (as_vector_of(ir.IntType(16), each) for each in (left, right))
            return builder().add(total, _call(_PAIR_PRODUCTS[lanes], total.type, *pairs))
        name = "avx512bf16.dpbf16ps" if dot.src == "bf16" else "avx512.vpdpbusd"
        return _call(
            f"{name}.{32 * lanes}",
            total.type,
            total,
            as_vector_of(I32, left),
            as_vector_of(I32, right),
        )

    def permute(self, register: ir.Value, picks: ir.Value) -> ir.Value:
        return _call(_PERMUTES[mangled(register.type)], register.type, register, picks)

    def look_up(self, table: Sequence[ir.Value], codes: ir.Value) -> ir.Value:
        low, high = (
            _call("avx512.vpermi2var.qi.512", codes.type, table[i], codes, table[i + 1])
            for i in (0, 2)
        )
        return builder().select(builder().icmp_signed("<", codes, codes.type(None)), high, low)

    def scale(self, register: ir.Value, exponents: ir.Value) -> ir.Value | None:
        if "avx512f" not in self.target.features or not (
            name := _SCALES.get(mangled(register.type))
        ):
            return None
        every = ir.IntType(register.type.count)(-1)
        return _call(name, register.type, register, exponents, register, every, _CURRENT_ROUNDING)

    def pack_bytes(self, registers: Sequence[ir.Value], dtype: np.dtype) -> ir.Value | None:
        lanes, count = registers[0].type.count, len(registers)
        feature, pattern = _PACKS.get(lanes, ("", ""))
        if feature not in self.target.features or not 2 <= count <= 4:
            return None
        packed = [*registers, *registers][:4]
        for name, bits in (("packssdw", 16), ("packsswb" if dtype.kind == "i" else "packuswb", 8)):
            narrow = ir.VectorType(ir.IntType(bits), lanes * 32 // bits)
            packed = [
                _call(pattern.format(name), narrow, *pair)
                for pair in zip(packed[::2], packed[1::2])
            ]
        # Those instructions work within each 16 bytes, which hold four lanes of every register.
        kept = range(count + (count == 3 and self.target.has_masks(1)))
        return emit_shuffle(
            packed[0], packed[0], [i // 4 * 16 + v * 4 + i % 4 for v in kept for i in range(lanes)]
        )

    def to_nearest(self, register: ir.Value) -> ir.Value | None:
        result = ir.VectorType(I32, register.type.count)
        return emit_call(f"llvm.lrint.{mangled(result)}.{mangled(register.type)}", result, register)

    def as_words(self, parts: Sequence[ir.Value]) -> ir.Value:
        lanes, joined = parts[0].type.count, [*parts, *[parts[0].type(None)] * (4 - len(parts))]
        while len(joined) > 1:
            joined = [
                emit_shuffle(a, b, range(2 * a.type.count))
                for a, b in zip(joined[::2], joined[1::2])
            ]
        # Joined out of LLVM's sight, they take one shuffle across the register and not many within.
        whole = emit_hidden(joined[0], "v")
        return as_vector_of(
            I32, emit_shuffle(whole, whole, [i % 4 * lanes + i // 4 for i in range(4 * lanes)])
        )

    def pause(self) -> None:
        _call("sse2.pause", ir.VoidType())
