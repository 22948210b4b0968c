"""The kernels' hot loops are multiply-adds on whole registers, with no vector spills."""

import re

import numpy as np
import pytest

import nbdnn
from nbdnn.conv.parts.product import ProductSpec, choose_tile
from nbdnn.runtime.backend import assembly
from nbdnn.simd.targets import Target, find_target
from tests.support.cases import Case, Shape

# Without a frame pointer, rbp is an ordinary register.
SPILL = r"[xyz]mm.*\(%rsp\)|\(%rsp\).*[xyz]mm"
SVE_256 = Target(
    "sve256",
    "aarch64",
    vector_bytes=32,
    registers=32,
    features=("sve",),
    attributes=("vscale_range(2,2)",),
    triple="aarch64-unknown-linux-gnu",
)


def check_hot_loops(target, dtype, multiply_add, spill, dot=None):
    acc = choose_tile(target, np.dtype(dtype), 64, 16, False, dot)
    text = assembly(ProductSpec(acc, acc.dtype, dot=dot), target)
    # A loop of one block: a label, lines without labels, and a jump back to it.
    loops = [found[2] for found in re.finditer(r"(?m)^(\.?LBB\w+):\n((?:\t.*\n)*?)\t.*\1\n", text)]
    counts = [len(re.findall(multiply_add, loop)) for loop in loops]
    assert max(counts) == acc.rows * acc.vectors
    for loop, count in zip(loops, counts):
        assert not (count and re.search(spill, loop)), loop


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize(("name", "register"), [("avx512", "zmm"), ("avx2", "ymm")])
def test_x86(name, register, dtype):
    if name not in nbdnn.available_targets():
        pytest.skip(f"this CPU lacks {name}")
    check_hot_loops(find_target(name), dtype, rf"vfmadd\d+p[sd]\t.*%{register}", SPILL)


def test_a_new_row_of_data_gives_sve_code():
    check_hot_loops(
        SVE_256, "float32", r"\t(?:fmla|fmad)\tz\d+\.s", r"\t(ld|st)\w+\t\W*[zq]\d.*\[sp"
    )
    acc = choose_tile(SVE_256, np.dtype("float32"), 64, 16, False)
    assert "\tfmla\tz" in assembly(ProductSpec(acc, acc.dtype), SVE_256)


@pytest.mark.parametrize(
    ("implementation", "shape", "layout"),
    [
        ("depthwise", Shape(1, 1, (28, 28), (3, 3), 1, groups=32), "axb"),
        ("filter", Shape(1, 1, (64, 64), (5, 5), 2), "abx"),
    ],
)
@pytest.mark.parametrize(("name", "register"), [("avx512", "zmm"), ("avx2", "ymm")])
def test_sliding_kernels(name, register, implementation, shape, layout):
    if name not in nbdnn.available_targets():
        pytest.skip(f"this CPU lacks {name}")
    with nbdnn.use_target(name) as target:
        offers = {pd.name: pd for pd in nbdnn.primitive_descs(Case(shape, (layout, layout)).desc)}
    spec = offers[implementation].schedule.steps[0].call.plan.sweep.kernel
    blocks = re.split(r"(?m)^\.?LBB\w+:\n|^\tj\w+\t.*\n", assembly(spec, target))
    counts = [len(re.findall(rf"vfmadd\d+ps\t.*%{register}", block)) for block in blocks]
    # Each input is tested for padding, so a block is one input meeting all the taps that use it.
    assert max(counts) >= spec.line.taps
    assert sum(counts) >= spec.line.acc.rows * spec.line.taps
    for block, count in zip(blocks, counts):
        assert not (count and re.search(SPILL, block)), block


@pytest.mark.parametrize(
    ("src", "dtype", "instruction"),
    [
        ("u8", "int32", "vpdpbusd"),
        ("s16", "int32", "vpmaddwd|vpdpwssd"),
        ("bf16", "float32", "vdpbf16ps"),
    ],
)
def test_dot_products(src, dtype, instruction, target):
    if not (dot := target.dot(src)):
        pytest.skip(f"this target has no dot product for {src}")
    check_hot_loops(target, dtype, instruction, SPILL, dot)
