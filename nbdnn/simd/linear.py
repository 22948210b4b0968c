"""Multiplies tiles by a small constant matrix, in few operations."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import combinations

import numpy as np

from nbdnn.simd.tile import multiply_add
from nbdnn.simd.values import Tile


def emit_linear(matrix: np.ndarray, inputs: Sequence[Tile]) -> list[Tile]:
    """`matrix @ inputs`. Columns, and rows, that differ only in signs share their work."""
    matrix, terms = matrix.astype(float), list(inputs)
    for i, j in _mirrored(matrix.T):
        same = matrix[:, i] == matrix[:, j]
        matrix[:, i], matrix[:, j] = matrix[:, i] * same, matrix[:, i] * ~same
        terms[i], terms[j] = terms[i] + terms[j], terms[i] - terms[j]
    outputs = {}
    for i, j in _mirrored(matrix):
        same = matrix[i] == matrix[j]
        even = _emit_sum(matrix[i] * same, terms)
        factor = matrix[i][~same][0]
        odd = _emit_sum(matrix[i] * ~same / factor, terms) if sum(~same) == 1 else None
        if odd is None:
            factor, odd = 1, _emit_sum(matrix[i] * ~same, terms)
        outputs[i], outputs[j] = _emit_add(even, factor, odd), _emit_add(even, -factor, odd)
    return [outputs.get(i) or _emit_sum(row, terms) for i, row in enumerate(matrix)]


def _mirrored(rows: np.ndarray) -> list[tuple[int, int]]:
    """Disjoint pairs of rows whose entries agree in size, and some of them in sign."""
    pairs: list[tuple[int, int]] = []
    for i, j in combinations(range(len(rows)), 2):
        products = rows[i] * rows[j]
        mixed = products.min() < 0 < products.max()
        if mixed and (abs(rows[i]) == abs(rows[j])).all() and not {i, j} & {*sum(pairs, ())}:
            pairs.append((i, j))
    return pairs


def _emit_add(total: Tile, factor: float, term: Tile) -> Tile:
    if abs(factor) == 1:
        return total + term if factor > 0 else total - term
    return multiply_add(term, factor, total)


def _emit_sum(factors: np.ndarray, terms: Sequence[Tile]) -> Tile:
    (factor, total), *rest = sorted(
        ((float(f), term) for f, term in zip(factors, terms) if f), key=lambda pair: pair[0] != 1
    )
    total = total if factor == 1 else total * factor
    for factor, term in rest:
        total = _emit_add(total, factor, term)
    return total
