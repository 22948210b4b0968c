"""The requests for pooling and for upsampling, and for their gradients."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields
from math import inf
from typing import Any

from nbdnn.dispatch.unary import DIRECTIONS, UnaryDesc, check_concrete, resolved_like
from nbdnn.eltwise.attributes import Attributes, as_attributes, check_operand_count
from nbdnn.layouts.checks import PerAxis, flag, one_of, per_axis, real
from nbdnn.layouts.memory_desc import MemoryDesc, check_broadcast
from nbdnn.pool.axes import Taps, resizing_taps, window_taps

POOLING = {name: name for name in ("max", "avg_include_padding", "avg_exclude_padding")}
POOLING["avg"] = "avg_include_padding"
RANKS = {"bilinear": 2, "trilinear": 3}
UPSAMPLING = {"nearest": "nearest"} | dict.fromkeys(("linear", *RANKS), "linear")
SELECTING = ("max", "nearest")  # Their results are among their inputs.


def _spatial_sizes(src: MemoryDesc) -> tuple[int, ...]:
    check_concrete(src)
    if not 3 <= len(src.shape) <= 5:
        raise ValueError(f"src has shape {src.shape}; expected (N, C, *spatial), with 1 to 3 axes")
    return src.shape[2:]


@dataclass(frozen=True, init=False, repr=False)
class SamplingDesc(UnaryDesc):
    """What pooling and upsampling share. Backward, `src` and `dst` describe their gradients."""

    algorithm: str
    axes: tuple[Taps, ...]
    attributes: Attributes
    runs_in_place = False

    def _describe(
        self,
        primitive: str,
        direction: str,
        algorithm: str,
        axes: tuple[Taps, ...],
        src: MemoryDesc,
        dst: MemoryDesc | None,
        attributes: Attributes | None,
        operands: Sequence[MemoryDesc],
    ) -> None:
        backward = one_of(direction, "direction", DIRECTIONS) == "backward"
        shape = (*src.shape[:2], *(axis.dst for axis in axes))
        dst = resolved_like(src, dst, "dst", shape)
        tensors = {"diff_dst": dst, "diff_src": src} if backward else {"src": src, "dst": dst}
        attributes = _checked_attributes(as_attributes(attributes), backward)
        if (
            dst.dtype == "bool"
            and not backward
            and not (src.dtype == "bool" and algorithm in SELECTING and not attributes.post_ops)
        ):
            raise TypeError("the result would be bool; expected a numeric dtype for it")
        check_operand_count(attributes, len(operands))
        for index, operand in enumerate(operands):
            check_broadcast(f"operands[{index}]", operand, shape)
            tensors[f"operand{index}"] = operand.with_layout("axb") if operand.is_any else operand
        self._set_tensors(f"{primitive}_{direction}", tensors)
        vars(self).update(algorithm=algorithm, axes=axes, attributes=attributes)

    def of_images(self, part: slice) -> SamplingDesc:
        """The same request for a part of the batch."""
        tensors = tuple(
            (role, t.sliced(0, part) if t.shape[0] > 1 else t) for role, t in self.tensors
        )
        result = object.__new__(type(self))
        vars(result).update({f.name: getattr(self, f.name) for f in fields(self)}, tensors=tensors)
        return result

    def check_values(self, arrays: Mapping[str, Any]) -> None:
        """Any values will do."""

    def __repr__(self) -> str:
        tensors = (
            f"{role}:{'x'.join(map(str, desc.shape))}:{desc.dtype}:{desc.layout}".replace(" ", "")
            for role, desc in self.tensors
        )
        return " ".join((self.kind, self.algorithm, *tensors, str(self.attributes))).strip()


def _checked_attributes(attributes: Attributes, backward: bool) -> Attributes:
    if attributes.masks:
        raise ValueError("attributes has scales or zero points; expected only post-ops")
    if attributes.reads_dst or (backward and attributes.post_ops):
        expected = "none for a gradient" if backward else "no Sum; add with a Binary"
        raise ValueError(f"post_ops is {attributes}; expected {expected}")
    return attributes


class PoolDesc(SamplingDesc):
    """For the algorithms of `nbdnn.pooling`. `dst` defaults to src's type and order of axes.

    The gradient of "max" also takes `src`, which `data` describes if it differs from diff_src.
    """

    def __init__(
        self,
        direction: str,
        algorithm: str,
        src: MemoryDesc,
        dst: MemoryDesc | None = None,
        *,
        kernel: PerAxis,
        stride: PerAxis | None = None,
        dilation: PerAxis = 1,
        padding_l: PerAxis = 0,
        padding_r: PerAxis | None = None,
        ceil_mode: bool = False,
        data: MemoryDesc | None = None,
        attributes: Attributes | None = None,
        operands: Sequence[MemoryDesc] = (),
    ) -> None:
        algorithm, sizes = POOLING[one_of(algorithm, "algorithm", POOLING)], _spatial_sizes(src)
        rank, ceil_mode = len(sizes), flag(ceil_mode, "ceil_mode")
        left = per_axis(padding_l, rank, "padding_l", 0)
        right = left if padding_r is None else per_axis(padding_r, rank, "padding_r", -(2**31))
        windows = zip(
            sizes,
            per_axis(kernel, rank, "kernel", 1),
            per_axis(kernel if stride is None else stride, rank, "stride", 1),
            per_axis(dilation, rank, "dilation", 1),
            zip(left, right),
        )
        axes = tuple(window_taps(algorithm, *window, ceil_mode) for window in windows)
        self._describe("pooling", direction, algorithm, axes, src, dst, attributes, operands)
        if (direction, algorithm) == ("backward", "max"):
            if data and (data.shape != src.shape or data.is_any):
                raise ValueError(f"data is {data}; expected a concrete layout of shape {src.shape}")
            vars(self)["tensors"] += (("src", data or src),)


class UpsampleDesc(SamplingDesc):
    """For the algorithms of `nbdnn.upsample`. `dst` defaults to src's type and order of axes."""

    def __init__(
        self,
        direction: str,
        algorithm: str,
        src: MemoryDesc,
        dst: MemoryDesc | None = None,
        *,
        size: PerAxis | None = None,
        scale_factor: float | Sequence[float] | None = None,
        align_corners: bool = False,
        attributes: Attributes | None = None,
        operands: Sequence[MemoryDesc] = (),
    ) -> None:
        spelled, sizes = algorithm, _spatial_sizes(src)
        algorithm = UPSAMPLING[one_of(spelled, "algorithm", UPSAMPLING)]
        if (rank := RANKS.get(spelled, len(sizes))) != len(sizes):
            raise ValueError(
                f"src has shape {src.shape}; expected {rank} spatial axes for {spelled!r}"
            )
        if (size is None) == (scale_factor is None):
            raise ValueError(
                f"size is {size!r} and scale_factor is {scale_factor!r}; expected just one of them"
            )
        if (align_corners := flag(align_corners, "align_corners")) and algorithm == "nearest":
            raise ValueError("align_corners is True; expected it only with 'linear'")
        factors: Sequence[float | None] = [None] * len(sizes)
        if size is None:
            factors = scales = _factors(scale_factor, len(sizes))
            size = [int(each * scale) for each, scale in zip(sizes, scales)]
        resized = zip(sizes, per_axis(size, len(sizes), "size", 0), factors)
        axes = tuple(resizing_taps(algorithm, *axis, align_corners) for axis in resized)
        self._describe("upsample", direction, algorithm, axes, src, dst, attributes, operands)


def _factors(value: Any, rank: int) -> list[float]:
    is_sequence = isinstance(value, tuple | list) or getattr(value, "ndim", None)
    factors = [real(each, "scale_factor") for each in (value if is_sequence else [value])]
    if len(factors) not in (1, rank) or not all(0 < factor < inf for factor in factors):
        raise ValueError(
            f"scale_factor is {value!r}; expected one positive number or {rank}, one per axis"
        )
    return factors * (rank // len(factors))
