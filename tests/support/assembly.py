"""Reading generated code, for this CPU or any other."""

import re
from dataclasses import replace

import numpy as np

from nbdnn.conv.parts.product import ProductSpec, choose_tile
from nbdnn.runtime.backend import assembly
from nbdnn.simd.rows import ROWS

ARM_PRODUCT = r"\t(?:fmla|fmad|\w+dot)\t"
SUMS = {
    "f32": "float32",
    "f64": "float64",
    "bf16": "float32",
    "u8": "int32",
    "s8": "int32",
    "s16": "int32",
}


def row(name, *features, tune=None):
    """A target with all these optional features, whether or not this CPU can run it."""
    found = next(each for each in ROWS if each.name == name)
    tuning = (f'"tune-cpu"="{tune}"',) if tune else ()
    return replace(found, features=found.features + features, attributes=found.attributes + tuning)


def product_loops(target, src, instruction):
    """The matrix kernel's innermost loops that have the instruction, the fullest first."""
    dot = target.dot(src)
    acc = choose_tile(target, np.dtype(SUMS[src]), 256, 16, False, dot)
    text = assembly(ProductSpec(acc, acc.dtype, dot=dot), target)
    if re.search(r"\t(mov|add)\tx29, sp", text):  # Otherwise it is an ordinary register.
        text = text.replace("[x29", "[sp")
    # A loop of one block: a label, lines without labels, and a jump back to it.
    loops = [found[0] for found in re.finditer(r"(?m)^(\.?LBB\w+):\n(?:\t.*\n)*?\t.*\1\n", text)]
    counts = {loop: len(re.findall(instruction, loop)) for loop in loops}
    assert max(counts.values()) == acc.rows * acc.vectors
    return sorted(filter(counts.get, loops), key=counts.get, reverse=True)
