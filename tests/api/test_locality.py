"""Promise 2: an output depends on its own window alone."""

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view

from nbdnn import Tensor
from tests.support.cases import Case, Shape
from tests.support.grid import LAYOUTS
from tests.support.offsets import laid_out

SHAPES = {
    "3x3": Shape(32, 32, (28, 28), (3, 3), 1),
    "5x5": Shape(16, 16, (20, 21), (5, 5), 2),
    "depthwise": Shape(1, 1, (14, 19), (3, 3), 1, groups=17),
    "few_channels": Shape(1, 3, (12, 70), (3, 3), 1),
}


def window_peaks(src, shape):
    """The largest |src| in each output's window; NaN if it holds one."""
    padded = np.pad(abs(src).astype(float), [(0, 0)] * 2 + [(shape.padding,) * 2] * 2)
    peaks = sliding_window_view(padded, shape.kernel, (2, 3)).max((-2, -1))
    return peaks.reshape(shape.mb, shape.groups, shape.ic, *shape.size).max(2).repeat(shape.oc, 1)


@pytest.mark.parametrize("outlier", [np.nan, np.inf, 1e20, -9999])
@pytest.mark.parametrize("layout", ["nxc", "ncx"])
@pytest.mark.parametrize("name", SHAPES)
def test_outliers_stay_in_their_windows(conv, name, layout, outlier):
    shape = SHAPES[name]
    src, weights, bias = shape.operands()
    src[:, :, 5:, :9] = 0
    src[0, 0, 2, 3] = src[0, -1, -1, -1] = src[0, 0, 7, 10] = outlier
    case = Case(shape, LAYOUTS[layout], operands=(src, weights, bias))
    peaks = window_peaks(src, shape)
    clean, empty = np.isfinite(peaks), peaks == 0
    ulp = np.spacing(abs(case.sums[clean]).astype(np.float32))
    bound = (1e-3 * peaks * abs(weights).sum((1, 2, 3))[:, None, None])[clean] + ulp
    chosen = conv(
        Tensor(case.desc.src, laid_out(src, case.layouts[0])), weights, bias, **shape.window
    )
    assert empty.any()
    for who, result in {"chosen": np.asarray(chosen), **case.results()}.items():
        assert (abs(result[clean] - case.sums[clean]) <= bound).all(), who
        assert not np.isfinite(result[~clean]).any(), who
        assert (result == bias[:, None, None])[empty].all(), who
