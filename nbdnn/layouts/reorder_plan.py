"""Plans a reorder: cuts each box into patches for a move, and patches into items for threads."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import lru_cache
from math import gcd, prod
from typing import NamedTuple

import numpy as np

from nbdnn.layouts.boxes import Box, Loop, copied_boxes, padding_boxes
from nbdnn.layouts.memory_desc import MemoryDesc
from nbdnn.layouts.moves import (
    MOST_FIELDS,
    MOST_TRANSPOSED_LANES,
    MoveSpec,
    Types,
    choose_move,
    filling_move,
    move_call,
    narrowed,
)
from nbdnn.layouts.window import ceil_div, round_up
from nbdnn.runtime.memory import LINE_BYTES
from nbdnn.runtime.program import Engine, Ref, Step
from nbdnn.runtime.spec import Call, Spec
from nbdnn.simd.target import Target

_TRANSPOSED_SPAN = 256
_LONG_SPAN, _LONG_SPAN_BYTES = 1024, 8 << 20  # for each thread; memory repays longer runs
_CELL_SPAN = 64
# A result this large would not stay in cache, so it is written without being read first.
LEAST_STREAMED_BYTES = 16 << 20
_PAGE_BYTES = 4096
_ITEM_BYTES = 64 << 10
_BYTES_PER_CYCLE, _CACHED_BYTES = 8, 4 << 20  # The bytes past those take twice as long.
_ONCE, _ONE_ELEMENT = Loop(1, 0, 0), Loop(1, 1, 1)


@dataclass(frozen=True)
class ReorderSpec(Spec):
    factory = "nbdnn.layouts.reorder_kernel:reorder_kernel"
    scalar = True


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
    src_itemsize: int
    dst_itemsize: int
    move: Call


def reorder_cycles(desc: MemoryDesc, other: MemoryDesc | None = None) -> float:
    """Of a copy between the two, whose shuffles take as long for narrow elements as for words."""
    transposes = other is not None and _run_axis(desc) != _run_axis(other)
    nbytes = prod(desc.shape) * max(desc.numpy_dtype.itemsize, 4 * transposes)
    return (nbytes + max(0, nbytes - _CACHED_BYTES)) / _BYTES_PER_CYCLE


def _run_axis(desc: MemoryDesc) -> int | None:
    """The axis along which elements lie side by side."""
    if desc.blocks:
        return desc.blocks[-1].axis
    moving = (axis for axis, size in enumerate(desc.shape) if size > 1)
    return next((axis for axis in moving if desc.strides[axis] == 1), None)


@lru_cache(maxsize=128)
def reorder_steps(
    src: MemoryDesc, dst: MemoryDesc, src_ref: Ref, dst_ref: Ref, engine: Engine
) -> tuple[Step, ...]:
    """Steps that copy every element and zero the padding of `dst`."""
    types = Types.of(src.numpy_dtype, dst.numpy_dtype)
    boxes, spare = list(copied_boxes(src, dst)), sum(dst.padded_shape) - sum(dst.shape)
    filling = None
    if len(dst.blocks) == len(boxes) == 1 and dst.outer_shape[dst.blocks[0].axis] == 1 and spare:
        lone = (_ONE_ELEMENT,) * (dst.shape[dst.blocks[0].axis] == 1)  # It has no loop of its own.
        box = boxes[0]._replace(loops=(*lone, *boxes[0].loops))
        run, across, *_ = (*box.loops, _ONCE, _ONCE)
        if filling := filling_move(run, across, spare, types, engine.target):
            boxes = [box]
    copies = (_step(box, filling, types, src_ref, dst_ref, engine) for box in boxes)
    padding = () if filling else zero_padding_steps(dst, dst_ref, engine)
    return (*copies, *padding, *(dst.appendix.steps(dst_ref, engine) if dst.appendix else ()))


def zero_padding_steps(desc: MemoryDesc, ref: Ref, engine: Engine) -> list[Step]:
    return _zeroing(padding_boxes(desc), desc.numpy_dtype, ref, engine)


def zeroing_steps(desc: MemoryDesc, ref: Ref, engine: Engine) -> list[Step]:
    """For every element, and any padding."""
    whole = desc.with_padding()
    return _zeroing(copied_boxes(whole, whole), desc.numpy_dtype, ref, engine)


def _zeroing(boxes: Iterable[Box], dtype: np.dtype, ref: Ref, engine: Engine) -> list[Step]:
    types = Types.of(dtype, dtype)
    return [_step(box, MoveSpec("zero", types, 1), types, ref, ref, engine) for box in boxes]


def _step(
    box: Box, given: MoveSpec | None, types: Types, src_ref: Ref, dst_ref: Ref, engine: Engine
) -> Step:
    """`given` is the move, or the kind of move that zeroes, if that is not left to choose."""
    box, types = (box, types) if given else _in_wider_words(box, types)
    plan = _plan_box(box, given, types, engine)
    nbytes = prod(loop.size for loop in box.loops) * types.held.itemsize
    items = ceil_div(plan.patches, plan.patches_per_item)
    refs = [src_ref.moved(box.src * plan.src_itemsize), dst_ref.moved(box.dst * plan.dst_itemsize)]
    return Step(
        Call(ReorderSpec(), plan), items, engine.threads_for(nbytes / _BYTES_PER_CYCLE), 0, refs
    )


def _in_wider_words(box: Box, types: Types) -> tuple[Box, Types]:
    """A few narrow elements that stay together, as a dot product's do, move as one."""
    run, *outer = box.loops or (_ONCE,)
    nbytes, steps = run.size * types.src.itemsize, (*box[:2], *(s for o in outer for s in o[1:]))
    if types.converts or run[1:] != (1, 1) or nbytes not in (2, 4) or gcd(*steps) % run.size:
        return box, types
    loops = tuple(Loop(size, src // run.size, dst // run.size) for size, src, dst in outer)
    word = np.dtype(f"u{nbytes}")
    return Box(box.src // run.size, box.dst // run.size, loops), Types(word, word)


def _choose(
    box: Box, given: MoveSpec | None, types: Types, target: Target
) -> tuple[MoveSpec, list[Loop]]:
    """The move, and the box's loops with the move's two in front."""
    run, *outer = box.loops or (_ONE_ELEMENT,)

    def take(src_stride: int) -> Loop:
        found = next((loop for loop in outer if loop.src == src_stride), None)
        return outer.pop(outer.index(found) if found else 0) if outer else _ONCE

    if given and given.spare:
        return given, [run, *outer]
    if given:
        if run.dst != 1:
            run, outer = _ONE_ELEMENT, [run, *outer]
        return MoveSpec("zero", types, narrowed(types.lanes(target), run.size)), [
            run,
            take(0),
            *outer,
        ]
    if run[1:] == (1, 1) and run.size in _cell_sizes(types.held.itemsize) and outer:
        move = MoveSpec("gather", types, run.size)
        loops = [outer.pop(0), take(run.size)]
        # Taking a short loop first keeps both sides sequential.
        if 1 < loops[1].size <= min(loops[0].size, MOST_FIELDS):
            loops.reverse()
        return move, loops + outer
    across = take(1)
    return choose_move(run, across, types, target), [run, across, *outer]


def _plan_box(box: Box, given: MoveSpec | None, types: Types, engine: Engine) -> ReorderPlan:
    move, (run, across, *outer) = _choose(box, given, types, engine.target)
    cell = move.lanes if move.kind == "gather" else 1
    item_size = _ITEM_BYTES // (types.held.itemsize * cell)
    tables = []
    if move.kind == "transpose":
        runs, crossings = _extended([run], [across], outer)
        nbytes = prod(loop.size for loop in box.loops) * types.held.itemsize
        span = _LONG_SPAN if nbytes > _LONG_SPAN_BYTES * engine.threads else _TRANSPOSED_SPAN
        run_span, across_span = (_span(loops, span, move.lanes) for loops in (runs, crossings))
        if len(runs) + len(crossings) > 2:
            tables = [
                _offsets([(loop.size, loop.src) for loop in runs], run_span.patch),
                _offsets([(loop.size, loop.dst) for loop in crossings], across_span.patch),
            ]
    else:
        run_patch = _CELL_SPAN if cell > 1 and across.size > 1 else item_size
        run_span = _span([run], run_patch, move.lanes)
        across_patch = max(item_size // run_span.patch, move.fields)
        across_span = _span([across], across_patch, move.lanes if move.fields else 1)
    if _should_stream(box, move, across):
        move = replace(move, streams=True)
    return ReorderPlan(
        run=run_span,
        across=across_span,
        outer=outer,
        patches=run_span.patches * across_span.patches * prod(loop.size for loop in outer),
        patches_per_item=ceil_div(item_size, run_span.patch * across_span.patch),
        src_itemsize=types.src.itemsize,
        dst_itemsize=types.dst.itemsize,
        move=move_call(move, run, across, tables),
    )


def _should_stream(box: Box, move: MoveSpec, across: Loop) -> bool:
    itemsize = move.types.dst.itemsize
    if move.kind not in ("gather", "transpose") or move.lanes * itemsize != LINE_BYTES:
        return False
    # Rows a whole number of pages apart would all fight over one set of the cache.
    collide = move.kind == "transpose" and across.dst * itemsize % _PAGE_BYTES == 0
    nbytes = prod(loop.size for loop in box.loops) * itemsize
    large = nbytes >= LEAST_STREAMED_BYTES // (4 if collide else 1)
    return large and all(loop.dst == 1 or loop.dst % move.lanes == 0 for loop in box.loops)


def _cell_sizes(itemsize: int) -> list[int]:
    return [nbytes // itemsize for nbytes in (8, 16, 32, 64) if nbytes > itemsize]


def _extended(
    runs: list[Loop], crossings: list[Loop], outer: list[Loop]
) -> tuple[list[Loop], list[Loop]]:
    """Lengthen short spans with outer loops that continue them, as `ic` continues 3×3 taps."""
    sides = [(crossings, "src"), (runs, "dst")]
    # One loop may continue both. A run of a dot product's word, or of a fold, needs it most.
    for loops, side in sides[::-1] if runs[0].size < min(crossings[0].size, 5) else sides:
        while (size := prod(loop.size for loop in loops)) < 2 * MOST_TRANSPOSED_LANES:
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
