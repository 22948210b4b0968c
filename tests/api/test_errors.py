"""Promise 5: errors name the argument and what was expected, and come before any write."""

import numpy as np
import pytest

import nbdnn
from tests.support.oracle import assert_convolves, random

X, W = random(1, 4, 8, 9), random(6, 4, 3, 3)
OUT = np.zeros((1, 6, 6, 7), np.float32)
SLIPS = [
    ({"stride": 0}, ValueError, "stride is 0"),
    ({"stride": 1.0}, TypeError, "stride is 1.0"),
    ({"stride": (1.0, 1.0)}, TypeError, r"stride is \(1.0, 1.0\)"),
    ({"stride": (1, 1, 1)}, ValueError, "stride"),
    ({"stride": 2**64}, ValueError, "stride"),
    ({"groups": 0}, ValueError, "groups is 0"),
    ({"groups": 4}, ValueError, "groups is 4"),
    ({"dilation": 0}, ValueError, "dilation is 0.*oneDNN"),
    ({"dilation": 9}, ValueError, "src .*window of 19"),
    ({"padding": -1}, ValueError, "padding is -1"),
    ({"padding": "full"}, ValueError, "padding is 'full'"),
    ({"padding": (1, 1, 1, 1)}, ValueError, "padding"),
    ({"padding": ((0.0, 0), (0, 0))}, TypeError, "padding is 0.0"),
    ({"padding": None}, TypeError, "padding is None"),
    ({"channels_last": "yes"}, TypeError, "channels_last"),
    ({"algorithm": "fft"}, ValueError, "algorithm is 'fft'"),
    ({"dtype": "complex64"}, TypeError, "dtype"),
    ({"dtype": "f4,("}, TypeError, "dtype"),
    ({"dtype": ("f4", -1)}, TypeError, "dtype"),
    ({"post_ops": "relu"}, TypeError, "post_ops is 'relu'"),
    ({"post_ops": ["rleu"]}, ValueError, "post_ops .*'rleu'"),
    ({"post_ops": [abs]}, TypeError, "post_ops"),
    ({"post_ops": ["relu"] * 33}, ValueError, "post_ops has 33"),
    ({"post_ops": [nbdnn.post.Sum()], "out": None}, ValueError, "out is None"),
    ({"src": X[0, 0]}, ValueError, r"src has shape \(8, 9\).*plain image"),
    ({"src": X.transpose(0, 2, 3, 1)}, ValueError, "src has 8 channels.*channels_last=True"),
    ({"src": None}, TypeError, "src"),
    ({"src": "image.png"}, TypeError, "src"),
    ({"src": [[1.0], [1.0, 2.0]]}, ValueError, "src is a list"),
    ({"weights": W.transpose(2, 3, 1, 0)}, ValueError, "HWIO"),
    ({"weights": W[0, 0]}, ValueError, r"weights has shape \(3, 3\).*plain filter.*ndimage"),
    ({"weights": W[:0]}, ValueError, "weights has shape"),
    ({"bias": np.zeros(5)}, ValueError, r"bias has shape \(5,\)"),
    ({"bias": 1.0}, ValueError, r"bias has shape \(\)"),
    ({"out": OUT[..., :6]}, ValueError, "out has shape"),
    ({"out": OUT.astype(float)}, TypeError, "out has type float64"),
    ({"out": OUT.tolist()}, TypeError, "out is a list"),
    ({"out": np.broadcast_to(OUT, OUT.shape)}, ValueError, "out is read-only"),
    ({"out": np.ndarray(OUT.shape, OUT.dtype, OUT, 0, (4,) * 4)}, ValueError, "out .*overlap"),
    ({"out": np.ndarray(OUT.shape, OUT.dtype, OUT, 0, (0, 1, 6, 36))}, ValueError, "overlap"),
]


@pytest.mark.parametrize(("slip", "kind", "message"), SLIPS, ids=[row[2] for row in SLIPS])
def test_slips(conv, slip, kind, message):
    # Valid calls that compare equal to some slips come first: errors may not depend on history.
    for valid in ({"stride": 1}, {"stride": (1, 1)}, {"padding": ((0, 0), (0, 0))}):
        conv(X, W, **valid)
    OUT.fill(0)
    with pytest.raises(kind, match=message) as raised:
        conv(**{"src": X, "weights": W, "out": OUT} | slip)
    assert "expected" in str(raised.value) or "cannot be read" in str(raised.value)
    assert not OUT.any()


def test_a_slip_in_an_iterator_of_post_ops(conv):
    with pytest.raises(TypeError, match="post_ops has 5"):
        conv(X, W, post_ops=iter(["relu", 5]))


def test_a_layer_notices_that_out_has_become_read_only():
    layer, out = nbdnn.Convolution(W), OUT.copy()
    layer(X, out=out)
    out.flags.writeable = False
    with pytest.raises(ValueError, match="out is read-only"):
        layer(X, out=out)


@pytest.mark.parametrize("padding", [2**24, 2**31 - 1])
@pytest.mark.parametrize("dtype", ["float32", "int16"])
def test_a_result_too_large_to_allocate(conv, padding, dtype):
    with pytest.raises(MemoryError):
        conv(X.astype(dtype), W.astype(dtype), padding=padding)


@pytest.mark.parametrize("keyword", ["stride", "dilation"])
def test_the_largest_steps_are_harmless(conv, keyword):
    result = conv(X, W[..., :1, :1], **{keyword: 2**31 - 1})
    assert_convolves(result, X, W[..., :1, :1], stride=9 if keyword == "stride" else 1)
