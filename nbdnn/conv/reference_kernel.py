"""The kernel of `reference.py`. Floats are summed in f64."""

from __future__ import annotations

from typing import Any

import numpy as np

from nbdnn.conv import borders
from nbdnn.conv.borders_kernel import source
from nbdnn.conv.reference import Digits, ReferencePlan, ReferenceSpec
from nbdnn.eltwise.epilogue import store_channel_lanes
from nbdnn.layouts.window import Axis
from nbdnn.runtime.frontend import Entry, njit
from nbdnn.runtime.record_types import Table, view
from nbdnn.simd import tile
from nbdnn.simd.index import ceil_divide, divide, in_range, least, most
from nbdnn.simd.shape import Shape
from nbdnn.simd.values import WORD, Pointer

# f64 has no wider type, so long sums go in pieces to stay within its promised 900 roundings.
PIECE_TERMS = 512
ZEROS = Table(np.dtype(np.int32))


@njit
def at(axis: Digits, index: int) -> int:
    offset = 0
    for position in range(len(axis.digits)):
        digit, index = divide(index, axis.digits[position].place)
        offset += digit * axis.digits[position].stride
    return offset


@njit
def reading(axis: Axis, mode: int, output: int, tap: int, after: int) -> int:
    """The input that a tap joins to an output, if that comes `after` this one; or else -1."""
    found = source(mode, axis.src, output * axis.stride + tap * axis.dilation - axis.pad)
    return found if found > after else -1


@njit
def reading_backward(axis: Axis, mode: int, output: int, tap: int, after: int) -> int:
    """As `reading`, but padding that repeats an output joins several inputs to it."""
    origin = tap * axis.dilation - axis.pad
    first, stop = in_range(origin, axis.stride, axis.src, axis.dst)
    within = ceil_divide(output - origin, axis.stride)
    index = after + 1 if mode != borders.ZEROS else most(after + 1, within)
    while index < (axis.src if mode != borders.ZEROS else least(within + 1, stop)):
        if source(mode, axis.dst, origin + index * axis.stride) == output:
            return index
        index += 1
        if first <= index < stop:  # Of these, only one can reach it.
            index = least(within, stop) if index <= within else stop
    return -1


def reference_kernel(spec: ReferenceSpec) -> Entry:
    epilogue, backward = spec.epilogue, spec.direction == "backward_data"
    has_bias, (src_slot, weights_slot) = len(spec.types) > 3, spec.zero_points
    wide, read = Shape(spec.sums, 1, 1, 1), reading_backward if backward else reading

    @njit
    def next_input(plan: ReferencePlan, o: Any, tap: Any, after: Any) -> Any:
        """The inputs that one tap joins to an output, in turn. Any -1 stands for none."""
        mode, (pd, ph, pw) = plan.padding_mode, after
        pw = read(plan.w, mode, o[2], tap[2], pw)
        if pw < 0 or ph < 0:
            pw, ph = read(plan.w, mode, o[2], tap[2], -1), read(plan.h, mode, o[1], tap[1], ph)
        if ph < 0 or pd < 0:
            ph, pd = read(plan.h, mode, o[1], tap[1], -1), read(plan.d, mode, o[0], tap[0], pd)
        return pd, ph, pw

    @njit
    def window_sum(
        plan: ReferencePlan,
        src: Pointer,
        weights: Pointer,
        group: int,
        o: Any,
        ones: bool,
        table: Any,
    ) -> Any:
        """With `ones`, every input counts as 1, in range or not."""
        d, h, w = plan.d, plan.h, plan.w
        total, pieces, part, terms = tile.zeros(wide), tile.zeros(wide), tile.zeros(wide), 0
        for tap in range(d.kernel * h.kernel * w.kernel):
            rest, kw = divide(tap, w.kernel)
            kd, kh = divide(rest, h.kernel)
            pd, ph, pw = next_input(plan, o, (kd, kh, kw), (-1, -1, -1))
            while ones or pd | ph | pw >= 0:
                x = src + at(plan.src[2], pd) + at(plan.src[3], ph) + at(plan.src[4], pw)
                k = weights + at(plan.weights[3], kd) + at(plan.weights[4], kh)
                k += at(plan.weights[5], kw)
                for b in range(plan.terms):
                    channel = group * plan.ic + b
                    value = (
                        tile.full(wide, 1)
                        if ones
                        else tile.load(wide, x + at(plan.src[1], channel))
                    )
                    weight = tile.load(wide, k + at(plan.weights[2], b))
                    if src_slot:
                        value -= tile.load(
                            wide, view(ZEROS, table[src_slot], 0) + channel * plan.zero_step
                        )
                    if weights_slot:
                        weight -= tile.load(wide, view(ZEROS, table[weights_slot], 0))
                    part += value * weight
                    terms += 1
                    if terms % PIECE_TERMS == 0:
                        pieces, part = pieces + part, tile.zeros(wide)
                        if terms == PIECE_TERMS * PIECE_TERMS:
                            total, pieces, terms = total + pieces, tile.zeros(wide), 0
                if not backward or plan.padding_mode == borders.ZEROS:
                    break
                pd, ph, pw = next_input(plan, o, (kd, kh, kw), (pd, ph, pw))
        return total + (pieces + part)

    @njit
    def convolve(
        plan: ReferencePlan,
        item: int,
        scratch: Pointer,
        src: Pointer,
        weights: Pointer,
        dst: Pointer,
        table: Pointer,
    ) -> None:
        n, channel = divide(item, plan.channels)
        group, a = divide(channel, plan.oc)
        src += at(plan.src[0], n)
        weights += at(plan.weights[0], group) + at(plan.weights[1], a)
        dst += at(plan.dst[0], n) + at(plan.dst[1], channel)
        for pixel in range(plan.d.dst * plan.h.dst * plan.w.dst):
            rest, ow = divide(pixel, plan.w.dst)
            od, oh = divide(rest, plan.h.dst)
            total = window_sum(plan, src, weights, group, (od, oh, ow), False, table)
            place = dst + at(plan.dst[2], od) + at(plan.dst[3], oh) + at(plan.dst[4], ow)
            store_channel_lanes(epilogue, table, channel, total, place)

    @njit
    def correlate(
        plan: ReferencePlan,
        item: int,
        scratch: Pointer,
        src: Pointer,
        diff_weights: Pointer,
        diff_dst: Pointer,
        diff_bias: Pointer,
    ) -> None:
        channel, b = divide(item, plan.ic)
        group, a = divide(channel, plan.oc)
        src += at(plan.src[0], group * plan.ic + b)
        diff_dst += at(plan.weights[1], channel)
        diff_weights += at(plan.dst[0], group) + at(plan.dst[1], a) + at(plan.dst[2], b)
        for tap in range(plan.d.dst * plan.h.dst * plan.w.dst):
            rest, kw = divide(tap, plan.w.dst)
            kd, kh = divide(rest, plan.h.dst)
            total = window_sum(plan, src, diff_dst, 0, (kd, kh, kw), False, scratch)
            place = diff_weights + at(plan.dst[3], kd) + at(plan.dst[4], kh) + at(plan.dst[5], kw)
            tile.store(total, place)
        if has_bias and b == 0:
            total = window_sum(plan, src, diff_dst, 0, (b, b, b), True, scratch)
            tile.store(total, diff_bias + at(plan.bias[0], channel))

    kernel = correlate if spec.direction == "backward_weights" else convolve
    return Entry(kernel, (ReferencePlan, int, WORD, *(*spec.types, WORD)[:4]))
