"""Float minima and maxima, and argmin and argmax, through integer redux.

As signed integers, the bits of floats rise with the positive values and fall with the negative ones:

    INT_MIN: -0 ... -inf, -NaN | 0: +0 ... +inf, +NaN :INT_MAX
"""

from __future__ import annotations

from reducegen.ir.builder import Builder
from reducegen.ir.ops import Const, Opcode, Operand
from reducegen.ir.types import F32, I32, U32, signed
from reducegen.passes.recipes.lanes import Lanes, Values
from reducegen.passes.recipes.redux import extreme, extreme_words, in_groups
from reducegen.passes.request import Request
from reducegen.passes.words import from_words, to_words

# Adding this to the bits carries each run of NaNs over to the start of the other sign.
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
    nan_key = Const.of(I32, I32.highest if name in ("max", "nanmin") else I32.lowest)  # a NaN, whatever the low word
    high = b.select(b.is_nan(value), nan_key, b.bitcast(high, I32))
    *lows, high = extreme_words(lanes, Opcode(name.removeprefix("nan")), [*lows, high], request.log2_size)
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


def arg(lanes: Lanes, request: Request, values: Values) -> Values:
    """The best key, then the lowest index among the lanes that hold it."""
    b, (value, index), log2_size = lanes.b, values, request.log2_size
    opcode, key = Opcode(request.monoid.name.removeprefix("arg")), value
    if value.type.is_float:
        key = _negate_negatives(b, b.bitcast(value, signed(value.type.bits)))
        nan_key = Const.of(key.type, key.type.highest if opcode is Opcode.MAX else -key.type.highest)
        key = b.select(b.is_nan(value), nan_key, key)
    best = extreme(lanes, opcode, key, log2_size)
    best_index = extreme(lanes, Opcode.MIN, b.select(b.eq(key, best), index, index.type.highest), log2_size)
    if not value.type.is_float:
        return [best, best_index]

    def winning_zero() -> Values:
        """Both zeros have the key 0, so ask the winner which it holds."""
        preferred, other = (
            Const.of(value.type, zero) for zero in ((0.0, -0.0) if opcode is Opcode.MAX else (-0.0, 0.0))
        )
        holds_it = b.eq(b.bitcast(value, key.type), b.bitcast(preferred, key.type))
        return [b.select(lanes.any_in_group(b.and_(holds_it, b.eq(index, best_index)), log2_size), preferred, other)]

    decoded = b.bitcast(_negate_negatives(b, best), value.type)
    if log2_size < lanes.log2_size:
        return [b.select(b.eq(best, 0), winning_zero()[0], decoded), best_index]
    # The whole subgroup takes the same arm, and any other value need not wait for the index.
    return [*b.branch(b.eq(best, 0), winning_zero, lambda: [decoded]), best_index]


def _negate_negatives(b: Builder, bits: Operand) -> Operand:
    """Between sign and magnitude, and two's complement."""
    return b.select(b.lt(bits, 0), b.sub(bits.type.lowest, bits), bits)
