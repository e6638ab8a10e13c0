"""A schedule as data. Every one gives the same bits, since every share of a row is an aligned run of 2^k elements."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

from reducegen.fusion.graph.sizes import Int, ceil_div
from reducegen.targets import Target

LINE_BYTES = 128  # of the cache


@dataclass(frozen=True)
class Machine:
    target: Target
    multiprocessors: int
    cluster_blocks: int  # the most that a cluster may have
    shared_bytes: int  # the most that a block may have
    largest_grid: int  # along x
    largest_buffer: int | None = None  # in bytes


@dataclass(frozen=True, eq=False)
class Schedule:
    """A thread works on a tile of `height` rows by `depth` steps along them, each of `vector` elements.

    With "rows", a vector and the `lanes` of a subgroup lie along a row. With the other kinds, they lie across the rows.
    A row is cut into `shares` for the subgroups or layers of one block, times the `blocks` of a cluster.
    What those cannot cover is split over further blocks, whose partial totals another launch combines.
    """

    kind: Literal["rows", "columns", "transposing", "staggered"]
    threads: int
    lanes: int
    depth: int = 1
    vector: int = 1
    height: int = 1
    shares: int = 1
    blocks: int = 1
    rounds: Int | None = None  # of tiles in a share, a power of two; None holds the one tile in registers
    levels: int = 0  # `rounds` is at most 2 to this power
    is_cached: bool = False  # later passes read shared memory
    is_ragged: bool = False  # a vector moves element by element, so a row may start and end anywhere
    is_peeled: bool = False  # a loop has a second body, with no clamp or mask, for tiles that are wholly inside a row
    least_length: int = 0  # the steps before it need no clamp or mask either
    patch: tuple[int, int] = (1, 1)  # a transposing block's rows: along the input's memory, and along the result's
    turns: int = 0  # the tiles of rows that a team takes one after another, if it also reduces down their columns
    ahead: int = 0  # in bytes: a block prefetches the input that lies so far past its own; 0 for none
    occupancy: int = 0  # as the language's clause has it; 0 for none
    is_backwards: bool = False  # the grid's first block does the last one's work
    reason: str = ""

    @property
    def moved_together(self) -> int:
        return 1 if self.is_ragged else self.vector

    @property
    def span(self) -> int:
        """The elements of a row in one round of one share."""
        return self.depth * (self.lanes * self.vector if self.kind == "rows" else 1)

    def chunks(self, length: Int) -> Int:
        """Into how many pieces a row is split."""
        covered = self.span * self.shares * self.blocks * (1 if self.rounds is None else self.rounds)
        return 1 if length <= covered else ceil_div(length, covered)
