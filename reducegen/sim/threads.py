"""The threads that run side by side, and what each of them holds.

Data has a row for each block and a column for each thread, padded to whole subgroups. Either axis may have
length one, where the value is the same along it.
"""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from reducegen.errors import LaunchError, Span
from reducegen.ir.ops import Coordinate, Kernel
from reducegen.sim.scalars import Data

Grid = tuple[int, int, int]


class Fault(LaunchError):
    """The kernel did something wrong, that a GPU might have done in silence."""


INTERNAL_HINT = "this is a fault in reducegen"


def internal_fault(message: str, span: Span) -> Fault:
    """Something that the passes should have ruled out."""
    return Fault(message, span, hint=INTERNAL_HINT)


@dataclass(frozen=True, slots=True)
class Gap:
    """The threads in which a value is unspecified, and the collective that left it so."""

    threads: Data
    origin: Span


@dataclass(frozen=True, slots=True)
class Held:
    data: Data
    gap: Gap | None = None


def merge_gaps(gaps: Iterable[Gap | None]) -> Gap | None:
    merged = None
    for gap in filter(None, gaps):
        merged = Gap(merged.threads | gap.threads, merged.origin) if merged else gap
    return merged


def choose(condition: Data, chosen: Held, other: Held) -> Held:
    sides = ((condition, chosen.gap), (~condition, other.gap)) if chosen.gap or other.gap else ()
    gap = merge_gaps(Gap(gap.threads & taken, gap.origin) for taken, gap in sides if gap)
    return Held(np.where(condition, chosen.data, other.data), gap)


def name_thread(kernel: Kernel, grid: Grid, block: int, rank: int) -> str:
    def place(number: int, sizes: Grid) -> str:
        return str(number) if sizes[1:] == (1, 1) else str(tuple(int(_along(number, sizes, axis)) for axis in range(3)))

    return f"block {place(block, grid)}, thread {place(rank, kernel.block)}"


def describe_thread(kernel: Kernel, subgroup_size: int, grid: Grid, block: int, rank: int) -> str:
    warp, lane = divmod(rank, subgroup_size)
    return f"{name_thread(kernel, grid, block, rank)} (warp {warp}, lane {lane})"


def _along(number: int | Data, sizes: Grid, axis: int) -> Data:
    return np.asarray(number // int(np.prod(sizes[:axis])) % sizes[axis])


class Threads:
    def __init__(self, kernel: Kernel, subgroup_size: int, grid: Grid, blocks: range) -> None:
        self.kernel, self.subgroup_size, self.grid = kernel, subgroup_size, grid
        self.block = np.arange(blocks.start, blocks.stop)[:, None]
        self.rank = np.arange(kernel.threads + -kernel.threads % subgroup_size)[None, :]
        self.lane = self.rank % subgroup_size
        self.exists = self.rank < kernel.threads
        self.shape = (self.block.size, self.rank.size)

    def coordinate(self, op: Coordinate) -> Data:
        match op.name:
            case "thread_id":
                numbers = _along(self.rank, self.kernel.block, op.axis)
            case "block_id":
                numbers = _along(self.block, self.grid, op.axis)
            case "grid_dim":
                numbers = np.full((1, 1), self.grid[op.axis])
            case _:
                numbers = self.lane if op.name == "lane" else self.rank // self.subgroup_size
        return numbers.astype(np.int32)

    def spread(self, data: Data) -> Data:
        """With a column for each thread."""
        return np.broadcast_to(data, (data.shape[0], self.rank.size))

    def among(self, data: Data, mask: Data) -> Data:
        """The values of the threads in a mask, in order."""
        whole = np.broadcast_to(data, self.shape)
        if mask is self.exists:  # a slice is several times faster
            return whole[:, : self.kernel.threads].reshape(-1)
        selected: Data = whole[np.broadcast_to(mask, self.shape)]
        return selected

    def take(self, held: Held, ranks: Data) -> Held:
        """For each thread, what another thread of its block holds."""

        def moved(data: Data) -> Data:
            if ranks.shape[0] == 1:
                return self.spread(data)[:, ranks[0]]
            return np.take_along_axis(np.broadcast_to(data, self.shape), ranks, axis=1)

        return Held(moved(held.data), held.gap and Gap(moved(held.gap.threads), held.gap.origin))

    def first(self, mask: Data) -> str:
        row, rank = divmod(int(np.argmax(np.broadcast_to(mask, self.shape))), self.rank.size)
        return describe_thread(self.kernel, self.subgroup_size, self.grid, int(self.block[row, 0]), rank)

    def specified(self, held: Held, mask: Data, span: Span) -> Data:
        """The data, which the threads in the mask are about to act on."""
        if held.gap and (wrong := held.gap.threads & mask).any():
            raise Fault(
                f"{self.first(wrong)} uses a result that only the first thread (lane 0) of its group receives",
                span,
                hint="guard the use with a test for that thread, or call the `reduce_all` form",
                notes=[("the result comes from here", held.gap.origin)],
            )
        return held.data
