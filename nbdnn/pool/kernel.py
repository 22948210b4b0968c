"""The kernels of `plan.py`.

Along each axis an output has a *span*: its first input, its number of inputs, and a float. For a
window that is the taps that an average counts; for "linear", the weight of the second input.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from nbdnn.eltwise.epilogue import store_channel_lanes
from nbdnn.layouts.moves_kernel import prefetch_ahead
from nbdnn.pool.axes import LARGEST_FLOAT32_AXIS, Taps
from nbdnn.pool.plan import GatherSpec, SamplingPlan, ScatterSpec, Strides
from nbdnn.runtime.frontend import Entry, njit
from nbdnn.simd import tile
from nbdnn.simd.index import divide, in_range, least, most
from nbdnn.simd.lanewise import is_nan, where
from nbdnn.simd.numba_types import element_type
from nbdnn.simd.shape import F32, F64, Shape
from nbdnn.simd.values import WORD, Pointer, Scalar, Tile, builder
from nbdnn.simd.verb import verb

Span = tuple[int, int, float]
Range = tuple[int, int]


@verb
def whole(number: Scalar) -> Scalar:
    return Scalar(builder().fptosi(number.value, element_type(WORD)))


@verb
def rounded_to_f32(number: Scalar) -> Scalar:
    narrow = builder().fptrunc(number.value, element_type(F32))
    return Scalar(builder().fpext(narrow, element_type(F64)), F64)


@njit
def window_span(axis: Taps, output: int) -> Span:
    origin = output * whole(axis.scale) + whole(axis.shift)
    first, stop = in_range(origin, axis.dilation, axis.kernel, axis.src)
    low, high = in_range(origin - axis.low, axis.dilation, axis.kernel, axis.high - axis.low)
    return origin + first * axis.dilation, stop - first, (high - low) * 1.0


@njit
def nearest_span(axis: Taps, output: int) -> Span:
    position = output * axis.scale
    if most(axis.src, axis.dst) <= LARGEST_FLOAT32_AXIS:
        position = rounded_to_f32(position)
    return least(whole(position), axis.src - 1), 1, 0.0


@njit
def linear_span(axis: Taps, output: int) -> Span:
    position = output * axis.scale + axis.shift
    first = least(most(whole(position), 0), axis.src - 1)
    if (position > first) & (first < axis.src - 1):
        return first, 2, position - first
    return first, 1, 0.0


_SPANS = {"max": window_span, "avg": window_span, "nearest": nearest_span, "linear": linear_span}


@njit
def weight(span: Span, tap: int) -> float:
    return span[2] if tap else 1.0 - span[2]


@njit
def locate(plan: SamplingPlan, item: int) -> tuple[int, int, Range, Range, Range]:
    """The image, the block of channels, and the band of each axis, which may overrun the last."""
    item, w = divide(item, plan.bands[0].parts)
    item, h = divide(item, plan.bands[1].parts)
    item, d = divide(item, plan.bands[2].parts)
    n, block = divide(item, plan.blocks)
    ws, hs, ds = plan.bands[0].size, plan.bands[1].size, plan.bands[2].size
    return n, block, (d * ds, d * ds + ds), (h * hs, h * hs + hs), (w * ws, w * ws + ws)


@njit
def offset(strides: Strides, d: int, h: int, w: int) -> int:
    return d * strides.d + h * strides.h + w * strides.w


@verb
def lowest(line: Shape) -> Tile:
    return Tile.full(line, -np.inf if line.dtype.kind == "f" else np.iinfo(line.dtype).min)


def _beats(value: Tile, best: Tile) -> Tile:
    return (value > best) | is_nan(value) if value.is_float else value > best


@verb
def maximum(best: Tile, value: Tile) -> Tile:
    return where(_beats(value, best), value, best)


@verb
def divided(total: Tile, divisor: Scalar) -> Tile:
    return total / divisor


@verb
def renumbered(winner: Tile, best: Tile, value: Tile, number: Scalar) -> Tile:
    return where(_beats(value, best), number, winner)


@verb
def if_winner(winner: Tile, number: Scalar, gradient: Tile) -> Tile:
    return where(winner.compare("==", number), gradient, 0)


@verb
def if_masked(spec: GatherSpec, count: Scalar) -> Scalar | None:
    return count if spec.masked else None


def gather_kernel(spec: GatherSpec) -> Entry:
    line, epilogue, span, width = spec.line, spec.epilogue, _SPANS[spec.algorithm], spec.line.width
    is_max, is_avg, is_linear = (spec.algorithm == name for name in ("max", "avg", "linear"))
    is_nearest = spec.algorithm == "nearest"

    @njit
    def pixel(plan: SamplingPlan, src: Pointer, d: Span, h: Span, w: Span, count: int) -> Tile:
        if is_nearest:
            return tile.load(line, src, if_masked(spec, count))
        acc, step = lowest(line) if is_max else tile.zeros(line), plan.w.dilation * plan.read.w
        for kd in range(d[1]):
            for kh in range(h[1]):
                place = src + offset(plan.read, kd * plan.d.dilation, kh * plan.h.dilation, 0)
                if is_linear:
                    share = weight(d, kd) * weight(h, kh)
                    value = tile.load(line, place, if_masked(spec, count))
                    acc = tile.multiply_add(value, share * weight(w, 0), acc)
                    if w[1] > 1:
                        value = tile.load(line, place + step, if_masked(spec, count))
                        acc = tile.multiply_add(value, share * weight(w, 1), acc)
                    continue
                for kw in range(w[1]):
                    value = tile.load(line, place + kw * step, if_masked(spec, count))
                    prefetch_ahead(line, place + kw * step)
                    acc = maximum(acc, value) if is_max else acc + value
        return divided(acc, d[2] * h[2] * w[2]) if is_avg else acc

    @njit
    def gather(
        plan: SamplingPlan, item: int, scratch: Any, src: Pointer, dst: Pointer, _: Any, table: Any
    ) -> None:
        n, block, ds, hs, ws = locate(plan, item)
        src += n * plan.read.n + block * plan.read.block
        dst += n * plan.written.n + block * plan.written.block
        first = block * plan.block
        channels = least(plan.block, plan.channels - first)
        for od in range(ds[0], least(ds[1], plan.d.dst)):
            d = span(plan.d, od)
            for oh in range(hs[0], least(hs[1], plan.h.dst)):
                h = span(plan.h, oh)
                for ow in range(ws[0], least(ws[1], plan.w.dst)):
                    w = span(plan.w, ow)
                    source = src + offset(plan.read, d[0], h[0], w[0])
                    target = dst + offset(plan.written, od, oh, ow)
                    for c in range(0, channels, width):
                        values, place = pixel(plan, source + c, d, h, w, channels - c), target + c
                        count = if_masked(spec, channels - c)
                        store_channel_lanes(epilogue, table, first + c, values, place, count)

    return Entry(gather, (SamplingPlan, int, WORD, spec.src, epilogue.dst, WORD, WORD))


@njit
def reaching(axis: Taps, band: Range) -> Range:
    """The outputs that may have taps in a band of inputs, and a few more."""
    first, stop = 0, axis.dst
    if band[0] > 0:
        first = whole((band[0] - axis.shift - axis.kernel * axis.dilation - 1) / axis.scale)
    if band[1] < axis.src:
        stop = whole((band[1] - axis.shift + 1) / axis.scale) + 1
    return most(first, 0), least(stop, axis.dst)


@njit
def within(axis: Taps, span: Span, band: Range) -> Range:
    """The taps of a span that lie in a band."""
    return in_range(span[0] - band[0], axis.dilation, span[1], band[1] - band[0])


@njit
def starts_inside(axis: Taps, output: int) -> bool:
    return output * axis.scale + axis.shift >= 0


def scatter_kernel(spec: ScatterSpec) -> Entry:
    line, span, width = spec.line, _SPANS[spec.algorithm], spec.line.width
    is_max, is_avg, is_linear = (spec.algorithm == name for name in ("max", "avg", "linear"))

    @njit
    def winners(plan: SamplingPlan, src: Pointer, spans: Any, none: int, count: int) -> Tile:
        """The number of each lane's winner among the taps in range."""
        best, winner, number = lowest(line), tile.full(line, none), 0
        for kd in range(spans[0][1]):
            for kh in range(spans[1][1]):
                place = src + offset(plan.data, kd * plan.d.dilation, kh * plan.h.dilation, 0)
                for kw in range(spans[2][1]):
                    value = tile.load(line, place + kw * plan.w.dilation * plan.data.w, count)
                    winner, best = renumbered(winner, best, value, number), maximum(best, value)
                    number += 1
        return winner

    @njit
    def spread(
        plan: SamplingPlan,
        gradient: Tile,
        winner: Tile,
        dst: Pointer,
        spans: Any,
        taps: Any,
        count: int,
    ) -> None:
        d, h, w = spans
        for kd in range(taps[0][0], taps[0][1]):
            for kh in range(taps[1][0], taps[1][1]):
                row = dst + offset(plan.written, kd * plan.d.dilation, kh * plan.h.dilation, 0)
                for kw in range(taps[2][0], taps[2][1]):
                    share, place = gradient, row + kw * plan.w.dilation * plan.written.w
                    if is_max:
                        share = if_winner(winner, (kd * h[1] + kh) * w[1] + kw, gradient)
                    elif is_linear:
                        share = gradient * (weight(d, kd) * weight(h, kh) * weight(w, kw))
                    tile.store(tile.load(line, place, count) + share, place, count)

    @njit
    def clear(
        plan: SamplingPlan, dst: Pointer, ds: Range, hs: Range, ws: Range, count: int
    ) -> None:
        for d in range(ds[0], least(ds[1], plan.d.src)):
            for h in range(hs[0], least(hs[1], plan.h.src)):
                for w in range(ws[0], least(ws[1], plan.w.src)):
                    for c in range(0, count, width):
                        place = dst + offset(plan.written, d, h, w) + c
                        tile.store(tile.zeros(line), place, count - c)

    @njit
    def scatter(
        plan: SamplingPlan,
        item: int,
        _: Any,
        diff_dst: Pointer,
        diff_src: Pointer,
        src: Pointer,
        __: Any,
    ) -> None:
        n, block, ds, hs, ws = locate(plan, item)
        diff_dst += n * plan.read.n + block * plan.read.block
        diff_src += n * plan.written.n + block * plan.written.block
        src += n * plan.data.n + block * plan.data.block
        channels = least(plan.block, plan.channels - block * plan.block)
        clear(plan, diff_src, ds, hs, ws, channels)
        ods, ohs, ows = reaching(plan.d, ds), reaching(plan.h, hs), reaching(plan.w, ws)
        for od in range(ods[0], ods[1]):
            d = span(plan.d, od)
            kds = within(plan.d, d, ds)
            for oh in range(ohs[0], ohs[1] * (kds[0] < kds[1])):
                h = span(plan.h, oh)
                khs = within(plan.h, h, hs)
                inside = starts_inside(plan.d, od) & starts_inside(plan.h, oh)
                for ow in range(ows[0], ows[1] * (khs[0] < khs[1])):
                    w = span(plan.w, ow)
                    taps = kds, khs, within(plan.w, w, ws)
                    # Where all are −inf, tap 0 wins, unless it lies in the padding.
                    none = (inside & starts_inside(plan.w, ow)) - 1
                    source = diff_dst + offset(plan.read, od, oh, ow)
                    target = diff_src + offset(plan.written, d[0], h[0], w[0])
                    data = src + offset(plan.data, d[0], h[0], w[0])
                    for c in range(0, channels, width):
                        count = channels - c
                        gradient = winner = tile.load(line, source + c, count)
                        if is_max:
                            winner = winners(plan, data + c, (d, h, w), none, count)
                        elif is_avg:
                            gradient = divided(gradient, d[2] * h[2] * w[2])
                        spread(plan, gradient, winner, target + c, (d, h, w), taps, count)

    return Entry(scatter, (SamplingPlan, int, WORD, *spec.types, WORD))
