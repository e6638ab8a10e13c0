"""Happens-before, by vector clocks: what each thread has come to be ordered after, through release and acquire.

A clock has a time for each block (its last barrier) and each thread, and covers their stamps below that time. A release
leaves the thread's clock on the element that it writes, as a message. An update passes on the message that it finds,
which makes a release sequence; a store replaces it. An acquire joins the message to the thread's clock. Fences do the
same in two steps. A message is kept once for each scope up to the release's, under the releasing block or cluster, so
that only a thread of that group finds it.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import reduce
from itertools import count

import numpy as np

from reducegen.ir.ops import Atomic, Fence, Load, Store
from reducegen.sim.clocks import EMPTY, Clock, Clocks, join
from reducegen.sim.history import History
from reducegen.sim.scalars import Data
from reducegen.sim.stamps import Reach, Stamps

ByRank = dict[int, Clock]


@dataclass(frozen=True, slots=True)
class _Moment:
    """A block at a fence. Few of its threads go on to write a flag, so their clocks are put together only then."""

    now: int
    barrier: int
    common: Clock
    own: ByRank


@dataclass(slots=True)
class _Block:
    """A thread's clock is the join of `common` and its own."""

    common: Clock = field(default_factory=dict)
    own: ByRank = field(default_factory=dict)
    observed: dict[Reach, ByRank] = field(default_factory=dict)  # for an acquire fence of that reach to take
    fenced: dict[Reach, dict[int, _Moment]] = field(default_factory=dict)  # each thread's last release fence


class HappensBefore:
    """For one class of memory, with these synchronising operations. Blocks go by their place in the starting order."""

    def __init__(self, stamps: Stamps, ops: Sequence[Load | Store | Atomic | Fence], has_mailboxes: bool) -> None:
        self.stamps, self.clocks = stamps, Clocks(stamps.thread_bits + 1)
        self.reaches = sorted({Reach.of(op.scope) for op in ops if op.order.acquires or op.order.releases})
        self.is_used = bool(self.reaches) or has_mailboxes
        self.has_acquire_fence = any(isinstance(op, Fence) and op.order.acquires for op in ops)
        self.has_fenced = False
        self.barriers = np.ones(0, np.int64)  # for each block, the least stamp that its last barrier does not cover
        self.blocks: defaultdict[int, _Block] = defaultdict(_Block)
        self.element_keys = count(-1, -1)

    def start(self, places: range) -> None:
        if places.stop > self.barriers.size:
            self.barriers = np.concatenate([self.barriers, np.ones(places.stop, np.int64)])

    def end(self, places: range) -> None:
        for place in places if self.blocks else ():
            self.blocks.pop(place, None)

    def barrier(self, places: Data) -> None:
        self.barriers[places] = self.stamps.now
        for place in places.tolist() if self.blocks else ():
            if (block := self.blocks.get(place)) and block.own:
                distinct = {id(clock): clock for clock in block.own.values()}
                block.common, block.own = reduce(join, distinct.values(), block.common), {}

    def fence(self, op: Fence, place: int, ranks: list[int]) -> None:
        block, reaches = self.blocks[place], [reach for reach in self.reaches if reach <= Reach.of(op.scope)]
        for reach in reaches if op.order.acquires else ():
            observed = block.observed.get(reach, {})
            for rank in observed.keys() & ranks if observed else ():
                block.own[rank] = join(block.own.get(rank, EMPTY), observed.pop(rank))
        if op.order.releases:
            moments = dict.fromkeys(ranks, self._moment(place, dict(block.own)))
            for reach in reaches:
                block.fenced.setdefault(reach, {}).update(moments)
            self.has_fenced = True

    def atomic(
        self,
        op: Load | Store | Atomic,
        history: History,
        elements: Data,
        stamps: Data,
        wrote: Data,
        observes: bool,
        is_plainly_used: bool,
    ) -> None:
        """One thread after the other reads the element's message if it `observes`, and adds to it if it `wrote`."""
        observes = observes and (op.order.acquires or self.has_acquire_fence)
        releases = not isinstance(op, Load) and (op.order.releases or self.has_fenced)
        if releases or is_plainly_used:
            history.has_message[elements[wrote]] = True
        if not (observes or releases or isinstance(op, Store)):
            return
        at, joins = np.flatnonzero(history.has_message[elements]), _Joins()
        for element, stamp, has_written in zip(*(part[at].tolist() for part in (elements, stamps, wrote)), strict=True):
            if observes:
                writes = self._writes_seen(history, element, stamp, has_written, joins) if is_plainly_used else EMPTY
                self._observe(op, history, element, stamp, writes, joins)
            if isinstance(op, Store):
                history.messages.pop(element, None)
            if releases and has_written:
                self._leave_message(op, history, element, stamp)

    def overwrite(self, history: History, elements: Data) -> None:
        """A plain store leaves no message."""
        for element in elements[history.has_message[elements]].tolist() if history.messages else ():
            history.messages.pop(element, None)

    def release(self, place: int, rank: int) -> Clock:
        return self._clock_at(self._moment(place, self.blocks[place].own), place, rank)

    def acquire_in_every_thread(self, place: int, clock: Clock) -> None:
        self.blocks[place].common = join(self.blocks[place].common, clock)

    def block_follows(self, place: int, earlier: int, element_key: int | None) -> bool:
        """Whether an access happens before what any thread of a block does now."""
        return place in self.blocks and self._covers(self.blocks[place].common, earlier, element_key)

    def thread_follows(self, later: int, earlier: int, element_key: int | None) -> bool:
        """The same, by what one thread has acquired since its block's last barrier."""
        block = self.blocks.get(self.stamps.block(later))
        return block is not None and self._covers(block.own.get(later & self.stamps.rank_mask), earlier, element_key)

    def _covers(self, clock: Clock | None, stamp: int, element_key: int | None) -> bool:
        if not clock:
            return False
        time, key = self.clocks.time, self._block_key(self.stamps.block(stamp))
        return (
            stamp < time(clock, key)
            or stamp < time(clock, key + 1 + (stamp & self.stamps.rank_mask))
            or (element_key is not None and stamp < time(clock, element_key))
        )

    def _block_key(self, place: int) -> int:
        """Its threads' keys follow."""
        return place << self.stamps.rank_bits + 1

    def _moment(self, place: int, own: ByRank) -> _Moment:
        return _Moment(self.stamps.now, int(self.barriers[place]), self.blocks[place].common, own)

    def _clock_at(self, moment: _Moment, place: int, rank: int) -> Clock:
        key = self._block_key(place)
        past = join(self.clocks.entry(key, moment.barrier), self.clocks.entry(key + 1 + rank, moment.now))
        return join(join(moment.common, moment.own.get(rank, EMPTY)), past)

    def _writes_seen(self, history: History, element: int, stamp: int, has_written: bool, joins: _Joins) -> Clock:
        """An acquire also follows the atomic writes to its element so far: the last to count may reset the counter."""
        if element not in history.keys:
            history.keys[element] = next(self.element_keys)
        entry = history.keys[element], stamp if has_written else stamp & ~self.stamps.thread_mask
        if entry not in joins.entries:
            joins.entries[entry] = self.clocks.entry(*entry)
        return joins.entries[entry]

    def _observe(
        self, op: Load | Store | Atomic, history: History, element: int, stamp: int, writes: Clock, joins: _Joins
    ) -> None:
        block, rank = self.blocks[self.stamps.block(stamp)], stamp & self.stamps.rank_mask
        message = history.messages.get(element, {})
        for reach in self.reaches:
            if op.order.acquires and reach <= Reach.of(op.scope):
                clocks = block.own
            elif self.has_acquire_fence:
                clocks = block.observed.setdefault(reach, {})
            else:
                break
            if found := joins(message.get((reach, self.stamps.group(reach, stamp)), EMPTY), writes):
                clocks[rank] = joins(clocks.get(rank, EMPTY), found)

    def _leave_message(self, op: Load | Store | Atomic, history: History, element: int, stamp: int) -> None:
        place, rank = self.stamps.block(stamp), stamp & self.stamps.rank_mask
        released = self.release(place, rank) if op.order.releases else None
        for reach in self.reaches:
            if released and reach <= Reach.of(op.scope):
                clock = released
            elif moment := self.blocks[place].fenced.get(reach, {}).get(rank):
                clock = self._clock_at(moment, place, rank)
            else:
                break
            message, group = history.messages.setdefault(element, {}), (reach, self.stamps.group(reach, stamp))
            message[group] = join(message.get(group, EMPTY), clock)


class _Joins:
    """Remembers the joins of one operation, whose threads often all acquire the same."""

    def __init__(self) -> None:
        self.entries: dict[tuple[int, int], Clock] = {}
        self._results: dict[tuple[int, int], tuple[Clock, Clock, Clock]] = {}  # with the operands, to keep their ids

    def __call__(self, left: Clock, right: Clock) -> Clock:
        if not (left and right):
            return left or right
        key = id(left), id(right)
        if key not in self._results:
            self._results[key] = join(left, right), left, right
        return self._results[key][0]
