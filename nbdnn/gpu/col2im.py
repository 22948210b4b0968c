"""Backward-data for very few channels of src, as in a network's first layer.

    columns[(ic, tap), pixel] = Σ over oc: diff_dst[pixel, oc] · weights[oc, ic, tap]
    diff_src[input, ic]       = Σ over taps: columns[(ic, tap), the pixel whose tap reads it]

The implicit GEMM would gather diff_dst once for each tap, to fill three columns of a tile. This
reads it once, and pays with a buffer that has a plane for each pair (ic, tap).
"""

from __future__ import annotations

from math import prod

import triton
import triton.language as tl

from nbdnn.conv.desc import ConvDesc
from nbdnn.dispatch.offer import Offer, Skip
from nbdnn.eltwise.chain import OLD
from nbdnn.gpu import direct, gemm, views
from nbdnn.gpu.direct_kernel import data_tile
from nbdnn.gpu.engine import Gpu, gpu_of
from nbdnn.gpu.indexing_kernel import address, finish, inputs_at, offsets, unravel
from nbdnn.gpu.program import Schedule, offer_of
from nbdnn.gpu.records import Placed
from nbdnn.gpu.tiles import Split
from nbdnn.gpu.views import Factor
from nbdnn.layouts.memory_desc import MemoryDesc
from nbdnn.layouts.tags import Tag
from nbdnn.layouts.window import Axis
from nbdnn.runtime.program import Engine

_MOST_GROWTH = 4  # of the buffer's elements over diff_dst's
_MOST_TAPS = 256  # that are added in f32


@triton.jit
def col2im_kernel(pointers: tl.tuple, plan: tl.tuple, index_type: tl.constexpr) -> None:
    """The first factor says where a pixel lies in a plane, and the second where planes do."""
    outputs, channel, live, channels = data_tile(plan, index_type)
    group, ic = channel // plan.geometry.oc, channel % plan.geometry.oc
    sums = tl.zeros(live.shape, plan.loop.sum_type)
    for tap in tl.range(plan.terms, loop_unroll_factor=4):
        taps = unravel(tl.cast(tap, index_type), plan.geometry.kernel)[1:]
        places, inside = inputs_at(outputs[1:], taps, live, plan.geometry.windows)
        plane = offsets(plan.loop.second.view, (ic, group, ic) + taps, channels)
        pixel = address(pointers, plan.loop.first.view, (outputs[0], group, ic) + places, inside)
        sums += tl.load(pixel + plane, inside, 0)
    finish(pointers, plan.store, sums, (outputs[0], channel) + outputs[1:], live, channels)


def _add_products(schedule: Schedule, desc: ConvDesc, split: Split, gpu: Gpu) -> Placed:
    (data, weights), sums = views.factors_of(desc), desc.arithmetic.sums
    data = gemm.prepared(schedule, data, split, cuts_late=True)
    weights = gemm.in_pieces(schedule, weights, split, is_weights=True)
    # Staged, the weights have their taps between ic and the groups.
    (ic, groups, oc, *kernel), (mb, _, *sizes) = weights.desc.shape, desc.dst.shape
    rows = MemoryDesc((ic * prod(kernel), groups, oc), split.dtype, "abc")
    planar = Tag((1, 0, *range(2, 2 + len(sizes))))
    columns = MemoryDesc((mb, groups * rows.shape[0], *sizes), sums, planar)
    placed, axes = Placed(schedule.reserve(columns), columns), [Axis(n, n) for n in sizes]
    factors = data, weights._replace(desc=rows)
    forward = views.forward_of(*factors, axes, "zeros", {OLD: placed}, (sums, (), sums))
    schedule.launches.append(gemm.data_launch(desc, forward, split, gpu))
    return placed


def _schedule(desc: ConvDesc, split: Split, gpu: Gpu) -> Schedule:
    schedule, sums, groups = views.schedule_for(desc), desc.arithmetic.sums, desc.problem.groups
    slot, columns = _add_products(schedule, desc, split, gpu)
    (mb, _, *sizes), (_, ic, *kernel) = columns.shape, desc.problem.weights_shape
    image, plane, *steps = columns.strides
    pixels = MemoryDesc((mb, groups, 1, *sizes), sums, (image, 0, 0, *steps))
    order = MemoryDesc((ic, groups, 1, *kernel), sums, Tag((1, 0, *range(2, 3 + len(kernel)))))
    planes = MemoryDesc(order.shape, sums, [plane * stride for stride in order.strides])
    for forward in views.forwards(desc, Factor(slot, pixels), Factor(slot, planes), sums):
        launch = direct.data_launch(forward._replace(writes_planes=True), sums, 1)
        schedule.launches.append(launch._replace(kernel=col2im_kernel))
    return schedule


def offer(desc: ConvDesc, engine: Engine) -> Offer:
    split, problem = gemm.checked_split(desc, gpu := gpu_of(engine)), desc.problem
    _, ic, *kernel = problem.weights_shape
    taps, oc = prod(kernel), problem.oc // problem.groups
    elements = prod(desc.dst.shape) // oc * ic * taps
    if taps > _MOST_TAPS:
        raise Skip(f"needs at most {_MOST_TAPS} taps, got {taps}")
    if elements > max(_MOST_GROWTH * prod(desc.dst.shape), 1 << 20):
        raise Skip(f"needs a buffer of at most {_MOST_GROWTH} times the elements of diff_dst")
    cycles = gemm.cycles(desc, split, ic * taps, oc, 1) / gpu.processors
    cycles += gpu.cycles_to_move(2 * 4 * elements)
    return offer_of(desc, cycles, lambda: _schedule(desc, split, gpu))
