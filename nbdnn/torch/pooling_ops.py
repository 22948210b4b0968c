"""Pooling and its gradient as custom ops."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.library import custom_op

from nbdnn.api.sampling import pooling, pooling_backward
from nbdnn.pool.axes import window_count
from nbdnn.torch.tensors import computed, is_channels_last, new_tensor
from nbdnn.torch.window import per_axis

_SCHEMA = "str algorithm, int[] kernel, int[] stride, int[] padding, int[] dilation, bool ceil_mode"


class Pool(NamedTuple):
    algorithm: str
    kernel: Sequence[int]
    stride: Sequence[int]
    padding: Sequence[int]
    dilation: Sequence[int]
    ceil_mode: bool

    def result_shape(self, src: Sequence[int]) -> tuple[int, ...]:
        axes = zip(src[2:], self.kernel, self.stride, self.dilation, self.padding)
        sizes = (window_count(n, k, s, d, (p, p), self.ceil_mode) for n, k, s, d, p in axes)
        return (src[0], src[1], *(torch.sym_max(size, 0) for size in sizes))


def pooling_obstacle(given: Mapping[str, Any]) -> str | None:
    """`given` has the arguments of PyTorch's function, or the attributes of its layer."""
    for setting in ("return_indices", "divisor_override"):
        if given.get(setting):
            return f"it has {setting}"
    return None


def make_pool(rank: int, given: Mapping[str, Any]) -> Pool:
    algorithms = {None: "max", True: "avg_include_padding", False: "avg_exclude_padding"}
    return Pool(
        algorithms[given.get("count_include_pad")],
        per_axis(given["kernel_size"], rank, "kernel_size", 1),
        per_axis(given["stride"] or given["kernel_size"], rank, "stride", 1),
        per_axis(given["padding"], rank, "padding", 0),
        per_axis(given.get("dilation", 1), rank, "dilation", 1),
        bool(given["ceil_mode"]),
    )


@custom_op("nbdnn::pooling", mutates_args=(), schema=f"(Tensor src, {_SCHEMA}) -> Tensor")
def forward(src: Tensor, *settings: Any) -> Tensor:
    pool = Pool(*settings)
    shape = pool.result_shape(src.shape)
    return computed(src, shape, is_channels_last(src), pooling, src, **pool._asdict())


@custom_op(
    "nbdnn::pooling_backward",
    mutates_args=(),
    schema=f"(Tensor src, Tensor diff_dst, {_SCHEMA}) -> Tensor",
)
def backward(src: Tensor, diff_dst: Tensor, *settings: Any) -> Tensor:
    keywords, order = Pool(*settings)._asdict(), is_channels_last(src)
    return computed(src, src.shape, order, pooling_backward, diff_dst, src, **keywords)


@forward.register_fake
def _(src: Tensor, *settings: Any) -> Tensor:
    return new_tensor(src, Pool(*settings).result_shape(src.shape), is_channels_last(src))


@backward.register_fake
def _(src: Tensor, *_: Any) -> Tensor:
    return new_tensor(src, src.shape, is_channels_last(src))


def _remember(ctx: Any, inputs: tuple[Any, ...], output: Any) -> None:
    ctx.save_for_backward(inputs[0])
    ctx.pool = Pool(*inputs[-len(Pool._fields) :])


def _of_forward(ctx: Any, diff_dst: Tensor) -> tuple[Tensor | None, ...]:
    return backward(*ctx.saved_tensors, diff_dst, *ctx.pool), *[None] * len(ctx.pool)


def _of_backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
    algorithm, *window = ctx.pool
    if algorithm == "max":
        with_indices = getattr(torch.nn.functional, f"max_pool{len(ctx.pool.kernel)}d_with_indices")
        _, winners = with_indices(ctx.saved_tensors[0].detach(), *window)
        result = gradient.flatten(2).gather(2, winners.flatten(2)).view(winners.shape)
    else:
        result = forward(gradient, *ctx.pool)
    return None, result, *[None] * len(ctx.pool)


forward.register_autograd(_of_forward, setup_context=_remember)
backward.register_autograd(_of_backward, setup_context=_remember)
