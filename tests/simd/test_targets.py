"""The choice of a target."""

from concurrent.futures import ThreadPoolExecutor

import pytest

import nbdnn
from nbdnn.simd import host, targets
from tests.support.process import run_python


def test_targets_come_widest_first_and_end_with_portable():
    rows = [targets.find_target(name) for name in nbdnn.available_targets()]
    assert rows == sorted(rows, key=lambda row: -row.vector_bytes)
    assert rows[-1].name == "portable"
    assert all(host.reported_features().issuperset(row.features) for row in rows)


def test_use_target_holds_for_one_block_of_one_thread():
    before = nbdnn.current_target()
    with pytest.raises(KeyError), nbdnn.use_target("portable"), ThreadPoolExecutor(1) as pool:
        assert nbdnn.current_target().name == "portable"
        assert pool.submit(nbdnn.current_target).result() is before
        raise KeyError
    assert nbdnn.current_target() is before


def test_a_cpu_without_the_features_is_refused_the_target(monkeypatch):
    monkeypatch.setattr(host, "reported_features", frozenset)
    monkeypatch.setattr(targets, "_runnable", targets._runnable.__wrapped__)
    assert nbdnn.available_targets() == ("portable",)
    with pytest.raises(ValueError, match="cannot run"), nbdnn.use_target("avx2"):
        pass


def test_the_environment_chooses_for_a_process():
    code = """
        try:
            print(nbdnn.current_target().name)
        except ValueError as error:
            print(error)
    """
    assert run_python(code, NBDNN_TARGET="portable").stdout == "portable\n"
    assert "NBDNN_TARGET is 'mmx', which is unknown" in run_python(code, NBDNN_TARGET="mmx").stdout
