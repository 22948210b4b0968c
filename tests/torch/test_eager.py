"""Calls that skip PyTorch's dispatcher behave as those that do not."""

import pytest
import torch
from torch.nn import functional as F
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils.checkpoint import checkpoint

import nbdnn.torch

close = {"atol": 1e-4, "rtol": 1e-4}


@pytest.fixture
def tensors():
    torch.manual_seed(0)
    shapes = (2, 4, 6, 6), (4, 4, 3, 3), (4,)
    return [torch.randn(shape, requires_grad=True) for shape in shapes]


def test_a_plan_serves_only_its_own_strides_and_settings(tensors):
    src, weight, bias = (each.detach() for each in tensors)
    for arguments in [
        (src, weight, bias),
        (src.mT, weight, bias),
        (src, weight.mT, bias),
        (src, weight, bias[:1].expand(4)),
        (src, weight, None),
        (src, weight, bias, [2, 1]),
        (src, weight, bias, [1, 2]),
    ] * 2:
        weight.data.mul_(1.1)
        torch.testing.assert_close(nbdnn.torch.conv2d(*arguments), F.conv2d(*arguments), **close)
    with pytest.raises(TypeError):
        nbdnn.torch.conv2d(src, weight.double(), bias)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_results_may_be_changed_in_place(tensors, dtype):
    found, expected = (
        torch.autograd.grad(conv(*(each.to(dtype) for each in tensors)).mul_(2).sum(), tensors)
        for conv in (nbdnn.torch.conv2d, F.conv2d)
    )
    torch.testing.assert_close(found, expected, atol=0.3, rtol=0.02)


def test_batched_gradients_and_checkpoints(tensors):
    gradients = torch.randn(3, 2, 4, 4, 4)
    found, expected = (
        (
            torch.autograd.grad(conv(*tensors), tensors, gradients, is_grads_batched=True),
            torch.autograd.grad(
                checkpoint(conv, *tensors, use_reentrant=False), tensors, gradients[0]
            ),
        )
        for conv in (nbdnn.torch.conv2d, F.conv2d)
    )
    torch.testing.assert_close(found, expected, **close)


def test_a_dispatch_mode_still_sees_the_op(tensors):
    seen = []

    class Watcher(TorchDispatchMode):
        def __torch_dispatch__(self, function, types, arguments=(), keywords=None):
            seen.append(function.name())
            return function(*arguments, **keywords or {})

    nbdnn.torch.conv2d(*tensors)
    with Watcher():
        nbdnn.torch.conv2d(*tensors)
    assert "nbdnn::convolution" in seen
