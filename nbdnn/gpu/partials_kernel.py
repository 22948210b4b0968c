"""The stores into the partial sums of `partials.py`, and the kernel that adds them up."""

import triton
import triton.language as tl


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
def reduction_kernel(pointers: tl.tuple, plan: tl.tuple, index_type: tl.constexpr) -> None:
    """Its elements are those of diff_weights and then those of diff_bias."""
    terms: tl.constexpr = plan.ic * plan.taps
    weights: tl.constexpr = plan.groups * plan.oc * terms
    element = tl.program_id(0).to(index_type) * plan.columns + tl.arange(0, plan.columns)
    is_weight = element < weights
    live = element < weights + plan.groups * plan.oc * plan.partials.has_bias
    channel = tl.where(is_weight, element // terms, element - weights)
    channel = channel // plan.oc * plan.padded_oc + channel % plan.oc
    term = element % plan.taps * plan.padded_ic + element // plan.taps % plan.ic
    of_weight = channel * (plan.taps * plan.padded_ic) + term
    offset = tl.where(is_weight, of_weight, plan.partials.bias_start + channel)

    sums = tl.zeros((plan.rows, plan.columns), tl.float64)
    for first in range(0, plan.splits, plan.rows):
        split = (first + tl.arange(0, plan.rows).to(index_type))[:, None]
        start = _start(pointers, plan.partials, split)
        sums += tl.load(start + offset[None, :], (split < plan.splits) & live[None, :], 0.0)
    result = plan.convert(tl.sum(sums, 0))
    tl.store(pointers[1] + element, result, is_weight)
    if plan.partials.has_bias:
        tl.store(pointers[3] + (element - weights), result, live & ~is_weight)
