"""Which type a convolution returns, and which it computes in."""

from __future__ import annotations

import numpy as np

from nbdnn.layouts.dtypes import is_float, numpy_type, type_name


def default_type(src: str, weights: str) -> str:
    """NumPy's promotion if either is a float; otherwise an integer with room for the sums."""
    types = numpy_type(src), numpy_type(weights)
    if not (is_float(src) or is_float(weights)):
        return "s32" if types[0].itemsize == types[1].itemsize == 1 else "s64"
    try:
        return type_name(np.result_type(*types))
    except TypeError:  # bfloat16 lacks some promotions, and there stands for float32.
        return default_type(*("f32" if name == "bf16" else name for name in (src, weights)))


def compute_type(src: str, weights: str, result: str, whole_epilogue: bool) -> str:
    """`whole_epilogue` says that the bias and the post-ops keep integers whole."""
    product = default_type(src, weights)
    if not is_float(product):
        return "s64" if whole_epilogue else "f64"
    return "f64" if "f64" in (product, result) else "f32"
