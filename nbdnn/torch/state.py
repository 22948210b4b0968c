"""All that a module holds, beyond its Parameters: finding it, copying it, and putting it back."""

from __future__ import annotations

import copy
import random
import sys
from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from types import CellType, FunctionType, SimpleNamespace
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.utils import parametrize

from nbdnn.torch.live import give_own_class

_MUTABLE = dict, list, set, deque


def _members(value: Any) -> list[Any]:
    if isinstance(value, dict):
        return [*dict.keys(value), *dict.values(value)]
    if isinstance(value, (*_MUTABLE, tuple)):
        return [*value]
    # The standard library's objects, such as loggers, lead on to all the rest of a program.
    package = type(value).__module__.partition(".")[0]
    foreign = package in (*sys.stdlib_module_names, "nbdnn") and type(value) is not SimpleNamespace
    is_leaf = foreign or isinstance(value, Tensor | type) or not hasattr(value, "__dict__")
    return [] if is_leaf else [vars(value)]


def _held_by(root: nn.Module) -> list[Any]:
    found: dict[int, Any] = {}
    waiting: list[Any] = [root]
    while waiting:
        if id(value := waiting.pop()) not in found:
            found[id(value)] = value
            waiting += _members(value)
    return [*found.values()]


def _cells_holding(function: FunctionType, wanted: set[int]) -> Iterator[CellType]:
    for cell in function.__closure__ or ():
        with suppress(ValueError):  # It is empty.
            if id(cell.cell_contents) in wanted:
                yield cell


def copy_of(model: nn.Module) -> nn.Module:
    """A deep copy, in which closures over the model's parts refer to the copy's."""
    held = _held_by(model)
    # deepcopy refuses tensors with a history, such as the weights that weight_norm makes.
    memo: dict[int, Any] = {
        id(each): each.detach().clone()
        for each in held
        if isinstance(each, Tensor) and each.grad_fn
    }
    parts = {id(each) for each in held if isinstance(each, nn.Module | Tensor)}
    cells: list[tuple[CellType, CellType]] = []
    for function in (each for each in held if type(each) is FunctionType):
        if new := {id(cell): (cell, CellType()) for cell in _cells_holding(function, parts)}:
            cells += new.values()
            closure = (new.get(id(cell), (cell, cell))[1] for cell in function.__closure__ or ())
            code, names, defaults = function.__code__, function.__globals__, function.__defaults__
            memo[id(function)] = FunctionType(code, names, None, defaults, tuple(closure))
            memo[id(function)].__kwdefaults__ = function.__kwdefaults__
    with torch.no_grad():
        result = copy.deepcopy(model, memo)
        for old, cell in cells:
            cell.cell_contents = copy.deepcopy(old.cell_contents, memo)
    for module in filter(parametrize.is_parametrized, result.modules()):
        give_own_class(module, type(module).__bases__[0])
    return result


def random_state() -> tuple[Any, ...]:
    return torch.get_rng_state().tolist(), random.getstate(), str(np.random.get_state())


class Snapshot:
    """Of a module's containers and attributes, and the values of its buffers and arrays."""

    def __init__(self, root: nn.Module) -> None:
        held = _held_by(root)
        self._containers = [(each, _members(each)) for each in held if isinstance(each, _MUTABLE)]
        self._arrays = [(each, each.copy()) for each in held if isinstance(each, np.ndarray)]
        self._tensors = [
            (each, each._version, each if isinstance(each, nn.Parameter) else each.clone())
            for each in held
            if isinstance(each, Tensor) and not each.is_inference()
        ]

    def restore(self) -> bool:
        """Returns whether anything had changed."""
        changed = False
        for container, members in self._containers:
            if [*map(id, _members(container))] != [*map(id, members)]:
                changed, half = True, len(members) // 2
                container.clear()
                if isinstance(container, dict):
                    container.update(zip(members[:half], members[half:]))
                else:
                    (container.update if isinstance(container, set) else container.extend)(members)
        for array, values in self._arrays:
            if array.tobytes() != values.tobytes():
                changed, array[...] = True, values
        for tensor, version, kept in self._tensors:
            if tensor._version != version:
                changed, tensor.data = True, kept
        return changed
