"""Calls that skip PyTorch's dispatcher behave as those that do not."""

import numpy as np
import pytest
import torch
from torch.nn import functional as F
from torch.testing._internal.two_tensor import TwoTensor
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils.checkpoint import checkpoint

import nbdnn.torch
from nbdnn.dispatch.cache import forget_all
from nbdnn.torch.tensors import as_array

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


@pytest.mark.parametrize("order", [1, -1])
def test_a_negative_view_and_a_plain_one_with_its_strides(tensors, order):
    forget_all()
    pairs = [torch.randn(each.shape, dtype=torch.cfloat) for each in tensors]
    plain = [each.imag for each in pairs]
    calls = [plain] + [[*plain[:i], pairs[i].conj().imag, *plain[i + 1 :]] for i in range(3)]
    for arguments in calls[::order]:
        torch.testing.assert_close(nbdnn.torch.conv2d(*arguments), F.conv2d(*arguments), **close)
    gradient = torch.randn(2, 4, 4, 4, dtype=torch.cfloat)
    for each in [gradient.imag, gradient.conj().imag][::order]:
        found, expected = (
            torch.autograd.grad(conv(*tensors), tensors, each)
            for conv in (nbdnn.torch.conv2d, F.conv2d)
        )
        torch.testing.assert_close(found, expected, **close)


@pytest.mark.parametrize("conv", [nbdnn.torch.conv2d, nbdnn.convolution])
def test_a_zero_tensor_without_memory_is_zero(tensors, conv):
    src, weight, _ = (each.detach() for each in tensors)
    for _ in range(3):
        conv(src, weight)
        np.full(src.shape, np.nan, np.float32)  # for the allocator to hand out next
        assert not conv(torch._efficientzerotensor(src.shape), weight).any()


@pytest.mark.parametrize("offset", [0, 56])
@pytest.mark.parametrize("conv", [nbdnn.torch.conv2d, nbdnn.convolution])
def test_freed_storage_is_refused(offset, conv):
    src, flat = torch.ones(1, 4, 8, 8), torch.ones(144 + offset)
    weight = flat[offset:].view(4, 4, 3, 3)
    conv(src, weight.clone())
    flat.untyped_storage().resize_(0)
    with pytest.raises(ValueError, match="storage freed"):
        conv(src, weight)


@pytest.mark.parametrize(
    "dtype",
    [torch.float32, torch.bfloat16, torch.float16, torch.float8_e4m3fn, torch.uint8],
    ids=str,
)
def test_plain_functions_read_tensors_and_leave_them_resizable(dtype):
    tensor = torch.arange(6).to(dtype)
    assert np.asarray(nbdnn.reorder(tensor, dtype="f32")).tolist() == [0, 1, 2, 3, 4, 5]
    tensor.untyped_storage().resize_(0)
    with pytest.raises(ValueError, match="storage freed"):
        as_array(tensor)


@pytest.mark.parametrize(
    "tensor",
    [
        torch.ones(3, dtype=torch.bfloat16, requires_grad=True),
        torch.ones(3).to_sparse(),
        torch.ones(3).to_mkldnn(),
        torch.ones(3, device="meta"),
        torch.ones(3, dtype=torch.cfloat).conj(),
        TwoTensor(torch.ones(8), torch.ones(8))[2:],
        torch._to_functional_tensor(torch.ones(8)),
    ],
    ids=["gradient", "sparse", "mkldnn", "meta", "conjugate", "wrapper", "functional"],
)
def test_plain_functions_refuse_tensors_that_they_cannot_read(tensor):
    with pytest.raises(TypeError, match=r"src is a torch\.\w+ that cannot be read"):
        nbdnn.elementwise(tensor, "relu")


def test_plain_functions_read_parameters_where_no_gradient_is_recorded():
    module, src = torch.nn.Conv2d(4, 4, 3), torch.randn(1, 4, 5, 5)
    with torch.no_grad():
        found = nbdnn.Convolution(module.weight, module.bias)(src)
        np.testing.assert_allclose(found, module(src), atol=1e-5)


def test_inputs_can_still_be_freed(tensors):
    forget_all()
    torch.autograd.grad(nbdnn.torch.conv2d(*tensors).sum(), tensors)
    assert all(each.untyped_storage().resizable() for each in tensors)
