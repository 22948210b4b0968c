"""What a primitive is asked to do beside its own arithmetic, and the checks of that."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from math import prod
from typing import Any

import numpy as np

from nbdnn.eltwise.post_ops import Binary, Eltwise, PostOp, Sum, operand_count
from nbdnn.layouts.dtypes import is_float, itemsize, numpy_type
from nbdnn.layouts.memory_desc import MemoryDesc
from nbdnn.layouts.tags import Tag

MAX_POST_OPS = 32
FPMATH_MODES = ("strict", "tf32", "bf16", "f16", "any")
ROLES = ("src", "weights", "dst")
# The suffix of each keyword's arguments, and the type of their values.
QUANTISERS = {"scales": ("_scale", "f32"), "zero_points": ("_zero_point", "s32")}


def by_role(given: Any, argument: str, roles: Sequence[str] = ROLES) -> list[tuple[str, Any]]:
    """The entries of `scales` or `zero_points`, in the order of `roles`."""
    if not isinstance(given, Mapping | None):
        raise TypeError(f"{argument} is {given!r}; expected a dict with any of the keys {roles}")
    if unknown := [key for key in given or () if key not in roles]:
        raise ValueError(f"{argument} has the key {unknown[0]!r}; expected any of {roles}")
    return [(role, given[role]) for role in roles if given and given.get(role) is not None]


@dataclass(frozen=True, init=False)
class Attributes:
    """`post_ops` holds algorithm names and `nbdnn.post` objects, which are applied in order.

    `scales` and `zero_points` map "src", "weights" and "dst" to masks, which have bit j set if
    the value varies along axis j. The values are arguments of the primitive, such as `src_scale`.
    """

    post_ops: tuple[PostOp, ...]
    scales: tuple[tuple[str, int], ...]
    zero_points: tuple[tuple[str, int], ...]
    fpmath: str

    def __init__(
        self,
        post_ops: Iterable[PostOp | str] = (),
        *,
        scales: Mapping[str, int] | None = None,
        zero_points: Mapping[str, int] | None = None,
        fpmath: str = "strict",
    ) -> None:
        if isinstance(post_ops, str) or not isinstance(post_ops, Iterable):
            raise TypeError(f"post_ops is {post_ops!r}; expected a list, such as ['relu']")
        chain = tuple(Eltwise(op) if isinstance(op, str) else op for op in post_ops)
        for op in chain:
            if not isinstance(op, PostOp):
                raise TypeError(
                    f"post_ops has {op!r}; expected a name, or an Eltwise, Sum, Binary or Prelu"
                )
        if len(chain) > MAX_POST_OPS:
            raise ValueError(f"post_ops has {len(chain)} entries; expected at most {MAX_POST_OPS}")
        if not isinstance(fpmath, str) or fpmath not in FPMATH_MODES:
            raise ValueError(f"fpmath is {fpmath!r}; expected one of {FPMATH_MODES}")
        vars(self).update(post_ops=chain, fpmath=fpmath)
        for argument, given in zip(QUANTISERS, (scales, zero_points)):
            vars(self)[argument] = masks = tuple(by_role(given, argument))
            for role, mask in masks:
                if type(mask) is not int or mask < 0:
                    raise TypeError(f"{argument}[{role!r}] is {mask!r}; expected a mask, such as 0")

    @property
    def reads_dst(self) -> bool:
        return any(isinstance(op, Sum) for op in self.post_ops)

    @property
    def keeps_integers(self) -> bool:
        return all(
            op == Eltwise("relu") or (isinstance(op, Sum) and op.scale == 1) for op in self.post_ops
        )

    @property
    def operand_users(self) -> list[PostOp]:
        """The post-op that each operand belongs to."""
        return [op for op in self.post_ops for _ in range(operand_count(op))]

    def masks(self) -> dict[str, int]:
        """By the names of their arguments."""
        return {
            role + suffix: mask
            for key, (suffix, _) in QUANTISERS.items()
            for role, mask in vars(self)[key]
        }

    def __str__(self) -> str:
        names = (
            op.algorithm
            if isinstance(op, Eltwise)
            else op.op
            if isinstance(op, Binary)
            else type(op).__name__.lower()
            for op in self.post_ops
        )
        return "+".join((*names, *[f"fpmath:{self.fpmath}"] * (self.fpmath != "strict")))


def quantiser_type(name: str) -> str:
    return next(dtype for suffix, dtype in QUANTISERS.values() if name.endswith(suffix))


def spelled(name: str) -> str:
    """An argument such as `src_scale`, as the array functions call it."""
    role, _, kind = name.partition("_")
    return f"{kind}s[{role!r}]"


def mask_of(argument: str, sizes: tuple[int, ...], shape: tuple[int, ...]) -> int:
    """The axes of a tensor of `shape` along which a scale or zero point of these `sizes` varies."""
    if prod(sizes) == 1:
        return 0
    check_broadcast(argument, MemoryDesc(sizes, "f32"), shape)
    return sum(1 << axis for axis, size in enumerate(sizes) if size != 1)


def masked_desc(name: str, mask: int, shape: tuple[int, ...]) -> MemoryDesc:
    sizes = [size if mask >> axis & 1 else 1 for axis, size in enumerate(shape)]
    return MemoryDesc(sizes, quantiser_type(name), Tag(tuple(range(len(shape)))))


def check_operand_count(attributes: Attributes, count: int) -> None:
    if count != (expected := len(attributes.operand_users)):
        raise ValueError(
            f"operands has {count} entries; expected {expected}: one for each Binary and Prelu "
            "in post_ops, and two for a select"
        )


def check_broadcast(
    argument: str, operand: MemoryDesc, shape: tuple[int, ...], given: tuple[int, ...] = ()
) -> None:
    """`given` is the operand's shape before it was brought to this rank."""
    sizes = operand.shape
    if len(sizes) != len(shape) or any(size not in (1, full) for size, full in zip(sizes, shape)):
        raise ValueError(
            f"{argument} has shape {given or sizes}, which does not broadcast to {shape}; "
            f"expected {len(shape)} axes, each of that size or 1"
        )
    if any(sizes[block.axis] != shape[block.axis] for block in operand.blocks):
        raise ValueError(f"{argument} is {operand}; expected no blocks on an axis that broadcasts")


def check_sums(attributes: Attributes, dst_type: str) -> None:
    for op in attributes.post_ops:
        if isinstance(op, Sum):
            old = op.dtype or dst_type
            if itemsize(old) != itemsize(dst_type):
                raise TypeError(
                    f"Sum has dtype {old}; expected a type of the size of dst's, {dst_type}"
                )
            if op.zero_point and is_float(old):
                raise ValueError(
                    f"Sum has zero_point {op.zero_point}; expected 0, since it adds {old}"
                )
            check_values("the zero_point of Sum", np.array([op.zero_point]), old)


def check_values(argument: str, values: np.ndarray, tensor_type: str) -> None:
    """Of a scale or zero point, by either of its names, for a tensor of this type."""
    if "zero_point" in argument:
        stored = numpy_type(tensor_type)
        limits = np.iinfo(stored if stored.kind in "iu" and stored.itemsize < 4 else np.int32)
        good = (values >= limits.min) & (values <= limits.max)
        expected = f"{limits.min} to {limits.max} for a tensor of {tensor_type}"
    else:
        good, expected = np.isfinite(values), "finite float32 numbers"
        if "dst" in argument:
            good, expected = good & (values != 0), expected + " other than 0, as it divides"
    if not good.all():
        raise ValueError(f"{argument} has the value {values[~good].flat[0]}; expected {expected}")
