"""Chunked arrays give lazily what whole ones do."""

import numpy as np
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

import nbdnn
from nbdnn import ndimage, post
from tests.support import oracle
from tests.support.oracle import random

dask = pytest.importorskip("dask")
da = pytest.importorskip("dask.array")

X, W, B = random(3, 4, 21, 30), random(6, 4, 3, 3), random(6)
CHUNKS = (2, 3, (1, 9, 11), 8)


def computed(lazy):
    """Also checks that each block has the shape and type that the array claims for it."""
    blocks = dask.compute(*lazy.to_delayed().ravel(), scheduler="synchronous")
    grid = np.empty(lazy.numblocks, object)
    for place, block in zip(np.ndindex(*lazy.numblocks), blocks):
        assert block.shape == tuple(sizes[i] for sizes, i in zip(lazy.chunks, place))
        assert block.dtype == lazy.dtype
        grid[place] = block
    return np.block(grid.tolist())


def ragged(draw, size):
    cuts = draw(st.lists(st.integers(0, size), max_size=7))
    return tuple(np.diff([0, *sorted(cuts), size]).tolist())


@settings(max_examples=250)
@given(st.data())
def test_drawn_convolutions(data):
    draw, rank = data.draw, data.draw(st.integers(1, 2))

    def each(low, high):
        return [draw(st.integers(low, high)) for _ in range(rank)]

    sizes = [draw(st.sampled_from([5, 31, 58, 64])) for _ in range(rank)]
    kernel, stride, dilation = each(1, 4), each(1, 4), each(1, 3)
    padding = [(draw(st.integers(0, 7)), draw(st.integers(1 - s, 7))) for s in stride]
    assume(all(n + sum(p) > (k - 1) * d for n, p, k, d in zip(sizes, padding, kernel, dilation)))
    x, w = random(1, 2, *sizes), random(3, 2, *kernel)
    window = {"stride": stride, "dilation": dilation, "padding": padding}
    window["padding_mode"] = draw(st.sampled_from(list(oracle.NUMPY_MODES)))
    src = da.from_array(x, (1, 1, *(ragged(draw, size) for size in sizes)))
    result = computed(nbdnn.convolution(src, w, algorithm="direct", **window))
    oracle.assert_convolves(result, x, w, **window)


@settings(max_examples=100)
@given(st.data())
def test_drawn_filters(data):
    draw, rank = data.draw, data.draw(st.integers(1, 3))
    sizes = [draw(st.sampled_from([2, 9, 20])) for _ in range(rank)]
    kernel = [draw(st.integers(1, 6)) for _ in sizes]
    image, weights = random(*sizes), random(*kernel)
    function = draw(st.sampled_from([ndimage.correlate, ndimage.convolve]))
    keywords = {
        "mode": draw(st.sampled_from(["reflect", "constant", "nearest", "mirror", "wrap"])),
        "origin": [draw(st.integers(-(k // 2), (k - 1) // 2)) for k in kernel],
        "cval": 3,
    }
    lazy = function(da.from_array(image, [ragged(draw, n) for n in sizes]), weights, **keywords)
    assert np.array_equal(computed(lazy), function(image, weights, **keywords))


def test_filters_keep_roomy_chunks_and_take_axes_and_a_type():
    src = da.from_array(X, (1, 1, 7, 8))
    lazy = ndimage.convolve(src, W[0, 0], "f8", axes=(2, 3))
    assert lazy.chunks == src.chunks
    assert np.array_equal(computed(lazy), ndimage.convolve(X, W[0, 0], "f8", axes=(2, 3)))


def test_chunks_of_one_element_in_three_dimensions():
    x, w = random(1, 1, 9, 8, 10), random(2, 1, 3, 3, 3)
    window = {"padding": 1, "padding_mode": "reflect"}
    oracle.assert_convolves(
        computed(nbdnn.convolution(da.from_array(x, 1), w, **window)), x, w, **window
    )


@pytest.mark.parametrize("batched", [False, True])
@pytest.mark.parametrize("channels_last", [False, True])
def test_shapes_and_operands(batched, channels_last):
    x = np.moveaxis(X, 1, -1 if channels_last else 1)[slice(None) if batched else 0]
    keywords = {"padding": "same", "stride": 2, "channels_last": channels_last}
    plain = nbdnn.convolution(x, W, B, **keywords)
    operands = [random(*plain.shape), random(plain.shape[-1]), random(6, seed=1), np.float32(2)]
    keywords["post_ops"] = [
        post.Binary("add"),
        post.Binary("sub"),
        post.Prelu(),
        post.Binary("mul"),
    ]
    expected = nbdnn.convolution(x, W, B, operands=operands, **keywords)
    operands[0] = da.from_array(operands[0], 4)
    lazy = nbdnn.convolution(da.from_array(x, 8), W, B, operands=operands, **keywords)
    np.testing.assert_allclose(computed(lazy), expected, atol=2e-4)


def test_padding_is_real_zero_beside_a_zero_point():
    x, w = (abs(X) * 40).astype(np.uint8), (W * 20).astype(np.int8)
    lazy = nbdnn.convolution(da.from_array(x, CHUNKS), w, padding=1, zero_points={"src": 128})
    assert np.array_equal(computed(lazy), oracle.convolve(x - 128.0, w, padding=1))


def test_nothing_is_read_early_and_later_changes_do_not_count():
    read = []
    src = da.from_array(X, CHUNKS).map_blocks(lambda b: read.append(b.shape) or b, meta=X[:0])
    weights, bias = W.copy(), B.copy()
    convolved, filtered = nbdnn.convolution(src, weights, bias), ndimage.correlate(src, weights[:1])
    weights[...] = bias[...] = 0
    assert not read
    oracle.assert_convolves(computed(convolved), X, W, B)
    assert np.array_equal(computed(filtered), ndimage.correlate(X, W[:1]))


def test_results_of_different_calls_do_not_share_keys():
    src = da.from_array(X, CHUNKS)
    first, second = dask.compute(nbdnn.convolution(src, W), nbdnn.convolution(src, -W))
    assert np.array_equal(first, -second) and first.any()


def test_empty_results():
    assert computed(nbdnn.convolution(da.from_array(X[..., :2], 2), W)).shape == (3, 6, 19, 0)
    assert computed(ndimage.correlate(da.ones((0, 9), chunks=4), W[0, 0])).shape == (0, 9)


def test_errors_come_at_the_call():
    src = da.from_array(X, CHUNKS)
    with pytest.raises(ValueError, match="src has 3 channels"):
        nbdnn.convolution(src[:, :3], W)
    with pytest.raises(TypeError, match="src has type complex"):
        nbdnn.convolution(src * 1j, W)
    with pytest.raises(TypeError, match=r"out is a ndarray.*store"):
        nbdnn.convolution(src, W, out=X)
    with pytest.raises(TypeError, match=r"output is a ndarray.*store"):
        ndimage.correlate(src, W[:1], X)
    with pytest.raises(ValueError, match=r"input has shape \(nan,\).*compute_chunk_sizes"):
        ndimage.correlate(src[src > 0], B)
    with pytest.raises(ValueError, match="mode is 'edge'"):
        ndimage.correlate(src, W[:1], mode="edge")


def test_on_a_cluster_of_processes():
    distributed = pytest.importorskip("distributed")
    setting = {"n_workers": 2, "threads_per_worker": 2, "host": "127.0.0.1"}
    servers = {
        "dashboard_address": None,
        "scheduler_kwargs": {"dashboard_address": "127.0.0.1:0", "dashboard": False},
    }
    window = {"stride": 2, "dilation": 2, "padding": 2, "padding_mode": "circular"}
    with distributed.LocalCluster(**setting, **servers) as cluster, cluster.get_client() as client:
        src = da.from_array(X, CHUNKS)
        lazy = nbdnn.convolution(src, W, B, **window), ndimage.convolve(src, W[:1], mode="mirror")
        convolved, filtered = client.gather(client.compute(lazy))
    oracle.assert_convolves(convolved, X, W, B, **window)
    assert np.array_equal(filtered, ndimage.convolve(X, W[:1], mode="mirror"))
