"""The arguments of the gradients and of deconvolution, and the errors for the usual slips."""

import pickle
from functools import partial

import numpy as np
import pytest

import nbdnn

SRC, WEIGHTS, DST = np.ones((2, 4, 7, 7)), np.ones((6, 4, 3, 3)), np.ones((2, 6, 5, 5))
FOR_WEIGHTS = {
    "convolution": (nbdnn.convolution_backward_weights, SRC, DST, WEIGHTS.shape),
    "deconvolution": (nbdnn.deconvolution_backward_weights, DST, SRC, WEIGHTS.shape),
}


@pytest.fixture(params=[lambda f, *a, **k: f(*a, **k), nbdnn.explain], ids=["run", "explain"])
def attempt(request):
    return request.param


@pytest.mark.parametrize(
    "call",
    [
        (nbdnn.convolution_backward_data, DST, WEIGHTS, SRC),
        (nbdnn.deconvolution_backward_data, SRC, WEIGHTS, DST),
        (nbdnn.convolution_backward_weights, SRC, DST, WEIGHTS),
        (nbdnn.deconvolution_backward_weights, DST, SRC, WEIGHTS),
    ],
)
def test_an_array_in_place_of_its_shape(attempt, call):
    with pytest.raises(TypeError, match=r"_shape is an array of shape .* (src|weights)\.shape$"):
        attempt(*call)


@pytest.mark.parametrize(
    "function",
    [nbdnn.Deconvolution, nbdnn.Deconvolution(WEIGHTS), partial(nbdnn.deconvolution), np.convolve],
)
def test_explain_names_what_it_cannot_explain(function):
    with pytest.raises(TypeError, match="the function is"):
        nbdnn.explain(function, DST, WEIGHTS)


@pytest.mark.parametrize("kind", FOR_WEIGHTS)
def test_a_bad_pair_for_out(attempt, kind):
    call = FOR_WEIGHTS[kind]
    weights, bias = np.zeros(WEIGHTS.shape), np.zeros(call[2].shape[1])
    for out, error, message in [
        (weights, TypeError, "expected a pair"),
        ((weights,), TypeError, "of length 1"),
        ((weights, None), TypeError, r"out\[1\] is a"),
        ((weights, bias[1:]), ValueError, r"out\[1\] has shape"),
        ((weights, bias.astype("f4")), TypeError, "dtype='float32'"),
        ((weights, np.ma.array(bias)), TypeError, "masked"),
        ((weights, weights.reshape(-1)[: bias.size]), ValueError, "overlap"),
    ]:
        with pytest.raises(error, match=message):
            attempt(*call, out=out)
    assert not weights.any()


@pytest.mark.parametrize("kind", FOR_WEIGHTS)
def test_out_may_be_two_parts_of_one_buffer(kind):
    function, *arguments = FOR_WEIGHTS[kind]
    flat = np.empty(WEIGHTS.size + arguments[1].shape[1], ">f8")
    out = flat[: WEIGHTS.size].reshape(WEIGHTS.shape), flat[WEIGHTS.size :]
    assert function(*arguments, out=out)[0] is out[0]
    assert all(map(np.array_equal, out, function(*arguments)))


def test_the_integer_range_is_judged_group_by_group():
    large, weights = np.full((1, 4, 3), 2**61), np.ones((4, 2, 1), int)
    assert (nbdnn.deconvolution(large, weights, groups=2) == 2**62).all()
    with pytest.raises(ValueError, match=r"^diff_dst has values up to"):
        nbdnn.convolution_backward_data(large, weights, (1, 2, 3))


def test_groups_divide_the_input_channels_of_a_deconvolution():
    with pytest.raises(ValueError, match="6 input channels"):
        nbdnn.deconvolution(DST, WEIGHTS, groups=4)


def test_a_pickled_deconvolution_keeps_its_keywords():
    keywords = {"stride": 2, "output_padding": 1, "post_ops": ["relu"]}
    layer = pickle.loads(pickle.dumps(nbdnn.Deconvolution(WEIGHTS, np.ones(4), **keywords)))
    expected = nbdnn.deconvolution(DST, WEIGHTS, np.ones(4), **keywords)
    for _ in range(2):  # The second call takes the shortcut.
        assert np.allclose(layer(DST), expected)
