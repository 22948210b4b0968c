"""What verbs need from an instruction set, beyond what LLVM can select from plain IR."""

from __future__ import annotations

import pkgutil
from collections.abc import Callable, Sequence
from functools import reduce

import numpy as np
from llvmlite import ir

from nbdnn.simd.target import Dot, Target
from nbdnn.simd.values import I32, Pointer, builder, compiling_for, constant_vector, emit_shuffle

MultiplyAdd = Callable[[ir.Value, ir.Value], ir.Value]
_BY_FAMILY = {"x86_64": "nbdnn.simd.x86:X86", "aarch64": "nbdnn.simd.arm:Arm"}


class Lowering:
    """A target's row says whether plans may use the methods that have no default here.

    Those that return None leave the job to portable code.
    """

    # Shuffles that stay within, or move whole, parts of this size are the cheapest.
    part_bytes = 16
    converts_f16 = False
    keeps_masks = True  # in registers of their own, from one block of code to the next

    def __init__(self, target: Target) -> None:
        self.target = target

    def dot(self, dot: Dot, left: ir.Value, right: ir.Value, total: ir.Value) -> ir.Value:
        raise NotImplementedError

    def permute(self, register: ir.Value, picks: ir.Value) -> ir.Value:
        """Of floats, by integers of their size."""
        raise NotImplementedError

    def look_up(self, table: Sequence[ir.Value], codes: ir.Value) -> ir.Value:
        raise NotImplementedError

    def multiplier(self, dot: Dot | None, place: Pointer, lanes: int) -> MultiplyAdd | None:
        """Loads one element, and gives a function `(right, total)` that adds its product."""
        return None

    def scale(self, register: ir.Value, exponents: ir.Value) -> ir.Value | None:
        """Times 2 to the power of whole floats."""
        return None

    def pack_bytes(self, registers: Sequence[ir.Value], dtype: np.dtype) -> ir.Value | None:
        """Several s32 registers, saturated, as one of bytes. It may have spare lanes."""
        return None

    def to_nearest(self, register: ir.Value) -> ir.Value | None:
        """Floats as s32. One that is NaN or too large either way gives the lowest integer."""
        return None

    def as_words(self, parts: Sequence[ir.Value]) -> ir.Value:
        """32-bit words, with a byte from each of up to four vectors and then zeros."""
        lanes = parts[0].type.count
        wide = (builder().zext(part, ir.VectorType(I32, lanes)) for part in parts)
        moved = (
            builder().shl(each, constant_vector(I32, (8 * i,) * lanes))
            for i, each in enumerate(wide)
        )
        return reduce(builder().or_, moved)

    def pick(self, first: ir.Value, second: ir.Value, lanes: Sequence[int]) -> ir.Value:
        """A shuffle that follows no pattern."""
        return emit_shuffle(first, second, lanes)

    def pause(self) -> None:
        """Within a loop that waits for another thread."""


def lowering() -> Lowering:
    """That of the target which is being compiled for."""
    target = compiling_for.get()
    return (pkgutil.resolve_name(name) if (name := _BY_FAMILY.get(target.family)) else Lowering)(
        target
    )
