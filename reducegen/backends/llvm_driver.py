"""Runs LLVM on a module's text."""

from __future__ import annotations

import threading
from functools import cache
from pathlib import Path
from typing import Any

from reducegen.cache import cached

_LOCK = threading.Lock()  # modules share LLVM's global context, and target machines are reused


def assemble(llvm_ir: str, triple: str, cpu: str, features: str) -> str:
    """Optimises the module, and gives the target's assembly."""
    import llvmlite

    # The IR holds all that came before it; this file's own text stands for how LLVM is run.
    key = llvm_ir, triple, cpu, features, llvmlite.__version__, Path(__file__).read_bytes()
    return cached("assembly", key, lambda: _run_llvm(llvm_ir, triple, cpu, features).encode()).decode()


def _run_llvm(llvm_ir: str, triple: str, cpu: str, features: str) -> str:
    with _LOCK:
        llvm = _binding()
        machine = _machine(triple, cpu, features)
        with llvm.create_context() as context, llvm.parse_assembly(llvm_ir, context) as module:
            module.data_layout = str(machine.target_data)
            module.verify()
            # The pipeline must come from the target machine: only then does it know not to duplicate a barrier.
            builder = llvm.create_pass_builder(machine, llvm.create_pipeline_tuning_options(speed_level=3))
            builder.getModulePassManager().run(module, builder)
            return str(machine.emit_assembly(module))


@cache
def _binding() -> Any:
    import llvmlite.binding as llvm

    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    return llvm


@cache
def _machine(triple: str, cpu: str, features: str) -> Any:
    return _binding().Target.from_triple(triple).create_target_machine(cpu=cpu, features=features, opt=3)
