"""The problem behind a deconvolution, and the checks of the shapes that gradients are given."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from nbdnn.api.options import Options
from nbdnn.conv.problem import Problem
from nbdnn.layouts.checks import integers
from nbdnn.layouts.window import Axis, extent

Shape = tuple[int, ...]


def as_shape(value: Any, argument: str) -> Shape:
    if len(getattr(value, "shape", ())) > 1:
        raise TypeError(
            f"{argument} is an array of shape {tuple(value.shape)}; expected a sequence of "
            f"integers, such as {argument.removesuffix('_shape')}.shape"
        )
    return integers(value, argument)


def layer_problem(options: Options, src_shape: Sequence[int]) -> Problem:
    """For a deconvolution, the convolution whose backward-data it is."""
    if options.output_padding is None:
        return options.problem(src_shape)
    channels, per_group, *kernels = options.weights_shape
    if src_shape[1] != channels:
        swapped = src_shape[1] == per_group * options.groups
        raise ValueError(
            f"src has {src_shape[1]} channels in (N, C, *spatial) = {tuple(src_shape)}; expected "
            f"{channels}, from weights (IC, OC/groups, *kernel) = {options.weights_shape}"
            + ". Perhaps weights has a convolution's order: swap its first two axes"
            * swapped
        )
    axes = []
    for index, (size, kernel) in enumerate(zip(src_shape[2:], kernels)):
        stride, dilation = options.stride[index], options.dilation[index]
        left, right = _deconvolution_padding(options, index)
        outputs = (size - 1) * stride + extent(kernel, dilation) - left - right
        if outputs < 0:
            raise ValueError(
                f"src has spatial size {tuple(src_shape[2:])}, which padding {options.padding} "
                f"cuts to {outputs} outputs; expected less padding"
            )
        axes.append(Axis(outputs, size, kernel, stride, dilation, left))
    return Problem(src_shape[0], options.groups, per_group * options.groups, channels, tuple(axes))


def _deconvolution_padding(options: Options, axis: int) -> tuple[int, int]:
    """With `output_padding` taken off the right. "same" multiplies the size by the stride."""
    assert options.output_padding is not None
    if isinstance(options.padding, str):
        total = (
            extent(options.weights_shape[2 + axis], options.dilation[axis]) - options.stride[axis]
        )
        left, right = max(total, 0) // 2, total - max(total, 0) // 2
    else:
        left, right = options.padding[axis]
    return left, right - options.output_padding[axis]


def layer_dst_shape(options: Options, problem: Problem) -> Shape:
    return problem.dst_shape if options.output_padding is None else problem.src_shape


def fitted_problem(options: Options, src_shape: Shape, diff_dst_shape: Shape) -> Problem | None:
    """The problem, if a layer takes the one shape to the other."""
    try:
        problem = layer_problem(options, src_shape)
    except ValueError:
        return None
    return problem if layer_dst_shape(options, problem) == diff_dst_shape else None


def _sizes(options: Options, src_shape: Shape, dst_shape: Shape) -> list[tuple[int, int, int]]:
    """For each axis of the underlying convolution: inputs, outputs, and padding in all."""
    sizes = []
    for axis, (first, second) in enumerate(zip(src_shape[2:], dst_shape[2:])):
        if options.output_padding is not None:
            sizes.append((second, first, sum(_deconvolution_padding(options, axis))))
        elif isinstance(options.padding, str):
            span = extent(options.weights_shape[2 + axis], options.dilation[axis])
            sizes.append((first, second, span - options.stride[axis]))
        else:
            sizes.append((first, second, sum(options.padding[axis])))
    return sizes


def fitting_src_shape(options: Options, diff_dst_shape: Shape) -> Shape:
    """The nearest thing to a src that gives this diff_dst."""
    first, per_group, *kernels = options.weights_shape
    axes = zip(
        _sizes(options, diff_dst_shape, diff_dst_shape), kernels, options.stride, options.dilation
    )
    if options.output_padding is None:
        sizes = ((size - 1) * s + extent(k, d) - padding for (size, _, padding), k, s, d in axes)
        return (diff_dst_shape[0], per_group * options.groups, *sizes)
    sizes = ((size + padding - extent(k, d)) // s + 1 for (size, _, padding), k, s, d in axes)
    return (diff_dst_shape[0], first, *sizes)


def fitting_weights_shape(options: Options, src_shape: Shape, diff_dst_shape: Shape) -> Shape:
    """The nearest thing to weights that take this src to this diff_dst."""
    axes = zip(_sizes(options, src_shape, diff_dst_shape), options.stride, options.dilation)
    kernels = (
        (inputs + padding - (outputs - 1) * s - 1) // d + 1
        for (inputs, outputs, padding), s, d in axes
    )
    channels = diff_dst_shape[1], src_shape[1]
    first, second = channels if options.output_padding is None else channels[::-1]
    return (first, second // options.groups, *kernels)
