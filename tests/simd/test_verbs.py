"""Tile verbs against NumPy, in small kernels, on every target."""

import ctypes
from dataclasses import dataclass, replace

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import nbdnn
from nbdnn.runtime import cache
from nbdnn.runtime.frontend import Entry, njit
from nbdnn.runtime.kernels import kernel_address
from nbdnn.runtime.spec import Spec
from nbdnn.simd import shuffle, tile
from nbdnn.simd.index import divide, least, most
from nbdnn.simd.shape import Shape
from tests.support.guards import guarded


@dataclass(frozen=True)
class VerbSpec(Spec):
    factory = f"{__name__}:verb_kernel"
    name: str
    shape: Shape


def verb_kernel(spec):
    shape, width = spec.shape, spec.shape.width
    records = replace(shape, rows=1, vectors=shape.rows)

    def masked(src, dst, n):
        tile.store(tile.load(shape, src, n) + tile.load(shape, src, n - 1), dst, n)

    def stepped(src, dst, n):
        tile.store(tile.load(shape, src, n, n - 1), dst, n, None, n)

    def live_rows(src, dst, n):
        tile.store(tile.load(shape, tile.strided(shape, src, width, n)), dst, None, n)

    def outer_add(src, dst, n):
        acc, rows = tile.zeros(shape), tile.strided(shape, src, n)
        for k in range(n):
            acc = tile.outer_add(acc, rows, k, src + k * width)
        tile.store(acc, dst)

    def arithmetic(src, dst, n):
        x = tile.load(shape, src)
        tile.store(tile.where_less(x, 3, x * x - x, tile.multiply_add(x, x, src[n])), dst)

    def transpose(src, dst, n):
        tile.store(shuffle.transpose(tile.load(shape, src)), dst)

    def interleave(src, dst, n):
        tile.store(shuffle.interleave(tile.load(shape, src)), dst)

    def deinterleave(src, dst, n):
        tile.store(shuffle.deinterleave(tile.load(records, src)), dst)

    def unfold(src, dst, n):
        tile.store(shuffle.unfold(tile.load(shape, src)), dst)

    def index(src, dst, n):
        dst[0], dst[1] = least(src[0], n), most(src[0], n)
        dst[2], dst[3] = divide(src[1], n)

    return Entry(njit(locals()[spec.name]), (shape.dtype, shape.dtype, int))


@pytest.fixture(autouse=True)
def no_disk_cache(monkeypatch):
    """Its keys cover the package's source, and not this file's."""
    monkeypatch.setattr(cache, "read", lambda name: None)
    monkeypatch.setattr(cache, "write", lambda name, code: None)


@pytest.fixture(params=["float32", "float64"])
def vector(request, target):
    """The shape of one register."""
    dtype = np.dtype(request.param)
    return Shape(dtype, 1, 1, target.lanes(dtype.itemsize))


def check(name, shape, src, expected, n=0):
    """`src` and the result end at guard pages, and the result starts as −1."""
    src = guarded(np.array(src, shape.dtype), "end", writable=False)
    dst = guarded(np.full(np.shape(expected), -1, shape.dtype), "end")
    address = kernel_address(VerbSpec(name, shape), nbdnn.current_target())
    ctypes.CFUNCTYPE(None, *[ctypes.c_int64] * 3)(address)(src.ctypes.data, dst.ctypes.data, n)
    assert_array_equal(dst, expected)


def counting(*shape):
    return np.arange(np.prod(shape)).reshape(shape)


def test_count_limits_loads_and_stores(vector):
    shape = replace(vector, vectors=2)
    for n in range(1, shape.width + 1):
        x = counting(n) + 1
        check("masked", shape, x, [*2 * x[:-1], x[-1]], n)


def test_step_gathers_and_scatters(vector):
    check("stepped", replace(vector, vectors=2), counting(5), [0, -1, -1, 2, -1, -1, 4], 3)


def test_rows_past_live_are_not_touched(vector):
    for n in (1, 2, 3):
        x = counting(n, vector.lanes)
        check("live_rows", replace(vector, rows=3), x, x, n)


def test_outer_add_is_a_matrix_product(vector):
    shape = replace(vector, rows=3, vectors=2)
    right = counting(5, shape.width)
    check("outer_add", shape, right, counting(3, 5) @ right, 5)


def test_arithmetic_and_selection(vector):
    x = counting(4 * vector.lanes)
    check("arithmetic", replace(vector, rows=2, vectors=2), x, x * x + np.where(x < 3, -x, 5), 5)


def test_transpose(vector):
    x = counting(vector.lanes, vector.lanes)
    check("transpose", replace(vector, rows=vector.lanes), x, x.T)


@pytest.mark.parametrize("fields", [3, 4])
def test_interleave_and_back(vector, fields):
    x = counting(fields, vector.lanes)
    check("interleave", replace(vector, rows=fields), x, x.T)
    check("deinterleave", replace(vector, rows=fields), x.T, x)


def test_unfold_adds_neighbouring_lanes(vector):
    x = counting(2, 2 * vector.lanes, 2)
    check("unfold", replace(vector, rows=2, vectors=4, fold=2), x, x.sum(-1))


def test_index_verbs():
    check("index", Shape(np.dtype("int64"), 1, 1, 1), [-3, 2**40 + 1], [-3, 4, 2**38, 1], 4)
