"""A GPU compiler that specialises in reductions."""

from reducegen.errors import CompileError, Error, LaunchError
from reducegen.module import Module, compile

__all__ = ["CompileError", "Error", "LaunchError", "Module", "compile"]
