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
    "product": 1.02,
    "product_tile": 11.6,
    "product_run": 3.25,
    "product_sum": 0.0649,
    "product_unfold": 1.26,
    "move": 1.27,
    "store_channels": 3.8,
    "store_width": 6.87,
    "store_nothing": 60.0,
    # Cache lines.
    "cold_line": 4.0,  # of weights; set by hand, against whole networks
    "packed_line": 14.7,
    "awaited_line": 1.98,
    "direct_call": 9070.0,
    "direct_pixel": 0.638,
    "direct_region": 94.0,
    "direct_listed_run": 23.1,
    "direct_strided_step": 0.0688,
    "direct_far_line": 1.8,
    "direct_spilled_line": 1.91,
    "direct_partial_store": 0.768,
    "winograd_call": 9810.0,
    "winograd_tile": 42.6,
    "winograd_input": 2.89,
    "winograd_output": 1.66,
    "winograd_crowded": 2.64,
    "winograd_slow_step": 0.0604,
    "winograd_far_weight": 2.44,
    "winograd_weight": 3.33,
    "winograd_spilled": 0.92,
    "winograd_far_line": 6.45,
    "winograd_shared_line": 6.02,
    "winograd_block": 0.462,
    "depthwise_call": 8930.0,
    "depthwise_product": 0.547,
    "depthwise_load": 0.483,
    "depthwise_line": 4.14,
    "depthwise_far_line": 2.25,
    "filter_call": 7330.0,
    "filter_product": 0.227,
    "filter_load": 1.08,
    "filter_line": 3.05,
    "filter_result": 0.789,
    "filter_tile": 7.87,
    "filter_far_line": 1.99,
    "filter_spilled": 1.21,
    "width_call": 6640.0,
    "width_product": 0.925,
    "width_load": 0.319,
    "width_spilled": 0.382,
    "width_slice": 20.8,
    "width_vector": 2.06,
    "width_far_line": 2.13,
    "width_scattered": 0.879,
    "width_serial": 0.709,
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
