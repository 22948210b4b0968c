"""Primitives: their checks, their cache and their log."""

import re

import numpy as np
import pytest

import nbdnn
from nbdnn.dispatch.cache import BoundedCache, Memo, forgettable
from tests.support.cases import Case, Shape
from tests.support.oracle import assert_convolves
from tests.support.process import run_python

SHAPE = Shape(16, 16, (8, 8), (3, 3), 1)


def primitive(**options):
    desc = Case(SHAPE, ("abx", "abx"), weights="abx", **options).desc
    return next(nbdnn.primitive_descs(desc)).create()


def test_equal_requests_share_a_primitive_and_others_do_not():
    first = primitive()
    assert primitive() is first
    assert primitive(flip=True) is not first
    nbdnn.set_num_threads(1)
    assert primitive() is not first


def test_tensors_are_checked_and_may_overlap():
    x, w, b = SHAPE.operands()
    run, y = primitive(), x.copy()
    with pytest.raises(TypeError, match=r"expected .*bias"):
        run(src=x, weights=w, dst=y)
    with pytest.raises(ValueError, match=r"src is .*reorder"):
        run(src=np.asfortranarray(x), weights=w, bias=b, dst=y)
    with pytest.raises(ValueError, match="dst is read-only"):
        run(src=x, weights=w, bias=b, dst=np.broadcast_to(y, y.shape))
    run(src=y, weights=w, bias=b, dst=y)
    assert_convolves(y, x, w, b, padding=1)


@pytest.mark.parametrize("bounds", [(2, 1000), (1000, 25)], ids=["entries", "bytes"])
def test_the_cache_drops_the_least_recently_used(bounds):
    cache, made = BoundedCache(*bounds, size_of=lambda value: 10), []
    for key in "abacab":
        cache.get(key, lambda key=key: made.append(key) or [key])
    assert (made, len(cache), cache.nbytes) == (list("abcb"), 2, 20)


@pytest.mark.parametrize(("setting", "count"), [("1", 3), ("0", 0)])
def test_verbose_logs_one_line_for_each_run(setting, count):
    code = """
        x, w = random(1, 16, 8, 8), random(16, 16, 3, 3)
        layer = nbdnn.Convolution(w)
        nbdnn.convolution(x, w), layer(x), layer(x)
    """
    lines = run_python(code, NBDNN_VERBOSE=setting).stderr.splitlines()
    assert len(lines) == count
    assert all(re.fullmatch(r"nbdnn: .*ic16.* \| \S+ on \w+ \| [\d.]+ ms", line) for line in lines)


def test_the_caches_in_front_are_cleared_only_once_they_may_hold_the_limit_again():
    cache, front = BoundedCache(100, 25, size_of=lambda value: 10), forgettable(Memo())
    held = []
    for key in range(6):
        front.keep(key, cache.get(key, list))
        held.append(len(front))
    assert held == [1, 2, 3, 4, 1, 2]
