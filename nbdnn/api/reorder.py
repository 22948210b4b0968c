"""`reorder`, with the scales, zero points and sum that `layouts` alone knows nothing of."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from nbdnn.api.extras import Values, quantisers
from nbdnn.eltwise.attributes import Attributes, check_sums
from nbdnn.eltwise.chain import around, post_op_links
from nbdnn.eltwise.mapping import Map, working_type
from nbdnn.eltwise.post_ops import PostOp, Sum
from nbdnn.eltwise.quantisers import (
    QUANTISERS,
    check_quantisers,
)
from nbdnn.layouts import tensor
from nbdnn.layouts.dtypes import type_name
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
        layout: a tag, an alias, strides or a `MemoryDesc`. By default out's, or src's order.
        dtype: the copy's type, which a `MemoryDesc` gives too. Narrowing rounds once, to even.
        scales, zero_points: of "src" and "dst", which makes the copy
            (src − zero) · scale / scale + zero. Each is a number, or has src's rank.
        post_ops: may hold a `nbdnn.post.Sum`, which adds `out` before the dst scale applies.
        out: receives the copy. Its layout and type are the defaults.
    """
    if dtype is scales is zero_points is None and post_ops == () and _keeps_type(src, out):
        return tensor.reorder(src, layout, out=out)
    source = tensor.as_tensor(src, "src")
    result = None if out is None else tensor.as_writable_tensor(out, "out")
    desc = _result_desc(source.desc, layout, dtype, result.desc if result else None)
    extras, attributes = quantisers(scales, zero_points, ("src", "dst")), Attributes(post_ops)
    if not (extras or attributes.post_ops):
        return tensor.reorder(source, desc, out=out)
    if not all(isinstance(op, Sum) for op in attributes.post_ops):
        raise ValueError(f"post_ops is {attributes}; expected only Sum in a reorder")
    if attributes.post_ops and out is None:
        raise ValueError("out is None; expected the array that the Sum post-op adds to")
    check_sums(attributes, desc.dtype)
    check_quantisers(extras, {"src": source.desc.dtype, "dst": desc.dtype}, scales=False)
    masks = tuple(
        (name, QUANTISERS[name].mask(each.shape, desc.shape)) for name, each in extras.items()
    )
    tensor.check_reorder(source.desc, desc, result.desc if result else None)
    result = result or Tensor(desc)
    if tensor.clashes(source, result, in_place=True):
        source = tensor.snapshot(source)
    _program(source.desc, desc, masks, attributes, current_engine()).run(
        source.buffer, result.buffer, *extras.values()
    )
    return result


def _keeps_type(src: Any, out: Any) -> bool:
    return out is None or getattr(out, "dtype", None) is getattr(src, "dtype", None)


def _result_desc(src: MemoryDesc, layout: Any, dtype: Any, out: MemoryDesc | None) -> MemoryDesc:
    if out:
        layout, dtype = (
            out if layout is None else layout,
            out.dtype if dtype is None and not isinstance(layout, MemoryDesc) else dtype,
        )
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
    tensors = {name: QUANTISERS[name].desc(mask, dst.shape) for name, mask in masks}
    refs, shared = {name: Ref(index) for index, name in enumerate(tensors, 2)}, Layout()
    working = working_type(src.dtype, dst.dtype)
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
