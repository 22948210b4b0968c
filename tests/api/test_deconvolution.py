"""Deconvolution, as a function and as a layer."""

import base64
import copy
import pickle

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import nbdnn
from nbdnn import post
from tests.support.backward_oracle import backward_data
from tests.support.oracle import apply_post_ops, assert_within, random

# From the layer that `test_a_stored_pickle_loads` describes.
FORMAT_1 = b"""
gASVqAEAAAAAAACMBW5iZG5ulIwNRGVjb252b2x1dGlvbpSTlCmBlH2UKIwGZm9ybWF0lEsBjAd3
ZWlnaHRzlIwWbnVtcHkuX2NvcmUubXVsdGlhcnJheZSMDF9yZWNvbnN0cnVjdJSTlIwFbnVtcHmU
jAduZGFycmF5lJOUSwCFlEMBYpSHlFKUKEsBSwFLAUsCh5RoCowFZHR5cGWUk5SMAmY0lImIh5RS
lChLA4wBPJROTk5K/////0r/////SwB0lGKJQwgAAIA/AAAAQJR0lGKMBGJpYXOUaAloDEsAhZRo
DoeUUpQoSwFLAYWUaBaJQwQAAIDAlHSUYowGc3RyaWRllEsChZSMB3BhZGRpbmeUSwFLAIaUhZSM
CGRpbGF0aW9ulEsBhZSMBmdyb3Vwc5RLAYwNY2hhbm5lbHNfbGFzdJSJjAVkdHlwZZROjAlhbGdv
cml0aG2UjARhdXRvlIwOb3V0cHV0X3BhZGRpbmeUSwGFlIwIcG9zdF9vcHOUXZSMB0VsdHdpc2WU
fZQoaCyMBHJlbHWUjAVhbHBoYZRHP+AAAAAAAAB1hpRhdWIu
"""
X, W, B = random(2, 4, 5, 6), random(4, 6, 3, 3), random(6)
# The keywords, and the size of the result.
WINDOWS = {
    "dense": ({}, (7, 8)),
    "strided": ({"stride": 2, "padding": 1}, (9, 11)),
    "output_padding": ({"stride": (2, 3), "padding": 1, "output_padding": (1, 2)}, (10, 18)),
    "past_the_taps": ({"stride": 2, "output_padding": 1}, (12, 14)),
    "gaps": ({"stride": 4}, (19, 23)),
    "dilated": ({"stride": 2, "dilation": (2, 3), "padding": [(0, 3), (4, 1)]}, (10, 12)),
    "cropped": ({"padding": 3}, (1, 2)),
    "grouped": ({"stride": 2, "groups": 2}, (11, 13)),
}


def deconvolve(src, weights, bias, size, *, output_padding=0, groups=1, **window):
    shape = (len(src), weights.shape[1] * groups, *size)
    return backward_data(src, weights, shape, bias, groups=groups, **window)


def assert_close(result, expected):
    assert_within(result, expected, expected)


@pytest.mark.parametrize("name", WINDOWS)
def test_the_function_and_the_layer(name):
    keywords, size = WINDOWS[name]
    bias = random(6 * keywords.get("groups", 1))
    expected = deconvolve(X, W, bias, size, **keywords)
    assert_close(nbdnn.deconvolution(X, W, bias, **keywords), expected)
    layer = nbdnn.Deconvolution(W, bias, **keywords)
    for _ in range(2):  # The second call takes the shortcut.
        assert_close(layer(X), expected)


@pytest.mark.parametrize("name", ["strided", "gaps"])
@pytest.mark.parametrize("prepared", [False, True])
def test_post_ops_reach_every_output_once(name, prepared):
    (keywords, size), post_ops = WINDOWS[name], [post.Eltwise("relu", 0.25), post.Sum(-0.5)]
    sums = deconvolve(X, W, B, size, **keywords)
    layer, out = nbdnn.Deconvolution(W, B, post_ops=post_ops, **keywords), random(*sums.shape)
    for _ in range(2):
        expected = apply_post_ops(sums, [("relu", 0.25), ("sum", -0.5)], out.astype(float))
        if prepared:
            assert layer(X, out=out) is out
        else:
            assert nbdnn.deconvolution(X, W, B, post_ops=post_ops, out=out, **keywords) is out
        assert_close(out, expected)


@pytest.mark.parametrize(("stride", "left"), [(1, 1), (2, 0), (3, 0), (4, 0)])
def test_same_multiplies_each_size_by_the_stride(stride, left):
    expected = deconvolve(X, W, B, (5 * stride, 6 * stride), stride=stride, padding=left)
    assert_close(nbdnn.deconvolution(X, W, B, stride=stride, padding="same"), expected)


@pytest.mark.parametrize("prepared", [False, True])
def test_channels_last_unbatched_and_tensors(prepared):
    def run(src, **keywords):
        if prepared:
            return nbdnn.Deconvolution(W, B, stride=2, **keywords)(src)
        return nbdnn.deconvolution(src, W, B, stride=2, **keywords)

    expected = deconvolve(X, W, B, (11, 13), stride=2)
    last, expected_last = np.moveaxis(X, 1, -1).copy(), np.moveaxis(expected, 1, -1)
    assert_close(run(X[0]), expected[0])
    assert_close(run(last, channels_last=True), expected_last)
    assert_close(run(last[0], channels_last=True), expected_last[0])
    result = run(nbdnn.reorder(X, "aBx8b"))
    assert isinstance(result, nbdnn.Tensor)
    assert_close(result, expected)


def test_one_layer_serves_any_size_from_its_own_weights():
    weights = W.copy()
    layer = nbdnn.Deconvolution(weights, B, stride=2, padding=1)
    weights[...] = np.nan
    for batch, height, width in [(2, 5, 6), (1, 1, 1), (0, 5, 6), (1, 1, 9), (3, 17, 2), (2, 5, 6)]:
        src, size = random(batch, 4, height, width), (2 * height - 1, 2 * width - 1)
        assert_close(layer(src), deconvolve(src, W, B, size, stride=2, padding=1))


def test_an_empty_src_gives_the_bias():
    result = nbdnn.deconvolution(X[:, :, :0], W, B, post_ops=["relu"])
    assert_array_equal(result, np.broadcast_to(np.maximum(B, 0)[:, None, None], (2, 6, 2, 8)))


def test_a_used_layer_pickles():
    keywords, size = WINDOWS["output_padding"]
    layer = nbdnn.Deconvolution(W, B, **keywords)
    unused = pickle.dumps(layer)
    layer(X)
    assert pickle.dumps(layer) == unused
    for loaded in (pickle.loads(unused), copy.deepcopy(layer)):
        assert type(loaded) is nbdnn.Deconvolution
        assert_close(loaded(X), deconvolve(X, W, B, size, **keywords))


def test_a_stored_pickle_loads():
    """Weights (1, 2), bias −4, stride 2, padding (1, 0), output_padding 1, relu with slope 0.5."""
    layer = pickle.loads(base64.b64decode(FORMAT_1))
    assert layer(np.float32([[1, 3, 5]])).tolist() == [[-1, -0.5, 2, 1, 6, -2]]


def test_a_long_kernel_at_a_long_stride_multiplies_no_inserted_zeros():
    src, weights = random(1, 1026, 224), random(1026, 1, 1024)
    found = nbdnn.explain(nbdnn.deconvolution, src, weights, stride=256)
    assert "phases(" in found.implementation
    assert found.accepted[found.implementation] < 2 * 224 * weights.size  # a cycle for each flop
    expected = deconvolve(src, weights, None, (223 * 256 + 1024,), stride=256)
    assert_close(nbdnn.deconvolution(src, weights, stride=256), expected)


@pytest.mark.parametrize("keywords", [{"output_padding": -1}, {"output_padding": 2}, {"stride": 0}])
def test_a_bad_window_is_refused_by_name(keywords):
    with pytest.raises(ValueError, match=next(iter(keywords))):
        nbdnn.deconvolution(X, W, **{"stride": 2} | keywords)


def test_weights_in_a_convolutions_order_get_a_hint():
    with pytest.raises(ValueError, match="swap its first two axes"):
        nbdnn.deconvolution(X, W.swapaxes(0, 1))
