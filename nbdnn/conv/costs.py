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
    "product": 1.0,
    "product_tile": 30.0,
    "product_run": 4.0,
    "product_sum": 0.5,
    "move": 1.0,
    "store_channels": 1.5,
    "store_width": 6.0,
    "store_nothing": 60.0,
    # Cache lines.
    "packed_line": 8.0,
    "awaited_line": 6.0,
    "direct_call": 500.0,
    "direct_pixel": 2.0,
    "direct_listed_run": 20.0,
    "direct_strided_step": 1.0,
    "direct_far_line": 1.0,
    "winograd_call": 1000.0,
    "winograd_tile": 100.0,
    "winograd_input": 3.0,
    "winograd_output": 2.0,
    "winograd_weight": 3.0,
    "winograd_spilled": 1.0,
    "winograd_far_line": 1.0,
    "depthwise_call": 500.0,
    "depthwise_product": 1.0,
    "depthwise_load": 0.5,
    "depthwise_line": 4.0,
    "depthwise_far_line": 1.0,
    "filter_call": 500.0,
    "filter_product": 1.0,
    "filter_load": 0.5,
    "filter_line": 4.0,
    "filter_tile": 30.0,
    "filter_far_line": 1.0,
    "width_call": 1000.0,
    "width_product": 1.0,
    "width_load": 0.5,
    "width_slice": 100.0,
    "width_vector": 2.0,
    "width_far_line": 1.0,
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
