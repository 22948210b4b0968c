import pytest

from nbdnn.conv.problem import Gemm, Problem
from nbdnn.layouts.window import TRIVIAL_AXIS, Axis

TALL, WIDE = Axis(9, 4, 3, stride=2), Axis(7, 6, 2)
GROUPED = Problem(mb=5, groups=2, ic=6, oc=22, axes=(TALL, WIDE))


def normalised(*axes, contiguous=True):
    return Problem(1, 1, 1, 1, axes).normalised(contiguous)


def test_shapes():
    assert GROUPED.src_shape == (5, 6, 9, 7)
    assert GROUPED.weights_shape == (22, 3, 3, 2)
    assert GROUPED.dst_shape == (5, 22, 4, 6)


@pytest.mark.parametrize(
    ("direction", "gemm"),
    [
        ("forward", Gemm(2, 5 * 24, 11, 3 * 6, "src", "weights", "dst")),
        ("backward_data", Gemm(2, 5 * 63, 3, 11 * 6, "diff_dst", "weights", "diff_src")),
        ("backward_weights", Gemm(2, 3 * 6, 11, 5 * 24, "src", "diff_dst", "diff_weights")),
    ],
)
def test_gemm_view(direction, gemm):
    assert GROUPED.gemm(direction) == gemm


def test_swapping_trades_the_operands_and_keeps_the_result():
    assert GROUPED.gemm().swapped() == Gemm(2, 11, 5 * 24, 3 * 6, "weights", "src", "dst")


@pytest.mark.parametrize(
    ("direction", "pixels"), [("forward", 24), ("backward_data", 63), ("backward_weights", 24)]
)
def test_operations(direction, pixels):
    assert GROUPED.operations(direction) == 2 * 5 * 22 * 3 * 6 * pixels


def test_pointwise_problem_collapses_into_w():
    axes = (Axis(2, 2), Axis(3, 3), Axis(5, 5))
    assert normalised(*axes) == ((TRIVIAL_AXIS, TRIVIAL_AXIS, Axis(30, 30)), (2, 2, 2))
    assert normalised(*axes, contiguous=False) == (axes, (0, 1, 2))


@pytest.mark.parametrize("axis", [Axis(4, 2, stride=2), Axis(4, 4, pad=1), Axis(4, 5)])
def test_stride_or_padding_prevents_collapse(axis):
    assert normalised(axis, Axis(3, 3)).axes == (TRIVIAL_AXIS, axis, Axis(3, 3))


@pytest.mark.parametrize(
    ("axes", "kept", "positions"),
    [
        ((WIDE,), (WIDE,), (2,)),
        ((TALL, WIDE), (TALL, WIDE), (1, 2)),
        ((TALL, TRIVIAL_AXIS), (TALL,), (2, 2)),
        ((TALL, TRIVIAL_AXIS, WIDE), (TALL, WIDE), (1, 2, 2)),
        ((TRIVIAL_AXIS, TALL, WIDE), (TALL, WIDE), (1, 1, 2)),
        ((TALL, WIDE, TRIVIAL_AXIS), (TALL, WIDE), (1, 2, 2)),
    ],
)
def test_axes_shift_toward_w(axes, kept, positions):
    assert normalised(*axes) == ((TRIVIAL_AXIS,) * (3 - len(kept)) + kept, positions)
