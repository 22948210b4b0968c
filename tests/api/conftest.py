import numpy as np
import pytest

import nbdnn


def through_layer(src, weights, bias=None, *, out=None, **keywords):
    """Calls twice where it can, since a layer takes a shorter path the second time."""
    layer = nbdnn.Convolution(weights, bias, **keywords)
    if out is None:
        layer(src)
    elif isinstance(out, np.ndarray) and out.flags.writeable:
        before = out.copy()
        layer(src, out=out)
        out[...] = before
    return layer(src, out=out)


@pytest.fixture(params=[nbdnn.convolution, through_layer], ids=["function", "layer"])
def conv(request):
    """Each way to convolve arrays, with the arguments of `nbdnn.convolution`."""
    return request.param
