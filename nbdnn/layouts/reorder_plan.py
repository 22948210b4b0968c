"""Plans a reorder: for each box, which two spans its kernel vectorises and how threads share it.

The `run` is the span that is contiguous in dst. If it is contiguous in src too, rows are copied.
Otherwise `across`, the span that is contiguous in src, is transposed with it. With neither,
elements are gathered one by one.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import lru_cache
from math import prod
from typing import Literal, NamedTuple

import numpy as np

from nbdnn.layouts.boxes import Box, Loop, copied_boxes, padding_boxes
from nbdnn.layouts.memory_desc import MemoryDesc
from nbdnn.layouts.window import ceil_div, round_up
from nbdnn.runtime.memory import LINE_BYTES
from nbdnn.runtime.program import Engine, Ref, Step
from nbdnn.runtime.spec import Call, Spec

Move = Literal["copy", "zero", "gather", "transpose", "interleave", "deinterleave"]

_MOST_TRANSPOSED_LANES = 16  # A larger square does not fit in registers.
_MOST_FIELDS = 8
_TRANSPOSED_SPAN = 256
_CELL_SPAN = 64
# A result this large would not stay in cache, so it is written without being read first.
_LEAST_STREAMED_BYTES = 16 << 20
_PAGE_BYTES = 4096
_ITEM_BYTES = 64 << 10
_BYTES_PER_CYCLE = 8
_ONCE = Loop(1, 0, 0)


@dataclass(frozen=True)
class ReorderSpec(Spec):
    factory = "nbdnn.layouts.reorder_kernel:reorder_kernel"
    move: Move
    dtype: np.dtype
    lanes: int
    fields: int
    streams: bool


class Span(NamedTuple):
    """`size` elements, of which a patch takes `patch`, and the strides from patch to patch."""

    size: int
    patch: int
    patches: int
    src: int
    dst: int


class ReorderPlan(NamedTuple):
    run: Span
    across: Span
    outer: list[Loop]
    patches: int
    patches_per_item: int
    # Within a patch: strides for plain moves, and tables of row offsets for transposes.
    run_step: Loop
    across_step: Loop
    src_rows: list[int]
    dst_rows: list[int]


def reorder_cycles(desc: MemoryDesc) -> float:
    return prod(desc.shape) * desc.numpy_dtype.itemsize / _BYTES_PER_CYCLE


@lru_cache(maxsize=128)
def reorder_steps(
    src: MemoryDesc, dst: MemoryDesc, src_ref: Ref, dst_ref: Ref, engine: Engine
) -> tuple[Step, ...]:
    """Steps that copy every element and zero the padding of `dst`."""
    copies = (_step(box, False, dst, src_ref, dst_ref, engine) for box in copied_boxes(src, dst))
    return (*copies, *zero_padding_steps(dst, dst_ref, engine))


def zero_padding_steps(desc: MemoryDesc, ref: Ref, engine: Engine) -> list[Step]:
    return [_step(box, True, desc, ref, ref, engine) for box in padding_boxes(desc)]


def _step(
    box: Box, is_padding: bool, dst: MemoryDesc, src_ref: Ref, dst_ref: Ref, engine: Engine
) -> Step:
    itemsize = dst.numpy_dtype.itemsize
    spec, plan = _plan_box(box, is_padding, itemsize, engine.target.lanes(itemsize))
    nbytes = prod(loop.size for loop in box.loops) * itemsize
    items = ceil_div(plan.patches, plan.patches_per_item)
    refs = [src_ref.moved(box.src * itemsize), dst_ref.moved(box.dst * itemsize)]
    return Step(Call(spec, plan), items, engine.threads_for(nbytes / _BYTES_PER_CYCLE), 0, refs)


def _plan_box(
    box: Box, is_padding: bool, itemsize: int, lanes: int
) -> tuple[ReorderSpec, ReorderPlan]:
    dtype = np.dtype(f"u{itemsize}")
    run, *outer = box.loops or (Loop(1, 1, 1),)
    across = next((loop for loop in outer if loop.src == 1), None)
    fields, cell, src_rows, dst_rows = 0, 1, [], []
    move: Move
    if run.dst == 1 and run.src != 1 and across and not is_padding:
        outer.remove(across)
        lanes = min(lanes, _MOST_TRANSPOSED_LANES)
        most_fields = min(_MOST_FIELDS, lanes - 1)
        if run.size <= most_fields and across.dst == run.size:
            move, fields = "interleave", run.size
        elif across.size <= most_fields and run.src == across.size:
            move, fields = "deinterleave", across.size
        else:
            move = "transpose"
    elif run[1:] == (1, 1) and run.size in _cell_sizes(itemsize) and outer and not is_padding:
        # Each cell moves as one. Taking the shorter loop first keeps both sides sequential.
        move, lanes, cell = "gather", run.size, run.size
        run = outer.pop(0)
        across = next((loop for loop in outer if loop.src == cell), outer[0] if outer else _ONCE)
        outer = [loop for loop in outer if loop is not across]
        if 1 < across.size <= min(run.size, _MOST_FIELDS):
            run, across = across, run
    else:
        move = "zero" if is_padding else "copy" if run[1:] == (1, 1) else "gather"
        if move == "zero" and run.dst != 1:
            run, outer = Loop(1, 1, 1), [run, *outer]
        across = outer.pop(0) if outer else _ONCE
        lanes = 1 if move == "gather" else min(lanes, 1 << (run.size - 1).bit_length())

    item_size = _ITEM_BYTES // (itemsize * cell)
    if move == "transpose":
        runs, crossings = _extended([run], [across], outer)
        run_span = _span(runs, _TRANSPOSED_SPAN, lanes)
        across_span = _span(crossings, _TRANSPOSED_SPAN, lanes)
        src_rows = _offsets([(loop.size, loop.src) for loop in runs], run_span.patch)
        dst_rows = _offsets([(loop.size, loop.dst) for loop in crossings], across_span.patch)
    else:
        run_span = _span([run], _CELL_SPAN if cell > 1 and across.size > 1 else item_size, lanes)
        across_span = _span(
            [across], max(item_size // run_span.patch, fields), lanes if fields else 1
        )
    plan = ReorderPlan(
        run=run_span,
        across=across_span,
        outer=outer,
        patches=run_span.patches * across_span.patches * prod(loop.size for loop in outer),
        patches_per_item=ceil_div(item_size, run_span.patch * across_span.patch),
        run_step=run,
        across_step=across,
        src_rows=src_rows,
        dst_rows=dst_rows,
    )
    whole_lines = lanes * itemsize == LINE_BYTES and all(
        loop.dst == 1 or loop.dst % lanes == 0 for loop in box.loops
    )
    nbytes = prod(loop.size for loop in box.loops) * itemsize
    # Rows a whole number of pages apart would all fight over one set of the cache.
    collide = move == "transpose" and across.dst * itemsize % _PAGE_BYTES == 0
    large = nbytes >= _LEAST_STREAMED_BYTES // (4 if collide else 1)
    streams = move in ("gather", "transpose") and whole_lines and large
    return ReorderSpec(move, dtype, lanes, fields, streams), plan


def _cell_sizes(itemsize: int) -> list[int]:
    return [nbytes // itemsize for nbytes in (8, 16, 32, 64) if nbytes > itemsize]


def _extended(
    runs: list[Loop], crossings: list[Loop], outer: list[Loop]
) -> tuple[list[Loop], list[Loop]]:
    """Lengthen short spans with outer loops that continue them, as `ic` continues 3×3 taps."""
    for loops, side in ((crossings, "src"), (runs, "dst")):
        while (size := prod(loop.size for loop in loops)) < 2 * _MOST_TRANSPOSED_LANES:
            following = next((loop for loop in outer if getattr(loop, side) == size), None)
            if following is None:
                break
            outer.remove(following)
            loops.append(following)
    return runs, crossings


def _span(loops: list[Loop], patch: int, lanes: int) -> Span:
    """Patches of about `patch` elements, cut from the outermost of these nested loops."""
    *inner, cut = loops
    unit = prod(loop.size for loop in inner)
    even_share = ceil_div(cut.size, ceil_div(cut.size * unit, patch))
    taken = min(cut.size, round_up(even_share, lanes))
    patches = ceil_div(cut.size, taken)
    return Span(cut.size * unit, taken * unit, patches, taken * cut.src, taken * cut.dst)


def _offsets(loops: list[tuple[int, int]], count: int) -> list[int]:
    """The first `count` offsets of nested (size, stride) loops, innermost first."""
    offsets = [0]
    for size, stride in loops:
        steps = range(min(size, ceil_div(count, len(offsets))))
        offsets = [step * stride + offset for step in steps for offset in offsets]
    return offsets
