"""Runs LLVM on a module's text."""

from __future__ import annotations

import hashlib
import threading
from functools import cache
from pathlib import Path
from typing import Any, Literal

from reducegen.cache import cached
from reducegen.errors import CompileError

Passes = Literal["full", "short"]

_LOCK = threading.Lock()  # modules share LLVM's global context, and target machines are reused


def assemble(llvm_ir: str, triple: str, cpu: str, features: str, passes: Passes = "full") -> str:
    """Optimises the module, and gives the target's assembly."""
    return _compile("assembly", llvm_ir, triple, cpu, features, passes).decode()


def object_code(llvm_ir: str, triple: str, cpu: str, features: str) -> bytes:
    return _compile("object", llvm_ir, triple, cpu, features, "full")


def _compile(kind: str, llvm_ir: str, triple: str, cpu: str, features: str, passes: Passes) -> bytes:
    key = llvm_ir, triple, cpu, features, passes, _own_version()
    return cached(kind, key, lambda: _run_llvm(kind, llvm_ir, triple, cpu, features, passes))


@cache
def _own_version() -> tuple[str, str]:
    """The IR holds all that came before it; this file's own text stands for how LLVM is run."""
    import llvmlite

    return llvmlite.__version__, hashlib.sha256(Path(__file__).read_bytes()).hexdigest()


def _run_llvm(kind: str, llvm_ir: str, triple: str, cpu: str, features: str, passes: Passes) -> bytes:
    with _LOCK:
        llvm = _binding()
        machine = _machine(triple, cpu, features)
        with llvm.create_context() as context, llvm.parse_assembly(llvm_ir, context) as module:
            module.data_layout = str(machine.target_data)
            module.verify()
            # The pipeline must come from the target machine: only then does it know not to duplicate a barrier.
            builder = llvm.create_pass_builder(machine, llvm.create_pipeline_tuning_options(speed_level=3))
            (builder.getModulePassManager() if passes == "full" else _short_pipeline()).run(module, builder)
            return bytes(machine.emit_object(module) if kind == "object" else machine.emit_assembly(module).encode())


def _short_pipeline() -> Any:
    """Code generation adds passes of its own, which number values, forward stores and share addresses."""
    manager = _binding().create_new_module_pass_manager()
    manager.add_simplify_cfg_pass()
    manager.add_sccp_pass()
    manager.add_instruction_combine_pass()
    manager.add_simplify_cfg_pass()
    manager.add_reassociate_pass()
    manager.add_instruction_combine_pass()
    return manager


@cache
def _binding() -> Any:
    import llvmlite.binding as llvm

    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    # These compare every address with every earlier one; `offsets` does their work. Only GPU targets run them.
    llvm.set_option("reducegen", "-opt-disable=slsr,nary-reassociate")
    return llvm


@cache
def _machine(triple: str, cpu: str, features: str) -> Any:
    return _target(triple).create_target_machine(cpu=cpu, features=features, opt=3)


@cache
def _target(triple: str) -> Any:
    try:
        target = _binding().Target.from_triple(triple)
    except RuntimeError:
        raise CompileError(f"this build of llvmlite has no back end for {triple}") from None
    if triple.startswith("amdgcn"):
        # It would add up a wave's atomics first, and so hand back floats that no order of the adds gives.
        _binding().set_option("reducegen", "-amdgpu-atomic-optimizer-strategy=None")
    return target
