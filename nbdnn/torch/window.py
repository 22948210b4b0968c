"""A convolution's settings, in the flat form that a custom op's schema can hold."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

from nbdnn.layouts.window import extent, output_size

SCHEMA = "int[] stride, int[] padding, int[] dilation, int[] output_padding, int groups, str mode"


class Window(NamedTuple):
    stride: Sequence[int]
    padding: Sequence[int]  # left and right, axis by axis
    dilation: Sequence[int]
    output_padding: Sequence[int]  # empty, unless the convolution is transposed
    groups: int
    padding_mode: str

    @property
    def keywords(self) -> dict[str, Any]:
        """For nbdnn's convolution or deconvolution, and their gradients."""
        keywords = {
            "stride": tuple(self.stride),
            "padding": tuple(zip(self.padding[::2], self.padding[1::2])),
            "dilation": tuple(self.dilation),
            "groups": self.groups,
        }
        if self.output_padding:
            return keywords | {"output_padding": tuple(self.output_padding)}
        return keywords | {"padding_mode": self.padding_mode}

    def result_shape(self, src: Sequence[int], weights: Sequence[int]) -> tuple[int, ...]:
        sizes = []
        for axis, (size, kernel) in enumerate(zip(src[2:], weights[2:])):
            stride, dilation = self.stride[axis], self.dilation[axis]
            padding = self.padding[2 * axis] + self.padding[2 * axis + 1]
            if self.output_padding:
                padding -= self.output_padding[axis]
                sizes.append((size - 1) * stride + extent(kernel, dilation) - padding)
            else:
                sizes.append(output_size(size, kernel, stride, dilation, padding))
            if sizes[-1] < 1:
                raise ValueError(
                    f"input has shape {tuple(src)}, of which weight {tuple(weights)} leaves "
                    "nothing; expected a larger image, or other padding"
                )
        return (src[0], weights[1] * self.groups if self.output_padding else weights[0], *sizes)


def per_axis(value: Any, rank: int, argument: str, least: int) -> list[int]:
    """Simple enough for `torch.compile` to trace. The op's schema refuses what is no integer."""
    values = list(value) if isinstance(value, tuple | list) else [value]
    if len(values) not in (1, rank) or min(values) < least:
        raise ValueError(f"{argument} is {value!r}; expected 1 or {rank} integers from {least} up")
    return values * (rank // len(values))


def make_window(
    kernel: Sequence[int],
    stride: Any,
    padding: Any,
    dilation: Any,
    groups: int,
    output_padding: Any = None,
    padding_mode: str = "zeros",
) -> Window:
    """From PyTorch's arguments."""
    rank = len(kernel)
    stride, dilation = per_axis(stride, rank, "stride", 1), per_axis(dilation, rank, "dilation", 1)
    if not isinstance(padding, str):
        totals = [2 * each for each in per_axis(padding, rank, "padding", 0)]
    elif output_padding is None and (padding == "valid" or (padding, max(stride)) == ("same", 1)):
        totals = [(k - 1) * d if padding == "same" else 0 for k, d in zip(kernel, dilation)]
    else:
        raise ValueError(
            f"padding is {padding!r}; expected integers or, unless the convolution is "
            "transposed, 'valid', or 'same' with stride 1"
        )
    sides = [side for total in totals for side in (total // 2, total - total // 2)]
    extra = [] if output_padding is None else per_axis(output_padding, rank, "output_padding", 0)
    return Window(stride, sides, dilation, extra, groups, padding_mode)
