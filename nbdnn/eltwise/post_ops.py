"""The steps that may follow a convolution's sums."""

from __future__ import annotations

from dataclasses import dataclass

from numpy.typing import DTypeLike

from nbdnn.eltwise.algorithms import parse_activation
from nbdnn.layouts.checks import one_of, real
from nbdnn.layouts.dtypes import type_name

BINARY_OPS = (
    "add",
    "sub",
    "mul",
    "div",
    "min",
    "max",
    "eq",
    "ne",
    "lt",
    "le",
    "gt",
    "ge",
    "select",
)


@dataclass(frozen=True, init=False)
class Eltwise:
    """Apply an activation, named and parametrised as for `nbdnn.elementwise`."""

    algorithm: str
    alpha: float
    beta: float

    def __init__(
        self, algorithm: str, alpha: float | None = None, beta: float | None = None
    ) -> None:
        parsed = parse_activation(algorithm, alpha, beta, "an algorithm in post_ops")
        vars(self).update(zip(("algorithm", "alpha", "beta"), parsed))


@dataclass(frozen=True, init=False)
class Sum:
    """Add `scale · (old − zero_point)`, where `old` is what the destination held before the call.

    `dtype` reads its bits as another type of the same size.
    """

    scale: float
    zero_point: int
    dtype: str | None

    def __init__(
        self, scale: float = 1.0, zero_point: int = 0, dtype: DTypeLike | None = None
    ) -> None:
        if not real(zero_point, "zero_point").is_integer():
            raise ValueError(f"zero_point is {zero_point!r}; expected a whole number")
        name = None if dtype is None else type_name(dtype)
        vars(self).update(scale=real(scale, "scale"), zero_point=int(zero_point), dtype=name)


@dataclass(frozen=True)
class Binary:
    """Combine with the next of the call's `operands`. Comparisons give 1 or 0.

    "select" takes two, y and a condition, and gives y where the condition is 0.
    """

    op: str

    def __post_init__(self) -> None:
        one_of(self.op, "op", BINARY_OPS)


@dataclass(frozen=True)
class Prelu:
    """Multiply what is below zero by the next of the call's `operands`."""


PostOp = Eltwise | Sum | Binary | Prelu


def operand_count(op: PostOp) -> int:
    return 1 + (op.op == "select") if isinstance(op, Binary) else int(isinstance(op, Prelu))
