"""The instructions of NEON and SVE that verbs ask for by name.

Tiles are vectors of fixed length, which LLVM keeps in SVE registers once it is told their size.
SVE's intrinsics take scalable types, so a register goes into one and out again, at no cost.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial

from llvmlite import ir

from nbdnn.simd.lowering import Lowering, MultiplyAdd
from nbdnn.simd.numba_types import element_type
from nbdnn.simd.target import Dot, Target
from nbdnn.simd.values import (
    I32,
    I64,
    Pointer,
    as_vector_of,
    builder,
    constant_vector,
    emit_call,
    emit_hidden,
    emit_shuffle,
    mangled,
    register_bytes,
)

_I8 = ir.IntType(8)
_NEON_BYTES = 16
_ONE_LANE = I32(1)  # a pattern for a predicate


class _Spelled(ir.Type):
    """A type that llvmlite lacks."""

    def __init__(self, text: str) -> None:
        self._text = text

    def _to_string(self) -> str:
        return self._text

    def __eq__(self, other: object) -> bool:
        return str(other) == self._text

    def __hash__(self) -> int:
        return hash(self._text)


_BYTES, _BF16_PAIRS = _Spelled("<vscale x 16 x i8>"), _Spelled("<vscale x 8 x bfloat>")
_BY_LANE = {
    None: ("fmla.lane.{}", None),
    "s8": ("sdot.lane.{}", _BYTES),
    "u8": ("sudot.lane.{}", _BYTES),
    "bf16": ("bfdot.lane.v2", _BF16_PAIRS),
}


def _scalable_type(fixed: ir.VectorType) -> tuple[ir.Type, str]:
    """The type, and its name in an intrinsic's."""
    lanes = fixed.count * _NEON_BYTES // register_bytes(fixed)
    return _Spelled(
        f"<vscale x {lanes} x {fixed.element}>"
    ), f"nxv{lanes}{fixed.element.intrinsic_name}"


def _scalable(register: ir.Value) -> ir.Value:
    kind, name = _scalable_type(register.type)
    return emit_call(
        f"llvm.vector.insert.{name}.{mangled(register.type)}",
        kind,
        ir.Constant(kind, ir.Undefined),
        register,
        I64(0),
    )


def _sve(name: str, result: ir.VectorType, *arguments: ir.Value) -> ir.Value:
    """`name` has {} where the result's type belongs."""
    kind, suffix = _scalable_type(result)
    value = emit_call("llvm.aarch64.sve." + name.format(suffix), kind, *arguments)
    return emit_call(f"llvm.vector.extract.{mangled(result)}.{suffix}", result, value, I64(0))


def _full(like: ir.Value, number: int) -> ir.Value:
    return constant_vector(like.type.element, (number,) * like.type.count)


class Arm(Lowering):
    converts_f16, keeps_masks = True, False

    def __init__(self, target: Target) -> None:
        super().__init__(target)
        self.part_bytes = target.vector_bytes  # Zips and unzips span the whole register.

    def dot(self, dot: Dot, left: ir.Value, right: ir.Value, total: ir.Value) -> ir.Value:
        # SVE always has its dot product of bytes, even where NEON lacks one.
        is_neon = register_bytes(total.type) == _NEON_BYTES and dot.feature != "sve"
        if dot.src == "bf16":
            # Scalable first: fixed vectors of bfloat wider than NEON's go through the stack.
            pairs = _Spelled("<8 x bfloat>") if is_neon else _BF16_PAIRS
            factors = [
                builder().bitcast(each if is_neon else _scalable(each), pairs)
                for each in (right, left)
            ]
            if is_neon:
                return emit_call(
                    "llvm.aarch64.neon.bfdot.v4f32.v8bf16", total.type, total, *factors
                )
            return _sve("bfdot", total.type, _scalable(total), *factors)
        name, factors = (
            "usdot" if dot.src == "u8" else "sdot",
            [as_vector_of(_I8, each) for each in (left, right)],
        )
        if is_neon:
            return emit_call(
                f"llvm.aarch64.neon.{name}.v4i32.v16i8",
                total.type,
                total,
                *(factors if dot.src == "u8" else factors[::-1]),
            )
        return _sve(name + ".{}", total.type, *map(_scalable, (total, *factors)))

    def permute(self, register: ir.Value, picks: ir.Value) -> ir.Value:
        if register_bytes(register.type) > _NEON_BYTES:
            return _sve("tbl.{}", register.type, _scalable(register), _scalable(picks))
        size = _NEON_BYTES // picks.type.count  # NEON picks bytes.
        each, ramp = (
            int.from_bytes(bytes(values), "little") for values in ([size] * size, range(size))
        )
        places = as_vector_of(
            _I8, builder().add(builder().mul(picks, _full(picks, each)), _full(picks, ramp))
        )
        picked = emit_call(
            "llvm.aarch64.neon.tbl1.v16i8", places.type, as_vector_of(_I8, register), places
        )
        return builder().bitcast(picked, register.type)

    def pick(self, first: ir.Value, second: ir.Value, lanes: Sequence[int]) -> ir.Value:
        """LLVM would take SVE registers apart through the stack."""
        if register_bytes(first.type) <= _NEON_BYTES:
            return super().pick(first, second, lanes)
        count, halves = first.type.count, []
        element = ir.IntType(8 * register_bytes(first.type) // count)
        for index, source in enumerate((first, second)):
            picks = constant_vector(
                element, tuple(n % count if n // count == index else -1 for n in lanes)
            )
            halves.append(self.permute(as_vector_of(element, source), picks))
        return builder().bitcast(builder().or_(*halves), first.type)

    def look_up(self, table: Sequence[ir.Value], codes: ir.Value) -> ir.Value:
        """A code beyond an instruction's part of the table gives zero, or leaves what was there."""
        lanes, found = codes.type.count, codes.type(None)
        together = 4 if lanes == _NEON_BYTES else 1
        for first in range(0, len(table), together):
            places = builder().sub(codes, _full(codes, first * lanes))
            if together > 1:
                found = emit_call(
                    "llvm.aarch64.neon.tbx4.v16i8",
                    codes.type,
                    found,
                    *table[first : first + together],
                    places,
                )
            else:
                found = builder().or_(
                    found, _sve("tbl.{}", codes.type, _scalable(table[first]), _scalable(places))
                )
        return found

    def multiplier(self, dot: Dot | None, place: Pointer, lanes: int) -> MultiplyAdd | None:
        """Neoverse cores multiply by one lane for free, but spend a multiplier's turn on loading a
        broadcast. On A64FX, the one CPU with 64-byte vectors, it is the other way round."""
        vector, nbytes = (
            ir.VectorType(element_type(place.dtype), lanes),
            lanes * place.dtype.itemsize,
        )
        if nbytes not in (_NEON_BYTES, 2 * _NEON_BYTES) or not (dot or place.dtype.kind == "f"):
            return None
        if nbytes == _NEON_BYTES:
            register = emit_hidden(
                builder().insert_element(vector(ir.Undefined), place[0].value, I32(0)), "w"
            )
            left = emit_shuffle(register, register, [0] * lanes)
            fused = partial(emit_call, f"llvm.fma.{mangled(vector)}", vector)
            return partial(self.dot, dot, left) if dot else partial(fused, left)
        # Of the 16 bytes that this load repeats, it reads only the first element.
        (kind, suffix), count = _scalable_type(vector), _NEON_BYTES // place.dtype.itemsize
        first = emit_call(
            f"llvm.aarch64.sve.ptrue.nxv{count}i1", _Spelled(f"<vscale x {count} x i1>"), _ONE_LANE
        )
        left = emit_call(f"llvm.aarch64.sve.ld1rq.{suffix}", kind, first, place.to(_I8))
        name, parts = _BY_LANE[dot.src if dot else None]

        def multiply_add(right: ir.Value, total: ir.Value) -> ir.Value:
            factors = (builder().bitcast(each, parts or kind) for each in (_scalable(right), left))
            return _sve(name, vector, _scalable(total), *factors, I32(0))

        return multiply_add

    def pause(self) -> None:
        emit_call("llvm.aarch64.isb", ir.VoidType(), I32(15))
