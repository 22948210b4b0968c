"""Users' numbers, flags and names, checked with errors that name the argument."""

from __future__ import annotations

import operator
from collections.abc import Collection, Iterable, Sequence
from numbers import Real
from typing import Any

PerAxis = int | Sequence[int]

# Keeps every position, and so every offset, well within 64 bits.
_LARGEST = 2**31 - 1


def one_of(value: Any, argument: str, names: Collection[str]) -> str:
    if not isinstance(value, str) or value not in names:
        raise ValueError(f"{argument} is {value!r}; expected one of {tuple(names)}")
    return value


def real(value: object, argument: str) -> float:
    if getattr(value, "ndim", None) == 0:
        value = value.item()  # type: ignore[attr-defined]
    if not isinstance(value, Real):
        raise TypeError(f"{argument} is {value!r}; expected a real number")
    try:
        return float(value)
    except OverflowError:
        raise ValueError(f"{argument} is too large; expected it to fit in a float") from None


def integers(values: Iterable[int], argument: str) -> tuple[int, ...]:
    try:
        return tuple(map(operator.index, values))
    except TypeError:
        raise TypeError(f"{argument} is {values!r}; expected a sequence of integers") from None


def integer(value: Any, argument: str, least: int) -> int:
    if not hasattr(value, "__index__") or getattr(value, "ndim", None):
        raise TypeError(f"{argument} is {value!r}; expected an integer")
    if not least <= (number := operator.index(value)) <= _LARGEST:
        dense = argument == "dilation" and number == 0
        hint = " (1 is dense, as in PyTorch; oneDNN counts from 0)" if dense else ""
        raise ValueError(f"{argument} is {number}; expected {least} to {_LARGEST}{hint}")
    return number


def flag(value: Any, argument: str) -> bool:
    if getattr(value, "ndim", 0) or value not in (False, True):
        raise TypeError(f"{argument} is {value!r}; expected True or False")
    return bool(value)


def per_axis(value: Any, rank: int, argument: str, least: int) -> tuple[int, ...]:
    """One integer for each spatial axis, from one for all or one for each."""
    is_sequence = isinstance(value, tuple | list) or getattr(value, "ndim", None)
    values = integers(value, argument) if is_sequence else (value,)
    if len(values) not in (1, rank):
        raise ValueError(f"{argument} is {value!r}; expected one integer or {rank}, one per axis")
    return tuple(integer(each, argument, least) for each in values) * (rank // len(values))
