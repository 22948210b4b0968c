"""A call with one result, planned from the forms of its arrays and then run on them."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np

from nbdnn.api.operands import Binding, Operand, Result
from nbdnn.dispatch.offer import Request
from nbdnn.dispatch.primitive import Primitive
from nbdnn.dispatch.registry import search
from nbdnn.layouts.tensor import Tensor, check_writable, clashes, snapshot
from nbdnn.runtime.lazy import lazy
from nbdnn.runtime.program import Engine

Inputs = Mapping[str, Operand]


class Call:
    """All checks and choices for one combination of forms. A subclass makes the request."""

    may_overflow = False  # whether each run must first look at the data

    def __init__(
        self, request: Request, engine: Engine, inputs: dict[str, Binding], result: Result
    ) -> None:
        self.inputs, self.result, self.search = inputs, result, search(request, engine)
        self.pd = self.search.best

    @lazy
    def primitive(self) -> Primitive:
        return self.pd.create()

    def check_values(self, inputs: Inputs, out: Operand | None) -> None:
        """Raise for what the forms alone do not show."""

    def run(self, inputs: Inputs, out: Operand | None) -> Operand:
        return self.compute(inputs, self.prepare(inputs, out), out is None)

    def prepare(self, inputs: Inputs, out: Operand | None) -> Operand:
        """The result, still unwritten, after the last of the checks."""
        if out is not None:
            check_writable(out.buffer if isinstance(out, Tensor) else out, "out")
        result = self.result.allocate() if out is None else out
        self.check_values(inputs, out)
        return result

    def compute(self, inputs: Inputs, result: Operand, fresh: bool) -> Operand:
        """A `fresh` result overlaps no input."""
        dst, position = self.result.buffer(result), self.primitive.output_position
        buffers = [binding.buffer(inputs[name]) for name, binding in self.inputs.items()]
        buffers.insert(position, dst)
        if not fresh:
            for index, desc in enumerate(self.pd.desc.arguments.values()):
                if index != position and np.may_share_memory(buffers[index], dst):
                    buffers[index] = self._apart(Tensor.trusted(desc, buffers[index]), dst).buffer
        self.primitive.run(*buffers)
        if not self.result.in_place:
            np.asarray(result)[...] = Tensor.trusted(self.result.desc, dst)
        return result

    def _apart(self, read: Tensor, dst: np.ndarray) -> Tensor:
        written = Tensor.trusted(self.result.desc, dst)
        return snapshot(read) if clashes(read, written, self.pd.desc.runs_in_place) else read
