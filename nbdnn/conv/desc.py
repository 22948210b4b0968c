"""The request for a convolution: its tensors, window and attributes."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from nbdnn.conv.arithmetic import Arithmetic
from nbdnn.conv.geometry import check_bias, check_padding_mode, check_weights, make_problem
from nbdnn.conv.operands import described_operands
from nbdnn.conv.problem import Direction, Problem
from nbdnn.conv.strings import format_problem
from nbdnn.eltwise.attributes import Attributes, as_attributes, check_sums
from nbdnn.eltwise.quantisers import (
    ROLES,
    check_quantisers,
)
from nbdnn.layouts.checks import PerAxis, one_of, per_axis
from nbdnn.layouts.memory_desc import MemoryDesc
from nbdnn.layouts.tags import Tag
from nbdnn.runtime.lazy import lazy
from nbdnn.runtime.program import Ref

ALGORITHMS = ("auto", "direct", "winograd")
# For each direction: the keyword of each tensor at a run, in the order of a schedule's arrays.
_ROLES = {
    "forward": {"src": "src", "weights": "weights", "dst": "dst", "bias": "bias"},
    "backward_data": {"diff_dst": "dst", "weights": "weights", "diff_src": "src", "bias": "bias"},
    "backward_weights": {
        "src": "src",
        "diff_weights": "weights",
        "diff_dst": "dst",
        "diff_bias": "bias",
    },
}
_WRITTEN = ("dst", "diff_src", "diff_weights", "diff_bias")
_NO_ATTRIBUTES = Attributes()


@dataclass(frozen=True, init=False, repr=False)
class ConvDesc:
    """`weights` is (OC, IC, *kernel) or, for groups, (G, OC/G, IC/G, *kernel).

    `padding_r` defaults to `padding_l`. With `flip`, the kernel is read back to front.
    In a backward direction, `src`, `weights`, `dst` and `bias` describe their gradients where
    those are the arguments. Backward-data with a bias or post-ops is a deconvolution.
    `operands` describes those of the post-ops, which a primitive takes as `operand0` and so on.
    """

    direction: Direction
    problem: Problem
    src: MemoryDesc
    weights: MemoryDesc
    dst: MemoryDesc
    bias: MemoryDesc | None
    attributes: Attributes
    algorithm: str
    flip: bool
    operands: tuple[tuple[str, MemoryDesc], ...]  # the attributes' arguments
    arithmetic: Arithmetic  # A nested request keeps it, whatever its tensors are converted to.
    runs_in_place = False

    def __init__(
        self,
        direction: Direction,
        src: MemoryDesc,
        weights: MemoryDesc,
        dst: MemoryDesc,
        bias: MemoryDesc | None = None,
        *,
        stride: PerAxis = 1,
        dilation: PerAxis = 1,
        padding_l: PerAxis = 0,
        padding_r: PerAxis | None = None,
        padding_mode: str = "zeros",
        attributes: Attributes | None = None,
        operands: Sequence[MemoryDesc] = (),
        algorithm: str = "auto",
        flip: bool = False,
    ) -> None:
        one_of(direction, "direction", _ROLES)
        one_of(algorithm, "algorithm", ALGORITHMS)
        check_padding_mode(padding_mode)
        attributes = as_attributes(attributes)
        for role, tensor in {"src": src, "weights": weights, "dst": dst, "bias": bias}.items():
            if not isinstance(tensor, MemoryDesc) and (role, tensor is None) != ("bias", True):
                raise TypeError(f"{role} is a {type(tensor).__name__}; expected a MemoryDesc")
        rank = len(src.shape) - 2
        if not 1 <= rank <= 3 or len(weights.shape) - rank not in (2, 3):
            raise ValueError(
                f"src has shape {src.shape} and weights {weights.shape}; expected (N, IC, *spatial)"
                " with 1 to 3 spatial axes, and (OC, IC, *kernel) or (G, OC/G, IC/G, *kernel)"
            )
        groups, oc, *rest = (1, *weights.shape)[-rank - 3 :]
        weights_shape = (groups * oc, *rest)
        check_weights(weights_shape, groups)
        left = per_axis(padding_l, rank, "padding_l", 0)
        right = left if padding_r is None else per_axis(padding_r, rank, "padding_r", -(2**31))
        problem = make_problem(
            src.shape,
            weights_shape,
            groups,
            per_axis(stride, rank, "stride", 1),
            per_axis(dilation, rank, "dilation", 1),
            list(zip(left, right)),
            padding_mode,
        )
        if dst.shape != problem.dst_shape:
            raise ValueError(f"dst has shape {dst.shape}; expected {problem.dst_shape}")
        if bias:
            check_bias(bias.shape, problem.ic if direction == "backward_data" else problem.oc)
        read, written = (dst, src) if direction == "backward_data" else (src, dst)
        tensors = {"src": read, "weights": weights, "dst": written}
        check_sums(attributes, written.dtype)
        named = tuple(described_operands(attributes, operands, tensors).items())
        checked = ConvDesc.unchecked(
            direction, problem, src, weights, dst, bias, attributes, algorithm, bool(flip), named
        )
        vars(self).update(vars(checked))

    @classmethod
    def unchecked(
        cls,
        direction: Direction,
        problem: Problem,
        src: MemoryDesc,
        weights: MemoryDesc,
        dst: MemoryDesc,
        bias: MemoryDesc | None = None,
        attributes: Attributes | None = None,
        algorithm: str = "auto",
        flip: bool = False,
        operands: tuple[tuple[str, MemoryDesc], ...] = (),
        arithmetic: Arithmetic | None = None,
    ) -> ConvDesc:
        """From parts that are known to fit. This `problem` may have negative padding."""
        desc = object.__new__(cls)
        attributes = attributes or _NO_ATTRIBUTES
        parts = direction, problem, src, weights, dst, bias, attributes, algorithm, flip, operands
        vars(desc).update(zip(cls.__annotations__, parts))
        vars(desc)["arithmetic"] = arithmetic or desc._arithmetic()
        return desc

    def _arithmetic(self) -> Arithmetic:
        first, second, third = (tensor.dtype for tensor in [*self.arguments.values()][:3])
        if self.direction == "backward_weights":
            return Arithmetic.of((first, third), second, None, self.attributes, {})
        terms, others = self.problem.gemm(self.direction).k, dict([*self.arguments.items()][3:])
        return Arithmetic.of((first, second), third, terms, self.attributes, others)

    def with_arguments(self, tensors: Mapping[str, MemoryDesc]) -> ConvDesc:
        """The same request with some of its main tensors, named as at a run, changed."""
        return self.replace(
            **{_ROLES[self.direction][role]: each for role, each in tensors.items()}
        )

    def replace(self, **changes: Any) -> ConvDesc:
        """The same request with some parts changed, unchecked."""
        parts = {name: vars(self)[name] for name in ConvDesc.__annotations__}
        return ConvDesc.unchecked(**parts | changes)

    def resolve(
        self,
        src: str | Tag = "axb",
        weights: str | Tag = "abx",
        dst: str | Tag = "axb",
        bias: str | Tag = "a",
    ) -> ConvDesc:
        """The same request with these layouts wherever it says `any`."""
        layouts = {"src": src, "weights": weights, "dst": dst, "bias": bias}
        open_roles = (role for role in layouts if vars(self)[role] and vars(self)[role].is_any)
        return self.replace(
            **{r: vars(self)[r].with_layout(layouts[r]) for r in open_roles}
        ).resolve_operands()

    def resolve_operands(self) -> ConvDesc:
        """Give each open operand the layout of the result, or a plain one if it broadcasts."""
        if not any(operand.is_any for _, operand in self.operands):
            return self
        result = self.arguments[self.outputs[0]]
        operands = (
            (
                name,
                each.with_layout(result.tag if each.shape == result.shape else "axb")
                if each.is_any
                else each,
            )
            for name, each in self.operands
        )
        return self.replace(operands=tuple(operands))

    @property
    def kind(self) -> str:
        """Padding modes have lists of their own, so that nothing unaware of them pads with 0."""
        return "padded_" * (self.problem.padding_mode != "zeros") + "convolution_" + self.direction

    @lazy
    def arguments(self) -> dict[str, MemoryDesc]:
        tensors = {role: vars(self)[side] for role, side in _ROLES[self.direction].items()}
        return {role: desc for role, desc in tensors.items() if desc} | dict(self.operands)

    @lazy
    def refs(self) -> dict[str, Ref]:
        """Where a schedule finds each argument."""
        return {name: Ref(index) for index, name in enumerate(self.arguments)}

    def check_values(self, arrays: Mapping[str, Any]) -> None:
        types = dict(zip(ROLES, (tensor.dtype for tensor in self.arguments.values())))
        check_quantisers(arrays, types)

    @property
    def outputs(self) -> tuple[str, ...]:
        return tuple(role for role in self.arguments if role in _WRITTEN)

    @property
    def has_group_axis(self) -> bool:
        return len(self.weights.shape) > len(self.src.shape)

    def __repr__(self) -> str:
        tensors = (f"{role}:{desc.dtype}:{desc.layout}" for role, desc in self.arguments.items())
        mode = self.problem.padding_mode
        extras = mode * (mode != "zeros"), str(self.attributes), "flip" * self.flip
        words = self.kind, format_problem(self.problem), *tensors, *extras
        return " ".join(word.replace(" ", "") for word in words if word)
