"""Correctly rounded arithmetic on ordinary floats (finite, and not zero), in integers.

Each routine works out more bits than the result has, ORs all that it drops into the last one, and rounds once.
"""

from __future__ import annotations

from reducegen.backends.spirv.terms import Float, Format, Term, where
from reducegen.ir.ops import Opcode
from reducegen.ir.types import F32, F64, U64, Scalar

Long = list[Term]  # an integer of one or two u64, the low one first

_HALF_WORD = (1 << 32) - 1
_ROOT_BITS = 27  # that a step of the square root gives
_BELOW_EVERYTHING = -(1 << 20)  # the exponent of a zero addend


def rounded(type: Scalar, is_negative: Term, significand: Term, exponent: Term) -> Term:
    """The float nearest to `significand * 2**exponent`, ties to even."""
    format, width = Format(type), significand.type.bits
    shift = (significand | 1).leading_zeros()
    significand, exponent = significand << shift, exponent - shift
    dropped = (format.least_exponent - exponent).at_least(width - type.precision)
    below_half = dropped.at_most(width) - 1
    halves = significand >> below_half
    kept = halves >> 1
    kept += halves & (kept | (halves << below_half).differs(significand)) & 1
    # The leading bit of `kept`, and a carry out of it, add themselves to the exponent field.
    field = (exponent + dropped - format.least_exponent).at_most((format.infinity >> format.fraction_bits) - 1)
    magnitude = (kept + (field.to(kept.type) << format.fraction_bits)).at_most(format.infinity)
    magnitude = where(significand.differs(0) & (dropped <= width), magnitude, 0)
    return where(is_negative, magnitude | format.sign, magnitude).to(format.word).viewed(type)


def product(x: Float, y: Float) -> Term:
    return _rounded_long(x.type, x.is_negative ^ y.is_negative, *_exact_product(x, y))


def fused(x: Float, y: Float, z: Float) -> Term:
    """`x * y + z`, where `z` may be zero too."""
    left, left_exponent = _exact_product(x, y)
    addend, right_exponent = z.unpack()
    spare = 62 - z.type.precision
    right = [*(limb.constant(0) for limb in left[1:]), addend.to(U64) << spare]
    right_exponent = where(~z.is_zero, right_exponent - (spare + 64 * (len(left) - 1)), _BELOW_EVERYTHING)
    exponent = left_exponent.at_least(right_exponent)
    left, right = _shifted_right(left, exponent - left_exponent), _shifted_right(right, exponent - right_exponent)
    is_negative = x.is_negative ^ y.is_negative
    total = _sum(left, _negated_if(is_negative ^ z.is_negative, right))
    flips, cancels = (total[-1] >> 63).differs(0), (total[0] | total[-1]).equals(0)
    return _rounded_long(x.type, (is_negative ^ flips) & ~cancels, _negated_if(flips, total), exponent)


def quotient(x: Float, y: Float) -> Term:
    """Long division, with digits as wide as a u64 has room for."""
    (remainder, exponent), (divisor, divisor_exponent) = x.unpack(), y.unpack()
    digit_bits = 64 - x.type.precision
    remainder, exponent = remainder.to(U64), exponent - divisor_exponent
    digits = remainder.constant(0)
    for _ in range(0, x.type.precision + 2, digit_bits):
        remainder <<= digit_bits
        digit = remainder // divisor
        digits, remainder, exponent = (digits << digit_bits) + digit, remainder - digit * divisor, exponent - digit_bits
    return rounded(x.type, x.is_negative ^ y.is_negative, digits | remainder.differs(0), exponent)


def square_root(x: Float) -> Term:
    """The driver's estimate, then Newton's steps in integers. Each step ends at most one too high."""
    significand, exponent = x.unpack()
    exponent -= F64.precision - x.type.precision
    square = significand.to(U64) << (exponent & 1) + (F64.precision - x.type.precision)
    exponent >>= 1
    root = square.to(F32).apply(Opcode.SQRT).to(U64)
    root, remainder = _settled((root + square // root) >> 1, square)
    if x.type is F64:
        root = (root << _ROOT_BITS) + (remainder << _ROOT_BITS) // (root << 1)
        root, remainder = _settled(root, square << 2 * _ROOT_BITS)
        exponent -= _ROOT_BITS
    return rounded(x.type, x.is_negative, root << 1 | remainder.differs(0), exponent - 1)


def _settled(root: Term, square: Term) -> tuple[Term, Term]:
    """The root and its remainder. The remainder is small, so it survives a square that has wrapped."""
    root -= (square - root * root) >> 63
    return root, square - root * root


def _exact_product(x: Float, y: Float) -> tuple[Long, Term]:
    """With its top two bits free, for a carry and a sign."""
    (left, left_exponent), (right, right_exponent) = x.unpack(), y.unpack()
    spare = (64 if x.type is F32 else 128) // 2 - 1 - x.type.precision
    left, right, exponent = left.to(U64) << spare, right.to(U64) << spare, left_exponent + right_exponent - 2 * spare
    if x.type is F32:
        return [left * right], exponent
    (left_low, left_high), (right_low, right_high) = ((word & _HALF_WORD, word >> 32) for word in (left, right))
    middle = left_low * right_high + left_high * right_low
    return _sum([left_low * right_low, left_high * right_high], [middle << 32, middle >> 32]), exponent


def _sum(left: Long, right: Long) -> Long:
    low = left[0] + right[0]
    return [low] if len(left) == 1 else [low, left[1] + right[1] + (low < left[0])]


def _negated_if(condition: Term, number: Long) -> Long:
    negated = [0 - number[0], *(~high + number[0].equals(0) for high in number[1:])]
    return [where(condition, new, old) for new, old in zip(negated, number, strict=True)]


def _shifted_right(number: Long, count: Term) -> Long:
    """Its top bit must be clear. What falls off is ORed into the last bit."""
    count = count.at_most(64 * len(number) - 1)
    if len(number) == 1:
        kept = number[0] >> count
        return [kept | (kept << count).differs(number[0])]
    is_far, (low, high), count = count >= 64, number, count & 63
    lost = is_far & low.differs(0)
    low, high = where(is_far, high, low), where(~is_far, high, 0)
    kept = low >> count
    return [kept | (high << 1 << 63 - count) | (lost | (kept << count).differs(low)), high >> count]


def _rounded_long(type: Scalar, is_negative: Term, number: Long, exponent: Term) -> Term:
    if len(number) > 1:
        excess = 64 - number[1].leading_zeros()
        number, exponent = _shifted_right(number, excess), exponent + excess
    return rounded(type, is_negative, number[0], exponent)
