"""`torch.nn.functional`'s convolutions, with its signatures."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from nbdnn.dispatch.cache import spelling
from nbdnn.layouts.arrays import class_name
from nbdnn.torch import convolution_ops, eager
from nbdnn.torch.tensors import FLOATS, is_channels_last
from nbdnn.torch.window import make_window

Sizes = int | Sequence[int]


def _autocast(tensor: Any) -> Any:
    if tensor is None or tensor.dtype not in FLOATS or tensor.dtype is torch.float64:
        return tensor
    return tensor.to(torch.get_autocast_dtype(tensor.device.type))


def _check(rank: int, input: Any, weight: Any, bias: Any) -> None:
    for name, tensor in (("input", input), ("weight", weight), ("bias", bias)):
        if not isinstance(tensor, Tensor) and (name != "bias" or tensor is not None):
            raise TypeError(f"{name} is a {class_name(tensor)}; expected a torch.Tensor")
    if weight.dim() != rank + 2 or input.dim() - rank not in (1, 2):
        raise ValueError(
            f"input has shape {tuple(input.shape)} and weight {tuple(weight.shape)}; "
            f"expected {rank + 1} or {rank + 2} axes, and {rank + 2}"
        )


def convolve(
    rank: int, input: Tensor, weight: Tensor, bias: Tensor | None, *settings: Any
) -> Tensor:
    """`settings` are those of `make_window`, after the kernel."""
    key: tuple[Any, ...] | None = None
    if (forms := eager.forms(input, weight, bias)) and not torch._C._is_any_autocast_enabled():
        key = spelling(rank, *settings), forms
        if plan := eager.plans.get(key):
            return plan(input, weight, bias)
    _check(rank, input, weight, bias)
    if not input.is_meta and torch.is_autocast_enabled(input.device.type):
        input, weight, bias = _autocast(input), _autocast(weight), _autocast(bias)
    types = [tensor.dtype for tensor in (input, weight, bias) if tensor is not None]
    if input.dtype not in FLOATS or len(set(types)) > 1:
        raise TypeError(
            f"input, weight and bias have types {types}; expected one of {list(FLOATS)} for all"
        )
    window, batched = make_window(weight.shape[2:], *settings), input.dim() == rank + 2
    src = input if batched else input.unsqueeze(0)
    channels_last = is_channels_last(src) or is_channels_last(weight)
    if key and batched and input.numel():
        plan = eager.DataPlan(window, channels_last, input, weight, bias)
        return eager.plans.keep(key, plan)(input, weight, bias)
    result = convolution_ops.forward(src, weight, bias, channels_last, *window)
    return result if batched else result.squeeze(0)


def _named(function: Callable[..., Tensor], name: str) -> Callable[..., Tensor]:
    function.__name__ = function.__qualname__ = name
    function.__doc__ = f"As `torch.nn.functional.{name}`, on nbdnn's kernels."
    return function


def _convolution(rank: int) -> Callable[..., Tensor]:
    def conv(
        input: Tensor,
        weight: Tensor,
        bias: Tensor | None = None,
        stride: Sizes = 1,
        padding: Sizes | str = 0,
        dilation: Sizes = 1,
        groups: int = 1,
    ) -> Tensor:
        return convolve(rank, input, weight, bias, stride, padding, dilation, groups)

    return _named(conv, f"conv{rank}d")


def _transposed(rank: int) -> Callable[..., Tensor]:
    def conv_transpose(
        input: Tensor,
        weight: Tensor,
        bias: Tensor | None = None,
        stride: Sizes = 1,
        padding: Sizes = 0,
        output_padding: Sizes = 0,
        groups: int = 1,
        dilation: Sizes = 1,
    ) -> Tensor:
        return convolve(
            rank, input, weight, bias, stride, padding, dilation, groups, output_padding
        )

    return _named(conv_transpose, f"conv_transpose{rank}d")


conv1d, conv2d, conv3d = map(_convolution, (1, 2, 3))
conv_transpose1d, conv_transpose2d, conv_transpose3d = map(_transposed, (1, 2, 3))
