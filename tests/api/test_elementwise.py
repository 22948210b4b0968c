"""`elementwise` and its gradient on any array, and their errors."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import nbdnn
from nbdnn import EltwiseDesc, MemoryDesc
from tests.support.oracle import random

VIEWS = {
    "dense": lambda x: x,
    "transposed": lambda x: x.transpose(2, 0, 1),
    "reversed": lambda x: x[::-1, :, ::-1],
    "spaced": lambda x: x[:, ::2, ::3],
    "cropped": lambda x: x[1:, :, 2:-2],
    "short_rows": lambda x: x[..., :3],
    "big_endian": lambda x: x.astype(">f4"),
    "unaligned": lambda x: np.frombuffer(bytearray(b"0" + x.tobytes()), x.dtype, offset=1).reshape(
        x.shape
    ),
    "empty": lambda x: x[:, :0],
    "scalar": lambda x: x[1, 2, 3, ...],
}


def laid_like(view, values):
    """An array of these values that lies as a view does, with its axes back in order."""
    room = VIEWS[view](np.zeros((9, 30, 300), np.float32))
    part = (
        room[tuple(map(slice, values.shape))]
        if values.ndim == room.ndim and room.size
        else values.copy()
    )
    part[...] = values
    return part


@pytest.mark.parametrize("view", VIEWS)
def test_any_array_in_and_out_of_place(view):
    x = VIEWS[view](random(4, 7, 90))
    expected = 2 * x + 1
    for _ in range(2):  # The second call may take a shorter path.
        assert np.array_equal(nbdnn.elementwise(x, "linear", alpha=2, beta=1), expected)
    assert nbdnn.elementwise(x, "linear", alpha=2, beta=1, out=x) is x
    assert np.array_equal(x, expected)


@given(
    views=st.lists(st.sampled_from(list(VIEWS)), min_size=3, max_size=3), width=st.integers(1, 3)
)
def test_gradients_between_any_layouts(views, width):
    x, g, out = (laid_like(view, random(3, 5, width, seed=i)) for i, view in enumerate(views))
    assert np.array_equal(nbdnn.elementwise_backward(g, x, "square", out=out), 2 * x * g)


@pytest.mark.parametrize("shift", [0, 1, -1, 700])
def test_out_may_overlap_either_input(shift):
    for _ in range(2):
        room, other = random(9000), random(5000, seed=1)
        x, out = room[1000:6000], room[1000 + shift : 6000 + shift]
        expected = x * x
        assert np.array_equal(nbdnn.elementwise(x, "square", out=out), expected)
        expected = 2 * other * x
        assert np.array_equal(nbdnn.elementwise_backward(x, other, "square", out=out), expected)


def test_in_place_on_a_transposed_view_after_an_ordinary_call():
    x = random(40, 40)
    nbdnn.elementwise(x, "square", out=np.empty_like(x).T)
    expected = x * x
    assert np.array_equal(nbdnn.elementwise(x, "square", out=x.T), expected)


@pytest.mark.parametrize("dtype", ["f32", "bf16", "s8"])
@pytest.mark.parametrize("tag", ["nChw16c", "nChw4c", "ABcd2a3b"])
def test_block_padding_stays_zero(tag, dtype):
    x = nbdnn.reorder(np.rint(random(3, 17, 5, 4) * 9), tag, dtype=dtype)
    expected = nbdnn.reorder(np.asarray(x).astype(float) + 5, x.desc)
    assert nbdnn.elementwise(x, "linear", beta=5).buffer.tobytes() == expected.buffer.tobytes()


@pytest.mark.parametrize("dtype", ["float32", "int8"])
def test_an_array_large_enough_to_bypass_the_cache(dtype):
    x = np.resize(np.arange(-60, 61, dtype=dtype), (17 << 20) // np.dtype(dtype).itemsize)
    for shift in (0, 3):
        out = np.empty(len(x) + shift, dtype)[shift:]
        assert np.array_equal(nbdnn.elementwise(x, "linear", alpha=-2, out=out), -2 * x)


def test_scales_along_an_axis():
    x, scale = np.arange(-60, 60, dtype=np.int8).reshape(3, 40), np.array([[1], [2], [4]])
    result = nbdnn.elementwise(x, "abs", scales={"src": scale}, dtype="f32")
    assert np.array_equal(result, abs(x * scale))


@pytest.mark.parametrize(
    "name",
    [
        "relu",
        "leaky_relu",
        "relu6",
        "hardtanh",
        "elu",
        "sigmoid",
        "softplus",
        "logsigmoid",
        "silu",
        "gelu",
        "mish",
        "hardsigmoid",
        "hardswish",
        "tanh",
    ],
)
def test_pytorch_names_mean_what_they_do_there(name):
    torch = pytest.importorskip("torch")
    x, g = np.append(random(500, dtype=float) * 3, [0, 1, -1, 6, 3, -3]), random(506, dtype=float)
    leaf = torch.tensor(x, requires_grad=True)
    (y := getattr(torch.nn.functional, name)(leaf)).backward(torch.tensor(g))
    assert np.allclose(nbdnn.elementwise(x, name), y.detach(), rtol=1e-7, atol=1e-12)
    assert np.allclose(nbdnn.elementwise_backward(g, x, name), leaf.grad, rtol=1e-7, atol=1e-12)


def test_explain():
    x = random(5, 3)
    assert nbdnn.explain(nbdnn.elementwise, x, "gelu").implementation == "vector"
    assert "diff_src" in nbdnn.explain(nbdnn.elementwise_backward, x, x, "gelu").problem


@pytest.mark.parametrize(
    ("algorithm", "keywords", "error", "message"),
    [
        ("rellu", {}, ValueError, "algorithm is 'rellu'; expected one of relu, elu"),
        ("mish_use_dst_for_bwd", {}, ValueError, "followed by _use_dst_for_bwd"),
        (None, {}, ValueError, "algorithm is None"),
        ("clip", {"alpha": 0}, ValueError, "beta is None"),
        ("clip", {"alpha": 2, "beta": 1}, ValueError, "alpha ≤ beta"),
        ("pow", {}, ValueError, "beta is None"),
        ("tanh", {"alpha": 2}, ValueError, "tanh has no alpha"),
        ("softplus", {"alpha": 0}, ValueError, "alpha is 0"),
        ("elu_use_dst_for_bwd", {"alpha": -1}, ValueError, "0 or more"),
        ("relu", {"alpha": "1"}, TypeError, "alpha is '1'"),
        ("relu", {"alpha": np.nan}, ValueError, "alpha is nan"),
        ("relu", {"scales": {"dst": 0}}, ValueError, r"scales\['dst'\] has the value 0"),
        ("relu", {"scales": {"weights": 1}}, ValueError, "the key 'weights'"),
        ("relu", {"scales": {"src": [1, 2, 3]}}, ValueError, "does not broadcast"),
        ("relu", {"zero_points": {"src": 128}}, ValueError, "-128 to 127"),
        ("relu", {"dtype": "f32"}, TypeError, "out has type int8"),
    ],
)
def test_errors_leave_out_alone(algorithm, keywords, error, message):
    out = np.full((2, 3), 7, np.int8)
    with pytest.raises(error, match=message):
        nbdnn.elementwise(np.ones((2, 3), np.int8), algorithm, **keywords, out=out)
    assert (out == 7).all()


def test_what_has_no_meaning_is_refused():
    with pytest.raises(TypeError, match="integers wider than 8 bits"):
        nbdnn.elementwise([1, 2], "tanh")
    with pytest.raises(ValueError, match="'round', which has no gradient"):
        nbdnn.elementwise_backward([1.0], [1.0], "round")
    with pytest.raises(ValueError, match=r"diff_dst has shape \(2,\)"):
        nbdnn.elementwise_backward([1.0, 2], [1.0], "relu")
    with pytest.raises(TypeError, match="concrete layout"):
        EltwiseDesc("forward", "relu", MemoryDesc((4,), "f32"))
