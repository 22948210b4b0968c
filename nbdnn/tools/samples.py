"""Random tensors to time and check with, whose values are the same at every call."""

from __future__ import annotations

import functools
from math import prod

import numpy as np

from nbdnn.conv.desc import ConvDesc
from nbdnn.dispatch.offer import Request
from nbdnn.eltwise.quantisers import QUANTISERS
from nbdnn.layouts.dtypes import is_float, numpy_type
from nbdnn.layouts.memory_desc import MemoryDesc
from nbdnn.layouts.tensor import Tensor, reorder

BYTE_SPREAD = 40  # The deviation of random integers, which fills a byte and seldom saturates it.
# Drawing every value would take longer than the convolution, so large arrays repeat a pool.
# Its size is prime, so that the repeats line up with no axis.
_POOL_SIZE = 262_147


def random_array(shape: tuple[int, ...], dt: str = "f32", seed: int = 0) -> np.ndarray:
    pool = _pool(seed)
    array = np.empty(prod(shape), numpy_type(dt))
    for start in range(0, array.size, _POOL_SIZE):
        array[start : start + _POOL_SIZE] = pool[: array.size - start]
    return array.reshape(shape)


@functools.cache
def _pool(seed: int) -> np.ndarray:
    return np.random.default_rng(seed).standard_normal(_POOL_SIZE)


def random_argument(request: Request, role: str) -> Tensor:
    """In the request's type and layout, and of a size that keeps the result about as large as 1."""
    desc = request.arguments[role]
    # Where elements share places, it is the places that are drawn.
    shape = (desc.size,) if desc.overlaps_itself else desc.shape
    wide = "f64" if desc.dtype == "f64" else "f32"
    values = random_array(shape, wide, seed=[*request.arguments].index(role))
    terms = (
        max(1, request.problem.gemm(request.direction).k) if isinstance(request, ConvDesc) else 1
    )
    shrink = terms**-0.5 if role in ("weights", "weights_scale") else 1
    if quantiser := QUANTISERS.get(role):
        values = 1 + abs(values)
        values *= shrink / BYTE_SPREAD / 2 if quantiser.is_scale else 1
    elif not is_float(desc.dtype):
        values *= BYTE_SPREAD
    elif not desc.dtype.startswith("f4"):  # It has no numbers that small.
        values *= shrink
    plain = MemoryDesc(shape, desc.dtype, MemoryDesc(shape, wide).tag)
    if desc.overlaps_itself:
        return Tensor(desc, reorder(values, plain).buffer)
    return reorder(values, plain if desc.is_any else desc)
