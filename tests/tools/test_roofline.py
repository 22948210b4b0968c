import sys

import numpy as np
import pytest

import nbdnn
from nbdnn import tools
from nbdnn.runtime.memory import kept_scratch
from nbdnn.runtime.program import JOB_BYTES, current_engine
from nbdnn.tools import peak

pytestmark = pytest.mark.usefixtures("fake_times")


@pytest.fixture
def pyplot():
    pyplot = pytest.importorskip("matplotlib.pyplot")
    pyplot.switch_backend("agg")
    yield pyplot
    pyplot.close("all")


@pytest.fixture(autouse=True)
def little_memory(monkeypatch):
    monkeypatch.setattr(peak, "_STREAMED_BYTES", 1 << 20)


def test_points_and_roof(explanation, pyplot):
    race = tools.race(explanation, only="direct_oc16")
    roof, point = tools.roofline(race, limits=tools.Limits(100e9, 10e9)).get_lines()[-2:]
    x, y = roof.get_data()
    assert 10 in x and np.allclose(y, np.minimum(100, 10 * x))
    expected = race.operations / race.least_bytes, race.operations / 1e-3 / 1e9
    assert np.allclose(point.get_xydata(), [expected])


def test_limits_are_measured_by_default(explanation, pyplot):
    ax = tools.roofline({"my layer": tools.race(explanation, only="direct_oc16")})
    limits = tools.measure_limits()
    assert limits.bytes_per_second == pytest.approx(2**20 / 1e-3)
    assert max(ax.get_lines()[-2].get_ydata()) == pytest.approx(limits.operations_per_second / 1e9)
    assert [text.get_text() for text in ax.texts] == ["my layer"]


def test_the_read_kernel_reads_as_much_as_it_claims(target):
    run, nbytes = peak.read_peak(current_engine()._replace(threads=1))
    run()
    last_sums = kept_scratch.buffer[JOB_BYTES:][: 8 * target.vector_bytes].view(np.float32)
    assert last_sums.sum() * peak._ITEMS_PER_THREAD == nbytes / 4


def test_bad_races(explanation, pyplot):
    race = tools.race(explanation, only="direct_oc16")
    with pytest.raises(TypeError, match="races is not"):
        tools.roofline(explanation)
    with pytest.raises(TypeError, match="limits is"):
        tools.roofline(race, limits=5)
    with pytest.raises(ValueError, match="expected convolutions"):
        tools.roofline(tools.race(nbdnn.explain(nbdnn.elementwise, np.ones(9), "relu")))
    nbdnn.set_num_threads(1)
    alone = tools.race(explanation.search.request, only="direct_oc16")
    with pytest.raises(ValueError, match="expected one target and thread count"):
        tools.roofline({"two": race, "one": alone})


def test_without_matplotlib(explanation, monkeypatch):
    monkeypatch.setitem(sys.modules, "matplotlib.pyplot", None)
    with pytest.raises(ImportError, match=r"nbdnn\[plot\]"):
        tools.roofline(tools.race(explanation, only="direct_oc16"))
