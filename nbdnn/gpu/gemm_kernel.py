"""The kernels of `gemm.py`.

dst[pixel, oc]         = Σ over (tap, ic): src[pixel at tap, ic] · weights[oc, ic, tap]
partial[oc, (tap, ic)] = Σ over a split's pixels: diff_dst[pixel, oc] · src[pixel at tap, ic]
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
    """A tile's pieces, and their sum."""
    start = address(pointers, factor.view, index, live)
    first = tl.load(start, live, 0.0)
    whole = first.to(tl.float32)
    if factor.stored:
        pieces: tl.tuple = (first,)
        for piece in tl.static_range(1, factor.number):
            pieces = pieces + (tl.load(start + piece * factor.pitch, live, 0.0),)
            whole += pieces[piece].to(tl.float32)
    else:
        pieces = cut(whole, dtype, factor.number)
    return pieces, whole


@triton.jit
def _add_products(left: tl.tuple, right: tl.tuple, sums: tl.tensor) -> tl.tensor:
    """Tensor cores truncate as they add, so pieces' products start from 0, the smallest first."""
    if len(left) + len(right) == 2:
        sums = tl.dot(left[0], right[0], sums)
    else:
        step = tl.zeros_like(sums)
        for order in tl.static_range(max(len(left), len(right)) - 1, -1, -1):
            for i in tl.static_range(len(left)):
                if i <= order and order - i < len(right):
                    step = tl.dot(left[i], right[order - i], step)
        sums += step
    return sums


@triton.jit
def _chunk(
    fetch: tl.constexpr,
    pointers: tl.tuple,
    plan: tl.tuple,
    place: tl.tuple,
    start: tl.tensor,
    stop: tl.tensor,
) -> tl.tuple:
    # Triton 3.6 refills a tile too early if registers and a product in flight both read it. Pieces'
    # products are never left in flight; otherwise tensor cores add up the rows too, against ones.
    is_cut: tl.constexpr = plan.product.left.number + plan.product.right.number > 2
    depth: tl.constexpr = plan.product.tile.depth
    sums = tl.zeros((plan.product.tile.tall, plan.product.tile.wide), tl.float32)
    rows = tl.zeros((plan.product.tile.tall, depth if is_cut else 16), tl.float32)
    ones = tl.full((depth, 16), 1, tl.float32).to(plan.product.piece_type)
    for step in range(start, stop):
        left, right = fetch(pointers, plan, place, step)
        sums = _add_products(left[0], right[0], sums)
        if is_cut:
            rows += left[1]
        else:
            rows = tl.dot(left[0][0], ones, rows)
    totals = tl.sum(rows if is_cut else rows / 16, 1, keep_dims=True)
    return sums.to(plan.product.sum_type), totals.to(tl.float64)


@triton.jit
def _sums(
    fetch: tl.constexpr,
    pointers: tl.tuple,
    plan: tl.tuple,
    place: tl.tuple,
    start: tl.tensor,
    stop: tl.tensor,
) -> tl.tuple:
    """The product, and the sum of each of the left factor's rows, which is free if unused.

    `fetch(pointers, plan, place, step)` gives a tile of each factor.
    """
    if plan.product.is_chunked:
        steps: tl.constexpr = plan.product.tile.chunk // plan.product.tile.depth
        sums = tl.zeros((plan.product.tile.tall, plan.product.tile.wide), plan.product.sum_type)
        totals = tl.zeros((plan.product.tile.tall, 1), tl.float64)
        for first in range(start, stop, steps):
            chunk = _chunk(fetch, pointers, plan, place, first, tl.minimum(first + steps, stop))
            sums, totals = sums + chunk[0], totals + chunk[1]
    else:
        sums, totals = _chunk(fetch, pointers, plan, place, start, stop)
    return sums, totals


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
    pointers: tl.tuple,
    plan: tl.tuple,
    factor: tl.tuple,
    group: tl.tensor,
    pixel: tl.tensor,
    terms: tl.tuple,
) -> tl.tuple:
    taps, channel, live = terms
    outputs = unravel(pixel, plan.geometry.outputs)
    live = live & (pixel < plan.geometry.pixels)
    places, live = inputs_at(outputs[1:], taps, live, plan.geometry.windows)
    index = (outputs[0], group, channel) + places
    return _fetch(pointers, factor, index, live, plan.product.piece_type)


@triton.jit
def _data_tiles(pointers: tl.tuple, plan: tl.tuple, place: tl.tuple, step: tl.tensor) -> tl.tuple:
    group, pixel, oc = place
    terms = _terms(plan.geometry, step, plan.product.tile.depth, True)
    data = _gather(pointers, plan, plan.product.left, group, pixel, terms)
    taps, channel, live = _terms(plan.geometry, step, plan.product.tile.depth, False)
    index, live = (oc, group, channel) + taps, live & (oc < plan.geometry.oc)
    return data, _fetch(pointers, plan.product.right, index, live, plan.product.piece_type)


@triton.jit
def data_kernel(pointers: tl.tuple, plan: tl.tuple, index_type: tl.constexpr) -> None:
    tall: tl.constexpr = plan.product.tile.tall
    wide: tl.constexpr = plan.product.tile.wide
    across: tl.constexpr = (plan.geometry.oc + wide - 1) // wide
    terms: tl.constexpr = plan.geometry.taps * plan.geometry.ic
    # Programs that run together share their pixels, so src leaves main memory once.
    item = tl.program_id(0).to(index_type)
    row, column = item // (across * plan.geometry.groups), item % across
    group = item // across % plan.geometry.groups
    place = group, span(row, tall, False), span(column, wide, True)
    steps: tl.constexpr = (terms + plan.product.tile.depth - 1) // plan.product.tile.depth
    sums = _sums(_data_tiles, pointers, plan, place, 0, steps)[0]

    if plan.writes_planes:  # Threads store along the last axis.
        sums = tl.trans(sums)
    pixel, oc = span(row, tall, plan.writes_planes), span(column, wide, not plan.writes_planes)
    outputs, channels = unravel(pixel, plan.geometry.outputs), oc < plan.geometry.oc
    index = (outputs[0], group * plan.geometry.oc + oc) + outputs[1:]
    finish(pointers, plan.store, sums, index, (pixel < plan.geometry.pixels) & channels, channels)


@triton.jit
def _weights_tiles(
    pointers: tl.tuple, plan: tl.tuple, place: tl.tuple, step: tl.tensor
) -> tl.tuple:
    group, oc, terms = place
    pixel = span(step, plan.product.tile.depth, True)
    outputs = unravel(pixel, plan.gradient_outputs)
    index = (outputs[0], group, oc) + outputs[1:]
    live = (pixel < plan.geometry.pixels) & (oc < plan.geometry.oc)
    gradients = _fetch(pointers, plan.product.left, index, live, plan.product.piece_type)
    pixel = span(step, plan.product.tile.depth, False)
    return gradients, _gather(pointers, plan, plan.product.right, group, pixel, terms)


@triton.jit
def weights_kernel(pointers: tl.tuple, plan: tl.tuple, index_type: tl.constexpr) -> None:
    tall: tl.constexpr = plan.product.tile.tall
    wide: tl.constexpr = plan.product.tile.wide
    down: tl.constexpr = (plan.geometry.oc + tall - 1) // tall
    across: tl.constexpr = (plan.geometry.taps * plan.geometry.ic + wide - 1) // wide
    # Programs that run together share their split, so each pixel leaves main memory once.
    item = tl.program_id(0).to(index_type)
    row, item = item % down, item // down
    column, item = item % across, item // across
    group, split = item % plan.geometry.groups, item // plan.geometry.groups
    start = split * plan.steps
    stop = tl.minimum(start + plan.steps, tl.cdiv(plan.geometry.pixels, plan.product.tile.depth))
    oc = span(row, tall, False)
    place = group, oc, _terms(plan.geometry, column, wide, True)
    if plan.partials.has_bias and column == 0:
        sums, totals = _sums(_weights_tiles, pointers, plan, place, start, stop)
        store_bias(pointers, plan, split, group, oc, totals)
    else:
        sums = _sums(_weights_tiles, pointers, plan, place, start, stop)[0]
    store_weights(pointers, plan, split, group, oc, span(column, wide, True), sums)
