"""`freeze`: a copy of a model, whose largest parts that can be traced run as fused graphs."""

from __future__ import annotations

import os
import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import torch
from torch import nn

from nbdnn.torch import live
from nbdnn.torch.checked import MARK, CheckedForward
from nbdnn.torch.fusion import compile_graph
from nbdnn.torch.report import Report
from nbdnn.torch.state import copy_of
from nbdnn.torch.tracing import Untraceable, trace

_lock = threading.RLock()  # Threads that share a model may all withdraw a graph at once.
os.register_at_fork(
    before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release
)


@contextmanager
def _building() -> Iterator[None]:
    with _lock, torch.inference_mode(False), torch.no_grad(), torch.autocast("cpu", enabled=False):
        yield


class Frozen(nn.Module):
    """What `freeze` returns. `model` is the copy, whose attributes it passes on."""

    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        with _building():
            self.model = copy_of(model).eval()
        for parameter in self.parameters():
            parameter.grad, parameter.requires_grad = None, False
        self.training = False
        self.register_load_state_dict_post_hook(Frozen._build)
        self._build()

    def _build(self, *_: Any) -> None:
        with _building():
            for module in self.model.modules():
                forward = vars(module).get("forward")
                if isinstance(forward, CheckedForward) or forward == MARK:
                    del module.forward
            live.convert_layers(self.model)
            if live.is_on_gpu(self.model):  # Fused graphs pass NumPy arrays.
                self.report = live.live_report(self.model)
            else:
                self.report = Report()
                self._freeze(self.model, "")

    def _freeze(self, module: nn.Module, name: str) -> None:
        if isinstance(vars(module).get("forward"), CheckedForward):  # It has two parents.
            return
        if getattr(type(module), "forward", None) is nn.Module.forward:
            return self._freeze_children(module, name)
        try:
            graph = compile_graph(trace(module, name), live.layers_of(module, name), self.report)
        except Untraceable as reason:
            return self._leave(module, name, str(reason))
        if graph:
            module.forward = CheckedForward(module, graph, partial(self._withdraw, module, name))

    def _freeze_children(self, module: nn.Module, name: str) -> None:
        for key, child in module.named_children():
            self._freeze(child, f"{name}.{key}".lstrip("."))

    def _leave(self, module: nn.Module, name: str, reason: str) -> None:
        if name not in live.layers_of(module, name):
            self.report.left[name] = f"its own code runs as it is, since {reason}"
            self._freeze_children(module, name)
        elif obstacle := live.obstacle(module):
            self.report.left[name] = obstacle
        else:
            self.report.taken[name] = f"live, not frozen, since {reason}"

    def _withdraw(self, module: nn.Module, name: str) -> None:
        with _building():
            if vars(module).pop("forward", None):
                self.report.forget(name)
                self._leave(module, name, reason := "its graph gave another answer")
                warnings.warn(f"{name or 'the model'} is not fused, since {reason}", stacklevel=2)

    def forward(self, *arguments: Any, **keywords: Any) -> Any:
        return self.model(*arguments, **keywords)

    def train(self, mode: bool = True) -> Frozen:
        """It stays as it is, even within a model that trains."""
        return self

    def _apply(self, *arguments: Any, **keywords: Any) -> Frozen:
        with _building():
            super()._apply(*arguments, **keywords)._build()
        return self

    def __getattr__(self, name: str) -> Any:
        try:
            return super().__getattr__(name)
        except AttributeError:
            if name.startswith("_") or name == "model":
                raise
            return getattr(self.model, name)

    def __reduce_ex__(self, protocol: Any) -> tuple[Any, ...]:
        return Frozen, (self.model,)


def freeze(model: nn.Module) -> Frozen:
    """A snapshot of the model in eval mode, for any input size. The model is left alone.

    Batch norms are folded, activations and additions fused, and weights packed. A warning names any
    convolution that stays with PyTorch, and `explain` lists every layer. On a GPU nothing is
    folded or fused: the copy runs as `accelerate` would have it.
    """
    live.check_model(model)
    frozen = Frozen(model.model if isinstance(model, Frozen) else model)
    frozen.report.warn_of_convolutions(frozen.model)
    return frozen


def explain(model: nn.Module) -> Report:
    """Which layers of a result of `accelerate` or `freeze` run on nbdnn, and why not the others."""
    live.check_model(model)
    return model.report if isinstance(model, Frozen) else live.live_report(model)
