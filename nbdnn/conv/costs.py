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
    "product": 1.01,
    "product_tile": 32.3,
    "product_run": 3.89,
    "product_sum": 0.141,
    "move": 1.18,
    "store_channels": 3.98,
    "store_width": 7.08,
    "store_nothing": 60.0,
    # Cache lines.
    "cold_line": 2.0,  # of weights; set by hand, against whole networks
    "packed_line": 6.73,
    "awaited_line": 2.01,
    "direct_call": 4190.0,
    "direct_pixel": 2.71,
    "direct_listed_run": 37.8,
    "direct_strided_step": 0.167,
    "direct_far_line": 0.994,
    "winograd_call": 3700.0,
    "winograd_tile": 25.2,
    "winograd_input": 3.42,
    "winograd_output": 2.07,
    "winograd_weight": 3.15,
    "winograd_spilled": 1.51,
    "winograd_far_line": 4.75,
    "depthwise_call": 690.0,
    "depthwise_product": 0.773,
    "depthwise_load": 0.371,
    "depthwise_line": 4.38,
    "depthwise_far_line": 1.74,
    "filter_call": 567.0,
    "filter_product": 0.222,
    "filter_load": 1.31,
    "filter_line": 3.42,
    "filter_tile": 8.2,
    "filter_far_line": 1.91,
    "width_call": 2130.0,
    "width_product": 0.863,
    "width_load": 0.52,
    "width_slice": 26.7,
    "width_vector": 2.36,
    "width_far_line": 1.54,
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
