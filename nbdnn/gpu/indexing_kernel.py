"""What all kernels share: indices, windows, loads, and the store through the epilogue.

An index is a tuple with a coordinate for each axis. Coordinates broadcast against one another, so
the same code serves a tile and its transpose. Parts of a plan are passed on and never assigned,
since Triton makes run-time values of the constants in what is assigned.
"""

import triton
import triton.language as tl


@triton.jit
def span(block: tl.tensor, size: tl.constexpr, across: tl.constexpr) -> tl.tensor:
    """The indices of a block, as a row if `across` and otherwise as a column."""
    return tl.expand_dims(block * size + tl.arange(0, size), 0 if across else 1)


@triton.jit
def _quotient(index: tl.tensor, radix: tl.tuple) -> tl.tensor:
    if radix.is_fixed or index.dtype == tl.int64:
        quotient = index // radix.size
    else:
        high = tl.umulhi(index.to(tl.uint32) << 1, tl.cast(radix.magic, tl.uint32))
        quotient = (high >> tl.cast(radix.shift, tl.uint32)).to(tl.int32)
    return quotient


@triton.jit
def unravel(index: tl.tensor, radices: tl.tuple) -> tl.tuple:
    """One more digit than there are radices, most significant first."""
    digits: tl.tuple = ()
    for place in tl.static_range(len(radices) - 1, -1, -1):
        quotient = _quotient(index, radices[place])
        if radices[place].is_fixed:  # Triton sees that a remainder's values are contiguous.
            digits = (index % radices[place].size,) + digits
        else:
            digits = (index - quotient * radices[place].size,) + digits
        index = quotient
    return (index,) + digits


@triton.jit
def _wrapped(place: tl.tensor, period: tl.tensor) -> tl.tensor:
    rest = place % period
    return tl.where(rest < 0, rest + period, rest)


@triton.jit
def folded(place: tl.tensor, window: tl.tuple) -> tl.tensor:
    """The input that a place in the padding stands for."""
    if window.mode == "replicate":
        place = tl.minimum(tl.maximum(place, 0), window.src - 1)
    elif window.mode == "circular":
        place = _wrapped(place, window.src)
    elif window.mode == "symmetric":
        place = _wrapped(place, 2 * window.src)
        place = tl.minimum(place, 2 * window.src - 1 - place)
    elif window.mode == "reflect":
        place = _wrapped(place, tl.maximum(2 * window.src - 2, 1))
        place = tl.minimum(place, 2 * window.src - 2 - place)
    return place


@triton.jit
def inputs_at(outputs: tl.tuple, taps: tl.tuple, live: tl.tensor, windows: tl.tuple) -> tl.tuple:
    """The places that these taps of these outputs read, and which of them hold a value."""
    places: tl.tuple = ()
    for axis in tl.static_range(len(outputs)):
        start = outputs[axis] * windows[axis].stride - windows[axis].pad
        place = start + taps[axis].to(start.dtype) * windows[axis].dilation
        if windows[axis].mode == "zeros":
            live = live & (place >= 0) & (place < windows[axis].src)
        places = places + (folded(place, windows[axis]),)
    return places, live


@triton.jit
def offsets(view: tl.tuple, index: tl.tuple, live: tl.tensor) -> tl.tensor:
    offset = tl.zeros(live.shape, tl.int32)
    for each in tl.static_range(len(view.axes)):
        offset += index[view.axes[each]] * view.strides[each]
    return view.offset + offset


@triton.jit
def address(pointers: tl.tuple, view: tl.tuple, index: tl.tuple, live: tl.tensor) -> tl.tensor:
    return pointers[view.slot] + offsets(view, index, live)


@triton.jit
def load(pointers: tl.tuple, view: tl.tuple, index: tl.tuple, live: tl.tensor) -> tl.tensor:
    return tl.load(address(pointers, view, index, live), live, 0)


@triton.jit
def read(pointers: tl.tuple, source: tl.tuple, index: tl.tuple, live: tl.tensor) -> tl.tensor:
    """Real zero where it is not live."""
    value = source.convert(load(pointers, source.view, index, live))
    if len(source.zero_points) > 0:
        value -= load(pointers, source.zero_points[0], index, live).to(value.dtype)
    return value


@triton.jit
def finish(
    pointers: tl.tuple,
    store: tl.tuple,
    value: tl.tensor,
    index: tl.tuple,
    live: tl.tensor,
    channels: tl.tensor,
) -> None:
    """`channels` says which of those are live."""
    operands: tl.tuple = ()
    for each in tl.static_range(len(store.operands)):
        if store.by_channel[each]:
            operands = operands + (load(pointers, store.operands[each], index, channels),)
        else:
            operands = operands + (load(pointers, store.operands[each], index, live),)
    result = store.chain(value, operands, store.numbers)
    tl.store(address(pointers, store.dst, index, live), result, live)
