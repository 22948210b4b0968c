"""The request for an activation or its gradient, and the implementations that take it."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from nbdnn.dispatch.offer import Offer, Skip
from nbdnn.dispatch.unary import DIRECTIONS, UnaryDesc, check_concrete, resolved_like
from nbdnn.eltwise.algorithms import ALGORITHMS, Activation, parse_activation
from nbdnn.eltwise.attributes import Attributes, as_attributes
from nbdnn.eltwise.chain import Link, activation_link, around
from nbdnn.eltwise.mapping import Map, working_type
from nbdnn.eltwise.quantisers import (
    check_quantisers,
)
from nbdnn.layouts.checks import one_of
from nbdnn.layouts.dtypes import is_float, itemsize
from nbdnn.layouts.memory_desc import MemoryDesc
from nbdnn.runtime.memory import Layout
from nbdnn.runtime.program import Engine, Ref, Schedule

_FOR_WIDE_INTEGERS = ("relu", "linear", "clip", "clip_v2")


@dataclass(frozen=True, init=False, repr=False)
class EltwiseDesc(UnaryDesc):
    """dst = f(src), for the algorithms of `nbdnn.elementwise`. `dst` defaults to src's descriptor.

    Backward, `dst` describes diff_src, `diff_dst` defaults to it, and `src` describes the forward
    dst if the algorithm uses that. `attributes` may have scales and zero points of src and dst.
    """

    direction: str
    activation: Activation
    runs_in_place = True

    def __init__(
        self,
        direction: str,
        algorithm: str,
        src: MemoryDesc,
        dst: MemoryDesc | None = None,
        *,
        diff_dst: MemoryDesc | None = None,
        alpha: float | None = None,
        beta: float | None = None,
        attributes: Attributes | None = None,
    ) -> None:
        one_of(direction, "direction", DIRECTIONS)
        activation, attributes = parse_activation(algorithm, alpha, beta), as_attributes(attributes)
        check_concrete(src)
        dst = resolved_like(src, dst, "dst", src.shape)
        if direction == "forward":
            tensors = {"src": src, "dst": dst} | _quantisers(attributes, src.shape)
            _check_forward(activation, src.dtype, dst.dtype)
        else:
            tensors = {"dst" if activation.uses_dst else "src": src, "diff_src": dst}
            tensors["diff_dst"] = resolved_like(dst, diff_dst, "diff_dst", src.shape)
            _check_backward(activation, attributes)
        self._set_tensors("eltwise_" + direction, tensors)
        vars(self).update(direction=direction, activation=activation)

    def check_values(self, arrays: Mapping[str, np.ndarray]) -> None:
        check_quantisers(arrays, {role: tensor.dtype for role, tensor in self.tensors})

    def __repr__(self) -> str:
        algorithm, alpha, beta, _ = self.activation
        tensors = (
            f"{role}:{desc.dtype}:{desc.layout}".replace(" ", "") for role, desc in self.tensors
        )
        shape = "x".join(map(str, self.tensors[0][1].shape))
        return " ".join((self.kind, f"{algorithm}:{alpha:g}:{beta:g}", shape, *tensors))


def _quantisers(attributes: Attributes, shape: tuple[int, ...]) -> dict[str, MemoryDesc]:
    found = {}
    if attributes.post_ops:
        raise ValueError(f"attributes has the post-ops {attributes}; expected none for eltwise")
    for quantiser, mask in attributes.masks:
        if quantiser.role == "weights" or mask >> len(shape):
            raise ValueError(
                f"attributes has {quantiser} with mask {mask}; "
                f"expected src or dst, and a mask below {2 ** len(shape)}"
            )
        found[quantiser.name] = quantiser.desc(mask, shape)
    return found


def _check_forward(activation: Activation, src: str, dst: str) -> None:
    if is_float(dst):
        return
    advice = "or a float dtype for the result"
    if dst == "bool":
        raise TypeError(f"the result would be bool; expected src of a numeric type, {advice}")
    if itemsize(src) > 1 and not is_float(src) and activation.algorithm not in _FOR_WIDE_INTEGERS:
        raise TypeError(
            f"algorithm is {activation.algorithm!r}, with {src} to {dst}; expected one of "
            f"{_FOR_WIDE_INTEGERS} for integers wider than 8 bits, {advice}"
        )


def _check_backward(activation: Activation, attributes: Attributes) -> None:
    if activation.algorithm == "round":
        others = ", ".join(name for name in ALGORITHMS if name != "round")
        raise ValueError(f"algorithm is 'round', which has no gradient; expected one of {others}")
    if attributes != Attributes():
        raise ValueError(f"attributes is {attributes!r}; expected none for a gradient")


def map_of(desc: EltwiseDesc) -> Map:
    (_, src), (_, dst), *others = desc.tensors
    activation, tensors = desc.activation, dict(others)
    working = working_type(src.dtype, dst.dtype)
    if desc.direction == "backward":
        kind = activation.algorithm + ("_from_dst" if activation.uses_dst else "_from_src")
        links: tuple[Link, ...] = Link(kind, (), activation[1:3]), Link("mul", ("diff_dst",))
        if activation.algorithm == "pow" and not activation.beta:
            links = (Link("zeros"),)
        return Map(src, dst, links, working, tensors)
    if (
        activation.kind == "relu"
        and not tensors
        and src.dtype == dst.dtype
        and src.dtype[0] in "su"
    ):
        working = src.dtype  # Exact even in 64 bits.
    return Map(src, dst, around([activation_link(activation)], tensors), working, tensors)


def offer(by_table: bool, desc: EltwiseDesc, engine: Engine) -> Offer:
    mapping = map_of(desc)
    if by_table and (obstacle := mapping.obstacle_to_table(engine.target)):
        raise Skip(obstacle)

    def schedule() -> Schedule:
        shared = Layout()
        steps = mapping.steps(Ref(0), Ref(1), desc.refs, shared, engine, by_table)
        return Schedule(steps, shared.nbytes)

    return Offer(desc, mapping.cycles(engine.target, by_table), schedule=schedule)
