"""Stages a box's inputs, zero-padded, as one plane for each phase of the stride.

Within its phase, a tap then lines up with every output at one constant shift.
"""

from __future__ import annotations

from dataclasses import dataclass
from itertools import product
from math import prod
from typing import NamedTuple

from nbdnn.conv.forward import Addressing, Forward
from nbdnn.conv.parts.staging import (
    Spatial,
    Staging,
    make_staging,
    row_move_cycles,
    staging_loops,
    staging_types,
)
from nbdnn.layouts.window import Axis, round_up
from nbdnn.runtime.lazy import lazy
from nbdnn.runtime.memory import odd_lines
from nbdnn.simd.target import Target


class Phase(NamedTuple):
    """The first input of a phase for output 0, and where its planes start."""

    d: int
    h: int
    w: int
    staged: int


class Planes(NamedTuple):
    halo: Spatial
    phases: list[Phase]
    staging: Staging


def halo(axis: Axis) -> int:
    return (axis.extent - 1) // axis.stride


def remainders(axis: Axis) -> list[int]:
    """The phases of the stride that the taps fall on."""
    return [tap * axis.dilation % axis.stride for tap in range(min(axis.kernel, axis.dense_stride))]


def phase_count(view: Forward) -> int:
    return prod(min(axis.kernel, axis.dense_stride) for axis in view.axes)


@dataclass(frozen=True)
class PlaneLayout:
    """For boxes of at most `box` outputs."""

    view: Forward
    target: Target
    box: Spatial
    channels: int
    least_width: int = 0

    @lazy
    def extent(self) -> Spatial:
        d, h, w = (size + halo(axis) for size, axis in zip(self.box, self.view.axes))
        return Spatial(d, h, max(w, self.least_width))

    @lazy
    def staged(self) -> Addressing:
        """`n` steps from phase to phase."""
        (depth, height, width), channels = self.extent, self.channels
        # Whole vectors to each depth, so that a flat walk over one does not reach the next.
        one_depth = round_up(height * width, self.target.lanes(self.view.dtype.itemsize))
        plane = odd_lines(depth * one_depth, self.view.dtype.itemsize)
        return Addressing(channels * plane, channels, 0, plane, one_depth, width, 1)

    @property
    def size(self) -> int:
        return self.staged.n * phase_count(self.view)

    @property
    def _strides(self) -> Spatial:
        return Spatial(*(axis.stride for axis in self.view.axes))

    @lazy
    def _starts(self) -> dict[tuple[int, ...], int]:
        phases = product(*map(remainders, self.view.axes))
        return {phase: index * self.staged.n for index, phase in enumerate(phases)}

    def shift(self, channel: int, taps: tuple[int, ...]) -> int:
        """Where one channel's input for these taps along d, h and w lies, for the first output."""
        shifts, phase = zip(
            *(divmod(k * a.dilation, a.stride) for k, a in zip(taps, self.view.axes))
        )
        moved = sum(shift * stride for shift, stride in zip(shifts, self.staged[-3:]))
        return self._starts[phase] + channel * self.staged.c + moved

    def cycles(self) -> float:
        """Of staging one box."""
        loops = staging_loops(self.view, self._strides, self.staged, self.channels, self.extent.w)
        rows = (
            phase_count(self.view) * self.extent.d * self.extent.h * self.channels / loops[0].size
        )
        return rows * row_move_cycles(staging_types(self.view), self.target, *loops)

    def record(self) -> Planes:
        view, (d, h, w) = self.view, self.view.axes
        phases = [
            Phase(i - d.pad, j - h.pad, k - w.pad, start)
            for (i, j, k), start in self._starts.items()
        ]
        staging = make_staging(
            view, self.target, self._strides, self.staged, self.channels, self.extent.w
        )
        return Planes(Spatial(*map(halo, view.axes)), phases, staging)
