"""The rules by which the matrix kernel splits its factors and sizes its tiles. Nothing is timed."""

from __future__ import annotations

from math import prod
from typing import NamedTuple

from nbdnn.conv.desc import ConvDesc
from nbdnn.conv.problem import Gemm
from nbdnn.gpu.engine import Gpu
from nbdnn.layouts.dtypes import itemsize
from nbdnn.layouts.window import ceil_div

_REGISTERS = 65536  # of a processor
_RESERVED_BYTES = 4096  # of shared memory, by the driver and by small tiles such as that of ones
_LONGEST_SPLIT = 1 << 15  # in terms
_NARROW_PENALTY = 1.13  # of 64 columns against 128, which cut the left factor half as often
_MOST_LATE_USES = 512  # An element of src that is in more products repays a pass to cut it.
_MANY_USES = 2048  # of both factors' elements, which repay a pass over diff_dst too
_STEPS_AROUND = 8  # what it costs to start a program, and to store and add up its partial sums


class Split(NamedTuple):
    """An f32 is cut into `pieces` of `dtype`, and piece i meets piece j where i + j < pieces.

    Pieces of "f32" hold tf32 values.
    """

    dtype: str
    pieces: int


# Named for their products. Two pieces of bf16 can err by 3e-5, and so serve only `fpmath`.
BF16X6, BF16X3, BF16 = Split("bf16", 3), Split("bf16", 2), Split("bf16", 1)
TF32, F16 = Split("f32", 1), Split("f16", 1)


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
    """`tall` × `wide` sums, over `depth` terms a step.

    Data has pixels × channels. The weights' gradient takes the swapped form, oc × (tap, ic).
    """

    tall: int
    wide: int
    depth: int
    warps: int
    stages: int
    occupancy: int  # programs for each processor that registers leave room for
    cut_late: int  # factors, from the left, cut as they are loaded and not in a pass of their own
    chunk: int  # the most terms that are added up in a row
    longest: int  # the most terms in a split of the sum

    @property
    def registers(self) -> int:
        """The most for each thread."""
        return min(255, _REGISTERS // (32 * self.warps * self.occupancy) // 8 * 8)


def power_of_two(size: int, least: int, most: int) -> int:
    """The first that holds `size`, within bounds."""
    return min(max(1 << (max(size, 1) - 1).bit_length(), least), most)


def _chunk(desc: ConvDesc, split: Split) -> int:
    """Tensor cores truncate as they add, so their error grows in line with the terms."""
    if desc.arithmetic.sums == "s32":
        return 256  # 256 · 255² < 2²⁴, so these sums are exact.
    if split.pieces > 1:
        return 144 * 32  # Each step is rounded once, and f32 promises 167 roundings.
    is_exact = itemsize(desc.arguments[desc.outputs[0]].dtype) >= 4
    return 512 if is_exact and desc.attributes.fpmath == "strict" else _LONGEST_SPLIT


class _Form(NamedTuple):
    tall: int
    wide: int
    warps: int
    occupancy: int


def _of_pieces(gemm: Gemm, gpu: Gpu) -> _Form:
    """Each product of pieces waits for the last, so other programs must fill the gaps."""

    def cost(wide: int, occupancy: int) -> int:
        programs = gemm.batch * ceil_div(gemm.m, 64) * ceil_div(gemm.n, wide)
        return ceil_div(programs, occupancy * gpu.processors) * occupancy * wide

    if gemm.n > 64 and cost(128, 2) < cost(64, 3) * _NARROW_PENALTY:
        return _Form(64, 128, warps=4, occupancy=2)
    # Where a step spans several taps, it is the gathering that takes the time.
    return _Form(64, power_of_two(gemm.n, 16, 64), warps=4, occupancy=4 if gemm.k % 32 else 3)


def _repays_long_steps(gemm: Gemm, gpu: Gpu) -> bool:
    """Steps of 64 terms leave room for two stages only, so they need many programs and terms."""
    programs = gemm.batch * ceil_div(gemm.m, 64) * ceil_div(gemm.n, 128)
    is_long = gemm.k >= 1024 and gemm.k % 64 == 0
    return is_long and programs >= 5 * gpu.processors and gpu.shared_bytes > 200 << 10


def _of_data(gemm: Gemm, is_chunked: bool, gpu: Gpu) -> _Form:
    tall, wide = power_of_two(gemm.m, 64, 128), power_of_two(gemm.n, 16, 128)
    if gemm.batch * ceil_div(gemm.m, tall) * ceil_div(gemm.n, wide) < gpu.processors * 2 // 3:
        tall = 64
    if tall == wide == 128:
        return _Form(tall, wide, warps=8, occupancy=1 if is_chunked else 2)
    return _Form(tall, wide, warps=4, occupancy=2)


def _of_gradient(gemm: Gemm, is_half_cut: bool) -> _Form:
    """Each program stores a whole tile of partial sums, so few and large ones are best."""
    tall, wide = power_of_two(gemm.n, 64, 64 if is_half_cut else 128), power_of_two(gemm.m, 16, 128)
    warps = 8 if tall == wide == 128 else 4
    return _Form(tall, wide, warps, occupancy=3 if tall == 64 >= wide else 8 // warps)


def _gradients_cut_late(desc: ConvDesc, gemm: Gemm) -> int:
    uses = gemm.n * prod(axis.kernel / axis.stride for axis in desc.problem.axes)
    if uses <= _MOST_LATE_USES:
        return 2
    return 0 if min(uses, gemm.m) >= _MANY_USES else 1


def tile_for(desc: ConvDesc, gemm: Gemm, split: Split, gpu: Gpu) -> Tile:
    chunk, is_cut, cut_late = _chunk(desc, split), split.pieces > 1, 1
    depth = power_of_two(gemm.k, 16, 32 if is_cut or split.dtype == "f32" else 64)
    if desc.direction == "backward_weights":
        cut_late = _gradients_cut_late(desc, gemm) if is_cut else 1
        tall, wide, warps, occupancy = _of_gradient(gemm, is_cut and cut_late == 1)
    elif is_cut:
        tall, wide, warps, occupancy = _of_pieces(gemm, gpu)
        depth = 64 if wide == 128 and _repays_long_steps(gemm, gpu) else depth
    else:
        tall, wide, warps, occupancy = _of_data(gemm, gemm.k > chunk, gpu)
    nbytes = split.pieces * itemsize(split.dtype)
    left = desc.src if desc.direction == "forward" else desc.dst
    step_bytes = depth * (
        tall * (4 if left.dtype == "f32" and cut_late else nbytes) + wide * nbytes
    )
    # Two stages, without which no load is early, come before the occupancy.
    room = max(2, (gpu.shared_bytes // occupancy - _RESERVED_BYTES) // step_bytes)
    stages = min(4 if warps == 8 else 3, room, ceil_div(gemm.k, depth) + 1)
    longest = chunk if is_cut else _LONGEST_SPLIT
    return Tile(tall, wide, depth, warps, stages, occupancy, cut_late, chunk, longest)


def splits_for(tile: Tile, programs: int, steps: int, gpu: Gpu) -> int:
    """Into how many parts a sum is split, each with its own `programs`, so that waves are full."""
    wave, least = tile.occupancy * gpu.processors, ceil_div(steps * tile.depth, tile.longest)

    def cost(splits: int) -> int:
        return ceil_div(splits * programs, wave) * (ceil_div(steps, splits) + _STEPS_AROUND)

    first = ceil_div(least * programs, wave)
    return min((max(least, n * wave // programs) for n in range(first, first + 4)), key=cost)
