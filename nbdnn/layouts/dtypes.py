"""oneDNN's names for data types, and the NumPy types that they stand for."""

from __future__ import annotations

from functools import cache

import numpy as np
from numpy.typing import DTypeLike

from nbdnn.simd.shape import dtype_name

_NUMPY_NAMES = {
    "f64": "float64",
    "f32": "float32",
    "f16": "float16",
    "bf16": "bfloat16",
    "f8_e5m2": "float8_e5m2",
    "f8_e4m3": "float8_e4m3fn",
    "f4_e2m1": "float4_e2m1fn",
    "f4_e3m0": "float4_e3m0fn",
    **{f"s{bits}": f"int{bits}" for bits in (8, 16, 32, 64)},
    **{f"u{bits}": f"uint{bits}" for bits in (8, 16, 32, 64)},
    "bool": "bool",
}
_SHORT_NAMES = {long: short for short, long in _NUMPY_NAMES.items()}
_FLOATS = frozenset(short for short, long in _NUMPY_NAMES.items() if "float" in long)
_BEYOND_NUMPY = _FLOATS - {"f64", "f32", "f16"}


@cache
def numpy_type(name: str) -> np.dtype:
    if name == "f4_e3m0":  # ml_dtypes lacks it, so its codes lie in records of one byte.
        return np.dtype([(_NUMPY_NAMES[name], np.uint8)])
    if name in _BEYOND_NUMPY:
        import ml_dtypes  # Late, because loading it takes longer than all of nbdnn.

        return np.dtype(getattr(ml_dtypes, _NUMPY_NAMES[name]))
    return np.dtype(_NUMPY_NAMES[name])


@cache
def _short_name(dtype: np.dtype) -> str:
    return _SHORT_NAMES[dtype_name(dtype)]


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


def itemsize(name: str) -> int:
    return numpy_type(name).itemsize


def product_type(first: str, second: str) -> str:
    """NumPy's promotion if either is a float; otherwise an integer with room for sums."""
    if not (is_float(first) or is_float(second)):
        return "s32" if itemsize(first) == itemsize(second) == 1 else "s64"
    try:
        return type_name(np.result_type(numpy_type(first), numpy_type(second)))
    except TypeError:  # Types beyond NumPy's lack some promotions, and there stand for float32.
        return product_type(*("f32" if n in _BEYOND_NUMPY else n for n in (first, second)))
