import csv
import json
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import Mock

import pytest

import nbdnn
from nbdnn.cli import bench
from nbdnn.cli.batch import read_jobs
from nbdnn.cli.main import main
from nbdnn.cli.request import choose, describe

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
        ([], "threads --alg=auto"),
        (["--layout", "nchw", "--alg", "direct"], "--stag=abx --dtag=abx"),
        (["--layout", "16c", "--threads", "1"], "1 thread --stag=aBx16b"),
        (["--dt", "f64"], "--dt=f64"),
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


def records_of(capsys, *arguments, status=0):
    assert main(["bench", "--format=json", *arguments]) == status
    return json.loads(capsys.readouterr().out)


QUANTISED = [
    "--dt=u8:s8:s8",
    "--attr-scales=src:common:0.25+wei:per_oc+dst:common:2",
    "--attr-zero-points=src:per_dim_1+dst:common:1",
    "--attr-post-ops=sum:0.5:2+relu",
]
WAYS = {
    "directions": ["--dir=FWD_D,BWD_D,BWD_WB", "g2ic4oc6iw21kw4sw3dw1pw1"],
    "quantised": [*QUANTISED, "g2ic16oc18ih9kh3ph1"],
    "post-ops": ["--attr-post-ops=mul:s8:per_oc+prelu+log+ge:f32+select:f32.per_oc", SMALL],
    "narrow": ["--dt=f4_e3m0", SMALL],
    "weights tag": ["--wtag=hwigo", "g1" + SMALL],
}


@pytest.mark.parametrize("way", WAYS)
def test_right_answers_pass_and_unwritten_ones_fail(way, monkeypatch, capsys):
    assert {each["status"] for each in records_of(capsys, "--mode=C", *WAYS[way])} == {"passed"}
    create = nbdnn.PrimitiveDesc.create

    def idle(pd):
        is_convolution = isinstance(pd.desc, nbdnn.ConvDesc)
        return SimpleNamespace(run=lambda *buffers: None) if is_convolution else create(pd)

    monkeypatch.setattr(nbdnn.PrimitiveDesc, "create", idle)
    for record in records_of(capsys, "--mode=C", *WAYS[way], status=1):
        assert record["status"] == "failed" and "wrong answer" in record["reason"]


def test_options_reach_the_descriptor():
    words = [*QUANTISED, "--stag=abx", "--dtag=aBx8b", "--bia-dt=bf16", "--mb=3", SMALL]
    desc = describe(*read_jobs(words))
    assert desc.src == nbdnn.MemoryDesc((3, 16, 8, 8), "u8", "nchw")
    assert desc.dst == nbdnn.MemoryDesc((3, 16, 8, 8), "s8", "nChw8c")
    assert (desc.weights.dtype, desc.bias.dtype, desc.algorithm) == ("s8", "bf16", "direct")
    assert desc.attributes == nbdnn.Attributes(
        [nbdnn.post.Sum(0.5, 2), "relu"],
        scales={"src": 0, "weights": 1, "dst": 0},
        zero_points={"src": 2, "dst": 0},
    )


def test_a_direction_says_whether_there_is_a_bias():
    jobs = read_jobs(["--dir=FWD_B,FWD_D,FWD_I,BWD_D,BWD_W,BWD_WB", SMALL])
    assert [bool(describe(job).bias) for job in jobs] == [True, *[False] * 4, True]


def test_implementations_can_be_filtered():
    best = choose(*read_jobs([SMALL])).name
    assert choose(*read_jobs([f"--skip-impl=x64:gemm,{best}", SMALL])).name != best
    assert choose(*read_jobs(["--impl=ref", SMALL])).name == "reference"


@pytest.mark.parametrize(
    ("options", "reason"),
    [
        ("--strides=1x2::", "--strides=1x2::"),
        ("--attr-oscale=common:2", "--attr-oscale"),
        ("--attr-post-ops=relu+dw:k3s1p1", "fused depthwise"),
        ("--dt=u8:s4:u8", "no type s4"),
        ("--dt=u8 --attr-scales=wei:per_ocic", "one per channel"),
        ("--dt=u8 --attr-zero-points=src:common:300", "300"),
        ("--dir=BWD_D --attr-post-ops=relu", "no post-ops"),
        ("--wtag=goihw", "goihw"),
        ("--impl=jit", "leave none"),
    ],
)
def test_what_cannot_run_is_skipped_by_name(options, reason, capsys):
    skipped, passed = records_of(capsys, *options.split(), SMALL, "--reset", SMALL)
    assert (skipped["status"], passed["status"]) == ("skipped", "passed")
    assert reason in skipped["reason"] and skipped["seconds"] is None
    assert main(["bench", *options.split(), SMALL]) == 1
    assert "SKIPPED" in capsys.readouterr().out


def test_csv_and_json_hold_the_same_records(capsys):
    arguments = ["--dir=FWD_B,BWD_D", SMALL + 'n"a,b*2"']
    records = records_of(capsys, *arguments)
    assert main(["bench", *arguments, "--format=csv"]) == 0
    rows = list(csv.DictReader(capsys.readouterr().out.splitlines()))
    for row, record in zip(rows, records, strict=True):
        del row["first_call_seconds"], record["first_call_seconds"]
        assert row == {name: str(value) for name, value in record.items()}
    assert [(each["name"], each["dir"]) for each in rows] == [("a,b", "FWD_B"), ("a,b", "BWD_D")]
    assert records[0]["gflops"] == pytest.approx(2 * 16 * 16 * 9 * 64 / 1e-3 / 1e9)


def test_an_interrupted_run_keeps_its_json(monkeypatch, capsys):
    monkeypatch.setattr(bench, "race", Mock(side_effect=[[1.0, 1.0], KeyboardInterrupt]))
    assert [each["seconds"] for each in records_of(capsys, SMALL, SMALL, status=130)] == [1.0]


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["ic3oc4hi8kh3"], "did you mean ih?"),
        (['ic3oc4ih8n"block.1/conv"'], "missing kh"),
        (["mb1ih8kh3"], "missing ic"),
        (["suites/missing.txt"], "no such file"),
        (["empty.txt"], "no problems"),
        ([], "no problems"),
        ([SMALL, "--match=kh5"], "--match leaves none"),
        ([SMALL, "--mode=L", "--format=csv"], "no results"),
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


@pytest.mark.parametrize("arguments", [[], ["info", "--mb=2"], ["bench", SMALL, "--threads", "0"]])
def test_bad_usage(arguments, capsys):
    with pytest.raises(SystemExit, match="2"):
        main(arguments)
    assert "usage" in capsys.readouterr().err
