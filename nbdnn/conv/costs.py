"""The cost model: each implementation counts its work, and this module prices the counts.

Counts come from the problem and the target's data, never from timing or the thread count, so that a
call always takes the same implementation and gives the same bits. The prices are cycles, fitted
to random problems by `python -m benchmarks fit`; only their ratios matter.
"""

from __future__ import annotations

from nbdnn.runtime.memory import LINE_BYTES
from nbdnn.simd.targets import Target

PRICES = {
    # Ideal cycles of the shared kernels, and what surrounds them.
    "product": 0.987,
    "product_tile": 14.8,
    "product_run": 2.93,
    "product_sum": 0.0939,
    "product_unfold": 1.14,
    "move": 1.03,
    "store_channels": 3.9,
    "store_width": 6.54,
    "store_nothing": 60.0,
    # Cache lines.
    "cold_line": 4.0,  # of weights; set by hand, against whole networks
    "packed_line": 7.13,
    "awaited_line": 2.02,
    "direct_call": 4130.0,
    "direct_pixel": 1.71,
    "direct_region": 40.8,
    "direct_listed_run": 32.6,
    "direct_strided_step": 0.13,
    "direct_far_line": 1.23,
    "direct_spilled_line": 2.0,
    "direct_partial_store": 0.5,
    "winograd_call": 5160.0,
    "winograd_tile": 38.3,
    "winograd_input": 2.46,
    "winograd_output": 1.42,
    "winograd_crowded": 2.55,
    "winograd_slow_step": 0.0617,
    "winograd_far_weight": 2.13,
    "winograd_weight": 2.58,
    "winograd_spilled": 0.788,
    "winograd_far_line": 5.71,
    "winograd_shared_line": 1.0,
    "winograd_block": 0.05,
    "depthwise_call": 4150.0,
    "depthwise_product": 0.785,
    "depthwise_load": 0.264,
    "depthwise_line": 4.43,
    "depthwise_far_line": 1.84,
    "filter_call": 2420.0,
    "filter_product": 0.182,
    "filter_load": 1.18,
    "filter_line": 3.99,
    "filter_result": 0.638,
    "filter_tile": 5.72,
    "filter_far_line": 1.7,
    "filter_spilled": 1.0,
    "width_call": 3530.0,
    "width_product": 0.881,
    "width_load": 0.396,
    "width_spilled": 1.91,
    "width_slice": 23.5,
    "width_vector": 2.37,
    "width_far_line": 2.17,
    "width_scattered": 0.5,
}

# Weights come cold in a network. About this many bytes a cycle can arrive behind the arithmetic.
_HIDDEN_BYTES_PER_CYCLE = 6


class Cycles(float):
    """A cost that remembers the counts behind it."""

    counts: dict[str, float]


def price(**counts: float) -> Cycles:
    cycles = Cycles(sum(PRICES[name] * count for name, count in counts.items()))
    cycles.counts = counts
    return cycles


def far_lines(nbytes: float, target: Target) -> float:
    """The lines of data that cannot wait in L2."""
    return max(0, nbytes - target.l2_bytes / 2) / LINE_BYTES


def awaited_lines(nbytes: float, cycles: float, target: Target) -> float:
    """The lines of weights that the arithmetic is too quick to hide."""
    return far_lines(nbytes - cycles * _HIDDEN_BYTES_PER_CYCLE, target)
