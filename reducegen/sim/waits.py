"""Which loops may be waiting for another thread, and which state decides whether they ever end.

A count of the rounds, or a growing delay, is no part of that state unless the loop's end depends on it. Nor is what
the loop writes beside a flag: a write's value counts only once that write has hit a polled element.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence, Set
from functools import cache

from reducegen.ir.ops import Array, Atomic, Barrier, Effect, Load, Loop, Op, Operand, PredicatedStore, Store, Value
from reducegen.sim.dependence import Dependence


class Waits:
    def __init__(self, dependence: Dependence, hits: frozenset[Op] | None = None) -> None:
        """`hits` are the writes that have hit a polled element. By default any may."""
        self.dependence, self.program, self.hits = dependence, dependence.program, hits
        self.state = cache(self._state)
        reads = {loop: self._closure(loop, [loop.body.yields[0]], set())[1] for loop in self.program.extents}
        self.reading = {loop for loop, found in reads.items() if found}  # their end depends on what they read
        self.polling = {loop for loop in self.reading if any(Effect.ATOMIC in op.effects for op in reads[loop])}
        self.polls = _of_writable(op for found in reads.values() for op in found)  # the reads that are state
        self.arrays: set[Array] = set()
        while not self.arrays >= (arrays := {op.array for op in self.polls}):
            self.arrays = arrays
            self.polls |= _of_writable(op for loop in reads for op in dependence.reads(self._state(loop)))

    def _state(self, loop: Loop) -> set[Value]:
        """The values in a loop that bear on its end, or on that of any other thread's loop."""
        roots = [loop.body.yields[0]]
        for at, op in self.program.operations(self.program.extents[loop]):
            if isinstance(op, Loop) and op in self.reading:
                roots += self.dependence.conditions(at + 1)
            elif isinstance(op, Barrier):
                roots += self.dependence.conditions(at)
        return self._closure(loop, roots, self.arrays)[0]

    def _closure(self, loop: Loop, roots: list[Operand], arrays: Set[Array]) -> tuple[set[Value], set[Load | Atomic]]:
        """A slice that follows the loop's writes to these arrays, and to any that it finds to be read."""
        extent = self.program.extents[loop]
        while True:
            for at, op in self.program.operations(extent) if arrays else ():
                if isinstance(op, Store | PredicatedStore | Atomic) and op.array in arrays:
                    operands = op.operands if self.hits is None or op in self.hits else _address(op)
                    roots += (*operands, *self.dependence.conditions(at))
            values = self.dependence.slice(roots, extent)
            reads = self.dependence.reads(values)
            if (read := {op.array for op in reads}) <= arrays:
                return values, reads
            arrays = arrays | read


def _address(op: Store | PredicatedStore | Atomic) -> Sequence[Operand]:
    return op.operands[: len(op.array.shape) + isinstance(op, PredicatedStore)]


def _of_writable(reads: Iterable[Load | Atomic]) -> set[Load | Atomic]:
    return {op for op in reads if op.array.access != "in"}
