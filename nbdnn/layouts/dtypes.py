"""oneDNN's names for data types, and the NumPy types that they stand for."""

from __future__ import annotations

from functools import cache

import numpy as np
from numpy.typing import DTypeLike

_NUMPY_NAMES = {
    "f64": "float64",
    "f32": "float32",
    "f16": "float16",
    "bf16": "bfloat16",
    **{f"s{bits}": f"int{bits}" for bits in (8, 16, 32, 64)},
    **{f"u{bits}": f"uint{bits}" for bits in (8, 16, 32, 64)},
    "bool": "bool",
}
_SHORT_NAMES = {long: short for short, long in _NUMPY_NAMES.items()}
_FLOATS = frozenset(short for short, long in _NUMPY_NAMES.items() if "float" in long)


@cache
def numpy_type(name: str) -> np.dtype:
    if name == "bf16":
        import ml_dtypes  # Late, because loading it takes longer than all of nbdnn.

        return np.dtype(ml_dtypes.bfloat16)
    return np.dtype(_NUMPY_NAMES[name])


@cache
def _short_name(dtype: np.dtype) -> str:
    return _SHORT_NAMES[dtype.name]


def type_name(dtype: DTypeLike, argument: str = "dtype") -> str:
    """The short name of a type that is given by either name or as a NumPy type."""
    if isinstance(dtype, str) and (dtype in _NUMPY_NAMES or dtype in _SHORT_NAMES):
        return _SHORT_NAMES.get(dtype, dtype)
    try:
        return _short_name(np.dtype(dtype))
    except (TypeError, ValueError, SyntaxError, KeyError):  # NumPy evaluates parts of a string.
        expected = ", ".join(_SHORT_NAMES)
        raise TypeError(f"{argument} has type {dtype}; expected one of {expected}") from None


def is_float(name: str) -> bool:
    return name in _FLOATS
