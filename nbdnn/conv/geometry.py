"""Checks a convolution's shapes and window against one another, and names what does not fit."""

from __future__ import annotations

from collections.abc import Sequence

from nbdnn.conv.problem import PADDING_MODES, Problem
from nbdnn.layouts.window import Axis, extent, output_size

NDIMAGE = "use nbdnn.ndimage, which has SciPy's flip, centre and borders"
# NumPy's and SciPy's names.
_OTHER_NAMES = {
    "constant": "zeros",
    "edge": "replicate",
    "nearest": "replicate",
    "wrap": "circular",
    "mirror": "reflect",
}


def check_padding_mode(mode: object) -> None:
    if not isinstance(mode, str) or mode not in PADDING_MODES:
        ours = _OTHER_NAMES.get(str(mode))
        hint = f". Perhaps {ours!r}, which is its name here" if ours else ""
        raise ValueError(f"padding_mode is {mode!r}; expected one of {PADDING_MODES}{hint}")


def check_weights(weights_shape: Sequence[int], groups: int) -> None:
    """`weights_shape` is (oc, ic per group, *kernel)."""
    if not 3 <= len(weights_shape) <= 5:
        plain = len(weights_shape) in (1, 2)
        hint = f"; for a plain filter pass weights[None, None] and src[None], or {NDIMAGE}" * plain
        raise ValueError(
            f"weights has shape {weights_shape}; expected (OC, IC/groups, *kernel) "
            f"with 1 to 3 kernel axes{hint}"
        )
    if min(weights_shape) < 1:
        raise ValueError(f"weights has shape {weights_shape}; expected no size to be 0 or less")
    if weights_shape[0] % groups:
        raise ValueError(
            f"groups is {groups}; expected a divisor of the {weights_shape[0]} output channels "
            f"of weights, whose shape is {weights_shape}"
        )


def check_bias(shape: tuple[int, ...], channels: int) -> None:
    if shape != (channels,):
        raise ValueError(f"bias has shape {shape}; expected {(channels,)}, one per output channel")


def _check_channels(src_shape: Sequence[int], weights_shape: Sequence[int], groups: int) -> None:
    channels, expected = src_shape[1], weights_shape[1] * groups
    if channels == expected:
        return
    hints = []
    if src_shape[-1] == expected:
        hints.append("src looks channels-last: pass channels_last=True")
    if weights_shape[-2] * groups == channels and len(weights_shape) > 3:
        order = (len(weights_shape) - 1, len(weights_shape) - 2, *range(len(weights_shape) - 2))
        hints.append(f"weights look like HWIO: pass weights.transpose{order}")
    if channels and channels % weights_shape[1] == 0:
        hints.append(f"groups={channels // weights_shape[1]} would fit")
    if len(weights_shape) == 3 and len(set(weights_shape)) == 1:
        hints.append(f"these are a plain volume and its filter: {NDIMAGE}")
    raise ValueError(
        f"src has {channels} channels in (N, C, *spatial) = {tuple(src_shape)}; expected "
        f"{expected}, from weights (OC, IC/groups, *kernel) = {tuple(weights_shape)} and "
        f"groups={groups}" + "".join(f". Perhaps {hint}" for hint in hints)
    )


def make_problem(
    src_shape: Sequence[int],
    weights_shape: Sequence[int],
    groups: int,
    stride: Sequence[int],
    dilation: Sequence[int],
    padding: Sequence[tuple[int, int]],
    padding_mode: str = "zeros",
) -> Problem:
    _check_channels(src_shape, weights_shape, groups)
    axes = []
    for size, kernel, step, gap, (left, right) in zip(
        src_shape[2:], weights_shape[2:], stride, dilation, padding
    ):
        if left < 0 or right <= -step:
            raise ValueError(
                f"padding is {left} on the left and {right} on the right; expected at least "
                f"0 and {1 - step}, with stride {step}"
            )
        outputs = output_size(size, kernel, step, gap, left + right)
        if outputs < 0:
            raise ValueError(
                f"src has spatial size {tuple(src_shape[2:])}, and {size} with padding is "
                f"{size + left + right}; expected room for a window of {extent(kernel, gap)}, "
                f"from weights {tuple(weights_shape)} and dilation {gap}"
            )
        if size == 0 < outputs and padding_mode != "zeros":
            raise ValueError(
                f"src has spatial size {tuple(src_shape[2:])}; expected no empty axis, "
                f"as padding_mode {padding_mode!r} repeats its elements"
            )
        axes.append(Axis(size, outputs, kernel, step, gap, left))
    if not any(axis.pad > 0 or axis.pad_right > 0 for axis in axes):
        padding_mode = "zeros"
    return Problem(src_shape[0], groups, src_shape[1], weights_shape[0], tuple(axes), padding_mode)
