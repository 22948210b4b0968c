"""Post-ops, scales and zero points, against the definition that the CPU's tests use."""

import numpy as np
import pytest

import nbdnn
from nbdnn import post
from tests.support import gpu
from tests.support.cases import Shape
from tests.support.gpu import on_device, on_host, small
from tests.support.quantised import BINARY, TypedCase

pytestmark = pytest.mark.gpu

PLAIN = Shape(8, 6, (4, 5), (3, 2), 1, (1, 2), groups=2, mb=2)
DEPTHWISE = Shape(1, 1, (7,), (3,), 1, 2, groups=6)
LONG = Shape(160, 16, (6,), (3,), 1)
F32, BYTES = ("float32",) * 3, ("uint8", "int8", "uint8")
EVERY = {"src": False, "weights": True, "dst": True}
ZEROS = {"src": True, "weights": False, "dst": True}
FULL, CHANNEL = ((0, 1, 2, 3), "float32", "axb"), ((1,), "float32", "abx")
RESIDUAL = {"post_ops": (post.Binary("add"), post.Eltwise("relu")), "operands": (FULL,)}
CASES = [
    small(TypedCase(PLAIN, F32, **RESIDUAL), id="residual"),
    pytest.param(TypedCase(PLAIN, ("bfloat16",) * 3, **RESIDUAL), id="bf16 residual"),
    pytest.param(TypedCase(PLAIN, F32, ("abx", "abx"), **RESIDUAL), id="planar residual"),
    small(TypedCase(PLAIN, F32, transposed=True, **RESIDUAL), id="transposed residual"),
    small(TypedCase(PLAIN, F32, post_ops=(post.Sum(0.5), post.Eltwise("gelu_erf"))), id="sum"),
    small(TypedCase(PLAIN, F32, post_ops=(post.Prelu(),), operands=(CHANNEL,)), id="prelu"),
    small(
        TypedCase(
            PLAIN,
            F32,
            post_ops=(*map(post.Binary, ("mul", "max", "lt", "select")),),
            operands=(CHANNEL, ((0, 3), "int8", "abx"), ((), "float16", "abx"), FULL, FULL),
        ),
        id="broadcasts",
    ),
    *(
        pytest.param(TypedCase(PLAIN, F32, post_ops=(post.Binary(op),), operands=(FULL,)), id=op)
        for op in BINARY
    ),
    small(TypedCase(PLAIN, BYTES, scales=EVERY, zero_points=ZEROS), id="quantised"),
    small(TypedCase(DEPTHWISE, BYTES, scales=EVERY, zero_points=ZEROS), id="quantised depthwise"),
    small(
        TypedCase(PLAIN, BYTES, transposed=True, scales=EVERY, zero_points=ZEROS),
        id="quantised transposed",
    ),
    small(
        TypedCase(LONG, ("uint8", "uint8", "int32"), bias="int32", zero_points=ZEROS), id="exact"
    ),
    small(TypedCase(PLAIN, ("int8",) * 3, bias=None), id="saturating"),
    small(
        TypedCase(PLAIN, BYTES, scales=EVERY, post_ops=(post.Sum(0.5, 3, "s8"),)), id="integer sum"
    ),
    pytest.param(TypedCase(PLAIN, ("float32", "float32", "int8")), id="narrowed"),
    pytest.param(TypedCase(PLAIN, ("float64",) * 3, **RESIDUAL), id="f64"),
    small(
        TypedCase(PLAIN, ("uint8", "float32", "float32"), zero_points={"src": True}),
        id="zero point beside floats",
    ),
    small(
        TypedCase(PLAIN, ("uint8", "bfloat16", "float32"), zero_points={"src": True}),
        id="zero point beside bf16",
    ),
    pytest.param(
        TypedCase(PLAIN, ("float8_e4m3fn", "float8_e5m2", "float8_e4m3fn"), scales=EVERY), id="f8"
    ),
]


def _call(case):
    arrays, shape = case.arrays, case.shape
    keywords = {
        "post_ops": case.post_ops,
        "operands": [on_device(arrays[f"operand{i}"]) for i in range(len(case.operands))],
        "scales": {role: arrays[f"{role}_scale"] for role in case.scales},
        "zero_points": {role: arrays[f"{role}_zero_point"] for role in case.zero_points},
        "dtype": case.types[2],
        "out": on_device(arrays["dst"], case.layouts[1] == "axb"),
        **shape.window,
    }
    if case.transposed:
        keywords["output_padding"] = [
            axis.src - (axis.dst - 1) * axis.stride - axis.extent + 2 * axis.pad
            for axis in case.desc.problem.axes
        ]
    src = on_device(arrays["src"], case.layouts[0] == "axb")
    arguments = src, on_device(arrays["weights"]), case.bias and on_device(arrays["bias"])
    return nbdnn.deconvolution if case.transposed else nbdnn.convolution, arguments, keywords


@pytest.mark.parametrize("case", CASES)
def test_attributes(case):
    function, arguments, keywords = _call(case)
    for name in nbdnn.explain(function, *arguments, **keywords).accepted:
        function, arguments, keywords = _call(case)
        with gpu.preferring(name):
            case.assert_right(on_host(function(*arguments, **keywords)), name)


def test_the_largest_integer_sums_are_exact():
    src, weights = np.full((1, 32768, 2), 255, np.uint8), np.full((4, 32768, 1), 255, np.uint8)
    for name, (result,) in gpu.results(nbdnn.convolution, *map(on_device, (src, weights))).items():
        assert (result == 32768 * 255 * 255).all(), name
