"""The kernel of `product.py`."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from nbdnn.conv.parts.product import ProductPlan, ProductSpec, Run
from nbdnn.runtime.frontend import Entry, njit
from nbdnn.simd import tile
from nbdnn.simd.shuffle import unfold
from nbdnn.simd.values import WORD, Pointer


def product_kernel(spec: ProductSpec) -> Entry:
    shape, width = spec.acc, spec.acc.width
    sums_shape = replace(shape.unfolded, dtype=spec.sums_dtype)

    @njit
    def multiply(
        plan: ProductPlan,
        live: int,
        src: Pointer,
        rows: Pointer,
        weights: Pointer,
        runs: list[Run],
        run_count: int,
        sums: Pointer,
        accumulate: int,
        ahead: Pointer,
        ahead_step: int,
    ) -> None:
        pixels = tile.indexed(shape, src, rows)
        step = plan.src_step
        acc = tile.zeros(shape)
        for index in range(run_count):
            run = runs[index]
            offset = run.src
            line = weights + run.weights
            for _ in range(run.steps):
                acc = tile.outer_add(acc, pixels, offset, line)
                tile.prefetch(ahead)
                offset += step
                line += width
                ahead += ahead_step
            if run.closes:
                total = tile.convert(unfold(acc), sums_shape)
                if accumulate:
                    total += tile.load(sums_shape, sums)
                tile.store(total, sums, None, live)
                accumulate = 1
                acc = tile.zeros(shape)

    data, bytes_ = shape.dtype, np.dtype(np.uint8)
    arguments = ProductPlan, int, data, WORD, data, Run, int, spec.sums_dtype, int, bytes_, int
    return Entry(multiply, arguments, variants=shape.rows)
