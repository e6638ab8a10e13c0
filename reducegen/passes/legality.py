"""Checks a lowered kernel against its target. LLVM ends the process on what a target lacks, so nothing may slip by."""

from __future__ import annotations

from itertools import chain

from reducegen.errors import CompileError
from reducegen.ir.ops import Atomic, Kernel, Value, walk
from reducegen.ir.types import F64, Scalar
from reducegen.targets import Feature, Target


def check_legality(kernel: Kernel, target: Target) -> None:
    if target.live_bytes and (held := _most_live_bytes(kernel)) > target.live_bytes:
        message = (
            f"a thread of `{kernel.name}` holds {held} bytes at once, but {target.name} allows {target.live_bytes}"
        )
        raise CompileError(message, kernel.span, hint="use fewer or shorter register arrays")
    for op in walk(kernel.body):
        if isinstance(op, Atomic) and op.operator == "add" and not _can_add(op.array.element, target):
            hint = "add to an array of f32, and convert that afterwards" if op.array.element.is_half else None
            raise CompileError(f"{target.name} has no `atomic_add` for {op.array.element}", op.span, hint=hint)


def _can_add(type: Scalar, target: Target) -> bool:
    return Feature.ATOMIC_F64 in target.features if type is F64 else target.has_half_atomics or not type.is_half


def _most_live_bytes(kernel: Kernel) -> int:
    """An estimate, which takes the operations as one straight line."""
    live: set[Value] = set()
    held = most = 0
    for op in reversed(list(walk(kernel.body))):
        born = live.intersection(chain(op.results, *(inner.parameters for inner in op.regions)))
        read = {operand for operand in op.operands if isinstance(operand, Value)} - live
        live -= born
        live |= read
        held += sum(value.type.bytes for value in read) - sum(value.type.bytes for value in born)
        most = max(most, held)
    return most
