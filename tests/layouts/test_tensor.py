"""`Tensor` as a holder of memory."""

import pickle

import numpy as np
import pytest

from nbdnn import MemoryDesc, Tensor, reorder
from tests.support.oracle import random

X = random(2, 5, 3, 4)


def test_a_tensor_starts_as_zeros_or_shares_a_buffer():
    desc = MemoryDesc((2, 3), "f32", "ba")
    assert Tensor(desc).buffer.tolist() == [0] * 6
    buffer = np.arange(6, dtype=np.float32)
    view = np.asarray(Tensor(desc, buffer))
    assert view.tolist() == [[0, 2, 4], [1, 3, 5]] and np.shares_memory(view, buffer)


@pytest.mark.parametrize("buffer", [np.zeros(5, "f4"), np.zeros(12, "f4")[::2], np.zeros(6), [0]])
def test_buffers_that_do_not_fit(buffer):
    with pytest.raises((TypeError, ValueError), match="buffer has"):
        Tensor(MemoryDesc((2, 3), "f32", "ab"), buffer)


@pytest.mark.parametrize("layout", ["nhwc", "nChw4c", (200, 30, -8, 2)])
def test_numpy_and_pickle_give_the_logical_array_back(layout):
    tensor = reorder(X, layout)
    assert (tensor.shape, tensor.dtype) == (X.shape, X.dtype)
    assert np.array_equal(tensor, X)
    assert np.array_equal(pickle.loads(pickle.dumps(tensor)), X)


def test_a_blocked_tensor_has_no_view():
    with pytest.raises(ValueError, match="blocked"):
        np.asarray(reorder(X, "nChw4c"), copy=False)


def test_another_packages_tensor_is_told_apart():
    foreign = type("Tensor", (), {"__module__": "torch.tensors"})()
    with pytest.raises(TypeError, match=r"out is a torch\.Tensor; expected .* nbdnn\.Tensor"):
        reorder(X, "nhwc", out=foreign)
