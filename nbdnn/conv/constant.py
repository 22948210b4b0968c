"""A forward convolution whose windows all miss src: dst is the bias, followed by the post-ops."""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np

from nbdnn.conv.costs import price
from nbdnn.conv.desc import ConvDesc
from nbdnn.conv.forward import Addressing, Forward, forward_view, pointers
from nbdnn.conv.parts.boxes import Grid, make_grid
from nbdnn.conv.parts.store import store_call, store_counts
from nbdnn.dispatch.offer import Offer, Skip
from nbdnn.runtime.program import SHARED, Engine, Ref, Schedule, Step
from nbdnn.runtime.spec import Call, Spec

COLUMNS = 64
_BOX_PIXELS, _LONGEST_ROW = 512, 64


class ConstantPlan(NamedTuple):
    store: Call
    channels: int
    dst: Addressing
    zeros: list[int]  # as offsets and, being all-zero bits, as sums
    dst_rows: list[int]
    grid: Grid


@dataclass(frozen=True)
class ConstantSpec(Spec):
    factory = "nbdnn.conv.constant_kernel:constant_kernel"
    scalar = True
    dtype: np.dtype


def offer(request: ConvDesc, engine: Engine) -> Offer:
    view = forward_view(request, "direct")
    if not any(axis.misses_src for axis in view.axes):
        raise Skip("needs every window to lie in the padding")
    cycles = price(**store_counts(view, engine.target))
    return Offer(view.desc.resolve(), cycles, schedule=partial(_schedule, view, engine, cycles))


def _schedule(view: Forward, engine: Engine, cycles: float) -> Schedule:
    grid = make_grid(view, _BOX_PIXELS, _LONGEST_ROW)
    plan = ConstantPlan(
        store=store_call(view, engine.target, COLUMNS, view.dtype),
        channels=view.groups * view.oc,
        dst=view.dst,
        zeros=[0] * max(2 * COLUMNS, grid.w.longest),
        dst_rows=[w * view.dst.w for w in range(grid.w.longest)],
        grid=grid,
    )
    call, threads = Call(ConstantSpec(view.dtype), plan), engine.threads_for(cycles)
    return Schedule([Step(call, grid.items, threads, 0, pointers(view.desc, Ref(SHARED)))])
