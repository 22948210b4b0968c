"""The quick path of every function and layer, for a call like one that has been checked before."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Mapping
from operator import itemgetter
from typing import Any, NamedTuple

import numpy as np

from nbdnn.api.call import Call
from nbdnn.api.operands import setting
from nbdnn.dispatch.cache import Memo
from nbdnn.layouts.tensor import Tensor
from nbdnn.runtime.memory import kept_scratch
from nbdnn.runtime.shortcut import Shortcut


class _Repeat(NamedTuple):
    allocate: Callable[[], Any]
    attempt: Callable[..., bool]
    # From the scratch, the result, the arrays given and the fixed ones, to the launcher's order.
    arrange: Callable[[Any], Any]
    fixed: tuple[Any, ...]
    call: Call
    shortcut: Shortcut  # which keeps alive what `attempt` refers to


def _descs(out: Any, given: Iterable[Any]) -> tuple[Any, ...]:
    """What the buffers of `Tensor`s do not show."""
    return out is not None and out.desc, *[each.desc for each in given]


class Repeats(Memo[_Repeat]):
    """A `key` must stand for all that a call depends on but the forms of the arrays `given`.

    Those are compared natively, and on any difference the caller takes its checked path. They and
    the result are all plain arrays, or all `Tensor`s.
    """

    def run(self, key: Hashable, out: Any, *given: Any) -> Any:
        """The result, or else None."""
        try:
            if type(first := given[0]) is Tensor:
                return self._run_tensors(self[key, _descs(out, given), setting()], out, given)
            found = self[key, first.shape, first.dtype, len(given), out is None, setting()]
        except (KeyError, AttributeError, TypeError):
            return None
        allocate, attempt, arrange, fixed, _, _ = found
        result = allocate() if out is None else out
        return result if attempt(*arrange((kept_scratch.buffer, result, *given, *fixed))) else None

    @staticmethod
    def _run_tensors(found: _Repeat, out: Any, given: tuple[Any, ...]) -> Any:
        result = found.allocate() if out is None else out
        buffers = [each.buffer for each in (result, *given)]
        ran = found.attempt(*found.arrange((kept_scratch.buffer, *buffers, *found.fixed)))
        return result if ran else None

    def learn(
        self,
        key: Hashable,
        call: Call,
        inputs: Mapping[str, Any],
        result: Any,
        fresh: bool,
        given: Mapping[str, Any],
    ) -> None:
        """From a call that has run. Its `inputs` that are not among those `given` stay fixed."""
        program, first = call.primitive.program, next(iter(given.values()))
        if not all(name in call.inputs and inputs[name] is given[name] for name in given):
            return
        fixed = {name: inputs[name] for name in call.inputs if name not in given}
        varying = {**given, "out": result}
        kinds = {type(each) for each in varying.values()}
        plain = all(type(each) is np.ndarray for each in fixed.values())
        plain &= all(each.is_plain for each in (call.result, *call.inputs.values()))
        if not (program and plain and kinds in ({np.ndarray}, {Tensor})) or call.may_overflow:
            return
        if kinds == {Tensor}:
            key = key, _descs(None if fresh else result, given.values()), setting()
            varying = {name: each.buffer for name, each in varying.items()}
            layouts = {each.desc for each in (result, *given.values())}
        else:
            key = key, first.shape, first.dtype, len(given), fresh, setting()
            layouts = {(each.strides, each.itemsize) for each in varying.values()}
        if key in self and self[key].call is call:
            return
        roles, written = [*call.inputs], call.primitive.output_position
        roles.insert(written, "out")
        examples = [(fixed | varying)[role] for role in roles]
        in_place = call.pd.desc.runs_in_place and len(layouts) == 1
        shortcut = Shortcut(program, examples, [*map(roles.index, given)], written, in_place)
        arrange = itemgetter(0, *map(["scratch", "out", *given, *fixed].index, roles))
        parts = call.result.allocate, shortcut.attempt, arrange, tuple(fixed.values())
        self.keep(key, _Repeat(*parts, call, shortcut))
