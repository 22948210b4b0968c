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
def _members(plan: tl.tuple, outputs: tl.tuple, live: tl.tensor) -> tl.tuple:
    """Each output of these strips, and where it exists."""
    last: tl.constexpr = len(outputs) - 1
    members: tl.tuple = ()
    for each in tl.static_range(plan.strip.length):
        place = outputs[last] * plan.strip.length + each
        exists = live if each == 0 else live & (place < plan.strip.row)
        members = members + ((outputs[:last] + (place,), exists),)
    return members


@triton.jit
def _pair(plan: tl.tuple, channel: tl.tensor, term: tl.tensor) -> tl.tuple:
    """A term's group and input channel, and its taps."""
    term = tl.cast(term, tl.int32)
    taps = unravel(term // plan.geometry.ic, plan.geometry.kernel)[1:]
    return (channel // plan.geometry.oc, term % plan.geometry.ic), taps


@triton.jit
def _line(
    pointers: tl.tuple, plan: tl.tuple, members: tl.tuple, channel: tl.tensor, first: tl.tensor
) -> tl.tuple:
    """What strips read of src for the terms from `first`, and where each of that is inside."""
    line: tl.tuple = ()
    for each in tl.static_range(len(plan.strip.members)):
        outputs, live = members[plan.strip.members[each]]
        pair, taps = _pair(plan, channel, first + plan.strip.taps[each])
        places, live = inputs_at(outputs[1:], taps, live, plan.geometry.windows)
        line = line + ((read(pointers, plan.loop.first, outputs[:1] + pair + places, live), live),)
    return line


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
    members = _members(plan, outputs, live)
    sums = _copies(tl.zeros(live.shape, plan.loop.sum_type), plan.strip.length)
    for first in range(0, plan.terms, plan.loop.taps):
        for start in tl.static_range(0, plan.loop.taps, plan.strip.width):
            line = _line(pointers, plan, members, channel, first + start)
            for tap in tl.static_range(plan.strip.width):
                pair, taps = _pair(plan, channel, first + start + tap)
                index = (channel % plan.geometry.oc,) + pair + taps
                weight = read(pointers, plan.loop.second, index, channels)
                added: tl.tuple = ()
                for each in tl.static_range(plan.strip.length):
                    src = line[plan.strip.uses[tap][each]][0]
                    added = added + (_add_product(src, weight, sums[each]),)
                sums = added
    for each in tl.static_range(plan.strip.length):
        outputs, live = members[each]
        finish(
            pointers, plan.store, sums[each], (outputs[0], channel) + outputs[1:], live, channels
        )


@triton.jit
def _copies(value: tl.tensor, count: tl.constexpr) -> tl.tuple:
    copies: tl.tuple = ()
    for _ in tl.static_range(count):
        copies = copies + (value,)
    return copies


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
    sums = _copies(bias, held)
    for step in range(split * plan.steps, (split + 1) * plan.steps):
        pixel = span(step, plan.loop.rows, plan.loop.swapped)
        live = (pixel < plan.geometry.pixels) & channels
        members = _members(plan, unravel(pixel, plan.geometry.outputs), live)
        gradients: tl.tuple = ()
        for each in tl.static_range(plan.strip.length):
            outputs, live = members[each]
            index = (outputs[0], group, oc) + outputs[1:]
            gradients = gradients + (read(pointers, plan.loop.second, index, live),)
            bias += gradients[each]
        added: tl.tuple = ()
        for start in tl.static_range(0, held, plan.strip.width):
            line = _line(pointers, plan, members, channel, first + start)
            for tap in tl.static_range(plan.strip.width):
                total = sums[start + tap]
                for each in tl.static_range(plan.strip.length):
                    src, inside = line[plan.strip.uses[tap][each]]
                    total = tl.where(
                        inside & members[each][1], tl.fma(src, gradients[each], total), total
                    )
                added = added + (total,)
        sums = added
    for each in tl.static_range(held):
        total = tl.sum(sums[each], along, keep_dims=True)
        store_weights(pointers, plan, split, group, oc, first + each, total)
    if plan.partials.has_bias and first == 0:
        store_bias(pointers, plan, split, group, oc, tl.sum(bias, along, keep_dims=True))
