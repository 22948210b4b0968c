"""By llvm-mca's models of Arm cores, the inner loops keep the multipliers busy."""

import os
import re
import shutil
import subprocess

import pytest

from tests.support.assembly import ARM_PRODUCT, product_loops, row

MCA = os.environ.get("LLVM_MCA") or shutil.which("llvm-mca-19")
CORES = {
    "neoverse-v1": ("sve256", "dotprod", "i8mm", "bf16"),
    "neoverse-v2": ("sve128", "dotprod", "i8mm", "bf16"),
    "a64fx": ("sve512",),
}


def cycles(code, core):
    command = [MCA, "-mtriple=aarch64", f"-mcpu={core}", "-iterations=500"]
    report = subprocess.run(command, input=code, capture_output=True, text=True, check=True).stdout
    return int(re.search(r"Total Cycles: +(\d+)", report)[1])


@pytest.mark.skipif(not MCA, reason="needs llvm-mca; tests/arm/run fetches it")
@pytest.mark.parametrize(
    ("core", "src"),
    [
        (core, src)
        for core in CORES
        for src in ("f32", "s8", "u8")
        if (core, src) != ("a64fx", "u8")
    ],
)
@pytest.mark.parametrize("tuned", [True, False])
def test_multipliers_are_nine_tenths_busy(core, src, tuned):
    """Busy is the time of the loop's multiplications alone, over that of the whole loop."""
    loop = product_loops(row(*CORES[core], tune=core if tuned else None), src, ARM_PRODUCT)[0]
    alone = "".join(line for line in loop.splitlines(True) if re.match(ARM_PRODUCT, line))
    busy = cycles(alone, core) / cycles(loop, core)
    print(f"{core}, {src}: {busy:.1%}")
    assert busy >= 0.9
