"""Every implementation that accepts narrow types and attributes, against their definition."""

from dataclasses import replace

import numpy as np
import pytest

import nbdnn
from nbdnn import post
from nbdnn.dispatch.registry import listed
from nbdnn.simd import targets
from tests.support.cases import Shape
from tests.support.grid import LAYOUTS, SHAPES
from tests.support.pairs import all_pairs
from tests.support.quantised import BINARY, TypedCase

EVERY_AXIS = range(5)
SCALED = {"scales": {"src": False, "weights": True, "dst": False}}
RESIDUAL = {
    "post_ops": (post.Binary("add"), post.Eltwise("relu")),
    "operands": ((EVERY_AXIS, "float32", "any"),),
}
BROADCASTS = {
    "post_ops": (
        post.Prelu(),
        post.Binary("mul"),
        post.Sum(0.5),
        post.Eltwise("swish"),
        post.Binary("sub"),
    ),
    "operands": (((1,), "float32", "abx"), ((0, 1), "bfloat16", "abx"), ((2,), "float64", "abx")),
}
KINDS = {
    "u8_exact": {"types": ("uint8", "int8", "int32"), "bias": "int32"},
    "s8_exact": {"types": ("int8", "int8", "int32"), "bias": None},
    "u8_scaled": {
        "types": ("uint8", "int8", "uint8"),
        **SCALED,
        "post_ops": (post.Eltwise("relu"),),
    },
    "zero_point": {
        "types": ("uint8", "int8", "int8"),
        **SCALED,
        "zero_points": {"src": False, "dst": False},
        "post_ops": (post.Sum(0.01, 3, "u8"),),
    },
    "zero_points": {
        "types": ("int8", "int8", "int32"),
        "bias": None,
        "zero_points": {"src": True, "dst": True},
    },
    "weights_zero_point": {
        "types": ("uint8", "uint8", "float32"),
        "scales": {"src": False, "weights": False, "dst": True},
        "zero_points": {"src": False, "weights": False},
    },
    "bf16": {"types": ("bfloat16",) * 3, "bias": "bfloat16", **RESIDUAL},
    "f16": {"types": ("float16",) * 3},
    "f8": {"types": ("float8_e4m3fn", "float8_e5m2", "float8_e5m2")},
    "f4": {"types": ("float4_e2m1fn", "float4_e2m1fn", "float32")},
    "broadcasts": {"types": ("float32",) * 3, **BROADCASTS},
    "fpmath": {"types": ("float32", "float32", "bfloat16"), "fpmath": "bf16"},
}
OPTIONS = {
    "shape": list(SHAPES),
    "kind": list(KINDS),
    "layout": ["nxc", "ncx", "16c", "mixed", "exotic"],
    "target": nbdnn.available_targets(),
    "weights": ["any", "abx"],
    "direction": ["convolution", "deconvolution"],
}
ALL_PAIRS = all_pairs(**OPTIONS)
# Each row compiles kernels of its own, so the default run takes a share of them.
PAIRS = ALL_PAIRS[::3]


def row_id(row):
    return "-".join(row[name] for name in OPTIONS)


def case_of(row):
    return TypedCase(
        SHAPES[row["shape"]],
        layouts=LAYOUTS[row["layout"]],
        weights_tag=row["weights"],
        transposed=row["direction"] == "deconvolution",
        **KINDS[row["kind"]],
    )


@pytest.mark.parametrize(
    "row",
    [
        pytest.param(
            row,
            id=row_id(row),
            marks=[pytest.mark.slow] * (row not in PAIRS)
            + [pytest.mark.emulated] * (row in PAIRS[::8]),
        )
        for row in ALL_PAIRS
    ],
)
def test_pairs_of_options(row):
    with nbdnn.use_target(row["target"]):
        case_of(row).check()


def test_the_pairs_reach_every_implementation():
    reached = set()
    for row in PAIRS:
        with nbdnn.use_target(row["target"]):
            reached |= {pd.name for pd in nbdnn.primitive_descs(case_of(row).desc)}
    has_dots = bool(nbdnn.current_target().dots)
    assert set(listed("convolution_forward")) - reached <= {
        "constant",
        *["in_words"] * (not has_dots),
    }


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("shape", ["3x3_panels", "depthwise", "first_layer", "all_padding"])
@pytest.mark.emulated
def test_the_choice_on_channels_last_data_is_right_and_tuned(shape, kind):
    case = TypedCase(SHAPES[shape], **KINDS[kind])
    pd = next(nbdnn.primitive_descs(case.desc))
    assert "reference" not in pd.full_name
    case.assert_right(case.run(pd), pd.full_name)


@pytest.mark.parametrize("op", [*BINARY, "select"])
def test_binary_ops(op):
    operands = ((EVERY_AXIS, "int8", "abx"), ((1, 3), "int8", "abx"))[: 1 + (op == "select")]
    case = TypedCase(
        Shape(2, 17, (3, 40), (1, 1)),
        ("int8", "int8", "float32"),
        bias=None,
        post_ops=(post.Binary(op),),
        operands=operands,
    )
    for name, array in case.arrays.items():
        array[...] = array % 3 - (name == "src") + (op == "div" and name == "operand0")
    pd = next(nbdnn.primitive_descs(case.desc))
    assert np.array_equal(case.run(pd), case.expected.astype(np.float32))


@pytest.fixture(params=["as_it_is", "without_vnni"])
def any_bytes_target(request, target):
    """AVX2 CPUs mostly lack VNNI, whatever this one has."""
    features = tuple(f for f in target.features if "vnni" not in f or request.param == "as_it_is")
    token = targets.chosen_target.set(replace(target, features=features))
    yield
    targets.chosen_target.reset(token)


@pytest.mark.usefixtures("any_bytes_target")
@pytest.mark.emulated
def test_integers_on_which_other_libraries_have_failed():
    pairs = TypedCase(Shape(2, 1, (1,), (1,)), ("uint8", "int8", "int32"), bias=None)
    pairs.arrays["src"][...], pairs.arrays["weights"][...] = 255, 127
    assert pairs.expected.item() == 64770
    long = TypedCase(Shape(6656, 1, (1,), (1,)), ("uint8", "int8", "int32"), bias=None)
    long.arrays["src"][...], long.arrays["weights"][...] = 50, -128
    long.arrays["weights"][0, 77] = -87
    assert long.expected.item() == -42596350
    padded = TypedCase(
        Shape(8, 16, (5, 5), (3, 3), 1),
        ("uint8", "int8", "int32"),
        bias=None,
        zero_points={"src": False},
    )
    padded.arrays["src_zero_point"][...] = 128
    for case in (pairs, long, padded):
        case.check()


@pytest.mark.parametrize("terms", [514, 515, 65793, 65794])
def test_extreme_integers_at_the_limit_of_each_accumulator(terms):
    case = TypedCase(Shape(terms, 2, (2,), (1,)), ("uint8", "int8", "int64"), bias=None)
    case.arrays["src"][...], case.arrays["weights"][...] = 255, -128
    case.arrays["weights"][0, 0] = -127
    case.check()


@pytest.mark.parametrize("layout", ["8c", "4c", "nxc"])
@pytest.mark.parametrize("dtype", ["uint8", "bfloat16"])
def test_narrow_results_of_groups_that_share_a_block(dtype, layout, target):
    shape = Shape(1, 1, (7, 7), (1, 1), 1, groups=9)
    TypedCase(shape, ("float32", "float32", dtype), LAYOUTS[layout]).check()
