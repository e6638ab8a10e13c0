"""The threads that run side by side, and what each of them holds.

Data has a row for each block and a column for each thread, padded to whole subgroups. Either axis may have
length one, where the value is the same along it.
"""

from __future__ import annotations

import math
from collections.abc import Iterable
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from reducegen.errors import LaunchError, Span
from reducegen.ir.ops import Const, Coordinate, Kernel, Scope
from reducegen.sim.scalars import Data, constant

Grid = tuple[int, int, int]


class Fault(LaunchError):
    """The kernel did something wrong, that a GPU might have done in silence."""


class DivergenceError(Fault):
    """Threads may disagree on whether to join a collective or a barrier. No rule about valid inputs excuses that."""


INTERNAL_HINT = "this is a fault in reducegen"


def internal_fault(message: str, span: Span) -> Fault:
    """Something that the passes should have ruled out."""
    return Fault(message, span, hint=INTERNAL_HINT)


@dataclass(frozen=True, slots=True)
class Poison:
    """The threads in which a value is unspecified, and the collective that left it so."""

    threads: Data
    origin: Span


@dataclass(slots=True)
class Register:
    """What each thread holds of one value. It never changes, but freezing it would slow every step."""

    data: Data
    poison: Poison | None = None


@lru_cache(maxsize=4096)
def constant_register(value: Const) -> Register:
    data = constant(value)
    data.flags.writeable = False
    return Register(data)


def merge_poison(poisons: Iterable[Poison | None]) -> Poison | None:
    merged = None
    for poison in filter(None, poisons):
        merged = Poison(merged.threads | poison.threads, merged.origin) if merged else poison
    return merged


def where_specified(threads: Data, poison: Poison | None) -> Data:
    return threads & ~poison.threads if poison else threads


def choose(condition: Data, chosen: Register, other: Register) -> Register:
    if not (chosen.poison or other.poison):
        return Register(np.where(condition, chosen.data, other.data))
    sides = (condition, chosen.poison), (~condition, other.poison)
    poison = merge_poison(Poison(poison.threads & taken, poison.origin) for taken, poison in sides if poison)
    return Register(np.where(condition, chosen.data, other.data), poison)


def name_thread(kernel: Kernel, grid: Grid, block: int, rank: int) -> str:
    def place(number: int, sizes: Grid) -> str:
        return str(number) if sizes[1:] == (1, 1) else str(tuple(int(_along(number, sizes, axis)) for axis in range(3)))

    return f"block {place(block, grid)}, thread {place(rank, kernel.block)}"


def describe_thread(kernel: Kernel, subgroup_size: int, grid: Grid, block: int, rank: int) -> str:
    warp, lane = divmod(rank, subgroup_size)
    return f"{name_thread(kernel, grid, block, rank)} (warp {warp}, lane {lane})"


def _filled(data: Data, shape: tuple[int, int]) -> Data:
    """On small arrays a copy is several times faster than `np.broadcast_to`."""
    if data.shape == shape:
        return data
    filled = np.empty(shape, data.dtype)
    filled[...] = data
    return filled


def _along(number: int | Data, sizes: Grid, axis: int) -> Data:
    return np.asarray(number // math.prod(sizes[:axis]) % sizes[axis])


@dataclass(frozen=True, slots=True)
class Geometry:
    kernel: Kernel
    subgroup_size: int
    grid: Grid

    @property
    def blocks(self) -> int:
        return math.prod(self.grid)

    def describe(self, block: int, rank: int) -> str:
        return describe_thread(self.kernel, self.subgroup_size, self.grid, block, rank)


class Threads:
    """Of whole clusters. `places` are those of the blocks in the order of starting."""

    def __init__(self, geometry: Geometry, places: range, blocks: Data) -> None:
        kernel, subgroup_size = geometry.kernel, geometry.subgroup_size
        self.kernel, self.subgroup_size, self.grid, self.places = kernel, subgroup_size, geometry.grid, places
        self.block, self.place = blocks[:, None], np.arange(places.start, places.stop)[:, None]
        self.row = self.place - places.start
        self.rank = np.arange(kernel.threads + -kernel.threads % subgroup_size)[None, :]
        self.lane = self.rank % subgroup_size
        self.exists = self.rank < kernel.threads
        self.shape = (self.block.size, self.rank.size)
        self._last_mask, self._selected = self.exists, np.zeros(0, np.intp)

    def coordinate(self, op: Coordinate) -> Data:
        match op.name:
            case "thread_id":
                numbers = _along(self.rank, self.kernel.block, op.axis)
            case "block_id":
                numbers = _along(self.block, self.grid, op.axis)
            case "cluster_rank":
                numbers = self.block % self.kernel.cluster
            case "grid_dim":
                numbers = np.full((1, 1), self.grid[op.axis])
            case _:
                numbers = self.lane if op.name == "lane" else self.rank // self.subgroup_size
        return numbers.astype(np.int32)

    def spread(self, data: Data) -> Data:
        """With a column for each thread."""
        return _filled(data, (len(data), self.shape[1]))

    def among(self, data: Data, mask: Data) -> Data:
        """The values of the threads in a mask, in order."""
        if mask is self.exists:
            return self.whole(data)[:, : self.kernel.threads].reshape(-1)
        if mask is not self._last_mask:  # one access asks several times
            self._last_mask, self._selected = mask, np.flatnonzero(self.whole(mask))
        return self.whole(data).take(self._selected)

    def whole(self, data: Data) -> Data:
        """With a row for each block and a column for each thread."""
        return _filled(data, self.shape)

    def any_in(self, scope: Scope, mask: Data) -> Data:
        """For each thread, whether any thread of its subgroup, block or cluster is in the mask."""
        if scope is Scope.SUBGROUP:
            found = self.spread(mask).reshape(mask.shape[0], -1, self.subgroup_size).any(axis=2)
            return np.repeat(found, self.subgroup_size, axis=1)
        in_block = np.asarray(mask.any(axis=1, keepdims=True))
        if scope is Scope.BLOCK or mask.shape[0] == 1:
            return in_block
        return np.repeat(in_block.reshape(-1, self.kernel.cluster).any(axis=1), self.kernel.cluster)[:, None]

    def rows(self, mask: Data) -> Data:
        """Of the blocks that have a thread in the mask."""
        found = np.asarray(mask.any(axis=1))
        return np.flatnonzero(found) if len(found) > 1 else np.arange(self.shape[0] if found[0] else 0)

    def take(self, register: Register, ranks: Data) -> Register:
        """For each thread, what another thread of its block holds."""

        def moved(data: Data) -> Data:
            if ranks.shape[0] == 1:
                return np.asarray(self.spread(data).take(ranks[0], axis=1))
            return np.take_along_axis(self.whole(data), ranks, axis=1)

        return Register(
            moved(register.data), register.poison and Poison(moved(register.poison.threads), register.poison.origin)
        )

    def first(self, mask: Data) -> str:
        row, rank = divmod(int(np.argmax(np.broadcast_to(mask, self.shape))), self.rank.size)
        return describe_thread(self.kernel, self.subgroup_size, self.grid, int(self.block[row, 0]), rank)

    def specified(self, register: Register, mask: Data, span: Span) -> Data:
        """The data, which the threads in the mask are about to act on."""
        if register.poison and (wrong := register.poison.threads & mask).any():
            raise Fault(
                f"{self.first(wrong)} uses a result that only the first thread (lane 0) of its group receives",
                span,
                hint="guard the use with a test for that thread, or call the `reduce_all` form",
                notes=[("the result comes from here", register.poison.origin)],
            )
        return register.data
