"""What happens before what, by the PTX memory model, and the memory whose races that decides.

This is race detection by vector clocks, with threads that take the same path kept together. An event is one instruction
run by such a group, and a clock says for which threads each event is known to have happened. A release hands a clock to
whoever acquires from it, if the scopes at both ends take in both threads.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from reducegen.proof.logic.terms import Term
from reducegen.proof.outcomes import UndefinedError, where
from reducegen.proof.semantics import Reach, Semantics
from reducegen.ptx import Instruction


class Block(NamedTuple):
    number: int  # in the grid, x first
    cluster: int

    def distance(self, other: Block) -> Reach:
        """The narrowest scope that takes in both."""
        return Reach.BLOCK if self == other else Reach.CLUSTER if self.cluster == other.cluster else Reach.GRID


@dataclass(frozen=True, slots=True, eq=False)
class Event:
    instruction: Instruction
    block: Block
    atomic: Reach = Reach.NONE
    is_asynchronous: bool = False  # not even its own thread's later accesses are ordered with it


Clock = dict[Event, int]  # a bit for each rank


class Release(NamedTuple):
    clock: Clock
    block: Block
    reach: Reach


def merge(clock: Clock, other: Clock) -> None:
    for event, threads in other.items():
        clock[event] = clock.get(event, 0) | threads


@dataclass(slots=True)
class History:
    """What each of some threads of one block has done, and knows."""

    block: Block
    threads: int
    known: Clock = field(default_factory=dict)
    own: list[Event] = field(default_factory=list)  # each thread knows of these only that it did them itself
    fences: list[Release] = field(default_factory=list)  # the next atomic write releases these
    observed: list[Release] = field(default_factory=list)  # the next fence acquires these

    @property
    def first(self) -> int:
        return (self.threads & -self.threads).bit_length() - 1

    def of(self, threads: int) -> History:
        fences = [each._replace(clock=self._without_others(each.clock, threads)) for each in self.fences]
        return History(self.block, threads, dict(self.known), list(self.own), fences, list(self.observed))

    def _without_others(self, clock: Clock, threads: int) -> Clock:
        return clock | {
            event: clock[event] & (threads | self.known.get(event, 0)) for event in self.own if event in clock
        }

    def record(self, instruction: Instruction, atomic: Reach = Reach.NONE) -> Event:
        self.own.append(Event(instruction, self.block, atomic))
        return self.own[-1]

    def clock(self) -> Clock:
        return self.known | {event: self.threads | self.known.get(event, 0) for event in self.own}

    def follows(self, event: Event, doers: int, threads: int) -> bool:
        """Whether the event, in all of the `doers`, happens before what these threads do now."""
        unknown = doers & ~self.known.get(event, 0)
        is_same_thread = event.block == self.block and unknown == threads and threads.bit_count() == 1
        return not unknown or (is_same_thread and not event.is_asynchronous)

    def fence(self, order: Semantics) -> None:
        self.acquire(self.observed, order.acquire)
        if order.release:
            self.fences.append(Release(self.clock(), self.block, order.release))

    def release_only(self, is_covered: Callable[[Event], bool], reach: Reach) -> None:
        self.fences.append(Release(dict.fromkeys(filter(is_covered, self.own), self.threads), self.block, reach))

    def releases(self, order: Semantics) -> list[Release]:
        """The release patterns that an atomic write ends."""
        found = [each._replace(reach=min(each.reach, order.atomic)) for each in self.fences]
        return [*found, Release(self.clock(), self.block, order.release)] if order.release else found

    def observe(self, releases: Iterable[Release], order: Semantics) -> None:
        """By an atomic read."""
        seen = [each._replace(reach=min(each.reach, order.atomic)) for each in releases]
        self.acquire(seen, order.acquire)
        self.observed += seen

    def acquire(self, releases: Iterable[Release], reach: Reach) -> None:
        for release in releases:
            if min(release.reach, reach) >= self.block.distance(release.block):
                merge(self.known, release.clock)


@dataclass(slots=True)
class Word:
    value: Term
    write: tuple[Event, int] | None = None  # the last, and the threads that made it
    reads: list[tuple[Event, int]] = field(default_factory=list)  # since then
    releases: list[Release] = field(default_factory=list)  # whose release sequences it is in

    def read(self, history: History, event: Event, threads: int) -> Term:
        """Even an atomic load may see an older value, unless the write happens before it."""
        if self.write:
            require_order(history, event, threads, *self.write)
        self.reads.append((event, threads))
        return self.value

    def store(self, history: History, event: Event, value: Term, order: Semantics) -> None:
        for earlier in (*self.reads, *filter(None, [self.write])):
            require_order(history, event, history.threads, *earlier)
        self.value, self.write, self.reads, self.releases = value, (event, history.threads), [], history.releases(order)

    def update(self, history: History, event: Event, value: Term, order: Semantics) -> None:
        """Updates need no order among themselves if they are morally strong: each is atomic for the other's thread."""
        for earlier, doers in (*self.reads, *filter(None, [self.write])):
            is_strong = min(earlier.atomic, event.atomic) >= event.block.distance(earlier.block)
            if not is_strong or earlier.instruction.opcode == "st":
                require_order(history, event, history.threads, earlier, doers)
        if event.instruction.opcode != "red":  # which is no read, and so starts no acquire pattern
            history.observe(self.releases, order)
        self.value, self.write, self.releases = value, (event, history.threads), self.releases + history.releases(order)


def require_order(history: History, event: Event, threads: int, earlier: Event, doers: int) -> None:
    if not history.follows(earlier, doers, threads):
        thread = replace(history, threads=threads).first
        raise UndefinedError(
            thread,
            f"{where(event.instruction)}, in block {event.block.number}, races with "
            f"`{earlier.instruction.name}` on line {earlier.instruction.line}, in block {earlier.block.number}: "
            "no barrier, and no release and acquire whose scopes take in both, orders them",
        )
