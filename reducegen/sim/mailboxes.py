"""The accesses by which the blocks of a cluster exchange totals, shown to the race detector like any others.

A mailbox starts with two transaction barriers, and then has two buffers; rounds take them in turn. A block's first
thread sets its barriers up, and announces that. To send, it writes its slot in each block's buffer and updates that
block's barrier, which releases. Every thread waits on its own block's barrier, and reads the buffer. The first word
stands for a barrier or a slot, and the first and last threads for the readers. No data bears on any of this, so the
first cluster of a batch stands for the others.
"""

from __future__ import annotations

from functools import reduce

import numpy as np

from reducegen.ir.ops import Array, ClusterBarrier, ClusterGather
from reducegen.sim.clocks import EMPTY, Clock, join
from reducegen.sim.history import READ, WRITE, Use, Verb
from reducegen.sim.memory import Memory
from reducegen.sim.scalars import Data
from reducegen.sim.stamps import Reach

_BARRIER_WORDS = ClusterGather.HEADER_WORDS // 2


class Mailboxes:
    def __init__(self, memory: Memory) -> None:
        self.memory, self.threads, self.ordering = memory, memory.threads, memory.races.compilers
        self.cluster = self.threads.kernel.cluster
        self.announced = EMPTY

    def barrier(self, op: ClusterBarrier, mask: Data) -> None:
        rows = self._watched(mask)
        if op.step == "announce":
            for mailbox in self.memory.analysis.mailboxes:
                self._access(op, mailbox, WRITE, rows[:, None], 0, rows[:, None], np.array([0, _BARRIER_WORDS]))
            if rows.size and op.order.releases:
                self.announced = self._release(rows)
        elif op.order.acquires:
            self._acquire(rows, self.announced)

    def gather(self, op: ClusterGather, rounds: Data, mask: Data) -> None:
        rows = self._watched(mask)
        own, senders = rows[:, None, None], np.arange(self.cluster)[:, None]
        turn, words = np.broadcast_to(rounds, self.threads.shape)[own, 0] % 2, len(op.operands) - 1
        peers = own - own % self.cluster + senders

        def slot(sender: Data) -> Data:
            offset: Data = ClusterGather.HEADER_WORDS + (turn * self.cluster + sender) * words
            return offset

        self._access(op, op.mailbox, WRITE, own, 0, peers, slot(own % self.cluster))
        self._access(op, op.mailbox, Use(Verb.UPDATE, Reach.CLUSTER), own, 0, peers, turn * _BARRIER_WORDS)
        if op.order.acquires:
            self._acquire(rows, self._release(rows))
        readers = np.unique([0, self.threads.kernel.threads - 1])
        self._access(op, op.mailbox, Use(Verb.READ, Reach.CLUSTER), own, readers, own, turn * _BARRIER_WORDS)
        self._access(op, op.mailbox, READ, own, readers, own, slot(senders))
        if self.threads.kernel.threads <= self.threads.subgroup_size:  # a lone subgroup meets as part of the gather
            self.ordering.barrier(self.threads.rows(mask) + self.threads.places.start)

    def _watched(self, mask: Data) -> Data:
        rows = self.threads.rows(mask)
        return rows[: self.cluster] if rows[0] == 0 else rows[:0]

    def _access(
        self,
        op: ClusterBarrier | ClusterGather,
        mailbox: Array,
        use: Use,
        rows: Data,
        ranks: Data | int,
        owners: Data,
        words: Data,
    ) -> None:
        """These threads use these words, in the mailboxes of the blocks in the rows `owners`."""
        races, history = self.memory.races, self.memory.shared[mailbox].history
        elements, numbers = np.broadcast_arrays(owners * history.shape[0] + words, self.memory.numbers[rows, ranks])
        races.check(races.visit(history, use, op.span, elements.ravel(), numbers.ravel()))

    def _release(self, rows: Data) -> Clock:
        """The joined clocks of the blocks' first threads."""
        return reduce(join, (self.ordering.release(self.threads.places[row], 0) for row in rows.tolist()), EMPTY)

    def _acquire(self, rows: Data, clock: Clock) -> None:
        for row in rows.tolist():
            self.ordering.acquire_in_every_thread(self.threads.places[row], clock)
