"""`fit`: the prices of the cost model that best explain timings of random problems."""

from __future__ import annotations

import argparse
import functools
import statistics

import numpy as np

import nbdnn
from benchmarks import sweep
from benchmarks.child import run_in_child
from benchmarks.choices import draw_settings, time_implementations
from nbdnn.cli.operands import LAYOUT_TAGS
from nbdnn.conv.costs import PRICES, Cycles

Sample = tuple[str, nbdnn.ConvDesc, dict[str, float]]

# Apart from the report's seed, so that the report judges the model on problems it has not seen.
_SEEDS = {"avx512": 1, "avx2": 2}
_RIVAL_WEIGHT = 2
_SHARPNESS, _STIFFNESS = 25, 4  # The stiffness is where held-out problems fared best.


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--count", type=int, default=1800, help="problems for each target")
    parser.set_defaults(command=run)


def run(options: argparse.Namespace) -> int:
    samples: list[Sample] = []
    for target in _SEEDS.keys() & set(nbdnn.available_targets()):
        samples += run_in_child(
            functools.partial(collect, options.count, _SEEDS[target]), 1, target
        )
    print("For PRICES in nbdnn/conv/costs.py:")
    for name, cycles in fit(samples).items():
        print(f'    "{name}": {cycles:.3g},')
    return 0


def _innermost_request(case: sweep.Case) -> nbdnn.ConvDesc:
    """What the dearest kernel of a case is asked for, after any phases, copies and conversions."""
    problem, tag = case.problem, LAYOUT_TAGS[case.layout]
    oc, *rest = problem.weights_shape
    is_prepared = case.interface == "layer"
    weights = (problem.groups, oc // problem.groups, *rest)
    request = nbdnn.ConvDesc.unchecked(
        case.direction.replace("deconvolution", "backward_data"),
        problem,
        nbdnn.MemoryDesc(problem.src_shape, case.dt, tag),
        nbdnn.MemoryDesc(weights, case.dt, "any" if is_prepared else "abx"),
        nbdnn.MemoryDesc(problem.dst_shape, case.dt, tag),
    )
    if case.direction in ("forward", "backward_weights"):
        request = request.replace(bias=nbdnn.MemoryDesc((problem.oc,), case.dt, "a"))
    pd = next(nbdnn.primitive_descs(request))
    while pd.offer.nested:
        pd = max(pd.offer.nested, key=lambda inner: inner.cycles)
    return pd.desc.replace(weights=pd.weights.with_layout("any")) if is_prepared else pd.desc


def collect(count: int, seed: int) -> list[Sample]:
    """A third of the problems are of the usual kinds, and the others as odd as the sweep's."""
    target, samples = nbdnn.current_target().name, []
    usual = (setting.desc for setting in draw_settings(count // 3, seed))
    odd = map(_innermost_request, sweep.draw_cases(count - count // 3, seed))
    for request in (*usual, *odd):
        # One choice must serve every thread count, so it is judged on one and on two.
        timed = []
        for threads in (1, 2):
            nbdnn.set_num_threads(threads)
            timed.append(time_implementations(request))
        times = {name: statistics.geometric_mean(each[name] for each in timed) for name in timed[0]}
        samples.append((target, request, times))
        print(f"\r{target}: {len(samples)}/{count}", end="", flush=True)
    print()
    return samples


def tabulate(sample: Sample) -> tuple[np.ndarray, np.ndarray]:
    """The counts and the measured cycles of each implementation that was timed."""
    target, request, times = sample
    with nbdnn.use_target(target):
        costs = {pd.name: pd.cycles for pd in nbdnn.primitive_descs(request)}
    # Those that wrap another have no counts of their own.
    times = {name: each for name, each in times.items() if isinstance(costs.get(name), Cycles)}
    rows = [[costs[name].counts.get(price, 0) for price in PRICES] for name in times]
    return np.array(rows, float), np.array(list(times.values()))


def fit(samples: list[Sample]) -> dict[str, float]:
    """Least squares on log times, with extra weight on the gaps between close rivals."""
    from scipy.optimize import least_squares

    tables = [table for table in map(tabulate, samples) if len(table[1])]
    counts, times = (np.concatenate(part) for part in zip(*tables))
    # These timings are warm, so they say nothing about the price of cold weights, which stays.
    warm_counts = counts * [name != "cold_line" for name in PRICES]
    problem = np.repeat(np.arange(len(tables)), [len(each) for _, each in tables])
    closeness = np.concatenate([(each.min() / each) ** 2 for _, each in tables])

    def residuals(log_prices: np.ndarray) -> np.ndarray:
        errors = np.log(warm_counts @ np.exp(log_prices) / times)
        shared = np.bincount(problem, errors * closeness) / np.bincount(problem, closeness)
        gaps = _RIVAL_WEIGHT * (errors - shared[problem]) * closeness**0.5
        # The last term keeps a price that no sample bears on where it was.
        return np.concatenate([errors / 2, gaps, (log_prices - start) / 3])

    start = np.log(list(PRICES.values()))
    fitted = np.exp(least_squares(residuals, start, loss="soft_l1", f_scale=0.2).x)
    return dict(zip(PRICES, _nudged(fitted, counts, times, problem)))


def _nudged(
    prices: np.ndarray, counts: np.ndarray, times: np.ndarray, problem: np.ndarray
) -> np.ndarray:
    """The prices, moved a little to where a soft choice of the cheapest loses the least."""
    from scipy.optimize import minimize

    firsts = np.flatnonzero(np.diff(problem, prepend=-1))
    slowness = np.log(times / np.minimum.reduceat(times, firsts)[problem])
    losses = slowness + 1 / (1 + np.exp((np.log(1.08) - slowness) / 0.02))
    free = np.array([name != "cold_line" for name in PRICES])

    def total_loss(moves: np.ndarray) -> float:
        costs = counts @ (prices * np.exp(moves * free))
        odds = (np.minimum.reduceat(costs, firsts)[problem] / costs) ** _SHARPNESS
        return (
            np.bincount(problem, odds * losses) / np.bincount(problem, odds)
        ).sum() + _STIFFNESS * moves @ moves

    return prices * np.exp(minimize(total_loss, 0 * prices).x * free)
