"""Runs a grid under one schedule: starts blocks while there is room, and decides which cohort moves next.

Of a batch's cohorts, the one furthest behind goes first, so that they come together again. A cohort gives way when it
polls in vain, when it has used up its time in loops, and at a barrier that others have yet to reach. When none is left
to run, more blocks start if there is room, and all get their time anew. A kernel that never waits just runs one batch
after the other, from top to bottom.
"""

from __future__ import annotations

import math
import random
from collections import defaultdict
from collections.abc import Mapping

import numpy as np

from reducegen.ir.ops import Array, Collective, Const, Loop, Op, Scope, Value
from reducegen.sim.analysis import Analysis
from reducegen.sim.batches import Batch
from reducegen.sim.buffers import shared_shape
from reducegen.sim.cohorts import NOBODY, Cohort
from reducegen.sim.deadlocks import Watchdog, divergence, endless_wait
from reducegen.sim.definitions import Arrivals
from reducegen.sim.interpreter import Interpreter, Settings
from reducegen.sim.memory import GlobalMemory, Memory
from reducegen.sim.program import EndLoop
from reducegen.sim.scalars import Data, bits_of
from reducegen.sim.schedules import FEW_RESIDENT, Schedule, StartOrder
from reducegen.sim.stamps import Stamps
from reducegen.sim.threads import Geometry, Threads

_THREADS_AT_ONCE = 1 << 16  # enough to hide Python's cost, and few enough to stay in the cache
_SHARED_ELEMENTS_AT_ONCE = 1 << 21
_WAITING_BLOCKS_AT_ONCE = 64  # where blocks take turns, each turn costs as much as the batch is large

# A cohort's time, and what a round costs of it: most if it polls, and least if nothing that it reads can end the loop.
_TIME_SLICE = 1 << 14
_POLLING_ROUND, _READING_ROUND, _OTHER_ROUND = _TIME_SLICE // 32, _TIME_SLICE // 1024, 1


class Scheduler:
    def __init__(
        self,
        analysis: Analysis,
        geometry: Geometry,
        schedule: Schedule,
        known: Mapping[Value, Const],
        arrays: Mapping[Array, Data],
        writers: Mapping[Array, Data],
        settings: Settings,
    ) -> None:
        self.analysis, self.geometry, self.schedule, self.known = analysis, geometry, schedule, known
        self.order = StartOrder(schedule, geometry, numbers_follow_it=bool(analysis.grid_scans))
        self.settings, self.arrivals = settings, defaultdict[Op, Arrivals](Arrivals)
        self.memory = GlobalMemory(analysis, Stamps(geometry, self.order), arrays, writers)
        self.random = random.Random(schedule.seed)
        self.capacity = schedule.resident or (FEW_RESIDENT if schedule.seed else self._comfortable_capacity())
        self.capacity += -self.capacity % geometry.kernel.cluster
        self.batches: list[Batch] = []
        self.started = self.steps = 0
        self.watchdog = Watchdog(self.memory)
        self.latest: Cohort | None = None  # to have had a turn

    def _comfortable_capacity(self) -> int:
        kernel = self.geometry.kernel
        shared = sum(math.prod(shared_shape(array)) for array in kernel.shared)
        threads = max(kernel.threads, self.geometry.subgroup_size)
        most = max(min(_THREADS_AT_ONCE // threads, _SHARED_ELEMENTS_AT_ONCE // max(shared, 1)), 1)
        waits = self.analysis.waits.polling and self.analysis.blocks_communicate
        return min(most, _WAITING_BLOCKS_AT_ONCE) if waits and not self.settings.is_in_lock_step else most

    @property
    def has_ended(self) -> bool:
        return not self.batches and self.started == self.geometry.blocks

    def run(self, most_steps: float = math.inf) -> None:
        """Gives up, with the arrays half done, after about so many steps."""
        try:
            self._take_turns(most_steps)
        except KeyboardInterrupt as interrupt:  # it may come between two turns
            if self.latest:
                self.latest.note_loops(interrupt)
            raise

    def _take_turns(self, most_steps: float) -> None:
        while not self.has_ended and self.steps < most_steps:
            if self.schedule.is_random and self.random.random() < 0.25:
                self._start_blocks()
            if chosen := self._choose():
                self._run_for_a_while(*chosen)
            else:
                self._begin_again()

    def _choose(self) -> tuple[Batch, Cohort] | None:
        for batch in self.random.sample(self.batches, len(self.batches)) if self.schedule.is_random else self.batches:
            if ready := [cohort for cohort in batch.cohorts if self._is_ready(cohort)]:
                return batch, min(ready, key=lambda cohort: cohort.at)
        return None

    def _is_ready(self, cohort: Cohort) -> bool:
        if cohort.is_asleep:
            return cohort.time_used < _TIME_SLICE and cohort.changes_seen != self.memory.changes
        return not cohort.is_at_meeting

    def _begin_again(self) -> None:
        """Nobody can run."""
        cohorts = [cohort for batch in self.batches for cohort in batch.cohorts]
        if not self._start_blocks():
            if all(cohort.is_at_meeting for cohort in cohorts):
                raise divergence(cohorts[0], self.analysis.meetings[cohorts[0].at])
            if self.watchdog.sees_no_end(self.batches):
                raise endless_wait(cohorts, self.analysis, self.capacity, self.geometry.blocks - self.started)
        for cohort in cohorts:
            cohort.is_asleep, cohort.time_used = False, 0

    def _start_blocks(self) -> bool:
        cluster, room = self.geometry.kernel.cluster, self.capacity - sum(batch.resident for batch in self.batches)
        count = min(room, self.geometry.blocks - self.started)
        if not count:
            return False
        if not self.schedule.is_in_step:
            count = cluster * (self.random.randint(1, max(count // cluster // 2, 1)) if self.schedule.is_random else 1)
        places = range(self.started, self.started + count)
        memory = Memory(Threads(self.geometry, places, self.order.blocks(places)), self.memory)
        self.batches.append(Batch(Interpreter(memory, self.arrivals, self.settings), self.known))
        self.started += count
        self.watchdog.reset()
        return True

    def _run_for_a_while(self, batch: Batch, cohort: Cohort) -> None:
        cohort.is_asleep = False
        self.latest = cohort
        self._advance(batch, cohort)
        batch.settle(cohort)
        if not batch.cohorts:
            batch.memory.close()
            self.batches.remove(batch)

    def _advance(self, batch: Batch, cohort: Cohort) -> None:
        """Up to the next cohort, atomic or round of a loop, where another cohort may deserve a turn."""
        steps, meetings, atomics = self.analysis.program.steps, self.analysis.meetings, self.analysis.atomics
        stop = min((other.at for other in batch.cohorts if other.at > cohort.at), default=len(steps))
        while (at := cohort.at) < stop:
            step = steps[at]
            if at in self.analysis.grid_scans:
                return self._scan_in_turn(batch, cohort, self.analysis.grid_scans[at])
            if at in meetings and (groups := batch.incomplete(cohort.mask, meetings[at])) is not None:
                return self._wait_for_the_rest(batch, cohort, groups)
            self.steps += 1
            if isinstance(step, EndLoop):
                return self._end_round(batch, cohort, step)
            batch.interpreter.step(cohort, step)
            if at in atomics:
                break
        return None

    def _wait_for_the_rest(self, batch: Batch, cohort: Cohort, groups: Data) -> None:
        """Once cohorts have parted, a subgroup that skips this step may just be in an earlier round of a loop."""
        if batch.incomplete(cohort.mask, Scope.SUBGROUP) is not None or batch.memory.is_in_step:
            raise divergence(cohort, self.analysis.meetings[cohort.at])
        complete = batch.split(cohort, groups & batch.threads.any_in(Scope.SUBGROUP, cohort.mask))
        cohort.is_at_meeting = True
        if complete and complete.at == cohort.at:  # it must get past this step, or the two would merge again
            batch.interpreter.step(complete, self.analysis.program.steps[complete.at])
        if complete:
            batch.settle(complete)

    def _scan_in_turn(self, batch: Batch, cohort: Cohort, op: Collective) -> None:
        """A grid scan as the source has it: a block goes on once it is whole, and all before it have been here."""
        threads, at, partial = batch.threads, cohort.at, batch.incomplete(cohort.mask, Scope.BLOCK)
        if partial is not None and (
            batch.memory.is_in_step or batch.incomplete(cohort.mask, Scope.SUBGROUP) is not None
        ):
            raise divergence(cohort, Scope.BLOCK)
        rows = threads.rows(cohort.mask if partial is None else cohort.mask & ~partial)
        rows = rows[threads.block[rows, 0] == self.arrivals[op].count + np.arange(rows.size)]
        if not rows.size:
            cohort.is_at_meeting = True
            return
        later = batch.split(cohort, np.isin(threads.row, rows))
        self.steps += 1
        batch.interpreter.step(cohort, op)
        if later:
            batch.settle(later)
        for other in (other for each in self.batches for other in each.cohorts if other.at == at):
            other.is_at_meeting = False

    def _end_round(self, batch: Batch, cohort: Cohort, step: EndLoop) -> None:
        loop, waits = step.op, self.analysis.waits
        is_idle = loop in waits.polling and cohort.mask is not NOBODY and self._was_in_vain(cohort, loop)
        cohort.changes_seen = self.memory.changes
        cohort.frames[-1].rounds -= is_idle
        batch.interpreter.step(cohort, step)
        if cohort.at != step.start:
            return
        if loop in waits.polling:
            cohort.polls += _TIME_SLICE // _POLLING_ROUND if is_idle else 1  # a sleeper keeps up with the others
        if not is_idle:
            cost = (
                _POLLING_ROUND if loop in waits.polling else _READING_ROUND if loop in waits.reading else _OTHER_ROUND
            )
            cohort.time_used += cost
        if is_idle or cohort.time_used >= _TIME_SLICE:
            waiting = batch.threads.any_in(Scope.SUBGROUP, cohort.mask)
            if not self.settings.is_in_lock_step and (done := batch.split(cohort, waiting)):
                batch.interpreter.step(done, step)
                batch.settle(done)
            cohort.is_asleep = True

    def _was_in_vain(self, cohort: Cohort, loop: Loop) -> bool:
        """Whether the round that ends has changed nothing that matters, in the threads that go round again."""
        if cohort.changes_seen != self.memory.changes:
            return False
        state, (again, *following) = self.memory.waits.state(loop), cohort.read(loop.body.yields)
        return not any(
            ((bits_of(cohort.values[old].data) != bits_of(new.data)) & cohort.mask & again.data).any()
            for old, new in zip(loop.body.parameters, following, strict=True)
            if old in state
        )
