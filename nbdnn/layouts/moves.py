"""The ways to move a two-dimensional patch of elements. Reorders and kernels' staging share them.

A move is called as `(src, dst, run, across)`, with the length of each of its loops. The `run` is
innermost in dst. If it is contiguous in src too, rows are copied; if `across` is, the two are
transposed, by cheaper shuffles where one of them is short. A run with short gaps in dst is
scattered under a mask. Otherwise cells are gathered one by one. Any move may also convert the type.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np

from nbdnn.layouts.boxes import Loop
from nbdnn.runtime.spec import Call, Spec
from nbdnn.simd.target import Target

Kind = Literal[
    "copy", "zero", "gather", "transpose", "interleave", "deinterleave", "spread", "scatter"
]

MOST_TRANSPOSED_LANES = 16  # A larger square does not fit in registers.
MOST_FIELDS = 8
_LONGEST_FILLED_RUN = 4096  # A reorder never cuts so short a run into patches.


class Types(NamedTuple):
    src: np.dtype
    dst: np.dtype

    @classmethod
    def of(cls, src: np.dtype, dst: np.dtype) -> Types:
        """Elements that keep their type are bits, of which only the size matters."""
        return cls(*[np.dtype(f"u{src.itemsize}")] * 2) if src == dst else cls(src, dst)

    @property
    def converts(self) -> bool:
        return self.src != self.dst

    @property
    def held(self) -> np.dtype:
        """The type in which elements are shuffled."""
        return self.src if self.src.itemsize > self.dst.itemsize else self.dst

    def lanes(self, target: Target) -> int:
        """Conversions go through lanes of at least 32 bits."""
        return target.lanes(max(self.held.itemsize, 4 * self.converts))


@dataclass(frozen=True)
class MoveSpec(Spec):
    factory = "nbdnn.layouts.moves_kernel:move_kernel"
    kind: Kind
    types: Types
    lanes: int
    fields: int = 0
    streams: bool = False
    spare: int = 0  # zeros that follow each run in dst

    def cycles(self, run: float, across: float) -> float:
        """Roughly, for a patch that is in cache."""
        runs, crossings = -(-run // self.lanes), -(-across // self.lanes)
        if self.kind == "transpose":
            return runs * crossings * self.lanes * 3.5
        if self.kind == "scatter":
            return across * (2 + runs * 2 * self.fields)
        if self.fields:
            return (crossings if self.kind == "interleave" else runs) * (3 + self.fields * 2)
        return across * (2 + (run if self.kind == "gather" else 1.5 * runs))


class Rows(NamedTuple):
    """The rows of a transpose: those from `i` on lie at `i * stride + offsets[i * moves_on:]`."""

    offsets: list[int]
    stride: int
    moves_on: bool


class MovePlan(NamedTuple):
    run: Loop
    across: Loop
    src_rows: Rows
    dst_rows: Rows


def move_call(spec: MoveSpec, run: Loop, across: Loop, tables: Sequence[list[int]] = ()) -> Call:
    """`tables` has the offsets of a transpose's rows in src and in dst, if strides cannot."""
    square = range(spec.lanes * (spec.kind == "transpose"))
    rows = [Rows(table, 0, True) for table in tables] or [
        Rows([row * stride for row in square], stride, False) for stride in (run.src, across.dst)
    ]
    return Call(spec, MovePlan(run, across, *rows))


def narrowed(lanes: int, size: int) -> int:
    """No more lanes than `size` elements need."""
    return min(lanes, 1 << (size - 1).bit_length())


def filling_move(
    run: Loop, across: Loop, spare: int, types: Types, target: Target
) -> MoveSpec | None:
    """One that also writes the `spare` zeros after each run, as in a block of channels."""
    lanes, record = min(types.lanes(target), MOST_TRANSPOSED_LANES), run.size + spare
    if run.dst != 1 or across.dst != record:
        return None
    if record <= MOST_FIELDS and across.src == 1:
        return MoveSpec("interleave", types, lanes, run.size, spare=spare)
    if record <= MOST_FIELDS and (run.src, across.src) == (1, run.size):
        return MoveSpec("spread", types, lanes, run.size, spare=spare)
    lanes = narrowed(types.lanes(target), record)
    fits_last_vector = 0 < run.size % lanes <= lanes - spare and record <= _LONGEST_FILLED_RUN
    return (
        MoveSpec("copy", types, lanes, spare=spare) if run.src == 1 and fits_last_vector else None
    )


def choose_move(
    run: Loop, across: Loop, types: Types, target: Target, whole_runs: bool = True
) -> MoveSpec:
    """Interleaving always moves every field, so it is only for calls that ask for `whole_runs`."""
    lanes = types.lanes(target)
    square = min(lanes, MOST_TRANSPOSED_LANES)
    most_fields = min(MOST_FIELDS, square - 1)
    if run.dst == 1 and run.src == 1:
        return MoveSpec("copy", types, narrowed(lanes, run.size))
    if run.dst == 1 and across.src == 1 and across.size > 1:
        if whole_runs and run.size <= most_fields and across.dst == run.size:
            return MoveSpec("interleave", types, square, run.size)
        if not across.size <= run.src <= most_fields < run.size:
            return MoveSpec("transpose", types, square)
    if run.dst == 1 and 1 < run.src <= min(most_fields, run.size - 2):
        return MoveSpec("deinterleave", types, square, run.src)
    if run.src == 1 < run.dst <= min(most_fields, run.size) and target.has_masks(
        types.dst.itemsize
    ):
        return MoveSpec("scatter", types, square, run.dst)
    return MoveSpec("gather", types, 1)
