"""`accelerate`: each layer's class gains a base that calls nbdnn, and nothing else changes.

No weight is copied or cached, so none can be stale.
"""

from __future__ import annotations

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from importlib.util import find_spec
from typing import Any, TypeVar

import torch
from torch import Tensor, nn
from torch.nn.utils import parametrize

from nbdnn.api.adapters import LEAST_CAPABILITY
from nbdnn.layouts.arrays import class_name
from nbdnn.torch import pooling_ops
from nbdnn.torch.functional import convolve
from nbdnn.torch.report import NO_PRIMITIVE, Report
from nbdnn.torch.tensors import FLOATS, is_transformed

Model = TypeVar("Model", bound=nn.Module)
_HAS_GPU_ENGINE = bool(torch.version.cuda and find_spec("triton"))
_thread = threading.local()


@contextmanager
def left_to_pytorch() -> Iterator[None]:
    _thread.keeps_out = True
    try:
        yield
    finally:
        _thread.keeps_out = False


def _is_on_usable_gpu(tensor: Tensor) -> bool:
    if not (tensor.is_cuda and _HAS_GPU_ENGINE):
        return False
    return torch.cuda.get_device_properties(tensor.device).major >= LEAST_CAPABILITY


def is_ordinary(tensor: Any, or_gpu: bool = False) -> bool:
    return is_plain(tensor, or_gpu) and tensor.dtype in FLOATS


def is_plain(tensor: Any, or_gpu: bool = False) -> bool:
    """A dense tensor on the CPU, outside the transforms that know only PyTorch's own ops."""
    if type(tensor) not in (Tensor, nn.Parameter) and not (
        isinstance(tensor, Tensor) and torch.compiler.is_compiling()
    ):
        return False
    kept_out = not torch.compiler.is_compiling() and getattr(_thread, "keeps_out", False)
    dense = tensor.layout is torch.strided and not tensor.is_nested
    placed = tensor.is_cpu or (or_gpu and _is_on_usable_gpu(tensor))
    return placed and dense and not (kept_out or is_transformed())


class Accelerated:
    def __reduce_ex__(self: Any, protocol: Any) -> tuple[Any, ...]:
        return _new_layer, (type(self).__bases__[1],), self.__getstate__()


class _Convolution(Accelerated):
    def _conv_forward(self: Any, input: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        if not (is_ordinary(input, or_gpu=True) and is_ordinary(weight, or_gpu=True)):
            return super()._conv_forward(input, weight, bias)  # type: ignore[misc]
        window = self.stride, self.padding, self.dilation, self.groups, None, self.padding_mode
        return convolve(len(self.kernel_size), input, weight, bias, *window)


class _Transposed(Accelerated):
    def forward(self: Any, input: Tensor, output_size: list[int] | None = None) -> Tensor:
        if not (
            is_ordinary(input, or_gpu=True) and is_ordinary(weight := self.weight, or_gpu=True)
        ):
            return super().forward(input, output_size)  # type: ignore[misc]
        rank = len(self.kernel_size)
        extra = self._output_padding(
            input, output_size, self.stride, self.padding, self.kernel_size, rank, self.dilation
        )
        window = self.stride, self.padding, self.dilation, self.groups, extra
        return convolve(rank, input, weight, self.bias, *window)


class _Pooling(Accelerated):
    def forward(self: Any, input: Tensor) -> Tensor:
        rank = int(_base(self).__name__[-2])
        given = {name: getattr(self, name) for name in _base(self).__constants__}
        if not is_ordinary(input) or input.dim() != rank + 2 or pooling_ops.pooling_obstacle(given):
            return super().forward(input)  # type: ignore[misc]
        return pooling_ops.forward(input, *pooling_ops.make_pool(rank, given))


_MIXINS = {
    getattr(nn, f"{name}{rank}d"): mixin
    for name, mixin in {
        "Conv": _Convolution,
        "ConvTranspose": _Transposed,
        "MaxPool": _Pooling,
        "AvgPool": _Pooling,
    }.items()
    for rank in (1, 2, 3)
}


def _base(layer: nn.Module) -> Any:
    """The class of PyTorch's that it is, if nbdnn has a kernel for that."""
    for base in _MIXINS:
        if isinstance(layer, base):
            return base
    return None


@cache
def _accelerated(original: type) -> type:
    mixin = next(mixin for base, mixin in _MIXINS.items() if issubclass(original, base))
    return type(original.__name__, (mixin, original), {"__module__": original.__module__})


def _new_layer(original: type) -> Any:
    """Pickles name this function."""
    return object.__new__(_accelerated(original))


def give_own_class(layer: nn.Module, base: type) -> None:
    """A parametrized layer's class has its weights as properties, and is shared by its copies."""
    layer.__class__ = type(type(layer).__name__, (base,), dict(vars(type(layer))))


def obstacle(layer: nn.Module) -> str | None:
    """Why a layer stays with PyTorch."""
    if isinstance(layer, torch.jit.ScriptModule):
        return "it is TorchScript"
    if not (base := _base(layer)):
        return NO_PRIMITIVE
    if isinstance(layer, nn.modules.lazy.LazyModuleMixin):
        return "it is lazy, and has not run yet"
    for owner in type(layer).__mro__[: type(layer).__mro__.index(base)]:
        if not issubclass(owner, Accelerated) and {"forward", "_conv_forward"} & {*vars(owner)}:
            return f"{owner.__name__} has a forward of its own"
    if "forward" in vars(layer):
        return "its forward has been replaced"
    for weight in layer.parameters():
        placed = weight.is_cpu or weight.is_meta or _is_on_usable_gpu(weight)
        if weight.dtype not in FLOATS or not placed:
            return f"its weights are {weight.dtype} on {weight.device}"
    return pooling_ops.pooling_obstacle(vars(layer))


def layers_of(model: nn.Module, prefix: str = "") -> dict[str, nn.Module]:
    """The modules that compute something themselves."""
    return {
        name: module
        for name, module in model.named_modules(prefix=prefix)
        if "parametrizations" not in name.split(".")
        and (_base(module) or not {*dict(module.named_children())} - {"parametrizations"})
    }


def is_on_gpu(model: nn.Module) -> bool:
    weights = [*model.parameters()]
    return bool(weights) and all(weight.is_cuda for weight in weights)


def live_report(model: nn.Module) -> Report:
    report, on_gpu = Report(), is_on_gpu(model)
    for name, layer in layers_of(model).items():
        if reason := obstacle(layer):
            report.left[name] = reason
        elif on_gpu and isinstance(layer, _Pooling):
            report.left[name] = "nbdnn has no pooling on a GPU"
        elif isinstance(layer, Accelerated):
            report.taken[name] = "live"
        else:
            report.left[name] = "it has not been accelerated"
    return report


def check_model(model: Any) -> None:
    if not isinstance(model, nn.Module):
        raise TypeError(f"model is a {class_name(model)}; expected a torch.nn.Module")


def convert_layers(model: nn.Module) -> None:
    for layer in model.modules():
        if isinstance(layer, Accelerated) or obstacle(layer):
            continue
        if parametrize.is_parametrized(layer):  # Its class must stay outermost.
            give_own_class(layer, _accelerated(type(layer).__bases__[0]))
        else:
            layer.__class__ = _accelerated(type(layer))  # type: ignore[arg-type]


def accelerate(model: Model) -> Model:
    """Make the model's convolution and pooling layers run on nbdnn, in place, and return it.

    It keeps its Parameters, hooks and `state_dict`, and trains as before. A warning names any
    convolution that stays with PyTorch, and `explain` lists every layer.
    """
    check_model(model)
    convert_layers(model)
    live_report(model).warn_of_convolutions(model)
    return model
