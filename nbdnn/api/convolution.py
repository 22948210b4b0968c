"""Convolution and its gradients, as functions of arrays."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from nbdnn.api import jobs
from nbdnn.api.adapters import dask_adapter
from nbdnn.api.extras import Values
from nbdnn.api.operands import Operand
from nbdnn.api.options import Keywords, Padding
from nbdnn.eltwise.post_ops import PostOp
from nbdnn.layouts.checks import PerAxis


def convolution(
    src: Any,
    weights: Any,
    bias: Any = None,
    *,
    stride: PerAxis = 1,
    padding: Padding = 0,
    dilation: PerAxis = 1,
    groups: int = 1,
    padding_mode: str = "zeros",
    channels_last: bool = False,
    post_ops: Iterable[PostOp | str] = (),
    operands: Sequence[Any] = (),
    scales: Values = None,
    zero_points: Values = None,
    fpmath: str = "strict",
    dtype: DTypeLike | None = None,
    algorithm: str = "auto",
    out: Operand | None = None,
) -> Any:
    """Convolve as PyTorch does, without flipping the kernel, over 1 to 3 spatial axes.

    Args:
        src: `(N, C, *spatial)` or `(C, *spatial)`, with any strides; a `Tensor`; or a Dask array.
        weights: `(OC, C / groups, *kernel)`.
        bias: `(OC,)`.
        stride, dilation: one integer, or one for each axis. Dilation 1 is dense.
        padding: one integer, an integer or `(left, right)` for each axis, "valid" or "same".
        padding_mode: "zeros", PyTorch's "reflect", "replicate" or "circular", or "symmetric".
        channels_last: src and the result are shaped `(N, *spatial, C)`.
        post_ops: names such as "relu", and `nbdnn.post` objects, applied in order after the bias.
        operands: an array for each `Binary` and `Prelu` in post_ops. It broadcasts to the result.
        scales, zero_points: values for "src", "weights" and "dst", where those are quantised.
        fpmath: "bf16" or "any" lets float32 operands be rounded to bfloat16, where that is quicker.
        dtype: the result's type. Narrowing to an integer rounds and saturates.
        algorithm: "auto", or the family of algorithms to keep to.
        out: where to write the result. It may overlap the inputs.

    Returns:
        `out`, or a new array in the memory order of src; a `Tensor` or a Dask array if src is one.
    """
    if type(src) is not np.ndarray and (adapter := dask_adapter(src)):
        vectors = bias, scales, zero_points
        return adapter.convolution(src, weights, vectors, operands, out, Keywords.of(locals()))
    window = stride, padding, dilation, groups, padding_mode, channels_last
    keywords = "convolution", window, post_ops, scales, zero_points, fpmath, dtype, algorithm
    key, result = jobs.repeat_data(keywords, out, src, weights, bias, operands)
    return jobs.run_data(locals(), key) if result is None else result


def convolution_backward_data(
    diff_dst: Any,
    weights: Any,
    src_shape: Sequence[int],
    *,
    stride: PerAxis = 1,
    padding: Padding = 0,
    dilation: PerAxis = 1,
    groups: int = 1,
    padding_mode: str = "zeros",
    channels_last: bool = False,
    fpmath: str = "strict",
    dtype: DTypeLike | None = None,
    algorithm: str = "auto",
    out: Operand | None = None,
) -> Any:
    """The gradient of `convolution`'s src, in the memory order of `diff_dst`.

    `src_shape` is the shape that src had, and the keywords are those of the forward call.
    """
    window = stride, padding, dilation, groups, padding_mode, channels_last
    keywords = "convolution_backward_data", src_shape, window, fpmath, dtype, algorithm
    key, result = jobs.repeat_data(keywords, out, diff_dst, weights)
    return jobs.run_data(locals(), key) if result is None else result


def convolution_backward_weights(
    src: Any,
    diff_dst: Any,
    weights_shape: Sequence[int],
    *,
    stride: PerAxis = 1,
    padding: Padding = 0,
    dilation: PerAxis = 1,
    groups: int = 1,
    padding_mode: str = "zeros",
    channels_last: bool = False,
    fpmath: str = "strict",
    dtype: DTypeLike | None = None,
    algorithm: str = "auto",
    out: tuple[np.ndarray, np.ndarray] | None = None,
) -> tuple[np.ndarray, np.ndarray]:
    """The gradients of `convolution`'s weights and bias, summed over the batch.

    The keywords are those of the forward call. Integer arrays give float64.
    """
    return jobs.run_weights(src, diff_dst, weights_shape, out, Keywords.of(locals()))
