"""AMD's trees and scans, from moves between fixed lanes. A DPP move rides on the operation that uses it.

The lanes form rows of 16. After a round every lane of a group holds the group's total, so any lane of the other half
will do as a partner, and a mirror finds one:

    round    1          2          3                4           5                          6
    move     quad_perm  quad_perm  row_half_mirror  row_mirror  permlanex16, row_bcast15   row_bcast31

A `row_bcast` only feeds upwards, so the total ends in the group's last lane, and `readlane` hands it round.
The order of combining is that of the shuffle tree and of the shuffle scan, and so are the bits.
"""

from __future__ import annotations

from reducegen.ir.ops import TRUE, Monoid, RowMove, RowPattern, Value
from reducegen.ir.types import U32
from reducegen.passes.recipes.lanes import Lanes, Values
from reducegen.passes.recipes.tree import butterfly, with_partner
from reducegen.passes.request import Request
from reducegen.passes.words import from_words, to_words
from reducegen.targets import Feature

Move = tuple[RowPattern, tuple[int, ...]]

_ROW_LEVELS = 4
_OTHER_ROW: Move = RowPattern.PERMLANEX16, (15,)
_UPWARDS: list[Move] = [(RowPattern.ROW_BCAST15, ()), (RowPattern.ROW_BCAST31, ())]
_PARTNERS: list[Move] = [
    (RowPattern.QUAD_PERM, (1, 0, 3, 2)),
    (RowPattern.QUAD_PERM, (2, 3, 0, 1)),
    (RowPattern.ROW_HALF_MIRROR, ()),
    (RowPattern.ROW_MIRROR, ()),
    _OTHER_ROW,
]
# For each round of a scan inside a row: the moves that bring the lower half's last lane to the upper half.
_LAST_OF_LOWER_HALF: list[list[Move]] = [
    [(RowPattern.QUAD_PERM, (0, 0, 2, 2))],
    [(RowPattern.QUAD_PERM, (1, 1, 1, 1))],
    [(RowPattern.QUAD_PERM, (3, 3, 3, 3)), (RowPattern.ROW_HALF_MIRROR, ())],
    [(RowPattern.ROW_SHARE, (7,))],
]


def tree(lanes: Lanes, request: Request, values: Values) -> Values:
    """A round whose groups the block leaves partly empty falls back on a shuffle."""
    monoid = request.monoid
    whole = max(level for level in range(request.log2_size + 1) if lanes.last_lane(level) is None)
    paired = min(whole, _ROW_LEVELS) if Feature.ROW_BCAST in lanes.features else whole
    for level in range(paired):
        values = with_partner(lanes, monoid, TRUE, level, values, _move(lanes, values, _PARTNERS[level]))
    if paired < whole:
        values = _across_rows(lanes, monoid, values, whole)
    return butterfly(lanes, monoid, values, range(whole, request.log2_size))


def _across_rows(lanes: Lanes, monoid: Monoid, values: Values, log2_size: int) -> Values:
    for level in range(_ROW_LEVELS, log2_size):
        # The lanes that nothing feeds hold rubbish, which a user's function must not be given.
        is_fed = TRUE if monoid.builtin else lanes.lane_has(1 << level)
        values = lanes.combine_if(is_fed, monoid, lower_half(lanes, values, level), values, values)
    width = 1 << log2_size
    lower, *upper = (
        _move(lanes, values, (RowPattern.READLANE, (end - 1,))) for end in range(width, lanes.size + 1, width)
    )
    return lanes.b.select_each(lanes.lane_has(width), upper[0], lower) if upper else lower


def lower_half(lanes: Lanes, totals: Values, level: int) -> Values:
    """For each lane that has bit `level`, what the last lane of the `2**level` before its own holds."""
    across = _UPWARDS if Feature.ROW_BCAST in lanes.features else [_OTHER_ROW]
    for move in _LAST_OF_LOWER_HALF[level] if level < _ROW_LEVELS else [across[level - _ROW_LEVELS]]:
        totals = _move(lanes, totals, move)
    return totals


def _move(lanes: Lanes, values: Values, move: Move) -> Values:
    b, (pattern, selectors) = lanes.b, move
    moved = [
        b.emit(RowMove(results=(Value(U32),), operands=(word,), pattern=pattern, selectors=selectors, span=b.span))[0]
        for word in to_words(b, values)
    ]
    return from_words(b, [value.type for value in values], moved)
