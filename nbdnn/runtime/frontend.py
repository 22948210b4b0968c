"""`@njit` for kernels: Numba types and lowers them, and stops at LLVM IR.

Numba's own back end would optimise and assemble every helper by itself, for the host CPU alone.
Stopping early lets `backend.py` do that once for the whole kernel, and for any target.
"""

from __future__ import annotations

import copy
import importlib
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from types import SimpleNamespace
from typing import Any

import llvmlite.binding as llvm
from llvmlite import ir
from numba import types
from numba.core import codegen, compiler, cpu, typed_passes, typing, untyped_passes
from numba.core.compiler_machinery import PassManager
from numba.core.dispatcher import Dispatcher
from numba.core.typing import templates

from nbdnn.runtime.record_types import numba_type
from nbdnn.simd.values import I64


class _IrLibrary(codegen.CPUCodeLibrary):
    def _optimize_functions(self, module: llvm.ModuleRef) -> None:
        """Left to the back end."""

    def _optimize_final_module(self) -> None:
        """Left to the back end."""

    def _finalize_final_module(self) -> None:
        self._finalized = True


class _TypingContext(typing.Context):
    def load_additional_registries(self) -> None:
        """Kernels use none of Numba's NumPy, containers or strings, which are slow to load."""

    def install_registry(self, registry: templates.Registry) -> None:
        super().install_registry(_without_overloaded_methods(registry))


@cache
def _without_overloaded_methods(registry: templates.Registry) -> templates.Registry:
    """Installing even one of those would load all of the above, and SciPy too."""
    kept = copy.copy(registry)
    overloaded = templates._OverloadAttributeTemplate
    kept.attributes = [each for each in registry.attributes if not issubclass(each, overloaded)]
    return kept


class _TargetContext(cpu.CPUContext):
    def load_additional_registries(self) -> None:
        for name in ("builtins", "iterators", "numbers", "rangeobj", "tupleobj"):
            importlib.import_module("numba.cpython." + name)

    def post_lowering(self, module: ir.Module, library: _IrLibrary) -> None:
        """Kernels allocate nothing, so Numba's runtime is not linked in."""

    def get_executable(self, library: _IrLibrary, function: Any, environment: Any) -> object:
        """In place of an entry point, which Numba then uses only to tell functions apart."""
        library.finalize()
        return object()


_typing_context = _TypingContext()


class _IrDispatcher(Dispatcher):
    targetdescr = SimpleNamespace(
        options=cpu.CPUTargetOptions,
        typing_context=_typing_context,
        target_context=_TargetContext(_typing_context),
    )

    def get_call_template(self, arguments: Any, keywords: Any) -> Any:
        # One compile serves constants and variables alike; LLVM folds the constants later.
        return super().get_call_template(tuple(map(types.unliteral, arguments)), keywords)

    def add_overload(self, result: Any) -> None:
        self.overloads[tuple(result.signature.args)] = result

    def __call__(self, *arguments: Any) -> None:
        raise TypeError(f"{self.py_func.__name__} is part of a kernel; Python cannot call it")


class _IrCompiler(compiler.CompilerBase):
    def define_pipelines(self) -> list[PassManager]:
        state = self.state
        state.library = _IrLibrary(state.targetctx.codegen(), state.func_id.func_qualname)
        # Kernels hold no arrays, closures or exceptions, so most of Numba's passes have no work.
        passes = PassManager("nbdnn")
        for step in (
            untyped_passes.TranslateByteCode,
            untyped_passes.FixupArgs,
            untyped_passes.IRProcessing,
            untyped_passes.DeadBranchPrune,
            untyped_passes.GenericRewrites,
            untyped_passes.ReconstructSSA,
            typed_passes.NopythonTypeInference,
            typed_passes.PreLowerStripPhis,
            typed_passes.IRLegalization,
            typed_passes.NativeLowering,
            typed_passes.NoPythonBackend,
        ):
            passes.add_pass(step)
        passes.finalize()
        return [passes]


def njit(function: Callable[..., Any]) -> Callable[..., Any]:
    """A kernel, or a helper that is inlined into kernels."""
    options = {
        "nopython": True,
        "forceinline": True,
        "error_model": "numpy",
        "_nrt": False,
        "no_cpython_wrapper": True,
        "no_cfunc_wrapper": True,
    }
    return _IrDispatcher(function, targetoptions=options, pipeline_class=_IrCompiler)


@dataclass(frozen=True)
class Entry:
    """A kernel and its arguments: a record class, a NumPy dtype for a pointer, or `int` for each.

    With `variants`, the kernel is cloned for each value from 1 to `variants` of its second
    argument, so that LLVM can drop the work on rows which that value leaves unused.
    """

    function: Any
    arguments: tuple[Any, ...]
    variants: int = 0


def lower(entry: Entry, name: str, attributes: tuple[str, ...]) -> llvm.ModuleRef:
    """A module whose only visible function, `name`, runs the kernel by the C calling convention."""
    argument_types = tuple(map(numba_type, entry.arguments))
    entry.function.compile(argument_types)
    result = entry.function.overloads[argument_types]
    context = result.target_context

    wrapper_module = context.create_module(name)
    inner = context.declare_function(wrapper_module, result.fndesc)
    signature = ir.FunctionType(I64, [context.get_value_type(t) for t in argument_types])
    wrapper = ir.Function(wrapper_module, signature, name)
    for attribute in ("nounwind", '"no-builtins"', *attributes):
        set.add(wrapper.attributes, attribute)  # llvmlite's own add() knows only a few names.

    def emit_body(block: ir.Block, arguments: list[ir.Value]) -> None:
        body, returns = ir.IRBuilder(block), result.signature.return_type
        _, value = context.call_conv.call_function(body, inner, returns, argument_types, arguments)
        body.ret(I64(0) if returns is types.none else value)

    start, general = wrapper.append_basic_block(), wrapper.append_basic_block()
    if entry.variants:
        plan, selector, *others = wrapper.args
        switch = ir.IRBuilder(start).switch(selector, general)
        emit_body(general, [plan, I64(entry.variants), *others])
        for value in range(1, entry.variants):
            switch.add_case(value, block := wrapper.append_basic_block())
            emit_body(block, [plan, I64(value), *others])
    else:
        ir.IRBuilder(start).branch(general)
        emit_body(general, list(wrapper.args))

    module = llvm.parse_assembly(str(wrapper_module))
    module.link_in(result.library._final_module, preserve=True)
    for symbol in (*module.functions, *module.global_variables):
        if not symbol.is_declaration and symbol.name != name:
            symbol.linkage = "internal"
    return module
