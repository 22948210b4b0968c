"""The gradients of convolution and deconvolution, as functions of arrays."""

import re

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import nbdnn
from tests.support import backward_oracle
from tests.support.backward_cases import dst_shape
from tests.support.cases import Shape
from tests.support.oracle import assert_within, random

LAYERS = {
    name: tuple(getattr(nbdnn, name + end) for end in ("", "_backward_data", "_backward_weights"))
    for name in ("convolution", "deconvolution")
}
each_layer = pytest.mark.parametrize("layer", LAYERS)
X, WINDOW = random(2, 4, 9, 8), {"stride": 2, "padding": 1}
WEIGHTS = {"convolution": random(6, 4, 3, 3), "deconvolution": random(4, 6, 3, 3)}
DIFF_DST = {"convolution": random(2, 6, 5, 4), "deconvolution": random(2, 6, 17, 15)}
TORCH_SHAPES = {
    "1d": Shape(3, 4, (20,), (4,), 2, 3, 2, mb=2),
    "2d": Shape(2, 3, (9, 8), (3, 2), (1, 0), (2, 3), groups=2, mb=2),
    "3d": Shape(3, 4, (5, 4, 6), (2, 3, 3), 1, (2, 1, 2), (1, 1, 2)),
    "depthwise": Shape(1, 1, (6, 6), (3, 3), 1, 2, groups=24),
}


def gradients(layer, src, weights, diff_dst, **keywords):
    _, backward_data, backward_weights = LAYERS[layer]
    return (
        backward_data(diff_dst, weights, src.shape, **keywords),
        *backward_weights(src, diff_dst, weights.shape, **keywords),
    )


def assert_close(results, expected):
    for result, wanted in zip(results, expected, strict=True):
        assert_within(result, wanted, wanted)


def operands(layer, shape):
    """In float64. A deconvolution runs from the shape's dst to its src."""
    src, weights, _ = shape.operands(np.float64)
    return (src if layer == "convolution" else random(*dst_shape(shape), dtype=float)), weights


@st.composite
def shapes(draw, channels, groups):
    axes = []
    for _ in range(draw(st.integers(1, 3))):
        kernel, stride, dilation = (draw(st.integers(1, most)) for most in (4, 4, 3))
        left, right = draw(st.integers(0, 5)), draw(st.integers(0, 5))
        size = max(1, (kernel - 1) * dilation + 1 + stride - left - right) + draw(st.integers(0, 6))
        axes.append((size, kernel, (left, right), stride, dilation))
    return Shape(draw(channels), draw(channels), *zip(*axes), draw(groups), draw(st.integers(1, 2)))


def assert_adjoint(layer, shape):
    """⟨f(x, w), g⟩ = ⟨x, backward_data(g, w)⟩ = ⟨w, backward_weights(x, g)⟩."""
    (src, weights), keywords = operands(layer, shape), shape.window
    if layer == "deconvolution":
        axes = zip(shape.size, shape.padding, shape.kernel, shape.dilation, shape.stride)
        keywords["output_padding"] = [(i + sum(p) - (k - 1) * d - 1) % s for i, p, k, d, s in axes]
    dst = LAYERS[layer][0](src, weights, **keywords)
    assert dst.shape[2:] == (dst_shape(shape)[2:] if layer == "convolution" else shape.size)
    diff_dst = random(*dst.shape, dtype=float, seed=5)
    diff_src, diff_weights, diff_bias = gradients(layer, src, weights, diff_dst, **keywords)
    terms = dst * diff_dst
    for other in (src * diff_src, weights * diff_weights):
        assert abs(other.sum() - terms.sum()) <= 1e-13 * (abs(terms).sum() + abs(other).sum())
    sums = np.moveaxis(diff_dst, 1, 0).reshape(len(diff_bias), -1)
    assert_within(diff_bias, sums.sum(1), abs(sums).sum(1))


@each_layer
@settings(max_examples=12)
@given(shape=shapes(st.just(3), st.integers(1, 2)))
def test_the_gradients_are_adjoints(layer, shape):
    assert_adjoint(layer, shape)


@pytest.mark.slow
@each_layer
@settings(max_examples=200)
@given(shape=shapes(st.sampled_from([1, 2, 5, 16, 17]), st.sampled_from([1, 2, 9])))
def test_the_gradients_are_adjoints_for_any_channels(layer, shape):
    assert_adjoint(layer, shape)


@each_layer
@pytest.mark.parametrize("name", TORCH_SHAPES)
def test_pytorch_agrees(layer, name):
    torch = pytest.importorskip("torch")
    shape, transposed = TORCH_SHAPES[name], layer == "deconvolution"
    (src, weights), keywords = operands(layer, shape), shape.window
    if transposed:
        keywords["output_padding"] = (np.broadcast_to(shape.stride, src.ndim - 2) - 1).tolist()
    bias = random(shape.groups * (shape.ic if transposed else shape.oc), dtype=float)
    leaves = [torch.tensor(array, requires_grad=True) for array in (src, weights, bias)]
    function = getattr(torch.nn.functional, f"conv{'_transpose' * transposed}{src.ndim - 2}d")
    dst = function(*leaves, **keywords)
    diff_dst = random(*dst.shape, dtype=float, seed=5)
    dst.backward(torch.tensor(diff_dst))
    assert_close([LAYERS[layer][0](src, weights, bias, **keywords)], [dst.detach().numpy()])
    results = gradients(layer, src, weights, diff_dst, **keywords)
    assert_close(results, [leaf.grad.numpy() for leaf in leaves])


@pytest.mark.parametrize(("stride", "padding"), [(1, [(1, 2), (0, 1)]), (2, [(1, 2), (0, 0)])])
def test_same_padding(stride, padding):
    weights, window = random(6, 4, 4, 2), {"stride": stride, "padding": padding}
    diff_dst = random(2, 6, -(-9 // stride), 8 // stride)
    expected = (
        backward_oracle.backward_data(diff_dst, weights, X.shape, **window),
        *backward_oracle.backward_weights(X, diff_dst, weights.shape, **window),
    )
    results = gradients("convolution", X, weights, diff_dst, stride=stride, padding="same")
    assert_close(results, expected)


@each_layer
@pytest.mark.parametrize("batched", [True, False])
@pytest.mark.parametrize("channels_last", [True, False])
def test_channels_last_and_unbatched(layer, channels_last, batched):
    def arranged(array):
        array = np.moveaxis(array, 1, -1).copy() if channels_last else array
        return array if batched else array[0]

    src, weights, diff_dst = X[:1], WEIGHTS[layer], DIFF_DST[layer][:1]
    diff_src, *rest = gradients(layer, src, weights, diff_dst, **WINDOW)
    results = gradients(
        layer, arranged(src), weights, arranged(diff_dst), channels_last=channels_last, **WINDOW
    )
    assert_close(results, [arranged(diff_src), *rest])


@each_layer
def test_tensors(layer):
    src, diff_dst = (nbdnn.reorder(array, "aBx8b") for array in (X, DIFF_DST[layer]))
    results = gradients(layer, src, WEIGHTS[layer], diff_dst, **WINDOW)
    assert isinstance(results[0], nbdnn.Tensor)
    assert_close(results, gradients(layer, X, WEIGHTS[layer], DIFF_DST[layer], **WINDOW))


@each_layer
def test_reversed_strided_and_big_endian_arrays(layer):
    src, diff_dst = X[..., ::-1], DIFF_DST[layer].astype(">f4")
    weights = WEIGHTS[layer].repeat(2, 2).repeat(2, 3)[:, :, ::2, ::2]
    expected = gradients(layer, src.copy(), WEIGHTS[layer], DIFF_DST[layer], **WINDOW)
    assert_close(gradients(layer, src, weights, diff_dst, **WINDOW), expected)


@each_layer
def test_out(layer):
    (_, backward_data, backward_weights), weights = LAYERS[layer], WEIGHTS[layer]
    expected = gradients(layer, X, weights, DIFF_DST[layer], **WINDOW)
    out = [np.full_like(array, np.nan) for array in expected]
    assert backward_data(DIFF_DST[layer], weights, X.shape, out=out[0], **WINDOW) is out[0]
    pair = backward_weights(X, DIFF_DST[layer], weights.shape, out=tuple(out[1:]), **WINDOW)
    assert pair[0] is out[1] and pair[1] is out[2]
    assert_close(out, expected)


def test_out_may_be_diff_dst():
    diff_dst, weights = X.copy(), random(4, 4, 3, 3)
    nbdnn.convolution_backward_data(diff_dst, weights, X.shape, padding=1, out=diff_dst)
    assert_close([diff_dst], [backward_oracle.backward_data(X, weights, X.shape, padding=1)])


@each_layer
def test_an_empty_batch(layer):
    weights = WEIGHTS[layer]
    diff_src, diff_weights, diff_bias = gradients(
        layer, X[:0], weights, DIFF_DST[layer][:0], **WINDOW
    )
    assert diff_src.shape == X[:0].shape
    assert_array_equal(diff_weights, np.zeros_like(weights), strict=True)
    assert_array_equal(diff_bias, np.zeros(6, np.float32), strict=True)


@pytest.mark.parametrize(("height", "padding", "outputs"), [(2, 0, 0), (0, 2, 2)])
def test_empty_sizes(height, padding, outputs):
    src, weights = X[:, :, :height], WEIGHTS["convolution"]
    diff_dst = random(2, 6, outputs, 6 + 2 * padding)
    results = gradients("convolution", src, weights, diff_dst, padding=padding)
    assert_array_equal(results[0], np.zeros_like(src), strict=True)
    assert_array_equal(results[1], np.zeros_like(weights), strict=True)
    assert_allclose(results[2], diff_dst.sum((0, 2, 3), float), rtol=1e-5)


@each_layer
@pytest.mark.parametrize("axis", range(4))
@pytest.mark.parametrize("argument", ["src_shape", "weights_shape"])
def test_a_shape_that_does_not_fit_gets_one_that_does(layer, argument, axis):
    (_, backward_data, backward_weights), weights = LAYERS[layer], WEIGHTS[layer]
    function, arrays, shape = {
        "src_shape": (backward_data, (DIFF_DST[layer], weights), list(X.shape)),
        "weights_shape": (backward_weights, (X, DIFF_DST[layer]), list(weights.shape)),
    }[argument]
    shape[axis] += 3
    with pytest.raises(ValueError, match=re.escape(f"{argument} is {tuple(shape)}")) as caught:
        function(*arrays, shape, **WINDOW)
    offered = re.search(r"expected [a-z, ]*\(([\d, ]+)\)", str(caught.value))[1]
    nbdnn.explain(function, *arrays, [int(size) for size in offered.split(",")], **WINDOW)


@pytest.mark.parametrize(
    ("weights_shape", "keywords", "nested"),
    [
        ((64, 64, 3, 3), {"algorithm": "winograd"}, "winograd_f"),
        ((64, 64, 3, 3), {"algorithm": "direct"}, "direct_oc"),
        ((64, 1, 3, 3), {"groups": 64}, "depthwise"),
    ],
)
def test_explain_shows_the_nested_choice(weights_shape, keywords, nested):
    diff_dst, weights = random(2, 28, 28, 64), random(*weights_shape)
    arguments = nbdnn.convolution_backward_data, diff_dst, weights, diff_dst.shape
    found = nbdnn.explain(*arguments, padding=1, channels_last=True, **keywords)
    assert found.implementation.startswith(f"phases({nested}")
    assert f"* {found.implementation}" in repr(found)
