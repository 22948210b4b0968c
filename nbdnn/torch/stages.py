"""The nbdnn nodes of a frozen graph. They pass channels-last NumPy arrays to one another."""

from __future__ import annotations

from collections.abc import Callable
from functools import lru_cache
from typing import Any

import numpy as np

from nbdnn.api.layer import Convolution, Deconvolution, Layer
from nbdnn.api.reorder import reorder
from nbdnn.eltwise.post_ops import PostOp
from nbdnn.runtime.lazy import lazy
from nbdnn.torch.tensors import array_maker, as_array, as_tensor
from nbdnn.torch.window import Window


class Stage:
    """Where nbdnn refuses a call, as for an unbatched input, the nodes that it replaced take it."""

    __name__ = "stage"  # torch.fx names its variables after this.
    replaced: Callable[..., Any]

    def __call__(self, *values: Any, room: np.ndarray | None = None) -> Any:
        try:
            arrays = [v if type(v) is np.ndarray else as_array(v) for v in values]
            for array in arrays:
                if type(array) is not np.ndarray or array.dtype != arrays[0].dtype:
                    raise TypeError("PyTorch has its own rules for mixed types")
            return self.run(room, *arrays)
        except (ValueError, TypeError):
            return self.replaced(*map(as_tensor, values))

    def run(self, room: np.ndarray | None, *arrays: np.ndarray) -> np.ndarray:
        """`room` is the result of a later concatenation, if this is to write its part of it."""
        raise NotImplementedError


class ConvolutionStage(Stage):
    def __init__(self, weights: np.ndarray, bias: np.ndarray | None, window: Window) -> None:
        self.weights, self.bias, self.window = weights, bias, window
        self.channels = weights.shape[1] * window.groups if window.output_padding else len(weights)
        self.post_ops: list[PostOp] = []
        self.first_channel = 0  # in the room
        self._latest_shape: tuple[int, ...] | None = None  # of a src that it took
        self.result_shape = lru_cache(maxsize=32)(self._checked_shape)

    def fold(self, scale: np.ndarray, shift: np.ndarray) -> None:
        """Multiply each channel of the result, and add to it. Both are float64."""
        weights, groups = self.weights, self.window.groups
        if self.window.output_padding:
            grouped = weights.reshape(groups, len(weights) // groups, weights.shape[1], -1)
            scaled = grouped * scale.reshape(groups, 1, -1, 1)
        else:
            scaled = weights.reshape(len(weights), -1) * scale[:, None]
        self.weights = scaled.reshape(weights.shape).astype(weights.dtype)
        bias = shift if self.bias is None else self.bias.astype(np.float64) * scale + shift
        self.bias = bias.astype(np.promote_types(weights.dtype, np.float32))

    @lazy
    def layer(self) -> Layer:
        kind = Deconvolution if self.window.output_padding else Convolution
        layer = kind(self.weights, self.bias, post_ops=self.post_ops, **self.window.keywords)
        self.weights = layer.weights
        return layer

    def __call__(self, *values: Any, room: np.ndarray | None = None) -> Any:
        # Each layer leaves Python's code cold, so the usual call goes through as little as it can.
        src = values[0]
        for each in values:
            if type(each) is not np.ndarray or each.dtype is not self.weights.dtype:
                break
        else:
            if room is None and src.shape == self._latest_shape and src.strides[1] == src.itemsize:
                try:
                    return self.layer(src, operands=values[1:])
                except ValueError:  # An operand would grow the result.
                    pass
        return super().__call__(*values, room=room)

    def _checked_shape(self, src: tuple[int, ...], dtype: np.dtype) -> tuple[int, ...]:
        if len(src) != self.weights.ndim or dtype != self.weights.dtype:
            raise ValueError("a batch norm or an addition would treat this input otherwise")
        return self.window.result_shape(src, self.weights.shape)

    def run(self, room: np.ndarray | None, *arrays: np.ndarray) -> np.ndarray:
        src, out = arrays[0], None
        shape = self.result_shape(src.shape, src.dtype)
        self._latest_shape = src.shape
        if room is not None:
            out = room[:, self.first_channel : self.first_channel + self.channels]
        if out is None or out.shape != shape or out.dtype != src.dtype:
            out = array_maker(shape, src.dtype, True)()
        return self.layer(src, operands=arrays[1:], out=out)


class LinearStage(Stage):
    """As a pointwise convolution along a row of vectors."""

    def __init__(self, weights: np.ndarray, bias: np.ndarray | None) -> None:
        self.layer = Convolution(weights[:, :, None], bias, channels_last=True)
        self.dtype = weights.dtype

    def run(self, room: np.ndarray | None, *arrays: np.ndarray) -> Any:
        (src,) = arrays
        if src.dtype != self.dtype or not (src.ndim and src.size):
            raise ValueError("this is for vectors of the weights' type")
        result = self.layer(src.reshape(-1, src.shape[-1]))
        return as_tensor(np.ascontiguousarray(result).reshape(*src.shape[:-1], -1))


class Room:
    """Makes the result of a concatenation early, from the input of its first convolution."""

    __name__ = "room"

    def __init__(self, first: ConvolutionStage, channels: int) -> None:
        self.first, self.channels = first, channels

    def __call__(self, src: Any) -> np.ndarray | None:
        src = as_array(src)
        try:
            batch, _, *sizes = self.first.result_shape(src.shape, src.dtype)
        except ValueError:
            return None
        return array_maker((batch, self.channels, *sizes), src.dtype, True)()


class SamplingStage(Stage):
    """Pooling or upsampling."""

    def __init__(self, function: Callable[..., Any], rank: int | None, **keywords: Any) -> None:
        self.function, self.rank, self.keywords = function, rank, keywords

    def run(self, room: np.ndarray | None, *arrays: np.ndarray) -> np.ndarray:
        (src,) = arrays
        if src.dtype.kind not in "fV" or (self.rank and src.ndim != self.rank + 2):
            raise ValueError("this is for a batch of floats")
        return self.function(src, **self.keywords)


class ConcatenationStage(Stage):
    """Along the channels. `in_place` says which parts were offered the room."""

    def __init__(self, parts: int) -> None:
        self.in_place = [False] * parts
        self.channels: int | None = None  # if those of all parts are known

    def run(self, room: np.ndarray | None, *arrays: np.ndarray) -> np.ndarray:
        first = arrays[0]
        others = {(*part.shape[:1], *part.shape[2:]) for part in arrays}
        if first.ndim < 3 or len(others) > 1:
            raise ValueError("the parts are no images of one size")
        shape, start = (len(first), sum(part.shape[1] for part in arrays), *first.shape[2:]), 0
        if room is None or room.shape != shape:
            room = array_maker(shape, first.dtype, True)()
        for part, in_place in zip(arrays, self.in_place):
            if not (in_place and np.may_share_memory(part, room)):
                reorder(part, out=room[:, start : start + part.shape[1]])
            start += part.shape[1]
        return room
