"""Loads, stores and atomics, with every index checked and every access shown to the race detector."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import reduce

import numpy as np

from reducegen.ir.ops import Array, Atomic, Barrier, Fence, Load, Op, Order, PredicatedStore, Prefetch, Store
from reducegen.sim.analysis import Analysis, is_compilers
from reducegen.sim.atomics import apply_atomic
from reducegen.sim.buffers import Buffer
from reducegen.sim.history import PEEK, READ, WRITE, History, Use, Verb
from reducegen.sim.races import RaceDetector, Visit
from reducegen.sim.scalars import Data, bits_of
from reducegen.sim.stamps import Reach, Stamps
from reducegen.sim.threads import Fault, Threads, internal_fault


@dataclass(frozen=True, slots=True)
class Access:
    op: Load | Store | PredicatedStore | Atomic
    indices: Sequence[Data]
    mask: Data


class Storage:
    """One array in one run."""

    def __init__(self, array: Array, buffer: Buffer, copies: int, analysis: Analysis) -> None:
        self.buffer, self.history = buffer, History(array, buffer.shape, copies * math.prod(buffer.shape))
        # The offsets that a loop's end has depended on.
        self.polled = np.zeros(buffer.flat.size, bool) if array in analysis.waits.arrays else None


class GlobalMemory:
    def __init__(
        self, analysis: Analysis, stamps: Stamps, arrays: Mapping[Array, Data], writers: Mapping[Array, Data]
    ) -> None:
        self.analysis, self.writers, self.races = analysis, writers, RaceDetector(analysis, stamps)
        self.storage = {array: Storage(array, Buffer.of(view), 1, analysis) for array, view in arrays.items()}
        self.changes = 0  # to elements that are polled, shared ones too
        self.hits: frozenset[Op] = frozenset()  # the writes that have reached such an element
        self.waits = analysis.waits_given(self.hits) if analysis.waits.arrays else analysis.waits

    def note_hit(self, op: Op, has_changed: bool) -> None:
        self.changes += has_changed
        if op not in self.hits:
            self.hits |= {op}
            self.waits = self.analysis.waits_given(self.hits)


class Memory:
    """As some blocks see it."""

    def __init__(self, threads: Threads, common: GlobalMemory) -> None:
        self.threads, self.common, self.analysis, self.races = threads, common, common.analysis, common.races
        self.numbers, blocks = self.races.stamps.numbers(threads), len(threads.places)
        self.shared = {a: Storage(a, Buffer.shared(a, blocks), blocks, self.analysis) for a in threads.kernel.shared}
        self.storage = common.storage | self.shared
        self.is_in_step = True
        for ordering in (self.races.authors, self.races.compilers):
            ordering.start(threads.places)

    def close(self) -> None:
        for ordering in (self.races.authors, self.races.compilers):
            ordering.end(self.threads.places)

    def load(self, op: Load, indices: Sequence[Data], mask: Data) -> list[Data]:
        access, storage, count = Access(op, indices, mask), self.storage[op.array], len(op.results)
        elements, offsets = self._locate(access, count, Verb.READ)
        for position in range(count) if op.array.access != "in" else ():
            use = PEEK if op in self.analysis.peeks else READ if op.order is Order.PLAIN else _atomic(Verb.READ, op)
            visit = self._visit(access, use, self.threads.among(elements, mask) + position)
            if op.order is not Order.PLAIN:
                self._synchronise(op, visit, False)
            self.races.check(visit, remember=not (self.is_in_step and op in self.analysis.last_reads))
            if storage.polled is not None and op in self.common.waits.polls:
                storage.polled[self.threads.among(offsets, mask) + position] = True
        return [storage.buffer.flat[position:][offsets] for position in range(count)]

    def store(self, op: Store | PredicatedStore, indices: Sequence[Data], values: Sequence[Data], mask: Data) -> None:
        access, flat = Access(op, indices, mask), bits_of(self.storage[op.array].buffer.flat)
        elements, first = self._locate_active(access, len(values), Verb.WRITE)
        for position, value in enumerate(values):
            offsets, given = first + position, self.threads.among(bits_of(value), mask)
            written = offsets if elements is first else elements + position
            before, flat[offsets] = flat[offsets], given
            if isinstance(op, Store) and op.order is not Order.PLAIN:
                visit = self._visit(access, _atomic(Verb.WRITE, op), written)
                self._synchronise(op, visit, True)
                self.races.check(visit)
            else:
                visit = self._visit(access, WRITE, written)
                self.races.check(visit, (before, given, flat[offsets]))
                self.races.ordering(visit.history).overwrite(visit.history, written)
            self._note_writes(access, written, offsets, before)

    def update(self, op: Atomic, indices: Sequence[Data], operands: Sequence[Data], mask: Data) -> Data:
        """Gives what each thread found."""
        threads, access, storage = self.threads, Access(op, indices, mask), self.storage[op.array]
        elements, offsets = self._locate_active(access, 1, Verb.UPDATE)
        given, before = [threads.among(operand, mask) for operand in operands], bits_of(storage.buffer.flat)[offsets]
        found = apply_atomic(op.operator, storage.buffer.flat, offsets, given)
        visit = self._visit(access, _atomic(Verb.UPDATE, op), elements)
        self._synchronise(op, visit, bits_of(found) == bits_of(given[0]) if op.operator == "cas" else True)
        self.races.check(visit)
        if storage.polled is not None and op in self.common.waits.polls:
            storage.polled[offsets] = True
        self._note_writes(access, elements, offsets, before)
        result = np.zeros(threads.shape, found.dtype)
        result[threads.whole(mask)] = found
        return result

    def is_aligned(self, array: Array, indices: Sequence[Data], count: int) -> Data:
        buffer = self.storage[array].buffer
        return buffer.is_aligned(buffer.offsets(indices), count)

    def prefetch(self, op: Prefetch, indices: Sequence[Data], mask: Data) -> None:
        for index, size in zip(indices, self.storage[op.array].buffer.shape, strict=True):
            if (wrong := (bits_of(index) >= size) & mask).any():
                raise internal_fault(f"{self.threads.first(wrong)} prefetches outside `{op.array.name}`", op.span)

    def barrier(self, op: Barrier, mask: Data) -> None:
        """A collective's own barrier does not order the author's memory: another recipe might have none."""
        places = self.threads.rows(mask) + self.threads.places.start
        self.races.compilers.barrier(places)
        if op.for_scratch:
            return
        self.races.authors.barrier(places)
        if self.races.authors.is_used and places.size == len(self.threads.places):
            for array, storage in self.shared.items():
                for record in storage.history.records.values() if not array.is_scratch else ():
                    record.forget_log()

    def fence(self, op: Fence, mask: Data) -> None:
        whole = self.threads.whole(mask)
        for row in self.threads.rows(mask).tolist():
            self.races.authors.fence(op, self.threads.places[row], np.flatnonzero(whole[row]).tolist())

    def end_grid_reduction(self) -> None:
        """The thread that goes on may overwrite what the others have read."""
        for array, storage in self.storage.items():
            if not is_compilers(array):
                storage.history.forget_reads()

    def _visit(self, access: Access, use: Use, elements: Data) -> Visit:
        history, numbers = self.storage[access.op.array].history, self.threads.among(self.numbers, access.mask)
        return self.races.visit(history, use, access.op.span, elements, numbers)

    def _synchronise(self, op: Load | Store | Atomic, visit: Visit, wrote: Data | bool) -> None:
        if (ordering := self.races.ordering(visit.history)).reaches:
            observes, is_plainly_used = op in self.analysis.observers, op.array in self.analysis.plainly_used
            each_wrote = np.broadcast_to(wrote, visit.elements.shape)
            ordering.atomic(op, visit.history, visit.elements, visit.stamps, each_wrote, observes, is_plainly_used)

    def _note_writes(self, access: Access, elements: Data, offsets: Data, before: Data) -> None:
        array, storage = access.op.array, self.storage[access.op.array]
        if storage.polled is not None and (polled := storage.polled[offsets]).any():
            changed = before != bits_of(storage.buffer.flat)[offsets]
            self.common.note_hit(access.op, bool((changed & polled).any()))
        if array in self.common.writers:
            numbers = self.threads.block * self.threads.kernel.threads + self.threads.rank
            self.common.writers[array][elements] = self.threads.among(numbers, access.mask)

    def _locate_active(self, access: Access, count: int, verb: Verb) -> tuple[Data, Data]:
        elements, offsets = self._locate(access, count, verb)
        active = self.threads.among(elements, access.mask)
        return active, active if offsets is elements else self.threads.among(offsets, access.mask)

    def _locate(self, access: Access, count: int, verb: Verb) -> tuple[Data, Data]:
        """Each thread's element, and its offset in the buffer. A thread outside the mask gets a harmless offset."""
        threads, array, buffer = self.threads, access.op.array, self.storage[access.op.array].buffer

        def describe(wrong: Data) -> str:
            place = ", ".join(str(threads.among(index, wrong)[0]) for index in access.indices)
            return f"{threads.first(wrong)} {verb} {array.name}[{place}]"

        limits, offsets = (*buffer.shape[:-1], buffer.shape[-1] - count + 1), buffer.offsets(access.indices)
        # As unsigned, a negative index is a large one.
        beyond = [bits_of(index) >= max(limit, 0) for index, limit in zip(access.indices, limits, strict=True)]
        if np.count_nonzero(outside := reduce(np.logical_or, beyond)):
            if (wrong := outside & access.mask).any():
                raise Fault(f"out of bounds: {describe(wrong)}, but its shape is {buffer.shape}", access.op.span)
            offsets = np.where(outside, 0, offsets)
        if count > 1 and (wrong := access.mask & ~buffer.is_aligned(offsets, count)).any():
            raise internal_fault(f"{describe(wrong)} as a vector of {count}, which is not aligned", access.op.span)
        if array.access == "shared":
            offsets = offsets + threads.row * math.prod(buffer.shape)
        return offsets if buffer.strides is None or array.access == "in" else buffer.elements(access.indices), offsets


def _atomic(verb: Verb, op: Load | Store | Atomic) -> Use:
    return Use(verb, Reach.GRID if op.array.access == "shared" else Reach.of(op.scope))
