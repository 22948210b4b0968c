"""From a spec to optimised IR, assembly or object code, for any target, this machine's or not."""

from __future__ import annotations

import pkgutil
from functools import cache

import llvmlite.binding as llvm
from numba.core.compiler_lock import global_compiler_lock

from nbdnn.runtime.frontend import lower
from nbdnn.runtime.signals import deferred_signals
from nbdnn.runtime.spec import Spec
from nbdnn.simd.target import Target
from nbdnn.simd.values import compiling_for


@cache
def _machine(target: Target) -> llvm.TargetMachine:
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    return llvm.Target.from_triple(target.triple).create_target_machine(
        cpu=target.cpu,
        features=",".join("+" + feature for feature in target.features),
        opt=3,
        reloc="pic",
        codemodel="small",
    )


def _optimised(spec: Spec, target: Target, name: str) -> llvm.ModuleRef:
    compiling_for.set(target)
    module = lower(pkgutil.resolve_name(spec.factory)(spec), name, target.attributes)
    machine = _machine(target)
    module.triple, module.data_layout = target.triple, str(machine.target_data)
    # The verbs have already vectorised and unrolled what should be.
    tuning = llvm.create_pipeline_tuning_options(speed_level=2)
    tuning.loop_vectorization = tuning.slp_vectorization = False
    tuning.loop_unrolling = tuning.loop_interleaving = False
    passes = llvm.create_pass_builder(machine, tuning)
    passes.getModulePassManager().run(module, passes)
    return module


def object_code(spec: Spec, target: Target, name: str) -> bytes:
    with global_compiler_lock:
        return bytes(_machine(target).emit_object(_optimised(spec, target, name)))


def llvm_ir(spec: Spec, target: Target) -> str:
    with global_compiler_lock, deferred_signals():
        return str(_optimised(spec, target, "kernel"))


def assembly(spec: Spec, target: Target) -> str:
    with global_compiler_lock, deferred_signals():
        return str(_machine(target).emit_assembly(_optimised(spec, target, "kernel")))
