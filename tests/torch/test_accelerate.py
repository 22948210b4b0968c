"""An accelerated model behaves as the model did."""

import copy
import pickle
import re

import pytest
import torch
from torch import nn
from torch.nn.utils import parametrizations, parametrize

import nbdnn.torch
from tests.support.process import run_python


def small_model():
    torch.manual_seed(0)
    return nn.Sequential(
        nn.Conv2d(3, 8, 3, padding=1, padding_mode="reflect"),
        nn.BatchNorm2d(8),
        nn.ReLU(inplace=True),
        nn.MaxPool2d(3, 2, 1),
        parametrizations.weight_norm(nn.Conv2d(8, 8, 3, padding="same")),
        nn.ConvTranspose2d(8, 4, 2, 2),
        nn.AvgPool2d(3, ceil_mode=True, padding=1),
    ).double()


def ops_in(function):
    with torch.profiler.profile() as profile:
        function()
    return {event.name for event in profile.events()}


X = torch.randn(2, 3, 10, 12, dtype=torch.float64, generator=torch.Generator().manual_seed(1))


def test_training_with_an_existing_optimiser_and_hooks():
    models, seen = (small_model(), small_model()), []
    optimisers = [torch.optim.SGD(each.parameters(), 0.1, momentum=0.9) for each in models]
    parameters = list(models[0].parameters())
    models[0][0].register_forward_hook(lambda _, __, y: seen.append(y.view(2, -1).shape))
    assert nbdnn.torch.accelerate(models[0]) is models[0]
    assert all(a is b for a, b in zip(parameters, models[0].parameters(), strict=True))
    for model, optimiser in zip(models, optimisers):
        for _ in range(3):
            optimiser.zero_grad()
            model(X).square().mean().backward()
            optimiser.step()
    assert seen == [(2, 960)] * 3
    torch.testing.assert_close(*(each.state_dict() for each in models))
    torch.testing.assert_close(*(each.eval()(X) for each in models))
    names = ops_in(lambda: models[0](X).sum().backward())
    assert "nbdnn::pooling_backward" in names
    assert not {name for name in names if re.match("aten::.*(conv|pool)", name)}


def test_a_change_through_data_is_seen():
    layer = nbdnn.torch.accelerate(nn.Conv2d(3, 4, 3, bias=False).double())
    before = layer(X)
    layer.weight.data.mul_(2)
    torch.testing.assert_close(layer(X), 2 * before)
    layer.weight.data = torch.zeros_like(layer.weight)
    assert not layer(X).any()


def test_copies_are_accelerated_and_independent():
    model = nbdnn.torch.accelerate(small_model().eval())
    expected = model(X)
    deep = copy.deepcopy(model)
    parametrize.remove_parametrizations(model[4], "weight")
    model[4]._load_state_dict_pre_hooks.clear()  # PyTorch leaves one that cannot be pickled.
    pickled = pickle.loads(pickle.dumps(model))
    model[0].weight.data.zero_()
    torch.testing.assert_close(pickled(X), expected)
    assert nbdnn.torch.explain(pickled).taken == nbdnn.torch.explain(deep).taken != {}
    assert deep[0].weight.any()


def test_what_is_left_is_named_with_its_reason():
    class Own(nn.Conv2d):
        def forward(self, x):
            return x

    layers = Own(1, 1, 1), nn.Conv1d(1, 1, 1, dtype=torch.cfloat), nn.LazyConv2d(1, 1), nn.ReLU()
    with pytest.warns(UserWarning, match="Own has a forward.*complex64.*lazy"):
        model = nbdnn.torch.accelerate(nn.Sequential(*layers, nn.Conv2d(1, 1, 1)))
    report = nbdnn.torch.explain(model)
    assert (list(report.taken), list(report.left)) == (["4"], ["0", "1", "2", "3"])
    assert "nbdnn has no kernel for it: 3" in repr(report)


def test_function_transforms_and_tracers_still_work():
    plain = small_model().eval()[:4]
    model = nbdnn.torch.accelerate(copy.deepcopy(plain))
    torch.testing.assert_close(*(torch.func.jvp(each, (X,), (X,)) for each in (model, plain)))
    torch.testing.assert_close(torch.vmap(model)(X[:, None])[:, 0], plain(X))
    torch.testing.assert_close(torch.export.export(model, (X,)).module()(X), plain(X))


@pytest.mark.parametrize("backend", ["aot_eager", "inductor"])
def test_torch_compile(backend):
    plain = small_model()
    compiled = torch.compile(nbdnn.torch.accelerate(small_model()), backend=backend, fullgraph=True)
    for x in (X, X[..., :9, :7].clone()):  # The second size makes the shapes symbolic.
        for model in (plain, compiled):
            model(x).square().sum().backward()
    torch.testing.assert_close(*([p.grad for p in each.parameters()] for each in (compiled, plain)))
    assert "nbdnn::convolution_backward_weights" in ops_in(lambda: compiled(X).sum().backward())


def test_data_loader_workers_forks_and_pytorchs_threads():
    run_python("""
import os, threading, torch, nbdnn, nbdnn.torch
torch.set_num_threads(2), nbdnn.set_num_threads(2)
layer, x = nbdnn.torch.accelerate(torch.nn.Conv2d(16, 16, 3)), torch.randn(4, 16, 64, 64)
x.exp().sum()
threads = len(os.listdir("/proc/self/task"))
expected = layer(x).detach()
assert len(os.listdir("/proc/self/task")) == threads and torch.get_num_threads() == 2

class Data(torch.utils.data.Dataset):
    __len__ = lambda self: 2
    __getitem__ = lambda self, index: layer(x).detach()

results = list(torch.utils.data.DataLoader(Data(), None, num_workers=2, timeout=120))
callers = [threading.Thread(target=lambda: results.append(layer(x))) for _ in range(6)]
[each.start() for each in callers], [each.join() for each in callers]
assert len(results) == 8 and all(torch.equal(each, expected) for each in results)
if not (child := os.fork()):
    os._exit(int((layer(x).detach().numpy() != expected.numpy()).any()))
assert os.waitpid(child, 0)[1] == 0
""")


def test_distributed_data_parallel(tmp_path):
    run_python(f"""
import copy, os, torch, nbdnn.torch
os.environ["GLOO_SOCKET_IFNAME"] = "lo"
child = os.fork()
rank = int(child == 0)
torch.distributed.init_process_group("gloo", "file://{tmp_path}/store", rank=rank, world_size=2)
torch.manual_seed(0)
plain, x = torch.nn.Conv2d(3, 4, 3), torch.randn(2, 2, 3, 8, 8)
model = torch.nn.parallel.DistributedDataParallel(nbdnn.torch.accelerate(copy.deepcopy(plain)))
model(x[rank]).square().mean().backward()
plain(x.flatten(0, 1)).square().mean().backward()
torch.testing.assert_close(model.module.weight.grad, plain.weight.grad)
torch.distributed.destroy_process_group()
assert not child or os.waitpid(child, 0)[1] == 0
""")
