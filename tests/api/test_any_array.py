"""Promise 4: any array works, nothing outside it is touched, and inputs never change."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import nbdnn
from tests.support.guards import SIDES, guarded
from tests.support.oracle import assert_convolves, assert_within, convolve, magnitude, random

OPERANDS = {"src": random(2, 4, 6, 7), "weights": random(4, 4, 3, 3), "bias": random(4)}
X, W, B = OPERANDS.values()


class OnlyDlpack:
    def __init__(self, array):
        self._array = array

    def __dlpack__(self, **options):
        return self._array.__dlpack__(**options)

    def __dlpack_device__(self):
        return self._array.__dlpack_device__()


def unaligned(array):
    view = np.ndarray(array.shape, array.dtype, bytearray(array.nbytes + 1), 1)
    view[...] = array
    return view


def record_field(array):
    records = np.zeros(array.shape, [("flag", np.uint8), ("value", array.dtype)])
    records["value"] = array
    return records["value"]


WRITABLE = {
    "fortran": lambda a: np.array(a, order="F"),
    "reversed": lambda a: np.flip(np.flip(a).copy()),
    "mirrored": lambda a: a[..., ::-1].copy()[..., ::-1],
    "gaps": lambda a: np.repeat(a, 2, -1)[..., ::2],
    "cropped": lambda a: np.pad(a, 1, constant_values=np.nan)[(slice(1, -1),) * a.ndim],
    "unaligned": unaligned,
    "record field": record_field,
    "big-endian": lambda a: a.astype(">f4"),
    "tensor": lambda a: nbdnn.reorder(a, "Ax4a"),
}
READABLE = WRITABLE | {
    "read-only": lambda a: guarded(a, "end", writable=False),
    "broadcast": lambda a: np.broadcast_to(a[..., :1], a.shape),
    "constant": lambda a: np.broadcast_to(np.float32(2), a.shape),
    "list": np.ndarray.tolist,
    "memoryview": memoryview,
    "uint16": lambda a: (abs(a) * 999).astype(np.uint16),
}


@pytest.mark.parametrize("role", OPERANDS)
@pytest.mark.parametrize("kind", READABLE)
def test_inputs(conv, kind, role):
    given = OPERANDS | {role: READABLE[kind](OPERANDS[role])}
    before = np.array(given[role])
    assert_convolves(conv(**given, padding=1), *given.values(), padding=1)
    assert_array_equal(np.asarray(given[role]), before)


@pytest.mark.parametrize("adds", [False, True])
@pytest.mark.parametrize("kind", WRITABLE)
def test_outputs(conv, kind, adds):
    out = WRITABLE[kind](X if adds else X * np.nan)
    assert conv(X, W, B, padding=1, post_ops=[nbdnn.post.Sum()] * adds, out=out) is out
    expected = convolve(X, W, B, padding=1) + adds * X
    assert_within(out, expected, magnitude(X, W, B, padding=1))


@pytest.mark.parametrize("part", [np.s_[:, 2:6, 1:7, 3:10], np.s_[:, ::2, 6:0:-1, ::2]])
@pytest.mark.parametrize("layout", ["nchw", "nhwc"])
def test_the_gaps_in_out_are_left_alone(conv, layout, part):
    whole = np.asarray(nbdnn.reorder(np.full((2, 8, 8, 14), 7, np.float32), layout))
    assert_convolves(conv(X, W, B, padding=1, out=whole[part]), X, W, B, padding=1)
    whole[part] = 7
    assert (whole == 7).all()


@pytest.mark.parametrize("side", SIDES)
def test_arrays_beside_guard_pages(conv, side):
    inputs = [guarded(array, side, writable=False) for array in (X, W, B)]
    assert_convolves(conv(*inputs, padding=1, out=guarded(X, side)), X, W, B, padding=1)


def test_memory_maps(conv, tmp_path):
    X.tofile(tmp_path / "src")
    src = np.memmap(tmp_path / "src", X.dtype, "r", shape=X.shape)
    out = np.memmap(tmp_path / "out", X.dtype, "w+", shape=X.shape)
    assert conv(src, W, padding=1, out=out) is out
    assert_convolves(out, X, W, padding=1)


def test_dlpack(conv):
    assert_convolves(conv(*map(OnlyDlpack, (X, W, B))), X, W, B)


def test_torch_tensors(conv):
    torch = pytest.importorskip("torch")
    src = torch.tensor(X).to(memory_format=torch.channels_last)
    assert_convolves(conv(OnlyDlpack(src), torch.tensor(W)), X, W)


@pytest.mark.parametrize(
    ("shape", "padding"), [((0, 4, 6, 7), 0), ((1, 4, 2, 7), 0), ((2, 4, 0, 7), 2)]
)
@pytest.mark.parametrize("dtype", ["float32", "float16", "int16"])
@pytest.mark.parametrize("wrap", [np.asarray, lambda a: nbdnn.reorder(a, "nChw8c")])
def test_empty_images_and_results(conv, shape, padding, dtype, wrap):
    src, bias = np.zeros(shape, dtype), np.arange(4, dtype=dtype)
    result = conv(wrap(src), W.astype(dtype), bias, padding=padding)
    assert_array_equal(np.asarray(result), convolve(src, W, bias, padding=padding))


@pytest.mark.parametrize("role", OPERANDS)
@pytest.mark.parametrize("start", [0, 5])
@pytest.mark.parametrize("step", [1, -1])
def test_out_may_overlap_an_input(conv, role, start, step):
    memory, array = np.zeros(X.size + 5, np.float32), OPERANDS[role]
    shared = memory[: array.size][::step].reshape(array.shape)
    shared[...] = array
    out = memory[start : start + X.size].reshape(X.shape)
    assert_convolves(conv(**OPERANDS | {role: shared}, padding=1, out=out), X, W, B, padding=1)


@pytest.mark.parametrize("role", OPERANDS)
@pytest.mark.parametrize("kind", ["complex64", "object", "masked"])
def test_arrays_without_meaning_are_refused_by_name(conv, kind, role):
    array = np.ma.array(OPERANDS[role]) if kind == "masked" else OPERANDS[role].astype(kind)
    with pytest.raises(TypeError, match=f"{role} .*{kind}"):
        conv(**OPERANDS | {role: array})


@pytest.mark.slow
def test_a_src_of_more_than_2_to_the_31_elements(conv):
    # Zero pages that are only read take no memory.
    src = np.zeros((1, 1, 2**16 + 1, 2**15), np.float32)
    src[..., -1, -(2**10)] = 3
    result = conv(src, np.full((1, 1, 1, 1), 2, np.float32), stride=2**10)
    assert result[0, 0, -1, -1] == result.sum() == 6


@pytest.mark.slow
def test_offsets_that_pass_2_to_the_31_only_with_channel_padding(conv):
    desc = nbdnn.MemoryDesc((1, 28, 514, 514, 256), "f32", "nCdhw16c")
    buffer = np.zeros(desc.size, np.float32)
    buffer[-16:-4] = 1
    result = conv(nbdnn.Tensor(desc, buffer), np.ones((12, 28, 1, 1, 1), np.float32))
    assert result.buffer[-32:].tolist() == [0] * 16 + [12] * 12 + [0] * 4
