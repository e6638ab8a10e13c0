"""Butterfly trees of shuffles. All combine neighbours first, the lower lane on the left, so all give the same bits.

lane     0      1      2      3
round 1  0+1    0+1    2+3    2+3      partner = lane ^ 1
round 2  (0+1) + (2+3) in each lane    partner = lane ^ 2
"""

from __future__ import annotations

from reducegen.ir.monoids import builtin_monoid
from reducegen.ir.ops import TRUE, Kind, Monoid, Opcode, Operand, ShuffleMode
from reducegen.ir.rewrite import combine, combine_all
from reducegen.passes.recipes.lanes import Lanes, Values
from reducegen.passes.request import Request


def tree(lanes: Lanes, request: Request, values: Values) -> Values:
    """One shuffle and one combination in each of `log2_size` rounds."""
    if request.kind is Kind.REDUCE:
        return _down(lanes, request.monoid, values, request.log2_size)
    return butterfly(lanes, request.monoid, values, range(request.log2_size))


def _down(lanes: Lanes, monoid: Monoid, values: Values, log2_size: int) -> Values:
    b, last = lanes.b, lanes.last_lane(log2_size)
    for distance in (1 << level for level in range(log2_size)):
        right = lanes.shuffle(ShuffleMode.DOWN, values, distance, log2_size)
        exists = TRUE if last is None else b.le(b.add(lanes.lane(), distance), last)
        values = lanes.combine_if(exists, monoid, values, right, values)
    return values


def butterfly(lanes: Lanes, monoid: Monoid, values: Values, levels: range) -> Values:
    b = lanes.b
    for level in levels:
        distance, last = 1 << level, lanes.last_lane(level + 1)
        exists: Operand = TRUE
        if last is None:
            other = lanes.shuffle(ShuffleMode.XOR, values, distance)
        else:
            # The partner may be missing while others of its half exist; each of them holds that half's total.
            partner = b.xor(lanes.lane(), distance)
            other = lanes.shuffle(ShuffleMode.INDEX, values, b.compute(Opcode.MIN, partner, last))
            exists = b.le(b.and_(partner, -distance), last)
        values = with_partner(lanes, monoid, exists, level, values, other)
    return values


def with_partner(lanes: Lanes, monoid: Monoid, exists: Operand, level: int, own: Values, other: Values) -> Values:
    left, right = own, other
    if not monoid.builtin:  # the built-in monoids commute
        is_upper = lanes.lane_has(1 << level)
        left, right = lanes.b.select_each(is_upper, other, own), lanes.b.select_each(is_upper, own, other)
    return lanes.combine_if(exists, monoid, left, right, own)


def extreme(lanes: Lanes, opcode: Opcode, value: Operand, log2_size: int) -> Operand:
    return butterfly(lanes, builtin_monoid(opcode, value.type, lanes.b.span), [value], range(log2_size))[0]


def wide_tree(levels_at_once: int, lanes: Lanes, request: Request, values: Values) -> Values:
    """Fetches several rounds' partners at once. More shuffles, but fewer that wait for each other."""
    for level in range(0, request.log2_size, levels_at_once):
        count = 1 << min(levels_at_once, request.log2_size - level)
        others = [lanes.shuffle(ShuffleMode.XOR, values, step << level) for step in range(1, count)]
        values = combine_all(lanes.b, request.monoid, [values, *others])
    return values


def transpose(lanes: Lanes, request: Request, values: Values) -> Values:
    """Recursive halving, for several values: a lane hands its partner half of them, and takes the other half off it.

    lane     0        1        2        3
    start    a b c d  a b c d  a b c d  a b c d
    round 1  a b      c d      a b      c d
    round 2  a        c        b        d          then plain rounds, and every lane fetches the totals
    """
    b, monoid = lanes.b, request.monoid
    halvings = len(values).bit_length() - 1
    for level in range(halvings):
        is_upper, half = lanes.lane_has(1 << level), len(values) // 2
        kept = b.select_each(is_upper, values[half:], values[:half])
        taken = lanes.shuffle(ShuffleMode.XOR, b.select_each(is_upper, values[:half], values[half:]), 1 << level)
        values = [combine(lanes.b, monoid, [own], [other])[0] for own, other in zip(kept, taken, strict=True)]
    values = butterfly(lanes, monoid, values, range(halvings, request.log2_size))
    if halvings > 2:  # going back takes one shuffle fewer, but from here on its selects cost more than that
        holders = [int(f"{position:0{halvings}b}"[::-1], 2) for position in range(1 << halvings)]
        return [lanes.shuffle(ShuffleMode.INDEX, values, holder, halvings)[0] for holder in holders]
    for level in reversed(range(halvings)):
        is_upper, others = lanes.lane_has(1 << level), lanes.shuffle(ShuffleMode.XOR, values, 1 << level)
        values = b.select_each(is_upper, others + values, values + others)
    return values
