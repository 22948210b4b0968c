"""Convolution as a layer, which packs its weights once."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import asdict
from typing import Any, get_args

import numpy as np
from numpy.typing import DTypeLike

from nbdnn.api.adapters import gpu
from nbdnn.api.data_call import DataCall
from nbdnn.api.explanation import Explanation
from nbdnn.api.extras import Values, layer_quantisers, named_operands, post_op_operands
from nbdnn.api.operands import (
    Operand,
    as_host_operand,
    as_operand,
    as_out,
    forms_of,
    setting,
)
from nbdnn.api.options import Keywords, Padding, parse_options
from nbdnn.api.repeats import Repeats
from nbdnn.conv.operands import check_vectors
from nbdnn.dispatch.cache import Memo
from nbdnn.eltwise.post_ops import PostOp
from nbdnn.eltwise.quantisers import (
    by_keyword,
    check_quantisers,
)
from nbdnn.layouts.arrays import is_on_device
from nbdnn.layouts.checks import PerAxis
from nbdnn.layouts.dtypes import type_name
from nbdnn.layouts.memory_desc import MemoryDesc
from nbdnn.layouts.tensor import reorder
from nbdnn.runtime.lazy import lazy
from nbdnn.runtime.program import current_engine

_MOST_CALLS = 32
_MOST_PACKINGS = 5
_PICKLE_FORMAT = 1
_POST_OPS = {kind.__name__: kind for kind in get_args(PostOp)}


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
        self._calls, self._repeats = Memo[DataCall](_MOST_CALLS), Repeats(_MOST_CALLS)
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
        is_listed = type(operands) in (tuple, list)
        if is_listed and (result := self._repeats.run(None, out, src, *operands)) is not None:
            return result
        if is_on_device(src):
            return self._on_devices.run(src, post_op_operands(operands), out)
        call, inputs, target = self._plan(src, operands, out)
        result = call.prepare(inputs, target)
        inputs["weights"] = self._packed(call.pd.weights)
        call.compute(inputs, result, out is None)
        given = {"src": src} | named_operands(operands)
        self._repeats.learn(None, call, inputs, result, out is None, given)
        return result if out is None else out

    @lazy
    def _on_devices(self) -> Any:
        return gpu().Resident(self._options, self._weights, self._constants)

    def _plan(
        self, src: Any, operands: Any, out: Any
    ) -> tuple[DataCall, dict[str, Operand], Operand | None]:
        inputs = {"src": as_operand(src, "src"), "weights": self._weights} | self._constants
        inputs |= post_op_operands(operands)
        (data, _, *extras), result = forms_of(inputs, out := as_out(out))
        key = data, *extras, result, current_engine(), setting()
        if not (call := self._calls.get(key)):
            weights = MemoryDesc(self._weights.shape, self._weights.dtype, "any")
            forms = data, ("weights", weights), *extras
            call = self._calls.keep(key, DataCall(self._options, forms, result, current_engine()))
        return call, inputs, out

    def _packed(self, layout: MemoryDesc) -> np.ndarray:
        if (packed := self._packings.get(layout)) is None:
            if len(self._packings) >= _MOST_PACKINGS:
                self._packings, self._repeats = {}, Repeats(_MOST_CALLS)
            packed = reorder(self._weights.reshape(layout.shape), layout).buffer
            self._packings[layout] = packed
        return packed

    def explain(
        self, src: Any, *, operands: Sequence[Any] = (), out: Operand | None = None
    ) -> Explanation:
        """What calling the layer would do. Nothing is compiled or run."""
        if is_on_device(src):
            planned = self._on_devices.plan(src, post_op_operands(operands), out)
            return Explanation.of(planned[0].search)
        return Explanation.of(self._plan(src, operands, out)[0].search)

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
        super().__init__(weights, bias, scales, zero_points, Keywords.of(locals()))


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
        super().__init__(weights, bias, scales, zero_points, Keywords.of(locals()))


Convolution.__module__ = Deconvolution.__module__ = "nbdnn"
