"""A forward convolution whose windows all miss src: dst is the bias, followed by the post-ops."""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np

from nbdnn.conv.costs import price
from nbdnn.conv.desc import ConvDesc
from nbdnn.conv.forward import (
    ZERO_POINTS,
    Addressing,
    Forward,
    forward_schedule,
    forward_view,
    resolve_data,
)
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
    dst: np.dtype


def offer(request: ConvDesc, engine: Engine) -> Offer:
    # No sum has a term, so zero points stay among the arguments but are never read.
    unread = tuple(
        ("unread_" * (name in ZERO_POINTS) + name, each) for name, each in request.operands
    )
    view = forward_view(request.replace(operands=unread), "direct")
    if not any(axis.misses_src for axis in view.axes):
        raise Skip("needs every window to lie in the padding")
    cycles = price(**store_counts(view, engine.target))
    return Offer(
        resolve_data(request).resolve(), cycles, schedule=partial(_schedule, view, engine, cycles)
    )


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
    call, threads = Call(ConstantSpec(view.epilogue.dst), plan), engine.threads_for(cycles)
    return forward_schedule(
        view.desc, engine, Step(call, grid.items, threads, 0, []), Ref(SHARED), Schedule()
    )
