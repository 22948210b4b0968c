"""The stores into the partial sums of `partials.py`, and the kernel that adds them up."""

import triton
import triton.language as tl

from nbdnn.gpu.indexing_kernel import span


@triton.jit
def _start(pointers: tl.tuple, partials: tl.tuple, split: tl.tensor) -> tl.tensor:
    return pointers[partials.slot] + split * partials.pitch


@triton.jit
def store_weights(
    pointers: tl.tuple,
    plan: tl.tuple,
    split: tl.tensor,
    group: tl.tensor,
    oc: tl.tensor,
    term: tl.tensor,
    sums: tl.tensor,
) -> None:
    terms: tl.constexpr = plan.geometry.taps * plan.geometry.ic
    live = (group < plan.geometry.groups) & (oc < plan.geometry.oc) & (term < terms)
    offset = (group * plan.geometry.oc + oc) * terms + term
    tl.store(_start(pointers, plan.partials, split) + offset, sums, live)


@triton.jit
def store_bias(
    pointers: tl.tuple,
    plan: tl.tuple,
    split: tl.tensor,
    group: tl.tensor,
    oc: tl.tensor,
    sums: tl.tensor,
) -> None:
    live = (group < plan.geometry.groups) & (oc < plan.geometry.oc)
    offset = plan.partials.bias_start + group * plan.geometry.oc + oc
    tl.store(_start(pointers, plan.partials, split) + offset, sums, live)


@triton.jit
def _total(pointers: tl.tuple, plan: tl.tuple, offset: tl.tensor, live: tl.tensor) -> tl.tensor:
    sums = tl.zeros((plan.rows, offset.shape[0], plan.columns), tl.float64)
    for first in tl.range(0, plan.splits, plan.rows, loop_unroll_factor=4):
        split = (first + tl.arange(0, plan.rows).to(offset.dtype))[:, None, None]
        start = _start(pointers, plan.partials, split)
        sums += tl.load(start + offset[None], (split < plan.splits) & live[None], 0.0)
    return plan.convert(tl.sum(sums, 0))


@triton.jit
def _padded(plan: tl.tuple, channel: tl.tensor) -> tl.tensor:
    return channel // plan.oc * plan.padded_oc + channel % plan.oc


@triton.jit
def reduction_kernel(pointers: tl.tuple, plan: tl.tuple, index_type: tl.constexpr) -> None:
    """A tile of diff_weights is read as taps × pairs (oc, ic), and written transposed."""
    channels: tl.constexpr = plan.groups * plan.oc
    down: tl.constexpr = (plan.taps + plan.tile_taps - 1) // plan.tile_taps
    item = tl.program_id(0).to(index_type) - plan.bias_programs
    if plan.partials.has_bias and item < 0:
        channel = span(item + plan.bias_programs, plan.columns, True)
        bias = _total(
            pointers, plan, _padded(plan, channel) + plan.partials.bias_start, channel < channels
        )
        tl.store(pointers[3] + channel, bias, channel < channels)
    else:
        tap, pair = span(item % down, plan.tile_taps, False), span(item // down, plan.columns, True)
        offset = (
            _padded(plan, pair // plan.ic) * plan.taps + tap
        ) * plan.padded_ic + pair % plan.ic
        live = (tap < plan.taps) & (pair < channels * plan.ic)
        total, place = _total(pointers, plan, offset, live), pair * plan.taps + tap
        if plan.taps > 1:
            total, place, live = tl.trans(total), tl.trans(place), tl.trans(live)
        tl.store(pointers[1] + place, total, live)
