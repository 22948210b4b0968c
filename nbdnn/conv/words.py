"""Narrow types for the target's dot products, which take a word of neighbouring channels at once.

Seen as words, such a problem is an ordinary one with fewer input channels.
"""

from __future__ import annotations

from dataclasses import replace

from nbdnn.conv.desc import ConvDesc
from nbdnn.conv.forward import Addressing, Forward
from nbdnn.dispatch.offer import Skip
from nbdnn.layouts.window import ceil_div, round_up
from nbdnn.simd.target import Dot, Target


def dot_for(desc: ConvDesc, src_type: str, target: Target) -> Dot | None:
    """The instruction for a src of this type, if the request's own values fit its operands."""
    dot, given = (
        target.dot(src_type),
        (next(iter(desc.arguments.values())).dtype, desc.weights.dtype),
    )
    if src_type == "bf16":
        fits = desc.attributes.fpmath in ("bf16", "any") or given == ("bf16", "bf16")
        return dot if fits and desc.arithmetic.sums == "f32" else None
    fits = src_type == "s16" or given[1] == "s8"
    return dot if fits and desc.arithmetic.sums == "s32" else None


def layout_for_words(channels: int, groups: int, dot: Dot) -> str:
    """Channels-last, with zeros to fill the last word."""
    if groups > 1 and channels // groups % dot.width:
        raise Skip(f"needs each group to have a multiple of {dot.width} input channels")
    # One block for all the channels, which a reorder can fill and pad in a single move.
    return f"axB{round_up(channels, dot.width)}b" if channels % dot.width else "axb"


def in_words(view: Forward, target: Target) -> Forward:
    """The view itself if its src needs no dot product."""
    tensor, src = view.desc.src, view.src
    if tensor.dtype == view.desc.arithmetic.lanes:
        return view
    if (dot := dot_for(view.desc, tensor.dtype, target)) is None:
        raise Skip(
            f"needs src in {view.desc.arithmetic.lanes}, or a dot product for its {tensor.dtype}"
        )
    strides = [s for s, n in zip(src[-3:], (a.src for a in view.axes)) if n > 1] + [src.n] * (
        view.mb > 1
    )
    filled = view.ic % dot.width == 0 or (view.groups == 1 and bool(tensor.blocks))
    if (
        src.c != 1
        or not filled
        or any(size % dot.width for size in (src.block, src.block_stride, *strides))
    ):
        raise Skip(f"needs src in words of {dot.width} neighbouring channels, got {tensor.layout}")
    ic, words = (
        ceil_div(view.ic, dot.width),
        Addressing(*(size // dot.width for size in src))._replace(c=1),
    )
    if words.block == 1 or words.block >= view.groups * ic:  # Then they are as good as unblocked.
        step = words.block_stride if words.block == 1 and ic * view.groups > 1 else 1
        words = words._replace(block=view.groups * ic, block_stride=0, c=step)
    return replace(view, ic=ic, src=words, dot=dot)
