"""Batch files and the command line, as streams of options and problems."""

import re
from pathlib import Path

import pytest

from nbdnn.cli.attributes import PostOperand, parse_post_ops
from nbdnn.cli.batch import read_jobs
from nbdnn.cli.options import load_layers
from nbdnn.post import Binary, Eltwise, Prelu, Sum

SUITES = sorted((Path(__file__).parents[2] / "benchmarks" / "suites").glob("*.txt"))
A, B = "mb2ic1oc1_iw4kw1", "mb2ic2oc2_ih8kh3"


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def save(name, text, encoding="utf-8"):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_bytes(text.encode(encoding))
    return name


def listed(*arguments):
    return [str(job) for job in read_jobs(arguments)]


@pytest.mark.parametrize(
    ("text", "jobs"),
    [
        (f"{A} --dt=bf16 {B}\n{A}", [A, f"--dt=bf16 {B}", f"--dt=bf16 {A}"]),
        (
            f"--dir=FWD_B,BWD_D --dt=f32,f16 {A}",
            [A, f"--dt=f16 {A}", f"--dir=BWD_D {A}", f"--dir=BWD_D --dt=f16 {A}"],
        ),
        (f"--dt=f16 --alg=wino --match=x --reset {A}", [A]),
        (f"--dt=f16 --dt= {A}", [A]),
        (f"--mb=0,5 {A}", [A, "--mb=5 mb5ic1oc1_iw4kw1"]),
        (f"--cfg=u8s8f32,f32_wino {A}", [f"--dt=u8:s8:f32 {A}", A]),
        (f"--attr-post-ops=, \\\n  # why\n  relu {A}", [A, f"--attr-post-ops=relu {A}"]),
        ("mb2ic1\\\n  oc1_iw4kw1 \\", [A]),
        (f'# {B}\n{A}n"a#1" #{B}\n', [f'{A}_n"a#1"']),
        (f'--match=".*kh3[^0-9].*" {A} {B}', [B]),
        (f"--match=c{{1,2}}2 {A} {B}", [B]),
        (f'--match=conv1 {A}n"conv1" {A}n"conv2"', [f'{A}_n"conv1"']),
        (f"--match=BWD --dir=FWD_D,BWD_D {A}", [f"--dir=BWD_D {A}"]),
        (f"--conv --engine=cpu --skip-impl=ref,gemm {A}", [f"--skip-impl=ref,gemm {A}"]),
    ],
)
def test_files(text, jobs):
    assert listed(save("net", text)) == jobs


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig"])
@pytest.mark.parametrize("line_end", ["\n", "\r\n", "\r"])
def test_files_as_editors_save_them(encoding, line_end):
    text = f"--dt=f16,\\\n\tbf16 # 3×3\n\n{A}\n".replace("\n", line_end)
    assert listed(save("net", text, encoding)) == [f"--dt=f16 {A}", f"--dt=bf16 {A}"]


@pytest.mark.parametrize("encoding", ["utf-16", "utf-16-le", "cp1252"])
def test_other_encodings_are_named(encoding):
    with pytest.raises(ValueError, match="net: expected UTF-8"):
        listed(save("net", f"# 3×3\n{A}", encoding))


def test_options_carry_into_nested_files_and_out_again():
    save("sets/shapes/small", f"{A} --dt=f16")
    save("sets/shapes/all", "--batch=small")
    save("sets/top", f"--alg=wino --batch=shapes/all --reset --batch=small {B}")
    assert listed("--batch=sets/top") == [f"--alg=wino {A}", A, f"--dt=f16 {B}"]


def test_the_including_file_is_searched_before_earlier_ones():
    for folder, problem in (("one", A), ("two", B)):
        save(f"{folder}/shapes", problem)
        save(f"{folder}/top", "--batch=shapes")
    assert listed("one/top", "two/top") == [A, B]


def test_options_after_the_last_problem_override_the_files():
    save("net", f"--reset --dt=f16,bf16 --alg=wino {A}")
    assert listed("--dir=BWD_D", "net", "--dt", "f64") == [f"--dt=f64 --alg=wino {A}"]


def test_a_cycle_is_shown():
    save("sets/a", "--batch=b")
    save("sets/b", "\n--batch=../sets/a")
    with pytest.raises(ValueError, match=r"^sets/b:2: .* includes itself: sets/a -> sets/b -> "):
        listed("sets/a")


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("ic1oc1iw4", "missing kw"),
        ("--batch=gone", "no such file: gone"),
        ("--deconv", "the option --deconv is not supported"),
        ("--cold-cache=all", "the option --cold-cache is not supported"),
        ("-v2", "the option -v2 is not supported"),
        ("--stags=abx", "did you mean --stag?"),
        ("--mb --reset", "--mb needs a value"),
        ("--mb=-1", "--mb: got '-1'"),
        ("--dir=FWD_B,FWD", "--dir: got 'FWD'"),
        ("--dt=u8:s8", "src:wei:dst"),
        ("--stag=a-b", "--stag: got 'a-b'"),
        ("--match=(", "regular expression"),
        ("--attr-post-ops=rleu", "got 'rleu'"),
        ("--attr-post-ops=add", "expected one of f64"),
        ("--attr-post-ops=sum:x", "'x'"),
        ("--attr-scales=bias:common:2", "got 'bias'"),
        ("--attr-zero-points=src:common:0.5", "whole number"),
    ],
)
def test_mistakes_say_where_and_what(text, cause):
    save("inner", f"{A}\n{text}\n")
    with pytest.raises(ValueError, match=f"^inner:2: .*{re.escape(cause)}"):
        listed(save("outer", "--batch=inner"))


def test_post_ops():
    chain, operands = parse_post_ops("sum:1e+1+elu_dst:2:0:3+add:s8:per_tensor:abx+prelu:per_oc")
    assert chain == [Sum(10), Eltwise("elu", 2), Eltwise("linear", 3), Binary("add"), Prelu()]
    assert operands == [PostOperand("s8", 31, "abx"), PostOperand("f32", 2, "any")]


def test_races_refuse_options_that_they_would_ignore():
    assert [layer.problem.mb for layer in load_layers([save("net", f"--mb=3 {A}")], 4)] == [4]
    with pytest.raises(ValueError, match="--dir"):
        load_layers([save("net", f"--dir=BWD_D {A}")])


@pytest.mark.parametrize("path", SUITES, ids=lambda path: path.stem)
def test_benchmark_suites_parse(path):
    assert load_layers([str(path)])
