"""Checks a lowered kernel against its target. LLVM ends the process on what a target lacks, so nothing may slip by."""

from __future__ import annotations

import math

from reducegen.errors import CompileError
from reducegen.ir.ops import Array, Atomic, Const, Kernel, walk
from reducegen.ir.types import F64
from reducegen.targets import Feature, Target

_SHARED_ALIGNMENT = 16


def check_legality(kernel: Kernel, target: Target) -> None:
    needed = sum(map(_bytes, kernel.shared))
    if needed > target.shared_bytes:
        message = f"`{kernel.name}` needs {needed} bytes of shared memory, but {target.name} has {target.shared_bytes}"
        raise CompileError(message, max(kernel.shared, key=_bytes).span)
    for op in walk(kernel.body):
        is_f64_add = isinstance(op, Atomic) and op.array.element is F64 and op.operator == "add"
        if is_f64_add and Feature.ATOMIC_F64 not in target.features:
            raise CompileError(f"{target.name} has no `atomic_add` for f64", op.span)


def _bytes(array: Array) -> int:
    size = math.prod(size.bits for size in array.shape if isinstance(size, Const)) * array.element.bytes
    return size + -size % _SHARED_ALIGNMENT
