"""Float minima and maxima, and argmin and argmax, through integer redux.

As signed integers, the bits of floats rise with the positive values and fall with the negative ones:

    INT_MIN: -0 ... -inf, -NaN | 0: +0 ... +inf, +NaN :INT_MAX
"""

from __future__ import annotations

from collections.abc import Callable

from reducegen.ir.builder import Builder
from reducegen.ir.ops import Const, Opcode, Operand
from reducegen.ir.types import F32, I32, U32, signed
from reducegen.passes.recipes.lanes import Lanes, Values
from reducegen.passes.recipes.redux import extreme_words, in_groups
from reducegen.passes.request import Request
from reducegen.passes.words import from_words, to_words

# Adding this to the bits carries the NaNs of each sign over to the start of the other sign.
_NANS_OF_ONE_SIGN = (1 << 23) - 1
# For each operator: a reduction of the plain bits, and one of the turned bits. One or the other finds the answer.
_SIGN_PAIRS = {
    "max": ((Opcode.MAX, I32), (Opcode.MIN, U32)),
    "min": ((Opcode.MAX, U32), (Opcode.MIN, I32)),
    "nanmax": ((Opcode.MIN, I32), (Opcode.MAX, I32)),
    "nanmin": ((Opcode.MIN, U32), (Opcode.MAX, U32)),
}


def by_key(lanes: Lanes, request: Request, values: Values) -> Values:
    """Flipping the negative values' other bits puts all in order. NaN goes to the end at which it wins, or loses."""
    b, name, (value,) = lanes.b, request.monoid.name, values
    *lows, high = _flip_negatives(b, to_words(b, values))
    opcode, high, is_nan_highest = Opcode(name.removeprefix("nan")), b.bitcast(high, I32), name in ("max", "nanmin")
    if lows:
        nan_key = Const.of(I32, I32.highest if is_nan_highest else I32.lowest)  # a NaN, whatever the low word
        *lows, high = extreme_words(lanes, opcode, [*lows, b.select(b.is_nan(value), nan_key, high)], request.log2_size)
    else:  # the NaNs of the other end wrap round, by additions, which leave the busy logic unit alone
        turn = -_NANS_OF_ONE_SIGN if is_nan_highest else _NANS_OF_ONE_SIGN
        high = b.sub(in_groups(lanes, opcode, b.add(high, turn), request.log2_size), turn)
    return from_words(b, [value.type], _flip_negatives(b, [*lows, b.bitcast(high, U32)]))


def _flip_negatives(b: Builder, words: Values) -> Values:
    *lows, high = words
    signs = b.bitcast(b.shr(b.bitcast(high, I32), 31), U32)
    return [*(b.xor(low, signs) for low in lows), b.xor(high, b.and_(signs, I32.highest))]


def by_signs(lanes: Lanes, request: Request, values: Values) -> Values:
    """No key to wait for: two redux each pick one of the inputs, and a float operation takes the better."""
    b, name = lanes.b, request.monoid.name
    picked = []
    for (opcode, type), turn in zip(_SIGN_PAIRS[name], (0, _NANS_OF_ONE_SIGN), strict=True):
        best = in_groups(lanes, opcode, b.add(b.bitcast(values[0], type), turn), request.log2_size)
        picked.append(b.bitcast(b.sub(best, turn), F32))
    return [b.compute(Opcode(name), *picked)]


def arg(
    extreme: Callable[[Lanes, Opcode, Operand, int], Operand], lanes: Lanes, request: Request, values: Values
) -> Values:
    """The best key, then the lowest index among the lanes that hold it."""
    b, (value, index), log2_size = lanes.b, values, request.log2_size
    opcode = Opcode(request.monoid.name.removeprefix("arg"))

    def lowest_index(among: Operand) -> Operand:
        return extreme(lanes, Opcode.MIN, b.select(among, index, index.type.highest), log2_size)

    if not value.type.is_float:
        best = extreme(lanes, opcode, value, log2_size)
        return [best, lowest_index(b.eq(value, best))]
    type = signed(value.type.bits)
    (key,) = from_words(b, [type], _flip_negatives(b, to_words(b, [value])))
    key = b.select(b.is_nan(value), Const.of(type, type.highest if opcode is Opcode.MAX else type.lowest), key)
    ordered_best = extreme(lanes, opcode, key, log2_size)

    def with_zeros_equal() -> Values:
        """The keys of +0 and -0 are 0 and -1. The one that lost takes the other's place if its index is lower."""
        winner, loser = (Const.of(type, zero) for zero in ((0, -1) if opcode is Opcode.MAX else (-1, 0)))
        comes_first = b.lt(lowest_index(b.eq(key, loser)), lowest_index(b.eq(key, winner)))
        return [b.select(b.and_(b.eq(ordered_best, winner), comes_first), loser, ordered_best)]

    # A -0 is rare, and the whole subgroup takes the same arm.
    has_negative_zero = lanes.any_in_group(b.eq(b.bitcast(value, type), type.lowest), lanes.log2_size)
    (best,) = b.branch(has_negative_zero, with_zeros_equal, lambda: [ordered_best])
    return [*from_words(b, [value.type], _flip_negatives(b, to_words(b, [best]))), lowest_index(b.eq(key, best))]
