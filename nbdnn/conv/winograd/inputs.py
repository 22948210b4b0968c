"""Plans how a block's tiles get from a tensor to their transformed points in scratch."""

from __future__ import annotations

from dataclasses import replace
from math import ceil, prod
from typing import Literal

from nbdnn.conv.forward import Addressing
from nbdnn.conv.parts.boxes import Cut
from nbdnn.conv.parts.staging import make_staging
from nbdnn.conv.winograd.design import Design
from nbdnn.conv.winograd.records import Inputs, Sweep, Tiling
from nbdnn.conv.winograd.transform import (
    Probe,
    Schemes,
    Strides,
    TransformPlan,
    TransformSpec,
    dense_strides,
    probes,
    temporary_vectors,
)
from nbdnn.layouts.window import ceil_div
from nbdnn.runtime.memory import LINE_BYTES, Layout, odd_lines
from nbdnn.runtime.spec import Call


def make_tiling(design: Design, blocks: Cut, tile_unit: int) -> Tiling:
    d, h, w = design.lattices
    return Tiling(
        d=d,
        h=h,
        w=w,
        tiles=design.tiles,
        blocks=blocks,
        tile_unit=tile_unit,
        strip_tiles=design.strip_tiles,
        across_phases=design.across_phases,
        tile_step=1 if w.phases > 1 else w.outputs,
        sums_pitch=design.acc.unfolded.width,
        dst=design.view.dst,
    )


def staged_tile(design: Design, pitch: int) -> Strides:
    d, h, _ = design.schemes
    strides = dense_strides((d.span, h.span, design.strip_span), pitch, pitch)
    return strides._replace(w=design.strip_tiles * pitch) if design.across_phases else strides


def make_inputs(
    design: Design,
    operand: Literal["inputs", "gradients"],
    schemes: Schemes,
    pitch: int,
    tiles: int,
    scratch: Layout,
) -> Inputs:
    """For `pitch` channels at a time, which are whole vectors, of the design's src."""
    view, src, itemsize = design.view, design.view.src, design.view.dtype.itemsize
    tile, (d, h, w) = staged_tile(design, pitch), view.axes
    in_src = Strides(
        d.dilation * src.d, h.dilation * src.h, w.dilation * src.w, src.block, src.block_stride
    )
    # A transform walks one tile's points in order. The products have time for the jumps.
    points = tuple(scheme.points for scheme in schemes)
    in_v, v_tile = dense_strides(points, pitch, pitch), odd_lines(prod(points) * pitch, itemsize)
    staged, staged_size = (
        Addressing(0, pitch, 0, 1, tile.d, tile.h, pitch),
        design.schemes[0].span * tile.d,
    )
    spec = TransformSpec(operand, schemes, view.dtype, design.lanes)
    converts = design.reads_in_place and view.src_dtype != view.dtype
    in_place = replace(spec, narrow_src=view.src_dtype) if converts else spec
    checked = probes(schemes) if operand == "inputs" else [Probe(0, 0, 0, 0)]
    whole_blocks = pitch >= view.ic or not view.desc.src.blocks or pitch % src.block == 0
    return Inputs(
        pitch=pitch,
        reads_in_place=design.reads_in_place and whole_blocks,
        checks_windows=operand == "inputs",
        staging=make_staging(
            view,
            design.target,
            design.staging_steps,
            staged,
            min(pitch, view.ic),
            design.strip_span,
        ),
        staged_size=staged_size,
        staged_tile=pitch * (1 if design.across_phases else schemes[2].outputs * w.dense_stride),
        staged_column=tile.w,
        from_src=Call(in_place, TransformPlan(in_src, in_v, checked)),
        from_staged=Call(spec, TransformPlan(tile, in_v, checked)),
        v_tile=v_tile,
        v_point=pitch,
        diverted=scratch.reserve_table(int, tiles),
        peaks=scratch.reserve(tiles * itemsize),
        staged=scratch.reserve(staged_size * itemsize),
        planes=scratch.reserve(temporary_vectors(schemes) * LINE_BYTES),
        v=scratch.reserve(tiles * v_tile * itemsize),
    )


def make_sweeps(design: Design, tiles: int, steps: float) -> list[Sweep]:
    """For src and dst, given the tiles in a block and the products' steps for each tile."""
    view, (d, h, w), along_w = design.view, design.schemes, ceil_div(tiles, design.view.w.phases)
    sweeps = []
    for tensor, strides, reach in (
        (view.desc.src, view.src, (d.span, h.span, along_w * w.span)),
        (view.desc.dst, view.dst, (d.outputs, h.outputs, along_w * w.outputs)),
    ):
        itemsize, pixels = tensor.numpy_dtype.itemsize, prod(tensor.shape[2:])
        leads = (n * s * a.dilation for n, s, a in zip(reach, strides[-3:], view.axes) if n > 1)
        lead, sweep = next(leads, 0) * itemsize, Sweep()
        is_dense = not tensor.blocks and tensor.size == prod(tensor.shape)
        if is_dense and strides.c == 1 == view.groups:
            per_tile = tensor.nbytes // design.tiles
            sweep = Sweep(lead, per_tile, min(LINE_BYTES, ceil(per_tile / steps)))
        elif is_dense and strides.c >= pixels and view.data_bytes > design.target.l2_bytes:
            plane, pitches = pixels * itemsize, (strides.c * itemsize, strides.n * itemsize)
            sweep = Sweep(lead, 0, 0, plane, design.tiles // view.mb, *pitches)
        sweeps.append(sweep)
    return sweeps
