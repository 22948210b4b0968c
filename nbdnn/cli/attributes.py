"""benchdnn's notation for attributes, such as `sum:0.5+relu` and `src:common:0.25+wei:per_oc`.

A mistake raises ValueError. What benchdnn has and nbdnn lacks raises UnimplementedError.
"""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from nbdnn.dispatch.registry import UnimplementedError
from nbdnn.eltwise.algorithms import ALGORITHMS
from nbdnn.eltwise.attributes import FPMATH_MODES
from nbdnn.eltwise.post_ops import BINARY_OPS, Binary, Eltwise, PostOp, Prelu, Sum

TYPES = ("f64", "f32", "bf16", "f16", "f8_e5m2", "f8_e4m3", "f4_e2m1", "f4_e3m0", "s32", "s8", "u8")
_LACKING_TYPES = ("s4", "u4", "e8m0")
_MASKS = {
    "common": 0,
    "host_scalar": 0,
    "per_oc": 2,
    "per_ocic": 3,
    "per_dim_01": 3,
    **{f"per_dim_{axis}": 1 << axis for axis in range(4)},
    "per_tensor": 31,  # Every axis, at any rank.
}
# The policies that mean one value per channel: for src and dst, and then for the weights.
_PER_CHANNEL = ("per_oc", "per_dim_1", "2"), ("per_oc", "per_dim_0", "per_dim_01", "1", "3")
_ROLES = {"src": "src", "src0": "src", "wei": "weights", "dst": "dst"}


class PostOperand(NamedTuple):
    dtype: str
    mask: int
    tag: str


class Quantity(NamedTuple):
    """A scale or zero point. Those per channel vary around `value`."""

    per_channel: bool
    value: float


def one_of(text: str, choices: Sequence[str]) -> str:
    """The choice that `text` spells, in either case."""
    for choice in choices:
        if choice.lower() == text.lower():
            return choice
    raise ValueError(f"got {text!r}; expected one of {', '.join(choices)}")


def parse_type(text: str) -> str:
    if text.lower() in _LACKING_TYPES:
        raise UnimplementedError(f"nbdnn has no type {text}")
    return one_of(text, TYPES)


def parse_fpmath(text: str) -> str:
    mode, _, for_integers = text.partition(":")
    if one_of(for_integers or "false", ("false", "0", "true", "1")) in ("true", "1"):
        raise UnimplementedError("nbdnn does not apply fpmath to integers")
    return one_of(mode, FPMATH_MODES)


def parse_post_ops(text: str) -> tuple[list[PostOp], list[PostOperand]]:
    chain: list[PostOp] = []
    operands: list[PostOperand] = []
    for name, *fields in _items(text):
        name = name.lower()
        if name == "sum":
            scale, zero_point, dtype = _filled(fields, "1", "0", "")
            chain.append(Sum(float(scale), int(zero_point), parse_type(dtype) if dtype else None))
        elif name == "prelu":
            chain.append(Prelu())
            operands.append(_operand(["f32", *fields]))
        elif name == "select":
            other, condition = _filled(fields, "", "per_tensor")
            chain.append(Binary(name))
            operands += _operand(other.split(".")), _operand(["s8", *condition.split(".")])
        elif name in BINARY_OPS:
            chain.append(Binary(name))
            operands.append(_operand(fields))
        elif re.fullmatch(r"dw(_k\d+s\d+p\d+)?", name):
            raise UnimplementedError("nbdnn has no fused depthwise post-op")
        else:
            chain += _eltwise(name, fields)
    return chain, operands


def parse_quantities(text: str) -> dict[str, Quantity]:
    """Scales or zero points, by role."""
    found = {}
    for argument, *fields in _items(text):
        if argument.startswith("attr_post_op_dw"):
            raise UnimplementedError("nbdnn has no fused depthwise post-op")
        role = _ROLES[one_of(argument, tuple(_ROLES))]
        policy, *rest = fields or [""]
        mask, value = _mask(policy), 1.0
        if rest and not rest[0][:1].isalpha():
            value = float(rest.pop(0).removesuffix("*"))  # Older files star run-time values.
        if rest not in ([], ["f32"], ["s32"]):
            raise UnimplementedError("scales are f32 and zero points s32, without groups")
        if mask and policy.lower() not in _PER_CHANNEL[role == "weights"]:
            raise UnimplementedError(f"{argument} takes one value or one per channel")
        found[role] = Quantity(mask != 0, value)
    return found


def _items(text: str) -> Iterator[list[str]]:
    # The plus of an exponent, as in 1e+3, joins nothing.
    return (item.split(":") for item in re.split(r"\+(?=[A-Za-z])", text) if item)


def _filled(fields: Sequence[str], *defaults: str) -> list[str]:
    if len(fields) > len(defaults):
        raise ValueError(f"got {':'.join(fields)!r}; expected at most {len(defaults)} fields")
    return [*fields, *defaults[len(fields) :]]


def _mask(text: str) -> int:
    return int(text) if text.isdecimal() else _MASKS[one_of(text, tuple(_MASKS))]


def _operand(fields: Sequence[str]) -> PostOperand:
    dtype, mask, tag = _filled(fields, "", "common", "any")
    return PostOperand(parse_type(dtype), _mask(mask), tag)


def _eltwise(name: str, fields: Sequence[str]) -> list[Eltwise]:
    algorithm = one_of(name.removesuffix("_dst"), (*ALGORITHMS, *BINARY_OPS, "sum", "prelu"))
    alpha, beta, scale = map(float, _filled(fields, "0", "0", "1"))
    try:
        activation = Eltwise(algorithm, alpha, beta)
    except ValueError as error:  # One list often serves all algorithms, and does not suit each.
        raise UnimplementedError(str(error)) from None
    return [activation] if scale == 1 else [activation, Eltwise("linear", scale)]
