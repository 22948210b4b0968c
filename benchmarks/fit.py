"""`fit`: the prices of the cost model that best explain timings of random problems."""

from __future__ import annotations

import argparse
import functools
import statistics

import numpy as np

import nbdnn
from benchmarks.child import run_in_child
from benchmarks.choices import Setting, draw_settings, time_implementations
from nbdnn.conv.costs import PRICES

Sample = tuple[str, Setting, dict[str, float]]

# Apart from the report's seed, so that the report judges the model on problems it has not seen.
_SEEDS = {"avx512": 1, "avx2": 2}
_RIVAL_WEIGHT = 2
_SHARPNESS, _STIFFNESS = 25, 4  # The stiffness is where held-out problems fared best.


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--count", type=int, default=400, help="problems for each target")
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


def collect(count: int, seed: int) -> list[Sample]:
    target, samples = nbdnn.current_target().name, []
    for setting in draw_settings(count, seed):
        # One choice must serve every thread count, so it is judged on one and on two.
        timed = []
        for threads in (1, 2):
            nbdnn.set_num_threads(threads)
            timed.append(time_implementations(setting))
        times = {name: statistics.geometric_mean(each[name] for each in timed) for name in timed[0]}
        samples.append((target, setting, times))
        print(f"\r{target}: {len(samples)}/{count}", end="", flush=True)
    print()
    return samples


def tabulate(sample: Sample) -> tuple[np.ndarray, np.ndarray]:
    """The counts and the measured cycles of each implementation that was timed."""
    target, setting, times = sample
    with nbdnn.use_target(target):
        counts = {
            pd.name: getattr(pd.cycles, "counts", {}) for pd in nbdnn.primitive_descs(setting.desc)
        }
    rows = [[counts[name].get(price, 0) for price in PRICES] for name in times]
    return np.array(rows, float), np.array(list(times.values()))


def fit(samples: list[Sample]) -> dict[str, float]:
    """Least squares on log times, with extra weight on the gaps between close rivals."""
    from scipy.optimize import least_squares

    tables = [tabulate(sample) for sample in samples]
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
