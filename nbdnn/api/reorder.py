"""`reorder`, with the scales, zero points and sum that `layouts` alone knows nothing of."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from nbdnn.api.extras import Values, check_zero_points, quantisers
from nbdnn.eltwise.attributes import Attributes, check_sums, mask_of, masked_desc, spelled
from nbdnn.eltwise.chain import around, post_op_links
from nbdnn.eltwise.mapping import Map
from nbdnn.eltwise.post_ops import PostOp, Sum
from nbdnn.layouts import tensor
from nbdnn.layouts.dtypes import itemsize, type_name
from nbdnn.layouts.memory_desc import MemoryDesc
from nbdnn.layouts.tags import Tag
from nbdnn.layouts.tensor import Tensor
from nbdnn.runtime.memory import Layout
from nbdnn.runtime.program import Engine, Program, Ref, Schedule, current_engine


def reorder(
    src: Any,
    layout: str | Tag | Sequence[int] | MemoryDesc | None = None,
    *,
    dtype: DTypeLike | None = None,
    scales: Values = None,
    zero_points: Values = None,
    post_ops: Iterable[PostOp] = (),
    out: Tensor | np.ndarray | None = None,
) -> Tensor:
    """A copy of `src` in another layout, another type, or both.

    Args:
        layout: a tag, an alias, strides or a `MemoryDesc`. By default, src's order of axes.
        dtype: the copy's type, which a `MemoryDesc` gives too. Narrowing rounds once, to even.
        scales, zero_points: of "src" and "dst", which makes the copy
            (src − zero) · scale / scale + zero. Each is a number, or has src's rank.
        post_ops: may hold a `nbdnn.post.Sum`, which adds `out` before the dst scale applies.
        out: receives the copy, and has its layout and type.
    """
    if layout is not None and dtype is scales is zero_points is None and post_ops == ():
        return tensor.reorder(src, layout, out=out)
    source = tensor.as_tensor(src, "src")
    desc = _result_desc(source.desc, layout, dtype)
    extras, attributes = quantisers(scales, zero_points, ("src", "dst")), Attributes(post_ops)
    if not (extras or attributes.post_ops):
        return tensor.reorder(source, desc, out=out)
    if not all(isinstance(op, Sum) for op in attributes.post_ops):
        raise ValueError(f"post_ops is {attributes}; expected only Sum in a reorder")
    if attributes.post_ops and out is None:
        raise ValueError("out is None; expected the array that the Sum post-op adds to")
    check_sums(attributes, desc.dtype)
    check_zero_points(extras, {"src": source.desc.dtype, "dst": desc.dtype})
    masks = tuple(
        (name, mask_of(spelled(name), each.shape, desc.shape)) for name, each in extras.items()
    )
    result = None if out is None else tensor.as_writable_tensor(out, "out")
    tensor.check_reorder(source.desc, desc, result.desc if result else None)
    result = result or Tensor(desc)
    if tensor.clashes(source, result, in_place=True):
        source = tensor.snapshot(source)
    _program(source.desc, desc, masks, attributes, current_engine()).run(
        source.buffer, result.buffer, *extras.values()
    )
    return result


def _result_desc(src: MemoryDesc, layout: Any, dtype: Any) -> MemoryDesc:
    if not isinstance(layout, MemoryDesc):
        return MemoryDesc(
            src.shape, src.dtype if dtype is None else dtype, src.tag if layout is None else layout
        )
    if dtype is not None and type_name(dtype) != layout.dtype:
        raise TypeError(f"dtype is {dtype!r}; expected None, or the type of layout, {layout}")
    return layout


@lru_cache(maxsize=128)
def _program(
    src: MemoryDesc,
    dst: MemoryDesc,
    masks: tuple[tuple[str, int], ...],
    attributes: Attributes,
    engine: Engine,
) -> Program:
    tensors = {name: masked_desc(name, mask, dst.shape) for name, mask in masks}
    refs, shared = {name: Ref(index) for index, name in enumerate(tensors, 2)}, Layout()
    working = "f64" if 8 in (itemsize(src.dtype), itemsize(dst.dtype)) else "f32"
    mapping = Map(
        src,
        dst.with_appendix(None),
        around(post_op_links(attributes.post_ops), tensors),
        working,
        tensors,
    )
    steps = mapping.steps(Ref(0), Ref(1), refs, shared, engine)
    steps += dst.appendix.steps(Ref(1), engine) if dst.appendix else ()
    return Program(Schedule(steps, shared.nbytes), engine.target)
