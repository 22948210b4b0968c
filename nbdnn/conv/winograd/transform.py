"""What plans need to know of the transform kernels and of the guard."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cache
from itertools import product
from math import prod
from typing import Any, Literal, NamedTuple

import numpy as np

from nbdnn.conv.winograd.scheme import Scheme
from nbdnn.runtime.spec import Spec

Schemes = tuple[Scheme, Scheme, Scheme]

MOST_WINDOWS = 64  # The guard keeps a bit for each output of a tile.
# A tile's largest input may be this many times that of each of its windows.
GUARD_RATIO = 16


class Strides(NamedTuple):
    """Of a grid of vectors. After each `block` channels, the next lie `block_stride` further on."""

    d: int
    h: int
    w: int
    block: int
    block_stride: int


class Probe(NamedTuple):
    """A pixel of a tile, and a bit for each window that holds it."""

    d: int
    h: int
    w: int
    windows: int


class TransformPlan(NamedTuple):
    src: Strides
    dst: Strides
    probes: list[Probe]


class Guard(NamedTuple):
    scales: Any  # each input channel's largest weight
    met_scales: Any  # the largest that the tile's pixels are sure to meet, at some output
    windows: Any  # a bit for each of the tile's outputs that is wanted
    peak: Any  # receives the tile's largest magnitude


@dataclass(frozen=True)
class TransformSpec(Spec):
    """The kernel is called as `(src, dst, channels, temporary, guard)`, for whole vectors.

    Those for inputs and gradients return whether the guard diverts the tile.
    """

    factory = "nbdnn.conv.winograd.transform_kernel:transform_kernel"
    operand: Literal["inputs", "weights", "outputs", "gradients", "weight_gradients"]
    schemes: Schemes
    dtype: np.dtype
    lanes: int
    narrow_src: np.dtype | None = None


def dense_strides(sizes: tuple[int, ...], pitch: int, channels: int) -> Strides:
    return Strides(sizes[1] * sizes[2] * pitch, sizes[2] * pitch, pitch, channels, 0)


def temporary_vectors(schemes: Schemes) -> int:
    return prod(max(scheme.points, scheme.span) for scheme in schemes)


@cache
def probes(schemes: Schemes) -> list[Probe]:
    """Every pixel that is in a window; first a few that between them are in all."""
    outputs = list(product(*(range(scheme.outputs) for scheme in schemes)))
    windows: dict[tuple[int, ...], int] = {}
    for bit, output in enumerate(outputs):
        for pixel in product(
            *(range(o * s.stride, o * s.stride + s.taps) for o, s in zip(output, schemes))
        ):
            windows[pixel] = windows.get(pixel, 0) | 1 << bit
    order, uncovered = [], (1 << len(outputs)) - 1
    while uncovered:
        pixel = max(windows, key=lambda pixel: (windows[pixel] & uncovered).bit_count())
        order.append((pixel, windows.pop(pixel)))
        uncovered &= ~order[-1][1]
    order += sorted(windows.items(), key=lambda entry: -entry[1].bit_count())
    return [Probe(d, h, w, (bits + 2**63) % 2**64 - 2**63) for (d, h, w), bits in order]
