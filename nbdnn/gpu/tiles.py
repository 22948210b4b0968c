"""The rules by which the matrix kernel splits its factors and sizes its tiles. Nothing is timed."""

from __future__ import annotations

from typing import NamedTuple

from nbdnn.conv.desc import ConvDesc
from nbdnn.conv.problem import Gemm
from nbdnn.gpu.engine import Gpu
from nbdnn.layouts.dtypes import itemsize
from nbdnn.layouts.window import ceil_div

_REGISTERS = 65536  # of a processor
_LONGEST_SPLIT = 1 << 15  # in terms
_STEPS_AROUND = 8  # what it costs to start a program, and to store and add up its partial sums


class Split(NamedTuple):
    """An f32 is cut into `pieces` of `dtype`, and piece i meets piece j where i + j < pieces.

    Pieces of "f32" hold tf32 values.
    """

    dtype: str
    pieces: int


# Named for their products. Two pieces of bf16 can err by 3e-5, and so serve only `fpmath`.
BF16X6, BF16X3, BF16 = Split("bf16", 3), Split("bf16", 2), Split("bf16", 1)
TF32X3, TF32, F16 = Split("f32", 2), Split("f32", 1), Split("f16", 1)


def split_for(desc: ConvDesc, types: tuple[str, str]) -> Split:
    fpmath = desc.attributes.fpmath
    if types == ("f16", "f16"):
        return F16
    if all(name == "bf16" or itemsize(name) == 1 for name in types) or fpmath in ("bf16", "any"):
        return BF16
    if fpmath == "strict":
        return BF16X6
    # Tensor cores cannot transpose tf32, and the weights' gradient has both factors transposed.
    return BF16X3 if desc.direction == "backward_weights" else TF32


class Tile(NamedTuple):
    """`rows` × `columns` sums, over `depth` terms a step. Rows are the GEMM view's M."""

    rows: int
    columns: int
    depth: int
    warps: int
    stages: int
    swapped: bool  # computes Cᵀ = Bᵀ · Aᵀ
    splits_ahead: bool  # cuts the left factor in a pass of its own, as the right one always is
    chunk: int  # the most terms that tensor cores add up in a row
    occupancy: int  # programs for each processor that registers leave room for

    @property
    def registers(self) -> int:
        """The most for each thread."""
        return min(255, _REGISTERS // (32 * self.warps * self.occupancy) // 8 * 8)

    def cuts_late(self, is_first: bool) -> bool:
        """Only the left factor of a product can come from registers."""
        return is_first != self.swapped and not self.splits_ahead


def power_of_two(size: int, least: int, most: int) -> int:
    """The first that holds `size`, within bounds."""
    return min(max(1 << (max(size, 1) - 1).bit_length(), least), most)


def _chunk(desc: ConvDesc) -> int:
    """Tensor cores truncate as they add, so their error grows in line with the terms."""
    if desc.arithmetic.sums == "s32":
        return 256  # 256 · 255² < 2²⁴, so these sums are exact.
    is_exact = itemsize(desc.arguments[desc.outputs[0]].dtype) >= 4
    return 512 if is_exact and desc.attributes.fpmath == "strict" else _LONGEST_SPLIT


def tile_for(desc: ConvDesc, gemm: Gemm, split: Split, gpu: Gpu) -> Tile:
    chunk, for_weights = _chunk(desc), desc.direction == "backward_weights"
    terms = min(gemm.k, _LONGEST_SPLIT) if for_weights else gemm.k
    is_heavy = split.pieces > 1 or terms > chunk  # It holds two or three sets of sums.
    depth = power_of_two(gemm.k, 16, 32 if split.pieces > 1 or split.dtype == "f32" else 64)
    # The right factor is cut in a pass of its own, so that is the smaller one.
    swapped = for_weights and gemm.n > gemm.m
    left, right = (gemm.n, gemm.m) if swapped else (gemm.m, gemm.n)
    tall, wide = power_of_two(left, 64, 128), power_of_two(right, 16, 128)

    def programs() -> int:
        return gemm.batch * ceil_div(left, tall) * ceil_div(right, wide)

    if not for_weights and programs() < gpu.processors * 2 // 3:
        tall = 64
    warps = 8 if tall == 128 and (is_heavy or wide == 128) else 4
    step_bytes = depth * (tall * (4 if split.pieces > 1 else 2) + wide * split.pieces * 2)
    step_bytes *= itemsize(split.dtype) // 2
    # Without several sets of sums, registers leave room for two programs on a processor.
    occupancy = 1 if is_heavy and warps == 8 and wide >= 64 else 2
    room = (gpu.shared_bytes // occupancy - 4096) // step_bytes
    stages = max(1, min(4, room, ceil_div(gemm.k, depth) + 1))
    rows, columns = (wide, tall) if swapped else (tall, wide)
    return Tile(rows, columns, depth, warps, stages, swapped, False, chunk, occupancy)


def splits_for(tile: Tile, programs: int, steps: int, gpu: Gpu) -> int:
    """Into how many parts a sum is split, each with its own `programs`, so that waves are full."""
    wave, least = tile.occupancy * gpu.processors, ceil_div(steps * tile.depth, _LONGEST_SPLIT)

    def cost(splits: int) -> int:
        return ceil_div(splits * programs, wave) * (ceil_div(steps, splits) + _STEPS_AROUND)

    first = ceil_div(least * programs, wave)
    return min((max(least, n * wave // programs) for n in range(first, first + 4)), key=cost)
