"""A call of a convolution, a deconvolution, or the gradient of either's src."""

from __future__ import annotations

import numpy as np

from nbdnn.api.axes import DataAxes
from nbdnn.api.call import Call, Inputs
from nbdnn.api.operands import Binding, Form, Forms, Operand, Result, memory_order
from nbdnn.api.options import Options
from nbdnn.api.overflow import check_integer_range
from nbdnn.api.shapes import fitted_problem, fitting_src_shape, layer_problem
from nbdnn.conv.desc import ConvDesc
from nbdnn.conv.operands import check_vectors
from nbdnn.conv.problem import Problem
from nbdnn.eltwise.attributes import check_sums
from nbdnn.eltwise.quantisers import (
    ROLES,
    check_quantisers,
)
from nbdnn.layouts.dtypes import itemsize, numpy_type, product_type
from nbdnn.layouts.memory_desc import MemoryDesc
from nbdnn.runtime.program import Engine


def _gradient_problem(
    options: Options, axes: DataAxes, src_shape: tuple[int, ...], diff_dst: MemoryDesc
) -> Problem:
    given = axes.users(diff_dst).shape
    if len(src_shape) == len(given) and min(src_shape) >= 0:
        logical = axes.logical(MemoryDesc(src_shape, "f32")).shape
        if problem := fitted_problem(options, logical, diff_dst.shape):
            return problem
    fitting = fitting_src_shape(options, diff_dst.shape)
    expected = "another diff_dst, or other weights, stride, padding, dilation or groups"
    if min(fitting) >= 0 and fitted_problem(options, fitting, diff_dst.shape):
        expected = f"one that does, such as {axes.users(MemoryDesc(fitting, 'f32')).shape}"
    raise ValueError(
        f"src_shape is {src_shape}, which weights {options.weights_shape} do not take to diff_dst "
        f"{given}; expected {expected}"
    )


class DataCall(Call):
    """The inputs are the data, the weights, whose layout may be `any`, and then the extras.

    With `src_shape`, this is the layer's gradient: the data is diff_dst, and the result diff_src.
    """

    def __init__(
        self,
        options: Options,
        forms: Forms,
        out: Form | None,
        engine: Engine,
        src_shape: tuple[int, ...] | None = None,
    ) -> None:
        self.options, inputs = options, {name: Binding(form) for name, form in forms}
        (name, src), (_, weights), *extras = inputs.items()
        axes = DataAxes(src.given.shape, options, name)
        logical_src = axes.logical(src.given)
        if src_shape is None:
            problem = layer_problem(options, logical_src.shape)
        else:
            problem = _gradient_problem(options, axes, src_shape, logical_src)
        self.transposed = (options.output_padding is None) != (src_shape is None)

        factors = logical_src.dtype, weights.desc.dtype
        shape = problem.src_shape if self.transposed else problem.dst_shape
        made = MemoryDesc(shape, options.dtype or product_type(*factors), memory_order(logical_src))
        self._types = dict(zip(ROLES, (*factors, made.dtype)))
        others = {name: binding.desc for name, binding in extras}
        others |= axes.operands(others, options.attributes, made)
        check_vectors(others, (logical_src.shape[1], made.shape[1]), self._types)
        if options.attributes.reads_dst and out is None:
            raise ValueError("out is None; expected the array that the Sum post-op adds to")
        check_sums(options.attributes, made.dtype)
        result = Result(axes.users(made), out, isinstance(forms[0][1], MemoryDesc))

        if options.groups > 1 and weights.desc.blocks:
            # Blocks may straddle groups, so these go through plain memory.
            weights.in_place, weights.desc = False, weights.desc.with_layout("abx")
        kernel = weights.desc
        data = axes.logical(src.desc), axes.logical(result.desc)
        request = ConvDesc.unchecked(
            "backward_data" if self.transposed else "forward",
            problem,
            data[self.transposed],
            kernel.split_first_axis(options.groups) if options.groups > 1 else kernel,
            data[not self.transposed],
            others.pop("bias", None),
            options.attributes,
            options.algorithm,
            operands=tuple(others.items()),
        )
        wide = request.arithmetic.sums == "s64" or any(
            itemsize(t.dtype) == 8 for t in request.arguments.values()
        )
        self.may_overflow = request.arithmetic.epilogue == "s64" and wide
        super().__init__(request, engine, inputs, result)

    def check_values(self, inputs: Inputs, out: Operand | None) -> None:
        check_quantisers(inputs, self._types, scales=False)
        if not self.may_overflow:
            return
        (name, src), (_, weights), *_ = inputs.items()
        added, old, plain = [inputs.get("bias")], np.asarray(out), np.asarray(weights)
        for dtype in self.options.attributes.summed_types(self._types["dst"]):
            added.append(old.view(numpy_type(dtype).newbyteorder(old.dtype.byteorder)))
        if self.transposed:  # A row for each channel of the result, with its own group's terms.
            grouped = plain.reshape(self.options.groups, -1, *plain.shape[1:])
            plain = grouped.swapaxes(1, 2).reshape(self.options.groups * plain.shape[1], -1)
        check_integer_range(src, plain, added, name)
