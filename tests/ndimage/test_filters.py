"""`nbdnn.ndimage` against SciPy."""

import inspect
import platform
import re

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import nbdnn
from nbdnn import ndimage
from nbdnn.layouts.memory_desc import MemoryDesc
from nbdnn.ndimage.arguments import parse_footprint
from nbdnn.ndimage.plan import schedule
from nbdnn.runtime.backend import assembly
from nbdnn.runtime.program import Engine, Program, current_engine
from tests.support.assembly import row
from tests.support.guards import SIDES, guarded, guarded_scratch
from tests.support.oracle import random

scipy_ndimage = pytest.importorskip("scipy.ndimage")

NUMPY_MODES = {
    "reflect": "symmetric",
    "constant": "constant",
    "nearest": "edge",
    "mirror": "reflect",
    "wrap": "wrap",
}
MODES = [*NUMPY_MODES, "grid-mirror", "grid-constant", "grid-wrap"]
# Elsewhere, SciPy's compiler may fuse its multiplies and adds, and casts saturate.
ON_X86 = platform.machine() in ("x86_64", "AMD64")
needs_x86 = pytest.mark.skipif(not ON_X86, reason="SciPy rounds otherwise on this CPU")


def assert_same(ours, theirs):
    assert (ours.dtype, ours.shape) == (theirs.dtype, theirs.shape)
    if ON_X86:
        np.testing.assert_array_equal(ours, theirs)
    else:
        np.testing.assert_allclose(ours, theirs, 1e-6, 1 if ours.dtype.kind in "iu" else 1e-9)


def check(image, weights, *arguments, name="correlate", **keywords):
    ours, theirs = (
        getattr(module, name)(image, weights, *arguments, **keywords)
        for module in (ndimage, scipy_ndimage)
    )
    assert_same(ours, theirs)


def image_of(shape, dtype):
    return (abs(random(*shape, dtype=float)) * 30).astype(dtype)


def schedule_of(shape, kernel, engine, mode="reflect"):
    desc, window = MemoryDesc(shape, "f32", "abx"), (kernel, False, mode, 0, 0, None)
    return schedule(desc, desc, parse_footprint(len(shape), *window), engine)


@pytest.mark.parametrize("name", ["correlate", "convolve"])
def test_signature(name):
    ours, theirs = (
        [(p.name, p.kind, p.default) for p in inspect.signature(function).parameters.values()]
        for function in (getattr(ndimage, name), getattr(scipy_ndimage, name))
    )
    assert ours == theirs


@settings(max_examples=300)
@given(st.data())
def test_drawn_calls(data):
    draw = data.draw
    shape = draw(st.lists(st.sampled_from([1, 2, 3, 5, 8, 33]), min_size=1, max_size=4))
    axes = draw(st.permutations(range(len(shape))))[: draw(st.integers(1, 3))]
    kernel = [draw(st.integers(1, 4)) for _ in axes]
    sizes = kernel if len(axes) == len(shape) else [kernel[sorted(axes).index(a)] for a in axes]
    weights = abs(random(*kernel, dtype=float))
    weights[weights < draw(st.sampled_from([0, 0.7]))] = 0
    check(
        image_of(shape, draw(st.sampled_from(["f4", "f8", "u2"]))),
        weights,
        name=draw(st.sampled_from(["correlate", "convolve"])),
        mode=draw(st.sampled_from(MODES)),
        cval=draw(st.sampled_from([0, 2.5])),
        origin=[draw(st.integers(-(k // 2), (k - 1) // 2)) for k in sizes],
        axes=[axis - len(shape) * draw(st.booleans()) for axis in axes],
    )


@pytest.mark.parametrize("mode", NUMPY_MODES)
@pytest.mark.parametrize(
    ("shape", "kernel"),
    [
        ((20_000,), (9,)),
        ((301, 1100), (5, 4)),
        ((70, 45), (15, 15)),
        ((41, 50, 130), (3, 4, 5)),
        ((90, 400, 3), (3, 5, 1)),
        ((300, 6, 7), (1, 3, 3)),
    ],
)
def test_many_boxes(shape, kernel, mode):
    check(image_of(shape, "f4"), random(*kernel), mode=mode, cval=-7, name="convolve")


@pytest.mark.parametrize("dtype", ["f4", "u2"])
def test_every_target(target, dtype):
    check(image_of((5, 23, 71), dtype), abs(random(2, 3, 5)))


@needs_x86
@pytest.mark.parametrize("size", [3, 5, 7])
def test_means_of_integers_are_truncated_alike(size):
    """Many of these are whole numbers but for rounding, which thus decides the result."""
    image = np.random.default_rng(0).integers(0, 2**16, (200, 200)).astype(np.uint16)
    check(image, np.full((size, size), 1 / size**2))


@pytest.mark.parametrize("dtype", ["?", "u1", "i2", "i8", "u8"])
def test_input_types(dtype):
    check(image_of((9, 40), dtype), [[1, 2], [3, -4]], np.float64)


@needs_x86
@pytest.mark.parametrize("dtype", ["u1", "i1", "u2", "i2", "u4", "i4", "u8", "i8"])
def test_integer_results_truncate_and_wrap(dtype):
    values = [0.9, -0.9, 1.5, -1.5, 300.7, -300.7, 7e4, -7e4, 3e9, -3e9, 1e19, np.nan, np.inf]
    check(np.array(values[: -2 if dtype == "u8" else None]), [1], dtype)


def test_boolean_and_half_results():
    image = np.array([0, 0, 1, 1, 0, 0], bool)
    assert ndimage.correlate(image, [1, 1]).view("u1").tolist() == [0, 0, 1, 1, 1, 0]
    half = ndimage.correlate(image.astype("f2"), [0.25, 0.5])
    assert half.dtype == "f2" and half.tolist() == [0, 0, 0.5, 0.75, 0.25, 0]


@pytest.mark.parametrize("mode", NUMPY_MODES)
def test_kernels_far_larger_than_the_image(mode):
    image, weights = image_of((2, 3), "f8"), random(25, 41, dtype=float)
    padded = np.pad(image, [(12, 12), (20, 20)], NUMPY_MODES[mode])
    expected = scipy_ndimage.correlate(padded, weights)[12:-12, 20:-20]
    assert_same(ndimage.correlate(image, weights, mode=mode), expected)


def test_negligible_weights_keep_nan_out():
    image = image_of((12, 40), "f4")
    image[5, 5], image[8, 30] = np.nan, np.inf
    cross = np.array([[0, 1, 1e-17], [1, 1, 1], [0, 1, 0]])
    assert np.isnan(ndimage.correlate(image, cross)).sum() == 5
    check(image, cross, mode="constant", cval=np.nan)
    check(image, np.zeros((3, 3)))


def unaligned(image):
    raw = np.empty(image.nbytes + 1, np.uint8)[1:].view(image.dtype).reshape(image.shape)
    raw[...] = image
    return raw


def in_records(image):
    records = np.zeros(image.shape, [("flag", "u1"), ("value", image.dtype)])
    records["value"] = image
    return records["value"]


ARRANGEMENTS = {
    "fortran": np.asfortranarray,
    "reversed": lambda image: image[::-1, ::-1].copy()[::-1, ::-1],
    "cropped": lambda image: np.pad(image, 1)[1:-1, 1:-1, 1:-1],
    "big_endian": lambda image: image.astype(">f4"),
    "unaligned": unaligned,
    "records": in_records,
}


@pytest.mark.parametrize("name", ARRANGEMENTS)
@pytest.mark.parametrize("kernel", [(3, 2, 1), (2, 3, 2)])
def test_any_array(name, kernel):
    image, weights, arrange = image_of((9, 37, 3), "f4"), random(*kernel), ARRANGEMENTS[name]
    expected, output = scipy_ndimage.convolve(image, weights), arrange(np.zeros_like(image))
    assert_same(ndimage.convolve(arrange(image), arrange(weights)), expected)
    assert ndimage.convolve(image, weights, output) is output
    assert_same(output.astype("f4"), expected)


def test_unusual_arguments():
    check([[1.0, 2, 3], [4, 5, 6]], [1, 2], axes=1, origin=np.array([-1]), cval=np.array(1))
    check(np.broadcast_to(np.arange(40.0), (5, 40)), np.ones((2, 2)), ">f8")
    check(np.ones((0, 4)), np.ones((3, 3)))
    check(np.array(3.0), np.array(2.0))


def test_output_may_overlap_the_inputs():
    image, weights = image_of((300, 300), "f8"), random(3, 3, dtype=float)
    expected, holder = scipy_ndimage.correlate(image, weights), np.zeros_like(image)
    holder.ravel()[:9] = weights.ravel()
    assert_same(ndimage.correlate(image, holder.ravel()[:9].reshape(3, 3), holder), expected)
    assert_same(ndimage.correlate(image, weights, image), expected)


def test_weights_changed_in_place_are_read_again():
    image, weights = image_of((8, 8), "f8"), np.ones((3, 3))
    for weights[1] in 0, 2:
        check(image, weights)


@pytest.mark.parametrize("side", SIDES)
@pytest.mark.parametrize(("shape", "kernel"), [((7, 9, 33), (3, 2, 7)), ((130, 515), (4, 3))])
def test_stays_within_its_memory(shape, kernel, side):
    image, weights = image_of(shape, "f4"), random(*kernel, dtype=float)
    steps = schedule_of(shape, kernel, current_engine())
    output = guarded(np.zeros_like(image), side)
    with guarded_scratch(steps, side):
        inputs = (guarded(each, side, False) for each in (image, weights))
        Program(steps, nbdnn.current_target()).run(*inputs, output)
    assert_same(output, scipy_ndimage.correlate(image, weights))


@pytest.mark.parametrize("shape", [(10**10,), (10**5, 10**5), (3000, 3000, 3000)])
def test_scratch_does_not_grow_with_the_image(shape):
    engine = Engine(nbdnn.current_target(), 1)
    assert schedule_of((1, 1, *shape), (1, 1, *[7] * len(shape)), engine).scratch_bytes < 2 << 20


@pytest.mark.parametrize("name", ["avx512", "avx2", "neon"])
def test_products_are_vectors_that_are_neither_fused_nor_spilled(name):
    (step,) = schedule_of((64, 64), (3, 3), Engine(row(name), 1)).steps
    text, acc = assembly(step.call.kernel, row(name)), step.call.kernel.acc
    products = list(re.finditer(r"\t(vmulpd|fmul\tv)", text))
    assert len(products) == acc.rows * acc.vectors and not re.search("fmadd|fmla", text)
    blocks = [block for block in re.split(r"\.LBB\w+:", text) if re.search("vmulpd|fmul", block)]
    assert not any(re.search(r"mm\d+, -?\d*\(%r[sb]p\)|st[rp]\tq", block) for block in blocks)


IMAGE, BOX = np.ones((4, 5)), np.ones((3, 3))


@pytest.mark.parametrize(
    ("changes", "error", "message"),
    [
        ({"input": IMAGE * 1j}, TypeError, "input has type complex128"),
        ({"input": np.ma.array(IMAGE)}, TypeError, "input is a masked array"),
        ({"weights": BOX * 1j}, TypeError, "weights has type complex128"),
        ({"weights": BOX[0]}, ValueError, r"weights has shape \(3,\).*pass axes"),
        ({"weights": BOX[:0]}, ValueError, "weights has shape"),
        (
            {"input": np.ones([2] * 4), "weights": np.ones([2] * 4), "output": None},
            ValueError,
            "at most 3",
        ),
        ({"mode": "edge"}, ValueError, "mode is 'edge'"),
        ({"mode": ["wrap", "wrap"]}, ValueError, "mode is"),
        ({"cval": "1"}, TypeError, "cval has type"),
        ({"cval": 1j}, TypeError, "cval has type"),
        ({"cval": [1, 2]}, TypeError, "cval is"),
        ({"origin": 2}, ValueError, "origin is 2"),
        ({"origin": (0, 0, 0)}, ValueError, "origin is"),
        ({"origin": 0.5}, TypeError, "origin is 0.5"),
        ({"axes": (0, -2)}, ValueError, "axes is"),
        ({"axes": (0, 2)}, ValueError, "axes is"),
        ({"output": complex}, TypeError, "output has type complex128"),
        ({"output": "image"}, TypeError, "output is 'image'"),
        ({"output": IMAGE.tolist()}, TypeError, "output is"),
        ({"output": np.ones((5, 4))}, ValueError, r"output has shape \(5, 4\)"),
        ({"output": np.broadcast_to(1.0, (4, 5))}, ValueError, "output is read-only"),
        ({"output": np.ndarray((4, 5), float, np.ones(5), 0, (0, 8))}, ValueError, "overlap"),
    ],
)
def test_errors(changes, error, message):
    output = np.zeros_like(IMAGE)
    with pytest.raises(error, match=message):
        ndimage.correlate(**{"input": IMAGE, "weights": BOX, "output": output} | changes)
    assert not output.any()
