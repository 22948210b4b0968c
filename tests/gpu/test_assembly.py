"""What Triton makes of the matrix kernels for an H100. This needs no device."""

import re
import subprocess

import pytest
import torch
import triton

import nbdnn
from nbdnn.gpu.engine import INTERPRETER
from nbdnn.gpu.program import compiled
from tests.support.gpu import Pretender


def _schedule(direction, dtype, batch=64, size=14):
    src, weights = (
        torch.empty(shape, dtype=dtype, memory_format=torch.channels_last).as_subclass(Pretender)
        for shape in ((batch, 256, size, size), (256, 256, 3, 3))
    )
    call = {
        "forward": (nbdnn.convolution, src, weights),
        "backward_weights": (nbdnn.convolution_backward_weights, src, src, weights.shape),
    }[direction]
    return nbdnn.explain(*call, padding=1).search.best.schedule


def _matrix_kernel(schedule):
    (launch,) = (each for each in schedule.launches if hasattr(each.plan, "product"))
    return compiled(launch, schedule, INTERPRETER), launch.plan.product.tile


@pytest.mark.parametrize("direction", ["forward", "backward_weights"])
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
def test_tensor_cores_are_fed_by_vector_copies_and_nothing_spills(direction, dtype, tmp_path):
    kernel, tile = _matrix_kernel(_schedule(direction, dtype))
    assert "wgmma.mma_async" in kernel.asm["ptx"]
    assert set(re.findall(r"cp\.async\.c[ag]\.[^;]*?\], (\w+)[,;]", kernel.asm["ptx"])) == {"0x10"}
    assert "st.global.v4" in kernel.asm["ptx"]
    assert kernel.metadata.shared * tile.occupancy <= INTERPRETER.shared_bytes
    if "pendings = 1" in kernel.asm["ttgir"]:  # A product in flight needs every stage's buffer.
        buffers = re.findall(r"local_alloc : \(\) -> !ttg.memdesc<(\d+)x\d+x", kernel.asm["ttgir"])
        assert set(buffers) == {str(tile.stages)}
    (path := tmp_path / "kernel.cubin").write_bytes(kernel.asm["cubin"])
    command = [triton.knobs.nvidia.cuobjdump.path, "-res-usage", path]
    assert " STACK:0 " in subprocess.check_output(command, text=True)


def test_another_batch_and_image_size_share_the_kernel():
    schedules = _schedule("forward", torch.bfloat16), _schedule("forward", torch.bfloat16, 50, 23)
    first, second = (_matrix_kernel(each)[0] for each in schedules)
    assert first is second


def test_no_sum_of_16_bit_pairs_reaches_the_assembler(tmp_path):
    src = torch.empty(16, 40, 128, 128, memory_format=torch.channels_last).as_subclass(Pretender)
    call = nbdnn.convolution_backward_weights, src, src, (40, 1, 21, 21)
    schedule = nbdnn.explain(*call, padding=10, groups=40).search.best.schedule
    kernel = compiled(schedule.launches[0], schedule, INTERPRETER)
    assert "add.s16 a0" in kernel.asm["ptx"], "LLVM no longer pairs sums in this kernel"
    (path := tmp_path / "kernel.cubin").write_bytes(kernel.asm["cubin"])
    listing = subprocess.check_output([triton.knobs.nvidia.nvdisasm.path, path], text=True)
    assert "LDG" in listing and "VIADD.16x2" not in listing
