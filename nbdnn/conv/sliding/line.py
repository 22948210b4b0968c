"""The register tile of a sliding kernel, and the step that covers each box with such tiles."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

from nbdnn.conv.forward import Forward
from nbdnn.conv.parts import product
from nbdnn.conv.parts.boxes import Grid
from nbdnn.dispatch.offer import Skip
from nbdnn.layouts.dtypes import is_float
from nbdnn.layouts.window import Axis, ceil_div
from nbdnn.runtime.spec import Call, Spec
from nbdnn.simd.shape import MOST_BITS, Shape, Static
from nbdnn.simd.target import Dot, Target

_MOST_TAPS = 8
ITEMS_PER_THREAD = 4


@dataclass(frozen=True)
class Line(Static):
    acc: Shape
    stride: int  # in taps
    taps: int  # that are in registers together: a stretch
    more_taps: bool  # whether the kernel has several whole stretches
    last_taps: int  # that are left over after them
    in_pieces: bool  # whether sums are long enough to need it
    dot: Dot | None = None  # that takes several lines of taps at once

    def counts(self, axis: Axis) -> tuple[float, float, float]:
        """For each output and line of taps: ideal cycles, vector loads, and tiles."""
        phase = ceil_div(axis.dst, axis.phases)
        live = phase / ceil_div(phase, self.acc.rows)
        columns = min(live * self.taps, (live - 1) * self.stride + self.taps) + self.taps
        # With few outputs, each multiply-add waits for the one before.
        cycles = axis.kernel * axis.in_range_share * max(1 / 2, 3 / live)
        return cycles, ceil_div(axis.kernel, self.taps) * columns / live, 1 / live


def choose_line(view: Forward, axis: Axis, target: Target, lanes: int, most_rows: int) -> Line:
    # Integer sums are exact in any order.
    terms, piece = (
        view.ic * view.taps * is_float(view.desc.arithmetic.sums),
        product.piece_steps(view.dtype),
    )
    if terms > piece * product.MOST_NARROW_PIECES // 2:
        raise Skip(f"is not accurate enough for sums of {terms} terms")
    # Half the registers hold sums, one the input, and the rest may hold taps.
    most_taps = min(_MOST_TAPS, target.registers // 2 - 1)
    taps = ceil_div(axis.kernel, ceil_div(axis.kernel, most_taps))
    rows = min(most_rows, target.registers // 2, (MOST_BITS - taps) // axis.dense_stride + 1)
    acc = Shape(view.dtype, rows, 1, lanes)
    more_taps = axis.kernel >= 2 * taps
    return Line(acc, axis.dense_stride, taps, more_taps, axis.kernel % taps, terms > piece)


class CoverPlan(NamedTuple):
    """`sweep` is called as `(live, outputs, box, units, scratch, src, weights, dst, table)`.

    It takes tiles of `live` outputs, `phases` apart, from the range `outputs` of the sliding axis.
    """

    sweep: Call
    rows: int
    phases: int
    along_height: bool
    grid: Grid


@dataclass(frozen=True)
class CoverSpec(Spec):
    factory = "nbdnn.conv.sliding.line_kernel:cover_kernel"
    scalar = True
