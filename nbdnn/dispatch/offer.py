"""What an implementation is asked, and its two possible answers."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Protocol

from nbdnn.layouts.memory_desc import MemoryDesc
from nbdnn.runtime.program import Engine, Schedule

if TYPE_CHECKING:
    from nbdnn.dispatch.primitive import PrimitiveDesc


class Request(Hashable, Protocol):
    """An immutable description of an operation, such as a `ConvDesc`."""

    @property
    def kind(self) -> str:
        """The list of implementations to search."""

    @property
    def arguments(self) -> Mapping[str, MemoryDesc]:
        """The tensors of a run by keyword, in the order in which a schedule numbers them."""

    @property
    def outputs(self) -> tuple[str, ...]:
        """The arguments that are written."""

    @property
    def runs_in_place(self) -> bool:
        """Whether an input may be the very same memory as an output."""

    def check_values(self, arrays: Mapping[str, Any]) -> None:
        """Raise if an argument's values, such as a scale's, make no sense."""


class Skip(Exception):
    """Raised by an implementation that cannot take a request, with the reason. Never for speed."""


@dataclass(frozen=True)
class Offer:
    """An implementation's acceptance.

    `desc` is the request with every `any` layout resolved, and `cycles` its estimated cost on one
    core. The work is either `run`, a function of `Tensor`s by keyword, or `schedule`, which plans
    compiled kernels if the offer is taken.
    """

    desc: Any
    cycles: float
    run: Callable[..., object] | None = None
    schedule: Callable[[], Schedule] | None = None
    nested: tuple[PrimitiveDesc, ...] = ()

    def __post_init__(self) -> None:
        if (self.run is None) == (self.schedule is None):
            raise TypeError("an Offer has both or neither of run and schedule; expected one")


Implementation = Callable[[Any, Engine], Offer]
