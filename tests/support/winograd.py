"""Runs a case on Winograd's implementations alone."""

from dataclasses import replace

import nbdnn
from nbdnn.conv.forward import forward_view
from nbdnn.conv.winograd.design import Design


def offers(case, tiles=(2, 4, 5, 6)):
    """Those of these tile sizes that accept the case; there must be one."""
    names = [f"winograd_f{outputs}" for outputs in tiles]
    found = [pd for pd in nbdnn.primitive_descs(case.desc) if pd.name in names]
    assert found, f"none of {names} accepts {case.shape}"
    return found


def design(case, outputs):
    return Design.of(forward_view(case.desc, "winograd"), nbdnn.current_target(), outputs)


def beyond_l2(shape, points):
    """`shape` with so many output channels that U, of `points` points, overflows L2."""
    return replace(shape, oc=nbdnn.current_target().l2_bytes // (4 * points * shape.ic) + 16)
