"""Convolution as a layer, which packs its weights once."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import asdict
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from nbdnn.api.call import DataCall, as_out
from nbdnn.api.explanation import Explanation
from nbdnn.api.operands import Operand, as_operand, form_of
from nbdnn.api.options import Padding, given, parse_options
from nbdnn.conv.forward import DST, SRC
from nbdnn.conv.geometry import PerAxis, check_bias
from nbdnn.dispatch import cache
from nbdnn.eltwise.attributes import Eltwise, PostOp, Sum
from nbdnn.layouts.memory_desc import MemoryDesc
from nbdnn.layouts.tensor import reorder
from nbdnn.runtime import threads
from nbdnn.runtime.memory import kept_scratch
from nbdnn.runtime.program import current_engine
from nbdnn.runtime.shortcut import Shortcut
from nbdnn.simd.targets import chosen_target

_MOST_CALLS = 32
_MOST_PACKINGS = 5
_PICKLE_FORMAT = 1
_POST_OPS = {"Eltwise": Eltwise, "Sum": Sum}


class _Bound(NamedTuple):
    call: DataCall
    packed: np.ndarray
    # Set where plain arrays can go straight to the kernel.
    shortcut: Shortcut | None
    bias: np.ndarray | None


def _frozen_copy(value: Any, argument: str) -> np.ndarray:
    array = np.asarray(as_operand(value, argument))
    copy = np.array(array, array.dtype.newbyteorder("="), order="C")
    copy.flags.writeable = False
    return copy


class Layer:
    """Its own copy of the weights, packed for each kind of input that it meets."""

    def __init__(self, weights: Any, bias: Any, *options: Any) -> None:
        self._weights = _frozen_copy(weights, "weights")
        self._bias = None if bias is None else _frozen_copy(bias, "bias")
        shape = self._weights.shape
        self._options = parse_options(shape, *options)
        if self._bias is not None:
            transposed = self._options.output_padding is not None
            check_bias(
                self._bias.shape, shape[1] * self._options.groups if transposed else shape[0]
            )
        self._calls: dict[tuple[Any, ...], _Bound] = {}
        self._latest: dict[tuple[Any, ...], _Bound] = {}  # by the shape of src alone
        self._packings: dict[MemoryDesc, np.ndarray] = {}

    @property
    def weights(self) -> np.ndarray:
        """The plain weights, read-only."""
        return self._weights.view()

    @property
    def bias(self) -> np.ndarray | None:
        return None if self._bias is None else self._bias.view()

    def __call__(self, src: Any, *, out: Operand | None = None) -> Any:
        # This much runs on every call, and small layers take only a microsecond themselves.
        setting = chosen_target.get(), threads.chosen_threads, cache.generation
        if type(src) is np.ndarray and (bound := self._latest.get((src.shape, setting))):
            call, packed, shortcut, bias = bound
            if shortcut and (out is not None or not call.has_out):
                result = call.allocate() if out is None else out
                if shortcut.attempt(
                    shortcut.words, (src, packed, result, bias), kept_scratch.buffer
                ):
                    return result
        return self._checked_call(src, out)

    def _checked_call(self, src: Any, out: Operand | None) -> Any:
        src, target = as_operand(src, "src"), None if out is None else as_out(out)
        setting = chosen_target.get(), threads.get_num_threads(), cache.generation
        key = form_of(src), None if target is None else form_of(target), setting
        bound = self._calls.get(key)
        call = bound.call if bound else self._plan(src, target)
        result = call.result(target)
        call.check_range(src, self._weights, self._bias, target)
        bound = bound or self._bind(key, call, src, result)
        call.compute(src, bound.packed, self._bias, result, fresh=out is None)
        if bound.shortcut:
            self._latest[src.shape, setting] = bound
        return result if out is None else out

    def _plan(self, src: Operand, out: Operand | None) -> DataCall:
        return DataCall(
            self._options,
            form_of(src),
            MemoryDesc(self._weights.shape, self._weights.dtype, "any"),
            None if self._bias is None else form_of(self._bias),
            None if out is None else form_of(out),
            current_engine(),
        )

    def _bind(self, key: tuple[Any, ...], call: DataCall, src: Operand, dst: Operand) -> _Bound:
        layout = call.pd.weights
        packed = self._packings.get(layout)
        if packed is None:
            plain = self._weights.astype(layout.numpy_dtype, copy=False).reshape(layout.shape)
            packed = reorder(plain, layout).buffer
            if len(self._packings) >= _MOST_PACKINGS:
                self._packings, self._calls, self._latest = {}, {}, {}
            self._packings[layout] = packed
        if len(self._calls) >= _MOST_CALLS:
            self._calls, self._latest = {}, {}
        direct = call.dtype != "s64" and all(
            binding.in_place and not binding.desc.offset for binding in (call.src, call.dst)
        )
        shortcut, program = None, call.primitive.program
        if direct and program and isinstance(src, np.ndarray) and isinstance(dst, np.ndarray):
            shortcut = Shortcut(program, (src, packed, dst), SRC.array, DST.array)
        bias = call.bias.buffer(self._bias) if call.bias and self._bias is not None else None
        self._calls[key] = bound = _Bound(call, packed, shortcut, bias)
        return bound

    def explain(self, src: Any, *, out: Operand | None = None) -> Explanation:
        """What calling the layer would do. Nothing is compiled or run."""
        target = None if out is None else as_out(out)
        return Explanation.of(self._plan(as_operand(src, "src"), target).search)

    def _keywords(self) -> dict[str, Any]:
        keywords = self._options._asdict()
        del keywords["weights_shape"]
        if keywords["output_padding"] is None:
            del keywords["output_padding"]
        keywords["post_ops"] = keywords.pop("attributes").post_ops
        return keywords

    def __repr__(self) -> str:
        keywords = ", ".join(f"{name}={value!r}" for name, value in self._keywords().items())
        return (
            f"{type(self).__name__}({self._weights.dtype}{list(self._weights.shape)}, {keywords})"
        )

    def __getstate__(self) -> dict[str, Any]:
        # Plain values under the public name only, so that any release on any CPU can load them.
        keywords = self._keywords()
        keywords["post_ops"] = [(type(op).__name__, asdict(op)) for op in keywords["post_ops"]]
        state = {"format": _PICKLE_FORMAT, "weights": self._weights, "bias": self._bias}
        return state | keywords

    def __setstate__(self, state: dict[str, Any]) -> None:
        keywords = dict(state)
        if (found := keywords.pop("format")) != _PICKLE_FORMAT:
            raise ValueError(
                f"the pickled layer has format {found}; expected {_PICKLE_FORMAT}. Upgrade nbdnn"
            )
        keywords["post_ops"] = [_POST_OPS[name](**fields) for name, fields in state["post_ops"]]
        kind = Deconvolution if isinstance(self, Deconvolution) else Convolution
        kind.__init__(self, **keywords)  # type: ignore[arg-type]


class Convolution(Layer):
    """A convolution with its own copy of the weights, for any batch and image size.

    The keywords are those of `convolution`. Threads may share a layer, and it can be pickled.
    """

    def __init__(
        self,
        weights: Any,
        bias: Any = None,
        *,
        stride: PerAxis = 1,
        padding: Padding = 0,
        dilation: PerAxis = 1,
        groups: int = 1,
        channels_last: bool = False,
        post_ops: Iterable[PostOp | str] = (),
        dtype: DTypeLike | None = None,
        algorithm: str = "auto",
    ) -> None:
        super().__init__(
            weights,
            bias,
            stride,
            padding,
            dilation,
            groups,
            channels_last,
            post_ops,
            dtype,
            algorithm,
            None,
        )


class Deconvolution(Layer):
    """A deconvolution with its own copy of the weights, for any batch and image size.

    The keywords are those of `deconvolution`. Threads may share a layer, and it can be pickled.
    """

    def __init__(
        self,
        weights: Any,
        bias: Any = None,
        *,
        stride: PerAxis = 1,
        padding: Padding = 0,
        output_padding: PerAxis = 0,
        dilation: PerAxis = 1,
        groups: int = 1,
        channels_last: bool = False,
        post_ops: Iterable[PostOp | str] = (),
        dtype: DTypeLike | None = None,
        algorithm: str = "auto",
    ) -> None:
        super().__init__(
            weights,
            bias,
            stride,
            padding,
            dilation,
            groups,
            channels_last,
            post_ops,
            dtype,
            algorithm,
            given(output_padding),
        )


Convolution.__module__ = Deconvolution.__module__ = "nbdnn"
