"""Convolution with any types and attributes: its definition, and a case to run."""

from dataclasses import dataclass, field
from functools import cached_property

import ml_dtypes  # noqa: F401  (gives NumPy the names of its types)
import numpy as np

import nbdnn
from nbdnn import MemoryDesc, Tensor, post
from tests.support import activations, backward_oracle, oracle
from tests.support.backward_cases import dst_shape, padding_pairs
from tests.support.cases import Shape
from tests.support.guards import guarded, guarded_scratch

BINARY = {
    "add": np.add, "sub": np.subtract, "mul": np.multiply, "div": np.divide,
    "min": np.minimum, "max": np.maximum, "eq": np.equal, "ne": np.not_equal,
    "lt": np.less, "le": np.less_equal, "gt": np.greater, "ge": np.greater_equal,
}  # fmt: skip


def narrowed(values, dtype):
    if np.dtype(dtype).kind not in "iu":
        return values.astype(dtype)
    limits = np.iinfo(dtype)
    return np.rint(np.nan_to_num(values.astype(float))).clip(limits.min, limits.max).astype(dtype)


def drawn(shape, dtype, seed, scale=1.0):
    rng = np.random.default_rng([seed, *shape])
    if np.dtype(dtype).kind in "iu":
        limits = np.iinfo(dtype)
        return rng.integers(
            max(limits.min, -999), min(limits.max, 999), shape, dtype, endpoint=True
        )
    return (scale * rng.standard_normal(shape)).astype(dtype)


def after_post_ops(v, chain, operands, old):
    operands = (each.astype(v.dtype) for each in operands)
    for op in chain:
        if isinstance(op, post.Eltwise):
            v = activations.evaluate(activations.FORWARD, op.algorithm, v, op.alpha, op.beta)
        elif isinstance(op, post.Sum):
            v = v + op.scale * (
                old.view({"s8": "i1", "u8": "u1"}.get(op.dtype, old.dtype)).astype(v.dtype)
                - op.zero_point
            )
        elif isinstance(op, post.Prelu):
            v = np.where(v < 0, v * next(operands), v)
        elif op.op == "select":
            otherwise = next(operands)
            v = np.where(next(operands) != 0, v, otherwise)
        else:
            v = BINARY[op.op](v, next(operands)).astype(v.dtype)
    return v


@dataclass
class TypedCase:
    """`scales` and `zero_points` map roles to whether they are per channel. Each of `operands` is
    the axes along which it varies, its type and its tag. Transposed, this is a deconvolution."""

    shape: Shape
    types: tuple
    layouts: tuple = ("axb", "axb")
    weights_tag: str = "any"
    transposed: bool = False
    bias: str | None = "float32"
    scales: dict = field(default_factory=dict)
    zero_points: dict = field(default_factory=dict)
    post_ops: tuple = ()
    operands: tuple = ()
    fpmath: str = "strict"

    @cached_property
    def arrays(self):
        shape, (src, weights, dst) = self.shape, self.types
        sizes = [(shape.mb, shape.groups * shape.ic, *shape.size), dst_shape(shape)]
        read, written = sizes[::-1] if self.transposed else sizes
        terms = (shape.oc if self.transposed else shape.ic) * np.prod(shape.kernel)
        found = {
            "src": drawn(read, src, 0),
            "weights": drawn((shape.groups * shape.oc, shape.ic, *shape.kernel), weights, 1),
            "dst": drawn(written, dst, 2),
        }
        if self.bias:
            found["bias"] = drawn(written[1:2], self.bias, 3)
        typical = {
            "src": found["src"].astype(float).std() + 1,
            "weights": found["weights"].astype(float).std() * terms**0.5 + 1,
            "dst": 20,
        }
        for role, each in self.scales.items():
            spread = np.linspace(0.7, 1.3, written[1] if each else 1)
            found[role + "_scale"] = (spread / typical[role]).astype(np.float32)
        for role, each in self.zero_points.items():
            channels = (read if role == "src" else written)[1] if each else 1
            found[role + "_zero_point"] = drawn(
                (channels,), "uint8" if found[role].dtype == np.uint8 else "int8", 4
            ).astype(np.int32)
        for index, (axes, dtype, _) in enumerate(self.operands):
            sizes = [size if axis in axes else 1 for axis, size in enumerate(written)]
            found[f"operand{index}"] = drawn(sizes, dtype, 5 + index)
        return found

    @cached_property
    def desc(self):
        arrays, shape, (left, right) = self.arrays, self.shape, padding_pairs(self.shape).T.tolist()
        grouped = (shape.groups,) * (shape.groups > 1) + (shape.oc, shape.ic, *shape.kernel)
        data = [
            MemoryDesc(arrays[role].shape, arrays[role].dtype, tag)
            for role, tag in zip(("src", "dst"), self.layouts)
        ]
        masks = {"src": 2, "weights": 3 if shape.groups > 1 else 1, "dst": 2}
        return nbdnn.ConvDesc(
            "backward_data" if self.transposed else "forward",
            data[self.transposed],
            MemoryDesc(grouped, self.types[1], self.weights_tag),
            data[not self.transposed],
            MemoryDesc(arrays["bias"].shape, self.bias, "a") if self.bias else None,
            stride=shape.stride,
            dilation=shape.dilation,
            padding_l=left,
            padding_r=right,
            attributes=nbdnn.Attributes(
                self.post_ops,
                scales={role: masks[role] * each for role, each in self.scales.items()},
                zero_points={role: masks[role] * each for role, each in self.zero_points.items()},
                fpmath=self.fpmath,
            ),
            operands=[
                MemoryDesc(arrays[f"operand{i}"].shape, dtype, tag)
                for i, (_, dtype, tag) in enumerate(self.operands)
            ],
        )

    def _value(self, name, default):
        return self.arrays.get(name, np.array(default)).reshape(-1, *[1] * len(self.shape.size))

    @cached_property
    def expected(self):
        """In float64, before it is narrowed."""
        arrays, window = self.arrays, self.shape.window
        src = arrays["src"].astype(float) - self._value("src_zero_point", 0)
        weights = arrays["weights"].astype(float) - arrays.get("weights_zero_point", 0)
        if self.transposed:
            v = backward_oracle.backward_data(src, weights, arrays["dst"].shape, **window)
        else:
            v = oracle.convolve(src, weights, **window)
        v = v * self._value("src_scale", 1) * self._value("weights_scale", 1) + self._value(
            "bias", 0
        ).astype(float)
        operands = [arrays[f"operand{index}"] for index in range(len(self.operands))]
        v = after_post_ops(v, self.post_ops, operands, arrays["dst"])
        return v / self._value("dst_scale", 1) + self._value("dst_zero_point", 0)

    def run(self, pd, guard="end"):
        tensors, roles = {}, {"diff_dst": "src", "diff_src": "dst"}
        for role, desc in pd.desc.arguments.items():
            buffer = nbdnn.reorder(
                self.arrays[roles.get(role, role)].reshape(desc.shape), desc
            ).buffer
            tensors[role] = Tensor(desc, guarded(buffer, guard, role in pd.desc.outputs))
        with guarded_scratch(pd.schedule, guard):
            pd.create()(**tensors)
        result = tensors[pd.desc.outputs[0]]
        repadded = nbdnn.reorder(np.array(result), result.desc)
        assert result.buffer.tobytes() == repadded.buffer.tobytes(), (
            "the padding of blocks is not zero"
        )
        return np.array(result)

    def assert_right(self, result, label):
        dtype, expected = result.dtype, self.expected
        whole = all(self.arrays[name].dtype.kind in "iu" for name in self.arrays if name != "dst")
        if whole and not self.post_ops:
            assert np.array_equal(result.astype(float), narrowed(expected, dtype).astype(float)), (
                label
            )
            return
        slack = (2e-2 if self.fpmath != "strict" else 3e-5) * (expected.std() + abs(expected) + 1)
        with np.errstate(all="ignore"):
            low, high = (narrowed(expected + side * slack, dtype).astype(float) for side in (-1, 1))
        found = result.astype(float)
        assert ((low <= found) & (found <= high) | np.isnan(low + high)).all(), label

    def check(self):
        for pd in nbdnn.primitive_descs(self.desc):
            self.assert_right(self.run(pd), pd.full_name)
