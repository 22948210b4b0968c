"""What Winograd keeps after the packed weights: the guard's scales and, if room allows, U.

U is [group][panel][point][ic / fold][oc][fold], which the products read from end to end.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from math import prod
from typing import NamedTuple

import numpy as np

from nbdnn.conv.parts.packing import Panels
from nbdnn.conv.winograd.transform import (
    Schemes,
    TransformPlan,
    TransformSpec,
    dense_strides,
    temporary_vectors,
)
from nbdnn.layouts.window import round_up
from nbdnn.runtime.memory import LINE_BYTES, odd_lines
from nbdnn.runtime.program import Engine, Ref, Step
from nbdnn.runtime.spec import Call, Spec
from nbdnn.simd.shape import Shape

_CYCLES_PER_VECTOR = 3


def safe_range(dtype: np.dtype) -> tuple[float, float]:
    """The magnitudes that transforms and long sums cannot drive out of the normal range.

    The range is so narrow that the quotient of its ends is normal too: if a tile's peak and its
    products lie within it, so that the guard lets it pass, the weights did not underflow in U.
    """
    smallest = float(np.finfo(dtype).smallest_normal) ** 0.5 * 2**4
    return smallest, 1 / smallest


class ScalesPlan(NamedTuple):
    panels: int
    chunks: int
    taps: int
    chunk_ic: int
    ic: int
    pitch: int


@dataclass(frozen=True)
class ScalesSpec(Spec):
    factory = "nbdnn.conv.winograd.weights_kernel:scales_kernel"
    line: Shape


class ChunksPlan(NamedTuple):
    transform: Call
    size: int  # of one tap, or one point, of a chunk
    chunks: int
    taps: int
    u_size: int  # of one panel


@dataclass(frozen=True)
class ChunksSpec(Spec):
    factory = "nbdnn.conv.winograd.weights_kernel:chunks_kernel"
    scalar = True
    dtype: np.dtype


@dataclass(frozen=True)
class Derived:
    """The appendix of the packed weights. Offsets count elements from the start of the buffer."""

    panels: Panels
    schemes: Schemes
    transformed: bool

    def __str__(self) -> str:
        tile = "x".join(str(scheme.outputs) for scheme in self.schemes if scheme.outputs > 1)
        return f"winograd{tile}" if self.transformed else "scales"

    @property
    def _line(self) -> int:
        return LINE_BYTES // self.panels.acc.dtype.itemsize

    @property
    def points(self) -> int:
        return prod(scheme.points for scheme in self.schemes)

    @property
    def point_size(self) -> int:
        return self.panels.chunk_ic * self.panels.acc.columns

    @property
    def point_stride(self) -> int:
        """In U; or in the one chunk of it that is made at a time, if it is not kept."""
        size = self.point_size * (self.panels.chunks if self.transformed else 1)
        return odd_lines(size, self.panels.acc.dtype.itemsize)

    @property
    def chunk_count(self) -> int:
        return self.panels.layout.shape[0] * self.panels.per_group * self.panels.chunks

    @property
    def scales(self) -> int:
        return round_up(self.panels.layout.size, self._line)

    @property
    def scales_pitch(self) -> int:
        return round_up(self.panels.layout.shape[2], self._line)

    @property
    def u(self) -> int:
        return self.scales + 2 * self.panels.layout.shape[0] * self.scales_pitch

    @property
    def stop(self) -> int:
        units = self.chunk_count // self.panels.chunks
        return self.u + self.transformed * units * self.points * self.point_stride

    def chunk_transform(self) -> Call:
        acc, size = self.panels.acc, self.point_size
        taps = dense_strides(tuple(scheme.taps for scheme in self.schemes), size, size)
        points = dense_strides(
            tuple(scheme.points for scheme in self.schemes), self.point_stride, size
        )
        spec = TransformSpec("weights", self.schemes, acc.dtype, acc.lanes)
        return Call(spec, TransformPlan(taps, points, []))

    def steps(self, buffer: Ref, engine: Engine) -> Sequence[Step]:
        panels, acc = self.panels, self.panels.acc
        itemsize, (groups, _, ic, *kernel) = acc.dtype.itemsize, panels.layout.shape
        threads = engine.threads_for(self.stop / acc.lanes * _CYCLES_PER_VECTOR)
        sizes = (
            panels.per_group,
            panels.chunks,
            prod(kernel),
            panels.chunk_ic,
            ic,
            self.scales_pitch,
        )
        scales = Call(
            ScalesSpec(Shape(acc.dtype, 1, acc.vectors, acc.lanes, acc.fold)), ScalesPlan(*sizes)
        )
        refs = [buffer, buffer.moved(self.scales * itemsize)]
        steps = [
            Step(
                scales,
                groups * panels.chunks,
                threads,
                prod(kernel) * panels.chunk_ic * LINE_BYTES,
                refs,
            )
        ]
        if self.transformed:
            plan = ChunksPlan(
                self.chunk_transform(),
                self.point_size,
                panels.chunks,
                prod(kernel),
                self.points * self.point_stride,
            )
            temporary = temporary_vectors(self.schemes) * LINE_BYTES
            refs = [buffer, buffer.moved(self.u * itemsize)]
            steps.append(
                Step(Call(ChunksSpec(acc.dtype), plan), self.chunk_count, threads, temporary, refs)
            )
        return steps
