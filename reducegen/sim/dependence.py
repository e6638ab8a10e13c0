"""Backward slices: what a value is computed from."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cached_property

from reducegen.ir.ops import Atomic, ClusterGather, If, Load, Loop, Op, Operand, Value
from reducegen.sim.program import Program


class Dependence:
    def __init__(self, program: Program) -> None:
        self.program = program

    @cached_property
    def definitions(self) -> dict[Operand, tuple[int, Op, Sequence[Operand]]]:
        """For each value: its step, its operation, and what it comes from, in the order of `_sources`."""
        found: dict[Operand, tuple[int, Op, Sequence[Operand]]] = {}
        for at, op in self.program.operations():
            for position, result in enumerate(op.results):
                found[result] = at, op, _sources(op, position)
                if isinstance(op, Loop):
                    found[op.body.parameters[position]] = found[result]
        return found

    def conditions(self, at: int) -> Iterator[Operand]:
        """What decides whether a step runs, and how often."""
        return (op.operands[0] if isinstance(op, If) else op.body.yields[0] for op in self.program.enclosing[at])

    def slice(
        self, roots: Iterable[Operand], within: range, is_opaque: Callable[[Op], bool] = lambda op: False
    ) -> set[Value]:
        """The roots and all that they come from, as far as steps in the range define them."""
        values: set[Value] = set()
        pending = list(roots)
        while pending:
            value = pending.pop()
            if isinstance(value, Value) and value not in values and value in self.definitions:
                at, op, sources = self.definitions[value]
                if at in within and not is_opaque(op):
                    values.add(value)
                    pending += sources
        return values

    def reads(self, values: Iterable[Value]) -> set[Load | Atomic]:
        """Those accesses to memory that give any of the values."""
        return {op for value in values if isinstance(op := self.definitions[value][1], Load | Atomic)}


def _sources(op: Op, position: int) -> Sequence[Operand]:
    match op:
        case If():
            return op.operands[0], op.then.yields[position], op.otherwise.yields[position]
        case Loop():
            return op.operands[position], op.body.yields[0], op.body.yields[position + 1]
        case ClusterGather():
            return op.operands[1:]
    return op.operands
