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
    "product": 1.22,
    "product_tile": 13.3,
    "product_run": 3.34,
    "product_sum": 0.0492,
    "product_unfold": 1.52,
    "move": 1.36,
    "store_channels": 3.18,
    "store_width": 5.61,
    "store_nothing": 60.0,
    # Cache lines.
    "cold_line": 5.0,  # of weights; set by hand, against whole networks
    "packed_line": 14.2,
    "awaited_line": 2.5,
    "direct_call": 7100.0,
    "direct_pixel": 0.502,
    "direct_region": 147.0,
    "direct_listed_run": 24.7,
    "direct_strided_step": 0.0544,
    "direct_far_line": 1.62,
    "direct_spilled_line": 2.17,
    "direct_partial_store": 0.856,
    "winograd_call": 7300.0,
    "winograd_tile": 65.9,
    "winograd_input": 3.1,
    "winograd_output": 2.01,
    "winograd_crowded": 2.43,
    "winograd_slow_step": 0.0513,
    "winograd_far_weight": 1.91,
    "winograd_weight": 3.46,
    "winograd_spilled": 0.746,
    "winograd_far_line": 5.38,
    "winograd_shared_line": 6.2,
    "winograd_block": 0.228,
    "depthwise_call": 8630.0,
    "depthwise_product": 0.527,
    "depthwise_load": 0.629,
    "depthwise_line": 3.24,
    "depthwise_far_line": 2.06,
    "filter_call": 4390.0,
    "filter_product": 0.234,
    "filter_load": 1.25,
    "filter_line": 3.78,
    "filter_result": 0.976,
    "filter_tile": 8.72,
    "filter_far_line": 2.14,
    "filter_spilled": 0.538,
    "width_call": 4520.0,
    "width_product": 1.13,
    "width_load": 0.303,
    "width_spilled": 0.422,
    "width_slice": 20.9,
    "width_vector": 1.67,
    "width_far_line": 1.98,
    "width_scattered": 1.12,
    "width_serial": 0.409,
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
