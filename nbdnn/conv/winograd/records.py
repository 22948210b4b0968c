"""The plan that Winograd's kernel walks."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from nbdnn.conv.forward import Addressing
from nbdnn.conv.parts.boxes import Cut
from nbdnn.conv.parts.product import Product, Run
from nbdnn.conv.parts.staging import Staging
from nbdnn.conv.winograd.design import Lattice
from nbdnn.runtime.spec import Call, Spec
from nbdnn.simd.shape import Shape


class Strip(NamedTuple):
    """Neighbouring tiles along w: their first output, and how many outputs are wanted."""

    first_tile: int  # within the block
    tiles: int
    n: int
    d: int
    h: int
    w: int
    live_d: int
    live_h: int
    reach_w: int  # from the first output to past the last


class Tables(NamedTuple):
    """Where each lies in a thread's scratch, in bytes."""

    strips: int
    sums_rows: int
    dst_rows: int
    sums: int
    u: int
    m: int


class Weights(NamedTuple):
    """Offsets and sizes in elements; see `Derived`."""

    panels: int
    columns: int
    chunks: int
    point_size: int
    point_stride: int
    taps: int
    scales: int
    scales_pitch: int
    u: int
    on_the_fly: bool
    transform: Call


class Products(NamedTuple):
    product: Product
    points: int
    points_per_call: int
    calls: int  # for an item
    prefetches_u: bool  # in every block, and not only in a thread's first
    u_step: int  # in bytes
    v_rows: list[int]
    m_tile: int
    m_point: int
    runs: list[Run]  # one for each chunk


class Sweep(NamedTuple):
    """Blocks go through a tensor from end to end, so it can be prefetched a row of tiles ahead.

    The products prefetch a channels-last one, by `step` for each of their steps. A channels-first
    one has more streams than the CPU follows, and is prefetched between products, a `plane` at a
    time. Sizes are in bytes.
    """

    lead: int = 0
    per_tile: int = 0
    step: int = 0
    plane: int = 0
    plane_tiles: int = 0
    channel_pitch: int = 0
    image_pitch: int = 0


class Fallback(NamedTuple):
    """Direct sums for one staged tile."""

    product: Product
    rows: list[int]
    runs: list[Run]


class Tiling(NamedTuple):
    d: Lattice
    h: Lattice
    w: Lattice
    tiles: int  # of one group
    blocks: Cut  # of the tiles, in whole `tile_unit`s
    tile_unit: int
    strip_tiles: int
    across_phases: bool
    tile_step: int  # between the first outputs of a strip's tiles
    sums_pitch: int
    dst: Addressing


class Inputs(NamedTuple):
    """How tiles get from src to V: in place where they can, or else through staging."""

    pitch: int
    reads_in_place: bool
    checks_windows: bool
    staging: Staging
    staged_size: int
    staged_tile: int
    staged_column: int
    from_src: Call
    from_staged: Call
    v_tile: int
    v_point: int
    # Where each lies in a thread's scratch, in bytes.
    diverted: int
    peaks: int
    staged: int
    planes: int
    v: int


class WinogradPlan(NamedTuple):
    tiling: Tiling
    inputs: Inputs
    weights: Weights
    products: Products
    ic: int
    oc: int
    to_sums: Call
    fallback: Fallback
    store: Call
    src_sweep: Sweep
    dst_sweep: Sweep
    tables: Tables


@dataclass(frozen=True)
class WinogradSpec(Spec):
    factory = "nbdnn.conv.winograd.kernel:winograd_kernel"
    vector: Shape
    src: np.dtype
    dst: np.dtype
