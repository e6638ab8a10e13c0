"""Who made an access, and when.

A stamp has the number of the event in its high bits, then the block's place in the order of starting, then the thread's
rank. So a later stamp is a greater one, and zero stands for no access.
"""

from __future__ import annotations

from enum import IntEnum
from typing import TypeVar

from reducegen.errors import Span
from reducegen.ir.ops import Scope
from reducegen.sim.scalars import Data
from reducegen.sim.schedules import StartOrder
from reducegen.sim.threads import Geometry, Threads

Stamp = TypeVar("Stamp", int, Data)


class Reach(IntEnum):
    """The threads with which an access is atomic. For a plain one, that is only its own."""

    THREAD = 0
    BLOCK = 1
    CLUSTER = 2
    GRID = 3

    @classmethod
    def of(cls, scope: Scope) -> Reach:
        return cls[scope.name]


class Stamps:
    def __init__(self, geometry: Geometry, order: StartOrder) -> None:
        self.geometry, self.order = geometry, order
        self.rank_bits = (geometry.kernel.threads - 1).bit_length()
        self.thread_bits = self.rank_bits + (geometry.blocks - 1).bit_length()
        self.thread_mask, self.rank_mask = (1 << self.thread_bits) - 1, (1 << self.rank_bits) - 1
        self._bits = {Reach.THREAD: self.thread_mask, Reach.BLOCK: self.thread_mask ^ self.rank_mask, Reach.GRID: 0}
        self.events: list[Span] = [geometry.kernel.span]

    @property
    def now(self) -> int:
        """Above every stamp so far."""
        return len(self.events) << self.thread_bits

    def numbers(self, threads: Threads) -> Data:
        """Each thread's part of its stamps."""
        return threads.place << self.rank_bits | threads.rank

    def issue(self, span: Span, numbers: Data) -> Data:
        stamps = numbers | self.now
        self.events.append(span)
        return stamps

    def block(self, stamp: Stamp) -> Stamp:
        return (stamp & self.thread_mask) >> self.rank_bits

    def group(self, reach: Reach, stamp: Stamp) -> Stamp:
        """A number that the threads within reach of each other have in common."""
        if reach is Reach.CLUSTER:
            return self.block(stamp) // self.geometry.kernel.cluster
        if reach is Reach.BLOCK:
            return self.block(stamp)
        return stamp & (self.thread_mask if reach is Reach.THREAD else 0)

    def beyond(self, reach: Reach, earlier: Data, later: Data) -> Data:
        """Where there is an earlier access, by a thread out of this reach."""
        if reach is Reach.CLUSTER:
            differs = self.group(reach, earlier) != self.group(reach, later)
        else:
            differs = (earlier ^ later) & self._bits[reach] != 0
        out_of_reach: Data = (earlier != 0) & differs
        return out_of_reach

    def identify(self, stamp: int) -> tuple[Span, str]:
        block = int(self.order.blocks(range(self.block(stamp), self.block(stamp) + 1))[0])
        return self.events[stamp >> self.thread_bits], self.geometry.describe(block, stamp & self.rank_mask)
