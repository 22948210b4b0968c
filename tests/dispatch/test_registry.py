"""The search through implementations, and users' own."""

import numpy as np
import pytest

import nbdnn
from nbdnn import Offer, Skip
from nbdnn.dispatch.registry import nested_search
from nbdnn.runtime.program import current_engine
from tests.support.cases import Case, Shape
from tests.support.oracle import assert_convolves

KIND = "convolution_forward"
SHAPE = Shape(16, 16, (8, 8), (3, 3), 1)
X, W, B = SHAPE.operands()


@pytest.fixture
def register():
    """Registers an implementation named "mine" for one test."""
    yield nbdnn.register(KIND, "mine")
    nbdnn.unregister(KIND, "mine")


def names(desc, **keywords):
    return [pd.name for pd in nbdnn.primitive_descs(desc, **keywords)]


def sevens(desc, engine, cycles=0):
    return Offer(desc.resolve(), cycles, run=lambda dst, **inputs: np.asarray(dst).fill(7))


def test_offers_come_cheapest_first_with_layouts_resolved():
    found = list(nbdnn.primitive_descs(Case(SHAPE, ("any", "any")).desc))
    assert [pd.cycles for pd in found] == sorted(pd.cycles for pd in found)
    assert len(found) > 1 and found[-1].name == "reference"
    for pd in found:
        dst = nbdnn.Tensor(pd.dst)
        pd.create()(
            src=nbdnn.reorder(X, pd.src), weights=nbdnn.reorder(W, pd.weights), bias=B, dst=dst
        )
        assert_convolves(dst, X, W, B, padding=1)


def test_exclude():
    best, *others = names(Case(SHAPE).desc)
    assert names(Case(SHAPE).desc, exclude=[best]) == others


def test_a_request_that_nobody_takes_lists_the_reasons():
    desc = Case(SHAPE).desc
    with pytest.raises(nbdnn.UnimplementedError, match=r"reference: takes no post-ops"):
        nbdnn.primitive_descs(
            desc.replace(direction="backward_weights", attributes=nbdnn.Attributes(["relu"]))
        )


def test_a_users_implementation_reaches_calls_and_layers_already_in_use():
    layer = nbdnn.Convolution(W)
    calls = (lambda: layer(X)), (lambda: nbdnn.convolution(X, W))
    before = [call() for call in calls]
    nbdnn.register(KIND, "mine")(sevens)
    try:
        assert all((call() == 7).all() for call in calls)
    finally:
        nbdnn.unregister(KIND, "mine")
    assert all(np.array_equal(call(), result) for call, result in zip(calls, before))


def test_registering_again_replaces_and_cost_decides(register):
    register(sevens)
    register(lambda desc, engine: sevens(desc, engine, 1e30))
    found = names(Case(SHAPE).desc)
    assert found.count("mine") == 1 and found[-2:] == ["mine", "reference"]


def test_explain_shows_the_choice_and_each_skip(register, target):
    @register
    def never(desc, engine):
        raise Skip("needs a full moon")

    for told in nbdnn.explain(X, W, padding=1), nbdnn.Convolution(W, padding=1).explain(X):
        assert told.target == target.name
        assert told.implementation == min(told.accepted, key=told.accepted.get)
        assert told.skipped["mine"] == "needs a full moon" and all(told.skipped.values())
        assert f"* {told.implementation}" in repr(told) and "full moon" in repr(told)


@pytest.mark.parametrize(
    "answer",
    [
        lambda desc: None,
        lambda desc: Offer(desc, 0, run=print),
        lambda desc: Offer(desc.resolve().replace(src=desc.src.with_layout("abx")), 0, run=print),
        lambda desc: Offer(desc.resolve, 0, run=print),
        lambda desc: Offer(desc.resolve().replace(bias=None), 0, run=print),
        lambda desc: Offer(desc.resolve(), None, run=print),
        lambda desc: Offer(desc.resolve(), float("nan"), run=print),
        lambda desc: Offer(desc.resolve(), 0, run=X),
    ],
    ids=["none", "any", "new layout", "no desc", "no bias", "no cost", "NaN cost", "no function"],
)
def test_faulty_offers_are_named(register, answer):
    register(lambda desc, engine: answer(desc))
    with pytest.raises((TypeError, ValueError), match="implementation 'mine'"):
        names(Case(SHAPE).desc)


def test_a_nested_search_lends_its_layouts_and_schedule(register):
    @register
    def wrapper(desc, engine):
        inner = nested_search(desc, engine, exclude=("mine",))
        return Offer(inner.desc, 0, schedule=lambda: inner.schedule, nested=(inner,))

    case = Case(SHAPE)
    outer, inner, *_ = nbdnn.primitive_descs(case.desc)
    assert outer.full_name == f"mine({inner.full_name})"
    assert (outer.weights, outer.scratch_bytes) == (inner.weights, inner.scratch_bytes)
    case.check()


def test_a_nested_search_that_finds_nothing_skips():
    desc = Case(SHAPE).desc
    with pytest.raises(Skip, match="no nested"):
        nested_search(desc, current_engine(), exclude=tuple(names(desc)))


def test_unknown_kinds_and_names():
    with pytest.raises(ValueError, match="kind is 'fft'"):
        nbdnn.register("fft", "mine")
    with pytest.raises(ValueError, match="name is 'mine'"):
        nbdnn.unregister(KIND, "mine")
    with pytest.raises(TypeError, match="name is <function"):
        nbdnn.register(KIND, sevens)
    with pytest.raises(TypeError, match="implementation 'mine' is None"):
        nbdnn.register(KIND, "mine")(None)
