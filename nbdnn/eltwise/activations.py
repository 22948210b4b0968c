"""Each activation, written once on tile verbs. NaN stays NaN in all of them."""

from __future__ import annotations

from collections.abc import Callable

from nbdnn.simd.tile import where_less
from nbdnn.simd.values import Scalar, Tile


def relu(x: Tile, alpha: Scalar) -> Tile:
    """Apart from `leaky_relu`, because 0 · −inf would be NaN."""
    return where_less(x, 0, 0, x)


def leaky_relu(x: Tile, alpha: Scalar) -> Tile:
    return where_less(x, 0, x * alpha, x)


ACTIVATIONS: dict[str, Callable[[Tile, Scalar], Tile]] = {"relu": relu, "leaky_relu": leaky_relu}
