"""The results of `bench`, as a table, CSV or JSON. Each is written as far as the run gets."""

from __future__ import annotations

import csv
import json
import sys
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import nbdnn
from nbdnn.cli.info import describe_setting
from nbdnn.cli.settings import OPTIONS, Job
from nbdnn.cli.table import LayerTable
from nbdnn.conv.strings import format_problem
from nbdnn.simd.host import cpu_name
from nbdnn.tools.timing import format_seconds


class Cost(NamedTuple):
    """What a layer, or a whole network, takes."""

    operations: int
    seconds: float
    seconds_at_peak: float
    first_call_seconds: float


class Result(NamedTuple):
    status: str  # "passed", "skipped" or "failed"
    reason: str = ""
    implementation: str = ""
    cost: Cost | None = None


def write_table(jobs: Sequence[Job], results: Iterable[Result]) -> None:
    shared = [word for word in jobs[0].words if all(word in job.words for job in jobs)]
    print(describe_setting(), *shared)
    own = [[word for word in job.words if word not in shared] for job in jobs]
    layers = [
        replace(job.layer, name=" ".join((*words, job.layer.label)))
        for job, words in zip(jobs, own)
    ]
    table = LayerTable(layers, ("of peak", "first call"))
    table.print_headings()
    pending, counts, costs = iter(results), Counter[str](), []
    for index in range(len(jobs)):
        table.start_layer(index)
        result = next(pending)
        counts[result.status] += 1
        if result.cost:
            costs.append(result.cost)
            _finish_row(table, result.implementation, result.cost)
        else:
            print(f"{result.status.upper()}: {result.reason or result.implementation}", flush=True)
    # A sum means something only for one whole network, run in one way.
    if len(costs) == len(jobs) and not any(own) and sum(layer.repeats for layer in layers) > 1:
        table.start_row("total, with repeats")
        _finish_row(table, "", _total(jobs, costs))
    tally = ", ".join(f"{counts[status]} {status}" for status in ("passed", "skipped", "failed"))
    print(f"{tally}." + " The first call includes compiling and reordering." * bool(costs))


def _total(jobs: Sequence[Job], costs: Sequence[Cost]) -> Cost:
    every = [(job.layer.repeats, cost) for job, cost in zip(jobs, costs)]
    return Cost(
        sum(repeats * cost.operations for repeats, cost in every),
        sum(repeats * cost.seconds for repeats, cost in every),
        sum(repeats * cost.seconds_at_peak for repeats, cost in every),
        sum(cost.first_call_seconds for cost in costs),  # A repeat compiles nothing.
    )


def _finish_row(table: LayerTable, implementation: str, cost: Cost) -> None:
    extra = (f"{cost.seconds_at_peak / cost.seconds:.0%}", format_seconds(cost.first_call_seconds))
    table.finish_row(implementation, cost.seconds, cost.operations, extra)


def write_csv(jobs: Sequence[Job], results: Iterable[Result]) -> None:
    writer = csv.writer(sys.stdout, lineterminator="\n")
    for index, record in enumerate(map(_record, jobs, results)):
        if index == 0:
            writer.writerow(record)
        writer.writerow(record.values())
        sys.stdout.flush()


def write_json(jobs: Sequence[Job], results: Iterable[Result]) -> None:
    records = []
    try:
        for job, result in zip(jobs, results):
            records.append(_record(job, result))
    finally:
        print(json.dumps(records, indent=2))


def _record(job: Job, result: Result) -> dict[str, Any]:
    cost = result.cost
    return {
        "name": job.layer.name,
        "problem": format_problem(job.layer.problem),
        "repeats": job.layer.repeats,
        **{name: job.text(name) for name in OPTIONS if name not in ("mb", "match")},
        "status": result.status,
        "reason": result.reason,
        "implementation": result.implementation,
        "operations": cost and cost.operations,
        "seconds": cost and cost.seconds,
        "gflops": cost and cost.operations / cost.seconds / 1e9,
        "share_of_peak": cost and cost.seconds_at_peak / cost.seconds,
        "first_call_seconds": cost and cost.first_call_seconds,
        "cpu": cpu_name(),
        "target": nbdnn.current_target().name,
        "threads": nbdnn.get_num_threads(),
    }


WRITERS = {"table": write_table, "csv": write_csv, "json": write_json}
