"""`nbdnn.tile`, in functions that plain `numba.njit` compiles."""

import re

import numba
import numpy as np
import pytest

import nbdnn
from nbdnn import tile
from tests.support.oracle import random
from tests.support.process import run_python

SHAPE, WIDE, LINE = tile.shape(3, 2), tile.shape(3, 2, np.float64), tile.shape(1, 2)


@numba.njit
def matmul(shape, a, b, bias, c):
    for i in range(0, c.shape[0], shape.rows):
        for j in range(0, c.shape[1], shape.width):
            acc = tile.load(shape, bias[j:])
            for k in range(b.shape[0]):
                acc = tile.outer_add(acc, a[i:, k], b[k, j:])
            tile.store(acc, c[i:, j:])


@numba.njit
def copy(shape, src, dst):
    tile.store(tile.load(shape, src), dst)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_product_on_each_side_of_the_tile_size(dtype, target):
    shape = tile.shape(3, 2, dtype)
    assert shape.lanes == target.lanes(np.dtype(dtype).itemsize)
    for rows in (0, 2, 3, 4):
        for columns in (1, shape.width - 1, shape.width, shape.width + 1):
            a, b, bias = (random(*s).astype(dtype) for s in ((rows, 5), (5, columns), (columns,)))
            frame = np.full((rows + 4, columns + shape.width), 7, dtype)
            matmul(shape, a, b, bias, frame[:rows, :columns])
            assert np.allclose(frame[:rows, :columns], a @ b + bias, atol=1e-5)
            frame[:rows, :columns] = 7
            assert (frame == 7).all()


@pytest.mark.parametrize("part", [np.s_[:2, :5], np.s_[:0], np.s_[:, :0], np.s_[::-2, 1:]])
def test_what_lies_beyond_an_array_reads_as_zero(part):
    src, dst = random(4, 200)[part], np.ones((3, SHAPE.width), np.float32)
    copy(SHAPE, src, dst)
    expected, corner = np.zeros_like(dst), src[:3, : SHAPE.width]
    expected[: corner.shape[0], : corner.shape[1]] = corner
    assert np.array_equal(dst, expected)


def test_a_short_column_adds_nothing_to_later_rows():
    @numba.njit
    def outer(column, row, dst):
        tile.store(tile.outer_add(tile.zeros(SHAPE), column, row), dst)

    dst = np.ones((3, 4), np.float32)
    outer(np.uint8([200, 9, 3, 9, 9])[:4:2], np.int16([-1, 2]), dst)
    assert dst.tolist() == [[-200, 400, 0, 0], [-3, 6, 0, 0], [0, 0, 0, 0]]


@pytest.mark.parametrize("repeats", [1, 16])
def test_integers_round_and_saturate(repeats):
    src = np.tile(np.float32([-3, 0.5, 1.5, 300, np.nan]), repeats)
    dst = np.ones(src.size, np.uint8)
    copy(LINE, src, dst)
    assert dst[:5].tolist() == [0, 0, 2, 255, 0]


def test_arithmetic():
    @numba.njit
    def compute(x, y, count, dst):
        a, b = tile.load(SHAPE, x), tile.load(SHAPE, y)
        mixed = tile.multiply_add(a, b, 1) - 2 * a + -b / 4.0 + 1 / (b * b + count)
        mixed *= tile.full(SHAPE, 0.5)
        tile.store(tile.minimum(tile.maximum(mixed, -1), 3 - a), dst)
        return tile.total(a)

    x, y = random(2, 3, SHAPE.width)
    dst = np.empty_like(x)
    assert compute(x, y, np.uint8(200), dst) == pytest.approx(x.sum(), abs=1e-4)
    mixed = (x * y + 1 - 2 * x - y / 4 + 1 / (y * y + 200)) / 2
    assert np.allclose(dst, np.minimum(np.maximum(mixed, -1), 3 - x), atol=1e-5)


def test_a_cell_run_again_gives_its_new_code():
    cell = """
shape = tile.shape(1, {vectors})
@numba.njit
def kernel(x):
    return tile.total(tile.load(shape, x) * {factor})
"""
    namespace, ones = {"tile": tile, "numba": numba}, np.ones(1000, np.float32)
    for vectors, factor in ((1, 2), (1, 3), (2, 3)):
        exec(compile(cell.format(vectors=vectors, factor=factor), "<cell>", "exec"), namespace)
        assert namespace["kernel"](ones) == factor * vectors * LINE.lanes


def test_tiles_pass_between_functions_and_into_parallel_loops():
    # In a process of its own, which keeps Numba's threads away from the other tests.
    run_python("""
        import numba
        from nbdnn import tile
        shape = tile.shape(1, 2)
        double = numba.njit(lambda values: values * 2)

        @numba.njit(parallel=True)
        def kernel(x):
            for i in numba.prange(len(x)):
                tile.store(double(tile.load(shape, x[i])), x[i])

        x = np.ones((9, 3), np.float32)
        kernel(x)
        assert (x == 2).all()
    """)


def test_the_product_is_fused_multiply_adds():
    if nbdnn.available_targets()[0] == "portable":
        pytest.skip("this CPU has no fused multiply-add")
    kernel, x = numba.njit(matmul.py_func), random(4, 4)
    kernel(SHAPE, x, x, x[0], x.copy())
    assert len(re.findall(r"\t(vfmadd|fmla)", nbdnn.tools.assembly(kernel))) >= 6


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda x: tile.zeros((3, 2)), r"tile.zeros: shape is a tuple; expected what tile.shape"),
        (lambda x: tile.load(SHAPE, x[0, 0]), "array is a number of type float32; expected an arr"),
        (lambda x: tile.load(SHAPE, x * 1j), "array is array.complex.*expected float32"),
        (lambda x: tile.store(x, tile.zeros(SHAPE)), "tile.store: values is .*expected a tile"),
        (lambda x: tile.store(tile.zeros(SHAPE), x[0]), "expected an array of 2D"),
        (lambda x: tile.store(tile.zeros(SHAPE), x), "expected a writable array"),
        (lambda x: tile.outer_add(tile.zeros(SHAPE), x, x[0]), "column is .*an array of 1D"),
        (lambda x: tile.zeros(SHAPE) + tile.zeros(WIDE), r"\+: the right operand is .*float64"),
        (lambda x: tile.maximum(tile.zeros(SHAPE), x), "other is .*expected a real number, or"),
        (lambda x: tile.full(SHAPE), "tile.full: .*missing .*'value'"),
    ],
)
def test_misuse_is_explained_when_compiling(function, message):
    with pytest.raises(TypeError, match=message):
        numba.njit(function)(np.broadcast_to(np.float32(1), (4, 4)))


def test_rows_with_gaps_are_refused_before_writing():
    dst = np.zeros((4, 8), np.float32)
    with pytest.raises(ValueError, match=r"tile\.store: array has gaps"):
        copy(SHAPE, random(4, 4), dst[:, ::2])
    with pytest.raises(ValueError, match=r"tile\.load: array has gaps"):
        copy(SHAPE, random(4, 4).T, dst)
    assert not dst.any()


def test_python_cannot_call_a_verb():
    with pytest.raises(TypeError, match=r"tile\.zeros was called from Python"):
        tile.zeros(SHAPE)


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ((0, 1), ValueError, "rows is 0"),
        ((1, 1.5), TypeError, "vectors is 1.5"),
        ((6, 64), ValueError, "384 registers"),
        ((1, 1, np.int32), ValueError, "dtype is"),
    ],
)
def test_bad_shapes(arguments, error, message):
    with pytest.raises(error, match=message):
        tile.shape(*arguments)


def test_numbas_cache_keeps_shapes_apart(tmp_path):
    (tmp_path / "cached.py").write_text(
        "import numba\nfrom nbdnn import tile\n"
        "@numba.njit(cache=True)\ndef count(shape):\n    return tile.total(tile.full(shape, 1))\n"
    )
    for rows in ([1], [2], [1, 2]):
        run_python(f"""
            import sys
            sys.path.append({str(tmp_path)!r})
            from cached import count
            for shape in (nbdnn.tile.shape(rows, 1) for rows in {rows}):
                assert count(shape) == shape.rows * shape.width
        """)
