"""NumPy arrays to and from the GPU engine, on a device or in Triton's interpreter."""

import os
from contextlib import contextmanager
from unittest import mock

import numpy as np
import pytest
import torch

import nbdnn
from nbdnn.dispatch.cache import forget_all
from nbdnn.dispatch.registry import Search
from tests.support import backward_oracle, interpreter, oracle
from tests.support.backward_cases import dst_shape

INTERPRETED = os.environ.get("TRITON_INTERPRET") == "1"
if INTERPRETED:
    interpreter.amend()
DIRECTIONS = "forward", "backward_data", "backward_weights"
_MARGIN = 64  # elements, which keeps arrays aligned


class Pretender(torch.Tensor):
    """Host memory that nbdnn hands to the GPU engine."""

    is_cuda = True


def small(*values, **keywords):
    """A case that the interpreter runs too."""
    return pytest.param(*values, marks=pytest.mark.interpreted, **keywords)


def on_device(array, channels_last=False):
    """Between margins of set bits, which are NaNs to a kernel that reads too far."""
    array = np.asarray(array)
    stored = np.moveaxis(array, 1, -1) if channels_last else array
    words = np.pad(stored.ravel().view(f"i{array.itemsize}"), _MARGIN, constant_values=-1)
    memory = torch.from_numpy(words).to("cpu" if INTERPRETED else "cuda")
    tensor = memory[_MARGIN:-_MARGIN].view(getattr(torch, array.dtype.name)).view(stored.shape)
    tensor = tensor.movedim(-1, 1) if channels_last else tensor
    return tensor.as_subclass(Pretender) if INTERPRETED else tensor


def on_host(tensor):
    words = tensor.detach().cpu().view(getattr(torch, f"int{8 * tensor.itemsize}"))
    return words.numpy().view(str(tensor.dtype).removeprefix("torch.")).copy()


@contextmanager
def preferring(name):
    """Calls use this implementation wherever it accepts, and new memory starts as NaNs."""

    def best(search):
        return min(search.accepted, key=lambda pd: pd.name != name)

    def spoilt(allocate):
        def allocate_spoilt(*arguments, **keywords):
            tensor = allocate(*arguments, **keywords)
            tensor.untyped_storage().fill_(255)
            return tensor

        return allocate_spoilt

    allocators = {each: spoilt(getattr(torch, each)) for each in ("empty", "empty_strided")}
    forget_all()
    with (
        mock.patch.object(Search, "best", property(best)),
        mock.patch.multiple(torch, **allocators),
    ):
        yield
    forget_all()


def results(function, *arguments, **keywords):
    """For each implementation that accepts the call: its name, and its results on the host."""
    found = {}
    for name in nbdnn.explain(function, *arguments, **keywords).accepted:
        with preferring(name):
            result = function(*arguments, **keywords)
        found[name] = [on_host(t) for t in (result if isinstance(result, tuple) else [result])]
    return found


def operands(shape, dtype="float32"):
    """Random src, weights, bias and diff_dst."""
    return [*shape.operands(dtype), oracle.random(*dst_shape(shape), dtype=dtype, seed=3)]


def computed(direction, shape, arrays, channels_last=True, **keywords):
    src, weights, bias, diff_dst = (on_device(a, channels_last and a.ndim > 1) for a in arrays)
    call = {
        "forward": (nbdnn.convolution, src, weights, bias),
        "backward_data": (nbdnn.convolution_backward_data, diff_dst, weights, src.shape),
        "backward_weights": (nbdnn.convolution_backward_weights, src, diff_dst, weights.shape),
    }[direction]
    return results(*call, **shape.window, **keywords)


def defined(direction, shape, arrays):
    src, weights, bias, diff_dst = (array.astype(float) for array in arrays)
    if direction == "forward":
        return [oracle.convolve(src, weights, bias, **shape.window)]
    if direction == "backward_data":
        return [backward_oracle.backward_data(diff_dst, weights, src.shape, **shape.window)]
    return backward_oracle.backward_weights(src, diff_dst, weights.shape, **shape.window)


def assert_near(result, expected, tolerance, label=""):
    """In relative L2 error."""
    assert result.shape == expected.shape, label
    error = np.linalg.norm(result.astype(float) - expected)
    assert error <= tolerance * np.linalg.norm(expected), label


# For narrow types: half a unit in the last place.
TOLERANCE = oracle.TOLERANCE | {"bfloat16": 2**-8, "float16": 2**-11}


def check(direction, shape, dtype="float32", channels_last=True, arrays=None, **keywords):
    arrays, tolerance = arrays or operands(shape, dtype), keywords.pop("tolerance", 0)
    expected = defined(direction, shape, arrays)
    for name, found in computed(direction, shape, arrays, channels_last, **keywords).items():
        for result, right in zip(found, expected, strict=True):
            assert_near(result, right, tolerance or TOLERANCE[result.dtype.name], name)
