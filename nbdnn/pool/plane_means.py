"""Global averages of channels-first data, in place: each plane is summed along the lanes."""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial
from math import prod
from typing import NamedTuple

import numpy as np

from nbdnn.dispatch.offer import Offer, Skip
from nbdnn.eltwise.chain import Epilogue, EpilogueSpec, post_op_links
from nbdnn.layouts.dtypes import itemsize, numpy_type
from nbdnn.layouts.reorder_plan import reorder_cycles
from nbdnn.layouts.window import ceil_div
from nbdnn.pool.desc import SamplingDesc
from nbdnn.pool.plan import sampling_type
from nbdnn.runtime.memory import Layout
from nbdnn.runtime.program import Engine, Schedule, Step, with_table
from nbdnn.runtime.spec import Call, Spec
from nbdnn.simd.shape import Shape

_ITEM_ELEMENTS = 16 << 10


class MeansPlan(NamedTuple):
    channels: int
    pixels: int
    src_n: int
    src_c: int
    dst_n: int
    block: int  # the channels of an item
    blocks: int


@dataclass(frozen=True)
class MeansSpec(Spec):
    factory = "nbdnn.pool.plane_means_kernel:means_kernel"
    square: Shape
    src: np.dtype
    epilogue: EpilogueSpec


def offer(desc: SamplingDesc, engine: Engine) -> Offer:
    src, dst = desc.arguments["src"], desc.arguments["dst"]
    whole = ((a.dst, a.shift, a.kernel, a.dilation) == (1, 0, a.src, 1) for a in desc.axes)
    if desc.algorithm == "max" or not all(whole) or 0 in src.shape:
        raise Skip("needs one average of each whole plane")
    moving = [axis for axis in range(2, len(src.shape)) if src.shape[axis] > 1]
    is_flat = all(src.strides[axis] == prod(src.shape[axis + 1 :]) for axis in moving)
    if src.blocks or dst.blocks or not (moving and is_flat and dst.strides[1] == 1):
        raise Skip("needs contiguous planes in src, and contiguous channels in dst")
    return Offer(desc, reorder_cycles(src), schedule=partial(_schedule, desc, engine))


def _schedule(desc: SamplingDesc, engine: Engine) -> Schedule:
    src, dst, refs = desc.arguments["src"], desc.arguments["dst"], desc.refs
    working, shared = sampling_type(desc), Layout()
    lanes, (batch, channels, *sizes) = engine.target.lanes(itemsize(working)), src.shape
    block = lanes * ceil_div(_ITEM_ELEMENTS, lanes * prod(sizes))
    blocks = ceil_div(channels, block)
    plan = MeansPlan(
        channels, prod(sizes), src.strides[0], src.strides[1], dst.strides[0], block, blocks
    )
    epilogue = Epilogue(
        tuple(post_op_links(desc.attributes.post_ops)), working, dst, desc.arguments
    )
    table, copies = epilogue.table(refs["dst"], refs, shared, engine)
    spec = MeansSpec(Shape(numpy_type(working), lanes, 1, lanes), src.numpy_dtype, epilogue.spec)
    pointers = with_table([src.first_element(refs["src"]), dst.first_element(refs["dst"])], table)
    threads = engine.threads_for(reorder_cycles(src))
    step = Step(Call(spec, plan), batch * blocks, threads, 0, pointers)
    return Schedule([*copies, step], shared.nbytes)
