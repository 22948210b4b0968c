"""The kernels' hot loops are multiply-adds on whole registers, with no vector spills."""

import re

import pytest

import nbdnn
from nbdnn.runtime.backend import assembly
from tests.support.assembly import product_loops, row
from tests.support.cases import Case, Shape
from tests.support.process import run_python

# Without a frame pointer, rbp is an ordinary register.
SPILL = r"[xyz]mm.*\(%rsp\)|\(%rsp\).*[xyz]mm"
ARM_SPILL = r"\t(ld|st)\w+\t\W*[zqdsv]\d.*\[sp"
ARM_FEATURES = "dotprod", "i8mm", "bf16"
ARM_INSTRUCTIONS = {
    "f32": "fmla",
    "f64": "fmla",
    "s8": "sdot",
    "u8": "(?:us|su)dot",
    "bf16": "bfdot",
}


def check_hot_loops(target, src, instruction, spill):
    for loop in product_loops(target, src, instruction):
        assert not re.search(spill, loop), loop


@pytest.mark.parametrize("src", ["f32", "f64"])
@pytest.mark.parametrize(("name", "register"), [("avx512", "zmm"), ("avx2", "ymm")])
def test_x86(name, register, src):
    check_hot_loops(row(name), src, rf"vfmadd\d+p[sd]\t.*%{register}", SPILL)


@pytest.mark.parametrize(
    ("name", "feature", "src", "instruction"),
    [
        ("avx512", "avx512vnni", "u8", "vpdpbusd"),
        ("avx2", "avxvnni", "u8", "vpdpbusd"),
        ("avx2", "avx2", "s16", "vpmaddwd"),
        ("avx512", "avx512bf16", "bf16", "vdpbf16ps"),
    ],
)
def test_x86_dot_products(name, feature, src, instruction):
    check_hot_loops(row(name, feature), src, instruction, SPILL)


@pytest.mark.parametrize("src", ARM_INSTRUCTIONS)
@pytest.mark.parametrize(
    ("name", "register"), [("sve512", "z"), ("sve256", "z"), ("sve128", "v"), ("neon", "v")]
)
def test_arm(name, register, src):
    check_hot_loops(
        row(name, *ARM_FEATURES), src, rf"\t{ARM_INSTRUCTIONS[src]}\t{register}\d", ARM_SPILL
    )


@pytest.mark.emulated
@pytest.mark.skipif("sve256" not in nbdnn.available_targets(), reason="Numba must be on such a CPU")
def test_numbas_own_cpu_setting_changes_nothing():
    code = """
        from tests.conv.test_assembly import test_arm
        for src in ("f32", "u8", "bf16"):
            test_arm("sve256", "z", src)
    """
    run_python(code, NUMBA_CPU_NAME="neoverse-v1")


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
