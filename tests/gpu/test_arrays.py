"""Whose arrays they are, where they lie, and which stream they are on."""

import pickle
import re
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import torch

import nbdnn
from tests.support import gpu, oracle
from tests.support.cases import Shape
from tests.support.gpu import on_device, on_host

pytestmark = pytest.mark.gpu

SHAPE = Shape(8, 8, (4, 5), (3, 3), 1, mb=2)
SRC, WEIGHTS, BIAS, DIFF_DST = ARRAYS = gpu.operands(SHAPE)
(EXPECTED,) = gpu.defined("forward", SHAPE, ARRAYS)
_BUSY_CYCLES = 200_000_000  # Long enough for work on another stream to come first.


def _convolve(src, **keywords):
    return nbdnn.convolution(src, on_device(WEIGHTS), on_device(BIAS), padding=1, **keywords)


def _assert_right(result):
    gpu.assert_near(on_host(result), EXPECTED, 1e-5)


@pytest.fixture
def cupy():
    return pytest.importorskip("cupy")


@pytest.mark.interpreted
@pytest.mark.parametrize("channels_last", [False, True])
def test_the_result_has_the_order_and_device_of_src(channels_last):
    result = _convolve(src := on_device(SRC, channels_last))
    assert (result.stride(), result.device) == (src.stride(), src.device)


@pytest.mark.interpreted
def test_unbatched_unaligned_and_broadcast_views():
    wider = on_device(np.pad(np.moveaxis(SRC[0], 0, -1), [(0, 0), (0, 0), (1, 3)]))
    result = _convolve(wider[..., 1:9], channels_last=True)
    gpu.assert_near(on_host(result.movedim(-1, 0)), EXPECTED[0], 1e-5)
    repeated = np.broadcast_to(SRC[:1, :1], SRC.shape)
    result = on_host(_convolve(on_device(SRC[:1, :1]).expand(SRC.shape)))
    oracle.assert_convolves(result, repeated, WEIGHTS, BIAS, padding=1)


@pytest.mark.interpreted
def test_out_may_be_src_or_part_of_a_larger_array():
    src, whole = on_device(SRC, True), on_device(np.zeros((2, 11, 4, 5), np.float32), True)
    _assert_right(_convolve(src, out=whole[:, 1:9]))
    assert not on_host(whole)[:, [0, 9, 10]].any()
    assert _convolve(src, out=src) is src
    _assert_right(src)


@pytest.mark.interpreted
def test_out_of_the_weights_gradient():
    out = on_device(WEIGHTS, True), on_device(BIAS)
    given = on_device(SRC), on_device(DIFF_DST), WEIGHTS.shape
    nbdnn.convolution_backward_weights(*given, padding=1, out=out)
    for result, right in zip(out, gpu.defined("backward_weights", SHAPE, ARRAYS)):
        gpu.assert_near(on_host(result), right, 1e-5)


@pytest.mark.interpreted
def test_a_layer_serves_both_engines_and_keeps_its_weights():
    weights = on_device(WEIGHTS)
    layer = nbdnn.Convolution(weights, on_device(BIAS), padding=1)
    weights.zero_()
    for each in (layer, layer, pickle.loads(pickle.dumps(layer))):
        _assert_right(each(on_device(SRC)))
    assert layer.explain(on_device(SRC)).implementation == "gemm"
    gpu.assert_near(layer(SRC), EXPECTED, 1e-5)
    _assert_right(layer(on_device(SRC)))


@pytest.mark.interpreted
def test_a_number_may_be_an_operand():
    doubled = _convolve(on_device(SRC), post_ops=[nbdnn.post.Binary("mul")], operands=[2.0])
    _assert_right(doubled / 2)


@pytest.mark.interpreted
@pytest.mark.parametrize("name", ["weights", "bias", "out", "operands"])
@pytest.mark.parametrize("odd_one", ["host", "device"])
def test_mixed_devices_are_refused(name, odd_one):
    arrays = {"src": SRC, "weights": WEIGHTS, "bias": BIAS, "out": DIFF_DST, "operands": DIFF_DST}
    given = {
        role: on_device(array) if (role == name) == (odd_one == "device") else array.copy()
        for role, array in arrays.items()
    }
    given["operands"] = [given["operands"]]
    with pytest.raises(TypeError, match=rf"{name}\S* is a \S+ (in host memory|on a GPU); expected"):
        nbdnn.convolution(**given, padding=1, post_ops=[nbdnn.post.Binary("add")])


@pytest.mark.interpreted
@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda x: _convolve(x[:, :5]), ValueError, "channels"),
        (lambda x: _convolve(x, out=x[:1]), ValueError, "out has shape"),
        (lambda x: _convolve(x, out=x[:1].expand(x.shape)), ValueError, "out"),
        (lambda x: _convolve(x.requires_grad_()), TypeError, "src requires a gradient"),
        (lambda x: _convolve(x.to(torch.complex64)), TypeError, "src"),
        (lambda x: _convolve(x, algorithm="winograd"), ValueError, "winograd was asked for"),
        (
            lambda x: nbdnn.convolution(x.short(), x.short(), dtype="int32"),
            ValueError,
            "integers of over 8 bits",
        ),
        (lambda x: nbdnn.elementwise(x.long(), "relu"), ValueError, "no 64-bit integers"),
        (lambda x: nbdnn.pooling(x, "max", 2), TypeError, "on a GPU"),
        (lambda x: nbdnn.reorder(x, "nChw8c"), TypeError, "on a GPU"),
    ],
)
def test_errors(call, error, message):
    with pytest.raises(error, match=message):
        call(on_device(SRC))


def test_a_second_gpu():
    if torch.cuda.device_count() < 2:
        pytest.skip("needs two GPUs")
    src, weights, bias = (on_device(each).to("cuda:1") for each in ARRAYS[:3])
    _assert_right(nbdnn.convolution(src, weights, bias, padding=1))
    with pytest.raises(ValueError, match="weights is on cuda:0; expected cuda:1"):
        _convolve(src)


def test_autograd_notices_a_write_to_out():
    saved = on_device(SRC).requires_grad_().exp()
    nbdnn.elementwise(on_device(SRC), "relu", out=saved.detach())
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        saved.sum().backward()


def test_pytorchs_current_stream_is_used_and_not_waited_for():
    src, weights, bias = map(on_device, ARRAYS[:3])
    late, stream = torch.zeros_like(src), torch.cuda.Stream()
    with torch.cuda.stream(stream):
        nbdnn.convolution(late, weights, bias, padding=1)  # Compiles, and fills the allocator.
        torch.cuda.synchronize()
        torch.cuda._sleep(5 * _BUSY_CYCLES)
        late.copy_(src)
        result = nbdnn.convolution(late, weights, bias, padding=1)
        assert not stream.query()
        _assert_right(result)


def test_calls_can_be_captured_in_a_graph():
    layer, src = nbdnn.Convolution(WEIGHTS, BIAS, padding=1), on_device(0 * SRC)
    weights, bias = on_device(WEIGHTS), on_device(BIAS)
    calls = (lambda: layer(src)), (lambda: nbdnn.convolution(src, weights, bias, padding=1))
    for call in calls:
        call()
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        results = [call() for call in calls]
    src.copy_(on_device(SRC))
    graph.replay()
    for result in results:
        _assert_right(result)


def test_threads_share_a_layer():
    layer = nbdnn.Convolution(WEIGHTS, BIAS, padding=1)

    def work(_):
        with torch.cuda.stream(torch.cuda.Stream()):
            _assert_right(layer(on_device(SRC)))

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(work, range(16)))


def test_cupy_in_gives_cupy_out(cupy):
    src, weights, bias, diff_dst = map(cupy.asarray, ARRAYS)
    layer = nbdnn.Convolution(weights, bias, padding=1)
    results = [
        nbdnn.convolution(src, weights, bias, padding=1),
        nbdnn.convolution(src, on_device(WEIGHTS), bias, padding=1, out=cupy.empty_like(src)),
        nbdnn.convolution(cupy.asarray(SRC[..., ::-1])[..., ::-1], weights, bias, padding=1),
        layer(src),
        nbdnn.elementwise(layer(src), "linear", alpha=1, beta=0),
        *nbdnn.convolution_backward_weights(src, diff_dst, weights.shape, padding=1),
    ]
    expected = [EXPECTED] * 5 + [*gpu.defined("backward_weights", SHAPE, ARRAYS)]
    for result, right in zip(results, expected, strict=True):
        assert type(result) is cupy.ndarray
        gpu.assert_near(result.get(), right, 1e-5)
    with pytest.raises(ValueError, match="out has strides"):
        nbdnn.elementwise(src, "relu", out=src[::-1])


def test_cupys_current_stream_is_used(cupy):
    src, weights, bias = map(cupy.asarray, ARRAYS[:3])
    late = cupy.zeros_like(src)
    nbdnn.convolution(late, weights, bias, padding=1)
    torch.cuda.synchronize()
    with cupy.cuda.Stream(non_blocking=True) as stream:
        with torch.cuda.stream(torch.cuda.ExternalStream(stream.ptr)):
            torch.cuda._sleep(_BUSY_CYCLES)
        late[...] = src
        result = nbdnn.convolution(late, weights, bias, padding=1).get()
    gpu.assert_near(result, EXPECTED, 1e-5)


def test_cupy_arrays_take_no_shortcut_that_numpy_arrays_left(cupy):
    for _ in range(2):
        expected = nbdnn.elementwise(SRC, "relu")
    assert np.array_equal(nbdnn.elementwise(cupy.asarray(SRC), "relu").get(), expected)


def test_the_manuals_examples_run(cupy):
    page = (Path(__file__).parents[2] / "docs/gpu.md").read_text(encoding="utf-8")
    examples = re.findall(r"^```py\n(.*?)^```$", page, re.MULTILINE | re.DOTALL)
    assert examples
    exec("".join(examples), {})


def test_any_dlpack_object_is_read():
    class Foreign:
        def __init__(self, tensor):
            self.__dlpack__, self.__dlpack_device__ = tensor.__dlpack__, tensor.__dlpack_device__

    _assert_right(_convolve(Foreign(on_device(SRC))))
