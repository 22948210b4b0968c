"""Scales and zero points: the arguments that they become, and which values make sense."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from math import prod
from typing import Any, NamedTuple

import numpy as np

from nbdnn.layouts.dtypes import numpy_type
from nbdnn.layouts.memory_desc import MemoryDesc, check_broadcast
from nbdnn.layouts.tags import Tag

ROLES = ("src", "weights", "dst")


class Quantiser(NamedTuple):
    """The scale or the zero point of one tensor."""

    role: str
    is_scale: bool

    @property
    def name(self) -> str:
        """As an argument of a primitive."""
        return self.role + ("_scale" if self.is_scale else "_zero_point")

    @property
    def keyword(self) -> str:
        return "scales" if self.is_scale else "zero_points"

    @property
    def dtype(self) -> str:
        return "f32" if self.is_scale else "s32"

    def __str__(self) -> str:
        return f"{self.keyword}[{self.role!r}]"

    def mask(self, sizes: tuple[int, ...], shape: tuple[int, ...]) -> int:
        """The axes of a tensor of `shape` along which values of these `sizes` vary."""
        if prod(sizes) == 1:
            return 0
        check_broadcast(str(self), MemoryDesc(sizes, self.dtype), shape)
        return sum(1 << axis for axis, size in enumerate(sizes) if size != 1)

    def desc(self, mask: int, shape: tuple[int, ...]) -> MemoryDesc:
        sizes = [size if mask >> axis & 1 else 1 for axis, size in enumerate(shape)]
        return MemoryDesc(sizes, self.dtype, Tag(tuple(range(len(shape)))))

    def check(self, values: np.ndarray, tensor_type: str) -> None:
        if not self.is_scale:
            check_zero_point(str(self), values, tensor_type)
        elif self.role == "dst":
            _check(
                str(self),
                values,
                np.isfinite(values) & (values != 0),
                "finite numbers other than 0",
            )
        else:
            _check(str(self), values, np.isfinite(values), "finite float32 numbers")


# By name, in the order of a primitive's arguments.
QUANTISERS = {
    q.name: q for q in (Quantiser(role, scale) for scale in (True, False) for role in ROLES)
}


def by_quantiser(
    scales: Any, zero_points: Any, roles: Sequence[str] = ROLES
) -> dict[Quantiser, Any]:
    """The entries of the two keywords, in the order of a primitive's arguments."""
    found: dict[Quantiser, Any] = {}
    for is_scale, given in ((True, scales), (False, zero_points)):
        keyword = "scales" if is_scale else "zero_points"
        if not isinstance(given, Mapping | None):
            raise TypeError(f"{keyword} is {given!r}; expected a dict with any of the keys {roles}")
        if unknown := [key for key in given or () if key not in roles]:
            raise ValueError(f"{keyword} has the key {unknown[0]!r}; expected any of {roles}")
        found |= {
            Quantiser(r, is_scale): given[r] for r in roles if given and given.get(r) is not None
        }
    return found


def by_keyword(named: Mapping[str, Any]) -> dict[str, Any]:
    """The inverse, from whichever of these arguments are scales and zero points."""
    found: dict[str, Any] = {"scales": {}, "zero_points": {}}
    for name, quantiser in QUANTISERS.items():
        if name in named:
            found[quantiser.keyword][quantiser.role] = named[name]
    return found


def check_quantisers(
    arrays: Mapping[str, Any], types: Mapping[str, str], scales: bool = True
) -> None:
    """The values of those among a primitive's arguments whose role has a type in `types`."""
    for name in arrays.keys() & QUANTISERS.keys():
        quantiser = QUANTISERS[name]
        if quantiser.role in types and (scales or not quantiser.is_scale):
            quantiser.check(np.asarray(arrays[name]), types[quantiser.role])


def check_zero_point(argument: str, values: np.ndarray, tensor_type: str) -> None:
    stored = numpy_type(tensor_type)
    limits = np.iinfo(stored if stored.kind in "iu" and stored.itemsize < 4 else np.int32)
    good = (values >= limits.min) & (values <= limits.max)
    _check(argument, values, good, f"{limits.min} to {limits.max} for a tensor of {tensor_type}")


def _check(argument: str, values: np.ndarray, good: np.ndarray, expected: str) -> None:
    if not good.all():
        raise ValueError(f"{argument} has the value {values[~good].flat[0]}; expected {expected}")
