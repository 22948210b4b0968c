"""Which inputs each output takes along one spatial axis, for a window and for a change of size."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from nbdnn.layouts.window import extent, output_size

# PyTorch finds the nearest input in float32, which up to here can tell all positions apart.
LARGEST_FLOAT32_AXIS = 1 << 22


class Taps(NamedTuple):
    """Output `o` starts at input `o·scale + shift`, and has `kernel` taps `dilation` apart.

    An average divides by the number of taps from `low` up to `high`.
    """

    src: int = 1
    dst: int = 1
    scale: float = 1.0
    shift: float = 0.0
    kernel: int = 1
    dilation: int = 1
    low: int = 0
    high: int = 1


def window_count(
    size: int, kernel: int, stride: int, dilation: int, padding: tuple[int, int], ceil_mode: bool
) -> int:
    """`ceil_mode` adds a window that overhangs, unless it would start in the padding."""
    whole = output_size(size, kernel, stride, dilation, sum(padding))
    if not ceil_mode or whole * stride >= size + padding[0]:
        return whole
    return output_size(size, kernel, stride, dilation, sum(padding) + stride - 1)


def window_taps(
    algorithm: str,
    size: int,
    kernel: int,
    stride: int,
    dilation: int,
    padding: tuple[int, int],
    ceil_mode: bool,
) -> Taps:
    (left, right), span = padding, extent(kernel, dilation)
    if right < -stride:
        raise ValueError(f"padding is {right} on the right; expected at least {-stride}")
    outputs = window_count(size, kernel, stride, dilation, padding, ceil_mode)
    if outputs < min(size, 1):
        raise ValueError(
            f"src has a spatial size of {size}, which with padding is {size + left + right}; "
            f"expected room for a window of {span}, from kernel {kernel} and dilation {dilation}"
        )
    counted = -left, size + max(right, 0)
    if algorithm == "avg_exclude_padding":
        counted = 0, size
        if outputs and (max(padding) >= span or (dilation if kernel > 1 else 1) > size):
            raise ValueError(
                f"padding is {padding} and dilation {dilation}, so a window may hold nothing to "
                f"average; expected padding below {span}, and dilation up to the size, {size}"
            )
    return Taps(size, outputs, float(stride), float(-left), kernel, dilation, *counted)


def resizing_taps(
    algorithm: str, size: int, outputs: int, factor: float | None, align_corners: bool
) -> Taps:
    """As in PyTorch, a `factor` spaces the outputs even where their number was rounded down."""
    if outputs and not size:
        raise ValueError(f"src has a spatial size of 0; expected inputs for {outputs} outputs")
    is_copy = outputs == 0 or (outputs == size and algorithm == "linear")
    scale = 1.0 if is_copy else 1 / factor if factor else size / outputs
    if algorithm == "nearest":
        exact = max(size, outputs) > LARGEST_FLOAT32_AXIS
        return Taps(size, outputs, scale if exact else float(np.float32(scale)))
    if align_corners:
        return Taps(size, outputs, (size - 1) / (outputs - 1) if outputs > 1 else 0.0, 0.0, 2)
    return Taps(size, outputs, scale, (scale - 1) / 2, 2)
