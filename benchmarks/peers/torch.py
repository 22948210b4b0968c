"""PyTorch's convolution functions, which convert layouts and pack weights in each call."""

from __future__ import annotations

from functools import partial

import numpy as np
import torch

from nbdnn.cli.operands import Operands, padding_pair, random_array, window_keywords
from nbdnn.tools.timing import Runner

VERSION = f"PyTorch {torch.__version__}"

_FUNCTIONS = {1: torch.conv1d, 2: torch.conv2d, 3: torch.conv3d}
_CHANNELS_LAST = {2: torch.channels_last, 3: torch.channels_last_3d}


def prepare(operands: Operands, order: torch.memory_format = torch.contiguous_format) -> Runner:
    problem, src, weights, bias = operands
    keywords = window_keywords(problem)
    pairs = [padding_pair(axis) for axis in problem.axes]
    if any(left != right for left, right in pairs):  # PyTorch can only pad both sides alike.
        src, keywords["padding"] = np.pad(src, [(0, 0), (0, 0), *pairs]), 0
    tensors = (torch.from_numpy(array).clone(memory_format=order) for array in (src, weights))
    return partial(_FUNCTIONS[len(problem.axes)], *tensors, torch.from_numpy(bias), **keywords)


def prepare_channels_last(operands: Operands) -> Runner:
    return prepare(
        operands, _CHANNELS_LAST.get(len(operands.problem.axes), torch.contiguous_format)
    )


def prepare_deconvolution(operands: Operands, channels_last: bool = False) -> Runner:
    """The transpose of a problem that is padded alike on both sides."""
    problem, rank = operands.problem, len(operands.problem.axes)
    order = _CHANNELS_LAST.get(rank) if channels_last else None
    arrays = random_array(problem.dst_shape, seed=3), operands.weights
    tensors = (
        torch.from_numpy(a).clone(memory_format=order or torch.contiguous_format) for a in arrays
    )
    return partial(getattr(torch, f"conv_transpose{rank}d"), *tensors, **window_keywords(problem))


prepare_deconvolution_channels_last = partial(prepare_deconvolution, channels_last=True)


def prepare_eltwise(
    src: np.ndarray, dst: np.ndarray, algorithm: str, alpha: float, beta: float
) -> Runner | None:
    """Into `dst`, by the one operator that has the algorithm at these, its usual, parameters."""
    x, aten = torch.from_numpy(src), torch.ops.aten
    calls = {
        "relu": partial(torch.clamp_min, x, 0),
        "elu": partial(torch._C._nn.elu, x, alpha),
        "logistic": partial(torch.sigmoid, x),
        "clip": partial(torch.clamp, x, alpha, beta),
        "clip_v2": partial(torch.clamp, x, alpha, beta),
        "linear": partial(torch.add, torch.tensor(beta), x, alpha=alpha),
        "pow": partial(torch.pow, x, beta),
        "soft_relu": partial(torch._C._nn.softplus, x, alpha),
        "swish": partial(aten.silu.out, x),
        "mish": partial(aten.mish.out, x),
        "gelu_erf": partial(torch._C._nn.gelu, x),
        "gelu_tanh": partial(torch._C._nn.gelu, x, approximate="tanh"),
        "hardsigmoid": partial(torch._C._nn.hardsigmoid, x),
        "hardswish": partial(torch._C._nn.hardswish, x),
    }
    return partial(
        calls.get(algorithm) or partial(getattr(torch, algorithm), x), out=torch.from_numpy(dst)
    )
