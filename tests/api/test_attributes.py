"""Scales, zero points, operands and narrow types through the functions and layers."""

import pickle

import ml_dtypes
import numpy as np
import pytest

import nbdnn
from nbdnn import post
from nbdnn.runtime import kernels
from tests.support import backward_oracle, oracle
from tests.support.oracle import random
from tests.support.quantised import drawn, narrowed

X8, W8 = drawn((2, 8, 9, 10), "uint8", 0), drawn((20, 8, 3, 3), "int8", 1)
BIAS, PER_CHANNEL = random(20), np.linspace(1e-3, 2e-3, 20, dtype=np.float32)


def by_the_steps(sums, src=0.02, dst=0.05, zero=3):
    """In float32 and in the documented order, so that it can be compared bit for bit."""
    v = sums.astype(np.float32) * np.float32(src) * PER_CHANNEL[:, None, None] + BIAS[:, None, None]
    return narrowed(np.maximum(v, 0) / np.float32(dst) + np.float32(zero), "uint8")


def quantised(src=0.02, dst=0.05, zero=3):
    return {
        "post_ops": ["relu"],
        "scales": {"src": src, "weights": PER_CHANNEL, "dst": dst},
        "zero_points": {"src": 131, "dst": zero},
        "dtype": "u8",
    }


@pytest.mark.emulated
def test_a_quantised_layer_bit_for_bit(conv, target):
    sums = oracle.convolve(X8.astype(int) - 131, W8, padding=1)
    assert np.array_equal(conv(X8, W8, BIAS, padding=1, **quantised()), by_the_steps(sums))


@pytest.mark.parametrize("stride", [1, 2, 4])
def test_a_quantised_deconvolution_counts_holes_as_real_zero(stride):
    weights = W8.swapaxes(0, 1)
    result = nbdnn.Deconvolution(weights, BIAS, stride=stride, **quantised())(X8)
    sums = backward_oracle.backward_data(X8.astype(int) - 131, weights, result.shape, stride=stride)
    assert np.array_equal(result, by_the_steps(sums))


def test_new_values_cause_no_compile():
    def run(src, dst, zero, alpha):
        keywords = quantised(src, dst, zero) | {"post_ops": [post.Eltwise("elu", alpha)]}
        return nbdnn.convolution(X8, W8, BIAS, padding=1, **keywords)

    first, compiled = run(0.02, 0.05, 3, 1), len(kernels._addresses)
    assert not np.array_equal(run(1, 0.5, 0, 0.25), first)
    assert len(kernels._addresses) == compiled


def test_a_layer_keeps_its_scales_and_pickles_them():
    keywords = quantised()
    keywords["scales"]["weights"] = mutable = PER_CHANNEL.copy()
    keywords["post_ops"] = [post.Eltwise("clip", -1, 5), post.Binary("max"), post.Prelu()]
    layer, operands = nbdnn.Convolution(W8, BIAS, fpmath="any", **keywords), [0.25, BIAS]
    expected = nbdnn.convolution(X8, W8, BIAS, operands=operands, **keywords)
    mutable[...] = 0
    for each in (layer, pickle.loads(pickle.dumps(layer))):
        assert np.array_equal(each(X8, operands=operands), expected)


@pytest.mark.parametrize(
    "shape", [(), (1,), (8,), (7, 1), (20, 1, 1), (2, 20, 1, 1), (2, 1, 7, 8), (2, 20, 7, 8)]
)
@pytest.mark.parametrize("channels_last", [False, True])
def test_operands_broadcast_as_in_numpy(shape, channels_last):
    x, w, operand = random(2, 8, 9, 10), random(20, 8, 3, 3), random(*shape)
    bare = nbdnn.convolution(x, w, algorithm="direct")
    if channels_last:
        x, bare = (np.moveaxis(each, 1, -1) for each in (x, bare))
        operand = np.moveaxis(operand.reshape((1,) * (4 - len(shape)) + shape), 1, -1)
    layer = nbdnn.Convolution(w, post_ops=[post.Binary("sub")], channels_last=channels_last)
    for factor in (1, 2, 3):
        assert np.allclose(
            layer(x, operands=[operand * factor]), bare - operand * factor, atol=1e-3
        )


def test_an_operand_may_be_src_or_out():
    x, w = random(1, 16, 30, 30), random(16, 16, 3, 3) / 12
    layer = nbdnn.Convolution(w, padding=1, post_ops=[post.Binary("add")])
    bare = oracle.convolve(x, w, padding=1)
    for flip in (1, 1, -1):
        out = layer(x, operands=[x])
        assert np.allclose(out, bare + x, atol=1e-4)
        expected = bare + out[:, :, ::flip]
        assert np.allclose(layer(x, operands=[out[:, :, ::flip]], out=out), expected, atol=1e-4)


@pytest.mark.parametrize("shape", [(1, 5, 5, 5), (5, 5, 5)])
def test_a_vector_of_slopes_is_per_channel(shape):
    x, slopes = -np.ones(shape, np.float32), np.arange(5.0)
    result = nbdnn.convolution(
        x, np.eye(5, dtype="f")[:, :, None, None], post_ops=[post.Prelu()], operands=[slopes]
    )
    assert np.array_equal(result, x * slopes[:, None, None])


def test_the_longest_chain():
    chain = [post.Binary("select"), post.Sum(0.5)] * 16
    x, out = np.ones((1, 3), "f"), np.full((1, 3), 2, "f")
    nbdnn.convolution(
        x, np.ones((1, 1, 1), "f"), post_ops=chain, operands=[9, [1, 0, 1]] * 16, out=out
    )
    assert out.tolist() == [[17, 10, 17]]


def test_fpmath_may_narrow_and_strict_never_does():
    x, w = np.asarray(nbdnn.reorder(random(1, 256, 20, 20), "nhwc")), random(256, 256, 1, 1)
    exact = oracle.convolve(x, w)
    errors = {
        mode: np.linalg.norm(nbdnn.Convolution(w, fpmath=mode)(x) - exact) / np.linalg.norm(exact)
        for mode in ("strict", "tf32", "f16", "bf16")
    }
    assert max(errors["strict"], errors["tf32"], errors["f16"]) < 1e-5 and errors["bf16"] < 5e-3
    assert (errors["bf16"] > 1e-4) == bool(nbdnn.current_target().dot("bf16"))


@pytest.mark.parametrize("dtype", [ml_dtypes.bfloat16, np.float16, ml_dtypes.float8_e5m2])
@pytest.mark.parametrize(("groups", "stride"), [(1, 1), (1, 2), (16, 1)])
def test_narrow_floats_train(groups, stride, dtype):
    window = {"padding": 1, "stride": stride, "groups": groups}
    x, w = random(2, 16, 12, 12).astype(dtype), random(16, 16 // groups, 3, 3).astype(dtype)
    g = random(2, 16, 12 // stride, 12 // stride).astype(dtype)
    results = (
        nbdnn.convolution_backward_data(g, w, x.shape, **window),
        *nbdnn.convolution_backward_weights(x, g, w.shape, **window),
    )
    wide_x, wide_w, wide_g = (each.astype(float) for each in (x, w, g))
    exact = (
        backward_oracle.backward_data(wide_g, wide_w, x.shape, **window),
        *backward_oracle.backward_weights(wide_x, wide_g, w.shape, **window),
    )
    for result, expected in zip(results, exact):
        assert result.dtype == dtype
        assert np.allclose(
            result.astype(float), expected, rtol=float(ml_dtypes.finfo(dtype).eps) / 1.9, atol=2e-4
        )


def test_int8_backward_data_is_exact(target):
    g = drawn((2, 20, 4, 4), "int8", 2)
    result = nbdnn.convolution_backward_data(g, W8, X8.shape, stride=2)
    assert result.dtype == np.int32
    assert np.array_equal(result, backward_oracle.backward_data(g, W8, X8.shape, stride=2))


@pytest.mark.parametrize(
    ("keywords", "error", "message"),
    [
        (
            {"scales": {"weights": [1, 2]}},
            ValueError,
            r"scales\['weights'\] has shape \(2,\); expected one value, or 20",
        ),
        (
            {"scales": {"src": [1] * 8}},
            ValueError,
            r"scales\['src'\] has shape \(8,\); expected one value$",
        ),
        (
            {"scales": {"dst": 0}},
            ValueError,
            r"scales\['dst'\] has the value 0.0; expected .* other than 0",
        ),
        ({"scales": {"dst": 1e-60}}, ValueError, "other than 0"),
        ({"scales": {"src": np.inf}}, ValueError, "expected finite"),
        ({"scales": {"input": 1}}, ValueError, "the key 'input'; expected any of"),
        ({"scales": 0.5}, TypeError, "scales is 0.5; expected a dict"),
        ({"scales": {"src": "half"}}, TypeError, r"scales\['src'\] has type"),
        (
            {"zero_points": {"src": 256}},
            ValueError,
            r"zero_points\['src'\] has the value 256; expected 0 to 255",
        ),
        ({"zero_points": {"weights": -129}}, ValueError, "-128 to 127"),
        ({"zero_points": {"weights": [1, 1]}}, ValueError, "expected one value$"),
        ({"zero_points": {"src": 1.5}}, ValueError, "1.5; expected a whole number"),
        ({"zero_points": {"dst": 2**40}}, ValueError, "expected a whole number in the range"),
        ({"bias": np.ones(20, int), "scales": {"src": 2}}, TypeError, r"pass bias \* scales"),
        ({"post_ops": ["gelu2"]}, ValueError, "post_ops is 'gelu2'; expected one of relu"),
        ({"post_ops": [post.Sum(dtype="s8")]}, TypeError, "Sum has dtype s8"),
        ({"post_ops": [post.Prelu()]}, ValueError, "operands has 0 entries; expected 1"),
        ({"fpmath": "fast"}, ValueError, "fpmath is 'fast'; expected one of"),
    ],
)
def test_errors_leave_out_alone(conv, keywords, error, message):
    out = np.full((2, 20, 7, 8), 7, np.int32)
    with pytest.raises(error, match=message):
        conv(X8, W8, **keywords, out=out)
    assert (out == 7).all()


def test_operand_errors():
    layer = nbdnn.Convolution(W8, post_ops=[post.Binary("add")])
    with pytest.raises(
        ValueError,
        match=r"operands\[0\] has shape \(20,\), which does not broadcast to \(2, 20, 7, 8\)",
    ):
        layer(X8, operands=[BIAS])
    with pytest.raises(TypeError, match="expected a list of arrays"):
        layer(X8, operands=BIAS)
    with pytest.raises(ValueError, match=r"op is 'pow'; expected one of \('add'"):
        post.Binary("pow")
    with pytest.raises(TypeError, match="at most 8 bits"):
        nbdnn.convolution(X8.astype("f"), W8.astype("f"), scales={"src": 2})
    with pytest.raises(TypeError, match="src has type f32; expected s8 or u8"):
        nbdnn.convolution(X8.astype("f"), W8, zero_points={"src": 2})


def test_sums_of_other_types():
    one, half = np.ones((1, 1, 1), np.int8), np.full((1, 3), 0.5, np.float32).view(np.int32)
    result = nbdnn.convolution(
        np.int8([[1, 2, 3]]), one, post_ops=[post.Sum(dtype="f32")], out=half
    )
    assert result.tolist() == [[2, 2, 4]]
    for chain, old in (([post.Sum()] * 2, 2**62), ([post.Sum(dtype="u64")], -1)):
        with pytest.raises(ValueError, match="fit in int64"):
            nbdnn.convolution(one, one, post_ops=chain, dtype="s64", out=np.array([[[old]]]))


@pytest.mark.parametrize(
    "keywords",
    [
        {"zero_points": {"weights": 999}},
        {"zero_points": {"weights": []}},
        {"zero_points": {"dst": 999}, "dtype": "u8"},
        {"bias": np.ones(20, int), "scales": {"src": 2}},
    ],
)
def test_a_layer_refuses_bad_constants_when_it_is_made(keywords):
    with pytest.raises((ValueError, TypeError), match=r"zero_points|bias"):
        nbdnn.Convolution(W8, **keywords)
