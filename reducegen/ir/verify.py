"""Checks that IR is well formed. A failure here is a fault in the compiler, never in the user's program."""

from __future__ import annotations

from collections.abc import Sequence

from reducegen.errors import CompileError
from reducegen.ir.ops import (
    COMPARISONS,
    Argument,
    Compute,
    Const,
    If,
    Kernel,
    Load,
    Loop,
    Op,
    Opcode,
    Operand,
    Region,
    Shuffle,
    Store,
    Value,
    regions,
)
from reducegen.ir.types import BOOL, I32, I64, U32, Scalar


def verify(kernel: Kernel) -> Kernel:
    """Returns the kernel, if each value is defined before its uses and all the types agree."""
    visible = {item.value for item in (*kernel.parameters, *kernel.dimensions) if isinstance(item, Argument)}
    _verify_region(kernel.prologue, visible)
    visible.update(result for op in kernel.prologue.ops for result in op.results)
    _verify_region(kernel.body, visible)
    return kernel


def _verify_region(region: Region, visible: set[Value], owner: Op | None = None) -> None:
    defined = list(region.parameters)
    visible.update(defined)
    for op in region.ops:
        _require(_are_visible(op.operands, visible), op, "reads a value that is not defined")
        _require(_types_agree(op), op, "has operands of the wrong types")
        for inner in regions(op):
            _verify_region(inner, visible, op)
        _require(visible.isdisjoint(op.results), op, "defines a value twice")
        visible.update(op.results)
        defined += op.results
    if owner:
        _require(_are_visible(region.yields, visible), owner, "yields a value that is not defined")
    visible.difference_update(defined)


def _are_visible(operands: Sequence[Operand], visible: set[Value]) -> bool:
    return all(isinstance(operand, Const) or operand in visible for operand in operands)


def _types(operands: Sequence[Operand]) -> list[Scalar]:
    return [operand.type for operand in operands]


def _types_agree(op: Op) -> bool:
    given, results = _types(op.operands), _types(op.results)
    match op:
        case Compute(opcode=Opcode.CONVERT):
            return True
        case Compute(opcode=Opcode.BITCAST):
            return given[0].bits == results[0].bits
        case Compute(opcode=Opcode.SELECT):
            return given == [BOOL, *results, *results]
        case Compute():
            return len(set(given)) == 1 and results[0] is (BOOL if op.opcode in COMPARISONS else given[0])
        case If():
            return given == [BOOL] and _types(op.then.yields) == _types(op.otherwise.yields) == results
        case Loop():
            return given == results == _types(op.body.parameters) and _types(op.body.yields) == [BOOL, *given]
        case Load() | Store():
            rank = len(op.array.shape)
            return given[:rank] == [I64] * rank and set(given[rank:] + results) == {op.array.element}
        case Shuffle():
            return given == [U32, I32]
    return True


def _require(holds: bool, op: Op, problem: str) -> None:
    if not holds:
        raise CompileError(f"internal: {type(op).__name__} {problem}", op.span, hint="this is a fault in reducegen")
