"""`freeze`: a copy of a model, whose largest parts that can be traced run as fused graphs."""

from __future__ import annotations

import copy
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from nbdnn.torch import live
from nbdnn.torch.fusion import compile_graph
from nbdnn.torch.report import Report
from nbdnn.torch.tensors import pytorchs_threads
from nbdnn.torch.tracing import Untraceable, input_names, trace


class _GraphForward:
    """A module's `forward`. Calls that the graph was not traced for go to the module's own code."""

    def __init__(
        self, module: nn.Module | None = None, graph: Callable[..., Any] | None = None
    ) -> None:
        self.module, self.graph = module, graph
        self.names = input_names(module) if module is not None else []

    def __reduce__(self) -> tuple[Any, ...]:
        return _GraphForward, ()  # Only a mark, which `Frozen` replaces.

    def __call__(self, *arguments: Any, **keywords: Any) -> Any:
        inputs: list[Any] = [*arguments, *map(keywords.get, self.names[len(arguments) :])]
        usual = (
            not torch.compiler.is_compiling()
            and len(arguments) + len(keywords) == len(self.names)
            and all(map(live.is_ordinary, inputs))
            and not (torch.is_grad_enabled() and any(each.requires_grad for each in inputs))
            and not torch.is_autocast_enabled("cpu")
        )
        if not (usual and self.graph):
            return type(self.module).forward(self.module, *arguments, **keywords)  # type: ignore[union-attr]
        with pytorchs_threads:
            return self.graph(*inputs)


def _freeze_parts(
    module: nn.Module, name: str, layers: dict[str, nn.Module], report: Report
) -> None:
    if isinstance(vars(module).get("forward"), _GraphForward):  # It has two parents.
        return
    if type(module).forward is not nn.Module.forward:
        try:
            graph = compile_graph(trace(module, name), module, layers, report)
        except Untraceable as reason:
            if name not in layers:
                report.left[name] = f"its own code runs as it is, since {reason}"
            elif obstacle := live.obstacle(module):
                report.left[name] = obstacle
            else:
                report.taken[name] = f"live, not frozen, since {reason}"
        else:
            if graph:
                module.forward = _GraphForward(module, graph)
            return
    for key, child in module.named_children() if name not in layers else ():
        _freeze_parts(child, f"{name}.{key}".lstrip("."), layers, report)


class Frozen(nn.Module):
    """What `freeze` returns. `model` is the copy, whose attributes it passes on."""

    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        # deepcopy refuses tensors with a history, such as the weights that weight_norm makes.
        computed = (value for module in model.modules() for value in vars(module).values())
        memo = {id(v): v.detach().clone() for v in computed if isinstance(v, Tensor) and v.grad_fn}
        self.model = copy.deepcopy(model, memo).eval()
        for parameter in self.parameters():
            parameter.grad, parameter.requires_grad = None, False
        self.training = False
        self.register_load_state_dict_post_hook(Frozen._build)
        self._build()

    def _build(self, *_: Any) -> None:
        for module in self.model.modules():
            if isinstance(vars(module).get("forward"), _GraphForward):
                del module.forward
        live.convert_layers(self.model)
        if live.is_on_gpu(self.model):  # Fused graphs pass NumPy arrays.
            self.report = live.live_report(self.model)
            return
        self.report = Report()
        with torch.no_grad(), torch.autocast("cpu", enabled=False):
            _freeze_parts(self.model, "", live.layers_of(self.model), self.report)

    def forward(self, *arguments: Any, **keywords: Any) -> Any:
        return self.model(*arguments, **keywords)

    def train(self, mode: bool = True) -> Frozen:
        """It stays as it is, even within a model that trains."""
        return self

    def _apply(self, *arguments: Any, **keywords: Any) -> Frozen:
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
