"""Weights as the product kernel reads them, and how they get that way.

    [group][panel of output channels][block of input channels][taps][ic / fold][oc][fold]

Prepared weights already lie so. Others are packed by a step of their own or, where each panel is
used only once or twice, chunk by chunk into a thread's cache just before use.
"""

from __future__ import annotations

from functools import lru_cache
from math import prod
from typing import NamedTuple

from nbdnn.conv.forward import GROUP, IC, OC, WEIGHTS, Forward
from nbdnn.conv.parts.product import choose_tile
from nbdnn.layouts.memory_desc import MemoryDesc
from nbdnn.layouts.reorder_plan import reorder_steps
from nbdnn.layouts.window import ceil_div, round_up
from nbdnn.runtime.memory import LINE_BYTES, Layout
from nbdnn.runtime.program import SHARED, Engine, Ref, Schedule, Step
from nbdnn.simd.shape import Shape
from nbdnn.simd.target import Target

# A chunk of a panel shares the L2 cache with the next chunk, the box's inputs and its sums.
_CHUNK_SHARE_OF_L2 = 0.3
_MOST_REPEATED_PACKINGS = 2


class Panels(NamedTuple):
    acc: Shape
    per_group: int
    ic_block: int
    chunk_ic: int
    chunks: int
    layout: MemoryDesc


class Strides(NamedTuple):
    """In bytes."""

    group: int
    panel: int
    chunk: int


class Packing(NamedTuple):
    steps: list[Step]


class PanelSource(NamedTuple):
    columns: int
    panels: int
    ic_block: int
    chunk_ic: int
    chunks: int
    chunk_size: int
    strides: Strides
    # For packing on the fly: the steps for a whole chunk, a last chunk, and both of a last panel.
    packings: list[Packing]
    buffer: int


class Weights(NamedTuple):
    ref: Ref
    source: PanelSource


def choose_panels(view: Forward, target: Target, oc_block: int) -> Panels:
    src = view.src
    fold = max(1, target.lanes(view.dtype.itemsize) // oc_block)
    foldable = src.c == 1 and view.ic % fold == 0 and src.block % fold == 0
    acc = choose_tile(target, view.dtype, view.oc, oc_block, foldable, view.dot)
    ic_bytes = view.taps * acc.columns * view.dtype.itemsize
    most_ic = max(1, int(target.l2_bytes * _CHUNK_SHARE_OF_L2) // ic_bytes)
    if src.block_stride:
        ic_block = min(src.block, view.ic)
    elif src.c != 1 and view.ic < view.w.kernel + 2:
        ic_block = 1  # Runs go along the kernel's width, which is the longer.
    else:
        even_share = ceil_div(view.ic, ceil_div(view.ic, most_ic))
        ic_block = min(view.ic, round_up(even_share, 16 if most_ic >= 16 else acc.fold))
    return make_panels(view, acc, ic_block, most_ic)


def make_panels(view: Forward, acc: Shape, ic_block: int, most_ic: int) -> Panels:
    blocks = ceil_div(view.ic, ic_block)
    chunks = ceil_div(blocks, max(1, most_ic // ic_block))
    chunk_ic = ceil_div(blocks, chunks) * ic_block
    layout = view.weights_layout(
        (GROUP, OC, IC), (IC, ic_block // acc.fold), (OC, acc.columns), (IC, acc.fold)
    )
    count = ceil_div(view.oc, acc.columns)
    return Panels(acc, count, ic_block, chunk_ic, ceil_div(view.ic, chunk_ic), layout)


def packing_counts(view: Forward, layout: MemoryDesc) -> dict[str, float]:
    """Of the weights that each call must pack: cache lines, and elements that move slowly."""
    if not view.needs_packing(layout):
        return {}
    weights, size = view.weights, prod(view.weights.shape)
    is_folded = bool(layout.blocks) and layout.blocks[-1].axis == IC
    is_scattered = not weights.blocks and all(
        abs(stride) != 1 for stride, length in zip(weights.strides, weights.shape) if length > 1
    )
    return {
        "packed_line": layout.nbytes / LINE_BYTES,
        "packed_folded": size * is_folded / view.word,
        "packed_scattered": size * is_scattered,
    }


def pack_first(view: Forward, layout: MemoryDesc, engine: Engine) -> tuple[Ref, Schedule]:
    """Where a kernel finds the weights in `layout`, and the steps that must come before it."""
    if not view.needs_packing(layout):
        return WEIGHTS, Schedule()
    steps = reorder_steps(view.weights, layout, WEIGHTS, Ref(SHARED), engine)
    return Ref(SHARED), Schedule(steps, layout.nbytes)


def panel_source(
    view: Forward, panels: Panels, uses: int, engine: Engine, scratch: Layout
) -> tuple[Weights, Schedule]:
    """How a kernel that goes through all panels `uses` times gets them."""
    layout, columns = panels.layout, panels.acc.columns
    chunk_size = panels.chunk_ic * view.taps * columns
    on_the_fly = view.needs_packing(layout) and uses <= _MOST_REPEATED_PACKINGS
    if on_the_fly and not view.weights.blocks:
        stored, ref, before = view.weights, view.weights.first_element(WEIGHTS), Schedule()
        packings = _packings(
            stored, panels, panels.chunk_ic * view.word, engine._replace(threads=1)
        )
        buffer = scratch.reserve(chunk_size * view.dtype.itemsize)
    else:
        stored, packings, buffer = layout, [], 0
        ref, before = pack_first(view, layout, engine)
    offsets = map(stored.axis_offset, (GROUP, OC, IC), (1, columns, panels.chunk_ic * view.word))
    strides = Strides(*(offset * stored.numpy_dtype.itemsize for offset in offsets))
    sizes = columns, panels.per_group, panels.ic_block, panels.chunk_ic, panels.chunks, chunk_size
    return Weights(ref, PanelSource(*sizes, strides, packings, buffer)), before


@lru_cache(maxsize=64)
def _packings(weights: MemoryDesc, panels: Panels, most_ic: int, engine: Engine) -> list[Packing]:
    _, oc, ic, *kernel = weights.shape
    columns, tag = panels.acc.columns, panels.layout.tag
    packings = []
    for panel_oc in (min(oc, columns), (oc - 1) % columns + 1):
        for chunk_ic in (min(ic, most_ic), (ic - 1) % most_ic + 1):
            part = MemoryDesc((1, panel_oc, chunk_ic, *kernel), weights.dtype, weights.strides)
            start = Ref(0, -part.offset * part.numpy_dtype.itemsize)
            packings.append(
                Packing(
                    [
                        *reorder_steps(
                            part,
                            MemoryDesc(part.shape, panels.layout.dtype, tag),
                            start,
                            Ref(1),
                            engine,
                        )
                    ]
                )
            )
    return packings
