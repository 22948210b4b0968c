"""The sizes of a convolution, apart from its types and layouts."""

from __future__ import annotations

from dataclasses import dataclass
from math import prod
from typing import Literal, NamedTuple

from nbdnn.layouts.window import TRIVIAL_AXIS, Axis

Direction = Literal["forward", "backward_data", "backward_weights"]
PADDING_MODES = ("zeros", "reflect", "replicate", "circular", "symmetric")


class Gemm(NamedTuple):
    """A batch of products C[m, n] = A[m, k] · B[k, n], and the tensors that play A, B and C."""

    batch: int
    m: int
    n: int
    k: int
    a: str
    b: str
    c: str

    def swapped(self) -> Gemm:
        """The same product computed as Cᵀ = Bᵀ · Aᵀ."""
        return self._replace(m=self.n, n=self.m, a=self.b, b=self.a)


class Normalised(NamedTuple):
    """A problem's axes as (d, h, w), and which of those three each original axis became."""

    axes: tuple[Axis, ...]
    positions: tuple[int, ...]


@dataclass(frozen=True)
class Problem:
    """`ic` and `oc` count the channels of all groups together.

    `padding_mode` is "zeros" too where no window reaches past src, whatever was asked for.
    """

    mb: int
    groups: int
    ic: int
    oc: int
    axes: tuple[Axis, ...]
    padding_mode: str = "zeros"

    @property
    def src_shape(self) -> tuple[int, ...]:
        return (self.mb, self.ic, *(axis.src for axis in self.axes))

    @property
    def weights_shape(self) -> tuple[int, ...]:
        """As the array functions take it: (oc, ic per group, *kernel)."""
        return (self.oc, self.ic // self.groups, *(axis.kernel for axis in self.axes))

    @property
    def dst_shape(self) -> tuple[int, ...]:
        return (self.mb, self.oc, *(axis.dst for axis in self.axes))

    def gemm(self, direction: Direction = "forward") -> Gemm:
        ic, oc = self.ic // self.groups, self.oc // self.groups
        taps = prod(axis.kernel for axis in self.axes)
        inputs = self.mb * prod(axis.src for axis in self.axes)
        outputs = self.mb * prod(axis.dst for axis in self.axes)
        return {
            "forward": Gemm(self.groups, outputs, oc, ic * taps, "src", "weights", "dst"),
            "backward_data": Gemm(
                self.groups, inputs, ic, oc * taps, "diff_dst", "weights", "diff_src"
            ),
            "backward_weights": Gemm(
                self.groups, ic * taps, oc, outputs, "src", "diff_dst", "diff_weights"
            ),
        }[direction]

    def operations(self, direction: Direction = "forward") -> int:
        """Multiplies plus adds of the direct algorithm, padding taps and stride holes included."""
        gemm = self.gemm(direction)
        return 2 * gemm.batch * gemm.m * gemm.n * gemm.k

    def normalised(self, contiguous: bool) -> Normalised:
        """The axes as (d, h, w), with the work moved toward w. Results do not change.

        A pointwise problem collapses into w, if its spatial axes are `contiguous` with one
        another in every tensor.
        """
        if contiguous and all(axis == Axis(axis.src, axis.src) for axis in self.axes):
            size = prod(axis.src for axis in self.axes)
            return Normalised((TRIVIAL_AXIS, TRIVIAL_AXIS, Axis(size, size)), (2,) * len(self.axes))
        kept: list[Axis] = []
        positions: list[int] = []
        for axis in reversed(self.axes):
            if axis != TRIVIAL_AXIS:
                kept.insert(0, axis)
            positions.insert(0, min(2, 3 - len(kept)))
        return Normalised((TRIVIAL_AXIS,) * (3 - len(kept)) + tuple(kept), tuple(positions))
