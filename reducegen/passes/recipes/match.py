"""`subgroup.match_any`: for each lane, the lanes that hold its own value."""

from __future__ import annotations

from reducegen.ir.ops import TRUE, Operand, Value, Vote
from reducegen.ir.types import BOOL
from reducegen.passes.recipes.lanes import Lanes
from reducegen.targets import Feature


def match_any(lanes: Lanes, value: Operand) -> Operand:
    b, type = lanes.b, value.type
    if Feature.MATCH in lanes.features and type is not BOOL:
        results, operands = (Value(lanes.ballot_type),), (b.convert(value, type.carrier),)
        return b.emit(Vote(results=results, operands=operands, kind="match_any", span=b.span))[0]
    is_full = lanes.last_lane(lanes.log2_size) is None
    alike = lanes.group_mask(lanes.log2_size) if is_full else lanes.ballot(TRUE)
    for bit in range(type.bits):
        is_set = value if type is BOOL else b.ne(b.and_(value, 1 << bit), 0)
        have_it = lanes.ballot(is_set)
        alike = b.and_(alike, b.select(is_set, have_it, b.not_(have_it)))
    return alike
