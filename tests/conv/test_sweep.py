"""Seeded problems in all three directions, through every implementation, between guard pages."""

import math
import random

import pytest

import nbdnn
from tests.support.backward_cases import DataCase, NarrowWeightsCase, WeightsCase
from tests.support.cases import Case, Shape

BATCH, BATCHES = 100, 200
MODES = ("zeros",) * 12 + ("reflect", "replicate", "circular", "symmetric")
TAGS = ("abx", "axb") * 4 + ("aBx16b", "aBx16b", "aBx8b", "aBx4b", "xba", "bxa", "aBx2b4b")
POST_OPS = ((), (), (), (("relu", 0.0),), (("sum", 1.0), ("relu", 0.0)))
MOST_TERMS = 3e6  # The oracle is slow.


def draw_shape(rng):
    def channels():
        return rng.choice((1, 1, 2, 3, 4, 8, 15, 16, 17, 32, 64, rng.randint(1, 140)))

    rank, mode = rng.randint(1, 3), rng.choice(MODES)
    window = rng.choice((1, 2, 3, 3, 3, 5, 7)), *rng.choice([(1, 1)] * 4 + [(2, 1), (3, 2), (1, 2)])
    axes = []
    for _ in range(rank):
        kernel, stride, dilation = (
            window if rng.random() < 0.85 else (rng.randint(1, 4) for _ in window)
        )
        size, span = rng.randint(1, (300, 40, 14)[rank - 1]), (kernel - 1) * dilation + 1
        left = rng.choice((0, span // 2, span // 2, rng.randint(0, span + 1)))
        right = rng.choice((left, left, rng.randint(1 - stride, span)))
        axes.append((size, kernel, (left, max(right, span - size - left)), stride, dilation))
    groups, ic, oc = rng.choice(
        [(1, channels(), channels())] * 3
        + [(channels(), 1, rng.choice((1, 1, 2))), (rng.randint(2, 4), channels(), channels())]
    )
    return Shape(ic, oc, *zip(*axes), groups, rng.choice((1, 1, 2, 3)), mode)


def check_one(seed):
    rng = random.Random(seed)
    shape = draw_shape(rng)
    while (
        math.prod((shape.mb, shape.groups, shape.ic, shape.oc, *shape.size, *shape.kernel))
        > MOST_TERMS
    ):
        shape = draw_shape(rng)
    first = rng.choice(TAGS)
    options = {
        "layouts": (first, rng.choice((first, first, rng.choice(TAGS)))),
        "dtype": rng.choice(("float32",) * 5 + ("float64",)),
        "weights": rng.choice(("any", "abx", "axb")),
        "bias": rng.random() < 0.7,
    }
    kind = rng.choice((Case, Case, DataCase, WeightsCase) * 3 + (NarrowWeightsCase,))
    if kind is Case:
        options |= {"post_ops": rng.choice(POST_OPS), "flip": rng.random() < 0.2}
    targets = nbdnn.available_targets()
    nbdnn.set_num_threads(rng.choice((1, 2, 2, 3)))
    with nbdnn.use_target(rng.choice([targets[0]] * 8 + list(targets))):
        try:
            kind(shape, **options).check(rng.choice(("start", "end")))
        except Exception as error:
            error.add_note(f"seed {seed}: {kind.__name__}({shape}, **{options})")
            raise


@pytest.mark.slow
@pytest.mark.parametrize("batch", range(BATCHES))
def test_twenty_thousand_problems(batch):
    for seed in range(batch * BATCH, (batch + 1) * BATCH):
        check_one(seed)
