"""The keyword arguments of a convolution, checked and in one spelling."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from nbdnn.conv.desc import ALGORITHMS
from nbdnn.conv.geometry import check_padding_mode, check_weights, make_problem
from nbdnn.conv.problem import Problem
from nbdnn.dispatch.cache import Memo, spelling
from nbdnn.eltwise.attributes import Attributes
from nbdnn.layouts.checks import flag, integer, one_of, per_axis
from nbdnn.layouts.dtypes import type_name
from nbdnn.layouts.window import ceil_div, extent

Padding = int | str | Sequence[int] | Sequence[Sequence[int]]
_NOT_TRANSPOSED = "not transposed"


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
    output_padding: Any = _NOT_TRANSPOSED
    padding_mode: Any = "zeros"

    @classmethod
    def of(cls, arguments: Mapping[str, Any]) -> Keywords:
        """From a function's arguments by name, with defaults for those that it does not have."""
        return tuple.__new__(cls, map(arguments.get, cls._fields, _DEFAULTS))


_DEFAULTS = tuple(Keywords())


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


def _parse(weights_shape: tuple[int, ...], given: Keywords) -> Options:
    groups, rank = integer(given.groups, "groups", 1), len(weights_shape) - 2
    extra = given.output_padding
    transposed = not (isinstance(extra, str) and extra == _NOT_TRANSPOSED)
    if transposed and rank > 0 and weights_shape[0] % groups:
        raise ValueError(
            f"groups is {groups}; expected a divisor of the {weights_shape[0]} input channels of "
            f"weights (IC, OC/groups, *kernel) = {weights_shape}"
        )
    check_weights(weights_shape, groups)
    check_padding_mode(given.padding_mode)
    options = Options(
        weights_shape=weights_shape,
        stride=per_axis(given.stride, rank, "stride", 1),
        padding=_padding(given.padding, rank),
        dilation=per_axis(given.dilation, rank, "dilation", 1),
        groups=groups,
        channels_last=flag(given.channels_last, "channels_last"),
        attributes=Attributes(given.post_ops, fpmath=given.fpmath),
        dtype=None if given.dtype is None else type_name(given.dtype),
        algorithm=one_of(given.algorithm, "algorithm", ALGORITHMS),
        output_padding=per_axis(extra, rank, "output_padding", 0) if transposed else None,
        padding_mode=given.padding_mode,
    )
    for added, step, gap in zip(options.output_padding or (), options.stride, options.dilation):
        if added >= max(step, gap):
            raise ValueError(
                f"output_padding is {extra!r}; expected less than the stride, {given.stride!r}, "
                f"or the dilation, {given.dilation!r}"
            )
    return options


_parsed = Memo[Options]()


def parse_options(weights_shape: tuple[int, ...], keywords: Keywords) -> Options:
    key = spelling(weights_shape, *keywords)
    return _parsed.get(key) or _parsed.keep(key, _parse(weights_shape, keywords))
