"""One call that takes data to data, planned from the forms of its arrays and then run on them."""

from __future__ import annotations

import numpy as np

from nbdnn.api.extras import Extras
from nbdnn.api.operands import Binding, Form, Operand, Result, memory_order
from nbdnn.api.options import Options
from nbdnn.api.overflow import check_integer_range
from nbdnn.api.shapes import fitted_problem, fitting_src_shape, layer_problem
from nbdnn.conv.desc import ConvDesc
from nbdnn.conv.operands import check_vectors
from nbdnn.conv.problem import Problem
from nbdnn.dispatch.primitive import Primitive
from nbdnn.dispatch.registry import search
from nbdnn.eltwise.attributes import check_operand_count, check_sums
from nbdnn.eltwise.post_ops import Prelu
from nbdnn.eltwise.quantisers import (
    QUANTISERS,
    ROLES,
    check_quantisers,
)
from nbdnn.layouts.dtypes import itemsize, numpy_type, product_type
from nbdnn.layouts.memory_desc import MemoryDesc, check_broadcast
from nbdnn.runtime.lazy import lazy
from nbdnn.runtime.program import Engine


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
                + f"; for a plain image pass {argument}{index}, or use nbdnn.ndimage, which has "
                "SciPy's flip, centre and borders" * plain
            )
        self.batched = len(shape) == rank
        self.positions = [0, *range(2, rank), 1] if options.channels_last else None

    def logical(self, desc: MemoryDesc) -> MemoryDesc:
        desc = desc if self.batched else desc.split_first_axis(1)
        return desc.permute(self.positions) if self.positions else desc

    def operand(
        self, argument: str, desc: MemoryDesc, dst: MemoryDesc, is_slope: bool
    ) -> MemoryDesc:
        """It broadcasts against the result as in NumPy, but a vector of slopes is per channel."""
        rank, shape, given = len(dst.shape), self.users(dst).shape, desc.shape
        if is_slope and len(given) == 1:
            if given not in ((1,), dst.shape[1:2]):
                raise ValueError(
                    f"{argument} has shape {given}; "
                    f"expected one slope, or {dst.shape[1]}, one per channel"
                )
            return desc.along(1, rank)
        while len(desc.shape) < len(shape):
            desc = desc.split_first_axis(1)
        check_broadcast(argument, desc, shape, given)
        return self.logical(desc)

    def users(self, desc: MemoryDesc) -> MemoryDesc:
        if self.positions:
            desc = desc.permute([self.positions.index(axis) for axis in sorted(self.positions)])
        return desc if self.batched else desc.without_first_axis()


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
        extras: tuple[tuple[str, Form], ...],
        out: Form | None,
        engine: Engine,
        src_shape: tuple[int, ...] | None = None,
    ) -> None:
        self.options, self.src, self.weights = options, Binding(src), Binding(weights)
        self.extras = {name: Binding(form) for name, form in extras}
        self._src_name = "src" if src_shape is None else "diff_dst"
        axes = DataAxes(self.src.given.shape, options, self._src_name)
        logical_src = axes.logical(self.src.given)
        if src_shape is None:
            problem = layer_problem(options, logical_src.shape)
        else:
            problem = _gradient_problem(options, axes, src_shape, logical_src)
        self.transposed = (options.output_padding is None) != (src_shape is None)

        inputs = logical_src.dtype, self.weights.desc.dtype
        shape = problem.src_shape if self.transposed else problem.dst_shape
        made = MemoryDesc(shape, options.dtype or product_type(*inputs), memory_order(logical_src))
        self._types = dict(zip(ROLES, (*inputs, made.dtype)))
        others = self._described_extras(axes, logical_src.shape[1], made)
        if options.attributes.reads_dst and out is None:
            raise ValueError("out is None; expected the array that the Sum post-op adds to")
        check_sums(options.attributes, made.dtype)
        self.dst = Result(axes.users(made), out, isinstance(src, MemoryDesc))

        if options.groups > 1 and self.weights.desc.blocks:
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
            others.pop("bias", None),
            options.attributes,
            options.algorithm,
            operands=tuple(others.items()),
        )
        wide = request.arithmetic.sums == "s64" or any(
            itemsize(t.dtype) == 8 for t in request.arguments.values()
        )
        self.may_overflow = request.arithmetic.epilogue == "s64" and wide
        self.needs_checks = self.may_overflow or any(name in QUANTISERS for name in others)
        self.search = search(request, engine)
        self.pd = self.search.best

    def _described_extras(
        self, axes: DataAxes, src_channels: int, dst: MemoryDesc
    ) -> dict[str, MemoryDesc]:
        descs = {name: binding.desc for name, binding in self.extras.items()}
        operands = [name for name in descs if name.startswith("operand")]
        check_operand_count(self.options.attributes, len(operands))
        for index, (name, user) in enumerate(zip(operands, self.options.attributes.operand_users)):
            descs[name] = axes.operand(
                f"operands[{index}]", descs[name], dst, isinstance(user, Prelu)
            )
        check_vectors(descs, (src_channels, dst.shape[1]), self._types)
        return descs

    @lazy
    def primitive(self) -> Primitive:
        return self.pd.create()

    def check_values(
        self, src: Operand, weights: Operand, extras: Extras, out: Operand | None
    ) -> None:
        check_quantisers(extras, self._types, scales=False)
        if self.may_overflow:
            summed = self.options.attributes.summed_types(self._types["dst"])
            added = [
                extras.get("bias"),
                *(
                    np.asarray(out).view(
                        numpy_type(name).newbyteorder(np.asarray(out).dtype.byteorder)
                    )
                    for name in summed
                ),
            ]
            plain = np.asarray(weights)
            if self.transposed:  # A row for each channel of the result, with its own group's terms.
                grouped = plain.reshape(self.options.groups, -1, *plain.shape[1:])
                plain = grouped.swapaxes(1, 2).reshape(self.options.groups * plain.shape[1], -1)
            check_integer_range(src, plain, added, self._src_name)

    def compute(
        self, src: Operand, weights: np.ndarray, extras: Extras, result: Operand, fresh: bool
    ) -> None:
        """`weights` is the buffer for the kernel."""
        inputs = [
            self.src.buffer(src),
            weights,
            *map(Binding.buffer, self.extras.values(), extras.values()),
        ]
        self.dst.compute(self.primitive, inputs, result, fresh)
