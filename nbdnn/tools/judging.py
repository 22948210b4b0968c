"""Runs implementations on the same inputs, and holds their answers to the reference's."""

from __future__ import annotations

import functools
import math
from collections.abc import Mapping
from time import perf_counter
from typing import Any, NamedTuple

import numpy as np

from nbdnn.conv.desc import ConvDesc
from nbdnn.dispatch.offer import Request
from nbdnn.dispatch.primitive import PrimitiveDesc
from nbdnn.dispatch.registry import search
from nbdnn.layouts.dtypes import is_float
from nbdnn.layouts.memory_desc import MemoryDesc
from nbdnn.layouts.tensor import Tensor, as_tensor, reorder
from nbdnn.runtime.program import Engine
from nbdnn.tools.samples import random_argument
from nbdnn.tools.timing import Runner

# Relative L2 errors. Wide floats get ten times the promise, as post-ops can magnify an error, and
# narrow ones a last place.
_TOLERANCES = {"f64": 1e-12, "f32": 1e-4, "f16": 2**-10, "bf16": 2**-7}
_COARSE_TOLERANCE = 2**-5  # for floats of a byte, and floats rounded to integers


class Attempt(NamedTuple):
    run: Runner
    seconds: float  # of the run that gave the answer
    answer: list[np.ndarray]


class Judge:
    """Owns every tensor of a race. Implementations that want the same layout share a copy."""

    def __init__(self, request: Request, engine: Engine, inputs: Mapping[str, Any]) -> None:
        self._request = request
        self._given = {role: _copied(request, role, value) for role, value in inputs.items()}
        self._given |= {
            role: random_argument(request, role) for role in request.arguments if role not in inputs
        }
        request.check_values(self._given)
        self._tensors: dict[tuple[str, MemoryDesc], Tensor] = {}
        self.reference = _reference(request, engine)
        self._model = self._attempt(self.reference)

    def _attempt(self, pd: PrimitiveDesc) -> Attempt:
        tensors = {role: self._tensor(role, desc) for role, desc in pd.desc.arguments.items()}
        run = functools.partial(pd.create().run, *(each.buffer for each in tensors.values()))
        start = perf_counter()
        run()
        seconds = perf_counter() - start
        return Attempt(run, seconds, [np.array(tensors[role]) for role in pd.desc.outputs])

    def _tensor(self, role: str, desc: MemoryDesc) -> Tensor:
        given, tensor = self._given[role], self._tensors.get((role, desc))
        if role in self._request.outputs:
            # Noise, which a Sum post-op needs, and which shows up anything left unwritten.
            tensor = reorder(given, desc, out=tensor)
        elif tensor is None:
            tensor = given if given.desc == desc else reorder(given, desc)
        self._tensors[role, desc] = tensor
        return tensor

    def examine(self, pd: PrimitiveDesc) -> tuple[Runner, float, float]:
        """A runner, the seconds of one run, and the relative error of its answer."""
        run, seconds, answer = self._model if pd is self.reference else self._attempt(pd)
        return run, seconds, max(map(_relative_error, answer, self._model.answer))

    @property
    def tolerance(self) -> float:
        request = self._request
        types = {tensor.dtype for tensor in request.arguments.values()}
        results = {request.arguments[role].dtype for role in request.outputs}
        if isinstance(request, ConvDesc):
            if not is_float(request.arithmetic.epilogue):
                return 0
            results |= {request.arithmetic.epilogue}
            results |= {"bf16"} if request.attributes.fpmath != "strict" else set()
        elif not any(map(is_float, types)):
            return _COARSE_TOLERANCE
        return max(_TOLERANCES.get(name, _COARSE_TOLERANCE) for name in results)


def _reference(request: Request, engine: Engine) -> PrimitiveDesc:
    """For a kind that has no "reference", the compiled implementation of last resort."""
    if isinstance(request, ConvDesc) and request.algorithm == "winograd":
        request = request.replace(algorithm="auto")
    found = search(request, engine)
    return max(
        (found.best, *found.accepted),
        key=lambda pd: (pd.name == "reference", pd.offer.schedule is not None, pd.cycles),
    )


def _copied(request: Request, role: str, value: Any) -> Tensor:
    if role not in request.arguments:
        raise ValueError(f"inputs has the key {role!r}; expected any of {tuple(request.arguments)}")
    desc, given = request.arguments[role], as_tensor(value, f"inputs[{role!r}]")
    if given.shape != desc.shape:
        raise ValueError(f"inputs[{role!r}] has shape {given.shape}; expected {desc.shape}")
    return reorder(given, desc.with_layout(given.desc.tag) if desc.is_any else desc)


def _relative_error(found: np.ndarray, expected: np.ndarray) -> float:
    wide = MemoryDesc(found.shape, "f64", MemoryDesc(found.shape, "f64").tag)
    found, expected = (reorder(each, wide).buffer for each in (found, expected))
    finite = np.isfinite(expected)
    if not np.array_equal(found[~finite], expected[~finite], equal_nan=True):
        return math.inf
    difference = float(np.linalg.norm(found[finite] - expected[finite]))
    size = float(np.linalg.norm(expected[finite]))
    if difference == 0:
        return 0
    return difference / size if size and math.isfinite(difference) else math.inf
