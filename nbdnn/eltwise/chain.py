"""Plans an epilogue: the chain of steps from a kernel's values to what it stores.

Scales, zero points, the bias and the post-ops are all links of one chain. The kinds of the links
are compiled. Their numbers and their operands' addresses come in a table, which starts with the
address of dst. An operand is one value, a value for each channel, or lies exactly as dst does; any
other is first copied to one of those forms.
"""

from __future__ import annotations

import math
import struct
from collections.abc import Container, Iterable, Mapping
from dataclasses import dataclass
from itertools import count
from typing import Literal, NamedTuple

import numpy as np

from nbdnn.eltwise.algorithms import Activation
from nbdnn.eltwise.post_ops import Binary, Eltwise, PostOp, Sum, operand_count
from nbdnn.layouts.dtypes import numpy_type
from nbdnn.layouts.memory_desc import MemoryDesc
from nbdnn.layouts.reorder_plan import reorder_steps
from nbdnn.runtime.lazy import lazy
from nbdnn.runtime.memory import Layout
from nbdnn.runtime.program import LITERAL, SHARED, Engine, Ref, Step
from nbdnn.simd.shape import Static

Varies = Literal["never", "by_channel", "by_element"]
OLD = "old"  # The name of dst as an operand.


class Link(NamedTuple):
    """`operands` are named. `dtype` reads the first as another type."""

    kind: str
    operands: tuple[str, ...] = ()
    numbers: tuple[float, ...] = ()
    dtype: str | None = None


class Operand(NamedTuple):
    slot: int  # in the table
    varies: Varies
    dtype: np.dtype


class Op(NamedTuple):
    kind: str
    operands: tuple[Operand, ...]
    numbers: tuple[int, ...]  # their slots


@dataclass(frozen=True)
class EpilogueSpec(Static):
    working: np.dtype
    dst: np.dtype
    ops: tuple[Op, ...] = ()

    @property
    def slots(self) -> int:
        return 1 + sum(len(op.operands) + len(op.numbers) for op in self.ops)

    @property
    def elementwise_operands(self) -> list[Operand]:
        return [each for op in self.ops for each in op.operands if each.varies == "by_element"]


def activation_link(activation: Activation) -> Link:
    return Link(activation.kind, (), (activation.alpha, activation.beta))


def post_op_links(post_ops: Iterable[PostOp]) -> list[Link]:
    links, used = [], 0
    for op in post_ops:
        names = tuple(f"operand{used + index}" for index in range(operand_count(op)))
        used += len(names)
        if isinstance(op, Eltwise):
            links.append(activation_link(Activation(op.algorithm, op.alpha, op.beta, False)))
        elif not isinstance(op, Sum):
            links.append(Link(op.op if isinstance(op, Binary) else "prelu", names))
        elif (op.scale, op.zero_point) == (1, 0):
            links.append(Link("add", (OLD,), (), op.dtype))
        else:
            links.append(Link("sum", (OLD,), (op.scale, op.zero_point), op.dtype))
    return links


def around(links: Iterable[Link], names: Container[str]) -> tuple[Link, ...]:
    """`links`, between the links of those scales, zero points and so on that are in `names`."""
    before = {
        "compensation": "compensate",
        "src_zero_point": "sub",
        "src_scale": "mul",
        "weights_scale": "mul",
        "bias": "add",
    }
    first, last = (
        [Link(kind, (name,)) for name, kind in kinds.items() if name in names]
        for kinds in (before, {"dst_scale": "div", "dst_zero_point": "add"})
    )
    return (*first, *links, *last)


def number_bits(value: float, working: np.dtype) -> int:
    """A link's number, as the word that takes it to a kernel."""
    if working.kind == "f" and value:  # Rounded to 0, a slope would turn infinity into NaN.
        value = math.copysign(max(abs(value), float(np.finfo(working).smallest_subnormal)), value)
    with np.errstate(over="ignore"):
        return struct.unpack("q", working.type(value).tobytes().ljust(8, b"\0"))[0]


@dataclass(frozen=True)
class Epilogue:
    """`tensors` has each operand, with dst's rank. Values by channel need `knows_channels`."""

    links: tuple[Link, ...]
    working: str
    dst: MemoryDesc
    tensors: Mapping[str, MemoryDesc]
    knows_channels: bool = True

    def _read_as(self, given: MemoryDesc) -> tuple[Varies, MemoryDesc]:
        moving = {axis for axis, n in enumerate(given.shape) if n > 1 and given.digits(axis)[0][1]}
        if not moving:
            return "never", given
        if moving == {1} and self.knows_channels:
            if given.digits(1) == [(1, 1)]:
                return "by_channel", given
            return "by_channel", MemoryDesc(given.shape[1:2], given.dtype, "a").along(
                1, len(given.shape)
            )
        return "by_element", given if given.places_like(self.dst) else self.dst.with_type(
            given.dtype
        )

    @lazy
    def spec(self) -> EpilogueSpec:
        ops, slots = [], count(1)
        for link in self.links:
            tensors = (self.tensors[name] for name in link.operands)
            operands = tuple(
                Operand(next(slots), self._read_as(t)[0], numpy_type(link.dtype or t.dtype))
                for t in tensors
            )
            ops.append(Op(link.kind, operands, tuple(next(slots) for _ in link.numbers)))
        return EpilogueSpec(numpy_type(self.working), self.dst.numpy_dtype, tuple(ops))

    def table(
        self, dst: Ref, refs: Mapping[str, Ref], shared: Layout, engine: Engine
    ) -> tuple[list[Ref], list[Step]]:
        """The table, and the steps that must come before. Each `Ref` is the start of a buffer."""
        table = [self.dst.first_element(dst)]
        steps: list[Step] = []
        for link in self.links:
            for name in link.operands:
                given, ref = self.tensors[name], refs[name]
                if (desc := self._read_as(given)[1]) is not given:
                    ref, source = (
                        Ref(SHARED, shared.reserve(desc.nbytes)),
                        given.broadcast_to(desc.shape),
                    )
                    steps += reorder_steps(source, desc, refs[name], ref, engine)
                table.append(desc.first_element(ref))
            table += [Ref(LITERAL, number_bits(value, self.spec.working)) for value in link.numbers]
        return table, steps
