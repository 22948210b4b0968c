"""Padding that repeats the image, against np.pad, in every direction and implementation."""

import pickle
from dataclasses import replace

import ml_dtypes
import numpy as np
import pytest

import nbdnn
from nbdnn import MemoryDesc, post
from tests.support import backward_oracle, oracle
from tests.support.backward_cases import CASES, DataCase, dst_shape
from tests.support.cases import Case, Shape

MODES = ["reflect", "replicate", "circular", "symmetric"]
SHAPES = {
    "plain": Shape(16, 16, (9, 10), (3, 3), 1, mb=2),
    "uneven": Shape(3, 5, (7, 8), (2, 3), [(2, 0), (1, 3)], (2, 1), (1, 2), groups=2),
    "wider_than_the_image": Shape(2, 3, (3, 1), (3, 3), [(11, 9), (2, 4)]),
    "cropped": Shape(2, 3, (12,), (3,), [(4, -2)], 3),
    "volume": Shape(2, 3, (3, 4, 5), (3, 3, 3), [(1, 1), (0, 2), (2, 1)]),
}
every_mode = pytest.mark.parametrize("mode", MODES)


def check_every_direction(shape, layouts=("axb", "axb"), guard=None):
    for kind in Case, *CASES.values():
        case = kind(shape, layouts)
        assert next(nbdnn.primitive_descs(case.desc)).name != "reference"
        case.check(guard)


@every_mode
@pytest.mark.parametrize("name", SHAPES)
def test_every_implementation_and_direction(name, mode):
    check_every_direction(replace(SHAPES[name], padding_mode=mode), guard="end")


@pytest.mark.parametrize("layout", ["abx", "aBx16b", "bcda", "abCd4c"])
def test_layouts(layout):
    shape = Shape(19, 16, (9, 10), (3, 3), 2, mb=2, padding_mode="reflect")
    check_every_direction(shape, (layout, "abx"), guard="start")


def test_every_target(target):
    check_every_direction(Shape(5, 4, (6, 21), (1, 1), 2, padding_mode="symmetric"))


def test_padding_too_wide_to_copy():
    far = 2**30
    x, w = np.arange(1.0, 6).reshape(1, 1, 5), np.ones((1, 1, 1))
    window = {"stride": far, "padding": far, "padding_mode": "circular"}
    assert nbdnn.convolution(x, w, **window).ravel().tolist() == [2, 1, 5]
    diff_src = nbdnn.convolution_backward_data(x[..., :3], w, x.shape, **window)
    assert diff_src.ravel().tolist() == [2, 1, 0, 0, 3]


def test_a_long_fold_keeps_its_accuracy():
    diff_dst, w = np.full((1, 1, 100_002), 0.1, np.float32), np.ones((1, 1, 1), np.float32)
    window = {"padding": (100_000, 0), "padding_mode": "replicate"}
    diff_src = nbdnn.convolution_backward_data(diff_dst, w, (1, 1, 2), **window)
    np.testing.assert_allclose(diff_src.ravel(), [10_000.1, 0.1], rtol=1e-6)


@every_mode
def test_functions_layers_and_post_ops(mode):
    x, w, b = SHAPES["plain"].operands()
    residual, window = oracle.random(*x.shape, seed=5), {"padding": 1, "padding_mode": mode}
    expected = np.maximum(oracle.convolve(x, w, b, **window) + residual, 0)
    keywords = window | {"post_ops": [post.Binary("add"), "relu"]}
    layer = pickle.loads(pickle.dumps(nbdnn.Convolution(w, b, **keywords)))
    results = [layer(x, operands=[residual]) for _ in range(2)]
    for result in *results, nbdnn.convolution(x, w, b, operands=[residual], **keywords):
        oracle.assert_within(result, expected, oracle.magnitude(x, w, b, **window))
    told = nbdnn.explain(x, w, **window)
    assert mode in told.problem and told.implementation.startswith("padded(")


@pytest.mark.parametrize("mode", MODES[:3])
def test_agrees_with_pytorch(mode):
    torch = pytest.importorskip("torch")
    module = torch.nn.Conv2d(4, 6, 3, stride=2, padding=2, padding_mode=mode)
    x, w = oracle.random(2, 4, 9, 8), module.weight.detach().numpy()
    y = module(src := torch.tensor(x, requires_grad=True))
    y.backward(torch.tensor(g := oracle.random(*y.shape)))
    window = {"stride": 2, "padding": 2, "padding_mode": mode}
    ours = (
        nbdnn.convolution(x, w, module.bias.detach().numpy(), **window),
        nbdnn.convolution_backward_data(g, w, x.shape, **window),
        *nbdnn.convolution_backward_weights(x, g, w.shape, **window),
    )
    for result, theirs in zip(ours, (y, src.grad, module.weight.grad, module.bias.grad)):
        np.testing.assert_allclose(result, theirs.detach(), atol=1e-4)


def small_integers(shape, dtype, low, high):
    return np.random.default_rng(shape).integers(low, high, shape).astype(dtype)


@pytest.mark.parametrize("dtype", [np.float64, np.float16, ml_dtypes.bfloat16, np.int8, np.int64])
def test_types_are_rounded_once(dtype):
    shape = Shape(6, 6, (6, 7), (3, 3), 2, padding_mode="reflect")
    shapes = (1, 6, 6, 7), (6, 6, 3, 3), dst_shape(shape)
    x, w, g = (small_integers(each, dtype, -9, 10) for each in shapes)
    ours = (
        nbdnn.convolution(x, w, **shape.window),
        nbdnn.convolution_backward_data(g, w, x.shape, **shape.window),
        *nbdnn.convolution_backward_weights(x, g, w.shape, **shape.window),
    )
    exact = (
        oracle.convolve(x, w, **shape.window),
        backward_oracle.backward_data(g, w, x.shape, **shape.window),
        *backward_oracle.backward_weights(x, g, w.shape, **shape.window),
    )
    for result, expected in zip(ours, exact):
        rounded = expected.astype(result.dtype).astype(float)
        np.testing.assert_allclose(result.astype(float), rounded, rtol=0, atol=1e-9)


@pytest.mark.parametrize("roles", [(), ("src",), ("weights",), ("src", "weights")])
@pytest.mark.parametrize("dtype", ["uint8", "int8"])
def test_zero_points_in_every_implementation(dtype, roles):
    x, w = small_integers((2, 6, 5, 9), dtype, 0, 128), small_integers((8, 6, 3, 3), "i1", -99, 99)
    zeros = {"src": np.arange(50, 56, dtype=np.int32), "weights": np.array([3], np.int32)}
    src = x - zeros["src"][:, None, None] * ("src" in roles)
    weights = w - zeros["weights"] * ("weights" in roles)
    expected = oracle.convolve(src, weights, padding=2, padding_mode="circular")
    desc = nbdnn.ConvDesc(
        "forward",
        MemoryDesc(x.shape, dtype, "abx"),
        MemoryDesc(w.shape, "s8"),
        MemoryDesc(expected.shape, "s32", "axb"),
        padding_l=2,
        padding_mode="circular",
        attributes=nbdnn.Attributes(zero_points={role: 2 * (role == "src") for role in roles}),
    )
    found = list(nbdnn.primitive_descs(desc))
    assert len(found) > 1
    for pd in found:
        dst, given = nbdnn.Tensor(pd.dst), {f"{role}_zero_point": zeros[role] for role in roles}
        pd.create()(src=x, weights=nbdnn.reorder(w, pd.weights), dst=dst, **given)
        assert np.array_equal(dst, expected), pd.full_name


def test_backward_data_with_a_bias():
    case = DataCase(replace(SHAPES["uneven"], padding_mode="reflect"), ("abx", "abx"))
    bias, diff_src = oracle.random(6), np.empty_like(case.src)
    pd = next(nbdnn.primitive_descs(case.desc.replace(bias=MemoryDesc((6,), "f32", "a"))))
    weights = nbdnn.reorder(case.weights.reshape(pd.weights.shape), pd.weights)
    pd.create()(diff_dst=case.diff_dst, weights=weights, diff_src=diff_src, bias=bias)
    oracle.assert_within(diff_src, case.expected[0] + bias[:, None, None], case.scales[0])


def test_same_bits_for_any_thread_count():
    x, w, _ = Shape(16, 16, (90, 300), (3, 3)).operands()
    window, results = {"padding": 1, "padding_mode": "reflect"}, []
    for threads in 1, 3:
        nbdnn.set_num_threads(threads)
        y = nbdnn.convolution(x, w, **window)
        diff_src = nbdnn.convolution_backward_data(y, w, x.shape, **window)
        results.append((y, diff_src, *nbdnn.convolution_backward_weights(x, y, w.shape, **window)))
    assert all(map(np.array_equal, *results))


@pytest.mark.parametrize(
    ("dtype", "weights", "copied_bytes"), [("f4", "f4", 4), ("u2", "f4", 4), ("u1", "i1", 4)]
)
def test_scratch_holds_one_copy(dtype, weights, copied_bytes):
    x, w = np.empty((1, 16, 1000, 1000), dtype), np.empty((16, 16, 3, 3), weights)
    told = nbdnn.explain(x, w, padding=1, padding_mode="reflect")
    assert told.scratch_bytes < copied_bytes * x.size + (8 << 20)


def test_a_users_implementation_meets_modes_only_if_registered_for_them():
    def sevens(desc, engine):
        return nbdnn.Offer(desc.resolve(), 0, run=lambda dst, **_: np.asarray(dst).fill(7))

    x, w, _ = SHAPES["plain"].operands()
    for kind in "convolution_forward", "padded_convolution_forward":
        nbdnn.register(kind, "mine")(sevens)
        try:
            result = nbdnn.convolution(x, w, padding=1, padding_mode="reflect")
        finally:
            nbdnn.unregister(kind, "mine")
        if kind.startswith("padded"):
            assert (result == 7).all()
        else:
            oracle.assert_convolves(result, x, w, padding=1, padding_mode="reflect")


def test_without_padding_the_mode_costs_nothing():
    x, w, _ = SHAPES["plain"].operands()
    assert nbdnn.explain(x, w, padding_mode="circular") == nbdnn.explain(x, w)


def test_an_empty_batch():
    x, w, window = np.ones((0, 2, 5)), np.ones((3, 2, 3)), {"padding": 1, "padding_mode": "reflect"}
    y = nbdnn.convolution(x, w, **window)
    assert y.shape == (0, 3, 5)
    assert nbdnn.convolution_backward_data(y, w, x.shape, **window).shape == x.shape
    assert not nbdnn.convolution_backward_weights(x, y, w.shape, **window)[0].any()


def test_errors():
    x, w = np.ones((1, 1, 4)), np.ones((1, 1, 1))
    with pytest.raises(ValueError, match=r"padding_mode is 'wrap'.*Perhaps 'circular'"):
        nbdnn.convolution(x, w, padding_mode="wrap")
    with pytest.raises(ValueError, match=r"padding_mode is .'reflect'"):
        nbdnn.Convolution(w, padding_mode=["reflect"])
    with pytest.raises(ValueError, match="padding_mode is None"):
        nbdnn.ConvDesc(
            "forward", *(MemoryDesc(t.shape, "f32") for t in (x, w, x)), padding_mode=None
        )
    with pytest.raises(ValueError, match=r"src has spatial size \(0,\).*'replicate'"):
        nbdnn.convolution(x[..., :0], w, padding=1, padding_mode="replicate")
