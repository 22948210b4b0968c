"""Traces a module to a graph of functions, or refuses where a graph could differ from the code.

What a forward computes from weights alone is worked out while tracing. A graph that comes out of
here changes no tensor that anything else can see, so its nodes may be moved and merged.
"""

from __future__ import annotations

import inspect
import operator
import random
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partialmethod
from typing import Any

import numpy as np
import torch
from torch import fx, nn
from torch.nn.utils.prune import BasePruningMethod
from torch.nn.utils.spectral_norm import SpectralNorm
from torch.nn.utils.weight_norm import WeightNorm

_WEIGHT_HOOKS = WeightNorm, SpectralNorm, BasePruningMethod
# PyTorch's layers that are one call of a function, by their files.
_OPENED = ("conv", "pooling", "upsampling", "dropout", "activation", "container", "linear")
_AUGMENTED = ("iadd", "isub", "imul", "itruediv", "ipow")
_SEES_MEMORY = {"as_strided", "stride", "data_ptr", "is_contiguous", "storage_offset", "numpy"}
# Beginnings of the names of functions whose result is new memory.
_ALLOCATING = (
    *("conv", "linear", "matmul", "cat", "stack", "interpolate", "clone", "add", "sub", "mul"),
    *("batch_norm", "groupnorm", "layernorm", "instancenorm", "max_pool", "avg_pool", "relu"),
)


class Untraceable(Exception):
    """With the reason."""


def name_of(node: fx.Node) -> str:
    if node.op == "call_module":
        return type(node.meta["module"]).__name__.lower()
    return str(getattr(node.target, "__name__", node.target))


def mutates(node: fx.Node) -> bool:
    if node.op in ("placeholder", "get_attr", "output"):
        return False
    name, flag = name_of(node), node.kwargs.get("inplace") or node.kwargs.get("out") is not None
    suffixed = name.endswith("_") and not name.endswith("__") and name not in ("and_", "or_")
    return bool(
        suffixed or name in _AUGMENTED or flag or getattr(node.meta.get("module"), "inplace", False)
    )


def has_hooks(module: nn.Module) -> bool:
    before = (h for h in module._forward_pre_hooks.values() if not isinstance(h, _WEIGHT_HOOKS))
    return bool(module._forward_hooks or any(before) or "forward" in vars(module))


def input_names(module: nn.Module) -> list[str]:
    """The parameters that a graph takes. It holds the others to their defaults."""
    every = list(inspect.signature(module.forward).parameters.values())
    required = (p for p in every[1:] if p.default is p.empty and p.kind <= p.POSITIONAL_OR_KEYWORD)
    return [parameter.name for parameter in (*every[:1], *required)]


class _Proxy(fx.Proxy):
    def _in_place(self, function: Callable[..., Any], other: Any) -> fx.Proxy:
        return self.tracer.create_proxy("call_function", function, (self, other), {})

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        """`isinstance` asks this before it answers no, where a tensor would answer yes."""
        caller = sys._getframe(1)
        package = caller.f_globals.get("__name__", "").partition(".")[0]
        theirs = package not in ("torch", "nbdnn") or caller.f_code.co_name == "is_tensor"
        if theirs and "isinstance" in caller.f_code.co_names:
            self.tracer.asked_type = True  # type: ignore[attr-defined]
        return _Proxy


for _name in _AUGMENTED:  # torch.fx would take `x += y` for `x = x + y`.
    setattr(_Proxy, f"__{_name}__", partialmethod(_Proxy._in_place, getattr(operator, _name)))


class _Tracer(fx.Tracer):
    asked_type = False

    def __init__(self, name: str) -> None:
        super().__init__()
        self.prefix = self.owner = name

    def proxy(self, node: fx.Node) -> fx.Proxy:
        return _Proxy(node, self)

    def getattr(self, attr: str, attr_val: Any, parameter_proxy_cache: Any) -> Any:
        return attr_val

    def create_args_for_root(self, root_fn: Any, is_module: bool, concrete_args: Any = None) -> Any:
        inputs = [self.create_proxy("placeholder", n, (), {}) for n in input_names(self.root)]
        return self._run, [self.root, *inputs]

    def create_node(self, *arguments: Any, **keywords: Any) -> fx.Node:
        if torch.is_autocast_enabled("cpu"):
            raise Untraceable("it turns autocast on")
        node = super().create_node(*arguments, **keywords)
        node.meta["owner"] = self.owner
        return node

    def call_module(self, m: nn.Module, forward: Any, args: Any, kwargs: Any) -> Any:
        if has_hooks(m):
            raise Untraceable(f"{self.path_of_module(m)} has hooks")
        outer, self.owner = self.owner, f"{self.prefix}.{self.path_of_module(m)}".lstrip(".")
        try:
            return self._run(m, *args, **kwargs)
        finally:
            self.owner = outer

    def _run(self, module: Any, *args: Any, **kwargs: Any) -> Any:
        defined_in = next(c for c in type(module).__mro__ if "forward" in vars(c)).__module__
        file = defined_in.removeprefix("torch.nn.modules.")
        if file == "batchnorm" and module.running_mean is not None:
            statistics = module.running_mean, module.running_var, module.weight, module.bias
            (src,) = *args, *kwargs.values()
            return nn.functional.batch_norm(src, *statistics, eps=module.eps)
        opens = file in _OPENED and not isinstance(module, nn.MultiheadAttention)
        if opens or not defined_in.startswith("torch.") or module is self.root:
            return module.forward(*args, **kwargs)
        result = self.create_proxy("call_module", self.path_of_module(module), args, kwargs)
        result.node.meta["module"] = module
        return result


def _marks(values: dict[str, Any]) -> dict[str, Any]:
    """What changes if a value is replaced, grows or is written to."""
    return {
        name: (
            id(value),
            len(value) if isinstance(value, list | dict | set) else None,
            value._version if isinstance(value, torch.Tensor) else None,
        )
        for name, value in values.items()
        if not name.startswith("_tensor_constant")  # The tracer's own.
    }


def _random_states() -> tuple[Any, ...]:
    return torch.get_rng_state().tolist(), random.getstate(), str(np.random.get_state())


@contextmanager
def _without_side_effects(root: nn.Module) -> Iterator[None]:
    dicts = [each for module in root.modules() for each in (vars(module), module._buffers)]
    saved = [(each.copy(), _marks(each)) for each in dicts]
    lists = [(v, len(v)) for each in dicts for v in each.values() if isinstance(v, list)]
    before = _random_states()
    try:
        yield
        if any(_marks(each) != marks for each, (_, marks) in zip(dicts, saved)):
            raise Untraceable("its forward changes its own state")
        if _random_states() != before:
            raise Untraceable("it draws random numbers")
    except BaseException:
        for each, (values, _) in zip(dicts, saved):
            each.clear()
            each.update(values)
        for grown, length in lists:
            del grown[length:]
        raise


def _is_private(node: Any) -> bool:
    """Whether only its one user can see this value's memory."""
    if (
        not isinstance(node, fx.Node)
        or len(node.users) > 1
        or node.op in ("placeholder", "get_attr")
    ):
        return False
    return _is_private(node.args[0]) if mutates(node) else name_of(node).startswith(_ALLOCATING)


def _check(graph: fx.Graph) -> None:
    for node in graph.nodes:
        if mutates(node) and ("out" in node.kwargs or not _is_private(node.args[0])):
            raise Untraceable(f"{name_of(node)} changes a tensor that may be used elsewhere")
        if name_of(node) in _SEES_MEMORY:
            raise Untraceable(f"it calls {name_of(node)}, which depends on the memory format")


def trace(module: nn.Module, name: str) -> fx.Graph:
    """Each node's `meta["owner"]` names the module that made it, given that this one is `name`."""
    if has_hooks(module):
        raise Untraceable("it has hooks")
    for inner in module.modules():
        for hook in inner._forward_pre_hooks.values():
            if isinstance(hook, _WEIGHT_HOOKS):
                hook(inner, ())
    tracer = _Tracer(name)
    with _without_side_effects(module):
        try:
            graph = tracer.trace(module)
        except Untraceable:
            raise
        except Exception as error:  # A user's code can fail on a proxy in any way.
            raise Untraceable(f"it cannot be traced: {str(error).partition(chr(10))[0]}") from error
    if tracer.asked_type:
        raise Untraceable("it asks for the type of a tensor")
    for node in list(graph.nodes):
        if "dropout" in name_of(node) and node.kwargs.get("training") is False:
            node.replace_all_uses_with(node.args[0])
            graph.erase_node(node)
    _check(graph)
    return graph
