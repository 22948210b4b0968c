import re

import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from nbdnn.conv.problem import Problem
from nbdnn.conv.strings import Layer, format_layer, format_problem, parse_layer
from nbdnn.layouts.window import Axis, output_size

quick = settings(max_examples=200, derandomize=True, deadline=None, database=None)


@pytest.mark.parametrize(
    ("text", "problem"),
    [
        ("ic4ih10oc6kh3", Problem(2, 1, 4, 6, (Axis(10, 8, 3),) * 2)),
        ("mb1_ic8oc8_ih12oh6kh3sh2", Problem(1, 1, 8, 8, (Axis(12, 6, 3, 2),) * 2)),
        ("g5mb3ic10oc15iw21kw4sw3dw1pw1", Problem(3, 5, 10, 15, (Axis(21, 6, 4, 3, 2, 1),))),
        (
            "ic2oc7_ih9kh3ph1_iw6kw1sw2",
            Problem(2, 1, 2, 7, (Axis(9, 9, 3, pad=1), Axis(6, 3, 1, 2))),
        ),
        ("g6ic6oc6id5kd3pd1", Problem(2, 6, 6, 6, (Axis(5, 5, 3, pad=1),) * 3)),
        pytest.param("ic9ic1oc1iw4kw1", Problem(2, 1, 1, 1, (Axis(4, 4),)), id="last value wins"),
        pytest.param(
            "ic1oc1ih5kh3ph1pw0sw1",
            Problem(2, 1, 1, 1, (Axis(5, 5, 3, pad=1),) * 2),
            id="defaults do not make an axis present",
        ),
        pytest.param(
            "ic1oc1iw8ow4kw1sw2",
            Problem(2, 1, 1, 1, (Axis(8, 4, 1, 2),)),
            id="derived padding rounds toward zero",
        ),
        pytest.param(
            "ic1oc1iw2kw3sw2",
            Problem(2, 1, 1, 1, (Axis(2, 1, 3, 2),)),
            id="derived output rounds toward zero",
        ),
    ],
)
def test_expansion(text, problem):
    assert parse_layer(text) == Layer(problem)


@pytest.mark.parametrize(
    ("suffix", "name", "repeats"),
    [
        ('_n"down*3"', "down", 3),
        ("nplain_ic3", "plain_ic3", 1),
        ('n"a*b"', "a*b", 1),
        ("n“a*2”", "a", 2),
    ],
)
def test_name_and_repeats(suffix, name, repeats):
    layer = parse_layer("ic1oc1iw4kw1" + suffix)
    assert (layer.name, layer.label, layer.repeats) == (name, name, repeats)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "missing ic"),
        ("ic3ih8kh3", "missing oc"),
        ("ic3oc4", "missing a spatial axis"),
        ("ic3oc4ih8iw9kh3", "missing kw"),
        ("ic3oc4kh3", "missing ih"),
        ("ic3oc4hi8kh3", "did you mean ih?"),
        ("IC3oc4ih8kh3", "did you mean ic?"),
        ("icoc4ih8kh3", "number after ic"),
        ("ic3oc4ih8kh3ph-1", "ph needs a whole number"),
        ("ic3oc4ih8kh3sh0", "sh must be at least 1"),
        ("ic3,oc4ih8kh3", "got ','"),
        ("ic3oc4kh3ih" + "9" * 30, "ih is too large"),
        ("g2ic3oc4ih8kh3", "multiple of g2"),
        ("ic3oc4id4kd1ih8kh3", "d alone, or d, h and w"),
        ("ic3oc4ih2kh5", "kh5 spans 5 inputs"),
        ("ic3oc4ih9oh2kh3", "oh2 is too small"),
        ("ic3oc4ih9oh6kh3ph0", "oh6 is too small"),
        ('ic3oc4ih8kh3n"x*0"', "repeat count"),
    ],
)
def test_mistakes_name_their_cause(text, cause):
    with pytest.raises(ValueError, match=re.escape(cause)):
        parse_layer(text)


def test_caret_stands_under_the_bad_key():
    with pytest.raises(ValueError, match="unknown key 'kx'") as caught:
        parse_layer("ic3oc4ih8kx3")
    assert str(caught.value).splitlines()[1:] == ["    ic3oc4ih8kx3", "             ^^"]


@st.composite
def axes(draw):
    src, kernel, stride, dilation = (draw(st.integers(1, most)) for most in (30, 4, 3, 3))
    left, right = draw(st.integers(0, 5)), draw(st.integers(0, 5))
    dst = output_size(src, kernel, stride, dilation, left + right)
    assume(dst > 0)
    return Axis(src, dst, kernel, stride, dilation, left)


@quick
@given(
    st.integers(0, 3), st.integers(1, 3), st.lists(axes(), min_size=1, max_size=3), st.booleans()
)
def test_round_trip(mb, groups, drawn, cubic):
    problem = Problem(mb, groups, 2 * groups, groups, tuple(drawn[:1] * 3 if cubic else drawn))
    assert parse_layer(format_problem(problem)).problem == problem


@quick
@given(st.text('gmbicohwdkspn019_"*-é ', max_size=24))
def test_any_text_parses_or_is_refused(text):
    try:
        parse_layer(text)
    except ValueError as error:
        assert str(error).startswith("bad problem string")


@pytest.mark.parametrize(
    ("axis", "text"),
    [
        (Axis(8, 8, 3, pad=1), "ih8kh3ph1"),
        (Axis(0, 0, 1), "ih0kh1"),
        (Axis(8, 4, 3, pad=-1), "ih8kh3ph-1"),
    ],
)
def test_format_is_short_and_takes_any_problem(axis, text):
    assert format_problem(Problem(0, 1, 2, 3, (axis, axis))) == "mb0ic2oc3_" + text


@pytest.mark.parametrize("text", ["mb2ic1oc1_iw4kw1", 'g1mb2ic1oc1_iw4kw1_n"a*3"'])
def test_a_layer_is_written_as_it_was_read(text):
    assert format_layer(parse_layer(text)) == text
