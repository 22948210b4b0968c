import numpy as np
import pytest

import nbdnn
from nbdnn.tools import timing
from tests.support.oracle import random


@pytest.fixture
def explanation():
    return nbdnn.explain(random(1, 16, 12, 12), random(32, 16, 3, 3), padding=1)


@pytest.fixture
def fake_times(monkeypatch):
    """Runs each runner once, and says that the last was the quickest."""

    def race(runners, seconds=0):
        for run in runners:
            run()
        return [1e-3 * place for place in range(len(runners), 0, -1)]

    monkeypatch.setattr(timing, "race", race)


@pytest.fixture
def register_relu():
    """Registers "mine", a Python function that gives dst to `finish` after a ReLU."""

    def register(finish=lambda dst: None, name="mine"):
        def run(src, dst):
            np.maximum(src, 0, out=np.asarray(dst))
            finish(np.asarray(dst))

        nbdnn.register("eltwise_forward", name)(lambda desc, _: nbdnn.Offer(desc, 0, run=run))
        names.add(name)
        return nbdnn.explain(nbdnn.elementwise, random(50, 40), "relu")

    names = set()
    yield register
    for name in names:
        nbdnn.unregister("eltwise_forward", name)
