"""The keyword arguments of a convolution, checked and in one spelling."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

from nbdnn.conv.desc import check_algorithm
from nbdnn.conv.geometry import (
    check_padding_mode,
    check_weights,
    flag,
    integer,
    make_problem,
    per_axis,
)
from nbdnn.conv.problem import Problem
from nbdnn.eltwise.attributes import Attributes
from nbdnn.layouts.dtypes import type_name
from nbdnn.layouts.window import ceil_div, extent

Padding = int | str | Sequence[int] | Sequence[Sequence[int]]


class Keywords(NamedTuple):
    """As the user spelled them."""

    stride: Any = 1
    padding: Any = 0
    dilation: Any = 1
    groups: Any = 1
    channels_last: Any = False
    dtype: Any = None
    algorithm: Any = "auto"
    post_ops: Any = ()
    fpmath: Any = "strict"
    output_padding: Any = None  # None, unless this is a deconvolution
    padding_mode: Any = "zeros"


class Options(NamedTuple):
    weights_shape: tuple[int, ...]
    stride: tuple[int, ...]
    padding: tuple[tuple[int, int], ...] | str  # "same" waits for the image's size
    dilation: tuple[int, ...]
    groups: int
    channels_last: bool
    attributes: Attributes
    dtype: str | None
    algorithm: str
    output_padding: tuple[int, ...] | None  # None, unless this is a deconvolution
    padding_mode: str

    @property
    def channels(self) -> tuple[int, int]:
        """Of the layer's src and dst."""
        first, second = self.weights_shape[0], self.weights_shape[1] * self.groups
        return (second, first) if self.output_padding is None else (first, second)

    def problem(self, src_shape: Sequence[int]) -> Problem:
        """`src_shape` is (N, C, *spatial)."""
        padding = self.padding
        if isinstance(padding, str):
            axes = zip(src_shape[2:], self.weights_shape[2:], self.stride, self.dilation)
            padding = tuple(same_padding(*axis) for axis in axes)
        window = self.stride, self.dilation, padding, self.padding_mode
        return make_problem(src_shape, self.weights_shape, self.groups, *window)


def same_padding(size: int, kernel: int, stride: int, dilation: int) -> tuple[int, int]:
    """The padding that gives ⌈size / stride⌉ outputs, with the odd one on the right."""
    total = max(0, (ceil_div(size, stride) - 1) * stride + extent(kernel, dilation) - size)
    return total // 2, total - total // 2


def _padding(padding: Any, rank: int) -> tuple[tuple[int, int], ...] | str:
    if isinstance(padding, str):
        if padding not in ("same", "valid"):
            raise ValueError(f"padding is {padding!r}; expected integers, 'same' or 'valid'")
        return padding if padding == "same" else ((0, 0),) * rank
    padding = padding.tolist() if hasattr(padding, "tolist") else padding
    entries = list(padding) if isinstance(padding, tuple | list) else [padding]
    if rank == 1 and len(entries) == 2 and not isinstance(entries[0], tuple | list):
        entries = [entries]
    pairs = [entry if isinstance(entry, tuple | list) else (entry, entry) for entry in entries]
    if len(pairs) not in (1, rank) or any(len(pair) != 2 for pair in pairs):
        raise ValueError(
            f"padding is {padding!r}; expected one integer, or an integer or a (left, right) pair "
            f"for each of the {rank} spatial axes"
        )
    checked = ((integer(a, "padding", 0), integer(b, "padding", -(2**31))) for a, b in pairs)
    return tuple(checked) * (rank // len(pairs))


def _parse(weights_shape: tuple[int, ...], *spelled: Any) -> Options:
    (
        stride,
        padding,
        dilation,
        groups,
        channels_last,
        dtype,
        algorithm,
        post_ops,
        fpmath,
        output_padding,
        padding_mode,
    ) = spelled
    groups = integer(groups, "groups", 1)
    if output_padding is not None and len(weights_shape) > 2 and weights_shape[0] % groups:
        raise ValueError(
            f"groups is {groups}; expected a divisor of the {weights_shape[0]} input channels of "
            f"weights (IC, OC/groups, *kernel) = {weights_shape}"
        )
    check_weights(weights_shape, groups)
    check_algorithm(algorithm)
    check_padding_mode(padding_mode)
    channels_last = flag(channels_last, "channels_last")
    rank = len(weights_shape) - 2
    options = Options(
        weights_shape,
        per_axis(stride, rank, "stride", 1),
        _padding(padding, rank),
        per_axis(dilation, rank, "dilation", 1),
        groups,
        channels_last,
        Attributes(post_ops, fpmath=fpmath),
        None if dtype is None else type_name(dtype),
        algorithm,
        None if output_padding is None else per_axis(output_padding, rank, "output_padding", 0),
        padding_mode,
    )
    for extra, step, gap in zip(options.output_padding or (), options.stride, options.dilation):
        if extra >= max(step, gap):
            raise ValueError(
                f"output_padding is {output_padding!r}; expected less than the stride, {stride!r}, "
                f"or the dilation, {dilation!r}"
            )
    return options


_parse_remembered = lru_cache(maxsize=256, typed=True)(_parse)


def _all_ints(values: tuple[Any, ...]) -> bool:
    for value in values:
        if type(value) is not int and not (type(value) is tuple and _all_ints(value)):
            return False
    return True


def parse_options(weights_shape: tuple[int, ...], keywords: Keywords) -> Options:
    if type(keywords.post_ops) not in (tuple, list, str) and isinstance(
        keywords.post_ops, Iterable
    ):
        # An iterator can be read only once, and is no key for what it holds.
        keywords = keywords._replace(post_ops=tuple(keywords.post_ops))
    spelled = [tuple(a) if type(a) is list else a for a in keywords]
    for window in (*spelled[:3], spelled[-2]):
        if isinstance(window, tuple) and not _all_ints(window):
            return _parse(weights_shape, *keywords)  # As keys, (1.0, 1.0) and (1, 1) are the same.
    try:
        return _parse_remembered(weights_shape, *spelled)
    except TypeError:  # Unhashable; or else wrong, and then raised again in the user's spelling.
        pass
    return _parse(weights_shape, *keywords)


def given(output_padding: Any) -> Any:
    """A deconvolution's `output_padding`, in which None would stand for a convolution."""
    if output_padding is None:
        raise TypeError("output_padding is None; expected an integer, or one for each axis")
    return output_padding
