"""Convolution as a layer, which packs its weights once."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import asdict
from typing import Any, NamedTuple, get_args

import numpy as np
from numpy.typing import DTypeLike

from nbdnn.api.adapters import gpu
from nbdnn.api.call import DataCall
from nbdnn.api.explanation import Explanation
from nbdnn.api.extras import Extras, Values, layer_quantisers, post_op_operands
from nbdnn.api.operands import Form, Operand, as_host_operand, as_operand, as_out, form_of, setting
from nbdnn.api.options import Keywords, Padding, given, parse_options
from nbdnn.conv.forward import DST, SRC
from nbdnn.conv.geometry import PerAxis
from nbdnn.conv.operands import check_vectors
from nbdnn.eltwise.post_ops import PostOp
from nbdnn.eltwise.quantisers import (
    by_keyword,
    check_quantisers,
)
from nbdnn.layouts.arrays import is_on_device
from nbdnn.layouts.dtypes import type_name
from nbdnn.layouts.memory_desc import MemoryDesc
from nbdnn.layouts.tensor import reorder
from nbdnn.runtime.lazy import lazy
from nbdnn.runtime.memory import kept_scratch
from nbdnn.runtime.program import current_engine
from nbdnn.runtime.shortcut import Shortcut

_MOST_CALLS = 32
_MOST_PACKINGS = 5
_PICKLE_FORMAT = 1
_POST_OPS = {kind.__name__: kind for kind in get_args(PostOp)}


class _Bound(NamedTuple):
    call: DataCall
    packed: np.ndarray
    # Set where plain arrays can go straight to the kernel.
    shortcut: Shortcut | None


def _frozen_copy(value: Any, argument: str) -> np.ndarray:
    array = np.asarray(as_host_operand(value, argument))
    copy = np.array(array, array.dtype.newbyteorder("="), order="C")
    copy.flags.writeable = False
    return copy


class Layer:
    """Its own copy of the weights, packed for each kind of input that it meets."""

    def __init__(
        self, weights: Any, bias: Any, scales: Values, zero_points: Values, keywords: Keywords
    ) -> None:
        self._weights = _frozen_copy(weights, "weights")
        self._options = parse_options(self._weights.shape, keywords)
        self._constants = {} if bias is None else {"bias": _frozen_copy(bias, "bias")}
        self._constants |= layer_quantisers(scales, zero_points)
        types = {"weights": type_name(self._weights.dtype)} | (
            {"dst": dtype} if (dtype := self._options.dtype) else {}
        )
        descs = {name: MemoryDesc(each.shape, each.dtype) for name, each in self._constants.items()}
        check_vectors(descs, self._options.channels, types)
        check_quantisers(self._constants, types)
        self._buffers = tuple(self._constants.values())
        self._calls: dict[tuple[Any, ...], _Bound] = {}
        self._latest: dict[tuple[Any, ...], _Bound] = {}  # by what is quick to look at
        self._packings: dict[MemoryDesc, np.ndarray] = {}

    @property
    def weights(self) -> np.ndarray:
        """The plain weights, read-only."""
        return self._weights.view()

    @property
    def bias(self) -> np.ndarray | None:
        return self._constants["bias"].view() if "bias" in self._constants else None

    def __call__(
        self, src: Any, *, operands: Sequence[Any] = (), out: Operand | None = None
    ) -> Any:
        # This much runs on every call, and small layers take only a microsecond themselves.
        usual = type(src) is np.ndarray and type(operands) in (tuple, list)
        if usual and (
            bound := self._latest.get((src.shape, len(operands), out is None, setting()))
        ):
            call, packed, shortcut = bound
            result = call.dst.allocate() if out is None else out
            scratch = kept_scratch.buffer
            if shortcut and shortcut.attempt(
                scratch, src, packed, result, *self._buffers, *operands
            ):
                return result
        if not usual and is_on_device(src):
            return self._on_devices.run(src, post_op_operands(operands), out)
        return self._checked_call(src, operands, out)

    @lazy
    def _on_devices(self) -> Any:
        return gpu().Resident(self._options, self._weights, self._constants)

    def _checked_call(self, src: Any, operands: Any, out: Operand | None) -> Any:
        src, extras, target, forms = self._adopt(src, operands, out)
        bound = self._calls.get(key := (forms, current_engine(), setting()))
        call = bound.call if bound else self._plan(*forms)
        result = call.dst.prepare(target)
        call.check_values(src, self._weights, extras, target)
        bound = bound or self._bind(key, call, [src, result, *extras.values()])
        call.compute(src, bound.packed, extras, result, fresh=out is None)
        if bound.shortcut:
            self._latest[src.shape, len(operands), out is None, setting()] = bound
        return result if out is None else out

    def _adopt(
        self, src: Any, operands: Any, out: Any
    ) -> tuple[Operand, Extras, Operand | None, tuple[Any, ...]]:
        """A call's arrays, and then their forms."""
        src, out = as_operand(src, "src"), None if out is None else as_out(out)
        extras = {**self._constants, **post_op_operands(operands)}
        forms = tuple(zip(extras, map(form_of, extras.values())))
        return src, extras, out, (form_of(src), forms, None if out is None else form_of(out))

    def _plan(self, src: Form, extras: tuple[tuple[str, Form], ...], out: Form | None) -> DataCall:
        weights = MemoryDesc(self._weights.shape, self._weights.dtype, "any")
        return DataCall(self._options, src, weights, extras, out, current_engine())

    def _bind(self, key: tuple[Any, ...], call: DataCall, arrays: list[Any]) -> _Bound:
        """`arrays` has src, dst and the extras."""
        layout = call.pd.weights
        packed = self._packings.get(layout)
        if packed is None:
            packed = reorder(self._weights.reshape(layout.shape), layout).buffer
            if len(self._packings) >= _MOST_PACKINGS:
                self._packings, self._calls, self._latest = {}, {}, {}
            self._packings[layout] = packed
        if len(self._calls) >= _MOST_CALLS:
            self._calls, self._latest = {}, {}
        shortcut, program, bindings = (
            None,
            call.primitive.program,
            (call.src, call.dst, *call.extras.values()),
        )
        plain = all(
            each.is_plain and isinstance(array, np.ndarray) for each, array in zip(bindings, arrays)
        )
        if program and plain and not call.may_overflow:
            arrays.insert(1, packed)
            read = SRC.array, *range(3 + len(self._buffers), len(arrays))
            shortcut = Shortcut(program, arrays, read, DST.array)
        self._calls[key] = bound = _Bound(call, packed, shortcut)
        return bound

    def explain(
        self, src: Any, *, operands: Sequence[Any] = (), out: Operand | None = None
    ) -> Explanation:
        """What calling the layer would do. Nothing is compiled or run."""
        if is_on_device(src):
            planned = self._on_devices.plan(src, post_op_operands(operands), out)
            return Explanation.of(planned[0].search)
        return Explanation.of(self._plan(*self._adopt(src, operands, out)[3]).search)

    def _keywords(self) -> dict[str, Any]:
        keywords = self._options._asdict()
        del keywords["weights_shape"]
        del keywords["output_padding" if keywords["output_padding"] is None else "padding_mode"]
        attributes = keywords.pop("attributes")
        keywords |= by_keyword(self._constants)
        return keywords | {"post_ops": attributes.post_ops, "fpmath": attributes.fpmath}

    def __repr__(self) -> str:
        keywords = ", ".join(f"{name}={value!r}" for name, value in self._keywords().items())
        return (
            f"{type(self).__name__}({self._weights.dtype}{list(self._weights.shape)}, {keywords})"
        )

    def __getstate__(self) -> dict[str, Any]:
        # Plain values under the public name only, so that any release on any CPU can load them.
        keywords = self._keywords()
        keywords["post_ops"] = [(type(op).__name__, asdict(op)) for op in keywords["post_ops"]]
        state = {"format": _PICKLE_FORMAT, "weights": self._weights, "bias": self.bias}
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
        padding_mode: str = "zeros",
        channels_last: bool = False,
        post_ops: Iterable[PostOp | str] = (),
        scales: Values = None,
        zero_points: Values = None,
        fpmath: str = "strict",
        dtype: DTypeLike | None = None,
        algorithm: str = "auto",
    ) -> None:
        keywords = Keywords(
            stride, padding, dilation, groups, channels_last, dtype, algorithm, post_ops, fpmath
        )._replace(padding_mode=padding_mode)
        super().__init__(weights, bias, scales, zero_points, keywords)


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
        scales: Values = None,
        zero_points: Values = None,
        fpmath: str = "strict",
        dtype: DTypeLike | None = None,
        algorithm: str = "auto",
    ) -> None:
        keywords = Keywords(
            stride,
            padding,
            dilation,
            groups,
            channels_last,
            dtype,
            algorithm,
            post_ops,
            fpmath,
            given(output_padding),
        )
        super().__init__(weights, bias, scales, zero_points, keywords)


Convolution.__module__ = Deconvolution.__module__ = "nbdnn"
