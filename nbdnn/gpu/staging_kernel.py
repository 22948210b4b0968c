"""The kernel of `staging.py`, and the cutting of an f32 into pieces that tensor cores take."""

import triton
import triton.language as tl

from nbdnn.gpu.indexing_kernel import address, read, span, unravel


@triton.jit
def cut(value: tl.tensor, dtype: tl.constexpr, count: tl.constexpr) -> tl.tuple:
    """Pieces that add up to `value`, largest first.

    All but the last are truncated, as rounding up could overflow. What is not finite has ±1 for
    those, and so lies in the last, which meets no other factor's low pieces: they might be 0.
    """
    pieces: tl.tuple = ()
    if count > 1:
        mask = tl.where(tl.abs(value) < float("inf"), -0x10000, -0x40800000)
    for _ in tl.static_range(count - 1):
        piece = (value.to(tl.int32, bitcast=True) & mask).to(tl.float32, bitcast=True)
        pieces = pieces + (piece.to(dtype),)
        value -= piece
    return pieces + (value.to(dtype),)


@triton.jit
def _place(plan: tl.tuple, item: tl.tensor, transposed: tl.constexpr) -> tl.tuple:
    across: tl.constexpr = (plan.groups * plan.padded + plan.columns - 1) // plan.columns
    pixel = span(item // across, plan.rows, transposed)
    column = span(item % across, plan.columns, not transposed)
    pixels = unravel(pixel, plan.spatial)
    index = (pixels[0], column // plan.padded, column % plan.padded) + pixels[1:]
    return index, (pixel < plan.pixels) & (column < plan.groups * plan.padded)


@triton.jit
def staging_kernel(pointers: tl.tuple, plan: tl.tuple, index_type: tl.constexpr) -> None:
    item = tl.program_id(0).to(index_type)
    # Threads run along a tile's last axis, which must be the one that is close together.
    index, live = _place(plan, item, plan.transposes)
    value = read(pointers, plan.src, index, live & (index[2] < plan.channels))
    if plan.transposes:
        value = tl.trans(value)
    place, inside = _place(plan, item, False)
    dst = address(pointers, plan.dst, place, inside)
    pieces = cut(value, dst.dtype.element_ty, plan.pieces)
    for piece in tl.static_range(len(pieces)):
        tl.store(dst + piece * plan.piece_pitch, pieces[piece], inside)
