"""What a primitive is asked to do beside its own arithmetic, and the checks of that."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass

import numpy as np

from nbdnn.eltwise.post_ops import Eltwise, PostOp, Sum, operand_count
from nbdnn.eltwise.quantisers import (
    Quantiser,
    by_quantiser,
    check_zero_point,
)
from nbdnn.layouts.checks import one_of
from nbdnn.layouts.dtypes import is_float, itemsize

MAX_POST_OPS = 32
FPMATH_MODES = ("strict", "tf32", "bf16", "f16", "any")


@dataclass(frozen=True, init=False)
class Attributes:
    """`post_ops` holds algorithm names and `nbdnn.post` objects, which are applied in order.

    `scales` and `zero_points` map "src", "weights" and "dst" to masks, which have bit j set if
    the value varies along axis j. The values are arguments of the primitive, such as `src_scale`.
    """

    post_ops: tuple[PostOp, ...]
    masks: tuple[tuple[Quantiser, int], ...]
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
        one_of(fpmath, "fpmath", FPMATH_MODES)
        masks = tuple(by_quantiser(scales, zero_points).items())
        for quantiser, mask in masks:
            if type(mask) is not int or mask < 0:
                raise TypeError(f"{quantiser} is {mask!r}; expected a mask, such as 0")
        vars(self).update(post_ops=chain, masks=masks, fpmath=fpmath)

    def summed_types(self, dst_type: str) -> list[str]:
        """The type as which each Sum reads dst."""
        return [op.dtype or dst_type for op in self.post_ops if isinstance(op, Sum)]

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

    def __str__(self) -> str:
        names = (
            getattr(op, "algorithm", getattr(op, "op", type(op).__name__.lower()))
            for op in self.post_ops
        )
        return "+".join((*names, *[f"fpmath:{self.fpmath}"] * (self.fpmath != "strict")))


def check_operand_count(attributes: Attributes, count: int) -> None:
    if count != (expected := len(attributes.operand_users)):
        raise ValueError(
            f"operands has {count} entries; expected {expected}: one for each Binary and Prelu "
            "in post_ops, and two for a select"
        )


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
            check_zero_point("the zero_point of Sum", np.array([op.zero_point]), old)


def as_attributes(attributes: object) -> Attributes:
    if not isinstance(attributes, Attributes | None):
        raise TypeError(f"attributes is {attributes!r}; expected an nbdnn.Attributes")
    return attributes or Attributes()
