"""Tells a wait that can never end from a long one, and says where it is.

When all have had their turn and no block can start, the watchdog takes a fingerprint of everything that bears on the
end of any loop. If one keeps coming back, the threads go round in a cycle. A count that picks what to poll hides such
a cycle, so it also gives up once all have polled thousands of times with no progress anywhere.
"""

from __future__ import annotations

import hashlib
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence, Set
from itertools import chain

import numpy as np

from reducegen.ir.ops import Barrier, Loop, Scope, Value
from reducegen.sim.analysis import Analysis
from reducegen.sim.batches import Batch
from reducegen.sim.cohorts import Cohort
from reducegen.sim.memory import GlobalMemory
from reducegen.sim.program import Closer
from reducegen.sim.scalars import Data, bits_of
from reducegen.sim.threads import DivergenceError, Fault
from reducegen.sim.waits import LONGEST_PERIOD

_RETURNS = 3  # a random schedule may come back to a state by chance
_MOST_POLLS = 2 * LONGEST_PERIOD
_MOST_POLLS_PER_ELEMENT = 16  # a search may go over elements that were polled before


class StarvationError(Fault):
    """A deadlock while some blocks have no room to start."""


class Watchdog:
    def __init__(self, memory: GlobalMemory) -> None:
        self.memory = memory
        self.reset()

    def reset(self) -> None:
        self.states: Counter[bytes] = Counter()
        self.stages: set[bytes] = set()
        self.turns = self.next_look = 0

    def sees_no_end(self, batches: Sequence[Batch]) -> bool:
        """Looks ever more seldom. A cycle has only so many states, so one of them still comes back."""
        self.turns += 1
        if self.turns < self.next_look:
            return False
        self.next_look = self.turns + 1 + self.turns // 64
        storages = (*self.memory.storage.values(), *(s for batch in batches for s in batch.memory.shared.values()))
        polled = [bits_of(storage.buffer.flat)[storage.polled] for storage in storages if storage.polled is not None]
        memory = [np.array([len(self.memory.hits)]), *polled]
        cohorts = [cohort for batch in batches for cohort in sorted(batch.cohorts, key=lambda cohort: cohort.at)]
        self.states[state := _fingerprint(memory, *map(self._state, cohorts))] += 1
        if (stage := _fingerprint(memory, *map(self._progress, cohorts))) not in self.stages:
            self.stages.add(stage)
            for cohort in cohorts:
                cohort.polls = 0
        most_polls = _MOST_POLLS + _MOST_POLLS_PER_ELEMENT * sum(map(len, polled))
        return self.states[state] >= _RETURNS or all(c.is_at_meeting or c.polls > most_polls for c in cohorts)

    def _state(self, cohort: Cohort) -> Iterator[Data]:
        yield np.array([cohort.at])
        yield from map(cohort.threads.whole, (cohort.mask, *(frame.outer for frame in cohort.frames)))
        yield from _loop_values(cohort, self.memory.waits.state)

    def _progress(self, cohort: Cohort) -> Iterator[Data]:
        return _loop_values(cohort, self.memory.waits.progress)


def _loop_values(cohort: Cohort, chosen: Callable[[Loop], Set[Value]]) -> Iterator[Data]:
    """Who the cohort is, its outermost loop, and what it holds of the values chosen for that."""
    yield np.array([cohort.threads.places.start])
    yield cohort.threads.whole(cohort.members)
    if outermost := next((frame.op for frame in cohort.frames if isinstance(frame.op, Loop)), None):
        yield np.array([cohort.program.extents[outermost].start])
        for value in cohort.program.live(cohort.at):
            if value in chosen(outermost) and value in cohort.values:
                yield cohort.threads.among(bits_of(cohort.values[value].data), cohort.members)


def _fingerprint(*parts: Iterable[Data]) -> bytes:
    digest = hashlib.blake2b()
    for data in chain(*parts):
        digest.update(np.ascontiguousarray(data).data)
    return digest.digest()


def endless_wait(cohorts: Sequence[Cohort], analysis: Analysis, capacity: int, unstarted: int) -> Fault:
    waiting = [(cohort, _culprit(cohort, analysis)) for cohort in cohorts if not cohort.is_at_meeting]
    cohort, loop = waiting[0]
    threads = cohort.threads
    others = {other.span: each.threads.first(each.mask) for each, other in reversed(waiting) if other.span != loop.span}
    notes = [(f"{thread} waits here", span) for span, thread in reversed(others.items())]
    if loop not in analysis.waits.reading:
        message = f"{threads.first(cohort.mask)} can never leave this loop"
        return Fault(message, loop.span, hint="nothing that its end depends on changes any more", notes=notes)
    hints = ["no thread that can still run changes what it waits for"]
    if unstarted and analysis.blocks_communicate:
        hints.append(
            f"No more than {capacity} blocks are resident, so the other {unstarted} cannot start. A GPU starts blocks"
            " in any order: wait only for one that has started, such as one that drew an earlier ticket by `atomic_add`"
        )
    entered = next(frame.outer for frame in cohort.frames if frame.op is loop)
    has_left = (entered & ~cohort.mask & threads.any_in(Scope.SUBGROUP, cohort.mask)).any()
    if has_left or not (unstarted or (entered == cohort.members).all()):
        hints.append("The lanes of a subgroup move together, so one cannot wait for another")
    message = f"deadlock: {threads.first(cohort.mask)} waits for ever in this loop"
    return (StarvationError if unstarted else Fault)(message, loop.span, hint=". ".join(hints), notes=notes)


def _culprit(cohort: Cohort, analysis: Analysis) -> Loop:
    """A cohort may have run out of time in a short loop inside the endless one."""
    rounds = {frame.op: frame.rounds for frame in reversed(cohort.frames) if isinstance(frame.op, Loop)}
    reading = [loop for loop in rounds if loop in analysis.waits.reading]
    return reading[0] if reading else max(rounds, key=rounds.__getitem__)


def divergence(cohort: Cohort, scope: Scope) -> Fault:
    op, threads = cohort.program.steps[cohort.at], cohort.threads
    assert not isinstance(op, Closer)
    missing = threads.exists & ~cohort.mask & threads.any_in(scope, cohort.mask)
    arrived = cohort.mask & threads.any_in(scope, missing)
    what = "barrier" if isinstance(op, Barrier) and not op.for_scratch else "collective"
    return DivergenceError(
        f"{threads.first(arrived)} reaches this {what}, but {threads.first(missing)} does not",
        op.span,
        hint=f"its whole {scope} must: let one thread read what decides it, and share that with the others",
    )
