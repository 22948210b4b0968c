"""benchdnn's options for convolution: their defaults, and what their values mean."""

from __future__ import annotations

import difflib
import re
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

from nbdnn.cli import attributes
from nbdnn.cli.attributes import TYPES, one_of, parse_type
from nbdnn.cli.operands import LAYOUT_TAGS
from nbdnn.conv.strings import Layer, format_layer
from nbdnn.dispatch.registry import UnimplementedError

# The values that each option has in turn. An option that is absent has its default.
Lists = dict[str, tuple[str, ...]]

_DIRECTIONS = {
    "FWD_B": ("forward", True),
    "FWD_D": ("forward", False),
    "FWD_I": ("forward", False),
    "BWD_D": ("backward_data", False),
    "BWD_W": ("backward_weights", False),
    "BWD_WB": ("backward_weights", True),
}


def _direction(text: str) -> tuple[str, bool]:
    """And whether it implies a bias."""
    return _DIRECTIONS[one_of(text, tuple(_DIRECTIONS))]


def _types(text: str) -> list[str]:
    types = [parse_type(each) for each in text.split(":")]
    if len(types) not in (1, 3):
        raise ValueError(f"got {text!r}; expected one type, or src:wei:dst")
    return ["u8", "s8", "u8"] if types == ["u8"] else (types * 3)[:3]


def _bias_type(text: str) -> str | None:
    return None if text == "undef" else parse_type(text)


def _tag(text: str) -> str:
    if not re.fullmatch(r"[a-zA-Z]+([0-9]+[a-z])*", text):
        raise ValueError(f"got {text!r}; expected any, or a tag such as axb or aBx16b")
    return text


def _algorithm(text: str) -> str:
    name = one_of(text.removeprefix("convolution_"), ("direct", "wino", "winograd", "auto"))
    return "winograd" if name == "wino" else name


def _batch_size(text: str) -> int:
    if not re.fullmatch(r"[0-9]{1,18}", text):
        raise ValueError(f"got {text!r}; expected a whole number, or 0 for each problem's own")
    return int(text)


def _pattern(text: str) -> re.Pattern[str]:
    try:
        return re.compile(text)
    except re.error as error:
        raise ValueError(f"got {text!r}; expected a regular expression ({error})") from None


def _zero_points(text: str) -> dict[str, attributes.Quantity]:
    found = attributes.parse_quantities(text)
    if not all(each.value.is_integer() for each in found.values()):
        raise ValueError(f"got {text!r}; expected whole numbers")
    return found


def _names(text: str) -> list[str]:
    return [name for name in text.split(",") if name]


def _only(usual: tuple[str, ...], text: str) -> None:
    if text.lower() not in usual:
        raise UnimplementedError("nbdnn lacks this option")


class _Option(NamedTuple):
    default: str
    parse: Callable[[str], Any]
    is_list: bool = True


# For these, only the values that describe what nbdnn does anyway can run.
_FIXED = {
    "engine": ("cpu",),
    "strides": ("", "::"),
    "attr-acc-mode": ("strict",),
    "attr-deterministic": ("false", "true", "0", "1"),
    "attr-dropout": ("",),
    "attr-oscale": ("",),
    "attr-rounding-mode": ("",),
    "attr-scratchpad": ("library",),
    "ctx-init": ("auto",),
    "ctx-exe": ("auto",),
}
OPTIONS = {
    "dir": _Option("FWD_B", _direction),
    "dt": _Option("f32", _types),
    "bia-dt": _Option("undef", _bias_type),
    "stag": _Option("any", _tag),
    "wtag": _Option("any", _tag),
    "dtag": _Option("any", _tag),
    "alg": _Option("direct", _algorithm),
    "attr-scales": _Option("", attributes.parse_quantities),
    "attr-zero-points": _Option("", _zero_points),
    "attr-post-ops": _Option("", attributes.parse_post_ops),
    "attr-fpmath": _Option("strict", attributes.parse_fpmath),
    "mb": _Option("0", _batch_size),
    "impl": _Option("", _names, is_list=False),
    "skip-impl": _Option("", _names, is_list=False),
    "match": _Option("", _pattern, is_list=False),
}
_ALL = OPTIONS | {name: _Option(usual[0], partial(_only, usual)) for name, usual in _FIXED.items()}
_NAMES = (*_ALL, "cfg", "layout", "batch", "reset")


def check_name(name: str) -> None:
    if name not in _NAMES:
        close = difflib.get_close_matches(name.lower(), _NAMES, n=1, cutoff=0.75)
        hint = f"; did you mean --{close[0]}?" if close else ""
        raise ValueError(f"the option --{name} is not supported{hint}")


def parse_option(name: str, text: str) -> Lists:
    """The lists that `--name=text` replaces."""
    try:
        if name == "layout":
            tag = LAYOUT_TAGS[one_of(text, tuple(LAYOUT_TAGS))]
            return {"stag": (tag,), "dtag": (tag,)}
        if name == "cfg":
            return parse_option("dt", ",".join(map(_configured_types, text.split(","))))
        option = _ALL[name]
        items = text.split(",") if option.is_list else [text]
        values = tuple(item.strip("\"'") or option.default for item in items)
        for value in values:
            with suppress(UnimplementedError):  # It skips the problems that it applies to.
                option.parse(value)
        return {name: values}
    except ValueError as error:
        raise ValueError(f"--{name}: {error}") from None


def _configured_types(text: str) -> str:
    """Older files run the types together, as in u8s8f32, and may add a suffix."""
    types = re.sub(r"_(wino|full|no_limits)$", "", text)
    return re.sub(f"({'|'.join(TYPES)})(?=.)", r"\1:", types)


@dataclass(frozen=True)
class Job:
    """A problem with one value of each option. `settings` has those that are not the default."""

    layer: Layer
    settings: Mapping[str, str]

    @classmethod
    def of(cls, layer: Layer, values: Mapping[str, str]) -> Job:
        unusual = (
            name for name, each in _ALL.items() if values.get(name, each.default) != each.default
        )
        return cls(layer, {name: values[name] for name in unusual})

    def text(self, name: str) -> str:
        return self.settings.get(name, _ALL[name].default)

    def value(self, name: str) -> Any:
        try:
            return _ALL[name].parse(self.text(name))
        except UnimplementedError as error:
            raise UnimplementedError(f"--{name}={self.text(name)}: {error}") from None

    @property
    def words(self) -> list[str]:
        return [f"--{name}={value}" for name, value in self.settings.items()]

    def __str__(self) -> str:
        return " ".join((*self.words, format_layer(self.layer)))
