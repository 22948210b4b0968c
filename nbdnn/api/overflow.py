"""Integer sums are exact or refused: 64-bit arithmetic would wrap around in silence."""

from __future__ import annotations

from collections.abc import Iterable
from math import prod

import numpy as np

from nbdnn.api.operands import Operand


def _largest(operand: Operand | None) -> int:
    values = np.asarray(0 if operand is None else operand)
    if values.dtype.kind == "f":
        return 0
    return max(int(values.max(initial=0)), -int(values.min(initial=0)))


def check_integer_range(
    src: Operand, weights: Operand, added: Iterable[Operand | None], src_name: str
) -> None:
    """`added` has the bias, and what each Sum post-op adds."""
    largest_src = _largest(src)
    rows = np.abs(np.asarray(weights), dtype=np.float64).reshape(-1, prod(weights.shape[1:]))
    gain = float(rows.sum(axis=1).max())
    if largest_src * gain + sum(map(_largest, added)) >= 2**63:
        raise ValueError(
            f"{src_name} has values up to {largest_src} and weights add up to {gain:.0f}; expected "
            f"sums that fit in int64. Convert {src_name} to float64 for a rounded result"
        )
