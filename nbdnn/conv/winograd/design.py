"""Chooses Winograd's schemes and blocking for a problem."""

from __future__ import annotations

from dataclasses import dataclass
from functools import lru_cache
from math import prod
from typing import NamedTuple

from nbdnn.conv.forward import Forward
from nbdnn.conv.parts import product
from nbdnn.conv.parts.packing import Panels, make_panels
from nbdnn.conv.parts.staging import Spatial
from nbdnn.conv.winograd.scheme import Scheme, best_scheme
from nbdnn.conv.winograd.transform import MOST_WINDOWS, Schemes
from nbdnn.conv.winograd.weights import Derived
from nbdnn.dispatch.offer import Skip
from nbdnn.layouts.dtypes import is_float
from nbdnn.layouts.memory_desc import MemoryDesc
from nbdnn.layouts.window import Axis, ceil_div, round_up
from nbdnn.runtime.lazy import lazy
from nbdnn.simd.target import Target

# The product of the axes' `growth` that keeps the accuracy promise. It admits F(6, 3) in 2D and
# F(4, 3) in 3D; tests/conv/test_winograd.py holds every admitted scheme to the promise.
_MOST_GROWTH = 21.0
_MOST_TERMS = 1 << 15
# Bounds on the size of the unrolled transforms, and so on compile time.
_MOST_PLANE_POINTS, _MOST_SPAN = 200, 40
# Sums of transformed terms go to memory this often, which bounds their rounding error.
_CHUNK_IC = 64
_ON_THE_FLY_SHARE_OF_L2 = 0.6
_SWEEPING_U_SHARE_OF_L2 = 4.5
_BLOCK_SHARE_OF_L2 = 0.5
# Tiles for each pass over a U that lies in L3, and in memory.
_L3_TILES, _MEMORY_TILES = 24, 54
_LARGEST_U_IN_L3 = 8 << 20
_MOST_TRANSFORMS_ON_THE_FLY = 2


class Lattice(NamedTuple):
    """The tiles of one axis. Their outputs lie `phases` apart, so that dilated taps are dense."""

    axis: Axis
    outputs: int
    stride: int  # in taps
    span: int
    phases: int
    tiles: int  # in each phase


def _lattice(axis: Axis, scheme: Scheme) -> Lattice:
    tiles = ceil_div(ceil_div(axis.dst, axis.phases), scheme.outputs)
    return Lattice(axis, scheme.outputs, scheme.stride, scheme.span, axis.phases, tiles)


@lru_cache(maxsize=16)
def _one_tap(stride: int) -> Scheme:
    return Scheme(stride=stride)


def _schemes(axes: tuple[Axis, ...], outputs: int) -> Schemes:
    sliding = sum(axis.kernel > 1 for axis in axes)
    if not sliding:
        raise Skip("needs a kernel larger than one tap")
    found = []
    for axis in axes:
        stride = axis.dense_stride
        most_growth = _MOST_GROWTH ** (1 / sliding)
        too_long = (outputs - 1) * stride + axis.kernel > _MOST_SPAN
        scheme = None if too_long else best_scheme(outputs, axis.kernel, stride, most_growth)
        if axis.kernel > 1 and scheme is None:
            raise Skip(
                f"has no accurate scheme that saves work on {axis.kernel} taps at stride "
                f"{axis.stride}, with {sliding} such axes"
            )
        found.append(scheme or _one_tap(stride))
    d, h, w = found
    if h.points * w.points > _MOST_PLANE_POINTS or outputs**sliding > MOST_WINDOWS:
        raise Skip(f"needs a smaller tile than {d.points}×{h.points}×{w.points} points")
    return d, h, w


@dataclass(frozen=True)
class Design:
    view: Forward
    target: Target
    schemes: Schemes
    given_strip_tiles: int = 0

    @classmethod
    def of(cls, view: Forward, target: Target, outputs: int) -> Design:
        if not is_float(view.desc.arithmetic.sums):
            raise Skip("needs floats, since integer sums must be exact")
        if view.ic * view.taps > _MOST_TERMS:
            raise Skip(f"is accurate to {_MOST_TERMS} terms a sum, got {view.ic * view.taps}")
        return cls(view, target, _schemes(view.axes, outputs))

    @lazy
    def lattices(self) -> tuple[Lattice, ...]:
        return tuple(map(_lattice, self.view.axes, self.schemes))

    @lazy
    def tiles(self) -> int:
        return self.view.mb * prod(lattice.phases * lattice.tiles for lattice in self.lattices)

    @lazy
    def points(self) -> int:
        return prod(scheme.points for scheme in self.schemes)

    @lazy
    def lanes(self) -> int:
        return self.target.lanes(self.view.dtype.itemsize)

    @lazy
    def padded_ic(self) -> int:
        return round_up(self.view.ic, self.lanes)

    @lazy
    def acc(self) -> product.Shape:
        view = self.view
        granules = (self.lanes, max(1, self.lanes // 2))
        tiles = [product.choose_tile(self.target, view.dtype, view.oc, g, True) for g in granules]
        return min(tiles, key=lambda acc: product.term_cycles(acc, view.oc) * (1 + acc.fold / 20))

    @lazy
    def u_bytes(self) -> int:
        view = self.view
        return self.points * view.ic * round_up(view.oc, self.acc.columns) * view.dtype.itemsize

    @lazy
    def block_tiles(self) -> int:
        """As many tiles as keep V and M in L2, or more if that would read a large U too often."""
        tile_bytes = self.points * (self.padded_ic + self.acc.columns) * self.view.dtype.itemsize
        room = self.target.l2_bytes * _BLOCK_SHARE_OF_L2
        if self.u_bytes < room:
            wanted = min(int(room - self.u_bytes / 2) // tile_bytes, _L3_TILES)
        else:
            least = _L3_TILES if self.u_bytes < _LARGEST_U_IN_L3 else _MEMORY_TILES
            wanted = max(int(room) // tile_bytes, least)
        return max(1, wanted // self.acc.rows) * self.acc.rows

    @property
    def prefetches_u(self) -> bool:
        """The products prefetch whichever is more to read: U, or src and dst."""
        return self.u_bytes > min(
            self.view.data_bytes, self.target.l2_bytes * _SWEEPING_U_SHARE_OF_L2
        )

    @property
    def blocks(self) -> int:
        return ceil_div(self.tiles, self.block_tiles)

    @lazy
    def on_the_fly(self) -> bool:
        """Whether U is made chunk by chunk in cache: it is not prepared, large and seldom used."""
        view, large = self.view, self.u_bytes > self.target.l2_bytes
        prepared = view.weights.is_any or view.weights.appendix is not None
        return not prepared and large and self.blocks <= _MOST_TRANSFORMS_ON_THE_FLY

    @lazy
    def panels(self) -> Panels:
        view, acc, most_ic = self.view, self.acc, _CHUNK_IC * self.acc.fold
        if self.on_the_fly:
            room = int(self.target.l2_bytes * _ON_THE_FLY_SHARE_OF_L2)
            most_ic = min(
                most_ic, max(16, room // (self.points * acc.columns * acc.dtype.itemsize))
            )
        chunks = ceil_div(view.ic, most_ic)
        chunk_ic = round_up(ceil_div(view.ic, chunks), self.lanes if chunks > 1 else acc.fold)
        return make_panels(view, acc, chunk_ic, chunk_ic)

    @lazy
    def derived(self) -> Derived:
        return Derived(self.panels, self.schemes, not self.on_the_fly)

    @lazy
    def reads_in_place(self) -> bool:
        """Whether tiles within the image can be transformed from src as it lies."""
        view, src = self.view, self.view.src
        aligned = view.groups == 1 or not view.desc.src.blocks or view.ic % src.block == 0
        whole_vectors = view.ic % self.lanes == 0 and src.block % self.lanes == 0
        return src.c == 1 and whole_vectors and aligned and not self.across_phases

    @lazy
    def strip_tiles(self) -> int:
        """Tiles along w that are staged and stored together, to fill the vectors of transposes."""
        view, w = self.view, self.schemes[2]
        if self.given_strip_tiles:
            return self.given_strip_tiles
        if view.src.c == 1 and view.dst.contiguous == "channels":
            return 1
        if view.w.phases > 1:
            return min(view.w.phases, self.lanes)
        return max(1, (2 * self.lanes - w.span) // (w.outputs * w.stride) + 1)

    @property
    def across_phases(self) -> bool:
        """Whether a strip's tiles interleave, one from each phase, instead of following on."""
        return self.view.w.phases > 1 and self.strip_tiles > 1

    @lazy
    def layout(self) -> MemoryDesc:
        return self.panels.layout.with_appendix(self.derived)

    @property
    def crowding(self) -> float:
        """The share of a plane's points that do not fit in registers, and go through the stack."""
        return max(0, 1 - self.target.registers * self.schemes[0].points / self.points)

    @property
    def strip_span(self) -> int:
        w = self.schemes[2]
        if self.across_phases:
            return self.strip_tiles * w.span
        return (self.strip_tiles - 1) * w.outputs * w.stride + w.span

    @property
    def staging_steps(self) -> Spatial:
        d, h, w = self.view.axes
        return Spatial(d.dilation, h.dilation, w.stride if self.across_phases else w.dilation)
