"""One forward convolution at the descriptor level, run by every implementation that accepts it."""

from contextlib import nullcontext
from dataclasses import dataclass
from functools import cached_property

import numpy as np

import nbdnn
from nbdnn import MemoryDesc, Tensor, post
from tests.support import oracle
from tests.support.guards import guarded, guarded_scratch
from tests.support.offsets import laid_out, read_back


@dataclass(frozen=True)
class Shape:
    """`ic` and `oc` are those of one group."""

    ic: int
    oc: int
    size: tuple
    kernel: tuple
    padding: object = 0
    stride: object = 1
    dilation: object = 1
    groups: int = 1
    mb: int = 1
    padding_mode: str = "zeros"

    @property
    def window(self):
        """The keywords of both `nbdnn.convolution` and the oracle."""
        mode = ("padding_mode",) * (self.padding_mode != "zeros")  # Deconvolution takes none.
        names = "stride", "padding", "dilation", "groups", *mode
        return {name: vars(self)[name] for name in names}

    def operands(self, dtype=np.float32):
        """Random src, weights and bias."""
        oc = self.groups * self.oc
        shapes = (self.mb, self.groups * self.ic, *self.size), (oc, self.ic, *self.kernel), (oc,)
        return [oracle.random(*shape, dtype=dtype, seed=i) for i, shape in enumerate(shapes)]


class Case:
    """`layouts` are the tags of src and dst; `operands` replace the shape's random ones."""

    def __init__(
        self,
        shape,
        layouts=("axb", "axb"),
        dtype="float32",
        weights="any",
        bias=True,
        post_ops=(),
        flip=False,
        operands=None,
    ):
        self.shape, self.layouts, self.dtype, self.weights_tag = shape, layouts, dtype, weights
        self.post_ops, self.flip = post_ops, flip
        self.src, self.weights, self.bias = operands or shape.operands(dtype)
        self.bias = self.bias if bias else None
        taps = np.flip(self.weights, range(2, self.weights.ndim)) if flip else self.weights
        self._terms = self.src, taps, self.bias
        self.sums = oracle.convolve(*self._terms, **shape.window)
        self._adds = any(kind == "sum" for kind, _ in post_ops)
        self.old = oracle.random(*self.sums.shape, dtype=dtype, seed=3)

    @cached_property
    def desc(self):
        shape, rank = self.shape, len(self.shape.size)
        padding = [shape.padding] * rank if isinstance(shape.padding, int) else shape.padding
        left, right = zip(*(np.broadcast_to(entry, 2).tolist() for entry in padding))
        grouped = (shape.groups,) * (shape.groups > 1) + (shape.oc, shape.ic, *shape.kernel)
        chain = [
            post.Sum(v) if kind == "sum" else post.Eltwise(kind, v) for kind, v in self.post_ops
        ]
        return nbdnn.ConvDesc(
            "forward",
            src=MemoryDesc(self.src.shape, self.dtype, self.layouts[0]),
            weights=MemoryDesc(grouped, self.dtype, self.weights_tag),
            dst=MemoryDesc(self.sums.shape, self.dtype, self.layouts[1]),
            bias=None if self.bias is None else MemoryDesc(self.bias.shape, self.dtype, "a"),
            stride=shape.stride,
            dilation=shape.dilation,
            padding_l=left,
            padding_r=right,
            padding_mode=shape.padding_mode,
            attributes=nbdnn.Attributes(chain),
            flip=self.flip,
        )

    def run(self, pd, guard=None):
        """The result of one implementation. With a `guard` side, inputs are read-only too."""
        dst = laid_out(self.old, self.layouts[1])
        buffers = {
            "src": laid_out(self.src, self.layouts[0]),
            "weights": nbdnn.reorder(self.weights.reshape(pd.weights.shape), pd.weights).buffer,
            "dst": dst if self._adds else np.full_like(dst, np.nan),
            "bias": self.bias,
        }
        tensors = {
            role: Tensor(
                desc, guarded(buffers[role], guard, role == "dst") if guard else buffers[role]
            )
            for role, desc in pd.desc.arguments.items()
        }
        with guarded_scratch(pd.schedule, guard) if guard else nullcontext():
            pd.create()(**tensors)
        return read_back(tensors["dst"].buffer, self.sums.shape, self.layouts[1])

    def results(self, guard=None):
        """Each implementation's name and result."""
        return {pd.name: self.run(pd, guard) for pd in nbdnn.primitive_descs(self.desc)}

    def check(self, guard=None):
        expected = oracle.apply_post_ops(self.sums, self.post_ops, self.old.astype(float))
        scale = oracle.magnitude(*self._terms, **self.shape.window) + self._adds * abs(self.old)
        for name, result in self.results(guard).items():
            oracle.assert_within(result, expected, scale, name)
