"""`bench`: check convolutions, then time them beside the machine's FMA peak."""

from __future__ import annotations

import argparse
from collections.abc import Iterator, Sequence

import nbdnn
from nbdnn.cli.batch import read_jobs
from nbdnn.cli.check import WrongAnswerError
from nbdnn.cli.options import add_engine_options
from nbdnn.cli.report import WRITERS, Cost, Result
from nbdnn.cli.request import choose, primitive_trial
from nbdnn.cli.settings import Job
from nbdnn.layouts.dtypes import numpy_type
from nbdnn.tools.peak import fma_peak
from nbdnn.tools.timing import race

_HELP = """\
A PROBLEM is a string such as mb1ic64oc64ih56kh3ph1, and a FILE is a benchdnn batch file.
These options hold for what follows them. After the last PROBLEM or FILE, they hold for all.
Most take a list, as in --dt=f32,bf16, and every combination runs.

  --dir=FWD_B           or FWD_D, FWD_I, BWD_D, BWD_W, BWD_WB
  --dt=f32              one type, or src:wei:dst; also --bia-dt and --cfg
  --alg=auto            or direct, wino; direct after --reset
  --mb=0                the batch size, or 0 for each problem's own
  --stag=any            a tag such as axb or aBx16b; also --wtag and --dtag
  --layout=NAME         both --stag and --dtag: nxc, nchw, 16c, 8c or 4c
  --attr-post-ops=OPS   also --attr-scales, --attr-zero-points and --attr-fpmath
  --match=REGEX         only the jobs that match, as --mode=L prints them
  --impl=NAMES          only these implementations; also --skip-impl
  --batch=FILE          read a file
  --reset               restore benchdnn's defaults
"""


def configure(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s [OPTION ...] PROBLEM|FILE ... [OPTION ...]"
    parser.epilog, parser.formatter_class = _HELP, argparse.RawDescriptionHelpFormatter
    parser.allow_abbrev = False
    add = parser.add_argument
    modes = "P checks and times (the default), C only checks, L only lists"
    add("--mode", type=str.upper, choices=("P", "C", "L"), default="P", help=modes)
    add("--format", choices=WRITERS, default="table", help="of the results (default: table)")
    add_engine_options(parser)
    # The order of the other arguments matters, so `read_jobs` gets them as they stand.
    parser.set_defaults(command=run, words=[])


def run(options: argparse.Namespace) -> int:
    jobs = read_jobs(["--alg=auto", *options.words])
    if options.mode == "L":
        if options.format != "table":
            raise ValueError(f"--mode=L has no results to write as {options.format}")
        print(*jobs, sep="\n")
        return 0
    if options.threads:
        nbdnn.set_num_threads(options.threads)
    statuses: set[str] = set()

    def results(jobs: Sequence[Job]) -> Iterator[Result]:
        for job in jobs:
            result = _result(job, timed=options.mode == "P")
            statuses.add(result.status)
            yield result

    with nbdnn.use_target(options.target or nbdnn.current_target().name):
        WRITERS[options.format](jobs, results(jobs))
    return int("failed" in statuses or "passed" not in statuses)


def _result(job: Job, timed: bool) -> Result:
    try:
        pd = choose(job)
        trial = primitive_trial(job, pd)
    except nbdnn.UnimplementedError as error:
        return Result("skipped", " ".join(str(error).split()))
    except (WrongAnswerError, ValueError, MemoryError) as error:
        return Result("failed", str(error))
    if not timed:
        return Result("passed", "", trial.implementation)
    run_peak, peak_operations = fma_peak(numpy_type("f64" if "f64" in job.value("dt") else "f32"))
    seconds, peak_seconds = race([trial.run, run_peak])
    operations = job.layer.problem.operations(pd.desc.direction)
    at_peak = peak_seconds * operations / peak_operations
    cost = Cost(operations, seconds, at_peak, trial.first_call_seconds)
    return Result("passed", "", trial.implementation, cost)
