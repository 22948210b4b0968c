"""CUDA tensors through `nbdnn.torch`, against PyTorch in float64."""

import copy

import pytest
import torch
from torch import nn

import nbdnn.torch
from nbdnn.gpu.program import Program

pytestmark = pytest.mark.gpu


@pytest.fixture
def runs(monkeypatch):
    """Has an entry for each call that reached the GPU engine."""
    seen, run = [], Program.run
    monkeypatch.setattr(Program, "run", lambda *given: seen.append(run(*given)))
    return seen


@pytest.fixture
def model():
    torch.manual_seed(0)
    return nn.Sequential(
        nn.Conv2d(3, 8, 3, padding=1, padding_mode="reflect"),
        nn.BatchNorm2d(8),
        nn.AvgPool2d(2),
        nn.Conv2d(8, 8, 3, groups=8),
        nn.Tanh(),
        nn.ConvTranspose2d(8, 4, 2, 2),
    ).cuda()


def _image():
    return torch.randn(2, 3, 12, 12, generator=torch.Generator().manual_seed(1)).cuda()


def _assert_close(result, expected, tolerance=1e-4):
    torch.testing.assert_close(result.double(), expected, rtol=tolerance, atol=tolerance)


@pytest.mark.parametrize("name", ["conv1d", "conv_transpose1d"])
def test_first_and_second_gradients(name):
    torch.manual_seed(0)
    given = [
        torch.randn(shape, dtype=torch.float64, device="cuda", requires_grad=True)
        for shape in ((2, 2, 5), (2, 2, 3), (2,))
    ]

    def function(*tensors):
        return getattr(nbdnn.torch, name)(*tensors, stride=2, padding=1)

    _assert_close(function(*given), getattr(nn.functional, name)(*given, stride=2, padding=1))
    assert torch.autograd.gradcheck(function, given)
    assert torch.autograd.gradgradcheck(function, given)


@pytest.mark.parametrize("order", [torch.contiguous_format, torch.channels_last], ids=str)
def test_an_accelerated_model_trains(model, runs, order):
    reference, found = copy.deepcopy(model).double(), []
    nbdnn.torch.accelerate(model.to(memory_format=order))
    for each, dtype in ((model, torch.float32), (reference, torch.float64)):
        image = _image().to(dtype, memory_format=order).requires_grad_()
        (result := each(image)).square().sum().backward()
        found.append([result, image.grad, *(weight.grad for weight in each.parameters())])
    for result, expected in zip(*found):
        _assert_close(result, expected)
    assert len(runs) == 10  # Three directions of three layers, and a deconvolution's bias.
    report = nbdnn.torch.explain(model)
    assert [*report.taken] == ["0", "3", "5"]
    assert report.left["2"] == "nbdnn has no pooling on a GPU"


def test_autocast(model, runs):
    expected = copy.deepcopy(model).double()(_image().double())
    with torch.autocast("cuda", torch.bfloat16):
        result = nbdnn.torch.accelerate(model)(_image())
    assert (result.dtype, len(runs)) == (torch.bfloat16, 3)
    _assert_close(result, expected, 3e-2)


def test_an_accelerated_model_compiles_whole(model, runs):
    expected = copy.deepcopy(model).double()(_image().double())
    compiled = torch.compile(nbdnn.torch.accelerate(model), backend="aot_eager", fullgraph=True)
    _assert_close(compiled(_image()), expected)
    assert len(runs) == 3


def test_a_frozen_model_runs_live(model, runs):
    frozen = nbdnn.torch.freeze(model)
    _assert_close(frozen(_image()), model.eval().double()(_image().double()))
    assert len(runs) == 3
    assert set(nbdnn.torch.explain(frozen).taken.values()) == {"live"}


def test_mixed_devices_are_refused():
    with pytest.raises(TypeError, match=r"weights is a .* in host memory"):
        nbdnn.torch.conv2d(_image(), torch.ones(1, 3, 1, 1))
