"""Turns the CPU's activations, post-ops and conversions into Triton functions.

Those are written on tiles, whose operations go to an LLVM builder. Here they run on tiles of one
lane, and `_Writer` takes the builder's place and writes a line of Triton for each instruction.
As in LLVM, integers have no sign of their own, and the floats below 16 bits are integers.
"""

from __future__ import annotations

import hashlib
import linecache
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import copy_context
from dataclasses import dataclass
from functools import cache, partial
from typing import Any, NamedTuple

import triton
import triton.language as tl

from nbdnn.eltwise.activations import FORMULAS
from nbdnn.eltwise.epilogue import COMBINATIONS
from nbdnn.layouts.dtypes import itemsize, numpy_type
from nbdnn.simd.conversion import emit_conversion
from nbdnn.simd.shape import Shape
from nbdnn.simd.target import Target
from nbdnn.simd.values import Tile, active_builder, compiling_for

FLOATS = {"f64": "float64", "f32": "float32", "f16": "float16", "bf16": "bfloat16"}
_HALVES = ("f16", "bf16")

_INFIX = {"add": "+", "sub": "-", "mul": "*", "and_": "&", "or_": "|", "shl": "<<", "ashr": ">>"}
_INSTRUCTIONS = {
    **{name: f"{{}} {sign} {{}}" for name, sign in _INFIX.items()},
    **{"f" + name: f"{{}} {_INFIX[name]} {{}}" for name in ("add", "sub", "mul")},
    "fneg": "{} * -1.0",  # Triton's minus subtracts from 0, and so never gives −0.
    "not_": "~{}",
    "fabs": "tl.abs({})",
    "fma": "tl.fma({}, {}, {})",
    "fmuladd": "tl.fma({}, {}, {})",
}
# Triton's plain ones are approximate in f32.
_BY_WIDTH = {
    "fdiv": {32: "tl.div_rn({}, {})", 64: "{} / {}"},
    "sqrt": {32: "tl.sqrt_rn({})", 64: "tl.sqrt({})"},
    "rint": {32: "nearest({}, 8388608.0)", 64: "nearest({}, 4503599627370496.0)"},
}


@triton.jit
def nearest(x: tl.tensor, least_whole: tl.constexpr) -> tl.tensor:
    """Rounds to even. From `least_whole` up, floats have no fraction."""
    size = tl.abs(x)
    rounded = (size + least_whole) - least_whole
    return tl.where((size < least_whole) & (size > 0), tl.where(x < 0, -1.0, 1.0) * rounded, x)


class _Portable(Target):
    """A target with no instructions of its own, for which verbs emit plain IR."""

    family = "cuda"


@dataclass
class _Value:
    name: str
    type: Any


def _lane_of(dtype: str) -> Shape:
    return Shape(numpy_type(dtype), 1, 1, 1)


def _vector_of(dtype: str) -> Any:
    return Tile.full(_lane_of(dtype), 0).registers[0].type


def _bits(vector: Any) -> int:
    return int(vector.element.intrinsic_name[1:])


def _spelled(vector: Any) -> str:
    return f"tl.{'float' if vector.element.intrinsic_name[0] == 'f' else 'int'}{_bits(vector)}"


def _text(value: Any) -> str:
    if isinstance(value, _Value):
        return value.name
    number = value.constant[0].constant
    literal = f"float('{number!r}')" if isinstance(number, float) else number
    return f"tl.full((), {literal}, {_spelled(value.type)})"


def _unsigned(value: Any) -> str:
    return f"{_text(value)}.to(tl.uint{_bits(value.type)})"


@dataclass
class _Merge(_Value):
    """Both sides of a branch are computed, and each lane takes its own."""

    writer: _Writer

    def add_incoming(self, value: Any, block: Any) -> None:
        """The value from before the branch comes first."""
        if self.name:
            choice = f"tl.where({self.writer.condition}, {_text(value)}, {self.name})"
            value = self.writer.write(choice, self.type)
        self.name = _text(value)


class _Writer:
    def __init__(self) -> None:
        self.lines: list[str] = []
        self.block, self.condition = None, ""  # of the branch that ended last
        self.module = self.globals = self  # An intrinsic needs no declaration: see `get`.

    def write(self, expression: str, vector: Any) -> _Value:
        self.lines.append(f"v{len(self.lines)} = {expression}")
        return _Value(f"v{len(self.lines) - 1}", vector)

    def tile(self, expression: str, dtype: str) -> Tile:
        return Tile(_lane_of(dtype), [self.write(expression, _vector_of(dtype))])

    def _operate(self, name: str, *operands: Any) -> _Value:
        vector = operands[0].type
        form = _INSTRUCTIONS.get(name) or _BY_WIDTH[name][_bits(vector)]
        return self.write(form.format(*map(_text, operands)), vector)

    def __getattr__(self, name: str) -> Callable[..., _Value]:
        return partial(self._operate, name)

    def get(self, intrinsic: str) -> str:
        return intrinsic.removeprefix("llvm.").rpartition(".")[0]

    def call(self, name: str, operands: tuple[Any, ...]) -> _Value:
        return operands[0] if name == "vector.reduce.or" else self._operate(name, *operands)

    def _compare(self, spell: Callable[[Any], str], relation: str, left: Any, right: Any) -> _Value:
        return self.write(f"{spell(left)} {relation} {spell(right)}", _vector_of("s8"))

    def icmp_signed(self, relation: str, left: Any, right: Any) -> _Value:
        return self._compare(_text, relation, left, right)

    def icmp_unsigned(self, relation: str, left: Any, right: Any) -> _Value:
        return self._compare(_unsigned, relation, left, right)

    fcmp_ordered = fcmp_unordered = icmp_signed

    def select(self, mask: Any, chosen: Any, otherwise: Any) -> _Value:
        return self.write(
            f"tl.where({', '.join(map(_text, (mask, chosen, otherwise)))})", chosen.type
        )

    def bitcast(self, value: Any, vector: Any) -> _Value:
        return self.write(f"{_text(value)}.to({_spelled(vector)}, bitcast=True)", vector)

    def sext(self, value: Any, vector: Any) -> _Value:
        return self.write(f"{_text(value)}.to({_spelled(vector)})", vector)

    def zext(self, value: Any, vector: Any) -> _Value:
        return self.write(f"{_unsigned(value)}.to({_spelled(vector)})", vector)

    trunc = fpext = fptrunc = sitofp = fptosi = sext
    uitofp = zext

    @contextmanager
    def if_then(self, condition: _Value, likely: bool) -> Iterator[None]:
        yield
        self.condition = condition.name

    def phi(self, vector: Any) -> _Value:
        return _Merge("", vector, self)

    def converted(self, expression: str, stored: str, dtype: str) -> Tile:
        if stored in _HALVES:  # The GPU has instructions for these.
            expression, stored = f"{expression}.to(tl.float32)", "f32"
        return emit_conversion(self.tile(expression, stored), numpy_type(dtype))


def storage_type(dtype: str) -> str:
    """What pointers to such elements point to, by the name that Triton and PyTorch both give it."""
    return FLOATS.get(dtype, f"int{8 * itemsize(dtype)}")


def _reinterpreted(expression: str, dtype: str) -> str:
    return f"{expression}.to(tl.{storage_type(dtype)}, bitcast=True)"


def _stored(value: Tile, dtype: str) -> str:
    if dtype in _HALVES and value.shape.dtype == numpy_type("f32"):
        return f"{_text(value.registers[0])}.to(tl.{FLOATS[dtype]})"
    code = _text(emit_conversion(value, numpy_type(dtype)).registers[0])
    return _reinterpreted(code, dtype) if dtype in _HALVES else code


def _function(name: str, parameters: str, emit: Callable[[_Writer], str]) -> Any:
    writer = _Writer()

    def trace() -> str:
        active_builder.set(writer)
        compiling_for.set(_Portable("cuda", "", "", 0, 0))
        return emit(writer)

    result = copy_context().run(trace)
    body = "".join(f"    {line}\n" for line in (*writer.lines, f"return {result}"))
    name += "_" + hashlib.sha256(body.encode()).hexdigest()[:12]
    source, path = f"def {name}({parameters}):\n{body}", f"<nbdnn {name}>"
    # Triton reads a function's source through `inspect`, which looks here.
    linecache.cache[path] = len(source), None, source.splitlines(keepends=True), path
    scope = {"tl": tl, "nearest": nearest, "__name__": __name__}
    exec(compile(source, path, "exec"), scope)
    return triton.jit(scope[name])


@cache
def converter(stored: str, dtype: str) -> Any:
    """A function from elements as they are loaded to those of another type."""

    def emit(writer: _Writer) -> str:
        return "x" if stored == dtype else _stored(writer.converted("x", stored, dtype), dtype)

    return _function("convert", "x", emit)


class Step(NamedTuple):
    """What is compiled of a link: its operands' types, as stored and as read, and a count."""

    kind: str
    operands: tuple[tuple[str, str], ...]
    numbers: int


@cache
def chain(given: str, steps: tuple[Step, ...], working: str, dst: str) -> Any:
    """A function from values, the tiles of all operands and the numbers' bits to what is stored."""

    def emit(writer: _Writer) -> str:
        value, operands, numbers = writer.converted("x", given, working), 0, 0
        for step in steps:
            tiles = []
            for stored, read_as in step.operands:
                loaded = f"operands[{operands}]"
                if stored != read_as:
                    loaded = _reinterpreted(loaded, read_as)
                tiles.append(writer.converted(loaded, read_as, working))
                operands += 1
            for _ in range(step.numbers):
                word = f"tl.cast(numbers[{numbers}], tl.int{8 * itemsize(working)})"
                tiles.append(writer.tile(_reinterpreted(word, working), working))
                numbers += 1
            value = (COMBINATIONS.get(step.kind) or FORMULAS[step.kind])(value, *tiles)
        return _stored(value, dst)

    return _function("chain", "x, operands, numbers", emit)
