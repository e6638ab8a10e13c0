"""Finds races, and reads of memory that nothing wrote.

Two accesses are ordered if one thread makes both, or if a barrier of their common block lies between them. That does
not depend on the order in which the executor happens to run the threads, so one run finds a race that a GPU would
show only now and then.

An access is remembered as a stamp: the number of the event in its high bits, and of the thread in its low ones.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass, field
from enum import StrEnum

import numpy as np

from reducegen.errors import Span
from reducegen.ir.ops import Array, Atomic, Barrier, Kernel, Load, Op, PredicatedStore, Region, Store, walk
from reducegen.sim.scalars import Data
from reducegen.sim.threads import Fault, Threads, describe_thread


class Use(StrEnum):
    READ = "reads"
    WRITE = "writes"
    UPDATE = "updates"


_CONFLICTS = {Use.READ: (Use.WRITE, Use.UPDATE), Use.UPDATE: (Use.WRITE, Use.READ), Use.WRITE: tuple(Use)}


@dataclass(slots=True)
class _History:
    """Of one array. Whoever races with any earlier use of an element races with `latest` or with `rival`."""

    size: int
    latest: dict[Use, Data] = field(default_factory=dict)
    rival: dict[Use, Data] = field(default_factory=dict)  # by another block, or else unordered with `latest`

    def stamps(self, use: Use) -> Iterator[Data]:
        return (table[use] for table in (self.latest, self.rival) if use in table)

    def table(self, tables: dict[Use, Data], use: Use) -> Data:
        if use not in tables:
            tables[use] = np.zeros(self.size, np.int64)
        return tables[use]


@dataclass(frozen=True, slots=True)
class _Visit:
    """One operation's accesses, with an entry for each thread that makes one."""

    array: Array
    shape: tuple[int, ...]
    use: Use
    offsets: Data
    stamps: Data
    barriers: Data  # the least stamp that the thread's last barrier does not cover


class RaceDetector:
    def __init__(self, kernel: Kernel, blocks: int) -> None:
        self.rank_bits = (kernel.threads - 1).bit_length()
        self.thread_bits = self.rank_bits + (blocks - 1).bit_length()
        self.events: list[Span] = [kernel.span]  # a stamp of zero stands for no access
        self.histories: dict[Array, _History] = {}
        self.peeks, self.harmless = _peeks(kernel.body), _harmless_reads(kernel.body)

    def start(self, threads: Threads) -> None:
        """Goes on to more blocks."""
        self.threads = threads
        self.numbers = threads.block << self.rank_bits | threads.rank
        self.barriers = {is_scratch: np.ones(threads.block.shape, np.int64) for is_scratch in (False, True)}
        self.histories = {array: history for array, history in self.histories.items() if array.access != "shared"}

    def barrier(self, op: Barrier, mask: Data) -> None:
        """A collective's own barrier does not order the user's memory: another recipe might have none."""
        for is_scratch in {True, op.for_scratch}:
            passed = mask.any(axis=1, keepdims=True)
            self.barriers[is_scratch] = np.where(
                passed, len(self.events) << self.thread_bits, self.barriers[is_scratch]
            )

    def end_grid_reduction(self) -> None:
        """The thread that goes on may overwrite what the others have read."""
        for history in self.histories.values():
            history.latest.pop(Use.READ, None)
            history.rival.pop(Use.READ, None)

    def access(
        self,
        op: Load | Store | PredicatedStore | Atomic,
        shape: tuple[int, ...],
        mask: Data,
        offsets: Data,
        stored: tuple[Data, Data, Data] | None = None,
    ) -> None:
        """`offsets` has an entry for each thread in the mask. `stored` has the bits before, given and after a store."""
        array, threads = op.array, self.threads
        use = Use.WRITE if stored else Use.UPDATE if isinstance(op, Atomic) or op in self.peeks else Use.READ
        size = math.prod(shape) * (threads.block.size if array.access == "shared" else 1)
        history = self.histories.setdefault(array, _History(size))
        stamps = threads.among(self.numbers, mask) | len(self.events) << self.thread_bits
        self.events.append(op.span)
        visit = _Visit(array, shape, use, offsets, stamps, threads.among(self.barriers[array.is_scratch], mask))
        for other in _CONFLICTS[use]:
            for table in history.stamps(other):
                self._refuse_races(
                    visit, table[offsets], other, stored[0] != stored[1] if stored and other is use else True
                )
        if not stored and array.access != "inout":
            self._refuse_unwritten(visit, history.table(history.latest, Use.WRITE)[offsets] == 0)
        if op not in self.harmless:
            self._remember(visit, history)
        if stored and (lost := stored[1] != stored[2]).any():
            self._refuse_races(visit, history.latest[use][offsets], use, lost)

    def _remember(self, visit: _Visit, history: _History) -> None:
        latest = history.table(history.latest, visit.use)
        displaced = latest[visit.offsets]
        latest[visit.offsets] = visit.stamps
        winners = latest[visit.offsets]
        for stamps in (visit.stamps, displaced):
            # Backwards, so that of several threads the one furthest from the winner is kept.
            if (at := np.flatnonzero(self._unordered(stamps, winners, visit.barriers))[::-1]).size:
                rival = history.table(history.rival, visit.use)
                at = at[~self._in_other_block(rival[visit.offsets[at]], winners[at])]
                rival[visit.offsets[at]] = stamps[at]

    def _in_other_block(self, earlier: Data, later: Data) -> Data:
        differs: Data = (earlier != 0) & ((earlier ^ later) & (1 << self.thread_bits) - (1 << self.rank_bits) != 0)
        return differs

    def _unordered(self, earlier: Data, later: Data, barriers: Data) -> Data:
        by_another: Data = (earlier != 0) & ((earlier ^ later) & (1 << self.thread_bits) - 1 != 0)
        if by_another.any():
            by_another &= (earlier >= barriers) | self._in_other_block(earlier, later)
        return by_another

    def _refuse_races(self, visit: _Visit, earlier: Data, use: Use, matters: Data | bool) -> None:
        wrong = self._unordered(earlier, visit.stamps, visit.barriers) & matters
        if not wrong.any():
            return
        at = int(np.argmax(wrong))
        (span, thread), (other_span, other) = self._identify(visit.stamps[at]), self._identify(earlier[at])
        if self._in_other_block(earlier, visit.stamps)[at]:
            hint = "nothing orders two blocks: give each its own elements, or use an atomic or `grid.reduce_add`"
        elif other_span == span:
            hint = "give each thread its own element, let one thread write, or use an atomic"
        else:
            hint = "put `block.barrier()` between them; a collective is not a barrier"
        message = f"race: {thread} {visit.use} {_element(visit, at)}, which {other} {use} too"
        notes = [(f"the other thread {use} it here", other_span)] * (other_span != span)
        raise Fault(message, span, hint="this is a fault in reducegen" if visit.array.is_scratch else hint, notes=notes)

    def _refuse_unwritten(self, visit: _Visit, wrong: Data) -> None:
        if not wrong.any():
            return
        at, array = int(np.argmax(wrong)), visit.array
        span, thread = self._identify(visit.stamps[at])
        if array.access == "shared":
            hint = "a shared array starts undefined: write it, then call `block.barrier()`"
        else:
            hint = f"an `out` array starts undefined: to read what the caller passes, declare `{array.name}: inout`"
        raise Fault(f"{thread} {visit.use} {_element(visit, at)}, which nothing has written", span, hint=hint)

    def _identify(self, stamp: np.int64) -> tuple[Span, str]:
        threads, (event, number) = self.threads, divmod(int(stamp), 1 << self.thread_bits)
        place = divmod(number, 1 << self.rank_bits)
        return self.events[event], describe_thread(threads.kernel, threads.subgroup_size, threads.grid, *place)


def _element(visit: _Visit, at: int) -> str:
    indices = np.unravel_index(visit.offsets[at] % math.prod(visit.shape), visit.shape)
    return f"{visit.array.name}[{', '.join(map(str, indices))}]"


def _peeks(body: Region) -> set[Op]:
    """Reads that an atomic on the same array follows before any barrier, as at the start of an `atomic_cas` loop."""
    peeks: set[Op] = set()
    updated: set[Array] = set()
    for op in reversed(list(walk(body))):
        if isinstance(op, Atomic):
            updated.add(op.array)
        elif isinstance(op, Barrier) and not op.for_scratch:
            updated.clear()
        elif isinstance(op, Load) and op.array in updated:
            peeks.add(op)
    return peeks


def _harmless_reads(body: Region) -> set[Op]:
    """Reads of a shared array that no write can follow. They need not be remembered."""
    harmless: set[Op] = set()
    written: set[Array] = set()
    for outer in reversed(body.ops):
        ops = list(walk(Region((outer,))))
        written.update(op.array for op in ops if isinstance(op, Store | PredicatedStore | Atomic))
        harmless.update(
            op for op in ops if isinstance(op, Load) and op.array.access == "shared" and op.array not in written
        )
    return harmless
