"""A graph in the place of a module's forward, once it has been seen to give the same answer.

No tracer can notice `x.dtype is torch.float32` or `type(x) == Tensor`. So the first call with each
set of types and ranks also runs the module's own code, on PyTorch's kernels.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import is_dataclass
from typing import Any

import torch
from torch import Tensor, nn

from nbdnn.runtime.program import current_engine
from nbdnn.torch import live
from nbdnn.torch.state import random_state
from nbdnn.torch.tensors import pytorchs_threads
from nbdnn.torch.tracing import input_names

# Far above rounding, even through a deep network, and below what another branch would give.
_TOLERANCES = {torch.float32: 1e-3, torch.float64: 1e-3}
_LOOSEST = 0.1
MARK = "nbdnn's graph"  # What a copy or a pickle has in its place, until `Frozen` builds another.


def _agree(found: Any, expected: Any) -> bool:
    if isinstance(found, Tensor) and isinstance(expected, Tensor):
        if (found.shape, found.dtype) != (expected.shape, expected.dtype):
            return False
        ours, theirs = ((each.to_dense() * 1.0).nan_to_num(0, 0, 0) for each in (found, expected))
        return not (ours - theirs).norm() > _TOLERANCES.get(found.dtype, _LOOSEST) * theirs.norm()
    if isinstance(found, Mapping) and isinstance(expected, Mapping):
        return _agree([*found.items()], [*expected.items()])
    if isinstance(found, tuple | list) and isinstance(expected, tuple | list):
        return len(found) == len(expected) and all(map(_agree, found, expected))
    if isinstance(expected, float) or is_dataclass(expected):
        return type(found) is type(expected)
    return bool(found == expected)


class CheckedForward:
    """Calls that the graph was not traced for go to the module's own code."""

    def __init__(
        self, module: nn.Module, graph: Callable[..., Any], withdraw: Callable[[], None]
    ) -> None:
        self.module, self.graph, self._withdraw = module, graph, withdraw
        self._names, self._checked = input_names(module), set[tuple[Any, ...]]()

    def __reduce__(self) -> tuple[Any, ...]:
        return str, (MARK,)

    def _own_code(self, *arguments: Any, **keywords: Any) -> Any:
        return type(self.module).forward(self.module, *arguments, **keywords)

    def __call__(self, *arguments: Any, **keywords: Any) -> Any:
        inputs: list[Any] = [*arguments, *map(keywords.get, self._names[len(arguments) :])]
        usual = (
            not torch.compiler.is_compiling()
            and len(arguments) + len(keywords) == len(self._names)
            and all(map(live.is_plain, inputs))
            and not (torch.is_grad_enabled() and any(each.requires_grad for each in inputs))
            and not torch.is_autocast_enabled("cpu")
        )
        if not usual:
            return self._own_code(*arguments, **keywords)
        if (kinds := tuple((each.dtype, each.ndim) for each in inputs)) not in self._checked:
            return self._check(kinds, inputs)
        with pytorchs_threads:
            return self.graph(*inputs)

    def _check(self, kinds: tuple[Any, ...], inputs: list[Any]) -> Any:
        current_engine()  # Stages would take a wrong setting for a refusal of their input.
        draws, found = random_state(), list[Any]()
        # If the input is at fault, the module's own code says so.
        with suppress(RuntimeError), pytorchs_threads:
            found.append(self.graph(*inputs))
        if found and random_state() != draws:
            self._checked.add(kinds)
            return found[0]
        with live.left_to_pytorch():
            expected = self._own_code(*inputs)
        if _agree(found, [expected]):
            self._checked.add(kinds)
            return found[0]
        self._withdraw()
        return expected
