"""One call for the gradients of the weights and the bias, planned from the forms of its arrays."""

from __future__ import annotations

from typing import Any

import numpy as np

from nbdnn.api.axes import DataAxes
from nbdnn.api.operands import Binding, Form, Operand, allocator, described, form_of
from nbdnn.api.options import Options
from nbdnn.api.shapes import fitted_problem, fitting_weights_shape
from nbdnn.conv.desc import ConvDesc
from nbdnn.dispatch.primitive import Primitive
from nbdnn.dispatch.registry import search
from nbdnn.layouts.arrays import as_array, class_name
from nbdnn.layouts.dtypes import is_float, numpy_type, product_type
from nbdnn.layouts.memory_desc import MemoryDesc
from nbdnn.layouts.tensor import check_distinct, check_writable
from nbdnn.runtime.lazy import lazy
from nbdnn.runtime.program import Engine


def named_pair(out: Any) -> dict[str, Any]:
    if not isinstance(out, tuple | list) or len(out) != 2:
        length = f" of length {len(out)}" if isinstance(out, tuple | list) else ""
        raise TypeError(
            f"out is a {class_name(out)}{length}; expected a pair (diff_weights, diff_bias)"
        )
    return {"out[0]": out[0], "out[1]": out[1]}


class WeightsCall:
    """For a deconvolution, the convolution's src and diff_dst are its diff_dst and src."""

    def __init__(self, options: Options, src: Form, diff_dst: Form, engine: Engine) -> None:
        given = described(src)[0], described(diff_dst)[0]
        axes = DataAxes(given[0].shape, options, "src")
        dst_axes = DataAxes(given[1].shape, options, "diff_dst")
        shapes = axes.logical(given[0]).shape, dst_axes.logical(given[1]).shape
        problem = fitted_problem(options, *shapes)
        if problem is None:
            fitting = fitting_weights_shape(options, *shapes)
            fits = min(fitting) > 0 and fitted_problem(
                options._replace(weights_shape=fitting), *shapes
            )
            raise ValueError(
                f"weights_shape is {options.weights_shape}, which does not take src "
                f"{given[0].shape} to diff_dst {given[1].shape}; expected "
                + (f"{fitting}" if fits else "other arrays, stride, padding, dilation or groups")
            )
        product = product_type(given[0].dtype, given[1].dtype)
        self.result_type = dtype = options.dtype or (product if is_float(product) else "f64")
        self.options, self.src, self.dst = options, Binding(src), Binding(diff_dst)
        self.exchanged = options.output_padding is not None
        data = axes.logical(self.src.desc), dst_axes.logical(self.dst.desc)
        weights = MemoryDesc(options.weights_shape, dtype, "abx")
        bias = MemoryDesc((problem.oc,), dtype, "a")
        self.results = weights, MemoryDesc((shapes[1][1],), dtype, "a")
        self.allocators = allocator(weights, False), allocator(bias, False)
        request = ConvDesc.unchecked(
            "backward_weights",
            problem,
            data[self.exchanged],
            weights.split_first_axis(options.groups),
            data[not self.exchanged],
            None if self.exchanged else bias,
            options.attributes,
            options.algorithm,
        )
        self.search = search(request, engine)
        self.pd = self.search.best

    def check_out(self, out: Any) -> None:
        dtype = numpy_type(self.result_type)
        for (name, target), made in zip(named_pair(out).items(), self.results):
            if not isinstance(target, np.ndarray):
                raise TypeError(f"{name} is a {class_name(target)}; expected a NumPy array")
            array = as_array(target, name)
            if array.shape != made.shape:
                raise ValueError(f"{name} has shape {array.shape}; expected {made.shape}")
            if array.dtype.name != dtype.name:
                raise TypeError(
                    f"{name} has type {array.dtype}; expected {dtype}, "
                    f"or dtype='{array.dtype.name}' to convert the result"
                )
            check_writable(array, name)
            check_distinct(described(form_of(array))[0], name)
        if np.shares_memory(*out):
            raise ValueError("out[0] and out[1] overlap; expected separate arrays")

    @lazy
    def primitive(self) -> Primitive:
        return self.pd.create()

    def compute(self, src: Operand, diff_dst: Operand) -> list[Any]:
        """The gradients of the weights and, unless `exchanged`, of the bias."""
        data, weights = (self.src.buffer(src), self.dst.buffer(diff_dst)), self.allocators[0]()
        if self.exchanged:
            self.primitive.run(data[1], weights, data[0])
            return [weights]
        self.primitive.run(data[0], weights, data[1], bias := self.allocators[1]())
        return [weights, bias]
