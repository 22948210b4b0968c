"""The request for an activation or its gradient, and the implementations that take it."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from nbdnn.dispatch.offer import Offer, Skip
from nbdnn.eltwise.algorithms import ALGORITHMS, Activation, parse_activation
from nbdnn.eltwise.attributes import Attributes
from nbdnn.eltwise.chain import Link, activation_link, around
from nbdnn.eltwise.mapping import Map, working_type
from nbdnn.eltwise.quantisers import (
    check_quantisers,
)
from nbdnn.layouts.dtypes import is_float, itemsize
from nbdnn.layouts.memory_desc import MemoryDesc
from nbdnn.runtime.lazy import lazy
from nbdnn.runtime.memory import Layout
from nbdnn.runtime.program import Engine, Ref, Schedule

_DIRECTIONS = ("forward", "backward")
_FOR_WIDE_INTEGERS = ("relu", "linear", "clip", "clip_v2")


@dataclass(frozen=True, init=False, repr=False)
class EltwiseDesc:
    """dst = f(src), for the algorithms of `nbdnn.elementwise`. `dst` defaults to src's descriptor.

    Backward, `dst` describes diff_src, `diff_dst` defaults to it, and `src` describes the forward
    dst if the algorithm uses that. `attributes` may have scales and zero points of src and dst.
    """

    direction: str
    activation: Activation
    tensors: tuple[tuple[str, MemoryDesc], ...]  # the input, the result, and then any others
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
        if not isinstance(direction, str) or direction not in _DIRECTIONS:
            raise ValueError(f"direction is {direction!r}; expected one of {_DIRECTIONS}")
        activation = parse_activation(algorithm, alpha, beta)
        if not isinstance(src, MemoryDesc) or src.is_any:
            raise TypeError(f"src is {src!r}; expected a MemoryDesc with a concrete layout")
        dst = _like(src, dst, "dst")
        if direction == "forward":
            tensors = {"src": src, "dst": dst} | _quantisers(attributes, src.shape)
        else:
            data = "dst" if activation.uses_dst else "src"
            tensors = {data: src, "diff_src": dst, "diff_dst": _like(dst, diff_dst, "diff_dst")}
        vars(self).update(
            direction=direction, activation=activation, tensors=tuple(tensors.items())
        )
        if direction == "forward":
            _check_forward(activation, src.dtype, dst.dtype)
        else:
            _check_backward(activation, tensors, attributes)

    @property
    def kind(self) -> str:
        return "eltwise_" + self.direction

    @lazy
    def arguments(self) -> dict[str, MemoryDesc]:
        return dict(self.tensors)

    @property
    def outputs(self) -> tuple[str, ...]:
        return (self.tensors[1][0],)

    def check_values(self, arrays: Mapping[str, np.ndarray]) -> None:
        check_quantisers(arrays, {role: tensor.dtype for role, tensor in self.tensors})

    def __repr__(self) -> str:
        algorithm, alpha, beta, _ = self.activation
        tensors = (
            f"{role}:{desc.dtype}:{desc.layout}".replace(" ", "") for role, desc in self.tensors
        )
        shape = "x".join(map(str, self.tensors[0][1].shape))
        return " ".join((self.kind, f"{algorithm}:{alpha:g}:{beta:g}", shape, *tensors))


def _like(model: MemoryDesc, desc: MemoryDesc | None, argument: str) -> MemoryDesc:
    if not isinstance(desc, MemoryDesc | None):
        raise TypeError(f"{argument} is a {type(desc).__name__}; expected a MemoryDesc")
    if desc and desc.shape != model.shape:
        raise ValueError(f"{argument} has shape {desc.shape}; expected that of src, {model.shape}")
    return desc if desc and not desc.is_any else (desc or model).with_layout(model.tag)


def _quantisers(attributes: Attributes | None, shape: tuple[int, ...]) -> dict[str, MemoryDesc]:
    if not isinstance(attributes, Attributes | None):
        raise TypeError(f"attributes is {attributes!r}; expected an nbdnn.Attributes")
    masks, found = attributes.masks if attributes else (), {}
    if attributes and attributes.post_ops:
        raise ValueError(f"attributes has the post-ops {attributes}; expected none for eltwise")
    for quantiser, mask in masks:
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


def _check_backward(
    activation: Activation, tensors: Mapping[str, MemoryDesc], attributes: Attributes | None
) -> None:
    if activation.algorithm == "round":
        others = ", ".join(name for name in ALGORITHMS if name != "round")
        raise ValueError(f"algorithm is 'round', which has no gradient; expected one of {others}")
    if attributes not in (None, Attributes()):
        raise ValueError(f"attributes is {attributes!r}; expected none for a gradient")
    if not is_float(dtype := tensors["diff_src"].dtype):
        raise TypeError(f"diff_src has type {dtype}; expected a float")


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
        refs, shared = {name: Ref(index) for index, name in enumerate(desc.arguments)}, Layout()
        return Schedule(
            mapping.steps(Ref(0), Ref(1), refs, shared, engine, by_table), shared.nbytes
        )

    return Offer(desc, mapping.cycles(engine.target, by_table), schedule=schedule)
