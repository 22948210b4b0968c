"""The one matrix kernel, a batch-reduce product, and the choice of its register tile.

    sums[r, :] (+)= Σ over runs, and steps k of each: src[rows[r] + run.src + k·step] · weights[…]

It runs over consecutive tiles of `live` rows each. The sums go to memory or, when they are final
and dst has contiguous channels, straight from the registers through the epilogue.
"""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from nbdnn.eltwise.chain import EpilogueSpec
from nbdnn.layouts.window import ceil_div
from nbdnn.runtime.spec import Call, Spec
from nbdnn.simd.shape import Shape
from nbdnn.simd.target import Dot, Target

# Each row keeps a pointer in a general register, of which x86 has 15.
_MOST_ROWS = 8
_MOST_VECTORS = 6
MOST_LEAD = 32
# Today's cores do two multiply-adds and two vector loads a cycle; a multiply-add takes four.
_PIPES, _LOADS, _LATENCY = 2, 2, 4
# What a step loses to loop upkeep, in cycles.
_STEP_UPKEEP = 0.25

# A sum of n terms can lose n roundings. f32 promises 1e-5, which is 167 roundings, so registers
# take 128 terms and are then added to the sums in memory; past 36 such pieces those sums are f64.
# f64 promises 900 roundings.
_PIECE_STEPS = {4: 128, 8: 512}
MOST_NARROW_PIECES = 36
_ENDLESS = 1 << 40  # Integers do not round.


class Run(NamedTuple):
    src: int
    weights: int
    steps: int
    closes: bool  # a piece: the registers go to memory after this run


class Pixels(NamedTuple):
    src: Any
    rows: Any  # a table of offsets into src


class Terms(NamedTuple):
    weights: Any
    runs: Any
    run_count: Any
    batch: Any


class Sums(NamedTuple):
    rows: Any
    accumulate: Any


class Ahead(NamedTuple):
    """Two streams of bytes to prefetch, and how far each moves on with a step."""

    first: Any
    first_step: Any
    second: Any  # unless a `Scout` takes its place
    second_step: Any


class Output(NamedTuple):
    channels: Any  # 0 keeps the sums in scratch
    dst: Any  # at the first channel
    rows: Any
    table: Any
    channel: Any


class Scout(NamedTuple):
    """A prefetch that walks the inputs of the row `lead` rows on, `step` bytes for each term.

    It carries on from run to run where a row's channels are contiguous, and else `restarts`. The
    table of rows needs `MOST_LEAD` spare entries, whose values do not matter.
    """

    lead: int
    step: int
    restarts: bool


NO_SCOUT = Scout(0, 0, False)


class Batch(NamedTuple):
    """The strides between the products of one call."""

    src: int = 0
    weights: int = 0
    sums: int = 0


class ProductPlan(NamedTuple):
    src_step: int
    weights_step: int
    sums_pitch: int
    scout: Scout
    batch: Batch
    dst_block_stride: int = 0
    streams: bool = False  # whether src has contiguous channels, and the data fits in no cache


@dataclass(frozen=True)
class ProductSpec(Spec):
    factory = "nbdnn.conv.parts.product_kernel:product_kernel"
    acc: Shape
    sums_dtype: np.dtype
    epilogue: EpilogueSpec | None = None
    dst_block: int = 0  # 0 for none
    prefetches: bool = True
    dot: Dot | None = None
    is_partial: bool = False  # whether `Output.channels` may end within the last vector


class Product(NamedTuple):
    multiply: Call
    rows: int


def make_product(spec: ProductSpec, plan: ProductPlan) -> Product:
    return Product(Call(spec, plan), spec.acc.rows)


def piece_steps(dtype: np.dtype) -> int:
    return _PIECE_STEPS[dtype.itemsize] if dtype.kind == "f" else _ENDLESS


def in_pieces(
    runs: Iterable[tuple[int, int, int]], plan: ProductPlan, dtype: np.dtype
) -> list[Run]:
    """A table of (src, weights, steps) runs, cut and closed so that no piece is too long."""
    table, room = [], piece_steps(dtype)
    for src, weights, steps in runs:
        while steps:
            taken = min(steps, room)
            table.append(Run(src, weights, taken, taken == room))
            src, weights = src + taken * plan.src_step, weights + taken * plan.weights_step
            steps, room = steps - taken, room - taken or piece_steps(dtype)
    return [*table[:-1], table[-1]._replace(closes=True)]


def sums_dtype(dtype: np.dtype, pieces: int) -> np.dtype:
    return np.dtype(np.float64) if dtype.kind == "f" and pieces > MOST_NARROW_PIECES else dtype


def step_cycles(acc: Shape, rows: float) -> float:
    loads = rows + acc.vectors + 2
    return max(rows * acc.vectors / _PIPES, loads / _LOADS, _LATENCY) + _STEP_UPKEEP


def rows_cycles(acc: Shape, rows: float) -> float:
    """One step for each tile that `rows` rows are cut into."""
    tiles = -(-rows // acc.rows)
    return tiles * step_cycles(acc, rows / tiles)


def term_cycles(acc: Shape, columns: int) -> float:
    """The cost of one more term in each of `columns` sums."""
    return ceil_div(columns, acc.columns) * step_cycles(acc, acc.rows) / acc.rows / acc.fold


def is_fused(target: Target, dtype: np.dtype, dot: Dot | None = None) -> bool:
    """Whether one instruction multiplies and adds."""
    return dot.accumulates if dot else target.fused_multiply_add and dtype.kind == "f"


def slowness(dtype: np.dtype, dot: Dot | None = None) -> float:
    """The cost of a multiply-add, against that of floats."""
    return 1 if dot or dtype.kind == "f" else dtype.itemsize / 2


def _tiles(
    target: Target, dtype: np.dtype, granule: int, foldable: bool, fused: bool
) -> list[Shape]:
    lanes = target.lanes(dtype.itemsize)
    fold = max(1, lanes // granule) if foldable else 1
    lanes = min(lanes, granule * fold)
    tiles = []
    for vectors in range(1, max(_MOST_VECTORS, granule // lanes) + 1):
        # Beside the sums: the weights, a broadcast and, without fused multiply-add, a product.
        spare = vectors + 1 + (not fused)
        rows = max(1, min(_MOST_ROWS, (target.registers - spare) // vectors))
        tiles.append(Shape(dtype, rows, vectors, lanes, fold))
    tiles = [acc for acc in tiles if acc.columns % granule == 0]
    for acc in tiles:  # A race may ask for one.
        if (asked := target.register_tile) and asked[0] <= acc.rows and asked[1] == acc.vectors:
            return [Shape(dtype, *asked, lanes, fold)]
    return tiles


@lru_cache(maxsize=1024)
def choose_tile(
    target: Target,
    dtype: np.dtype,
    columns: int,
    granule: int,
    foldable: bool,
    dot: Dot | None = None,
) -> Shape:
    """The fastest tile whose width is a multiple of `granule`. It depends on no image size."""

    def cost(acc: Shape) -> float:
        # Tiles within a percent are alike; then even panels of four vectors divide best.
        return term_cycles(acc, columns) * (1 + 0.01 * (acc.vectors != 4))

    return min(_tiles(target, dtype, granule, foldable, is_fused(target, dtype, dot)), key=cost)
