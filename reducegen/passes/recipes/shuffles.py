"""The shuffles that the source spells out, with their edge cases defined."""

from __future__ import annotations

from reducegen.ir.ops import Opcode, ShuffleMode
from reducegen.ir.types import U32
from reducegen.passes.recipes.lanes import Lanes, Values


def shuffle_as_written(lanes: Lanes, mode: ShuffleMode, operands: Values) -> Values:
    b, (*values, source) = lanes.b, operands
    if mode in (ShuffleMode.INDEX, ShuffleMode.XOR):
        source = b.and_(source, lanes.size - 1)
    else:
        source = b.select(b.lt(b.bitcast(source, U32), lanes.size), source, 0)
    last = lanes.last_lane(lanes.log2_size)
    if last is not None and mode is ShuffleMode.INDEX:
        source = b.select(b.le(source, last), source, lanes.lane())
    elif last is not None and mode is not ShuffleMode.UP:
        partner = b.compute(Opcode.XOR if mode is ShuffleMode.XOR else Opcode.ADD, lanes.lane(), source)
        source = b.select(b.le(partner, last), source, 0)
    return lanes.shuffle(mode, values, source)
