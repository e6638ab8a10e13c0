"""Tells a wait that can never end from a long one, and says where it is.

No count of rounds decides that. When all have had their turn and no block can start, the watchdog takes a fingerprint
of everything that bears on the end of any loop. If one keeps coming back, the threads go round in a cycle.
"""

from __future__ import annotations

import hashlib
from collections import Counter
from collections.abc import Iterator, Sequence

import numpy as np

from reducegen.ir.ops import Barrier, Loop, Scope
from reducegen.sim.analysis import Analysis
from reducegen.sim.batches import Batch
from reducegen.sim.cohorts import Cohort
from reducegen.sim.memory import GlobalMemory
from reducegen.sim.program import Closer
from reducegen.sim.scalars import Data, bits_of
from reducegen.sim.threads import DivergenceError, Fault

_RETURNS = 3  # a random schedule may come back to a state by chance


class StarvationError(Fault):
    """A deadlock while some blocks have no room to start."""


class Watchdog:
    def __init__(self, memory: GlobalMemory) -> None:
        self.memory = memory
        self.reset()

    def reset(self) -> None:
        self.seen: Counter[bytes] = Counter()
        self.turns = self.next_look = 0

    def sees_a_cycle(self, batches: Sequence[Batch]) -> bool:
        """Looks ever more seldom. A cycle has only so many states, so one of them still comes back."""
        self.turns += 1
        if self.turns < self.next_look:
            return False
        self.next_look = self.turns + 1 + self.turns // 64
        digest = hashlib.blake2b()
        for data in self._state(batches):
            digest.update(np.ascontiguousarray(data).data)
        self.seen[digest.digest()] += 1
        return self.seen[digest.digest()] >= _RETURNS

    def _state(self, batches: Sequence[Batch]) -> Iterator[Data]:
        yield np.array([len(self.memory.hits)])
        for storage in (*self.memory.storage.values(), *(s for batch in batches for s in batch.memory.shared.values())):
            if storage.polled is not None:
                yield bits_of(storage.buffer.flat)[storage.polled]
        for batch in batches:
            for cohort in sorted(batch.cohorts, key=lambda cohort: cohort.at):
                yield np.array([batch.threads.places.start, cohort.at])
                for mask in (cohort.members, cohort.mask, *(frame.outer for frame in cohort.frames)):
                    yield np.broadcast_to(mask, batch.threads.shape)
                if outermost := next((frame.op for frame in cohort.frames if isinstance(frame.op, Loop)), None):
                    state = self.memory.waits.state(outermost)
                    for value in cohort.program.live(cohort.at):
                        if value in state and value in cohort.values:
                            yield batch.threads.among(bits_of(cohort.values[value].data), cohort.members)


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
