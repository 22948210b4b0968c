"""The cost model: each implementation counts its work, and this module prices the counts.

Counts come from the problem and the target's data, never from timing or the thread count, so that a
call always takes the same implementation and gives the same bits. The prices are cycles, fitted
to random problems by `python -m benchmarks fit`; only their ratios matter.
"""

from __future__ import annotations

from nbdnn.runtime.memory import LINE_BYTES
from nbdnn.simd.target import Target

PRICES = {
    # Ideal cycles of the shared kernels, and what surrounds them.
    "product": 1.19,
    "product_tile": 16.7,
    "product_run": 7.29,
    "product_unfold": 1.57,
    "store_channels": 1.07,
    "store_width": 5.56,
    "store_nothing": 38.6,
    # Weights.
    "cold_line": 5.0,  # set by hand, against whole networks
    "packed_line": 11.1,
    "awaited_line": 1.75,
    "packed_folded": 0.636,
    "packed_scattered": 2.65,
    # Forward.
    "direct_call": 3000.0,
    "direct_pixel": 1.01,
    "direct_region": 170.0,
    "direct_listed_run": 28.7,
    "direct_far_line": 1.57,
    "direct_spilled_line": 1.31,
    "direct_partial_store": 1.02,
    "direct_product": 1.23,
    "direct_dot": 1.11,
    "direct_tile": 12.3,
    "direct_serial": 0.241,
    "winograd_call": 4450.0,
    "winograd_tile": 61.9,
    "winograd_input": 3.93,
    "winograd_output": 3.15,
    "winograd_crowded": 1.66,
    "winograd_slow_step": 0.105,
    "winograd_far_weight": 23.7,
    "winograd_weight": 7.11,
    "winograd_spilled": 0.573,
    "winograd_far_line": 7.8,
    "winograd_shared_line": 5.51,
    "winograd_block": 0.462,
    "winograd_packing": 2290.0,
    "winograd_large_block": 6.68,
    "winograd_move": 1.54,
    "depthwise_call": 2660.0,
    "depthwise_product": 0.459,
    "depthwise_load": 0.873,
    "depthwise_line": 4.56,
    "depthwise_far_line": 2.03,
    "filter_call": 2660.0,
    "filter_product": 0.312,
    "filter_load": 1.17,
    "filter_line": 6.87,
    "filter_result": 1.52,
    "filter_tile": 7.42,
    "filter_far_line": 2.31,
    "filter_spilled": 0.505,
    "width_call": 2660.0,
    "width_product": 1.1,
    "width_load": 0.412,
    "width_slice": 22.3,
    "width_vector": 2.51,
    "width_far_line": 3.13,
    "width_scattered": 0.851,
    "width_serial": 0.334,
    "width_move": 0.997,
    "width_strided": 0.109,
    "width_outward": 0.718,
    "width_tile": 27.0,
    "width_run": 2.48,
    # Backward-weights.
    "direct_gradient_call": 2540.0,
    "direct_gradient_product": 1.1,
    "direct_gradient_run": 7.74,
    "direct_gradient_tile": 7.75,
    "direct_gradient_move": 1.77,
    "direct_gradient_line": 8.77,
    "direct_gradient_far_line": 1.95,
    "direct_gradient_unit": 57.8,
    "winograd_gradient_call": 2600.0,
    "winograd_gradient_product": 1.16,
    "winograd_gradient_product_tile": 11.2,
    "winograd_gradient_tile": 54.6,
    "winograd_gradient_input": 2.68,
    "winograd_gradient_crowded": 1.7,
    "winograd_gradient_spilled": 1.1,
    "winograd_gradient_weight": 1.82,
    "winograd_gradient_move": 1.37,
    "winograd_gradient_line": 8.5,
    "winograd_gradient_far_line": 6.5,
    "winograd_gradient_serial": 0.0735,
    "width_gradient_call": 2030.0,
    "width_gradient_product": 1.06,
    "width_gradient_tile": 5.63,
    "width_gradient_move": 1.54,
    "width_gradient_vector": 6.72,
    "width_gradient_line": 8.71,
    "width_gradient_far_line": 3.08,
    "width_gradient_serial": 0.36,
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
