from itertools import chain, groupby, repeat

import pytest

from nbdnn.tools import timing


class Clock:
    """Time that passes only when a runner says so."""

    def __init__(self):
        self.now = 0.0
        self.calls = []

    def runner(self, name, durations):
        def run():
            self.now += next(durations)
            self.calls.append(name)

        return run


@pytest.fixture
def clock(monkeypatch):
    clock = Clock()
    monkeypatch.setattr(timing, "perf_counter", lambda: clock.now)
    return clock


def test_runners_alternate_and_first_calls_do_not_count(clock):
    quick = clock.runner("quick", chain([5.0], repeat(1e-3)))
    slow = clock.runner("slow", repeat(0.5))
    assert timing.race([quick, slow]) == pytest.approx([1e-3, 0.5])
    assert [name for name, _ in groupby(clock.calls)] == ["quick", "slow"] * 3


def test_a_disturbed_turn_is_discarded(clock):
    run = clock.runner("run", chain([1e-3, 1e-3, 0.1], repeat(1e-3)))
    assert timing.race([run], seconds=1) == pytest.approx([1e-3])
    assert 1 <= clock.now < 1.01


@pytest.mark.parametrize(
    ("seconds", "text"),
    [(2.5e-6, "2.50 us"), (123e-6, "123 us"), (999.7e-6, "1.00 ms"), (12.5, "12.50 s")],
)
def test_format_seconds(seconds, text):
    assert timing.format_seconds(seconds) == text
