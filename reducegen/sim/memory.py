"""Loads, stores and atomics, with every index checked and every access shown to the race detector."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from reducegen.ir.ops import Array, Atomic, AtomicOperator, Const, Load, PredicatedStore, Store
from reducegen.sim.races import RaceDetector
from reducegen.sim.scalars import DTYPES, Data, bits_of
from reducegen.sim.threads import Fault, Threads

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
        self, threads: Threads, arrays: Mapping[Array, Data], writers: Mapping[Array, Data], races: RaceDetector
    ) -> None:
        self.threads, self.writers, self.races = threads, writers, races
        races.start(threads)
        self.shapes = {array: data.shape for array, data in arrays.items()}
        self.flat = {array: data.reshape(-1) for array, data in arrays.items()}
        for array in threads.kernel.shared:
            self.shapes[array] = tuple(size.bits for size in array.shape if isinstance(size, Const))
            self.flat[array] = np.zeros(threads.block.size * math.prod(self.shapes[array]), DTYPES[array.element])

    def load(self, access: Access, count: int) -> list[Data]:
        offsets = self._offsets(access, count, "reads")
        if _may_race(access.array):
            first = self.threads.among(offsets, access.mask)
            for position in range(count):
                self.races.access(access.op, self.shapes[access.array], access.mask, first + position)
        return [self.flat[access.array][offsets + position] for position in range(count)]

    def store(self, access: Access, values: Sequence[Data]) -> None:
        first = self.threads.among(self._offsets(access, len(values), "writes"), access.mask)
        flat = bits_of(self.flat[access.array])
        for position, value in enumerate(values):
            offsets, given = first + position, self.threads.among(bits_of(value), access.mask)
            before, flat[offsets] = flat[offsets], given
            if _may_race(access.array):
                stored = before, given, flat[offsets]
                self.races.access(access.op, self.shapes[access.array], access.mask, offsets, stored)
            self._note_writers(access, offsets)

    def is_aligned(self, array: Array, indices: Sequence[Data], count: int) -> Data:
        aligned: Data = self._unchecked_offsets(array, indices) % count == 0
        return aligned

    def update(self, access: Access, operator: AtomicOperator, operands: Sequence[Data]) -> Data:
        """Applies an atomic in thread order, and gives what each thread found."""
        threads, flat = self.threads, self.flat[access.array]
        offsets = threads.among(self._offsets(access, 1, "updates"), access.mask)
        if _may_race(access.array):
            self.races.access(access.op, self.shapes[access.array], access.mask, offsets)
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
        self._note_writers(access, offsets)
        result = np.zeros(threads.shape, flat.dtype)
        result[np.broadcast_to(access.mask, threads.shape)] = found
        return result

    def _note_writers(self, access: Access, offsets: Data) -> None:
        if access.array in self.writers:
            numbers = self.threads.block * self.threads.kernel.threads + self.threads.rank
            self.writers[access.array][offsets] = self.threads.among(numbers, access.mask)

    def _unchecked_offsets(self, array: Array, indices: Sequence[Data]) -> Data:
        offsets = indices[0]
        for index, size in zip(indices[1:], self.shapes[array][1:], strict=True):
            offsets = offsets * size + index
        return offsets

    def _offsets(self, access: Access, count: int, verb: str) -> Data:
        """Into the flat array. A thread outside the mask gets a harmless one."""
        threads, array, shape = self.threads, access.array, self.shapes[access.array]
        outside = np.zeros((1, 1), bool)
        for index, limit in zip(access.indices, (*shape[:-1], shape[-1] - count + 1), strict=True):
            outside = outside | (index < 0) | (index >= limit)
        offsets = self._unchecked_offsets(array, access.indices)
        if outside.any():
            if (wrong := outside & access.mask).any():
                place = ", ".join(str(threads.among(index, wrong)[0]) for index in access.indices)
                message = (
                    f"out of bounds: {threads.first(wrong)} {verb} {array.name}[{place}], but its shape is {shape}"
                )
                raise Fault(message, access.op.span)
            offsets = np.where(outside, 0, offsets)
        assert count == 1 or not (access.mask & (offsets % count != 0)).any(), "a wide access must be aligned"
        if array.access == "shared":
            offsets = offsets + (threads.block - threads.block[0]) * math.prod(shape)
        return offsets


def _may_race(array: Array) -> bool:
    """Nothing writes an input, and a grid reduction orders its workspace with fences."""
    return array.access not in ("in", "workspace")
