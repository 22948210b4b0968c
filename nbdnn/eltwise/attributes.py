"""What a primitive does to its sums before it stores them: the chain of post-ops."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from numbers import Real
from typing import NamedTuple

import numpy as np

from nbdnn.simd.shape import Static

MAX_POST_OPS = 32
# Each name's algorithm and default alpha.
_ALGORITHMS = {"relu": ("relu", 0.0), "leaky_relu": ("relu", 0.01)}


def _real(value: object, argument: str) -> float:
    if not isinstance(value, Real):
        raise TypeError(f"{argument} is {value!r}; expected a real number")
    try:
        return float(value)
    except OverflowError:
        raise ValueError(f"{argument} is too large; expected it to fit in a float") from None


@dataclass(frozen=True, init=False)
class Eltwise:
    """Apply an activation. For `relu`, `alpha` is the slope below zero."""

    algorithm: str
    alpha: float

    def __init__(self, algorithm: str, alpha: float | None = None) -> None:
        if not isinstance(algorithm, str) or algorithm not in _ALGORITHMS:
            raise ValueError(
                f"post_ops has the algorithm {algorithm!r}; expected one of {tuple(_ALGORITHMS)}, "
                "or an object such as nbdnn.post.Sum()"
            )
        algorithm, default = _ALGORITHMS[algorithm]
        vars(self).update(
            algorithm=algorithm, alpha=default if alpha is None else _real(alpha, "alpha")
        )


@dataclass(frozen=True)
class Sum:
    """Add `scale` times what the destination held before the call."""

    scale: float = 1.0

    def __post_init__(self) -> None:
        vars(self).update(scale=_real(self.scale, "scale"))


PostOp = Eltwise | Sum


@dataclass(frozen=True)
class EpilogueSpec(Static):
    """The kinds of work in an epilogue. Their values arrive at run time, and cause no compile."""

    dtype: np.dtype
    bias: bool
    kinds: tuple[str, ...]


class _Lowered(NamedTuple):
    kind: str
    value: float


def _lowered(op: PostOp) -> _Lowered:
    if isinstance(op, Sum):
        return _Lowered("sum" if op.scale == 1 else "scaled_sum", op.scale)
    return _Lowered("relu" if op.alpha == 0 else "leaky_relu", op.alpha)


@dataclass(frozen=True, init=False)
class Attributes:
    """`post_ops` holds algorithm names, `Eltwise` and `Sum`, which are applied in order."""

    post_ops: tuple[PostOp, ...]

    def __init__(self, post_ops: Iterable[PostOp | str] = ()) -> None:
        if isinstance(post_ops, str) or not isinstance(post_ops, Iterable):
            raise TypeError(f"post_ops is {post_ops!r}; expected a list, such as ['relu']")
        chain = tuple(Eltwise(op) if isinstance(op, str) else op for op in post_ops)
        for op in chain:
            if not isinstance(op, PostOp):
                raise TypeError(f"post_ops has {op!r}; expected a name, an Eltwise or a Sum")
        if len(chain) > MAX_POST_OPS:
            raise ValueError(f"post_ops has {len(chain)} entries; expected at most {MAX_POST_OPS}")
        vars(self).update(post_ops=chain)

    @property
    def reads_dst(self) -> bool:
        return any(isinstance(op, Sum) for op in self.post_ops)

    @property
    def keeps_integers(self) -> bool:
        return all(_lowered(op).kind in ("sum", "relu") for op in self.post_ops)

    @property
    def values(self) -> list[float]:
        """The run-time side of the epilogue: one number for each post-op."""
        return [_lowered(op).value for op in self.post_ops]

    def epilogue(self, dtype: np.dtype, bias: bool) -> EpilogueSpec:
        return EpilogueSpec(dtype, bias, tuple(_lowered(op).kind for op in self.post_ops))

    def __str__(self) -> str:
        return "+".join(_lowered(op).kind for op in self.post_ops)
