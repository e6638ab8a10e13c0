"""`block.broadcast`: one thread's values, in every thread of its block."""

from __future__ import annotations

from reducegen.ir.ops import Barrier, Const, Operand, ShuffleMode
from reducegen.ir.types import I32
from reducegen.passes.recipes.lanes import Lanes, Values


def broadcast(lanes: Lanes, values: Values, rank: Operand) -> Values:
    if lanes.subgroups == 1:
        return lanes.shuffle(ShuffleMode.INDEX, values, rank)
    b, slots, only = lanes.b, lanes.slots([value.type for value in values], 1), Const(I32, 0)
    slots.write(b.eq(b.add(b.mul(lanes.subgroup_id(), lanes.size), lanes.lane()), rank), only, values)
    b.emit(Barrier(for_scratch=True, span=b.span))
    return slots.read(only, 1)[0]
