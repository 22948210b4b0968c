"""A small set of combinations in which every two options meet."""

from itertools import combinations, product

import pytest


def all_pairs(**options):
    """Dictionaries of one value for each keyword. Put the two longest lists first."""
    names = list(options)
    choices = [[(name, value) for value in options[name]] for name in names]
    missing = dict.fromkeys(pair for two in combinations(choices, 2) for pair in product(*two))
    rows = []
    while missing:
        row = dict(next(iter(missing)))
        for name, values in zip(names, choices):
            turn = len(rows) % len(values)

            def gain(choice, row=row):
                return sum(
                    (old, choice) in missing or (choice, old) in missing for old in row.items()
                )

            row.setdefault(name, max(values[turn:] + values[:turn], key=gain)[1])
        for pair in combinations([(name, row[name]) for name in names], 2):
            missing.pop(pair, None)
        rows.append(row)
    return rows


def some_emulated(rows, every):
    """Parameters, of which every so many are also for the emulated CPUs."""
    return [
        pytest.param(row, marks=[pytest.mark.emulated] * (i % every == 0))
        for i, row in enumerate(rows)
    ]
