"""Traces a module to a graph of functions, or refuses where a graph could differ from the code.

What a forward computes from weights alone is worked out while tracing. A graph that comes out of
here changes no tensor that anything else can see, so its nodes may be moved and merged.
torch.fx's own tracer would patch every module of the process, under the feet of other threads.
"""

from __future__ import annotations

import inspect
import operator
import sys
from collections import OrderedDict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import is_dataclass
from functools import partial, partialmethod
from itertools import count
from typing import Any, NoReturn, cast

import torch
from torch import Tensor, fx, nn
from torch.nn.utils.prune import BasePruningMethod
from torch.nn.utils.spectral_norm import SpectralNorm
from torch.nn.utils.weight_norm import WeightNorm
from torch.utils._pytree import tree_leaves

from nbdnn.torch.aliasing import AUGMENTED, hazard, name_of
from nbdnn.torch.state import Snapshot, random_state

_WEIGHT_HOOKS = WeightNorm, SpectralNorm, BasePruningMethod
# PyTorch's layers that are one call of a function, by their files.
_OPENED = ("conv", "pooling", "upsampling", "dropout", "activation", "container", "linear")


class Untraceable(Exception):
    """With the reason."""


def input_names(module: nn.Module) -> list[str]:
    """The parameters that a graph takes. It holds the others to their defaults."""
    every = list(inspect.signature(type(module).forward).parameters.values())[1:]
    required = (p for p in every[1:] if p.default is p.empty and p.kind <= p.POSITIONAL_OR_KEYWORD)
    return [parameter.name for parameter in (*every[:1], *required)]


class _Proxy(fx.Proxy):
    """Notes the questions that Python would let it answer otherwise than its value would."""

    tracer: Any

    def _in_place(self, function: Callable[..., Any], other: Any) -> fx.Proxy:
        return self.tracer.create_proxy("call_function", function, (self, other), {})

    def _doubt(self, reason: str, hint: str = "") -> None:
        caller = sys._getframe(2)
        package = caller.f_globals.get("__name__", "").partition(".")[0]
        theirs = package not in ("torch", "nbdnn") or caller.f_code.co_name == "is_tensor"
        if theirs and (not hint or hint in caller.f_code.co_names):
            self.tracer.doubt = reason

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        """`isinstance` asks this before it answers no, where a tensor would answer yes."""
        self._doubt("it asks for the type of a tensor", "isinstance")
        return type(self)

    def __hash__(self) -> int:
        self._doubt("it looks up a size or a type")
        return id(self)

    def __repr__(self) -> str:
        self._doubt("it makes text of a size or a type")
        return "Proxy"

    def __getattr__(self, name: str) -> Any:
        getattr(Tensor, name)
        return _Attribute(self, name)

    def __setattr__(self, name: str, value: Any) -> None:
        if name not in ("tracer", "node", "_node", "root", "attr"):
            self.tracer.refuse(f"it sets a tensor's {name}")
        super().__setattr__(name, value)


class _Attribute(fx.proxy.Attribute, _Proxy):
    pass


for _name in AUGMENTED:  # torch.fx would take `x += y` for `x = x + y`.
    setattr(_Proxy, f"__{_name}__", partialmethod(_Proxy._in_place, getattr(operator, _name)))


class _Tracer(fx.proxy.GraphAppendingTracer):
    """The graph's `owning_module` holds the tensors and layers that its nodes name."""

    doubt = ""  # It outlasts an exception that the forward catches.

    def __init__(self, name: str) -> None:
        self.constants = cast(fx.GraphModule, nn.Module())
        self.owner, self._numbers = name, count()
        super().__init__(fx.Graph(self.constants))

    def refuse(self, reason: str) -> NoReturn:
        self.doubt = reason
        raise Untraceable(reason)

    def proxy(self, node: fx.Node) -> fx.Proxy:
        return _Proxy(node, self)

    def to_bool(self, obj: fx.Proxy) -> bool:
        self.refuse("it branches on a tensor's shape or values")

    def _kept(self, value: Any) -> str:
        setattr(self.constants, name := f"constant{next(self._numbers)}", value)
        return name

    def create_arg(self, a: Any) -> Any:
        if isinstance(a, Tensor):
            return self.create_node("get_attr", self._kept(a), (), {})
        if type(a) is OrderedDict:
            return self.create_node("call_function", OrderedDict, (self.create_arg({**a}),), {})
        is_derived = isinstance(a, dict | list) and type(a) not in (dict, list)
        if is_derived or (is_dataclass(type(a)) and hasattr(a, "__post_init__")):
            self.refuse(f"it passes on a {type(a).__name__}, which has code of its own")
        return super().create_arg(a)

    def create_node(self, *arguments: Any, **keywords: Any) -> fx.Node:
        if torch.is_autocast_enabled("cpu"):
            self.refuse("it turns autocast on")
        node = super().create_node(*arguments, **keywords)
        node.meta["owner"] = self.owner
        return node

    def call(self, name: str, module: nn.Module, /, *args: Any, **kwargs: Any) -> Any:
        """Stands in for a module's forward."""
        if not any(isinstance(each, _Proxy) for each in tree_leaves((args, kwargs))):
            return type(module).forward(module, *args, **kwargs)
        outer, self.owner = self.owner, name
        try:
            return self._record(module, *args, **kwargs)
        finally:
            self.owner = outer

    def _record(self, module: Any, /, *args: Any, **kwargs: Any) -> Any:
        defined_in = next(c for c in type(module).__mro__ if "forward" in vars(c)).__module__
        file = defined_in.removeprefix("torch.nn.modules.")
        if file == "batchnorm" and module.running_mean is not None:
            statistics = module.running_mean, module.running_var, module.weight, module.bias
            (src,) = *args, *kwargs.values()
            result: Any = nn.functional.batch_norm(src, *statistics, eps=module.eps)
            result.node.meta["layer_type"] = type(module)
            return result
        opens = file in _OPENED and not isinstance(module, nn.MultiheadAttention)
        if opens or not defined_in.startswith("torch."):
            return type(module).forward(module, *args, **kwargs)
        result = self.create_proxy("call_module", self._kept(module), args, kwargs)
        result.node.meta["module"] = module
        return result


def _check_modules(root: nn.Module) -> None:
    everywhere = (
        nn.modules.module._global_forward_hooks,
        nn.modules.module._global_forward_pre_hooks,
    )
    for name, module in root.named_modules():
        if isinstance(module, torch.jit.ScriptModule):
            raise Untraceable(f"{name or 'it'} is TorchScript")
        before = (h for h in module._forward_pre_hooks.values() if not isinstance(h, _WEIGHT_HOOKS))
        replaced = "forward" in vars(module) and not hasattr(module.forward, "graph")
        if module._forward_hooks or any(before) or any(everywhere) or replaced:
            raise Untraceable(f"{name or 'it'} has hooks")


@contextmanager
def _intercepted(root: nn.Module, name: str, tracer: _Tracer) -> Iterator[None]:
    modules = dict(root.named_modules(prefix=name))
    for module in modules.values():
        for hook in module._forward_pre_hooks.values():  # Once, since they only make weights.
            hook(module, ())
    untouched = [(vars(module), vars(module).copy()) for module in modules.values()]
    for path, module in modules.items():
        vars(module).update(forward=partial(tracer.call, path, module), _forward_pre_hooks={})
    try:
        yield
    finally:
        for attributes, before in untouched:
            del attributes["forward"]
            attributes.update(before)


def trace(module: nn.Module, name: str) -> fx.Graph:
    """Each node's `meta["owner"]` names the module that made it, given that this one is `name`."""
    _check_modules(module)
    tracer = _Tracer(name)
    with _intercepted(module, name, tracer):
        snapshot, draws = Snapshot(module), random_state()
        try:
            inputs = [tracer.create_proxy("placeholder", n, (), {}) for n in input_names(module)]
            result = type(module).forward(module, *inputs)
            tracer.create_node("output", "output", (tracer.create_arg(result),), {})
        except Exception as error:  # A user's code can fail on a proxy in any way.
            tracer.doubt = tracer.doubt or f"it cannot be traced: {error}".partition("\n")[0]
        if snapshot.restore():
            raise Untraceable("its forward changes its own state")
    if random_state() != draws:
        raise Untraceable("it draws random numbers")
    graph = tracer.graph
    for node in list(graph.nodes):
        if "dropout" in name_of(node) and node.kwargs.get("training") is False:
            node.replace_all_uses_with(node.args[0])
            graph.erase_node(node)
    if reason := tracer.doubt or hazard(graph):
        raise Untraceable(reason)
    return graph
