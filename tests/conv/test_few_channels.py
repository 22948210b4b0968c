"""What the grid misses in the sliding kernels, `width` and dilated Winograd, within guard pages."""

import pytest

import nbdnn
from tests.support import oracle
from tests.support.cases import Case, Shape
from tests.support.guards import SIDES

SUM = [("sum", -0.5), ("relu", 0.25)]


def row(name, implementation, shape, layout, post_ops=(), slow=False):
    marks = [pytest.mark.slow] * slow
    values = implementation, shape, layout, post_ops
    return pytest.param(*values, id=f"{implementation}-{name}", marks=marks)


def depthwise(name, shape, layout="axb", **options):
    return row(name, "depthwise", shape, layout, **options)


def image_filter(name, shape, layout="abx", **options):
    return row(name, "filter", shape, layout, **options)


def width(name, shape, layout="abx", **options):
    return row(name, "width", shape, layout, **options)


def dilated(name, shape, **options):
    return row(name, "winograd_f4", shape, "abx", **options)


ROWS = [
    depthwise("multiplier", Shape(1, 2, (7, 19), (3, 3), 1, groups=11)),
    depthwise("multiplier_3", Shape(1, 3, (7, 19), (3, 3), 1, stride=2, groups=7), slow=True),
    depthwise("groups_of_2", Shape(2, 2, (7, 19), (3, 3), 1, groups=9), post_ops=SUM),
    depthwise("groups_of_8", Shape(8, 8, (7, 19), (3, 3), 1, groups=3), "aBx16b", slow=True),
    depthwise("dilated", Shape(1, 1, (11, 47), (3, 3), 3, dilation=3, groups=17)),
    depthwise("31", Shape(1, 1, (70,), (31,), 15, groups=17, mb=2)),
    depthwise("13x13", Shape(1, 1, (9, 20), (13, 13), 6, groups=17), slow=True),
    depthwise("3d", Shape(1, 1, (4, 5, 17), (3, 3, 3), 1, groups=17)),
    image_filter("rgb", Shape(1, 1, (19, 23), (3, 3), 1, groups=3), "axb"),
    image_filter(
        "rgb_sum", Shape(1, 1, (19, 23), (5, 5), groups=3), "axb", post_ops=SUM, slow=True
    ),
    image_filter("dilated", Shape(2, 2, (37, 41), (3, 3), (3, 2), dilation=(3, 2))),
    image_filter("strided_rows", Shape(1, 1, (41, 35), (5, 3), (2, 1), stride=(2, 1))),
    image_filter("page_rows", Shape(1, 1, (21, 1024), (3, 3), 1)),
    image_filter("15x15", Shape(1, 1, (21, 37), (15, 15), 7), slow=True),
    width("phases", Shape(3, 4, (23, 50), (5, 7), (2, 3), stride=(2, 3))),
    width("dilated_phases", Shape(2, 4, (301,), (5,), [(7, 2)], stride=4, dilation=2)),
    width("skipped_phases", Shape(2, 4, (17, 50), (2, 2), stride=3)),
    width("sum", Shape(3, 4, (13, 37), (3, 3), 1, mb=2), "axb", post_ops=SUM),
    width("many_groups", Shape(2, 4, (9, 11), (3, 3), 1, groups=37)),
    width("many_groups_nxc", Shape(2, 4, (9, 11), (3, 3), 1, groups=37), "axb"),
    width("chunks", Shape(83, 3, (3, 5, 7), (3, 3, 3), 1, mb=2), post_ops=SUM),
    width("chunks_nxc", Shape(70, 2, (9, 21), (5, 5), 2, stride=2), "axb"),
    row("small_images", "direct_oc16", Shape(5, 71, (4, 5), (5, 5), 2, mb=19), "axb", SUM),
    dilated("by_2", Shape(17, 16, (13, 29), (3, 3), 2, dilation=2)),
    dilated("by_5", Shape(17, 16, (13, 31), (3, 3), [(5, 0), (1, 7)], dilation=5), post_ops=SUM),
    dilated("by_more_than_a_vector", Shape(17, 16, (7, 83), (3, 3), (1, 19), dilation=(1, 19))),
    dilated("wider_than_the_result", Shape(17, 16, (15, 15), (3, 3), dilation=6, mb=2)),
]


def check(implementation, case):
    found = {pd.name: pd for pd in nbdnn.primitive_descs(case.desc)}
    if implementation not in found:
        # Only a shuffle of a group's channels, or their interleaving, asks anything of the target.
        assert implementation in ("depthwise", "filter") and case.shape.groups > 1
        assert nbdnn.current_target().lanes(case.src.itemsize) < 16
        pytest.skip(f"{implementation} does not take these groups on this target")
    expected = oracle.apply_post_ops(case.sums, case.post_ops, case.old.astype(float))
    scale = oracle.magnitude(case.src, case.weights, case.bias, **case.shape.window)
    scale += bool(case.post_ops) * abs(case.old)
    for side in SIDES:
        oracle.assert_within(case.run(found[implementation], side), expected, scale, side)


@pytest.mark.parametrize(("implementation", "shape", "layout", "post_ops"), ROWS)
def test_between_guard_pages(implementation, shape, layout, post_ops):
    check(implementation, Case(shape, (layout, layout), post_ops=post_ops))


@pytest.mark.slow
@pytest.mark.parametrize(("implementation", "shape", "layout", "post_ops"), ROWS)
def test_float64_with_plain_weights(target, implementation, shape, layout, post_ops):
    check(implementation, Case(shape, (layout, layout), "float64", "abx", post_ops=post_ops))
