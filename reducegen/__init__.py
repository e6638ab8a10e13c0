"""A GPU compiler that specialises in reductions."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from reducegen.errors import CompileError, CompileWarning, Error, LaunchError
from reducegen.module import Module, compile
from reducegen.runtime.code import SpecialisedCall

if TYPE_CHECKING:
    from reducegen import ops
    from reducegen.fusion.function import FusedFunction, fuse
    from reducegen.proof.report import Report
    from reducegen.runtime.call import KernelFunction

__all__ = [
    "CompileError",
    "CompileWarning",
    "Error",
    "FusedFunction",
    "KernelFunction",
    "LaunchError",
    "Module",
    "Report",
    "SpecialisedCall",
    "compile",
    "fuse",
    "ops",
]

# These load at their first use, since compiling needs neither NumPy nor the proofs.
_LATE = {
    "fuse": "reducegen.fusion.function",
    "FusedFunction": "reducegen.fusion.function",
    "KernelFunction": "reducegen.runtime.call",
    "Report": "reducegen.proof.report",
}


def __getattr__(name: str) -> Any:
    if name == "ops":
        return import_module(f"{__name__}.ops")
    if name not in _LATE:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(_LATE[name]), name)


def __dir__() -> list[str]:
    return sorted({*__all__, *(name for name in globals() if name.startswith("__"))})
