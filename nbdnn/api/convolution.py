"""Convolution as a function of arrays."""

from __future__ import annotations

import inspect
from collections.abc import Iterable
from functools import lru_cache
from typing import Any

from numpy.typing import DTypeLike

from nbdnn.api.call import ForwardCall, as_out
from nbdnn.api.explanation import Explanation
from nbdnn.api.operands import Operand, as_operand, form_of
from nbdnn.api.options import Padding, parse_options
from nbdnn.api.overflow import check_integer_range
from nbdnn.conv.geometry import PerAxis
from nbdnn.dispatch.cache import forgettable
from nbdnn.eltwise.attributes import PostOp
from nbdnn.runtime.program import current_engine

_remembered_call = forgettable(lru_cache(maxsize=256)(ForwardCall))


def _planned(
    src: Any,
    weights: Any,
    bias: Any = None,
    *,
    stride: PerAxis = 1,
    padding: Padding = 0,
    dilation: PerAxis = 1,
    groups: int = 1,
    channels_last: bool = False,
    post_ops: Iterable[PostOp | str] = (),
    dtype: DTypeLike | None = None,
    algorithm: str = "auto",
    out: Operand | None = None,
) -> tuple[ForwardCall, Operand, Operand, Operand | None, Operand | None]:
    src, weights = as_operand(src, "src"), as_operand(weights, "weights")
    bias = None if bias is None else as_operand(bias, "bias")
    out = None if out is None else as_out(out)
    options = parse_options(
        weights.shape, stride, padding, dilation, groups, channels_last, post_ops, dtype, algorithm
    )
    call = _remembered_call(
        options,
        form_of(src),
        form_of(weights),
        None if bias is None else form_of(bias),
        None if out is None else form_of(out),
        current_engine(),
    )
    return call, src, weights, bias, out


def convolution(
    src: Any,
    weights: Any,
    bias: Any = None,
    *,
    stride: PerAxis = 1,
    padding: Padding = 0,
    dilation: PerAxis = 1,
    groups: int = 1,
    channels_last: bool = False,
    post_ops: Iterable[PostOp | str] = (),
    dtype: DTypeLike | None = None,
    algorithm: str = "auto",
    out: Operand | None = None,
) -> Any:
    """Convolve as PyTorch does, without flipping the kernel, over 1 to 3 spatial axes.

    Args:
        src: `(N, C, *spatial)` or `(C, *spatial)`, with any strides, or a `Tensor`.
        weights: `(OC, C / groups, *kernel)`.
        bias: `(OC,)`.
        stride, dilation: one integer, or one for each axis. Dilation 1 is dense.
        padding: one integer, an integer or `(left, right)` for each axis, "valid" or "same".
        channels_last: src and the result are shaped `(N, *spatial, C)`.
        post_ops: names such as "relu", and `nbdnn.post` objects, applied in order after the bias.
        dtype: the result's type. Narrowing to an integer rounds and saturates.
        algorithm: "auto", or the family of algorithms to keep to.
        out: where to write the result. It may overlap the inputs.

    Returns:
        `out`, or a new array in the memory order of src; a `Tensor` if src is one.
    """
    call, src, weights, bias, target = _planned(
        src,
        weights,
        bias,
        stride=stride,
        padding=padding,
        dilation=dilation,
        groups=groups,
        channels_last=channels_last,
        post_ops=post_ops,
        dtype=dtype,
        algorithm=algorithm,
        out=out,
    )
    result = call.result(target)
    if call.dtype == "s64":
        check_integer_range(
            src, weights, bias, target if call.options.attributes.reads_dst else None
        )
    call.compute(src, call.weights.buffer(weights), bias, result, fresh=out is None)
    return result if out is None else out


def explain(src: Any, weights: Any, bias: Any = None, **keywords: Any) -> Explanation:
    """What `convolution` would do with these arguments. Nothing is compiled or run."""
    inspect.signature(convolution).bind(src, weights, bias, **keywords)
    return Explanation.of(_planned(src, weights, bias, **keywords)[0].search)
