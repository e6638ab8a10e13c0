"""Finds loads that are sure to race with a write, so that two threads may read different values from one element.

Only a certain race counts: the same indices, no wait between the two accesses, and a load that runs whenever the write
does. A kernel that may be safe has to compile, and the CPU executor reports the other races.

One walk numbers the operations in source order, and gives equal expressions equal numbers. The nearest write and the
nearest wait on each side of a load are then found by bisection.
"""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from reducegen.ir.ops import (
    Atomic,
    Barrier,
    Collective,
    Compute,
    Coordinate,
    Effect,
    If,
    Load,
    Loop,
    Op,
    Operand,
    Region,
    Scope,
    ShuffleCall,
    Store,
)
from reducegen.passes.uniformity.dependence import condition_of


def scope_of(op: Op) -> Scope:
    """The threads that run a convergent operation together."""
    if isinstance(op, Collective | ShuffleCall):
        return op.scope
    return Scope.BLOCK if isinstance(op, Barrier) else Scope.SUBGROUP


def racing_loads(body: Region, needed: Iterable[Op | Operand], scope: Scope) -> dict[Op, Op]:
    """Each such load among those needed, and the write."""
    loads = [op for op in needed if isinstance(op, Load) and op.array.access != "in" and not op.effects & Effect.ATOMIC]
    if not loads:
        return {}
    timeline = _Timeline(body, scope)
    return {load: write for load in loads if (write := timeline.rival(load, 1) or timeline.rival(load, -1))}


@dataclass(eq=False)
class _Extent:
    """A region's operations lie strictly between `start` and `end`."""

    owner: Op | None
    start: int
    end: int = 0

    def edge(self, direction: int) -> int:
        return self.end if direction > 0 else self.start


class _Access(NamedTuple):
    position: int
    op: Op
    around: tuple[_Extent, ...]  # from the outside in


class _Timeline:
    def __init__(self, body: Region, scope: Scope) -> None:
        self._scope, self._clock = scope, 0
        self._waits: list[int] = []
        self._writes: dict[Hashable, list[_Access]] = {}
        self._loads: dict[Op, _Access] = {}
        self._expressions: dict[Hashable, Operand] = {}
        self._same: dict[Operand, Operand] = {}  # the first value with the same expression
        self._fixed_at: dict[Operand, int] = {}  # the last load, loop or the like that a value depends on
        self._visit(body, None, ())

    def _visit(self, region: Region, owner: Op | None, outer: tuple[_Extent, ...]) -> None:
        around = *outer, _Extent(owner, self._tick())
        self._fixed_at.update(dict.fromkeys(region.parameters, self._tick()))
        for op in region.ops:
            access = _Access(self._tick(), op, around)
            if self._is_wait(op):
                self._waits.append(access.position)
            elif isinstance(op, Store | Atomic):
                self._writes.setdefault(self._element(op), []).append(access)
            if isinstance(op, Load):
                self._loads[op] = access
            for inner in op.regions:
                self._visit(inner, op, around)
            if isinstance(op, Compute | Coordinate):
                (result,), what = op.results, op.opcode if isinstance(op, Compute) else (op.name, op.axis)
                self._same[result] = self._expressions.setdefault(
                    (what, result.type, self._firsts(op.operands)), result
                )
                self._fixed_at[result] = self._last_change(op.operands)
            else:
                self._fixed_at.update(dict.fromkeys(op.results, access.position))
        around[-1].end = self._tick()

    def _tick(self) -> int:
        self._clock += 1
        return self._clock

    def _firsts(self, operands: Sequence[Operand]) -> tuple[Operand, ...]:
        return tuple(self._same.get(operand, operand) for operand in operands)

    def _last_change(self, operands: Sequence[Operand]) -> int:
        return max((self._fixed_at.get(operand, 0) for operand in operands), default=0)

    def _element(self, op: Load | Store | Atomic) -> Hashable:
        return op.array, self._firsts(op.operands[: len(op.array.shape)])

    def _is_wait(self, op: Op) -> bool:
        is_wide_enough = self._scope is Scope.SUBGROUP or scope_of(op) is not Scope.SUBGROUP
        return bool(op.effects & Effect.SYNCHRONISES or (op.effects & Effect.CONVERGENT and is_wide_enough))

    def _waits_between(self, one: int, other: int) -> bool:
        return bisect_left(self._waits, one) != bisect_left(self._waits, other)

    def rival(self, load: Load, direction: int) -> Op | None:
        """The write that races with it, after it or before it."""
        writes, (position, _, around) = self._writes.get(self._element(load), []), self._loads[load]

        def nearest(start: int, extent: _Extent) -> _Access | None:
            at = bisect_left(writes, start, key=lambda write: write.position) - (direction < 0)
            is_inside = 0 <= at < len(writes) and extent in writes[at].around
            return writes[at] if is_inside and not self._waits_between(start, writes[at].position) else None

        for extent in reversed(around):
            if write := nearest(position, extent):
                # A thread that has stored the element itself may well read back what they all stored.
                is_own = direction < 0 and isinstance(write.op, Store) and write.around[-1] is extent
                return None if is_own else write.op
            if not isinstance(loop := extent.owner, Loop) or self._waits_between(position, extent.edge(direction)):
                return None
            write = nearest(extent.edge(-direction), extent)  # in the next round, or the one before
            is_same_element = self._last_change(load.operands) < extent.start
            if write and is_same_element and not loop.exits and self._is_in_every_round(write, loop, extent):
                return write.op
        return None

    def _is_in_every_round(self, write: _Access, loop: Loop, extent: _Extent) -> bool:
        owners = (inner.owner for inner in write.around[write.around.index(extent) + 1 :])
        tests = [condition_of(owner) for owner in owners if isinstance(owner, If)]
        return self._last_change([test for test in tests if test is not condition_of(loop)]) < extent.start
