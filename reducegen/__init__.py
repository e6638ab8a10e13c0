"""A GPU compiler that specialises in reductions."""

from importlib import import_module
from types import ModuleType

from reducegen.errors import CompileError, Error, LaunchError
from reducegen.module import Module, compile

__all__ = ["CompileError", "Error", "LaunchError", "Module", "compile"]


def __getattr__(name: str) -> ModuleType:
    """`reducegen.ops` loads at its first use, since compiling does not need NumPy."""
    if name != "ops":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return import_module(f"{__name__}.ops")
