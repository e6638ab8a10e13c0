"""Loads, stores and atomics, with every index checked and every access shown to the race detector."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from reducegen.ir.ops import Array, Atomic, AtomicOperator, Load, PredicatedStore, Store
from reducegen.sim.buffers import Buffer
from reducegen.sim.races import RaceDetector
from reducegen.sim.scalars import Data, bits_of
from reducegen.sim.threads import Fault, Threads, internal_fault

_ATOMIC_UFUNCS = {
    "add": np.add,
    "min": np.minimum,
    "max": np.maximum,
    "and": np.bitwise_and,
    "or": np.bitwise_or,
    "xor": np.bitwise_xor,
}


@dataclass(frozen=True, slots=True)
class Access:
    op: Load | Store | PredicatedStore | Atomic
    indices: Sequence[Data]
    mask: Data

    @property
    def array(self) -> Array:
        return self.op.array


class Memory:
    def __init__(
        self, threads: Threads, buffers: Mapping[Array, Buffer], writers: Mapping[Array, Data], races: RaceDetector
    ) -> None:
        self.threads, self.writers, self.races = threads, writers, races
        races.start(threads)
        self.buffers = {**buffers, **{a: Buffer.shared(a, threads.block.size) for a in threads.kernel.shared}}

    def load(self, access: Access, count: int) -> list[Data]:
        buffer, (elements, offsets) = self.buffers[access.array], self._locate(access, count, "reads")
        if _may_race(access.array):
            first = self.threads.among(elements, access.mask)
            for position in range(count):
                self.races.access(access.op, buffer.shape, access.mask, first + position)
        return [buffer.flat[offsets + position] for position in range(count)]

    def store(self, access: Access, values: Sequence[Data]) -> None:
        buffer, (elements, first) = self.buffers[access.array], self._locate_active(access, len(values), "writes")
        flat = bits_of(buffer.flat)
        for position, value in enumerate(values):
            offsets, given = first + position, self.threads.among(bits_of(value), access.mask)
            written = offsets if elements is first else elements + position
            before, flat[offsets] = flat[offsets], given
            if _may_race(access.array):
                self.races.access(access.op, buffer.shape, access.mask, written, (before, given, flat[offsets]))
            self._note_writers(access, written)

    def is_aligned(self, array: Array, indices: Sequence[Data], count: int) -> Data:
        buffer = self.buffers[array]
        return buffer.is_aligned(buffer.offsets(indices), count)

    def update(self, access: Access, operator: AtomicOperator, operands: Sequence[Data]) -> Data:
        """Applies an atomic in thread order, and gives what each thread found."""
        threads, flat = self.threads, self.buffers[access.array].flat
        elements, offsets = self._locate_active(access, 1, "updates")
        if _may_race(access.array):
            self.races.access(access.op, self.buffers[access.array].shape, access.mask, elements)
        *expected, values = (threads.among(operand, access.mask) for operand in operands)
        order = np.argsort(offsets, kind="stable")
        _, starts, counts = np.unique(offsets[order], return_index=True, return_counts=True)
        found, ufunc = np.empty_like(values), _ATOMIC_UFUNCS.get(operator)
        if ufunc and len(starts) < counts.max():  # few places, many threads at each: a running total for each place
            for turn in np.split(order, starts[1:]):
                running = ufunc.accumulate(np.concatenate([flat[offsets[turn[:1]]], values[turn]]), dtype=flat.dtype)
                found[turn], flat[offsets[turn[0]]] = running[:-1], running[-1]
        else:
            for position in range(counts.max()):
                turn = order[starts[counts > position] + position]
                found[turn] = old = flat[offsets[turn]]
                new = np.where(old == expected[0][turn], values[turn], old) if expected else values[turn]
                flat[offsets[turn]] = ufunc(old, new) if ufunc else new
        self._note_writers(access, elements)
        result = np.zeros(threads.shape, flat.dtype)
        result[np.broadcast_to(access.mask, threads.shape)] = found
        return result

    def _note_writers(self, access: Access, offsets: Data) -> None:
        if access.array in self.writers:
            numbers = self.threads.block * self.threads.kernel.threads + self.threads.rank
            self.writers[access.array][offsets] = self.threads.among(numbers, access.mask)

    def _locate_active(self, access: Access, count: int, verb: str) -> tuple[Data, Data]:
        elements, offsets = self._locate(access, count, verb)
        active = self.threads.among(elements, access.mask)
        return active, active if offsets is elements else self.threads.among(offsets, access.mask)

    def _locate(self, access: Access, count: int, verb: str) -> tuple[Data, Data]:
        """Each thread's element, and its offset in the buffer. A thread outside the mask gets a harmless offset."""
        threads, array, buffer = self.threads, access.array, self.buffers[access.array]

        def describe(wrong: Data) -> str:
            place = ", ".join(str(threads.among(index, wrong)[0]) for index in access.indices)
            return f"{threads.first(wrong)} {verb} {array.name}[{place}]"

        outside = np.zeros((1, 1), bool)
        for index, limit in zip(access.indices, (*buffer.shape[:-1], buffer.shape[-1] - count + 1), strict=True):
            outside = outside | (index < 0) | (index >= limit)
        offsets = buffer.offsets(access.indices)
        if outside.any():
            if (wrong := outside & access.mask).any():
                raise Fault(f"out of bounds: {describe(wrong)}, but its shape is {buffer.shape}", access.op.span)
            offsets = np.where(outside, 0, offsets)
        if count > 1 and (wrong := access.mask & ~buffer.is_aligned(offsets, count)).any():
            raise internal_fault(f"{describe(wrong)} as a vector of {count}, which is not aligned", access.op.span)
        if array.access == "shared":
            offsets = offsets + (threads.block - threads.block[0]) * math.prod(buffer.shape)
        return offsets if buffer.strides is None else buffer.elements(access.indices), offsets


def _may_race(array: Array) -> bool:
    """Nothing writes an input, and a grid reduction orders its workspace with fences."""
    return array.access not in ("in", "workspace")
