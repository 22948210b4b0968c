"""Pooling, upsampling and their gradients, as functions of arrays."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

from numpy.typing import DTypeLike

from nbdnn.api.operands import Operand
from nbdnn.api.options import Padding
from nbdnn.api.sampling_call import call_sampling
from nbdnn.eltwise.post_ops import PostOp
from nbdnn.layouts.checks import PerAxis


def pooling(
    src: Any,
    algorithm: str,
    kernel: PerAxis | str,
    *,
    stride: PerAxis | None = None,
    padding: Padding = 0,
    dilation: PerAxis = 1,
    ceil_mode: bool = False,
    channels_last: bool = False,
    post_ops: Iterable[PostOp | str] = (),
    operands: Sequence[Any] = (),
    dtype: DTypeLike | None = None,
    out: Operand | None = None,
) -> Any:
    """The maximum or the mean of each window, channel by channel, over 1 to 3 spatial axes.

    Args:
        src: `(N, C, *spatial)`, or `(C, *spatial)` if `kernel` has an entry for each axis.
        algorithm: "max", "avg_include_padding" (or "avg") or "avg_exclude_padding".
        kernel: one integer, one for each axis, or "global" for the whole image.
        stride: by default the kernel.
        ceil_mode: keep a last window that overhangs the padding, as PyTorch does.
        dtype: the result's type, by default src's. To an integer it rounds and saturates.

    The rest is as for `convolution`, but that `post_ops` takes no `Sum`.
    """
    return call_sampling(locals())


def pooling_backward(
    diff_dst: Any,
    src: Any,
    algorithm: str,
    kernel: PerAxis | str,
    *,
    stride: PerAxis | None = None,
    padding: Padding = 0,
    dilation: PerAxis = 1,
    ceil_mode: bool = False,
    channels_last: bool = False,
    out: Operand | None = None,
) -> Any:
    """The gradient of `pooling`'s src, in its memory order. The first maximum of a window wins."""
    return call_sampling(locals())


def upsample(
    src: Any,
    algorithm: str = "nearest",
    *,
    size: PerAxis | None = None,
    scale_factor: float | Sequence[float] | None = None,
    align_corners: bool = False,
    channels_last: bool = False,
    post_ops: Iterable[PostOp | str] = (),
    operands: Sequence[Any] = (),
    dtype: DTypeLike | None = None,
    out: Operand | None = None,
) -> Any:
    """Resize 1 to 3 spatial axes, as PyTorch's `interpolate` does.

    Args:
        algorithm: "nearest" or "linear", which in 2D and 3D is bilinear and trilinear.
        size, scale_factor: give one of them, for all axes or with an entry for each.
        align_corners: for "linear", whether the corner pixels' centres coincide, or their edges.

    The rest is as for `pooling`.
    """
    return call_sampling(locals())


def upsample_backward(
    diff_dst: Any,
    src_shape: Sequence[int],
    algorithm: str = "nearest",
    *,
    size: PerAxis | None = None,
    scale_factor: float | Sequence[float] | None = None,
    align_corners: bool = False,
    channels_last: bool = False,
    out: Operand | None = None,
) -> Any:
    """The gradient of `upsample`'s src, in the memory order of `diff_dst`."""
    return call_sampling(locals())
