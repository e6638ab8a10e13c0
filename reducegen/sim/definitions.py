"""The collectives by their definitions, which know nothing of recipes or of the subgroup size.

A thread's prefix is built from the bits of its rank, lowest first: each bit that is set puts the total of a stretch of
earlier threads on the left. The last thread's prefix is then the balanced tree over its group.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace

import numpy as np

from reducegen.ir.monoids import empty_total
from reducegen.ir.ops import Collective, Kind, Scope, ShuffleCall
from reducegen.sim.primitives import source_ranks
from reducegen.sim.scalars import Data, constant
from reducegen.sim.threads import Poison, Register, Threads, choose

Combine = Callable[
    [list[Register], Data], list[Register]
]  # the left and right parts, and the threads that combine them


def collective(
    threads: Threads, op: Collective, operands: list[Register], mask: Data, combine: Combine
) -> list[Register]:
    log2_size = op.log2_size if op.scope is Scope.SUBGROUP else (threads.kernel.threads - 1).bit_length()
    rank, position = threads.rank, threads.rank % (1 << log2_size)
    totals = operands[: len(op.results)]
    has_head = operands[-1].data if op.kind is Kind.SEGMENTED else np.zeros((1, 1), bool)
    for width in (1 << level for level in range(log2_size)):
        is_right, last_on_left = rank & width != 0, np.maximum((rank & -width) - 1, 0)
        takes = is_right & ~has_head
        if (takes & mask).any():
            combined = combine([*(threads.take(part, last_on_left) for part in totals), *totals], takes & mask)
            totals = [choose(takes, new, old) for new, old in zip(combined, totals, strict=True)]
        has_head = has_head | (is_right & threads.take(Register(has_head), last_on_left).data)
    if op.kind is Kind.EXCLUSIVE:
        pairs = zip(empty_total(op.monoid), totals, strict=True)
        return [
            choose(position == 0, Register(constant(a)), threads.take(b, np.maximum(rank - 1, 0))) for a, b in pairs
        ]
    if not op.kind.is_reduction:
        return totals
    last = np.minimum(rank - position + (1 << log2_size), threads.kernel.threads) - 1
    poison = Poison(position != 0, op.span) if op.kind is Kind.REDUCE else None
    return [Register(threads.take(total, last).data, poison) for total in totals]


def over_cluster(
    threads: Threads, op: Collective, operands: list[Register], mask: Data, combine: Combine
) -> list[Register]:
    """The balanced tree over the blocks' totals."""
    size, row = threads.kernel.cluster, np.arange(threads.shape[0])
    totals = _block_totals(threads, op, operands, mask, combine)
    level = [[Register(total[row - row % size + block]) for total in totals] for block in range(size)]
    while len(level) > 1:
        pairs = zip(level[0::2], level[1::2], strict=False)
        level = [combine([*left, *right], mask) for left, right in pairs] + level[len(level) // 2 * 2 :]
    poison = Poison((threads.rank != 0) | (threads.block % size != 0), op.span) if op.kind is Kind.REDUCE else None
    return [Register(total.data, poison) for total in level[0]]


@dataclass(slots=True)
class Arrivals:
    """The blocks that have reached a grid collective, and their totals."""

    count: int = 0
    totals: list[Data] = field(default_factory=list)  # for each part, by the block's number
    last_prefixes: list[list[Data]] = field(default_factory=list)  # likewise, before each round of a scan and after all


def scan_over_blocks(
    threads: Threads, op: Collective, operands: list[Register], mask: Data, arrivals: Arrivals, combine: Combine
) -> list[Register]:
    """Goes on with the bits of the block's place in its cluster or grid. The earlier blocks are here, or have been."""
    is_grid, rows = op.scope is Scope.GRID, threads.rows(mask)
    size = math.prod(threads.grid) if is_grid else threads.kernel.cluster
    slot, slots = (threads.block, size) if is_grid else (threads.row, threads.shape[0])
    tables, position = arrivals.last_prefixes if is_grid else [], threads.block % size
    prefixes = collective(threads, replace(op, kind=Kind.INCLUSIVE), operands, mask, combine)

    def last_threads(level: int, run: int) -> list[Register]:
        """What the last thread holds by now, of the block before the aligned run that this one is in."""
        if level == len(tables):
            tables.append([np.zeros(slots, part.data.dtype) for part in prefixes])
        for table, part in zip(tables[level], prefixes, strict=True):
            table[slot[rows, 0]] = threads.whole(part.data)[rows, threads.kernel.threads - 1]
        return [Register(table[np.maximum(slot - position % run - 1, 0)]) for table in tables[level]]

    arrivals.count += rows.size
    for level in range(rounds := (size - 1).bit_length()):
        before, takes = last_threads(level, 1 << level), position >> level & 1 != 0
        if (takes & mask).any():
            combined = combine([*before, *prefixes], takes & mask)
            prefixes = [choose(takes, new, old) for new, old in zip(combined, prefixes, strict=True)]
    if op.kind is Kind.INCLUSIVE:
        return prefixes
    firsts = zip(empty_total(op.monoid), last_threads(rounds, 1), prefixes, strict=True)
    return [
        choose(
            threads.rank == 0,
            choose(position == 0, Register(constant(empty)), before),
            threads.take(part, np.maximum(threads.rank - 1, 0)),
        )
        for empty, before, part in firsts
    ]


def over_grid(
    threads: Threads, op: Collective, operands: list[Register], mask: Data, arrivals: Arrivals, combine: Combine
) -> tuple[list[Register], Data]:
    """The totals, and the thread that goes on with them.

    Each thread of the last block to arrive folds an equal share of the blocks' totals from the left, and the block
    reduces those.
    """
    blocks, rows, own = math.prod(threads.grid), threads.rows(mask), _block_totals(threads, op, operands, mask, combine)
    totals = arrivals.totals = arrivals.totals or [np.zeros(blocks, part.dtype) for part in own]
    for total, part in zip(totals, own, strict=True):
        total[threads.block[rows, 0]] = part[rows, 0]
    arrivals.count += rows.size
    goes_on = (threads.row == rows[-1]) & (threads.rank == 0) & (arrivals.count == blocks)
    running, share = [Register(constant(part)) for part in op.monoid.identity], -(-blocks // threads.kernel.threads)
    if not goes_on.any():
        return running, goes_on
    for step in range(share):
        block = threads.rank * share + step
        item, takes = [Register(total[np.minimum(block, blocks - 1)]) for total in totals], block < blocks
        combined = combine([*running, *item], takes) if step else item
        running = [choose(takes, new, old) for new, old in zip(combined, running, strict=True)]
    return collective(threads, op, running, threads.exists, combine), goes_on


def _block_totals(
    threads: Threads, op: Collective, operands: list[Register], mask: Data, combine: Combine
) -> list[Data]:
    """A column for each part."""
    return [
        np.broadcast_to(total.data, threads.shape)[:, :1] for total in collective(threads, op, operands, mask, combine)
    ]


def shuffle(threads: Threads, op: ShuffleCall, values: list[Register], selector: Data) -> list[Register]:
    width = threads.kernel.threads if op.scope is Scope.BLOCK else threads.subgroup_size
    ranks = source_ranks(threads, op.mode, selector, width)
    return [threads.take(value, np.where(ranks < threads.kernel.threads, ranks, threads.rank)) for value in values]
