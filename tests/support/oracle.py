"""Convolution by its definition, in float64 and plain NumPy. Imports nothing from nbdnn."""

import numpy as np

TOLERANCE = {"float32": 1e-5, "float64": 1e-13}
NUMPY_MODES = {
    "zeros": "constant",
    "reflect": "reflect",
    "replicate": "edge",
    "circular": "wrap",
    "symmetric": "symmetric",
}


def random(*shape, dtype=np.float32, seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape).astype(dtype)


def convolve(
    src,
    weights,
    bias=None,
    *,
    stride=1,
    padding=0,
    dilation=1,
    groups=1,
    padding_mode="zeros",
    dtype=float,
):
    """`padding` is one integer, or for each axis an integer or a (left, right) pair."""
    src, weights = np.asarray(src).astype(dtype), np.asarray(weights).astype(dtype)
    (oc, ic, *kernel), rank = weights.shape, weights.ndim - 2
    stride, dilation = np.broadcast_to(stride, rank), np.broadcast_to(dilation, rank)
    padding = [padding] * rank if isinstance(padding, int) else padding
    pairs = np.array([np.broadcast_to(entry, 2) for entry in padding])
    sizes = (src.shape[2:] + pairs.sum(1) - (np.array(kernel) - 1) * dilation - 1) // stride + 1
    padded = np.pad(src, [(0, 0), (0, 0), *np.maximum(pairs, 0)], NUMPY_MODES[padding_mode])
    padded = padded.reshape(len(src), groups, ic, *padded.shape[2:])
    weights = weights.reshape(groups, oc // groups, ic, *kernel)
    total = np.zeros((len(src), groups, oc // groups, *sizes), dtype)
    with np.errstate(all="ignore"):
        for tap in np.ndindex(*kernel):
            read = (
                slice(k * d, k * d + n * s, s) for k, d, n, s in zip(tap, dilation, sizes, stride)
            )
            total += np.einsum("ngi...,goi->ngo...", padded[..., *read], weights[..., *tap])
    total = total.reshape(len(src), oc, *sizes)
    return (
        total if bias is None else total + np.asarray(bias).astype(dtype).reshape(-1, *[1] * rank)
    )


def magnitude(src, weights, bias=None, **window):
    """What rounding errors are measured against: the convolution of absolute values."""
    terms = (None if t is None else abs(np.asarray(t).astype(float)) for t in (src, weights, bias))
    return convolve(*terms, **window)


def apply_post_ops(values, chain, old):
    """`chain` holds ("relu", slope) and ("sum", scale)."""
    for kind, value in chain:
        values = (
            values + value * old if kind == "sum" else np.where(values < 0, value * values, values)
        )
    return values


def assert_within(result, expected, scale, label=""):
    """‖result − expected‖₂ is at most the type's tolerance times ‖scale‖₂."""
    result = np.asarray(result)
    assert result.shape == expected.shape, label
    error = np.linalg.norm(result - expected)
    assert error <= TOLERANCE[result.dtype.name] * np.linalg.norm(scale), label


def assert_convolves(result, *operands, **window):
    assert_within(result, convolve(*operands, **window), magnitude(*operands, **window))
