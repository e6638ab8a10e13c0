"""Subgroups that are at the same step, and move together.

Blocks that start together are one cohort for as long as none of them waits. A cohort splits where some of its subgroups
cannot go on, and cohorts that come to the same step merge again. The lanes of a subgroup never part.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from reducegen.ir.ops import Const, If, Loop, Operand
from reducegen.sim.program import Else, EndIf, EndLoop, Program
from reducegen.sim.scalars import Data
from reducegen.sim.threads import Register, Threads, choose, constant_register

NOBODY: Data = np.zeros((1, 1), bool)  # the one empty mask, so that `is` tests for it


@dataclass(slots=True)
class Frame:
    """A branch or loop that a cohort is in."""

    op: If | Loop
    outer: Data  # the threads that entered it
    rounds: int = 0


@dataclass(slots=True, eq=False)
class Cohort:
    threads: Threads
    program: Program
    members: Data
    mask: Data  # the members that run the next step. The others get meaningless values from it.
    values: dict[Operand, Register]
    at: int = 0
    frames: list[Frame] = field(default_factory=list)
    # For the scheduler:
    is_at_meeting: bool = False  # it waits for the rest of its block or cluster
    is_asleep: bool = False  # it waits for polled memory to change
    changes_seen: int = -1
    time_used: int = 0
    polls: int = 0  # since any thread was last seen to make progress

    def read(self, operands: Sequence[Operand]) -> list[Register]:
        values = self.values
        return [constant_register(each) if isinstance(each, Const) else values[each] for each in operands]

    def go_to(self, at: int, mask: Data) -> None:
        """With nobody to run it, the rest of the region is skipped."""
        is_skipped = mask is NOBODY and at < len(self.program.steps)
        self.at, self.mask = self.program.closers[at] if is_skipped else at, mask

    def begin_if(self, op: If, condition: Data) -> None:
        mask, taken = self.mask, self.mask & condition
        self.frames.append(Frame(op, mask))
        if taken.any():
            self.go_to(self.at + 1, taken if (mask & ~condition).any() else mask)
            return
        for result in op.results:
            self.values.pop(result, None)
        self.go_to(self.program.closers[self.at + 1] + 1, mask)

    def begin_else(self, step: Else) -> None:
        op, outer = step.op, self.frames[-1].outer
        if self.mask is not NOBODY:
            self.values.update(zip(op.results, self.read(op.then.yields), strict=True))
        is_done = self.mask is outer or outer is NOBODY
        self.go_to(self.at + 1, NOBODY if is_done else _or_nobody(outer & ~self.read(op.operands)[0].data))

    def end_if(self, step: EndIf) -> None:
        op = step.op
        if self.mask is not NOBODY and op.results:
            condition = self.read(op.operands)[0].data
            for result, other in zip(op.results, self.read(op.otherwise.yields), strict=True):
                self.values[result] = choose(condition, self.values[result], other) if result in self.values else other
        self.go_to(self.at + 1, self.frames[-1].outer)
        self.frames.pop()  # last, so that an interrupt finds who is running

    def begin_loop(self, op: Loop, initial: Sequence[Register]) -> None:
        self.values.update(zip(op.body.parameters, initial, strict=True))
        self.frames.append(Frame(op, self.mask))
        self.at += 1

    def end_round(self, step: EndLoop) -> None:
        body, frame, running = step.op.body, self.frames[-1], self.mask
        if running is not NOBODY:
            again, *following = self.read(body.yields)
            if running is not frame.outer:
                pairs = zip(following, self.read(body.parameters), strict=True)
                following = [choose(running, new, old) for new, old in pairs]
            self.values.update(zip(body.parameters, following, strict=True))
            goes_on = self.threads.specified(again, running, step.op.span)
            if (running & ~goes_on).any():
                running = _or_nobody(running & goes_on)
        if running is NOBODY:
            self.values.update(zip(step.op.results, self.read(body.parameters), strict=True))
            self.go_to(self.at + 1, self.frames.pop().outer)
        else:
            frame.rounds += 1
            self.go_to(step.start, running)

    def keep(self, kept: Data) -> None:
        """Drops the other members."""
        self.members = _or_nobody(self.members & kept)
        self.frames = [replace(frame, outer=_or_nobody(frame.outer & kept)) for frame in self.frames]
        self.go_to(self.at, _or_nobody(self.mask & kept))

    def split_off(self, subgroups: Data) -> Cohort | None:
        """A cohort of the members outside these subgroups, if there are any. The rest stay in this one."""
        if not (self.members & ~subgroups).any():
            return None
        others = replace(self, values=dict(self.values))
        others.keep(~subgroups)
        self.keep(subgroups)
        return others

    def absorb(self, other: Cohort) -> None:
        """Takes in a cohort at the same step."""
        for value in self.program.live(self.at):
            ours, theirs = self.values.get(value), other.values.get(value)
            if theirs and theirs is not ours:
                self.values[value] = choose(other.members, theirs, ours) if ours else theirs
        self.members, self.mask = self._union(self.members, other.members), self._union(self.mask, other.mask)
        self.frames = [
            Frame(ours.op, self._union(ours.outer, theirs.outer), max(ours.rounds, theirs.rounds))
            for ours, theirs in zip(self.frames, other.frames, strict=True)
        ]
        self.is_at_meeting, self.is_asleep = False, self.is_asleep and other.is_asleep
        self.changes_seen, self.polls = min(self.changes_seen, other.changes_seen), min(self.polls, other.polls)
        self.time_used = max(self.time_used, other.time_used)

    def note_loops(self, interrupt: KeyboardInterrupt) -> None:
        running = self.mask
        for frame in reversed(self.frames):
            if isinstance(frame.op, Loop) and running is not NOBODY:
                where, span = (
                    f"{self.threads.first(running)} is in round {frame.rounds + 1} of this loop",
                    frame.op.span,
                )
                interrupt.add_note(f"{span}: note: {where}\n{span.excerpt()}")
            running = frame.outer

    def _union(self, ours: Data, theirs: Data) -> Data:
        if ours is NOBODY or theirs is NOBODY:
            return theirs if ours is NOBODY else ours
        both = ours | theirs
        return self.threads.exists if (both == self.threads.exists).all() else both


def _or_nobody(mask: Data) -> Data:
    return mask if mask.any() else NOBODY
