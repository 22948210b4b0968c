"""Recognises the nodes of a traced graph that nbdnn can run, or fuse into a convolution."""

from __future__ import annotations

import operator
from typing import Any

import numpy as np
import torch
from torch import fx, nn

from nbdnn.api.sampling import pooling, upsample
from nbdnn.eltwise.post_ops import Eltwise
from nbdnn.torch.aliasing import name_of
from nbdnn.torch.pooling_ops import make_pool, pooling_obstacle
from nbdnn.torch.report import NO_PRIMITIVE
from nbdnn.torch.stages import (
    ConcatenationStage,
    ConvolutionStage,
    LinearStage,
    SamplingStage,
    Stage,
)
from nbdnn.torch.tensors import FLOATS, as_array
from nbdnn.torch.window import make_window

# PyTorch's parameters after the input, in order, with their defaults.
_WEIGHTED = {"weight": None, "bias": None, "stride": 1, "padding": 0}
_WINDOWED = {"kernel_size": None, "stride": None, "padding": 0}
_PARAMETERS: dict[str, dict[str, Any]] = {
    "conv": _WEIGHTED | {"dilation": 1, "groups": 1},
    "conv_transpose": _WEIGHTED | {"output_padding": 0, "groups": 1, "dilation": 1},
    "linear": {"weight": None, "bias": None},
    "max_pool": _WINDOWED | {"dilation": 1, "ceil_mode": False, "return_indices": False},
    "avg_pool": _WINDOWED
    | {"ceil_mode": False, "count_include_pad": True, "divisor_override": None},
    "adaptive_avg_pool": {"output_size": None},
    "adaptive_max_pool": {"output_size": None, "return_indices": False},
    "interpolate": dict.fromkeys(
        ("size", "scale_factor", "mode", "align_corners", "recompute_scale_factor", "antialias")
    ),
    "batch_norm": dict.fromkeys(("mean", "var", "weight", "bias", "training", "momentum", "eps")),
}
# Those that nbdnn knows by the same names, with the parameters that are its alpha and beta.
_ACTIVATIONS: dict[str, tuple[str, ...]] = {
    **dict.fromkeys(("relu", "relu6", "silu", "mish", "gelu", "sigmoid", "tanh"), ()),
    **dict.fromkeys(("hardswish", "hardsigmoid"), ()),
    "leaky_relu": ("negative_slope",),
    "elu": ("alpha",),
    "hardtanh": ("min_val", "max_val"),
}


class Unsupported(Exception):
    """With the reason."""


def function_name(node: fx.Node) -> str:
    """Of a method or of one of PyTorch's or Python's own functions, and otherwise empty."""
    package = (getattr(node.target, "__module__", None) or "").partition(".")[0]
    known = node.op == "call_function" and package in ("torch", "_operator", "builtins", "math")
    return name_of(node) if known or node.op == "call_method" else ""


def _arguments(node: fx.Node, name: str, root: nn.Module) -> dict[str, Any]:
    """All but the input. Weights are arrays."""

    def constant(each: fx.Node) -> Any:
        if each.op != "get_attr":
            raise Unsupported("its weights or settings are computed from the input")
        tensor = getattr(root, str(each.target))
        if type(tensor) not in (torch.Tensor, nn.Parameter) or not (
            tensor.is_cpu and tensor.dtype in FLOATS
        ):
            raise Unsupported("its weights are not ordinary floats on the CPU")
        return as_array(tensor)

    if not node.args:
        raise Unsupported("its input is passed by keyword")
    given = dict(zip(_PARAMETERS[name], node.args[1:])) | dict(node.kwargs)
    return _PARAMETERS[name] | fx.map_arg(given, constant)


def _convolution(given: dict[str, Any]) -> Stage:
    settings = map(given.get, ("stride", "padding", "dilation", "groups", "output_padding"))
    window = make_window(given["weight"].shape[2:], *settings)  # type: ignore[arg-type]
    return ConvolutionStage(given["weight"], given["bias"], window)


def _pooling(name: str, rank: int, given: dict[str, Any]) -> Stage:
    if reason := pooling_obstacle(given):
        raise Unsupported(reason)
    if "output_size" not in given:
        return SamplingStage(pooling, rank, **make_pool(rank, given)._asdict())
    if set(np.ravel(given["output_size"])) != {1}:
        raise Unsupported("its windows vary in size")
    return SamplingStage(pooling, rank, algorithm=name.split("_")[1], kernel="global")


def _interpolation(given: dict[str, Any]) -> Stage:
    ranks = {"nearest": None, "linear": 1, "bilinear": 2, "trilinear": 3}
    if given["mode"] not in ranks or given["antialias"] or given["recompute_scale_factor"]:
        raise Unsupported("nbdnn has only plain nearest and linear interpolation")
    if given["mode"] == "nearest" and np.any(np.mod(given["scale_factor"] or 1, 1)):
        raise Unsupported("where PyTorch samples at a fractional factor depends on its kernel")
    sizes = {name: given[name] for name in ("size", "scale_factor")}
    corners = bool(given["align_corners"])
    return SamplingStage(
        upsample, ranks[given["mode"]], algorithm=given["mode"], align_corners=corners, **sizes
    )


def _lone_normalisation(node: fx.Node, root: nn.Module) -> Stage | None:
    """As a depthwise convolution of one tap, which can then take on an activation."""
    rank = {nn.BatchNorm2d: 2, nn.BatchNorm3d: 3}.get(node.meta.get("layer_type", type))
    if not rank or not (norm := normalisation(node, root)):
        return None
    mean = _arguments(node, "batch_norm", root)["mean"]
    ones = np.ones((len(mean), 1, *(1,) * rank), mean.dtype)
    stage = ConvolutionStage(ones, None, make_window(ones.shape[2:], 1, 0, 1, len(ones), None))
    stage.fold(*norm)
    return stage


def stage_for(node: fx.Node, root: nn.Module) -> tuple[Stage, list[Any]]:
    """What can run in the node's place, and its inputs."""
    name, rank = function_name(node), 0
    if name[-2:] in ("1d", "2d", "3d"):
        name, rank = name[:-2], int(name[-2])
    if (
        name in ("cat", "concat", "concatenate")
        and node.args
        and isinstance(node.args[0], list | tuple)
    ):
        if [*node.args[1:], *node.kwargs.values()] != [1]:
            raise Unsupported("it joins along another axis than the channels")
        return ConcatenationStage(len(node.args[0])), list(node.args[0])
    if name == "batch_norm" and (stage := _lone_normalisation(node, root)):
        return stage, [node.args[0]]
    if name == "batch_norm" or activation(node) or is_addition(node):
        raise Unsupported("it is not the only user of a convolution")
    if name not in _PARAMETERS:
        raise Unsupported(NO_PRIMITIVE)
    given = _arguments(node, name, root)
    if name == "linear":
        if given["weight"].ndim != 2:
            raise Unsupported("its weights are no matrix")
        return LinearStage(given["weight"], given["bias"]), [node.args[0]]
    if "pool" in name:
        return _pooling(name, rank, given), [node.args[0]]
    return (_interpolation if name == "interpolate" else _convolution)(given), [node.args[0]]


def normalisation(node: fx.Node, root: nn.Module) -> tuple[np.ndarray, np.ndarray] | None:
    """The scale and shift of a batch norm with fixed statistics."""
    if function_name(node) != "batch_norm" or node.target is not nn.functional.batch_norm:
        return None
    try:
        given = _arguments(node, "batch_norm", root)
    except Unsupported:
        return None
    if given["training"] or given["mean"] is None:
        return None
    mean, var, weight, bias = (
        np.asarray(default if given[name] is None else given[name], np.float64)
        for name, default in (("mean", 0), ("var", 1), ("weight", 1), ("bias", 0))
    )
    scale = weight / np.sqrt(var + given["eps"])
    return scale, bias - mean * scale


def activation(node: fx.Node) -> Eltwise | None:
    name = function_name(node).removesuffix("_")
    if name not in _ACTIVATIONS or len(node.all_input_nodes) > 1:
        return None
    given = dict(zip(_ACTIVATIONS[name], node.args[1:])) | dict(node.kwargs)
    parameters: list[Any] = [given.get(parameter) for parameter in _ACTIVATIONS[name]]
    return Eltwise("gelu_tanh" if given.get("approximate") == "tanh" else name, *parameters)


def is_addition(node: fx.Node) -> bool:
    adds = node.target in (operator.add, operator.iadd, torch.add, "add", "add_")
    return adds and not node.kwargs and len(node.args) == len(node.all_input_nodes) == 2
