"""Pooling and upsampling against plain loops in float64, and against PyTorch."""

import itertools

import ml_dtypes
import numpy as np
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

import nbdnn
from tests.support.guards import SIDES, guarded

POOLS = ("max", "avg_include_padding", "avg_exclude_padding")
LAYOUTS = ("abx", "axb", "aBx16b", "aBx4b")


def random(shape, dtype=np.float32, seed=0):
    return np.random.default_rng(seed).standard_normal(shape).astype(dtype)


def pooled(src, algorithm, kernel, stride, padding, dilation):
    """The result, and the gradient as a function of diff_dst."""
    pads = [(0, 0), (0, 0), *padding]
    padded = np.pad(
        src.astype(np.float64), pads, constant_values=-np.inf if algorithm == "max" else 0
    )
    sizes = [
        (n - (k - 1) * d - 1) // s + 1
        for n, k, s, d in zip(padded.shape[2:], kernel, stride, dilation)
    ]
    taps = [
        (
            ...,
            *(
                slice(k * d, k * d + (n - 1) * s + 1, s)
                for k, d, n, s in zip(tap, dilation, sizes, stride)
            ),
        )
        for tap in itertools.product(*map(range, kernel))
    ]
    values = np.stack([padded[tap] for tap in taps])
    if algorithm == "max":
        result = values.max(0)
        shares = [values.argmax(0) == index for index in range(len(taps))]
    else:
        counted = np.pad(np.ones(src.shape), pads, constant_values=algorithm == POOLS[1])
        divisor = sum(counted[tap] for tap in taps)
        result, shares = values.sum(0) / divisor, [1 / divisor] * len(taps)

    def gradient(diff_dst):
        total = np.zeros(padded.shape)
        for tap, share in zip(taps, shares):
            total[tap] += share * diff_dst
        return total[(..., *(slice(p, p + n) for (p, _), n in zip(padding, src.shape[2:])))]

    return result, gradient


@st.composite
def windows(draw):
    rank = draw(st.integers(1, 3))
    axes = []
    for _ in range(rank):
        kernel, stride, dilation = (draw(st.integers(1, top)) for top in (4, 3, 2))
        span = (kernel - 1) * dilation + 1
        size = draw(st.integers(span, span + 90 // rank**2))
        padding = tuple(draw(st.integers(0, span - 1)) for _ in range(2))
        axes.append((size, kernel, stride, padding, dilation))
    sizes, *window = zip(*axes)
    return (draw(st.integers(1, 2)), draw(st.sampled_from([1, 3, 16, 37, 70, 530])), *sizes), window


@pytest.mark.parametrize("algorithm", POOLS)
@given(windows(), st.sampled_from(LAYOUTS), st.sampled_from(LAYOUTS))
def test_pooling_and_its_gradient(algorithm, drawn, layout, other_layout):
    shape, (kernel, stride, padding, dilation) = drawn
    src = np.round(random(shape) * 2)  # With many ties.
    keywords = {"stride": stride, "padding": padding, "dilation": dilation}
    expected, gradient = pooled(src, algorithm, kernel, *keywords.values())
    data = nbdnn.reorder(src, layout)
    result = nbdnn.pooling(data, algorithm, kernel, **keywords)
    np.testing.assert_allclose(result, expected, rtol=1e-6)
    assert result.desc.blocks == data.desc.blocks
    np.testing.assert_array_equal(result.buffer, nbdnn.reorder(result, result.desc).buffer)
    diff_dst = random(expected.shape, seed=1)
    diff_src = nbdnn.pooling_backward(
        nbdnn.reorder(diff_dst, other_layout), data, algorithm, kernel, **keywords
    )
    np.testing.assert_allclose(diff_src, gradient(diff_dst), atol=1e-5)


@pytest.mark.emulated
@pytest.mark.parametrize("algorithm", POOLS[::2])
def test_every_target_stays_within_its_arrays(target, algorithm):
    src, window = random((2, 19, 9, 11)), ((3, 3), (2, 2), ((1, 1), (1, 1)), (1, 1))
    expected, gradient = pooled(src, algorithm, *window)
    keywords = {"stride": 2, "padding": 1, "channels_last": True}
    for side in SIDES:
        data, sums = (
            guarded(np.moveaxis(a, 1, -1).astype("f4"), side, False) for a in (src, expected)
        )
        result = nbdnn.pooling(data, algorithm, 3, out=guarded(sums * 0, side), **keywords)
        np.testing.assert_allclose(result, sums, atol=1e-6)
        out = guarded(data * np.nan, side)
        nbdnn.pooling_backward(sums, data, algorithm, 3, out=out, **keywords)
        np.testing.assert_allclose(np.moveaxis(out, -1, 1), gradient(expected), atol=1e-5)


@pytest.mark.parametrize("algorithm", POOLS)
@given(windows())
def test_ceil_mode_is_pytorchs(algorithm, drawn):
    torch = pytest.importorskip("torch")
    shape, (kernel, stride, padding, _) = drawn
    padding = [min(left, k // 2) for (left, _), k in zip(padding, kernel)]
    src = torch.from_numpy(random(shape, np.float64)).requires_grad_()
    function = getattr(torch.nn.functional, f"{algorithm[:3]}_pool{len(kernel)}d")
    extra = {} if algorithm == "max" else {"count_include_pad": algorithm == POOLS[1]}
    keywords = {"stride": stride, "padding": padding, "ceil_mode": True}
    expected = function(src, kernel, **keywords, **extra)
    expected.backward(expected.detach())
    result = nbdnn.pooling(src.detach(), algorithm, kernel, **keywords)
    np.testing.assert_allclose(result, expected.detach(), atol=1e-14)
    diff_src = nbdnn.pooling_backward(result, src.detach(), algorithm, kernel, **keywords)
    np.testing.assert_allclose(diff_src, src.grad, atol=1e-13)


@pytest.mark.parametrize("mode", ["nearest", "linear", "corners"])
@given(
    data=st.data(), rank=st.integers(1, 3), by_factor=st.booleans(), layout=st.sampled_from(LAYOUTS)
)
def test_upsampling_is_pytorchs(mode, data, rank, by_factor, layout):
    torch = pytest.importorskip("torch")
    lengths = st.tuples(*[st.integers(1, 200 // rank**3 + 2)] * rank)
    sizes, outputs = data.draw(lengths), data.draw(lengths)
    keywords = {"size": outputs}
    if by_factor:
        keywords = {"scale_factor": data.draw(st.sampled_from([0.5, 1.3, 2.0, 2.5, 3.0]))}
        assume(min(sizes) > 3)
    if mode != "nearest":
        keywords["align_corners"], mode = mode == "corners", ("", "bi", "tri")[rank - 1] + "linear"
    shape = (2, data.draw(st.sampled_from([1, 20, 300])), *sizes)
    src = torch.from_numpy(random(shape, np.float32 if mode == "nearest" else np.float64))
    expected = torch.nn.functional.interpolate(src, mode=mode, **keywords)
    result = np.asarray(nbdnn.upsample(nbdnn.reorder(src, layout), mode, **keywords))
    np.testing.assert_allclose(result, expected, atol=1e-12)
    diff_dst = random(result.shape, np.float64, seed=1)
    diff_src = nbdnn.upsample_backward(nbdnn.reorder(diff_dst, layout), shape, mode, **keywords)
    assert np.vdot(diff_src, src.double().numpy()) == pytest.approx(
        np.vdot(diff_dst, result), abs=1e-9
    )


def test_upsampling_by_hand():
    src = np.float32([[[0, 4]]])
    assert nbdnn.upsample(src, scale_factor=2).tolist() == [[[0, 0, 4, 4]]]
    assert nbdnn.upsample(np.ones((2, 3, 4)), "bilinear", scale_factor=2).shape == (2, 6, 8)
    assert nbdnn.upsample([[[0.0, 1, 2]]], scale_factor=1.05).tolist() == [[[0, 0, 1]]]
    assert nbdnn.upsample(src, "linear", size=4).tolist() == [[[0, 1, 3, 4]]]
    assert nbdnn.upsample(src, "linear", size=3, align_corners=True).tolist() == [[[0, 2, 4]]]
    assert nbdnn.upsample_backward(np.ones((1, 1, 4)), (1, 1, 2), size=4).tolist() == [[[2, 2]]]


def test_special_values():
    src = np.float32([[[np.nan, 1, -np.inf, -np.inf, 2, np.nan, np.inf, 0]]])
    np.testing.assert_array_equal(
        nbdnn.pooling(src, "max", 2), [[[np.nan, -np.inf, np.nan, np.inf]]]
    )
    diff_src = nbdnn.pooling_backward(np.float32([[[1, 2, np.inf, 4]]]), src, "max", 2)
    assert diff_src.tolist() == [[[1, 0, 2, 0, 0, np.inf, 4, 0]]]
    assert nbdnn.pooling(np.ones((1, 1, 1), "i1"), "max", 1, padding=1).tolist() == [
        [[-128, 1, -128]]
    ]


@pytest.mark.parametrize(
    "dtype", ["?", "u1", "i1", "u2", "i4", "i8", "u8", "f2", ml_dtypes.bfloat16, ">f4"]
)
def test_selection_is_exact_in_every_type(dtype):
    bits = np.random.default_rng(0).integers(0, 2**64, (2, 5, 6, 21), np.uint64)
    dtype = np.dtype(dtype)
    src = bits.astype(dtype) if dtype.kind in "iu" else (bits % 3 * 50.0).astype(dtype)
    result = nbdnn.pooling(src, "max", (1, 2), channels_last=True)
    assert result.dtype == dtype.newbyteorder("=")
    np.testing.assert_array_equal(result, np.maximum(src[:, :, ::2], src[:, :, 1::2]))
    np.testing.assert_array_equal(nbdnn.upsample(src, scale_factor=(1, 2)), src.repeat(2, -1))


def test_integer_means_round_to_even_and_narrow_gradients_round_once():
    assert nbdnn.pooling(np.uint8([[[0, 1, 254, 255, 1, 2]]]), "avg", 2).tolist() == [[[0, 254, 2]]]
    ones = np.ones((1, 3, 3000), ml_dtypes.bfloat16)
    assert (nbdnn.upsample_backward(ones, (1, 3, 3), size=3000) == 1000).all()


def test_a_global_mean_of_millions_is_accurate():
    src = np.full((1, 2, 3_000_000), 0.1, np.float32)
    np.testing.assert_allclose(
        nbdnn.pooling(src, "avg", "global"), np.full((1, 2, 1), 0.1), rtol=1e-7
    )


def test_post_ops_out_and_overlap():
    src, bias = random((2, 20, 8, 8)), random((20, 1, 1))
    expected = np.maximum(nbdnn.pooling(src, "avg", 2) + bias, 0)
    post_ops = [nbdnn.post.Binary("add"), "relu"]
    out = src[:, :, ::2, ::-2]
    assert nbdnn.pooling(src, "avg", 2, post_ops=post_ops, operands=[bias], out=out) is out
    np.testing.assert_array_equal(out, expected)


def test_unbatched_empty_and_same_padding():
    assert nbdnn.pooling(random((3, 7, 7)), "max", (3, 3), stride=2, padding="same").shape == (
        3,
        4,
        4,
    )
    assert nbdnn.pooling(random((0, 3, 4, 4)), "max", 2).shape == (0, 3, 2, 2)
    assert nbdnn.pooling_backward(random((1, 3, 0)), random((1, 3, 0)), "max", 2).size == 0


def test_gradients_have_the_same_bits_on_any_thread_count():
    src, results = random((2, 64, 60, 60)), []
    for threads in (1, 2, 5):
        nbdnn.set_num_threads(threads)
        results.append(nbdnn.pooling_backward(src, src, "avg", 3, stride=1, padding=1).tobytes())
    assert len(set(results)) == 1


def test_descriptors_run():
    src, dst = random((1, 4, 6)), np.empty((1, 4, 3), np.float32)
    desc = nbdnn.PoolDesc("forward", "max", nbdnn.MemoryDesc(src.shape, "f32", "abx"), kernel=2)
    next(nbdnn.primitive_descs(desc)).create()(src=src, dst=dst)
    np.testing.assert_array_equal(dst, src.reshape(1, 4, 3, 2).max(-1))


X = random((1, 2, 4, 4))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: nbdnn.pooling(X, "mean", 2), "algorithm is 'mean'"),
        (lambda: nbdnn.pooling(X[0, 0], "max", 2), r"src has shape \(4, 4\)"),
        (lambda: nbdnn.pooling(X, "max", 9), "room for a window of 9"),
        (lambda: (nbdnn.pooling(X, "max", 2), nbdnn.pooling(X, "max", 2.0)), "kernel is 2.0"),
        (lambda: nbdnn.pooling(X, "max", "all"), "'global'"),
        (lambda: nbdnn.pooling(X, POOLS[2], 2, padding=2), "nothing to average"),
        (lambda: nbdnn.pooling(X > 0, "avg", 2), "would be bool"),
        (lambda: nbdnn.pooling(X, "max", 1, post_ops=[nbdnn.post.Sum()], out=X), "no Sum"),
        (lambda: nbdnn.pooling_backward(X, X, "max", 2), r"expected \(1, 2, 2, 2\)"),
        (lambda: nbdnn.upsample(X), "just one of them"),
        (lambda: nbdnn.upsample(X, scale_factor=-1), "positive"),
        (lambda: nbdnn.upsample(X[0, 0], "bilinear", size=8), "spatial axes"),
        (lambda: nbdnn.upsample(X, size=8, align_corners=True), "only with 'linear'"),
    ],
)
def test_errors_name_the_fault(call, message):
    with pytest.raises((ValueError, TypeError), match=message):
        call()


def test_explain_takes_them_all():
    half = X[..., ::2, ::2]
    for call, keywords, kind in [
        ((nbdnn.pooling, X, "max", 2), {}, "pooling_forward"),
        ((nbdnn.pooling_backward, X, X, "avg", 1), {}, "pooling_backward"),
        ((nbdnn.upsample, X), {"scale_factor": 2}, "upsample_forward"),
        ((nbdnn.upsample_backward, X, half.shape), {"size": X.shape[2:]}, "upsample_backward"),
    ]:
        assert nbdnn.explain(*call, **keywords).search.request.kind == kind


def test_a_large_batch_goes_through_its_copies_in_parts():
    src, window = random((7, 24, 100, 90)), ((2, 2), (2, 2), [(0, 0)] * 2, (1, 1))
    expected, gradient = pooled(src, "max", *window)
    other, adds = random(expected.shape, seed=1), [nbdnn.post.Binary("add")]
    found = nbdnn.pooling(src, "max", 2, post_ops=adds, operands=[other])
    np.testing.assert_allclose(found, expected + other, atol=1e-6)
    np.testing.assert_array_equal(nbdnn.pooling_backward(other, src, "max", 2), gradient(other))
    assert nbdnn.explain(nbdnn.pooling, src, "max", 2).search.best.scratch_bytes < src.nbytes


@pytest.mark.emulated
@pytest.mark.parametrize("shape", [(2, 19, 7, 7), (1, 3, 32), (3, 700, 2, 3, 5)])
def test_global_means_of_planes(target, shape):
    src, residual = random(shape), random((*shape[:2], *[1] * (len(shape) - 2)), seed=1)
    expected = src.mean(tuple(range(2, src.ndim)), float, keepdims=True) + residual
    keywords = {"post_ops": [nbdnn.post.Binary("add")], "operands": [residual]}
    found = nbdnn.explain(nbdnn.pooling, src, "avg", "global", **keywords)
    assert "plane_means" in found.accepted
    for side in SIDES:
        out = guarded(residual * np.nan, side)
        nbdnn.pooling(guarded(src, side, False), "avg", "global", out=out, **keywords)
        np.testing.assert_allclose(out, expected, atol=1e-6)
