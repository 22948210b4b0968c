"""The choice of a target."""

import ctypes
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest

import nbdnn
from nbdnn.conv.parts.product import ProductSpec
from nbdnn.runtime import kernels
from nbdnn.simd import host, targets
from nbdnn.simd.rows import ROWS
from nbdnn.simd.shape import Shape
from tests.support.assembly import product_loops, row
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


SCALABLE = pytest.mark.skipif(not host.scalable_vector_bytes(), reason="needs SVE")


@pytest.mark.emulated
def test_every_other_target_is_refused():
    runnable = targets.available_targets()
    assert sum(name.startswith("sve") for name in runnable) == bool(host.scalable_vector_bytes())
    for other in ROWS:
        if other.name not in runnable:
            reason = f"cannot run, since its vectors have {8 * host.scalable_vector_bytes()} bits"
            differs = other.scalable and host.scalable_vector_bytes()
            with (
                pytest.raises(ValueError, match=reason if differs else "cannot run;"),
                nbdnn.use_target(other.name),
            ):
                pass


@pytest.mark.emulated
@SCALABLE
def test_a_thread_that_changes_its_vector_length_is_refused():
    x, before = np.arange(-500, 500, dtype=np.float32), host.scalable_vector_bytes()

    def with_another_length():
        nbdnn.elementwise(x, "abs")
        ctypes.CDLL(None).prctl(50, *map(ctypes.c_ulong, (16 if before > 16 else 32, 0, 0, 0)))
        assert host.scalable_vector_bytes() != before
        with pytest.raises(ValueError, match=f"no longer have {8 * before} bits"):
            nbdnn.elementwise(x, "abs")
        with nbdnn.use_target("neon"):
            return nbdnn.elementwise(x, "abs")

    with ThreadPoolExecutor(1) as pool:
        assert np.array_equal(pool.submit(with_another_length).result(), abs(x))
    assert np.array_equal(nbdnn.elementwise(x, "abs"), abs(x))


@pytest.mark.emulated
def test_a_fresh_process_compiles_and_runs(tmp_path):
    code = """
        x, w = random(1, 20, 5, 6), random(9, 20, 1, 1)
        assert_convolves(nbdnn.convolution(x, w, algorithm="direct"), x, w)
    """
    run_python(code, NBDNN_CACHE_DIR=tmp_path, NBDNN_NUM_THREADS=1)


def test_code_for_another_vector_length_has_another_name():
    spec = ProductSpec(Shape(np.dtype("f"), 1, 1, 4), np.dtype("f"))
    rows = [replace(row, name="same") for row in ROWS]
    assert len({kernels.kernel_name(spec, row) for row in rows}) == len(rows)


def test_apple_features_come_from_sysctl(monkeypatch):
    def sysctlbyname(name, value, *_):
        value.contents.value = name in (
            b"hw.optional.arm.FEAT_DotProd",
            b"hw.optional.arm.FEAT_BF16",
        )

    monkeypatch.setattr(host, "_libc", lambda: SimpleNamespace(sysctlbyname=sysctlbyname))
    assert host._apple_arm_features() == {"neon", "dotprod", "bf16"}


def test_kernels_compile_for_macos():
    target = replace(row("neon", "dotprod", tune="apple-m1"), triple="arm64-apple-darwin23.0.0")
    assert product_loops(target, "s8", r"\tsdot")


@pytest.mark.emulated
@SCALABLE
def test_workers_with_another_vector_length_stay_out():
    code = """
        import ctypes, threading
        x = np.arange(-10**6, 10**6, dtype=np.float32)
        other = 16 if nbdnn.current_target().vector_bytes > 16 else 32

        def hire():
            ctypes.CDLL(None).prctl(50, *map(ctypes.c_ulong, (other, 0, 0, 0)))
            with nbdnn.use_target("neon"):
                nbdnn.elementwise(x, "abs")

        (thread := threading.Thread(target=hire)).start()
        thread.join()
        assert all(np.array_equal(nbdnn.elementwise(x, "abs"), abs(x)) for _ in range(5))
    """
    run_python(code, NBDNN_NUM_THREADS=2)


def test_x86_code_on_an_apple_chip_keeps_to_x86(monkeypatch):
    monkeypatch.setattr(host.archspec.cpu, "host", lambda: host.archspec.cpu.TARGETS["m1"])
    monkeypatch.setattr(host.llvm, "get_process_triple", lambda: "x86_64-apple-darwin23.0.0")
    assert host.microarchitecture.__wrapped__().family.name == "x86_64"
