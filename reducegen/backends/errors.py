"""What a back end says of an operation that the passes should not have left for it."""

from __future__ import annotations

from reducegen.errors import CompileError
from reducegen.ir.ops import Op
from reducegen.targets import Target


def cannot_spell(op: Op, target: Target) -> CompileError:
    return CompileError(
        f"internal: {target.name} has no {type(op).__name__}", op.span, hint="this is a fault in reducegen"
    )
