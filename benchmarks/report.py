"""`report`: measure the tables of docs/performance.md, and write them there."""

from __future__ import annotations

import argparse
import functools
import re
import time
from pathlib import Path

import nbdnn
from benchmarks import chart, peers
from benchmarks.child import run_in_child
from benchmarks.figures import Figure, markdown_table
from benchmarks.sections import SECTIONS
from nbdnn.cli.info import describe_setting
from nbdnn.simd.host import cpu_name

PAGE = Path(__file__).parents[1] / "docs" / "performance.md"
_THREAD_COUNTS = (1, 2)


def configure(parser: argparse.ArgumentParser) -> None:
    choices = f"any of {', '.join(SECTIONS)} (default: all)"
    parser.add_argument("sections", nargs="*", metavar="SECTION", help=choices)
    parser.set_defaults(command=run)


def run(options: argparse.Namespace) -> int:
    names = options.sections or list(SECTIONS)
    for name in names:
        if name not in SECTIONS:
            raise ValueError(f"unknown section {name!r}; expected any of {', '.join(SECTIONS)}")
        _with_table(name, "")  # Find a missing marker before minutes are spent.
    for number, name in enumerate(names, start=1):
        print(f"[{number}/{len(names)}] {name}", flush=True)
        target = SECTIONS[name].target or nbdnn.current_target().name
        if target not in nbdnn.available_targets():
            print(f"  left as it was: this CPU cannot run {target}")
            continue
        start = time.perf_counter()
        table = _measure_table(name, target)
        PAGE.write_text(_with_table(name, table), encoding="utf-8")
        if name == "auto":
            chart.draw(table, PAGE.with_name("speed.svg"))
        print(f"  written after {time.perf_counter() - start:.0f} s", flush=True)
    return 0


def _measure_table(name: str, target: str) -> str:
    figures = {}
    for threads in _THREAD_COUNTS:
        job = functools.partial(_measure_figures, name)
        figures[threads], versions = run_in_child(job, threads, target, SECTIONS[name].short_spins)
    caption = "; ".join([cpu_name(), f"target `{target}`", *versions])
    return f"{markdown_table(figures)}\n\n{caption}. From `python -m benchmarks report {name}`."


def _measure_figures(name: str) -> tuple[list[Figure], list[str]]:
    print(f"  {describe_setting()}", flush=True)
    figures = []
    for figure in SECTIONS[name].measure():
        title = ", ".join(filter(None, (figure.row, figure.column)))
        miss = f", which misses {figure.goal}" if figure.missed else ""
        print(f"    {title}: {figure.text}{miss}", flush=True)
        figures.append(figure)
    return figures, peers.loaded_versions()


def _with_table(name: str, table: str) -> str:
    """The page, with `table` between the markers of section `name`."""
    opening, closing = f"<!-- table:{name} -->", "<!-- /table -->"
    page, found = re.subn(
        f"{opening}.*?{closing}",
        lambda _: f"{opening}\n{table}\n{closing}",
        PAGE.read_text(encoding="utf-8"),
        flags=re.DOTALL,
    )
    if not found:
        raise ValueError(f"{PAGE} lacks the markers {opening} and {closing}")
    return page
