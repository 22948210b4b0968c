"""A list of kernel launches, and its compiled form.

Every kernel is called as `kernel(pointers, plan, index_type)`. `pointers` has the request's
arguments and then the scratch buffers. `plan` is a record, in which each `Size` and `Pitch` is a
run-time argument and all else is compiled in. So a new batch or image size costs a plan, and only
seldom a compilation.
"""

from __future__ import annotations

from collections import namedtuple
from collections.abc import Callable, Iterable, Sequence
from functools import cache
from math import gcd, prod
from typing import Any, NamedTuple, cast

import torch
import triton.language as tl
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource

from nbdnn.dispatch.offer import Offer
from nbdnn.gpu.assembler import compile_safely
from nbdnn.gpu.engine import INTERPRETER, Gpu
from nbdnn.gpu.formulas import storage_type
from nbdnn.layouts.memory_desc import MemoryDesc

_VECTOR_BYTES = 16
_NARROW_INDICES = 2**31 - 2**24  # with room for a tile that overhangs


class Size(int):
    """A run-time number."""


class Pitch(int):
    """A run-time stride or offset. Its alignment is compiled in, as is a value of 0 or 1."""


class Word(int):
    """64 run-time bits."""


class Launch(NamedTuple):
    kernel: Any
    plan: Any
    programs: int
    warps: int = 4
    stages: int = 1
    registers: int | None = None  # the most for each thread


class Schedule:
    """`packing` fills the scratch buffer `packed_slot` from the weights alone."""

    def __init__(self, arguments: Iterable[MemoryDesc], reach: int = 0) -> None:
        """`reach` bounds any index that is no offset in a buffer."""
        self.buffers = list(arguments)
        self.arguments, self._reach = [*range(len(self.buffers))], reach  # the slot of each
        self.launches: list[Launch] = []
        self.packing: Launch | None = None
        self.packed_slot = -1

    def reserve(self, desc: MemoryDesc) -> int:
        self.buffers.append(desc)
        return len(self.buffers) - 1

    def divert(self, position: int, desc: MemoryDesc) -> int:
        """Gives an argument a new slot, and leaves scratch in its place for the launches so far."""
        self.arguments[position] = self.reserve(desc)
        return self.arguments[position]

    @property
    def scratch(self) -> dict[int, MemoryDesc]:
        return {slot: each for slot, each in enumerate(self.buffers) if slot not in self.arguments}

    @property
    def all_launches(self) -> list[Launch]:
        return [self.packing, *self.launches] if self.packing else self.launches

    @property
    def is_wide(self) -> bool:
        sizes = (max(each.size, prod(each.shape)) for each in self.buffers)
        return max(self._reach, *sizes) >= _NARROW_INDICES

    @property
    def threads(self) -> int:
        return max((32 * launch.warps * launch.programs for launch in self.launches), default=0)

    @property
    def scratch_bytes(self) -> int:
        return sum(each.nbytes for each in self.scratch.values())


def offer_of(desc: Any, cycles: float, schedule: Callable[[], Schedule]) -> Offer:
    """Dispatch asks of a schedule only its `threads` and `scratch_bytes`, which these have too."""
    return Offer(desc, cycles, schedule=cast(Any, schedule))


@cache
def _sealed(kind: Any) -> Any:
    """A record's class with one more field, for a constant.

    Triton 3.6 notes a record's type as it fills in each constant. Unless one comes last, the type
    lacks those of nested records, and inside a loop they turn into None.
    """
    return namedtuple(kind.__name__, (*kind._fields, "seal"))


def _mapped(record: Any, change: Callable[[Any, tuple[int, ...]], Any], *path: int) -> Any:
    if not isinstance(record, tuple):
        return change(record, path)
    is_named = hasattr(record, "_fields")
    fields = (*record, 0) if is_named else record
    changed = [_mapped(field, change, *path, index) for index, field in enumerate(fields)]
    return _sealed(type(record))(*changed) if is_named else tuple(changed)


def _is_run_time(value: Any) -> bool:
    return isinstance(value, Size | Word) or (isinstance(value, Pitch) and value not in (0, 1))


def _argument(value: Any, path: tuple[int, ...]) -> Any:
    if _is_run_time(value):
        return int(value)
    return tl.constexpr(int(value) if isinstance(value, Pitch) else value)


def compiled(launch: Launch, schedule: Schedule, gpu: Gpu, aligned: bool = True) -> Any:
    """Triton's compiled kernel, whose `asm` has each stage's code. This needs no device."""
    wide = schedule.is_wide
    constants: dict[tuple[int, ...], Any] = {(2,): tl.int64 if wide else tl.int32}
    divisors: dict[tuple[int, ...], int] = {
        (0, slot): _VECTOR_BYTES for slot in range(len(schedule.buffers)) if aligned
    }

    def declared(value: Any, path: tuple[int, ...]) -> str:
        if not _is_run_time(value):
            constants[path] = _argument(value, path).value
            return "constexpr"
        if isinstance(value, Pitch):
            divisors[path] = gcd(value, 8)  # 8 of the narrowest factors fill a vector.
        return "i64" if wide or isinstance(value, Word) else "i32"

    pointers = (getattr(tl, storage_type(each.dtype)).name for each in schedule.buffers)
    types = tuple("*" + name.replace("int", "i") for name in pointers)
    signature = types, _mapped(launch.plan, declared, 1), "constexpr"
    known = tuple(constants.items()), tuple(divisors.items())
    limits = launch.warps, launch.stages, launch.registers
    return _compiled(launch.kernel, signature, *known, limits, gpu)


@cache
def _compiled(
    kernel: Any, signature: Any, constants: Any, divisors: Any, limits: Any, gpu: Gpu
) -> Any:
    attributes = {path: [["tt.divisibility", divisor]] for path, divisor in divisors}
    source = ASTSource(kernel, dict(zip(kernel.arg_names, signature)), dict(constants), attributes)
    # The formulas say where they fuse, and they keep subnormals.
    exact = {"enable_fp_fusion": False, "enable_reflect_ftz": False}
    options = dict(zip(("num_warps", "num_stages", "maxnreg"), limits)) | exact
    return compile_safely(source, GPUTarget("cuda", gpu.capability, 32), options)


def _has_finished(device: torch.device) -> bool:
    """Waits for the stream, so that others may read what it wrote. A graph's capture cannot."""
    if device.type == "cuda":
        if torch.cuda.is_current_stream_capturing():
            return False
        torch.cuda.current_stream().synchronize()
    return True


class Program:
    """Runs a schedule on the current device and stream. Any number of threads may do so at once."""

    def __init__(self, schedule: Schedule, gpu: Gpu) -> None:
        self._schedule, self._gpu = schedule, gpu
        self._launches, self._slots = schedule.all_launches, range(len(schedule.buffers))
        self._types = [getattr(torch, storage_type(each.dtype)) for each in schedule.buffers]
        self._scratch = [(slot, each.size) for slot, each in schedule.scratch.items()]
        packing = schedule.packing
        self._packing = packing and (packing.plan.src, schedule.buffers[schedule.packed_slot])
        self._runners: dict[bool, list[tuple[Any, Any]]] = {}  # by alignment

    def run(self, tensors: Sequence[torch.Tensor], kept: dict[Any, Any] | None = None) -> None:
        """Packed weights are taken from `kept`, or left there, if it is given."""
        device, packed_slot = tensors[0].device, self._schedule.packed_slot
        buffers = dict(zip(self._schedule.arguments, tensors))
        if is_packed := kept is not None and self._packing in kept:
            buffers[packed_slot] = kept[self._packing]
        for slot, size in self._scratch:
            if slot not in buffers:
                buffers[slot] = torch.empty(size, dtype=self._types[slot], device=device)
        if self._gpu is INTERPRETER:
            self._interpret([buffers[slot] for slot in self._slots], is_packed)
        else:
            self._launch(tuple([buffers[slot].data_ptr() for slot in self._slots]), is_packed)
        if kept is not None and self._packing and not is_packed and _has_finished(device):
            kept.setdefault(self._packing, buffers[packed_slot])

    def _launch(self, pointers: tuple[int, ...], first: int) -> None:
        aligned = gcd(*pointers) % _VECTOR_BYTES == 0
        if (runners := self._runners.get(aligned)) is None:
            runners = self._runners[aligned] = [
                (
                    compiled(launch, self._schedule, self._gpu, aligned)[launch.programs, 1, 1],
                    _mapped(launch.plan, _argument),
                )
                for launch in self._launches
            ]
        for runner, plan in runners[first:]:
            runner(pointers, plan, None)

    def _interpret(self, buffers: list[torch.Tensor], first: int) -> None:
        pointers = tuple(each.detach().view(dtype) for each, dtype in zip(buffers, self._types))
        index_type = tl.int64 if self._schedule.is_wide else tl.int32
        for launch in self._launches[first:]:
            launch.kernel[(launch.programs,)](pointers, _mapped(launch.plan, _argument), index_type)
