"""A region as a flat list of steps, so that threads can stop at any one and go on later.

If  ...then...  Else  ...otherwise...  EndIf            Loop  ...body...  EndLoop
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property

from reducegen.ir.ops import If, Loop, Op, Operand, Region, Value


@dataclass(frozen=True, slots=True, eq=False)
class Else:
    op: If


@dataclass(frozen=True, slots=True, eq=False)
class EndIf:
    op: If


@dataclass(frozen=True, slots=True, eq=False)
class EndLoop:
    op: Loop
    start: int  # the first step of the body


Closer = Else | EndIf | EndLoop
Step = Op | Closer


class Program:
    def __init__(self, region: Region) -> None:
        self.steps: list[Step] = []
        self.enclosing: list[tuple[If | Loop, ...]] = []  # for each step, outermost first
        self.closers: list[int] = []  # for each step, the one that closes its region
        self.extents: dict[Loop, range] = {}  # from `Loop` to `EndLoop`
        self.ops: dict[int, Op] = {}  # the steps that close nothing
        self._live: dict[int, list[Value]] = {}
        self._add(region, (), None)

    def _add(self, region: Region, enclosing: tuple[If | Loop, ...], closer: Closer | None) -> None:
        own = []
        for op in region.ops:
            own.append(at := self._append(op, enclosing))
            self.ops[at] = op
            if isinstance(op, If):
                self._add(op.then, (*enclosing, op), Else(op))
                self._add(op.otherwise, (*enclosing, op), EndIf(op))
            elif isinstance(op, Loop):
                self._add(op.body, (*enclosing, op), EndLoop(op, at + 1))
                self.extents[op] = range(at, len(self.steps))
        end = len(self.steps)
        if closer:
            own.append(self._append(closer, enclosing))
        for at in own:
            self.closers[at] = end

    def _append(self, step: Step, enclosing: tuple[If | Loop, ...]) -> int:
        self.steps.append(step)
        self.enclosing.append(enclosing)
        self.closers.append(0)
        return len(self.steps) - 1

    def operations(self, within: range | None = None) -> Iterable[tuple[int, Op]]:
        return self.ops.items() if within is None else ((at, self.ops[at]) for at in within if at in self.ops)

    def live(self, at: int) -> list[Value]:
        """The values that are defined before a step, and that it or a later one may read."""
        if at not in self._live:
            self._live[at] = [value for value, (first, last) in self._lifetimes.items() if first < at <= last]
        return self._live[at]

    @cached_property
    def _lifetimes(self) -> dict[Value, tuple[int, int]]:
        lifetimes: dict[Value, tuple[int, int]] = {}
        for at, step in enumerate(self.steps):
            read, defined = _reads_and_definitions(step)
            loops = [self.extents[op] for op in self.enclosing[at] if isinstance(op, Loop)]
            for value in read:
                if isinstance(value, Value) and value in lifetimes:
                    first, last = lifetimes[value]
                    again = next((loop.stop - 1 for loop in loops if loop.start > first), at)  # in every round
                    lifetimes[value] = first, max(last, again)
            for value in defined:
                lifetimes.setdefault(value, (at, at))
        return lifetimes


def _reads_and_definitions(step: Step) -> tuple[Sequence[Operand], Sequence[Value]]:
    match step:
        case If():
            return step.operands, ()
        case Else(op):
            return op.then.yields, op.results
        case EndIf(op):
            return (*op.operands, *op.results, *op.otherwise.yields), ()
        case Loop():
            return step.operands, step.body.parameters
        case EndLoop(op):
            return (*op.body.yields, *op.body.parameters), op.results
    return step.operands, step.results
