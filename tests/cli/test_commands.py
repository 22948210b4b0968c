import subprocess
import sys
from pathlib import Path

import pytest

import nbdnn
from nbdnn.cli import bench
from nbdnn.cli.main import main

SMALL = "mb1ic16oc16ih8kh3ph1"


@pytest.fixture(autouse=True)
def short_timing_and_restored_threads(monkeypatch):
    monkeypatch.setattr(bench, "race", lambda runners: [1e-3] * len(runners))
    threads = nbdnn.get_num_threads()
    yield
    nbdnn.set_num_threads(threads)


def test_info_runs_as_a_module():
    root = Path(nbdnn.__file__).parents[1]
    command = [sys.executable, "-m", "nbdnn", "info"]
    shown = subprocess.run(command, cwd=root, capture_output=True, text=True, check=True).stdout
    for fact in ("CPU", nbdnn.current_target().name, "threads", "cache folder"):
        assert fact in shown


@pytest.mark.parametrize(
    ("options", "heading"),
    [
        ([], "f32, nxc"),
        (["--layout", "nchw", "--alg", "direct"], "f32, nchw"),
        (["--layout", "16c", "--threads", "1"], "1 thread, f32, 16c"),
        (["--dt", "f64"], "f64, nxc"),
        (["--target", nbdnn.available_targets()[-1]], nbdnn.available_targets()[-1]),
    ],
)
def test_bench_options(options, heading, capsys):
    assert main(["bench", SMALL, *options]) == 0
    first, headings, row, _ = capsys.readouterr().out.splitlines()
    assert heading in first
    assert "GFLOP/s" in headings
    assert row.startswith("[1/1]") and "%" in row


def test_bench_totals_a_file_with_its_repeats(tmp_path, capsys):
    path = tmp_path / "net.txt"
    path.write_text(f'{SMALL}n"body*3"\n')
    assert main(["bench", str(path), SMALL, "--mb", "2"]) == 0
    *_, body, unnamed, total, _ = capsys.readouterr().out.splitlines()
    assert body.startswith("[1/2] body x3")
    assert unnamed.startswith("[2/2] mb2ic16")
    assert total.startswith("total") and "4.00 ms" in total


def test_bench_fails_when_nothing_is_written(monkeypatch, capsys):
    monkeypatch.setattr(nbdnn.Convolution, "__call__", lambda self, src, out: out)
    assert main(["bench", SMALL]) == 1
    assert "wrong answer" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["ic3oc4hi8kh3"], "did you mean ih?"),
        (['ic3oc4ih8n"block.1/conv"'], "missing kh"),
        (["suites/missing.txt"], "no such file"),
        (["empty.txt"], "holds no problems"),
        ([SMALL, "--target", "avx3"], "avx3"),
    ],
)
def test_bad_input_is_explained_before_anything_runs(
    arguments, cause, tmp_path, monkeypatch, capsys
):
    monkeypatch.chdir(tmp_path)
    Path("empty.txt").write_text("# nothing yet\n")
    assert main(["bench", *arguments]) == 2
    printed = capsys.readouterr()
    assert cause in printed.err
    assert not printed.out


@pytest.mark.parametrize("arguments", [[], ["bench"], ["bench", SMALL, "--threads", "0"]])
def test_bad_usage(arguments, capsys):
    with pytest.raises(SystemExit, match="2"):
        main(arguments)
    assert "usage" in capsys.readouterr().err
