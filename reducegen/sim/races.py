"""Finds races, and reads of memory that nothing wrote.

Two accesses to an element race if one writes, they are not both atomic within each other's scope, and neither happens
before the other. One happens before another in the same thread, across a barrier of their block, and through release
and acquire. The order in which the executor happens to run threads is no part of that, so one run finds a race that a
GPU would show only now and then.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import NoReturn

import numpy as np

from reducegen.errors import Span
from reducegen.sim.analysis import Analysis, is_compilers
from reducegen.sim.history import WRITE, History, Record, Use, Verb
from reducegen.sim.ordering import HappensBefore
from reducegen.sim.reports import race, unwritten_read
from reducegen.sim.scalars import Data
from reducegen.sim.stamps import Reach, Stamps


@dataclass(frozen=True, slots=True)
class Visit:
    """One operation's accesses, with an entry for each thread that makes one."""

    history: History
    use: Use
    elements: Data
    stamps: Data


class RaceDetector:
    def __init__(self, analysis: Analysis, stamps: Stamps) -> None:
        self.analysis, self.stamps = analysis, stamps
        atomics = analysis.atomics.values()
        authors = [*(op for op in atomics if not is_compilers(op.array)), *analysis.fences]
        self.authors = HappensBefore(stamps, authors, False)
        self.compilers = HappensBefore(
            stamps, [op for op in atomics if is_compilers(op.array)], bool(analysis.mailboxes)
        )

    def ordering(self, history: History) -> HappensBefore:
        return self.compilers if is_compilers(history.array) else self.authors

    def visit(self, history: History, use: Use, span: Span, elements: Data, numbers: Data) -> Visit:
        return Visit(history, use, elements, self.stamps.issue(span, numbers))

    def check(self, visit: Visit, stored: tuple[Data, Data, Data] | None = None, remember: bool = True) -> None:
        """`stored` has the bits before, given and after a plain store: two that store the same do not race."""
        history, use = visit.history, visit.use
        for other in sorted(history.records, key=_writes_first):
            self._refuse_races(visit, other, stored[0] != stored[1] if stored and other == WRITE else True)
        if use.verb is not Verb.WRITE and history.array.access in ("out", "shared"):
            self._refuse_unwritten(visit)
        if remember:
            self._remember(visit)
        if stored and (lost := stored[1] != stored[2]).any():
            self._refuse_races(visit, use, lost)
        elif remember and use.reach is not Reach.THREAD:  # its own threads may be out of each other's scope
            self._refuse_races(visit, use, True)

    def _is_ordered_by_clocks(self, history: History) -> bool:
        array = history.array
        return self.ordering(history).is_used and (not array.is_scratch or array in self.analysis.mailboxes)

    def _unordered(self, history: History, reach: Reach, earlier: Data, later: Data) -> Data:
        """Out of reach, and with no barrier between."""
        stamps = self.stamps
        unordered = stamps.beyond(reach, earlier, later)
        if reach is Reach.THREAD and unordered.any():
            barriers = self.ordering(history).barriers[stamps.block(later)]
            unordered &= (earlier >= barriers) | stamps.beyond(Reach.BLOCK, earlier, later)
        return unordered

    def _remember(self, visit: Visit) -> None:
        history, stamps = visit.history, self.stamps
        if visit.use not in history.records:
            history.records[visit.use] = Record(history.size, stamps.thread_mask)
        record = history.records[visit.use]
        displaced = record.latest[visit.elements]
        record.latest[visit.elements] = visit.stamps
        winners = record.latest[visit.elements]
        for losers in (visit.stamps, displaced):
            # Backwards, so that of several threads the one furthest from the winner is kept.
            if not (at := np.flatnonzero(self._unordered(history, Reach.THREAD, losers, winners))[::-1]).size:
                continue
            elements, rivals, winner = visit.elements[at], losers[at], winners[at]
            if self._is_ordered_by_clocks(history):
                record.log(elements, rivals)
            if record.rival is None:
                record.rival = np.zeros(history.size, np.int64)
            old = record.rival[elements]
            replaces = ~stamps.beyond(Reach.BLOCK, old, winner)
            if stamps.geometry.kernel.cluster > 1:
                replaces |= stamps.beyond(Reach.CLUSTER, rivals, winner)
            record.rival[elements[replaces]] = rivals[replaces]

    def _refuse_races(self, visit: Visit, other: Use, matters: Data | bool) -> None:
        history, reach = visit.history, visit.use.safe_within(other)
        if reach is Reach.GRID:
            return
        record, suspects = history.records[other], None
        for table in (record.latest, record.rival):
            if table is None:
                continue
            earlier = table[visit.elements]
            if (wrong := self._unordered(history, reach, earlier, visit.stamps) & matters).any():
                if not self._is_ordered_by_clocks(history):
                    at = int(np.argmax(wrong))
                    self._report(visit, int(visit.elements[at]), int(visit.stamps[at]), other, int(earlier[at]))
                suspects = wrong if suspects is None else suspects | wrong
        if suspects is not None:
            self._refuse_unless_acquired(visit, other, reach, visit.elements[suspects], visit.stamps[suspects])

    def _refuse_unless_acquired(self, visit: Visit, other: Use, reach: Reach, elements: Data, stamps: Data) -> None:
        """Holds accesses that no barrier clears against every earlier use, by the clocks."""
        history, group = visit.history, self.stamps.group
        ordering, record = self.ordering(history), history.records[other]
        concurrent = record.concurrent()
        is_atomic_write = other.reach is not Reach.THREAD and other.verb is not Verb.READ
        keys = history.keys if is_atomic_write and visit.use.reach is Reach.THREAD else {}
        unknown: dict[
            tuple[int, int], list[int]
        ] = {}  # for an element and a block, the uses that not all of it follows
        for element, later, latest in zip(
            elements.tolist(), stamps.tolist(), record.latest[elements].tolist(), strict=True
        ):
            place, key = self.stamps.block(later), keys.get(element)
            if (element, place) not in unknown:
                barrier = int(ordering.barriers[place])
                unknown[element, place] = [
                    earlier
                    for earlier in (latest, *concurrent.get(element, {}).values())
                    if not (earlier < barrier and self.stamps.block(earlier) == place)
                    and not ordering.block_follows(place, earlier, key)
                ]
            for earlier in unknown[element, place]:
                if group(reach, earlier) != group(reach, later) and not ordering.thread_follows(later, earlier, key):
                    self._report(visit, element, later, other, earlier)
        for element, _ in unknown if visit.use == WRITE else ():
            concurrent.pop(element, None)  # whatever follows this write follows them too

    def _report(self, visit: Visit, element: int, later: int, other: Use, earlier: int) -> NoReturn:
        reaches = self.ordering(visit.history).reaches
        steering = {op.span for op in self.analysis.steering if op.array is visit.history.array}
        raise race(self.stamps, visit.history, element, (visit.use, later), (other, earlier), reaches, steering)

    def _refuse_unwritten(self, visit: Visit) -> None:
        unwritten = np.ones(visit.elements.shape, bool)
        for use, record in visit.history.records.items():
            if use.verb is Verb.WRITE:
                unwritten &= record.latest[visit.elements] == 0
        if unwritten.any():
            at = int(np.argmax(unwritten))
            raise unwritten_read(self.stamps, visit.history, int(visit.elements[at]), visit.use, int(visit.stamps[at]))


def _writes_first(use: Use) -> bool:
    return use.verb is Verb.READ
