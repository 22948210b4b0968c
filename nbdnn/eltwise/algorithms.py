"""The names of the activations, and their parameters. `activations.py` has their formulas."""

from __future__ import annotations

from math import isnan
from typing import NamedTuple

from nbdnn.layouts.checks import real

USE_DST = "_use_dst_for_bwd"
_REQUIRED = None

# The defaults of alpha and beta, for as many of the two as each algorithm has.
_PARAMETERS: dict[str, tuple[float | None, ...]] = {
    "relu": (0.0,),
    "elu": (1.0,),
    "tanh": (),
    "logistic": (),
    "exp": (),
    "sqrt": (),
    "clip_v2": (_REQUIRED, _REQUIRED),
    "clip": (_REQUIRED, _REQUIRED),
    "linear": (1.0, 0.0),
    "abs": (),
    "square": (),
    "log": (),
    "pow": (1.0, _REQUIRED),
    "soft_relu": (1.0,),
    "swish": (1.0,),
    "mish": (),
    "gelu_erf": (),
    "gelu_tanh": (),
    "hardsigmoid": (1 / 6, 0.5),
    "hardswish": (1 / 6, 0.5),
    "round": (),
}
ALGORITHMS = tuple(_PARAMETERS)
WITH_DST_FORM = ("relu", "elu", "tanh", "logistic", "exp", "sqrt", "clip_v2")
# PyTorch's names, with the defaults that they have there.
_ALIASES: dict[str, tuple[str, tuple[float | None, ...]]] = {
    "leaky_relu": ("relu", (0.01,)),
    "relu6": ("clip_v2", (0.0, 6.0)),
    "hardtanh": ("clip_v2", (-1.0, 1.0)),
    "sigmoid": ("logistic", ()),
    "softplus": ("soft_relu", (1.0,)),
    "logsigmoid": ("soft_relu", (-1.0,)),
    "silu": ("swish", (1.0,)),
    "gelu": ("gelu_erf", ()),
}
_NAMES = {name: (name, defaults) for name, defaults in _PARAMETERS.items()} | _ALIASES


class Activation(NamedTuple):
    algorithm: str
    alpha: float
    beta: float
    uses_dst: bool  # in its gradient

    @property
    def kind(self) -> str:
        """The formula to compile. ReLU without a slope has its own, being the commonest."""
        return "leaky_relu" if self.algorithm == "relu" and self.alpha else self.algorithm


def _parameter(
    name: str, argument: str, value: object, defaults: tuple[float | None, ...]
) -> float:
    """`defaults` is empty if the algorithm lacks this parameter."""
    if value is None:
        if defaults and defaults[0] is _REQUIRED:
            raise ValueError(f"{argument} is None; expected a number, as {name} has no default")
        return next(iter(defaults), None) or 0.0
    number = real(value, argument)
    if isnan(number) or (number and not defaults):
        expected = "a number" if defaults else f"None, as {name} has no {argument}"
        raise ValueError(f"{argument} is {value!r}; expected {expected}")
    return number


def parse_activation(
    name: object, alpha: object, beta: object, argument: str = "algorithm"
) -> Activation:
    base = name.removesuffix(USE_DST) if isinstance(name, str) else ""
    if base not in _NAMES or (base != name and _NAMES[base][0] not in WITH_DST_FORM):
        raise ValueError(
            f"{argument} is {name!r}; expected one of {', '.join(_NAMES)}, "
            f"or one of {', '.join(WITH_DST_FORM)} followed by {USE_DST}"
        )
    algorithm, defaults = _NAMES[base]
    first, second = (
        _parameter(base, "alpha", alpha, defaults),
        _parameter(base, "beta", beta, defaults[1:]),
    )
    if algorithm.startswith("clip") and first > second:
        raise ValueError(
            f"alpha is {first} and beta {second}; expected alpha ≤ beta, the bounds of {base}"
        )
    if algorithm == "soft_relu" and not first:
        raise ValueError(
            f"alpha is {alpha!r}; expected any other number, since {base} divides by it"
        )
    if base != name and algorithm in ("relu", "elu") and first < 0:
        raise ValueError(
            f"alpha is {first}; expected 0 or more, or {name} could not tell src's sign"
        )
    return Activation(algorithm, first, second, base != name)
