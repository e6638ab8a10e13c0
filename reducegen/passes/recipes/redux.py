"""Integer reductions through the native instruction, which takes 32 bits from every lane of a subgroup.

A narrower group gets an instruction of its own, to which the other lanes give the identity. A member mask would
do the same, but one that depends on the lane is several times slower.
"""

from __future__ import annotations

from reducegen.ir.monoids import builtin_monoid
from reducegen.ir.ops import Opcode, Operand
from reducegen.ir.types import BOOL, I32, U32
from reducegen.passes.recipes.lanes import Lanes, Values
from reducegen.passes.request import Request
from reducegen.passes.words import from_words, to_words

_CARRY_SHIFT = 16


def in_groups(lanes: Lanes, opcode: Opcode, value: Operand, log2_size: int) -> Operand:
    """The total of a 32-bit value over each lane's group."""
    if log2_size == lanes.log2_size:
        return lanes.native_reduce(opcode, value)
    b = lanes.b
    (identity,) = builtin_monoid(opcode, value.type, b.span).identity
    own_group, result = b.shr(lanes.lane(), log2_size), None
    for group in range(lanes.size >> log2_size):
        inside = b.eq(own_group, group)
        total = lanes.native_reduce(opcode, b.select(inside, value, identity))
        result = total if result is None else b.select(inside, total, result)
    assert result is not None
    return result


def word_by_word(lanes: Lanes, request: Request, values: Values) -> Values:
    """Anything of 32 bits; and bitwise operators, which never look across words."""
    opcode, (value,) = Opcode(request.monoid.name), values
    if value.type is not BOOL and value.type.bits == 32:
        return [in_groups(lanes, opcode, value, request.log2_size)]
    totals = (in_groups(lanes, opcode, word, request.log2_size) for word in to_words(lanes.b, values))
    return from_words(lanes.b, [value.type], totals)


def limbs(lanes: Lanes, request: Request, values: Values) -> Values:
    """A 64-bit sum. The halves are summed apart, and a third sum recovers what the low one carried out.

    `tops`, the sum of the low words' top 16 bits, cannot overflow. It is the true low sum shifted right by 16, short
    by less than one for each lane. So take off the bits that stayed in `low`, and round up to a multiple of 2**16.
    """
    b, (low, high) = lanes.b, to_words(lanes.b, values)
    low, tops, high = (
        in_groups(lanes, Opcode.ADD, word, request.log2_size) for word in (low, b.shr(low, _CARRY_SHIFT), high)
    )
    carry = b.shr(b.add(b.sub(tops, b.shr(low, _CARRY_SHIFT)), lanes.size), 32 - _CARRY_SHIFT)
    return from_words(lanes.b, request.monoid.types, [low, b.add(high, carry)])


def extreme_words(lanes: Lanes, opcode: Opcode, words: Values, log2_size: int) -> Values:
    """The least or greatest number of one or two words: the best high word, then the best low word of its holders."""
    b, (*lows, high) = lanes.b, words
    best = in_groups(lanes, opcode, high, log2_size)
    contenders = [b.select(b.eq(high, best), low, 0 if opcode is Opcode.MAX else U32.highest) for low in lows]
    return [*(in_groups(lanes, opcode, low, log2_size) for low in contenders), best]


def extreme(lanes: Lanes, opcode: Opcode, value: Operand, log2_size: int) -> Operand:
    b = lanes.b
    *lows, high = to_words(b, [value])
    best = extreme_words(lanes, opcode, [*lows, b.bitcast(high, I32 if value.type.is_signed else U32)], log2_size)
    return from_words(b, [value.type], [b.bitcast(word, U32) for word in best])[0]


def high_then_low(lanes: Lanes, request: Request, values: Values) -> Values:
    return [extreme(lanes, Opcode(request.monoid.name), values[0], request.log2_size)]
