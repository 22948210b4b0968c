"""Plans depthwise convolution."""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial
from math import gcd
from typing import NamedTuple

from nbdnn.conv.desc import ConvDesc
from nbdnn.conv.forward import DST, GROUP, IC, OC, Addressing, Forward, forward_view, pointers
from nbdnn.conv.parts import product
from nbdnn.conv.parts.boxes import Cut, Grid, make_grid
from nbdnn.conv.parts.packing import pack_first
from nbdnn.dispatch.offer import Offer, Skip
from nbdnn.eltwise.attributes import EpilogueSpec
from nbdnn.layouts.memory_desc import MemoryDesc
from nbdnn.layouts.moves import narrowed
from nbdnn.layouts.reorder_plan import zero_padding_steps
from nbdnn.layouts.window import Axis, ceil_div
from nbdnn.runtime.program import Engine, Schedule, Step
from nbdnn.runtime.spec import Call, Spec
from nbdnn.simd.shape import Shape
from nbdnn.simd.targets import Target

_ROWS = 8
_MOST_TAPS = 11
_BOX_VECTORS = 4096
_L1_SHARE = 0.7
_ITEMS_PER_THREAD = 4


class Unit(NamedTuple):
    """The groups in one vector."""

    src: int
    dst: int
    channel: int
    groups: int


@dataclass(frozen=True)
class SweepSpec(Spec):
    factory = "nbdnn.conv.depthwise.kernel:sweep_kernel"
    acc: Shape
    ic: int
    oc: int
    groups: int  # in a vector
    stride: int  # in taps
    taps: int  # along w that are in registers together
    more_taps: bool  # whether a row of the kernel has several such stretches
    last_taps: int  # that are left over after them
    deep: bool
    masked: bool
    in_pieces: bool
    epilogue: EpilogueSpec


class SweepPlan(NamedTuple):
    d: Axis
    h: Axis
    w: Axis
    phases: int
    src: Addressing
    dst: Addressing
    piece_stretches: int
    units: list[Unit]
    values: list[float]


class DepthwisePlan(NamedTuple):
    sweep: Call
    rows: int
    phases: int
    grid: Grid


@dataclass(frozen=True)
class DepthwiseSpec(Spec):
    factory = "nbdnn.conv.depthwise.kernel:depthwise_kernel"
    scalar = True


def _groups_in_vector(view: Forward, target: Target) -> int:
    lanes = target.lanes(view.dtype.itemsize)
    if view.groups == 1:
        raise Skip("needs several groups")
    if max(view.ic, view.oc) > lanes:
        raise Skip(f"needs a group to fit in {lanes} lanes, got {view.ic} to {view.oc} channels")
    groups = min(view.groups, lanes // max(view.ic, view.oc))
    sides = ("src", view.desc.src, view.src, view.ic), ("dst", view.desc.dst, view.dst, view.oc)
    for role, tensor, addressing, channels in sides:
        if addressing.contiguous != "channels":
            raise Skip(f"needs contiguous channels in {role}, got {tensor.layout}")
        if tensor.blocks and addressing.block % channels:
            raise Skip(f"needs whole groups in each block of {role}, got {channels} channels")
        if tensor.blocks:
            groups = gcd(addressing.block // channels, 1 << (groups.bit_length() - 1))
    return groups


def _spec(view: Forward, target: Target) -> SweepSpec:
    groups, kernel = _groups_in_vector(view, target), view.w.kernel
    most_terms = product.piece_steps(view.dtype)
    if view.ic * view.taps > most_terms * product.MOST_NARROW_PIECES // 2:
        raise Skip(f"is not accurate enough for sums of {view.ic * view.taps} terms")
    lanes = narrowed(target.lanes(view.dtype.itemsize), groups * max(view.ic, view.oc))
    # Beside the sums and the taps, one register holds the input.
    taps = ceil_div(kernel, ceil_div(kernel, min(_MOST_TAPS, target.registers - min(_ROWS, 8) - 1)))
    return SweepSpec(
        acc=Shape(view.dtype, _ROWS, 1, lanes),
        ic=view.ic,
        oc=view.oc,
        groups=groups,
        stride=view.w.stride // gcd(view.w.stride, view.w.dilation),
        taps=taps,
        more_taps=kernel >= 2 * taps,
        last_taps=kernel % taps,
        deep=view.d.kernel > 1,
        masked=view.groups % groups > 0 or groups * view.oc < lanes,
        in_pieces=view.ic * view.taps > most_terms,
        epilogue=view.epilogue,
    )


def offer(request: ConvDesc, engine: Engine) -> Offer:
    view = forward_view(request, "direct")
    spec = _spec(view, engine.target)
    layout = view.weights_layout((GROUP, OC, IC), (GROUP, spec.groups), (OC, view.oc))
    vectors = view.pixels * ceil_div(view.groups, spec.groups)
    cycles = vectors * (view.ic * view.taps * 0.55 + 4)
    schedule = partial(_schedule, view, spec, layout, engine, cycles)
    return Offer(view.with_weights(layout), cycles, schedule=schedule)


def _grid(view: Forward, spec: SweepSpec, units: int, engine: Engine, threads: int) -> Grid:
    """Boxes so narrow that the inputs which one row of outputs leaves for the next stay in L1."""
    vector_bytes = spec.acc.lanes * view.dtype.itemsize
    room = int(engine.target.l1_bytes * _L1_SHARE) // vector_bytes
    tap_rows, w = view.d.kernel * view.h.kernel, view.w
    least_need = tap_rows * ((_ROWS - 1) * spec.stride + w.kernel) + view.ic * view.taps
    together = 1 if view.desc.src.blocks else max(1, min(units, room // least_need))
    cut = Cut(units, ceil_div(units, together))
    columns = (room // cut.longest - view.ic * view.taps) // tap_rows
    phases = w.dilation // gcd(w.stride, w.dilation)
    longest_row = max(phases, (columns - w.extent) // w.stride // _ROWS) * _ROWS
    share = view.pixels * cut.parts // (_ITEMS_PER_THREAD * threads) if threads > 1 else view.pixels
    pixels = max(min(_BOX_VECTORS // cut.longest, share), min(longest_row, w.dst), phases * _ROWS)
    return make_grid(view, pixels, longest_row)._replace(units=cut)


def _schedule(
    view: Forward, spec: SweepSpec, layout: MemoryDesc, engine: Engine, cycles: float
) -> Schedule:
    units = [
        Unit(
            src=view.desc.src.axis_offset(1, first * view.ic),
            dst=view.desc.dst.axis_offset(1, first * view.oc),
            channel=first * view.oc,
            groups=min(spec.groups, view.groups - first),
        )
        for first in range(0, view.groups, spec.groups)
    ]
    phases = view.w.dilation // gcd(view.w.stride, view.w.dilation)
    sweep = SweepPlan(
        *view.axes,
        phases=phases,
        src=view.src,
        dst=view.dst,
        piece_stretches=product.piece_steps(view.dtype) // spec.taps - 1,
        units=units,
        values=view.desc.attributes.values,
    )
    threads = engine.threads_for(cycles)
    grid = _grid(view, spec, len(units), engine, threads)
    call = Call(DepthwiseSpec(), DepthwisePlan(Call(spec, sweep), _ROWS, phases, grid))
    weights, before = pack_first(view, layout, engine)
    scratch_bytes = _ROWS * engine.target.vector_bytes
    step = Step(call, grid.items, threads, scratch_bytes, pointers(view.desc, weights))
    padding = zero_padding_steps(view.desc.dst, DST, engine)
    return Schedule([*before.steps, step, *padding], before.shared_bytes)
