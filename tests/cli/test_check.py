import numpy as np
import pytest

import nbdnn
from nbdnn.cli.check import WrongAnswerError, check_answer, check_outputs
from nbdnn.cli.operands import make_operands, window_keywords
from nbdnn.conv.strings import parse_layer
from nbdnn.post import Eltwise


def solved(text):
    operands = make_operands(parse_layer(text).problem)
    return operands, nbdnn.convolution(*operands[1:], **window_keywords(operands.problem))


@pytest.mark.parametrize(
    "text",
    [
        "g5mb3ic10oc15iw21kw4sw3dw1pw1",
        "ic8oc8ih12oh6kh3sh2",
        "ic2oc7_ih9kh3ph1_iw6kw1sw2",
        "ic2oc3id4kd1pd2",
        "mb0ic2oc3ih4kh1",
    ],
)
def test_right_answers_pass(text):
    check_answer(*solved(text))


@pytest.mark.parametrize(
    ("index", "change", "cause"),
    [
        (np.s_[1, 3, 17, 5], np.nan, r"dst\[1, 3, 17, 5\] is nan"),
        (np.s_[-1, 0, -1, 0], 0.01, r"dst\[1, 0, 31, 0\]"),
        (np.s_[:, 5], 0.01, r"dst\[\d, 5, "),
    ],
    ids=["one unwritten", "one corner", "one channel"],
)
def test_wrong_answers_fail(index, change, cause):
    operands, dst = solved("ic8oc8ih32kh3ph1")
    dst[index] += change
    with pytest.raises(WrongAnswerError, match=cause):
        check_answer(operands, dst)


@pytest.mark.parametrize(
    ("post_op", "dtype", "change"),
    [("exp", "float32", 0.01), ("round", "float32", 1), ("relu", "int8", 1)],
)
def test_small_errors_show_through_post_ops(post_op, dtype, change):
    (problem, src, weights, bias), sums = solved("ic8oc8ih8kh3ph1")
    given = {"src": src, "weights": weights, "bias": bias, "dst": sums}
    dst = np.array(nbdnn.reorder(nbdnn.elementwise(sums, post_op), dtype=dtype))
    check_outputs(problem, given, {"dst": dst}, [Eltwise(post_op)])
    dst[:, 5] += change
    with pytest.raises(WrongAnswerError, match=r"dst\[\d, 5, "):
        check_outputs(problem, given, {"dst": dst}, [Eltwise(post_op)])
