"""The kernels of `gemm.py`.

dst[pixel, oc]         = Σ over (tap, ic): src[pixel at tap, ic] · weights[oc, ic, tap]
partial[(tap, ic), oc] = Σ over a split's pixels: src[pixel at tap, ic] · diff_dst[pixel, oc]
"""

import triton
import triton.language as tl

from nbdnn.gpu.indexing_kernel import address, finish, inputs_at, span, unravel
from nbdnn.gpu.partials_kernel import store_bias, store_weights
from nbdnn.gpu.staging_kernel import cut


@triton.jit
def _fetch(
    pointers: tl.tuple, factor: tl.tuple, index: tl.tuple, live: tl.tensor, dtype: tl.constexpr
) -> tl.tuple:
    start = address(pointers, factor.view, index, live)
    if factor.stored:
        pieces: tl.tuple = ()
        for piece in tl.static_range(factor.number):
            pieces = pieces + (tl.load(start + piece * factor.pitch, live, 0.0),)
    else:
        pieces = cut(tl.load(start, live, 0.0), dtype, factor.number)
    return pieces


@triton.jit
def _add_products(left: tl.tuple, right: tl.tuple, leading: tl.tensor, rest: tl.tensor) -> tl.tuple:
    for i in tl.static_range(len(left)):
        for j in tl.static_range(len(right)):
            if i + j == 0:
                leading = tl.dot(left[i], right[j], leading)
            elif i + j < len(left) or i + j < len(right):
                rest = tl.dot(left[i], right[j], rest)
    return leading, rest


@triton.jit
def _zeros(tile: tl.tuple, dtype: tl.constexpr) -> tl.tensor:
    if tile.swapped:
        zeros = tl.zeros((tile.columns, tile.rows), dtype)
    else:
        zeros = tl.zeros((tile.rows, tile.columns), dtype)
    return zeros


@triton.jit
def _chunk(
    fetch: tl.constexpr,
    pointers: tl.tuple,
    plan: tl.tuple,
    place: tl.tuple,
    start: tl.tensor,
    stop: tl.tensor,
) -> tl.tensor:
    # The first pieces' products have sums of their own, which alone decide what is not finite.
    leading, rest = _zeros(plan.product.tile, tl.float32), _zeros(plan.product.tile, tl.float32)
    for step in range(start, stop):
        first, second = fetch(pointers, plan, place, step)
        if plan.product.tile.swapped:
            leading, rest = _add_products(second, first, leading, rest)
        else:
            leading, rest = _add_products(first, second, leading, rest)
    if plan.product.first.number + plan.product.second.number > 2:
        leading = tl.where(tl.abs(leading) < float("inf"), leading + rest, leading)
    return leading.to(plan.product.sum_type)


@triton.jit
def _sums(
    fetch: tl.constexpr,
    pointers: tl.tuple,
    plan: tl.tuple,
    place: tl.tuple,
    start: tl.tensor,
    stop: tl.tensor,
) -> tl.tensor:
    """`fetch(pointers, plan, place, step)` gives the pieces of both factors."""
    if plan.product.is_chunked:
        steps: tl.constexpr = plan.product.tile.chunk // plan.product.tile.depth
        sums = _zeros(plan.product.tile, plan.product.sum_type)
        for first in range(start, stop, steps):
            sums += _chunk(fetch, pointers, plan, place, first, tl.minimum(first + steps, stop))
    else:
        sums = _chunk(fetch, pointers, plan, place, start, stop)
    return sums


@triton.jit
def _terms(
    geometry: tl.tuple, block: tl.tensor, size: tl.constexpr, across: tl.constexpr
) -> tl.tuple:
    """A block of the pairs (tap, channel): the taps, the channels, and which pairs exist."""
    block = tl.cast(block, tl.int32)
    if geometry.ic % size == 0:  # One tap serves the whole block.
        tap = block // (geometry.ic // size)
        channel = span(block % (geometry.ic // size), size, across)
        live = tl.full(channel.shape, 1, tl.int1)
    else:
        term = span(block, size, across)
        tap, channel = term // geometry.ic, term % geometry.ic
        live = term < geometry.taps * geometry.ic
    return unravel(tap, geometry.kernel)[1:], channel, live


@triton.jit
def _gather(
    pointers: tl.tuple, plan: tl.tuple, group: tl.tensor, pixel: tl.tensor, terms: tl.tuple
) -> tl.tuple:
    taps, channel, live = terms
    outputs = unravel(pixel, plan.geometry.outputs)
    live = live & (pixel < plan.geometry.pixels)
    places, live = inputs_at(outputs[1:], taps, live, plan.geometry.windows)
    index = (outputs[0], group, channel) + places
    return _fetch(pointers, plan.product.first, index, live, plan.product.piece_type)


@triton.jit
def _data_tiles(pointers: tl.tuple, plan: tl.tuple, place: tl.tuple, step: tl.tensor) -> tl.tuple:
    group, pixel, oc = place
    depth: tl.constexpr = plan.product.tile.depth
    swapped: tl.constexpr = plan.product.tile.swapped
    data = _gather(pointers, plan, group, pixel, _terms(plan.geometry, step, depth, not swapped))
    taps, channel, live = _terms(plan.geometry, step, depth, swapped)
    index, live = (oc, group, channel) + taps, live & (oc < plan.geometry.oc)
    return data, _fetch(pointers, plan.product.second, index, live, plan.product.piece_type)


@triton.jit
def data_kernel(pointers: tl.tuple, plan: tl.tuple, index_type: tl.constexpr) -> None:
    rows: tl.constexpr = plan.product.tile.rows
    columns: tl.constexpr = plan.product.tile.columns
    swapped: tl.constexpr = plan.product.tile.swapped
    across: tl.constexpr = (plan.geometry.oc + columns - 1) // columns
    terms: tl.constexpr = plan.geometry.taps * plan.geometry.ic
    # Programs that run together share their pixels, so src leaves main memory once.
    item = tl.program_id(0).to(index_type)
    row, column = item // (across * plan.geometry.groups), item % across
    group = item // across % plan.geometry.groups
    place = group, span(row, rows, swapped), span(column, columns, not swapped)
    steps: tl.constexpr = (terms + plan.product.tile.depth - 1) // plan.product.tile.depth
    sums = _sums(_data_tiles, pointers, plan, place, 0, steps)

    if plan.writes_planes != swapped:  # Threads store along the last axis.
        sums = tl.trans(sums)
    pixel, oc = span(row, rows, plan.writes_planes), span(column, columns, not plan.writes_planes)
    outputs, channels = unravel(pixel, plan.geometry.outputs), oc < plan.geometry.oc
    index = (outputs[0], group * plan.geometry.oc + oc) + outputs[1:]
    finish(pointers, plan.store, sums, index, (pixel < plan.geometry.pixels) & channels, channels)


@triton.jit
def _gradients(
    pointers: tl.tuple, plan: tl.tuple, group: tl.tensor, pixel: tl.tensor, oc: tl.tensor
) -> tl.tuple:
    outputs = unravel(pixel, plan.geometry.outputs)
    index = (outputs[0], group, oc) + outputs[1:]
    live = (pixel < plan.geometry.pixels) & (oc < plan.geometry.oc)
    return _fetch(pointers, plan.product.second, index, live, plan.product.piece_type)


@triton.jit
def _weights_tiles(
    pointers: tl.tuple, plan: tl.tuple, place: tl.tuple, step: tl.tensor
) -> tl.tuple:
    group, terms, oc = place
    depth: tl.constexpr = plan.product.tile.depth
    swapped: tl.constexpr = plan.product.tile.swapped
    src = _gather(pointers, plan, group, span(step, depth, not swapped), terms)
    return src, _gradients(pointers, plan, group, span(step, depth, swapped), oc)


@triton.jit
def _channel_sums(
    pointers: tl.tuple,
    plan: tl.tuple,
    group: tl.tensor,
    oc: tl.tensor,
    start: tl.tensor,
    stop: tl.tensor,
) -> tl.tensor:
    depth: tl.constexpr = plan.product.tile.depth
    steps: tl.constexpr = 128  # that are added in f32
    total = tl.zeros(oc.shape, tl.float64)
    for first in range(start, stop, steps):
        sums = tl.zeros((depth, plan.product.tile.columns), tl.float32)
        for step in tl.range(first, tl.minimum(first + steps, stop), loop_unroll_factor=4):
            pieces = _gradients(pointers, plan, group, span(step, depth, False), oc)
            value = pieces[0].to(tl.float32)
            for piece in tl.static_range(1, len(pieces)):
                value = tl.where(tl.abs(value) < float("inf"), value + pieces[piece], value)
            sums += value
        total += tl.sum(sums, 0, keep_dims=True)
    return total


@triton.jit
def weights_kernel(pointers: tl.tuple, plan: tl.tuple, index_type: tl.constexpr) -> None:
    rows: tl.constexpr = plan.product.tile.rows
    columns: tl.constexpr = plan.product.tile.columns
    swapped: tl.constexpr = plan.product.tile.swapped
    across: tl.constexpr = (plan.geometry.oc + columns - 1) // columns
    down: tl.constexpr = (plan.geometry.taps * plan.geometry.ic + rows - 1) // rows
    # Programs that run together share their split, so each pixel leaves main memory once.
    item = tl.program_id(0).to(index_type)
    column, item = item % across, item // across
    row, item = item % (down + plan.partials.has_bias), item // (down + plan.partials.has_bias)
    group, split = item % plan.geometry.groups, item // plan.geometry.groups
    start = split * plan.steps
    stop = tl.minimum(start + plan.steps, tl.cdiv(plan.geometry.pixels, plan.product.tile.depth))
    if row < down:
        oc = span(column, columns, not swapped)
        place = group, _terms(plan.geometry, row, rows, swapped), oc
        sums = _sums(_weights_tiles, pointers, plan, place, start, stop)
        store_weights(pointers, plan, split, group, oc, span(row, rows, swapped), sums)
    elif plan.partials.has_bias:
        channel = span(column, columns, True)
        totals = _channel_sums(pointers, plan, group, channel, start, stop)
        store_bias(pointers, plan, split, group, channel, totals)
