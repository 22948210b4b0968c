"""The kernel that takes sums, channels along lanes, through the epilogue to dst in any layout.

It is called as `(sums, sums_rows, dst_rows, pixels, channel, stop_channel, dst, table)`: pixel `p`
has its sums at `sums + sums_rows[p]`, and its place in dst at `dst + dst_rows[p]`. Where width is
contiguous it transposes, and wants neighbours in dst to be neighbours in the tables.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from nbdnn.conv.forward import Addressing, Contiguous, Forward
from nbdnn.eltwise.chain import EpilogueSpec
from nbdnn.layouts.moves import narrowed
from nbdnn.runtime.spec import Call, Spec
from nbdnn.simd.target import Target


class StorePlan(NamedTuple):
    dst: Addressing


@dataclass(frozen=True)
class StoreSpec(Spec):
    factory = "nbdnn.conv.parts.store_kernel:store_kernel"
    contiguous: Contiguous
    lanes: int
    vectors: int  # that lie side by side in dst
    sums_dtype: np.dtype
    epilogue: EpilogueSpec


def store_call(view: Forward, target: Target, columns: int, sums_dtype: np.dtype) -> Call:
    """The store for sums that come `columns` channels at a time."""
    contiguous = view.dst.contiguous
    lanes, vectors = target.lanes(view.dtype.itemsize), 1
    if contiguous == "channels":
        together = min(columns, view.dst.block)
        lanes = narrowed(lanes, together)
        vectors = max(1, together // lanes)
    return Call(
        StoreSpec(contiguous, lanes, vectors, sums_dtype, view.epilogue), StorePlan(view.dst)
    )


def store_counts(view: Forward, target: Target) -> dict[str, float]:
    lanes = target.lanes(view.dtype.itemsize)
    together = min(lanes, view.dst.block) if view.desc.dst.blocks else lanes
    return {"store_" + view.dst.contiguous: view.pixels * view.groups * -(-view.oc // together)}
