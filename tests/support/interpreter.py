"""Gives Triton 3.6's interpreter a GPU's arithmetic, where it has another.

As it comes, it truncates to bf16, multiplies the codes of bf16 values as integers, takes tf32
factors whole, and rounds twice in a fused multiply-add. It also mistypes comparisons of
scalars and, with NumPy 2.4, fails at a loop whose bounds come at run time.
"""

import numpy as np
import triton.language as tl
from ml_dtypes import bfloat16
from triton.runtime import interpreter
from triton.runtime.interpreter import InterpreterBuilder, TensorHandle

_plain_cast = InterpreterBuilder.cast_impl


def _values(handle):
    return handle.data.view(bfloat16) if handle.dtype.scalar == tl.bfloat16 else handle.data


def _cast(builder, handle, dtype, *_rounding):
    if dtype.scalar == tl.bfloat16:
        return TensorHandle(_values(handle).astype(bfloat16).view(np.uint16), tl.bfloat16)
    if handle.dtype.scalar == tl.bfloat16:
        handle = TensorHandle(_values(handle).astype(np.float32), tl.float32)
    return _plain_cast(builder, handle, dtype)


def _factor(handle):
    if handle.dtype.scalar == tl.float32:
        return (handle.data.view(np.int32) & -0x2000).view(np.float32)
    return _values(handle).astype(np.float32)


def _dot(builder, left, right, sums, *_precision):
    return TensorHandle(_factor(left) @ _factor(right) + sums.data, tl.float32)


def _fma(builder, left, right, addend):
    wide = left.data.astype(np.longdouble) * right.data + addend.data
    return TensorHandle(wide.astype(addend.data.dtype), addend.dtype.scalar)


def _binary(builder, left, right, operation):
    data = operation(left.data, right.data)
    return TensorHandle(data, tl.int1 if data.dtype == bool else left.dtype.scalar)


def amend():
    # It would patch the language again at every call of a function, which takes most of its time.
    for function in (amend, tl.zeros.fn):
        interpreter._patch_lang(function)
    interpreter._patch_lang = lambda _: interpreter._LangPatchScope()
    interpreter.interpreter_builder.options = interpreter.InterpreterOptions(
        sanitize_overflow=False
    )
    tl.tensor.__index__ = lambda self: self.handle.data.item()
    InterpreterBuilder.binary_op = _binary
    InterpreterBuilder.cast_impl = InterpreterBuilder.create_fp_to_fp = _cast
    InterpreterBuilder.create_dot, InterpreterBuilder.create_fma = _dot, _fma
