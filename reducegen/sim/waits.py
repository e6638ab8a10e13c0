"""Which loops may be waiting for another thread, and which state decides whether they ever end.

A count of the rounds, or a growing delay, is no part of that state unless the loop's end depends on it. Nor is what
the loop writes beside a flag: a write's value counts only once that write has hit a polled element.

A count may also just pick what to poll, or when, as in `flags[k % 4]`. Then the state never repeats, but the loop gets
nowhere. Its progress is the state without such counts.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence, Set
from functools import cache, partial

from reducegen.ir.ops import (
    Array,
    Atomic,
    Barrier,
    Compute,
    Const,
    Effect,
    If,
    Load,
    Loop,
    Op,
    Opcode,
    Operand,
    PredicatedStore,
    Store,
    Value,
)
from reducegen.sim.dependence import Dependence

LONGEST_PERIOD = 1024  # of a remainder that is taken to go round and round


def _never(op: Op) -> bool:
    return False


class Waits:
    def __init__(self, dependence: Dependence, hits: frozenset[Op] | None = None) -> None:
        """`hits` are the writes that have hit a polled element. By default any may."""
        self.dependence, self.program, self.hits = dependence, dependence.program, hits
        self.state, self.progress = cache(self._state), cache(partial(self._state, is_opaque=self._only_picks))
        reads = {loop: self._closure(loop, [loop.body.yields[0]], set())[1] for loop in self.program.extents}
        self.reading = {loop for loop, found in reads.items() if found}  # their end depends on what they read
        self.polling = {loop for loop in self.reading if any(Effect.ATOMIC in op.effects for op in reads[loop])}
        self.polls = _of_writable(op for found in reads.values() for op in found)  # the reads that are state
        self.arrays: set[Array] = set()
        while not self.arrays >= (arrays := {op.array for op in self.polls}):
            self.arrays = arrays
            self.polls |= _of_writable(op for loop in reads for op in dependence.reads(self._state(loop)))

    def _state(self, loop: Loop, is_opaque: Callable[[Op], bool] = _never) -> set[Value]:
        """The values in a loop that bear on its end, or on that of any other thread's loop."""
        roots = [loop.body.yields[0]]
        for at, op in self.program.operations(self.program.extents[loop]):
            if isinstance(op, Loop) and op in self.reading:
                roots += self.dependence.conditions(at + 1)
            elif isinstance(op, Barrier):
                roots += self.dependence.conditions(at)
        return self._closure(loop, roots, self.arrays, is_opaque)[0]

    def _only_picks(self, op: Op) -> bool:
        """Whether it is an atomic load, or a small remainder of a count."""
        if isinstance(op, Compute) and op.opcode in (Opcode.REM, Opcode.AND) and op.results[0].type.is_integer:
            count, divisor = op.operands
            return isinstance(divisor, Const) and divisor.bits <= LONGEST_PERIOD and self._is_count(count)
        return isinstance(op, Load) and Effect.ATOMIC in op.effects

    def _is_count(self, operand: Operand) -> bool:
        """Whether loops change it only by adding constants."""
        seen, pending = set(), [operand]
        while pending:
            if (value := pending.pop()) in seen or not (definition := self.dependence.definitions.get(value)):
                continue
            seen.add(value)
            at, op, sources = definition
            if isinstance(op, If | Loop):
                pending += sources[1:] if isinstance(op, If) else sources[2:]
            elif isinstance(op, Compute) and op.opcode is Opcode.ADD and isinstance(sources[1], Const):
                pending.append(sources[0])
            elif any(isinstance(outer, Loop) for outer in self.program.enclosing[at]):
                return False
        return True

    def _closure(
        self, loop: Loop, roots: list[Operand], arrays: Set[Array], is_opaque: Callable[[Op], bool] = _never
    ) -> tuple[set[Value], set[Load | Atomic]]:
        """A slice that follows the loop's writes to these arrays, and to any that it finds to be read."""
        extent = self.program.extents[loop]
        while True:
            for at, op in self.program.operations(extent) if arrays else ():
                if isinstance(op, Store | PredicatedStore | Atomic) and op.array in arrays:
                    operands = op.operands if self.hits is None or op in self.hits else _address(op)
                    roots += (*operands, *self.dependence.conditions(at))
            values = self.dependence.slice(roots, extent, is_opaque)
            reads = self.dependence.reads(values)
            if (read := {op.array for op in reads}) <= arrays:
                return values, reads
            arrays = arrays | read


def _address(op: Store | PredicatedStore | Atomic) -> Sequence[Operand]:
    return op.operands[: len(op.array.shape) + isinstance(op, PredicatedStore)]


def _of_writable(reads: Iterable[Load | Atomic]) -> set[Load | Atomic]:
    return {op for op in reads if op.array.access != "in"}
