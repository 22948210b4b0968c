import pickle

import numba
import numpy as np
import pytest

import nbdnn
from nbdnn import MemoryDesc, tools
from tests.support.oracle import random
from tests.support.process import run_python


def test_every_kind_of_subject_has_the_same_plan(explanation):
    pd = explanation.search.best
    layer = nbdnn.Convolution(random(32, 16, 3, 3), padding=1)
    assert tools.plan(layer.explain(random(1, 16, 12, 12))).kernels
    for subject in (explanation.search.request, pd, pd.create()):
        assert repr(tools.plan(subject)) == repr(tools.plan(explanation))


@pytest.mark.parametrize("name", ["direct_oc16", "winograd_f2", "width", "reference"])
def test_a_plan_lists_every_kernel_that_runs(explanation, name):
    pd = next(each for each in explanation.search.accepted if each.name == name)
    plan = tools.plan(pd)
    assert {kernel.spec for kernel in plan.kernels} == set(pd.create().program.kernels)
    assert sum(kernel.depth == 0 for kernel in plan.kernels) == len(plan.steps)
    for shown in (repr(plan), plan._repr_html_()):
        assert "oc=32" in shown or "channels=32" in shown
        assert all(kernel.name in shown for kernel in plan.kernels)
    outline = tools.plan(pd, sizes=False)
    assert "ic=16" not in repr(outline) + outline._repr_html_()


def test_plans_of_other_kinds():
    x, w = random(1, 8, 9, 9), random(8, 8, 3, 3)
    for arguments in (
        (nbdnn.deconvolution, x, w),
        (nbdnn.convolution_backward_weights, x, x, (8, 8, 1, 1)),
        (nbdnn.elementwise, x, "tanh"),
    ):
        explanation = nbdnn.explain(*arguments)
        assert explanation.implementation in repr(tools.plan(explanation))
        assert "@njit" in tools.source(explanation)
    assert tools.assembly(nbdnn.explain(x[:0], w)) == ""


def test_listings_reach_nested_kernels_and_helpers(target):
    explanation = nbdnn.explain(random(1, 16, 9, 9), random(64, 16, 1, 1))
    pd = next(each for each in explanation.search.accepted if each.name == "direct_oc16")
    assert "def multiply_rows(" in tools.source(pd, "direct")
    assert "tile.outer_add(" in tools.source(pd)
    (acc,) = {k.spec.acc for k in tools.plan(pd).kernels if k.name == "product"}
    assert f"<{acc.lanes} x float>" in tools.llvm_ir(pd, "product")
    titles = [*tools.assembly(pd, "direct").parts, *tools.assembly(pd, "product").parts]
    assert [title.split()[-1] for title in titles] == ["portable", target.name]


def test_a_listing_shows_as_its_text(explanation):
    listing = tools.llvm_ir(explanation, "product")
    assert repr(listing) == str(listing) and "\n" in listing
    assert "x float&gt;" in listing._repr_html_() and "x float>" not in listing._repr_html_()


def test_numba_functions():
    @numba.njit
    def halve(x):
        return x / 2

    assert "return x / 2" in tools.source(halve)
    with pytest.raises(ValueError, match="not compiled yet"):
        tools.assembly(halve)
    halve(1.0)
    assert "double" in tools.llvm_ir(halve)
    with pytest.raises(ValueError, match="kernel is 'product'"):
        tools.assembly(halve, "product")
    with pytest.raises(ValueError, match="source Python has not kept"):
        tools.source(numba.njit(eval("lambda: 0")))


@pytest.mark.parametrize("tool", [tools.plan, tools.source, tools.llvm_ir, tools.assembly])
def test_subjects_without_kernels(tool, register_relu, explanation):
    with pytest.raises(ValueError, match=r"'mine' on .* offers a Python function"):
        tool(register_relu())
    with pytest.raises(TypeError, match=r"subject is a Convolution; .*layer.explain\(src\)"):
        tool(nbdnn.Convolution(random(1, 1, 3)))
    copy = pickle.loads(pickle.dumps(explanation))
    assert copy == explanation
    with pytest.raises(ValueError, match="copy of an Explanation"):
        tool(copy)


def test_an_unknown_kernel_is_answered_with_the_known(explanation):
    with pytest.raises(ValueError, match=r"kernel is 'gemm'; expected one of .*'product'"):
        tools.source(explanation, "gemm")


def test_tables_escape_their_text(register_relu):
    explanation = register_relu(name="<b>&")
    for table in (explanation, tools.race(explanation, seconds=0)):
        assert "&lt;b&gt;&amp;" in table._repr_html_() and "<b>" not in table._repr_html_()


def test_layout_tables():
    desc = MemoryDesc((2, 20, 3, 5), "f32", "nChw8c")
    assert desc._repr_html_().count("<tr>") == 5
    for fact in ("aBcd8b", ">24<", "1 per 1, 120 per 8", "2,880 bytes"):
        assert fact in desc._repr_html_()
    assert "stride" not in MemoryDesc((2, 3), "f32")._repr_html_()
    tensor = nbdnn.reorder(np.arange(6).reshape(2, 3), "ba")
    assert "buffer [0 3 1 4 2 5]" in tensor._repr_html_()


def test_only_listings_need_numba():
    run_python("""
        import sys
        assert not {"nbdnn.tools", "nbdnn.layouts.display"} & sys.modules.keys()
        assert repr(nbdnn.tools.plan(nbdnn.explain(random(4, 9, 9), random(4, 4, 3, 3))))
        assert not {"numba", "matplotlib"} & sys.modules.keys()
    """)
