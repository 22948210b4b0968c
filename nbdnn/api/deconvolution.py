"""Deconvolution and its gradients, which are convolution's with the roles exchanged."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from nbdnn.api import jobs
from nbdnn.api.extras import Values
from nbdnn.api.operands import Operand
from nbdnn.api.options import Keywords, Padding
from nbdnn.eltwise.post_ops import PostOp
from nbdnn.layouts.checks import PerAxis


def deconvolution(
    src: Any,
    weights: Any,
    bias: Any = None,
    *,
    stride: PerAxis = 1,
    padding: Padding = 0,
    output_padding: PerAxis = 0,
    dilation: PerAxis = 1,
    groups: int = 1,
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
    """Transposed convolution, as PyTorch's `conv_transpose1d`, `2d` and `3d`.

    `weights` is `(C, OC / groups, *kernel)`. `padding` is cut from the result, and `output_padding`
    added to its far end; "same" multiplies each size by the stride. The rest is as for
    `convolution`.
    """
    window = stride, padding, dilation, groups, output_padding, channels_last
    keywords = "deconvolution", window, post_ops, scales, zero_points, fpmath, dtype, algorithm
    key, result = jobs.repeat_data(keywords, out, src, weights, bias, operands)
    return jobs.run_data(locals(), key) if result is None else result


def deconvolution_backward_data(
    diff_dst: Any,
    weights: Any,
    src_shape: Sequence[int],
    *,
    stride: PerAxis = 1,
    padding: Padding = 0,
    output_padding: PerAxis = 0,
    dilation: PerAxis = 1,
    groups: int = 1,
    channels_last: bool = False,
    fpmath: str = "strict",
    dtype: DTypeLike | None = None,
    algorithm: str = "auto",
    out: Operand | None = None,
) -> Any:
    """The gradient of `deconvolution`'s src, in the memory order of `diff_dst`.

    `src_shape` is the shape that src had, and the keywords are those of the forward call.
    """
    window = stride, padding, dilation, groups, output_padding, channels_last
    keywords = "deconvolution_backward_data", src_shape, window, fpmath, dtype, algorithm
    key, result = jobs.repeat_data(keywords, out, diff_dst, weights)
    return jobs.run_data(locals(), key) if result is None else result


def deconvolution_backward_weights(
    src: Any,
    diff_dst: Any,
    weights_shape: Sequence[int],
    *,
    stride: PerAxis = 1,
    padding: Padding = 0,
    output_padding: PerAxis = 0,
    dilation: PerAxis = 1,
    groups: int = 1,
    channels_last: bool = False,
    fpmath: str = "strict",
    dtype: DTypeLike | None = None,
    algorithm: str = "auto",
    out: tuple[np.ndarray, np.ndarray] | None = None,
) -> tuple[np.ndarray, np.ndarray]:
    """The gradients of `deconvolution`'s weights and bias, summed over the batch.

    The keywords are those of the forward call. Integer arrays give float64.
    """
    return jobs.run_weights(src, diff_dst, weights_shape, out, Keywords.of(locals()))
