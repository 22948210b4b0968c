"""Every implementation, in every direction, against float64."""

import numpy as np
import pytest

import nbdnn
from nbdnn.gpu import tiles
from tests.support import backward_oracle, gpu, oracle
from tests.support.cases import Shape
from tests.support.gpu import DIRECTIONS, on_device, small

pytestmark = pytest.mark.gpu

PLAIN = Shape(8, 12, (5, 6), (3, 2), 1, mb=2)
STEM = Shape(3, 16, (9, 10), (3, 3), 1, 2)
POINTWISE = Shape(8, 20, (3, 5), (1, 1), mb=2)
DEPTHWISE = Shape(1, 1, (6, 5), (3, 3), 1, groups=8, mb=2)
SHAPES = {
    "plain": PLAIN,
    "stem": STEM,
    "pointwise": POINTWISE,
    "depthwise": DEPTHWISE,
    "1d dilated": Shape(5, 3, (19,), (3,), [(4, 1)], 3, 2, mb=2),
    "3d": Shape(4, 4, (3, 4, 3), (2, 1, 2), (1, 0, 0), (1, 2, 1)),
    "grouped": Shape(4, 6, (5, 4), (2, 2), groups=3),
    "unpadded strips": Shape(1, 1, (3, 13), (2, 5), 0, (1, 2), groups=3),
    "dilated strips": Shape(1, 2, (11,), (4,), [(3, 1)], 1, 2, groups=3, mb=2),
    "multiplier": Shape(1, 2, (9,), (5,), 2, 2, groups=3),
    "stride over kernel": Shape(4, 4, (7, 7), (1, 2), 0, 3),
    "padding over kernel": Shape(4, 4, (3,), (2,), [(5, 4)]),
    "cropped": Shape(4, 4, (9,), (3,), [(0, -1)], 2),
}
LARGE = {
    "below tiles": Shape(63, 127, (127,), (3,), 1),
    "on tiles": Shape(64, 128, (16, 8), (3, 3), 1, mb=2),
    "above tiles": Shape(65, 129, (129,), (3,), 1),
    "wide": Shape(256, 512, (7, 7), (1, 1), 0, 2, mb=3),
    "deep": Shape(512, 64, (7, 7), (3, 3), 1, 2, mb=2),
    "long steps": Shape(128, 128, (28, 28), (3, 3), 1, mb=64),
    "many uses": Shape(256, 256, (9, 9), (3, 3), 1, mb=2),
    "many pixels": Shape(16, 16, (64, 64), (3, 3), 1, mb=6),
    "large stem": Shape(3, 64, (37, 40), (7, 7), 3, 2, mb=2),
    "many groups": Shape(4, 4, (14, 14), (3, 3), 1, groups=32, mb=2),
    "large depthwise": Shape(1, 1, (30, 31), (5, 5), 2, 2, groups=96, mb=3),
    "long depthwise": Shape(1, 1, (9, 21), (11, 11), 5, groups=40, mb=2),
    "taps that ptxas would add in pairs": Shape(1, 1, (24, 25), (21, 21), 10, groups=40),
    "large filter": Shape(1, 1, (40, 50), (15, 15), 7),
    "one of each": Shape(1, 1, (1,), (1,)),
}


def test_a_strided_gradient_counts_the_terms_of_one_phase():
    diff_dst, weights = (on_device(oracle.random(*s)) for s in ((1, 384, 2, 2), (384, 3, 16, 16)))
    function = nbdnn.convolution_backward_data
    found = nbdnn.explain(function, diff_dst, weights, (1, 3, 32, 32), stride=16)
    assert found.implementation != "generic"


def _cases():
    for name, shape in (SHAPES | LARGE).items():
        yield (small if name in SHAPES else pytest.param)(shape, "float32", True, id=name)
        case = small if shape in (STEM, DEPTHWISE) else pytest.param
        yield case(shape, "float32", False, id=f"{name} planar")
        case = small if shape in (PLAIN, STEM) else pytest.param
        yield case(shape, "bfloat16", True, id=f"{name} bf16")
    for name in ("pointwise", "depthwise", "grouped"):
        case = small if name == "pointwise" else pytest.param
        yield case(SHAPES[name], "float16", False, id=f"{name} f16")
        yield case(SHAPES[name], "float64", True, id=f"{name} f64")


@pytest.mark.parametrize("direction", DIRECTIONS)
@pytest.mark.parametrize(("shape", "dtype", "channels_last"), list(_cases()))
def test_shapes(direction, shape, dtype, channels_last):
    gpu.check(direction, shape, dtype, channels_last)


@pytest.mark.interpreted
@pytest.mark.parametrize("channels_last", [True, False])
@pytest.mark.parametrize("cut_late", [0, 1, 2])
def test_the_weights_gradient_cuts_its_factors_ahead_or_late(channels_last, cut_late, monkeypatch):
    monkeypatch.setattr(tiles, "_gradients_cut_late", lambda desc, gemm: cut_late)
    shape = POINTWISE if gpu.INTERPRETED else LARGE["above tiles"]
    gpu.check("backward_weights", shape, channels_last=channels_last)


@pytest.mark.interpreted
@pytest.mark.parametrize("direction", DIRECTIONS)
@pytest.mark.parametrize("mode", ["reflect", "replicate", "circular", "symmetric"])
def test_padding_modes(direction, mode):
    shape = Shape(1, 2, (4, 5), (3, 2), [(2, 1), (0, 3)], groups=2, padding_mode=mode)
    gpu.check(direction, shape, channels_last=mode in ("reflect", "circular"))


@pytest.mark.parametrize("direction", DIRECTIONS)
@pytest.mark.parametrize(("fpmath", "tolerance"), [small("tf32", 2e-3), ("bf16", 1e-2)])
def test_fpmath(direction, fpmath, tolerance):
    gpu.check(direction, POINTWISE, fpmath=fpmath, tolerance=tolerance)


@pytest.mark.parametrize("direction", DIRECTIONS)
@pytest.mark.parametrize(
    "types",
    [
        small(("uint8", "float32", "float32")),
        ("float32", "bfloat16", "float16"),
        ("int16", "float16", "float32"),
        ("float8_e4m3fn", "float8_e5m2", "float8_e4m3fn"),
        ("int8", "int8", "uint8"),
    ],
    ids="-".join,
)
def test_mixed_types(direction, types):
    src, weights, bias, diff_dst = gpu.operands(POINTWISE)
    src, weights, diff_dst = (
        (abs(20 * each) if name[0] == "u" else 20 * each).astype(name)
        for each, name in zip((src, weights, diff_dst), types)
    )
    arrays, keywords = [src, weights, bias, diff_dst], {"dtype": "float32"}
    expected = gpu.defined(direction, POINTWISE, arrays)
    for name, found in gpu.computed(direction, POINTWISE, arrays, **keywords).items():
        for result, right in zip(found, expected, strict=True):
            gpu.assert_near(result, right, 1e-5, name)


@pytest.mark.interpreted
@pytest.mark.parametrize("direction", DIRECTIONS)
@pytest.mark.parametrize(
    "shape",
    [Shape(4, 4, (5,), (3,), mb=0), Shape(4, 4, (0,), (2,), 2), Shape(4, 4, (2,), (3,))],
    ids=["batch", "src", "dst"],
)
def test_empty_tensors(direction, shape):
    gpu.check(direction, shape)


@pytest.mark.parametrize("groups", [small(2), 1, 4])
def test_deconvolution(groups):
    window = {"stride": 2, "padding": 1, "groups": groups}
    src, weights = oracle.random(2, 4, 3, 4), oracle.random(4, 3, 3, 2)
    bias, diff_dst = oracle.random(3 * groups), oracle.random(2, 3 * groups, 6, 7)
    x, w, b, dy = map(on_device, (src, weights, bias, diff_dst))
    expected = {
        (nbdnn.deconvolution, x, w, b): [
            backward_oracle.backward_data(src, weights, diff_dst.shape, bias, **window)
        ],
        (nbdnn.deconvolution_backward_data, dy, w, src.shape): [
            oracle.convolve(diff_dst, weights, **window)
        ],
        (nbdnn.deconvolution_backward_weights, x, dy, weights.shape): [
            backward_oracle.backward_weights(diff_dst, src, weights.shape, **window)[0],
            diff_dst.sum((0, 2, 3), np.float64),
        ],
    }
    for call, rights in expected.items():
        for name, found in gpu.results(*call, output_padding=1, **window).items():
            for result, right in zip(found, rights, strict=True):
                gpu.assert_near(result, right, 1e-5, name)
