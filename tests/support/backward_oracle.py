"""The gradients by their definitions, in float64 and plain NumPy. Imports nothing from nbdnn.

Only terms inside src are summed, so a NaN never meets the padding.
"""

import numpy as np

from tests.support.oracle import NUMPY_MODES


def _terms(src_size, dst_size, kernel, stride=1, padding=0, dilation=1):
    """For each tap: its index, and those of the inputs and the outputs that it joins."""
    rank = len(kernel)
    stride, dilation = np.broadcast_to(stride, rank), np.broadcast_to(dilation, rank)
    padding = [padding] * rank if isinstance(padding, int) else padding
    left = [np.ravel(entry)[0] for entry in padding]
    for tap in np.ndindex(*kernel):
        inputs, outputs = [], []
        for axis, k in enumerate(tap):
            places = np.arange(dst_size[axis]) * stride[axis] + k * dilation[axis] - left[axis]
            (live,) = np.nonzero((places >= 0) & (places < src_size[axis]))
            if live.size:
                inputs.append(slice(places[live[0]], places[live[-1]] + 1, stride[axis]))
                outputs.append(slice(live[0], live[-1] + 1))
        if len(inputs) == rank:
            yield (..., *tap), (..., *inputs), (..., *outputs)


def _padded(data, window):
    """`data` with a mode's padding written out, and the window that is left."""
    window, rank = dict(window), data.ndim - 2
    mode, padding = NUMPY_MODES[window.pop("padding_mode")], window.pop("padding", 0)
    pairs = [np.broadcast_to(p, 2) for p in ([padding] * rank if np.isscalar(padding) else padding)]
    return np.pad(data, [(0, 0), (0, 0), *np.maximum(pairs, 0)], mode), window


def _grouped(data, groups):
    data = np.asarray(data).astype(float)
    return data.reshape(len(data), groups, data.shape[1] // groups, *data.shape[2:])


def backward_data(diff_dst, weights, src_shape, bias=None, *, groups=1, **window):
    """With a bias, this is a deconvolution whose result has the shape `src_shape`."""
    if "padding_mode" in window:
        size = np.prod(src_shape)
        places, window = _padded(np.arange(size).reshape(src_shape), window)
        padded = backward_data(diff_dst, weights, places.shape, groups=groups, **window)
        total = np.bincount(places.ravel(), padded.ravel(), size).reshape(src_shape)
        return _with_bias(total, bias)
    diff_dst, total = _grouped(diff_dst, groups), _grouped(np.zeros(src_shape), groups)
    weights = np.asarray(weights).astype(float).reshape(groups, -1, *np.shape(weights)[1:])
    with np.errstate(all="ignore"):
        for tap, i, o in _terms(src_shape[2:], diff_dst.shape[3:], weights.shape[3:], **window):
            total[i] += np.einsum("nga...,gab->ngb...", diff_dst[o], weights[tap])
    return _with_bias(total.reshape(src_shape), bias)


def _with_bias(total, bias):
    return total if bias is None else total + np.reshape(bias, (-1, *[1] * (total.ndim - 2)))


def backward_weights(src, diff_dst, weights_shape, *, groups=1, dtype=float, **window):
    """The gradients of the weights and the bias. A wider `dtype` serves for very long sums."""
    if "padding_mode" in window:
        src, window = _padded(np.asarray(src), window)
    src, diff_dst = (_grouped(data, groups).astype(dtype) for data in (src, diff_dst))
    total = np.zeros((groups, diff_dst.shape[2], *weights_shape[1:]), dtype)
    space = "dhw"[: src.ndim - 3]
    with np.errstate(all="ignore"):
        for tap, i, o in _terms(src.shape[3:], diff_dst.shape[3:], weights_shape[2:], **window):
            total[tap] = np.einsum(f"nga{space},ngb{space}->gab", diff_dst[o], src[i])
        bias = diff_dst.sum((0, *range(3, diff_dst.ndim)))
    return total.reshape(weights_shape), bias.ravel()
