"""The backward directions at the descriptor level, run by every implementation that accepts."""

from contextlib import nullcontext
from dataclasses import replace
from functools import cached_property

import numpy as np
from ml_dtypes import bfloat16

import nbdnn
from nbdnn import MemoryDesc, Tensor
from nbdnn.runtime.program import Program
from tests.support import backward_oracle, oracle
from tests.support.guards import guarded, guarded_scratch
from tests.support.offsets import laid_out, read_back


def padding_pairs(shape):
    rank = len(shape.size)
    padding = [shape.padding] * rank if isinstance(shape.padding, int) else shape.padding
    return np.array([np.broadcast_to(entry, 2) for entry in padding])


def dst_shape(shape):
    extent = (np.array(shape.kernel) - 1) * shape.dilation + 1
    size = (shape.size + padding_pairs(shape).sum(1) - extent) // shape.stride + 1
    return (shape.mb, shape.groups * shape.oc, *size.tolist())


def has_fallback(pd):
    return any(step.is_fallback for step in pd.schedule.steps)


class _Backward:
    """`src`, `weights` and `diff_dst` are random, and may be changed before the first check."""

    def __init__(self, shape, layouts=("axb", "axb"), dtype="float32", weights="any", bias=True):
        self.shape, self.layouts, self.dtype, self.weights_tag = shape, layouts, dtype, weights
        self.src, self.weights, _ = shape.operands(dtype)
        self.diff_dst = oracle.random(*dst_shape(shape), dtype=dtype, seed=4)
        self.has_bias = bias and self.direction == "backward_weights"

    @cached_property
    def desc(self):
        shape, (left, right) = self.shape, padding_pairs(self.shape).T.tolist()
        grouped = (shape.groups,) * (shape.groups > 1) + (shape.oc, shape.ic, *shape.kernel)
        return nbdnn.ConvDesc(
            self.direction,
            src=MemoryDesc(self.src.shape, self.dtype, self.layouts[0]),
            weights=MemoryDesc(grouped, self.dtype, self.weights_tag),
            dst=MemoryDesc(self.diff_dst.shape, self.dtype, self.layouts[1]),
            bias=MemoryDesc(self.weights.shape[:1], self.dtype, "a") if self.has_bias else None,
            stride=shape.stride,
            dilation=shape.dilation,
            padding_l=left,
            padding_r=right,
            padding_mode=shape.padding_mode,
        )

    def offers(self, reference=True):
        return [
            pd for pd in nbdnn.primitive_descs(self.desc) if reference or pd.name != "reference"
        ]

    def run(self, pd, guard=None, fallback=True):
        """One implementation's outputs, which start as NaN."""
        tensors = {}
        for role, desc in pd.desc.arguments.items():
            written = role in pd.desc.outputs
            buffer = np.full(desc.size, np.nan, self.dtype) if written else self._input(role, desc)
            tensors[role] = Tensor(desc, guarded(buffer, guard, written) if guard else buffer)
        steps = [step for step in pd.schedule.steps if fallback or not step.is_fallback]
        schedule = replace(pd.schedule, steps=steps)
        with guarded_scratch(schedule, guard) if guard else nullcontext():
            if fallback:
                pd.create()(**tensors)
            else:
                Program(schedule, pd.engine.target).run(*(t.buffer for t in tensors.values()))
        return [self._output(role, tensors[role]) for role in pd.desc.outputs]

    def _input(self, role, desc):
        if role == "weights":
            return nbdnn.reorder(self.weights.reshape(desc.shape), desc).buffer
        return laid_out(vars(self)[role], self.layouts[role == "diff_dst"])

    def _output(self, role, tensor):
        if role == "diff_src":
            return read_back(tensor.buffer, self.src.shape, self.layouts[0])
        return np.array(tensor).reshape(self.weights.shape if role == "diff_weights" else -1)

    @cached_property
    def expected(self):
        return self._oracle(self.src, self.weights, self.diff_dst)

    @cached_property
    def scales(self):
        return self._oracle(abs(self.src), abs(self.weights), abs(self.diff_dst))

    def assert_right(self, results, label):
        for result, expected, scale in zip(results, self.expected, self.scales):
            oracle.assert_within(result, expected, scale, label)

    def check(self, guard=None):
        for pd in self.offers():
            self.assert_right(self.run(pd, guard), pd.full_name)


class DataCase(_Backward):
    direction = "backward_data"

    def _oracle(self, src, weights, diff_dst):
        return [backward_oracle.backward_data(diff_dst, weights, src.shape, **self.shape.window)]


class WeightsCase(_Backward):
    direction = "backward_weights"
    oracle_dtype = float

    def _oracle(self, src, weights, diff_dst):
        return backward_oracle.backward_weights(
            src, diff_dst, weights.shape, dtype=self.oracle_dtype, **self.shape.window
        )


class NarrowWeightsCase(WeightsCase):
    """src and diff_dst are bfloat16, and the gradients keep `dtype`."""

    def __init__(self, *arguments, **keywords):
        super().__init__(*arguments, **keywords)
        self.src, self.diff_dst = (
            each.astype(bfloat16).astype(self.dtype) for each in (self.src, self.diff_dst)
        )

    @cached_property
    def desc(self):
        wide, (left, right) = super().desc, padding_pairs(self.shape).T.tolist()
        window = self.shape.window
        del window["padding"], window["groups"]
        src, dst = wide.src.with_type("bf16"), wide.dst.with_type("bf16")
        tensors = src, wide.weights, dst, wide.bias
        return nbdnn.ConvDesc(self.direction, *tensors, padding_l=left, padding_r=right, **window)

    def _input(self, role, desc):
        return super()._input(role, desc).astype(bfloat16)


CASES = {"data": DataCase, "weights": WeightsCase}
