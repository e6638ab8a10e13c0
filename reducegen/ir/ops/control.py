"""Control flow, and the operations for debugging."""

from __future__ import annotations

from dataclasses import dataclass
from typing import ClassVar

from reducegen.errors import Span
from reducegen.ir.ops.operation import Effect, Operation, Region


@dataclass(frozen=True, slots=True, eq=False, kw_only=True)
class If(Operation):
    """Operand: the condition. The results are the yields of the arm taken."""

    then: Region
    otherwise: Region
    exits: tuple[Span, ...] = ()  # each `break`, `continue` or `return` that skips the arm, if that is why it is here

    effects: ClassVar = Effect.NONE

    @property
    def regions(self) -> tuple[Region, ...]:
        return self.then, self.otherwise


@dataclass(frozen=True, slots=True, eq=False, kw_only=True)
class Loop(Operation):
    """Runs the body at least once. Operands: the first values of its parameters.

    The body yields whether to go round again, and then the parameters' next values, which end as the results.
    """

    body: Region
    exits: tuple[Span, ...] = ()

    effects: ClassVar = Effect.DIVERTS

    @property
    def regions(self) -> tuple[Region, ...]:
        return (self.body,)


@dataclass(frozen=True, slots=True, eq=False, kw_only=True)
class Exit(Operation):
    """Ends the kernel for the threads whose operand is true. It is never inside a loop."""

    effects: ClassVar = Effect.DIVERTS


@dataclass(frozen=True, slots=True, eq=False, kw_only=True)
class Print(Operation):
    """A line from each thread, on the CPU executor. Back ends drop it."""

    texts: tuple[str, ...]  # before each operand, and after the last

    effects: ClassVar = Effect.WRITES


@dataclass(frozen=True, slots=True, eq=False, kw_only=True)
class Assert(Operation):
    """The CPU executor stops if the operand is false for a thread. Back ends drop it, unless the source wrote it."""

    problem: str  # what that thread does, as in "divides an integer by zero"
    message: str | None = None  # of the source's own `assert`, for a GPU to stop with

    @property
    def effects(self) -> Effect:
        return Effect.MAY_FAULT | Effect.OBSERVED | (Effect.NONE if self.message is None else Effect.WRITES)
