"""Convolution and its two gradients as custom ops. Their gradients are one another."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from torch import Tensor
from torch.library import custom_op

from nbdnn.api import convolution as plain
from nbdnn.api import deconvolution as transposed
from nbdnn.torch.tensors import (
    as_array,
    as_tensor,
    computed,
    is_channels_last,
    new_tensor,
    threads_for,
)
from nbdnn.torch.window import SCHEMA, Window


@custom_op(
    "nbdnn::convolution",
    mutates_args=(),
    schema=f"(Tensor src, Tensor weights, Tensor? bias, bool channels_last, {SCHEMA}) -> Tensor",
)
def forward(src: Tensor, weights: Tensor, bias: Any, channels_last: bool, *settings: Any) -> Tensor:
    window = Window(*settings)
    function = transposed.deconvolution if window.output_padding else plain.convolution
    shape = window.result_shape(src.shape, weights.shape)
    return computed(src, shape, channels_last, function, src, weights, bias, **window.keywords)


@custom_op(
    "nbdnn::convolution_backward_data",
    mutates_args=(),
    schema=f"(Tensor diff_dst, Tensor weights, SymInt[] shape, bool channels_last, {SCHEMA})"
    " -> Tensor",
)
def backward_data(
    diff_dst: Tensor, weights: Tensor, shape: Sequence[int], channels_last: bool, *settings: Any
) -> Tensor:
    window = Window(*settings)
    function = (
        transposed.deconvolution_backward_data
        if window.output_padding
        else plain.convolution_backward_data
    )
    return computed(
        diff_dst, shape, channels_last, function, diff_dst, weights, shape, **window.keywords
    )


def weights_gradient(
    src: Tensor, diff_dst: Tensor, shape: Sequence[int], *settings: Any
) -> tuple[Tensor, Tensor]:
    window = Window(*settings)
    function = (
        transposed.deconvolution_backward_weights
        if window.output_padding
        else plain.convolution_backward_weights
    )
    with threads_for(src):
        weights, bias = function(as_array(src), as_array(diff_dst), shape, **window.keywords)
    return as_tensor(weights), as_tensor(bias)


backward_weights = custom_op(
    "nbdnn::convolution_backward_weights",
    weights_gradient,
    mutates_args=(),
    schema=f"(Tensor src, Tensor diff_dst, SymInt[] shape, {SCHEMA}) -> (Tensor, Tensor)",
)


@forward.register_fake
def _(src: Tensor, weights: Tensor, bias: Any, channels_last: bool, *settings: Any) -> Tensor:
    return new_tensor(src, Window(*settings).result_shape(src.shape, weights.shape), channels_last)


@backward_data.register_fake
def _(diff_dst: Tensor, weights: Tensor, shape: Any, channels_last: bool, *_: Any) -> Tensor:
    return new_tensor(diff_dst, shape, channels_last)


@backward_weights.register_fake
def _(src: Tensor, diff_dst: Tensor, shape: Any, *_: Any) -> tuple[Tensor, Tensor]:
    return src.new_empty(shape), src.new_empty(diff_dst.shape[1])


def _remember(ctx: Any, inputs: tuple[Any, ...], output: Any) -> None:
    ctx.save_for_backward(*inputs[:2])
    ctx.window = inputs[-len(Window._fields) :]


def _as_gradients(ctx: Any, *gradients: Tensor | None) -> tuple[Tensor | None, ...]:
    return gradients + (None,) * (len(ctx.needs_input_grad) - len(gradients))


def gradients(
    src: Tensor, weights: Tensor, diff_dst: Tensor, needs: Sequence[bool], window: Sequence[Any]
) -> tuple[Tensor | None, ...]:
    """One for each of `needs`, which starts with src, the weights and the bias."""
    diff_src = diff_weights = diff_bias = None
    if needs[0]:
        diff_src = backward_data(diff_dst, weights, src.shape, is_channels_last(src), *window)
    if needs[1] or needs[2]:
        diff_weights, diff_bias = backward_weights(src, diff_dst, weights.shape, *window)
    return diff_src, diff_weights, diff_bias if needs[2] else None, *[None] * (len(needs) - 3)


def _of_forward(ctx: Any, diff_dst: Tensor) -> tuple[Tensor | None, ...]:
    src, weights = ctx.saved_tensors
    return gradients(src, weights, diff_dst, ctx.needs_input_grad, ctx.window)


def _of_backward_data(ctx: Any, src: Tensor) -> tuple[Tensor | None, ...]:
    (diff_dst, weights), needs = ctx.saved_tensors, ctx.needs_input_grad
    return _as_gradients(
        ctx,
        forward(src, weights, None, is_channels_last(diff_dst), *ctx.window) if needs[0] else None,
        backward_weights(src, diff_dst, weights.shape, *ctx.window)[0] if needs[1] else None,
    )


def _of_backward_weights(ctx: Any, weights: Tensor, bias: Tensor) -> tuple[Tensor | None, ...]:
    (src, diff_dst), needs = ctx.saved_tensors, ctx.needs_input_grad
    order = is_channels_last(src)
    return _as_gradients(
        ctx,
        backward_data(diff_dst, weights, src.shape, order, *ctx.window) if needs[0] else None,
        forward(src, weights, bias, order, *ctx.window) if needs[1] else None,
    )


forward.register_autograd(_of_forward, setup_context=_remember)
backward_data.register_autograd(_of_backward_data, setup_context=_remember)
backward_weights.register_autograd(_of_backward_weights, setup_context=_remember)
