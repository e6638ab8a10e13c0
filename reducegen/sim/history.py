"""What is remembered of the accesses to one array."""

from __future__ import annotations

from collections import defaultdict
from enum import StrEnum
from functools import cached_property
from typing import NamedTuple

import numpy as np

from reducegen.ir.ops import Array
from reducegen.sim.clocks import Clock
from reducegen.sim.scalars import Data
from reducegen.sim.stamps import Reach

Message = dict[tuple[Reach, int], Clock]  # what an element passes on, for each group of threads that may acquire it

_LONGEST_LOG = 1 << 22


class Verb(StrEnum):
    READ = "reads"
    WRITE = "writes"
    UPDATE = "updates"


class Use(NamedTuple):
    verb: Verb
    reach: Reach = Reach.THREAD
    is_peek: bool = False  # a plain read that may race with updates

    def safe_within(self, other: Use) -> Reach:
        """Two threads within this reach of each other may make these uses of an element, unordered."""
        if self.verb is other.verb is Verb.READ:
            return Reach.GRID
        if (self.is_peek and other.verb is Verb.UPDATE) or (other.is_peek and self.verb is Verb.UPDATE):
            return max(self.reach, other.reach)
        return min(self.reach, other.reach)


READ, WRITE, PEEK = Use(Verb.READ), Use(Verb.WRITE), Use(Verb.READ, is_peek=True)


class Record:
    """The stamps of one use of each element.

    Whoever is not ordered by a barrier with all of them is not with `latest` or with `rival`, so these two clear most
    accesses at NumPy's speed. Release and acquire can order any subset, and for that the rest are logged too.
    """

    def __init__(self, size: int, thread_mask: int) -> None:
        self.latest: Data = np.zeros(size, np.int64)
        self.rival: Data | None = None  # as far from `latest` as any that is unordered with it
        self._thread_mask = thread_mask
        self.forget_log()

    def forget_log(self) -> None:
        self._log: list[tuple[Data, Data]] = []
        self._length = 0
        self._concurrent: defaultdict[int, dict[int, int]] = defaultdict(dict)

    def log(self, elements: Data, stamps: Data) -> None:
        self._log.append((elements, stamps))
        self._length += stamps.size
        if self._length > _LONGEST_LOG:
            self.concurrent()

    def concurrent(self) -> dict[int, dict[int, int]]:
        """For each element, the last logged stamp of each thread."""
        for elements, stamps in self._log:
            for element, stamp in zip(elements.tolist(), stamps.tolist(), strict=True):
                by_thread, thread = self._concurrent[element], stamp & self._thread_mask
                by_thread[thread] = max(stamp, by_thread.get(thread, 0))
        self._log, self._length = [], 0
        return self._concurrent


class History:
    """Elements are numbered in row-major order, and for a shared array block after block."""

    def __init__(self, array: Array, shape: tuple[int, ...], size: int) -> None:
        self.array, self.shape, self.size = array, shape, size
        self.records: dict[Use, Record] = {}
        self.messages: dict[int, Message] = {}
        self.keys: dict[int, int] = {}  # under which clocks keep the atomic writes to an element

    @cached_property
    def has_message(self) -> Data:
        return np.zeros(self.size, bool)

    def forget_reads(self) -> None:
        self.records = {use: record for use, record in self.records.items() if use.verb is not Verb.READ}

    def name(self, element: int) -> str:
        indices = np.unravel_index(element % int(np.prod(self.shape)), self.shape)
        return f"{self.array.name}[{', '.join(map(str, indices))}]"
