"""Thread counts, the cache folder and the environment variables that set them."""

import os

import pytest

import nbdnn
from nbdnn.runtime import cache, threads


@pytest.mark.parametrize("count", [0, -1, 10**6, 1.5, "2"])
def test_bad_thread_counts_change_nothing(count):
    with pytest.raises((TypeError, ValueError), match="thread count"):
        nbdnn.set_num_threads(count)
    assert nbdnn.get_num_threads() == 2


def threads_with(monkeypatch, text):
    monkeypatch.setenv("NBDNN_NUM_THREADS", text)
    monkeypatch.setattr(threads, "chosen_threads", None)
    return nbdnn.get_num_threads()


def test_threads_from_the_environment(monkeypatch):
    assert threads_with(monkeypatch, "5") == 5
    assert 1 <= threads_with(monkeypatch, "") <= os.cpu_count()
    for text in ("0", "-2", "many"):
        with pytest.raises(ValueError, match="NBDNN_NUM_THREADS"):
            threads_with(monkeypatch, text)


def test_the_cache_folder(monkeypatch, tmp_path):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setenv("NBDNN_CACHE_DIR", str(tmp_path / "chosen"))
    assert cache.cache_folder() == tmp_path / "chosen"
    monkeypatch.delenv("NBDNN_CACHE_DIR")
    assert cache.cache_folder() == tmp_path / "nbdnn"


def test_the_folder_drops_its_oldest_kernels_and_nothing_else(monkeypatch, tmp_path):
    monkeypatch.setenv("NBDNN_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(cache, "CAPACITY_BYTES", 2500)
    (tmp_path / "notes.txt").write_bytes(bytes(9000))
    for moment, name in enumerate("abc"):
        cache.write(name, bytes(1000))
        os.utime(next(tmp_path.glob(name + ".*")), (moment, moment))
    assert [cache.read(name) for name in "abc"] == [None, bytes(1000), bytes(1000)]
    assert (tmp_path / "notes.txt").exists()
