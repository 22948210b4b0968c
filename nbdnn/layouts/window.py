"""The geometry of a window that slides along one spatial axis.

Tap `k` of output `o` reads input `o·stride + k·dilation − pad`, where that is in range.
"""

from __future__ import annotations

from math import gcd
from typing import NamedTuple


class Segment(NamedTuple):
    """Neighbouring outputs whose in-range taps are the same."""

    start: int
    stop: int
    first_tap: int
    stop_tap: int


class Axis(NamedTuple):
    """One spatial axis. Dilation 1 is dense; `pad` is the left padding, and crops if negative."""

    src: int = 1
    dst: int = 1
    kernel: int = 1
    stride: int = 1
    dilation: int = 1
    pad: int = 0

    @property
    def extent(self) -> int:
        """How many inputs the window spans."""
        return extent(self.kernel, self.dilation)

    @property
    def pad_right(self) -> int:
        """The smallest right padding that yields `dst`; negative if trailing inputs go unread."""
        return (self.dst - 1) * self.stride + self.extent - self.src - self.pad

    @property
    def phases(self) -> int:
        """Outputs this far apart read inputs that are a whole number of taps apart."""
        return self.dilation // gcd(self.stride, self.dilation)

    @property
    def dense_stride(self) -> int:
        """The stride between the outputs of one phase, in taps."""
        return self.stride // gcd(self.stride, self.dilation)

    @property
    def in_range_share(self) -> float:
        """Roughly what share of the taps miss the padding."""
        sides = (max(pad, 0) for pad in (self.pad, self.pad_right))
        outside = sum(pad * (pad + self.dilation) for pad in sides) / (
            2 * self.stride * self.dilation
        )
        return max(1 - outside / (self.dst * self.kernel), 1 / self.kernel)

    @property
    def misses_src(self) -> bool:
        """Whether all the windows lie in the padding on one side."""
        return self.pad_right <= -self.src or -self.pad >= self.src

    def segments(self) -> tuple[Segment, ...]:
        """The outputs, cut wherever a tap enters or leaves the input."""
        src, dst, kernel, stride, dilation, pad = self
        found = []
        start = 0
        while start < dst:
            origin = start * stride - pad
            first_tap = min(kernel, max(0, ceil_div(-origin, dilation)))
            stop_tap = min(kernel, max(0, ceil_div(src - origin, dilation)))
            stop = dst
            if first_tap > 0:
                stop = min(stop, ceil_div(pad - (first_tap - 1) * dilation, stride))
            if stop_tap > 0:
                stop = min(stop, ceil_div(src + pad - (stop_tap - 1) * dilation, stride))
            found.append(Segment(start, stop, first_tap, stop_tap))
            start = stop
        return tuple(found)


TRIVIAL_AXIS = Axis()


def ceil_div(numerator: int, denominator: int) -> int:
    return -(-numerator // denominator)


def round_up(value: int, multiple: int) -> int:
    return ceil_div(value, multiple) * multiple


def extent(kernel: int, dilation: int) -> int:
    return (kernel - 1) * dilation + 1


def output_size(src: int, kernel: int, stride: int, dilation: int, padding: int) -> int:
    """The number of window positions, given the sum of left and right padding."""
    return (src + padding - extent(kernel, dilation)) // stride + 1
