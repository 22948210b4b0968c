"""Problem strings, as oneDNN's benchdnn writes them: `mb1ic64oc64_ih56kh3ph1_n"name*3"`.

A string is a run of keys, each with a whole number. `g`, `mb`, `ic` and `oc` give the groups,
batch and channels. The others pair a quantity (`i` input, `o` output, `k` kernel, `s` stride,
`p` left padding, `d` dilation − 1) with an axis (`d`, `h`, `w`). `n` starts the name.
"""

from __future__ import annotations

import difflib
import re
from dataclasses import dataclass, field

from nbdnn.conv.problem import Problem
from nbdnn.layouts.window import Axis

_EXAMPLE = "mb1ic64oc64ih56kh3ph1"
_AXES = "dhw"
_AXIS_DEFAULTS = {"i": 0, "o": 0, "k": 0, "s": 1, "p": 0, "d": 0}
_KEYS = ("g", "mb", "ic", "oc", *(kind + axis for axis in "hwd" for kind in _AXIS_DEFAULTS))
_POSITIVE_KEYS = ("g", "ic", "oc", "sd", "sh", "sw")
_DEFAULT_BATCH = 2
_MAX_DIGITS = 18  # What a signed 64-bit size always holds.
_ENTRY = re.compile(r"([A-Za-z]*)([0-9]*)_?")


@dataclass(frozen=True)
class Layer:
    """A problem with its name, which may be empty, and how often it occurs in its network."""

    problem: Problem
    name: str = ""
    repeats: int = 1
    # Even `g1` gives the weights an axis of groups, which their tag must then name.
    has_groups: bool = field(default=False, compare=False)

    @property
    def label(self) -> str:
        return self.name or format_problem(self.problem)


class _Mistake(ValueError):
    """What is wrong with a problem string, and the columns to blame if there are any."""

    def __init__(self, reason: str, start: int = 0, stop: int = 0) -> None:
        super().__init__(reason)
        self.underline = " " * start + "^" * (stop - start)


def parse_layer(text: str) -> Layer:
    """The layer that `text` describes, or a ValueError that points at the mistake."""
    text = text.strip()
    try:
        values, name_start = _scan(text)
        return Layer(_problem(values), *_name_and_repeats(text, name_start), "g" in values)
    except _Mistake as mistake:
        lines = (f"bad problem string: {mistake}", text, mistake.underline)
        raise ValueError("\n    ".join(line for line in lines if line)) from None


def format_problem(problem: Problem) -> str:
    """The short string that `parse_layer` reads back as `problem`.

    What the notation has no room for, such as an empty axis or negative padding, is written all
    the same, for people to read; `parse_layer` does not give it back.
    """
    groups = f"g{problem.groups}" if problem.groups != 1 else ""
    axes = list(zip(_AXES[-len(problem.axes) :], problem.axes))
    if len(set(problem.axes)) == 1:
        del axes[1:]
    head = f"{groups}mb{problem.mb}ic{problem.ic}oc{problem.oc}"
    return "_".join([head, *(_format_axis(letter, axis) for letter, axis in axes)])


def format_layer(layer: Layer) -> str:
    name = layer.name + f"*{layer.repeats}" * (layer.repeats > 1)
    one_group = "g1" * (layer.has_groups and layer.problem.groups == 1)
    return one_group + format_problem(layer.problem) + f'_n"{name}"' * bool(name)


def _scan(text: str) -> tuple[dict[str, int], int]:
    """The value of each key, and the column at which the name starts."""
    values = {}
    start = 0
    while start < len(text) and text[start] != "n":
        entry = _ENTRY.match(text, start)
        assert entry is not None  # Every part of the pattern is optional.
        key, digits = entry.groups()
        if not key:
            raise _Mistake(f"expected a key such as ic, got {text[start]!r}", start, start + 1)
        if key not in _KEYS:
            raise _Mistake(f"unknown key {key!r}; {_suggestion(key)}", *entry.span(1))
        if not digits:
            raise _Mistake(f"{key} needs a whole number, 0 or more, after it", *entry.span(1))
        if len(digits) > _MAX_DIGITS:
            raise _Mistake(f"{key} is too large", *entry.span(2))
        if key in _POSITIVE_KEYS and int(digits) == 0:
            raise _Mistake(f"{key} must be at least 1", start, entry.end(2))
        values[key] = int(digits)
        start = entry.end()
    return values, start + 1


def _suggestion(unknown: str) -> str:
    unknown = unknown.lower()
    if unknown[:2] in _KEYS and unknown[2:] in _KEYS:
        return f"did you leave out the number after {unknown[:2]}?"
    close = [key for key in _KEYS if sorted(key) == sorted(unknown)]
    close = close or difflib.get_close_matches(unknown, _KEYS)
    close = close or [key for key in _KEYS if len(unknown) == 2 and key[0] == unknown[0]]
    if close:
        return f"did you mean {' or '.join(close)}?"
    return "the keys are g, mb, ic, oc, and one of i, o, k, s, p, d followed by d, h or w"


def _name_and_repeats(text: str, start: int) -> tuple[str, int]:
    name = text[start:].strip("\"'“”")
    counted = re.fullmatch(rf"(.*)\*([0-9]{{1,{_MAX_DIGITS}}})", name)
    if counted is None:
        return name, 1
    if int(counted[2]) == 0:
        raise _Mistake("the repeat count must be at least 1", text.rindex("*"), len(text))
    return counted[1], int(counted[2])


def _problem(values: dict[str, int]) -> Problem:
    groups = values.get("g", 1)
    for key, meaning in (("ic", "input channels"), ("oc", "output channels")):
        if key not in values:
            raise _Mistake(f"missing {key} ({meaning}), as in {_EXAMPLE}")
        if values[key] % groups:
            raise _Mistake(
                f"{key}{values[key]} counts the {meaning} of all groups together, "
                f"so it must be a multiple of g{groups}"
            )
    batch = values.get("mb", _DEFAULT_BATCH)
    return Problem(batch, groups, values["ic"], values["oc"], _axes(values))


def _axes(values: dict[str, int]) -> tuple[Axis, ...]:
    present = "".join(
        letter
        for letter in _AXES
        if any(values.get(kind + letter, usual) != usual for kind, usual in _AXIS_DEFAULTS.items())
    )
    if not present:
        raise _Mistake(f"missing a spatial axis (ih and kh in 2D), as in {_EXAMPLE}")
    axes = tuple(_axis(values, letter) for letter in present)
    if present in ("dh", "dw"):
        raise _Mistake(f"a 3D problem gives d alone, or d, h and w; got d and {present[1]}")
    return axes * {"d": 3, "h": 2}.get(present, 1)


def _axis(values: dict[str, int], letter: str) -> Axis:
    src, dst, kernel, stride, pad, gap = (
        values.get(kind + letter, usual) for kind, usual in _AXIS_DEFAULTS.items()
    )
    for kind, size, meaning in (("i", src, "input size"), ("k", kernel, "kernel size")):
        if size == 0:
            raise _Mistake(f"missing {kind}{letter} ({meaning}, at least 1) on axis {letter}")
    axis = Axis(src, dst, kernel, stride, gap + 1, pad)
    if dst == 0:
        axis = axis._replace(dst=_implied_dst(axis))
        if axis.dst < 1:
            raise _Mistake(
                f"k{letter}{kernel} spans {axis.extent} inputs, "
                f"but i{letter}{src} with p{letter}{pad} has only {src + 2 * pad}"
            )
    elif "p" + letter not in values:
        axis = axis._replace(pad=_divide_toward_zero(axis.pad_right, 2))
    if axis.pad < 0 or axis.pad_right <= -stride:
        raise _Mistake(
            f"o{letter}{dst} is too small for i{letter}{src}, k{letter}{kernel} and "
            f"s{letter}{stride}: it needs padding ({axis.pad}, {axis.pad_right})"
        )
    return axis


def _implied_dst(axis: Axis) -> int:
    """The output size that a string means by leaving it out: equal padding on both sides."""
    room = axis.src + 2 * axis.pad - axis.extent
    return _divide_toward_zero(room, axis.stride) + 1


def _divide_toward_zero(numerator: int, denominator: int) -> int:
    return numerator // denominator if numerator >= 0 else -(-numerator // denominator)


def _format_axis(letter: str, axis: Axis) -> str:
    needs_dst = axis.stride < 1 or axis.dst != _implied_dst(axis)
    entries = (
        ("i", axis.src, True),
        ("o", axis.dst, needs_dst),
        ("k", axis.kernel, True),
        ("s", axis.stride, axis.stride != 1),
        ("d", axis.dilation - 1, axis.dilation != 1),
        ("p", axis.pad, axis.pad != 0 or needs_dst),
    )
    return "".join(f"{kind}{letter}{value}" for kind, value, needed in entries if needed)
