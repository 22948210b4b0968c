from dataclasses import replace

import ml_dtypes
import numpy as np
import pytest

import nbdnn
from nbdnn import tools
from nbdnn.dispatch.primitive import PrimitiveDesc
from tests.support.oracle import random

pytestmark = pytest.mark.usefixtures("fake_times")

X, W = random(2, 8, 9, 9), random(8, 8, 3, 3)
X8, W8 = (abs(X) * 40).astype(np.uint8), (W * 30).astype(np.int8)
QUANTISED = {"scales": {"src": 0.1, "weights": np.ones(8), "dst": 2}, "zero_points": {"src": 3}}
CALLS = {
    "f64": lambda: nbdnn.explain(X.astype(float), W),
    "bf16": lambda: nbdnn.explain(X.astype(ml_dtypes.bfloat16), W.astype(ml_dtypes.bfloat16)),
    "fpmath": lambda: nbdnn.explain(X, W, fpmath="bf16", algorithm="direct"),
    "exact": lambda: nbdnn.explain(X8, W8),
    "quantised": lambda: nbdnn.explain(X8, W8, dtype="u8", **QUANTISED),
    "sum": lambda: nbdnn.explain(X, W, padding=1, post_ops=[nbdnn.post.Sum()], out=X.copy()),
    "blocked": lambda: nbdnn.explain(nbdnn.reorder(X, "nChw16c"), W, algorithm="winograd"),
    "broadcast": lambda: nbdnn.explain(np.broadcast_to(X[:1, :, ::-1], (3, 8, 9, 9)), W),
    "layer": lambda: nbdnn.Convolution(W[:, :1], W[:, 0, 0, 0], groups=8).explain(X),
    "reflected": lambda: nbdnn.explain(X, W, padding=1, padding_mode="reflect"),
    "empty": lambda: nbdnn.explain(X[:0], W),
    "deconvolution": lambda: nbdnn.explain(nbdnn.deconvolution, X, W, stride=2),
    "gradient": lambda: nbdnn.explain(nbdnn.convolution_backward_weights, X, X, W.shape, padding=1),
    "with NaN": lambda: nbdnn.explain(nbdnn.elementwise, X, "log"),
    "bytes": lambda: nbdnn.explain(nbdnn.elementwise, X8, "sqrt"),
}


@pytest.mark.parametrize("call", CALLS)
def test_every_implementation_enters_and_is_right(call):
    explanation = CALLS[call]()
    race = tools.race(explanation)
    assert {entrant.name for entrant in race.entrants} == set(explanation.accepted)
    assert not [entrant for entrant in race.entrants if entrant.is_wrong]
    assert f"{explanation.implementation} *" in repr(race)


def test_chosen_names_and_peers(explanation):
    calls = []
    race = tools.race(
        explanation,
        only=["winograd_f[24]", "direct_oc8"],
        peers={"theirs": lambda: calls.append(1)},
    )
    assert {e.name for e in race.entrants} == {"winograd_f2", "winograd_f4", "direct_oc8", "theirs"}
    assert [e.seconds for e in race.entrants] == pytest.approx([1e-3, 2e-3, 3e-3, 4e-3])
    assert calls and race["theirs"].error is None and 0 < race["winograd_f4"].error < 1e-5
    assert race.operations == 2 * 12 * 12 * 16 * 32 * 9
    assert race.least_bytes == 4 * (12 * 12 * 48 + 16 * 32 * 9)


def test_a_kind_with_one_implementation_says_that_nothing_checked_it():
    desc = nbdnn.PoolDesc("forward", "max", nbdnn.MemoryDesc(X.shape, "f32", "nhwc"), kernel=3)
    assert "sets the answer" in repr(tools.race(desc))
    assert "@njit" in tools.source(desc)


def test_register_tiles(explanation, target):
    request = explanation.search.request
    usual = repr(tools.plan(request))
    race = tools.race(request, only=["direct_oc4", "winograd_f2"], register_tiles=[(3, 2), (2, 1)])
    assert len(race.entrants) == 6 and not any(entrant.is_wrong for entrant in race.entrants)
    for size in ("3x2", "2x1"):
        assert f"product(acc={size}x" in repr(tools.plan(race[f"winograd_f2 {size}"].pd))
    assert repr(tools.plan(request)) == usual


@pytest.mark.parametrize("change", [0.1, np.nan])
def test_a_wrong_answer_is_shown_last_and_not_timed(register_relu, change):
    assert not tools.race(register_relu())["mine"].is_wrong
    race = tools.race(register_relu(lambda dst: np.put(dst, 77, dst.flat[77] + change)))
    assert race.entrants[-1] == race["mine"] and race["mine"].seconds is None
    assert "WRONG" in repr(race) and not race["vector"].is_wrong


def test_an_answer_left_by_another_entrant_does_not_count():
    nbdnn.register("eltwise_forward", "idle")(lambda d, _: nbdnn.Offer(d, 1e9, lambda **_: None))
    try:
        assert tools.race(nbdnn.explain(nbdnn.elementwise, X, "relu"))["idle"].is_wrong
    finally:
        nbdnn.unregister("eltwise_forward", "idle")


def test_inputs_are_used_and_never_changed(register_relu):
    seen, src, dst = [], np.full((50, 40), 3, np.float32), np.ones((50, 40), np.float32)
    tools.race(register_relu(lambda out: seen.append(out.max())), inputs={"src": src, "dst": dst})
    assert set(seen) == {3} and (src == 3).all() and (dst == 1).all()


@pytest.mark.parametrize(
    ("keywords", "error", "message"),
    [
        ({"only": "depthwise"}, ValueError, "but depthwise needs several groups"),
        ({"only": "drect"}, ValueError, "only has 'drect'; expected any of"),
        ({"only": []}, ValueError, "only is empty"),
        ({"only": [4]}, TypeError, "only has 4"),
        ({"register_tiles": (6, 4)}, TypeError, "an entry of register_tiles is 6"),
        ({"register_tiles": [(0, 4)]}, ValueError, "positive pairs"),
        ({"register_tiles": [(8, 6)]}, ValueError, "which none of"),
        ({"peers": {"x": 1}}, TypeError, r"peers\['x'\] is a int"),
        ({"peers": {"reference": print}}, ValueError, "peers has the key"),
        ({"inputs": [X]}, TypeError, "inputs is a list"),
        ({"inputs": {"x": X}}, ValueError, "inputs has the key 'x'"),
        ({"inputs": {"src": X}}, ValueError, r"inputs\['src'\] has shape"),
        ({"seconds": float("inf")}, ValueError, "seconds is inf"),
    ],
)
def test_bad_arguments(explanation, keywords, error, message):
    with pytest.raises(error, match=message):
        tools.race(explanation, **keywords)


def test_another_device_is_refused(explanation):
    pd = explanation.search.best
    engine = pd.engine._replace(target=replace(pd.engine.target, name="cuda"))
    with pytest.raises(ValueError, match="subject runs on cuda"):
        tools.race(PrimitiveDesc("theirs", nbdnn.Offer(pd.desc, 1, run=print), engine))
