"""The functions and their custom ops, against PyTorch's own."""

import pytest
import torch
from torch.autograd import gradcheck, gradgradcheck
from torch.nn import functional

import nbdnn.torch
from nbdnn.torch import convolution_ops, pooling_ops
from nbdnn.torch.window import make_window

CASES = {
    "conv1d": ((2, 4, 9), (6, 2, 3), {"stride": 2, "padding": 1, "groups": 2}),
    "conv2d": ((2, 3, 5, 6), (4, 3, 2, 3), {"padding": "same", "dilation": (1, 2)}),
    "conv3d": ((2, 3, 4, 5), (3, 2, 2, 2, 3), {"padding": "valid"}),
    "conv_transpose1d": ((3, 5), (3, 2, 4), {"stride": 3, "padding": 1, "output_padding": 2}),
    "conv_transpose2d": ((1, 4, 3, 4), (4, 3, 3, 2), {"stride": (2, 1), "groups": 2}),
    "conv_transpose3d": ((2, 2, 2, 3, 2), (2, 2, 2, 2, 2), {"stride": 2, "dilation": 2}),
}
pytestmark = pytest.mark.filterwarnings("ignore:Using padding='same'")


def operands(name, dtype=torch.float64):
    src, weights, keywords = CASES[name]
    channels = weights[1] * keywords.get("groups", 1) if "transpose" in name else weights[0]
    torch.manual_seed(0)
    return [torch.randn(s, dtype=dtype, requires_grad=True) for s in (src, weights, (channels,))]


@pytest.mark.parametrize("name", CASES)
def test_values_and_two_orders_of_gradients(name):
    tensors, keywords = operands(name), CASES[name][2]

    def function(*given):
        return getattr(nbdnn.torch, name)(*given, **keywords)

    expected = getattr(functional, name)(*tensors, **keywords)
    torch.testing.assert_close(function(*tensors), expected)
    assert function(*tensors).is_contiguous()
    assert gradcheck(function, tensors, fast_mode=True)
    assert gradgradcheck(function, tensors, fast_mode=True)


@pytest.mark.parametrize("output_padding", [None, 1])
@pytest.mark.parametrize("channels_last", [False, True])
def test_convolution_ops_pass_opcheck(output_padding, channels_last):
    src, weights, bias = (
        torch.randn(s, requires_grad=True) for s in ((2, 4, 6, 5), (4, 4, 3, 3), (4,))
    )
    window = make_window((3, 3), 2, 1, 1, 1, output_padding)
    diff_dst = torch.randn(window.result_shape(src.shape, weights.shape), requires_grad=True)
    for op, arguments in (
        (convolution_ops.forward, (src, weights, bias, channels_last)),
        (convolution_ops.backward_data, (diff_dst, weights, src.shape, channels_last)),
        (convolution_ops.backward_weights, (src, diff_dst, weights.shape)),
    ):
        assert set(torch.library.opcheck(op, (*arguments, *window)).values()) == {"SUCCESS"}


@pytest.mark.parametrize("algorithm", ["max", "avg_exclude_padding"])
def test_pooling_ops_pass_every_check(algorithm):
    src = torch.randn(2, 3, 6, 7, dtype=torch.float64, requires_grad=True)
    pool = pooling_ops.Pool(algorithm, [3, 3], [2, 2], [1, 1], [1, 1], True)
    assert set(torch.library.opcheck(pooling_ops.forward, (src, *pool)).values()) == {"SUCCESS"}
    assert gradgradcheck(lambda x: pooling_ops.forward(x, *pool), [src], fast_mode=True)


@pytest.mark.parametrize("src", [(2, 5, 6, 7), (1, 1, 6, 7), (2, 5, 1, 1), (0, 5, 3, 3)])
@pytest.mark.parametrize("kernel", [1, 3])
def test_results_have_pytorchs_memory_format(src, kernel):
    x, w = torch.randn(src), torch.randn(4, src[1], kernel, kernel)
    last = {"memory_format": torch.channels_last}
    for pair in ((x, w), (x.to(**last), w), (x, w.to(**last)), (x.mT, w), (x.to(**last).mT, w)):
        result, expected = (each.conv2d(*pair, padding=1) for each in (nbdnn.torch, functional))
        torch.testing.assert_close(result, expected, atol=1e-4, rtol=1e-4)
        assert result.is_contiguous() == expected.is_contiguous()


def test_autocast():
    tensors, results = operands("conv2d", torch.float32), []
    for library in (nbdnn.torch, functional):
        with torch.autocast("cpu"):
            result = library.conv2d(*tensors)
        results.append((result, *torch.autograd.grad(result.float().sum(), tensors)))
    torch.testing.assert_close(*results, atol=0.05, rtol=0.02)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"input": torch.ones(5, 5)}, "expected 3 or 4 axes"),
        ({"input": torch.ones(1, 2, 5, 5).numpy()}, "expected a torch.Tensor"),
        ({"input": torch.ones(1, 3, 5, 5)}, "has 3 channels"),
        ({"input": torch.ones(1, 2, 2, 5)}, "leaves nothing"),
        ({"bias": torch.ones(4).double()}, "have types"),
        ({"stride": 0}, "stride is 0"),
        ({"stride": 2, "padding": "same"}, "'same' with stride 1"),
    ],
)
def test_errors_name_the_fault(change, message):
    arguments = {"input": torch.ones(1, 2, 5, 5), "weight": torch.ones(4, 2, 3, 3)}
    with pytest.raises((ValueError, TypeError), match=message):
        nbdnn.torch.conv2d(**arguments | change)
