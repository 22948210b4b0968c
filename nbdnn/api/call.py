"""One call that takes data to data, planned from the forms of its arrays and then run on them."""

from __future__ import annotations

from typing import Any

import numpy as np

from nbdnn.api.operands import (
    Form,
    Operand,
    allocator,
    assign,
    converted,
    described,
    memory_order,
)
from nbdnn.api.options import Options
from nbdnn.api.overflow import check_integer_range
from nbdnn.api.shapes import fitted_problem, fitting_src_shape, layer_problem
from nbdnn.api.types import compute_type, default_type
from nbdnn.conv.desc import ConvDesc
from nbdnn.conv.geometry import check_bias
from nbdnn.conv.problem import Problem
from nbdnn.dispatch.primitive import Primitive
from nbdnn.dispatch.registry import search
from nbdnn.layouts.arrays import as_array, ascending, class_name
from nbdnn.layouts.dtypes import is_float
from nbdnn.layouts.memory_desc import MemoryDesc
from nbdnn.layouts.tensor import Tensor, check_distinct, check_writable, snapshot
from nbdnn.runtime.lazy import lazy
from nbdnn.runtime.program import Engine


class Binding:
    """How a kernel gets at one operand: where it lies, or through a converted copy."""

    def __init__(self, form: Form, dtype: str, contiguous: bool = False) -> None:
        self.given, exact = described(form)
        self.in_place = exact and self.given.dtype == dtype
        if contiguous:
            self.in_place &= self.given == self.given.with_layout(self.given.tag)
        self.desc = (
            self.given if self.in_place else MemoryDesc(self.given.shape, dtype, self.given.tag)
        )

    def buffer(self, operand: Operand) -> np.ndarray:
        if not self.in_place:
            return converted(operand, self.desc).buffer
        if isinstance(operand, Tensor):
            return operand.buffer
        return ascending(operand) if self.desc.offset else operand


class DataAxes:
    """Maps between the user's axes of src or dst and (N, C, *spatial)."""

    def __init__(self, shape: tuple[int, ...], options: Options, argument: str) -> None:
        rank = len(options.weights_shape)
        if len(shape) not in (rank, rank - 1):
            axes = "*spatial, C" if options.channels_last else "C, *spatial"
            index = "[..., None]" if options.channels_last else "[None]"
            plain = len(shape) == rank - 2
            raise ValueError(
                f"{argument} has shape {shape}; expected (N, {axes}) or ({axes}) with {rank - 2} "
                f"spatial axes, as weights has shape {options.weights_shape}"
                + (f"; for a plain image pass {argument}{index}" if plain else "")
            )
        self.batched = len(shape) == rank
        self.positions = [0, *range(2, rank), 1] if options.channels_last else None

    def logical(self, desc: MemoryDesc) -> MemoryDesc:
        desc = desc if self.batched else desc.split_first_axis(1)
        return desc.permute(self.positions) if self.positions else desc

    def users(self, desc: MemoryDesc) -> MemoryDesc:
        if self.positions:
            desc = desc.permute([self.positions.index(axis) for axis in sorted(self.positions)])
        return desc if self.batched else desc.without_first_axis()


def as_out(out: Any) -> Operand:
    if not isinstance(out, Tensor | np.ndarray):
        raise TypeError(f"out is a {class_name(out)}; expected a NumPy array or an nbdnn.Tensor")
    return out if isinstance(out, Tensor) else as_array(out, "out")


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


class DataCall:
    """All checks and choices for one combination of forms. `weights` may have the layout `any`.

    With `src_shape`, this is the layer's gradient: `src` is diff_dst, and the result diff_src.
    """

    def __init__(
        self,
        options: Options,
        src: Form,
        weights: Form,
        bias: Form | None,
        out: Form | None,
        engine: Engine,
        src_shape: tuple[int, ...] | None = None,
    ) -> None:
        given_src, given_weights = described(src)[0], described(weights)[0]
        given_bias = described(bias)[0] if bias else None
        self._src_name = "src" if src_shape is None else "diff_dst"
        axes = DataAxes(given_src.shape, options, self._src_name)
        logical_src = axes.logical(given_src)
        if src_shape is None:
            problem = layer_problem(options, logical_src.shape)
        else:
            problem = _gradient_problem(options, axes, src_shape, logical_src)
        self.transposed = (options.output_padding is None) != (src_shape is None)
        result_shape = problem.src_shape if self.transposed else problem.dst_shape
        if given_bias:
            check_bias(given_bias.shape, result_shape[1])
        inputs = given_src.dtype, given_weights.dtype
        result_type = options.dtype or default_type(*inputs)
        whole = options.attributes.keeps_integers and not (
            given_bias and is_float(given_bias.dtype)
        )
        whole &= not (options.attributes.reads_dst and is_float(result_type))
        self.dtype = dtype = compute_type(*inputs, result_type, whole)
        self.options, self.has_out = options, out is not None
        result = axes.users(MemoryDesc(result_shape, result_type, memory_order(logical_src)))
        self.allocate = allocator(result, isinstance(src, MemoryDesc))
        self.src, self.dst = Binding(src, dtype), Binding(out or result, dtype)
        self.bias = Binding(bias, dtype, contiguous=True) if bias else None
        self._check_out(out, result)
        self.weights = Binding(weights, dtype)
        if given_weights.is_any:
            self.weights.desc = given_weights.with_type(dtype)
        elif options.groups > 1 and given_weights.blocks:
            # Blocks may straddle groups, so these go through plain memory.
            self.weights.in_place, self.weights.desc = False, self.weights.desc.with_layout("abx")
        kernel = self.weights.desc
        data = axes.logical(self.src.desc), axes.logical(self.dst.desc)
        request = ConvDesc.unchecked(
            "backward_data" if self.transposed else "forward",
            problem,
            data[self.transposed],
            kernel.split_first_axis(options.groups) if options.groups > 1 else kernel,
            data[not self.transposed],
            self.bias.desc if self.bias else None,
            options.attributes,
            options.algorithm,
        )
        self.search = search(request, engine)
        self.pd = self.search.best

    def _check_out(self, form: Form | None, result: MemoryDesc) -> None:
        out = self.dst.given
        if self.options.attributes.reads_dst and form is None:
            raise ValueError("out is None; expected the array that the Sum post-op adds to")
        if out.shape != result.shape:
            raise ValueError(f"out has shape {out.shape}; expected {result.shape}")
        if out.dtype != result.dtype:
            raise TypeError(
                f"out has type {out.numpy_dtype}; expected {result.numpy_dtype}, "
                f"or dtype='{out.numpy_dtype}' to convert the result"
            )
        check_distinct(out, "out")
        if form and not described(form)[1]:  # The strides are in bytes, and may split elements.
            in_bytes = MemoryDesc((*out.shape, out.numpy_dtype.itemsize), "u8", (*out.strides, 1))
            check_distinct(in_bytes, "out, as bytes,")

    @lazy
    def primitive(self) -> Primitive:
        return self.pd.create()

    def result(self, out: Operand | None) -> Operand:
        if out is None:
            return self.allocate()
        check_writable(out.buffer if isinstance(out, Tensor) else out, "out")
        return out

    def check_range(
        self, src: Operand, weights: Operand, bias: Operand | None, out: Operand | None
    ) -> None:
        if self.dtype == "s64":
            added = out if self.options.attributes.reads_dst else None
            plain = np.asarray(weights)
            if self.transposed:  # A row for each channel of the result, with its own group's terms.
                grouped = plain.reshape(self.options.groups, -1, *plain.shape[1:])
                plain = grouped.swapaxes(1, 2).reshape(self.options.groups * plain.shape[1], -1)
            check_integer_range(src, plain, bias, added, self._src_name)

    def compute(
        self, src: Operand, weights: np.ndarray, bias: Operand | None, result: Operand, fresh: bool
    ) -> None:
        """`weights` is the buffer for the kernel. A `fresh` result overlaps nothing."""
        inputs = [self.src.buffer(src), weights]
        if self.bias and bias is not None:
            inputs.append(self.bias.buffer(bias))
        if self.dst.in_place:
            dst = self.dst.buffer(result)
            if not fresh:
                inputs = self._apart_from(dst, inputs)
            self.primitive.run(*inputs[:2], dst, *inputs[2:])
            return
        desc = self.dst.desc
        staged = (
            converted(result, desc) if self.options.attributes.reads_dst else Tensor.empty(desc)
        )
        self.primitive.run(*inputs[:2], staged.buffer, *inputs[2:])
        assign(result, staged)

    def _apart_from(self, dst: np.ndarray, inputs: list[np.ndarray]) -> list[np.ndarray]:
        read = (
            desc
            for role, desc in self.pd.desc.arguments.items()
            if role not in self.pd.desc.outputs
        )
        return [
            snapshot(Tensor.trusted(layout, data)).buffer
            if np.may_share_memory(data, dst)
            else data
            for layout, data in zip(read, inputs)
        ]
