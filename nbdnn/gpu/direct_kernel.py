"""The kernels of `direct.py`. A tile's columns run through the output channels of all groups."""

import triton
import triton.language as tl

from nbdnn.gpu.indexing_kernel import finish, inputs_at, read, span, unravel
from nbdnn.gpu.partials_kernel import store_bias, store_weights


@triton.jit
def _columns(plan: tl.tuple, item: tl.tensor) -> tl.tuple:
    """What is left of `item`, the tile's channels, and which of them exist."""
    channels: tl.constexpr = plan.geometry.groups * plan.geometry.oc
    across: tl.constexpr = (channels + plan.loop.columns - 1) // plan.loop.columns
    channel = span(item % across, plan.loop.columns, not plan.loop.swapped)
    return item // across, channel, channel < channels


@triton.jit
def _term(
    pointers: tl.tuple,
    plan: tl.tuple,
    outputs: tl.tuple,
    channel: tl.tensor,
    live: tl.tensor,
    term: tl.tensor,
) -> tl.tuple:
    """src at one pair (tap, ic), which of it is inside, and the pair's index."""
    term = tl.cast(term, tl.int32)
    taps = unravel(term // plan.geometry.ic, plan.geometry.kernel)[1:]
    places, live = inputs_at(outputs[1:], taps, live, plan.geometry.windows)
    pair = (channel // plan.geometry.oc, term % plan.geometry.ic)
    return read(pointers, plan.loop.first, outputs[:1] + pair + places, live), live, pair + taps


@triton.jit
def data_tile(plan: tl.tuple, index_type: tl.constexpr) -> tl.tuple:
    """This program's outputs and channels, and which of the tile and of the channels exist."""
    row, channel, channels = _columns(plan, tl.program_id(0).to(index_type))
    pixel = span(row, plan.loop.rows, plan.loop.swapped)
    outputs, live = unravel(pixel, plan.geometry.outputs), (pixel < plan.geometry.pixels) & channels
    return outputs, channel, live, channels


@triton.jit
def data_kernel(pointers: tl.tuple, plan: tl.tuple, index_type: tl.constexpr) -> None:
    outputs, channel, live, channels = data_tile(plan, index_type)
    sums = tl.zeros(live.shape, plan.loop.sum_type)
    for first in range(0, plan.terms, plan.loop.taps):
        for each in tl.static_range(plan.loop.taps):
            src, _, term = _term(pointers, plan, outputs, channel, live, first + each)
            weight = read(
                pointers, plan.loop.second, (channel % plan.geometry.oc,) + term, channels
            )
            sums = _add_product(src, weight, sums)
    finish(pointers, plan.store, sums, (outputs[0], channel) + outputs[1:], live, channels)


@triton.jit
def _add_product(left: tl.tensor, right: tl.tensor, sums: tl.tensor) -> tl.tensor:
    return tl.fma(left, right, sums) if sums.dtype.is_floating() else sums + left * right


@triton.jit
def weights_kernel(pointers: tl.tuple, plan: tl.tuple, index_type: tl.constexpr) -> None:
    held: tl.constexpr = plan.loop.taps
    blocks: tl.constexpr = plan.geometry.taps * plan.geometry.ic // held
    along: tl.constexpr = 1 if plan.loop.swapped else 0
    item, channel, channels = _columns(plan, tl.program_id(0).to(index_type))
    first, split = (0 if blocks == 1 else item % blocks * held), item // blocks
    group, oc = channel // plan.geometry.oc, channel % plan.geometry.oc
    bias = tl.zeros((span(item, plan.loop.rows, plan.loop.swapped) + oc).shape, plan.loop.sum_type)
    sums: tl.tuple = ()
    for _ in tl.static_range(held):
        sums = sums + (bias,)
    for step in range(split * plan.steps, (split + 1) * plan.steps):
        pixel = span(step, plan.loop.rows, plan.loop.swapped)
        outputs = unravel(pixel, plan.geometry.outputs)
        live = (pixel < plan.geometry.pixels) & channels
        gradient = read(pointers, plan.loop.second, (outputs[0], group, oc) + outputs[1:], live)
        bias += gradient
        added: tl.tuple = ()
        for each in tl.static_range(held):
            src, inside, _pair = _term(pointers, plan, outputs, channel, live, first + each)
            added = added + (tl.where(inside, tl.fma(src, gradient, sums[each]), sums[each]),)
        sums = added
    for each in tl.static_range(held):
        total = tl.sum(sums[each], along, keep_dims=True)
        store_weights(pointers, plan, split, group, oc, first + each, total)
    if plan.partials.has_bias and first == 0:
        store_bias(pointers, plan, split, group, oc, tl.sum(bias, along, keep_dims=True))
