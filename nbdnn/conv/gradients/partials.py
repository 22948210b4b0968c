"""The splits' partial sums in shared scratch, and the steps that turn them into the gradients."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from math import isqrt
from typing import NamedTuple

import numpy as np

from nbdnn.conv.desc import ConvDesc
from nbdnn.conv.forward import (
    BIAS,
    DST,
    SRC,
    WEIGHTS,
    Addressing,
    Forward,
    check_no_attributes,
    forward_view,
)
from nbdnn.conv.parts.boxes import Cut
from nbdnn.dispatch.offer import Skip
from nbdnn.layouts.memory_desc import MemoryDesc
from nbdnn.layouts.reorder_plan import reorder_steps
from nbdnn.layouts.window import Axis, ceil_div, round_up
from nbdnn.runtime.memory import LINE_BYTES, Layout, private_pitch
from nbdnn.runtime.program import SHARED, Engine, Ref, Schedule, Step
from nbdnn.runtime.spec import NO_CALL, Call, Spec
from nbdnn.simd.shape import Shape
from nbdnn.simd.target import Dot

WIDE = np.dtype(np.float64)
ITEM_SIZE = 4096
# Enough items for many threads, whose number must not shape the sums.
_WANTED_ITEMS, _ITEMS_PER_THREAD = 16, 2
_MOST_SPLITS, _MOST_BYTES = 64, 16 << 20
# Fewer outputs than this would not repay a split's share of the final sum.
SPLIT_PIXELS = 1536
# f64 has no wider type to sum in, so only more splits keep its running totals short.
_MOST_WIDE_TERMS = 512


def gradient_view(request: ConvDesc, algorithm: str, converts: bool = False) -> Forward:
    """The request as its forward convolution, for a kernel that `converts` as it loads, or not."""
    check_no_attributes(request)
    if request.weights.is_any:
        request = request.replace(weights=request.weights.with_layout("abx"))
    view = forward_view(request, algorithm)
    if not converts and {request.src.dtype, request.dst.dtype} != {request.arithmetic.lanes}:
        raise Skip(f"needs src and diff_dst in {request.arithmetic.lanes}")
    if request.bias and request.bias.shape != (1,) and request.bias.digits(0)[0] != (1, 1):
        raise Skip(f"needs a contiguous diff_bias, got {request.bias.layout}")
    return view


def mirrored(view: Forward, axes: Sequence[Axis] | None = None) -> Forward:
    """A view whose src is diff_dst, for the code that stages src."""
    d, h, w = axes or (Axis(axis.dst, axis.dst) for axis in view.axes)
    desc = view.desc.replace(src=view.desc.dst)
    return replace(view, desc=desc, src=view.dst, ic=view.oc, d=d, h=h, w=w)


def split_count(work: float, layout: MemoryDesc, units: int, parts: int, wanted: int = 1) -> int:
    """How many splits to cut `parts` parts of the outputs into, given `units` items for each.

    `work` counts how many splits would each repay their share of the final sum.
    """
    worthwhile = max(int(work), 2 * (units == 1 and work > 1 / 3))
    most = min(_MOST_SPLITS, parts, _MOST_BYTES // layout.nbytes, worthwhile)
    splits = max(1, min(most, max(wanted, ceil_div(_WANTED_ITEMS, units))))
    if layout.dtype == "f64":
        short = min(ceil_div(parts, _MOST_WIDE_TERMS), isqrt(parts))
        splits = max(splits, min(short, _MOST_BYTES // layout.nbytes))
    return splits - splits % 2 if splits > 1 else 1


def unit_spans(units: int, parts: int, splits: int, threads: int) -> Cut:
    """Units cut into `parts`, or finer if threads would lack items. This changes no sum."""
    if threads > 1 and splits * parts < _ITEMS_PER_THREAD * threads:
        parts = min(units, threads * ceil_div(_ITEMS_PER_THREAD, splits))
    return Cut(units, parts)


class BiasPlan(NamedTuple):
    dst: Addressing


@dataclass(frozen=True)
class BiasSpec(Spec):
    """Called as `(diff_dst, box, channels, sums)`; adds a box of diff_dst to each channel's sum."""

    factory = "nbdnn.conv.gradients.partials_kernel:bias_kernel"
    line: Shape
    along_channels: bool
    gathers: bool
    dot: Dot | None  # if each element is a word of two


class Splits(NamedTuple):
    """What every kernel's plan says of the partial sums. The bias's are always f64."""

    size: int
    has_bias: bool
    bias_size: int
    add_bias: Call


class TotalPlan(NamedTuple):
    size: int
    pitch: int
    splits: int


@dataclass(frozen=True)
class TotalSpec(Spec):
    """Adds up the splits. If it `watches`, a total that is not finite asks for the fallback."""

    factory = "nbdnn.conv.gradients.partials_kernel:total_kernel"
    partial: Shape
    dtype: np.dtype
    watches: bool


@dataclass(frozen=True)
class Partials:
    """Each split has the weights' gradient in `layout`, but of type `dtype`."""

    view: Forward
    engine: Engine
    layout: MemoryDesc
    dtype: np.dtype
    splits: int
    dot: Dot | None = None

    @property
    def _size(self) -> int:
        areas = (
            min(self.splits, self.engine.threads) if self.splits <= 4 * self.engine.threads else 1
        )
        return round_up(
            private_pitch(self.layout.nbytes, areas) // self.view.dtype.itemsize, LINE_BYTES
        )

    @property
    def _vector(self) -> Shape:
        return Shape(self.view.dtype, 1, 1, self.engine.target.lanes(self.view.dtype.itemsize))

    def record(self, staged: Addressing | None = None) -> Splits:
        """The bias is summed from diff_dst, or from a copy of it that is `staged` so."""
        view, has_bias, dst = self.view, self.view.desc.bias is not None, staged or self.view.dst
        along_channels = dst.contiguous == "channels"
        vectors = min(4, ceil_div(min(view.groups * view.oc, dst.block), self._vector.lanes))
        spec = BiasSpec(
            replace(self._vector, vectors=vectors),
            along_channels,
            dst.contiguous == "nothing",
            self.dot,
        )
        call = Call(spec, BiasPlan(dst)) if has_bias else NO_CALL
        return Splits(self._size, has_bias, round_up(view.groups * view.oc, LINE_BYTES), call)

    def _total(
        self, size: int, pitch: int, types: tuple[np.dtype, np.dtype], watches: bool, *refs: Ref
    ) -> Step:
        spec = TotalSpec(replace(self._vector, dtype=types[0]), types[1], watches)
        threads = self.engine.threads_for(size * self.splits / 4)
        call = Call(spec, TotalPlan(size, pitch, self.splits))
        return Step(call, ceil_div(size, ITEM_SIZE), threads, 0, list(refs))

    def schedule(
        self,
        call: Call,
        items: int,
        cycles: float,
        scratch_bytes: int,
        fallback: Schedule | None = None,
        watches: bool = True,
    ) -> Schedule:
        """Around a kernel that takes `(src, diff_dst, partial sums, partial sums of the bias)`.

        The fallback runs if the kernel asks or, where this `watches`, if a total is not finite.
        """
        view, desc, shared, record = self.view, self.view.desc, Layout(), self.record()
        sums = totals = Ref(SHARED, shared.reserve(self.splits * record.size * self.dtype.itemsize))
        bias_sums = Ref(SHARED, shared.reserve(self.splits * record.bias_size * WIDE.itemsize))
        if self.dtype != view.dtype:
            totals = Ref(SHARED, shared.reserve(self.layout.nbytes))
        refs = [desc.src.first_element(SRC), desc.dst.first_element(DST), sums, bias_sums]
        steps = [Step(call, items, self.engine.threads_for(cycles), scratch_bytes, refs)]
        watches &= fallback is not None
        if self.splits > 1 or totals != sums or watches:
            steps.append(
                self._total(
                    self.layout.size, record.size, (self.dtype, view.dtype), watches, sums, totals
                )
            )
        if desc.bias:
            refs = [bias_sums, desc.bias.first_element(BIAS)]
            steps.append(
                self._total(
                    desc.bias.shape[0],
                    record.bias_size,
                    (WIDE, desc.bias.numpy_dtype),
                    False,
                    *refs,
                )
            )
        steps += reorder_steps(self.layout, view.weights, totals, WEIGHTS, self.engine)
        if not fallback:
            return Schedule(steps, shared.nbytes)
        steps += [step._replace(is_fallback=True) for step in fallback.steps]
        return Schedule(steps, max(shared.nbytes, fallback.shared_bytes))
