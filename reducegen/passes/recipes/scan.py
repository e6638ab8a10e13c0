"""Sklansky scans of a subgroup. In each round, the upper half of a group puts the lower half's total on its left.

    lane     0    1      2          3
    round 1  0    0+1    2          2+3
    round 2  0    0+1    (0+1)+2    (0+1)+(2+3)

The order depends on a thread's rank alone, not on the subgroup size, and the last lane ends with the reduction's bits.
A lane only ever uses lower lanes, so a tail needs no care.
"""

from __future__ import annotations

from reducegen.ir.monoids import empty_total
from reducegen.ir.ops import Kind, Monoid, Opcode, ShuffleMode
from reducegen.ir.rewrite import combine_all
from reducegen.passes.recipes import rows
from reducegen.passes.recipes.lanes import Lanes, Values
from reducegen.passes.request import Request


def scan(levels_at_once: int, lanes: Lanes, request: Request, values: Values, *, by_rows: bool = False) -> Values:
    b, monoid, log2_size = lanes.b, request.monoid, request.log2_size
    heads = lanes.ballot(values[-1]) if request.kind is Kind.SEGMENTED else None
    totals = values = values[: len(monoid.types)]
    for first in range(0, log2_size, levels_at_once):
        levels = range(first, min(first + levels_at_once, log2_size))
        lower_totals = [
            rows.lower_half(lanes, totals, level) if by_rows else _lower_half(lanes, monoid, totals, first, level)
            for level in levels
        ]
        for level, lower in zip(levels, lower_totals, strict=True):
            takes = lanes.lane_has(1 << level)
            if heads:
                takes = b.and_(takes, b.eq(b.and_(heads, lanes.prefix_mask(level, inclusive=True)), 0))
            totals = lanes.combine_if(takes, monoid, lower, totals, totals)
    if request.kind is not Kind.EXCLUSIVE:
        return totals
    return without_own(lanes, monoid, totals, values, log2_size, list(empty_total(monoid)))


def _lower_half(lanes: Lanes, monoid: Monoid, totals: Values, scanned: int, level: int) -> Values:
    """The total of the lower `2**level` lanes of each pair of such groups, from groups of `2**scanned` lanes."""
    last_lanes = range((1 << scanned) - 1, 1 << level, 1 << scanned)
    return combine_all(
        lanes.b, monoid, [lanes.shuffle(ShuffleMode.INDEX, totals, last, level + 1) for last in last_lanes]
    )


def without_own(lanes: Lanes, monoid: Monoid, totals: Values, own: Values, log2_size: int, first: Values) -> Values:
    """An exclusive scan from an inclusive one. A group's first lane gets `first`."""
    b = lanes.b
    if log2_size == 0:
        return first
    if monoid.builtin and monoid.name in ("add", "xor") and not monoid.types[0].is_float:
        return [b.compute(Opcode.SUB if monoid.name == "add" else Opcode.XOR, totals[0], own[0])]
    is_first = b.not_(lanes.lane_has((1 << log2_size) - 1))
    return b.select_each(is_first, first, lanes.shuffle(ShuffleMode.UP, totals, 1))
