"""Accuracy, locality and determinism, which cutting floats and splitting sums put at risk."""

import numpy as np
import pytest
import torch

import nbdnn
from tests.support import gpu
from tests.support.cases import Shape
from tests.support.gpu import DIRECTIONS, small

pytestmark = pytest.mark.gpu

PLAIN = Shape(8, 8, (12,), (3,))
DEPTHWISE = Shape(1, 1, (12,), (3,), groups=8)


@pytest.mark.parametrize("direction", DIRECTIONS)
@pytest.mark.parametrize(
    "shape",
    [
        small(Shape(4, 4612, (3,), (1,)), id="two chunks"),
        small(Shape(4, 4, (1100,), (1,)), id="split"),
        pytest.param(Shape(2048, 2048, (5,), (3,), 1), id="channels"),
        pytest.param(Shape(80000, 2, (2,), (1,)), id="too long for tensor cores"),
        pytest.param(Shape(8, 8, (500, 500), (2, 2), mb=4), id="pixels"),
        pytest.param(Shape(1, 1, (500, 500), (2, 2), groups=4, mb=4), id="depthwise"),
    ],
)
def test_long_sums_of_one_sign_are_accurate(direction, shape):
    gpu.check(direction, shape, arrays=[abs(each) + 1 for each in gpu.operands(shape)])


@pytest.mark.parametrize("direction", DIRECTIONS)
@pytest.mark.parametrize("scale", [small(1e-33), 1e-37, 1e33])
def test_very_large_and_small_factors_are_accurate(direction, scale):
    src, weights, bias, diff_dst = gpu.operands(PLAIN)
    scaled = {"forward": 0, "backward_data": 1, "backward_weights": 0}[direction]
    arrays = [src, weights, 0 * bias, diff_dst]
    arrays[scaled] = arrays[scaled] * np.float32(scale)
    gpu.check(direction, PLAIN, arrays=arrays, tolerance=1e-5 if scale > 1e-35 else 1e-3)


# The last NaN has its payload in the bits that cutting drops.
ODD = [np.inf, -np.inf, np.finfo(np.float32).max, np.int32(0x7F800001).view(np.float32)]


@pytest.mark.parametrize("direction", DIRECTIONS)
@pytest.mark.parametrize("shape", [small(PLAIN), DEPTHWISE], ids=["plain", "depthwise"])
@pytest.mark.parametrize("value", ODD, ids=["inf", "-inf", "largest", "nan"])
def test_non_finite_values_reach_only_their_own_outputs(direction, shape, value):
    # Quarters have lower pieces of 0, which would make NaNs of infinities.
    arrays = [np.full_like(each, 0.25) for each in gpu.operands(shape)]
    arrays[0][0, 1, 5] = arrays[3][0, 2, 8] = value
    with np.errstate(all="ignore"):
        expected = gpu.defined(direction, shape, arrays)
    for name, found in gpu.computed(direction, shape, arrays).items():
        for result, right in zip(found, expected, strict=True):
            np.testing.assert_allclose(result, right, rtol=1e-6, err_msg=name)


@pytest.mark.interpreted
def test_a_window_of_zeros_gives_the_bias():
    src, weights, bias, diff_dst = gpu.operands(PLAIN)
    src[..., :3] = 0
    for name, (result,) in gpu.computed("forward", PLAIN, [src, weights, bias, diff_dst]).items():
        assert np.array_equal(result[0, :, 0], bias), name


@pytest.mark.parametrize("direction", DIRECTIONS)
@pytest.mark.parametrize("groups", [1, 64])
def test_every_run_gives_the_same_bits(direction, groups):
    shape = Shape(64 // groups, 64 // groups, (40, 40), (3, 3), 1, groups=groups, mb=8)
    first, *others = (gpu.computed(direction, shape, gpu.operands(shape)) for _ in range(4))
    for other in others:
        np.testing.assert_equal(other, first)


def test_over_two_billion_elements():
    if torch.cuda.mem_get_info()[0] < 20 << 30:
        pytest.skip("needs 20 GiB of the GPU's memory")
    src = torch.zeros((2, 2**24 + 8, 64), dtype=torch.bfloat16, device="cuda")
    weights = torch.ones((64, 64, 3), dtype=torch.bfloat16, device="cuda")
    src[1, -2] = 1
    window = {"padding": 1, "channels_last": True}
    dst = nbdnn.convolution(src, weights, **window)
    assert (dst[1, -3:] == 64).all()
    assert not dst[0].any()
    diff_weights, diff_bias = nbdnn.convolution_backward_weights(src, dst, (64, 64, 3), **window)
    assert (diff_weights == 64).all()
    assert (diff_bias == 192).all()
    assert (nbdnn.elementwise(dst, "sqrt", out=dst)[1, -3:] == 8).all()
