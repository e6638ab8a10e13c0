"""The part of a kernel on which some conditions depend. Nothing else is analysed."""

from __future__ import annotations

from collections.abc import Iterable

from reducegen.ir.ops import Aligned, Compute, If, Kernel, Load, Loop, Op, Operand, ShuffleCall, Value, walk

Control = If | Loop | ShuffleCall  # a broadcast's rank must be uniform, as a condition must


def condition_of(control: Control) -> Operand:
    return control.body.yields[0] if isinstance(control, Loop) else control.operands[-1]


class Dependence:
    def __init__(self, kernel: Kernel) -> None:
        self.definitions: dict[Operand, tuple[Op, int]] = {}
        for op in (*walk(kernel.prologue), *walk(kernel.body)):
            for values in (op.results, op.body.parameters if isinstance(op, Loop) else ()):
                self.definitions.update((value, (op, position)) for position, value in enumerate(values))

    def slice(self, operands: Iterable[Operand]) -> dict[Op | Operand, None]:
        """The values that these depend on, and the operations that define those, in a fixed order."""
        found: dict[Op | Operand, None] = {}
        pending = list(operands)
        while pending:
            if (value := pending.pop()) in found or not isinstance(value, Value):
                continue
            found[value] = None
            if value in self.definitions:
                op, position = self.definitions[value]
                found[op] = None
                pending += _inputs(op, position)
        return found


def _inputs(op: Op, position: int) -> Iterable[Operand]:
    if isinstance(op, If):
        return condition_of(op), op.then.yields[position], op.otherwise.yields[position]
    if isinstance(op, Loop):
        return condition_of(op), op.operands[position], op.body.parameters[position], op.body.yields[position + 1]
    return op.operands if isinstance(op, Compute | Load | Aligned | ShuffleCall) else ()
