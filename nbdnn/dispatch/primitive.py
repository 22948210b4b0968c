"""An accepted request, and the runnable primitive that it creates."""

from __future__ import annotations

import os
import sys
import time
from collections.abc import Callable
from typing import Any

import numpy as np

from nbdnn.dispatch.cache import BoundedCache, forgettable
from nbdnn.dispatch.offer import Offer
from nbdnn.layouts.memory_desc import MemoryDesc
from nbdnn.layouts.tensor import Tensor, as_tensor, as_writable_tensor, clashes, snapshot
from nbdnn.runtime.lazy import lazy
from nbdnn.runtime.program import Engine, Program, Schedule

VERBOSE = os.environ.get("NBDNN_VERBOSE", "0") not in ("", "0")
# The Python objects around a primitive's plan, roughly.
_PRIMITIVE_BYTES = 16 << 10


class PrimitiveDesc:
    """One implementation's way to run a request. `pd.src` and the like are the resolved layouts."""

    def __init__(self, name: str, offer: Offer, engine: Engine) -> None:
        self.name, self.offer, self.engine = name, offer, engine
        self.desc, self.cycles = offer.desc, offer.cycles

    def __getattr__(self, role: str) -> MemoryDesc:
        if "desc" in vars(self) and role in self.desc.arguments:
            return self.desc.arguments[role]
        raise AttributeError(f"PrimitiveDesc has no attribute or tensor {role!r}")

    def __repr__(self) -> str:
        return f"<PrimitiveDesc {self.full_name} on {self.engine.target.name}: {self.desc}>"

    @property
    def full_name(self) -> str:
        """The name, followed by those of any nested implementations."""
        nested = dict.fromkeys(inner.full_name for inner in self.offer.nested)
        return f"{self.name}({','.join(nested)})" if nested else self.name

    @lazy
    def schedule(self) -> Schedule:
        return self.offer.schedule() if self.offer.schedule else Schedule()

    @property
    def scratch_bytes(self) -> int:
        """The working memory that a run takes, which nbdnn provides."""
        return self.schedule.scratch_bytes

    def create(self) -> Primitive:
        """The primitive, with its kernels compiled or loaded."""
        key = self.full_name, self.offer.run, self.desc, self.engine, self.cycles
        return primitive_cache.get(key, lambda: Primitive(self))


class Primitive:
    """Call it with each tensor by keyword. Any number of threads may do so at once."""

    def __init__(self, pd: PrimitiveDesc) -> None:
        self.pd = pd
        self.nbytes = _PRIMITIVE_BYTES
        self.output_position = [*pd.desc.arguments].index(pd.desc.outputs[0])
        # `run` takes the buffers of the arguments, in order, and checks nothing.
        self.run: Callable[..., None] = self._run_function
        self.program: Program | None = None  # if `run` does nothing else
        if pd.offer.schedule:
            self.program = Program(pd.schedule, pd.engine.target)
            self.run = self.program.run
            self.nbytes += 8 * self.program.words.nbytes
        if VERBOSE:
            self.run, self.program = _logged(self.run, pd), None

    def _run_function(self, *buffers: np.ndarray) -> None:
        assert self.pd.offer.run
        arguments = zip(self.pd.desc.arguments.items(), buffers)
        self.pd.offer.run(**{role: Tensor.trusted(desc, data) for (role, desc), data in arguments})

    def __call__(self, **given: Any) -> None:
        desc = self.pd.desc
        if given.keys() != desc.arguments.keys():
            raise TypeError(f"the tensors given are {list(given)}; expected {list(desc.arguments)}")
        tensors = {}
        for role, expected in desc.arguments.items():
            adopt = as_writable_tensor if role in desc.outputs else as_tensor
            tensors[role] = tensor = adopt(given[role], role)
            if tensor.desc != expected:
                raise ValueError(
                    f"{role} is {tensor.desc}; expected {expected}, as nbdnn.reorder gives"
                )
        desc.check_values(tensors)
        written = [tensors[output] for output in desc.outputs]
        for role, tensor in tensors.items():
            if role not in desc.outputs and any(
                clashes(tensor, w, desc.runs_in_place) for w in written
            ):
                tensors[role] = snapshot(tensor)
        self.run(*(tensor.buffer for tensor in tensors.values()))


def _logged(run: Callable[..., None], pd: PrimitiveDesc) -> Callable[..., None]:
    heading = f"nbdnn: {pd.desc} | {pd.full_name} on {pd.engine.target.name}"

    def run_and_log(*buffers: np.ndarray) -> None:
        start = time.perf_counter()
        run(*buffers)
        sys.stderr.write(f"{heading} | {(time.perf_counter() - start) * 1e3:.4f} ms\n")

    return run_and_log


primitive_cache: BoundedCache[Primitive] = forgettable(
    BoundedCache(entries=1024, nbytes=28 << 20, size_of=lambda primitive: primitive.nbytes)
)
