"""The language's float operations, from what every Vulkan driver promises.

That is a correctly rounded add and multiply of normal numbers, and little else: a driver may flush subnormals, divide
and take roots loosely, split an fma in two, and give anything for the minimum of a NaN or a conversion out of range.
Mesa 22 also takes `x * 0` for 0 and `x + 0` for x, so what a zero operand gives is worked out from the bits.
"""

from __future__ import annotations

import inspect
from collections.abc import Callable
from functools import cache, partial

from reducegen.backends.spirv import softfloat
from reducegen.backends.spirv.terms import Float, Format, Term, branch, where
from reducegen.errors import Source, Span
from reducegen.ir.builder import Builder
from reducegen.ir.ops import Const, Opcode, Region, Value
from reducegen.ir.rewrite import without_dead_code
from reducegen.ir.types import BF16, U16, U32, Scalar, signed

_NOWHERE = Span(Source("<float routines>", ""), 1, 1)


@cache
def exact_routine(opcode: Opcode, source: Scalar, result: Scalar) -> Region | None:
    """The operation in terms of SPIR-V's own instructions. None if one of those is exact already."""
    routine = partial(_convert, result) if opcode is Opcode.CONVERT else _ROUTINES.get(opcode)
    if routine is None or not source.is_float:
        return None
    b, parameters = Builder(_NOWHERE), [Value(source) for _ in inspect.signature(routine).parameters]
    answer = routine(*(Float(Term(b, parameter)) for parameter in parameters))
    return without_dead_code(b.region([answer.value], parameters))


def _add(x: Float, y: Float) -> Term:
    """Only between two tiny numbers can a subnormal matter. Those are counted in units of the smallest subnormal."""
    type, format = x.type, x.format
    scale = -format.least_exponent << format.fraction_bits
    pivot = x.bits.constant(format.least_normal + scale)  # from here up, floats are one unit apart

    def scaled(z: Float) -> Term:
        units = ((z.magnitude | pivot).viewed(type) - pivot.viewed(type)).viewed(format.word)
        return z.with_magnitude(where(z.magnitude < format.least_normal, units, z.magnitude + scale))

    def tiny_sum() -> Term:
        total = Float(scaled(x) + scaled(y))
        units = (total.magnitude.viewed(type) + pivot.viewed(type)).viewed(format.word) - pivot
        return _unless_zeros(x, y, total.with_magnitude(where(total.magnitude < pivot, units, total.magnitude - scale)))

    is_tiny = x.magnitude.at_least(y.magnitude) < (type.precision + 3) << format.fraction_bits
    return branch(is_tiny, tiny_sum, lambda: x.value + y.value)


def _unless_zeros(x: Float, y: Float, total: Term) -> Term:
    return where(x.is_zero & y.is_zero, (x.bits & y.bits).viewed(x.type), total)


def _special_product(x: Float, y: Float) -> Term:
    """Of two operands that are not both ordinary; for two that are, a zero."""
    format, larger = x.format, x.magnitude.at_least(y.magnitude)
    unbounded = where(x.is_zero | y.is_zero, larger.constant(format.nan), larger)
    return (where(larger < format.infinity, larger.constant(0), unbounded) | x.sign ^ y.sign).viewed(x.type)


def _negate(x: Float) -> Term:
    return (x.bits ^ x.format.sign).viewed(x.type)


def _multiply(x: Float, y: Float) -> Term:
    def carefully() -> Term:
        return branch(x.is_ordinary & y.is_ordinary, lambda: softfloat.product(x, y), lambda: _special_product(x, y))

    # A flushed operand would have given a zero or a NaN.
    native = Float(x.value * y.value)
    return branch((native.magnitude > x.format.least_normal) & ~native.is_nan, lambda: native.value, carefully)


def _divide(x: Float, y: Float) -> Term:
    def by_reciprocal() -> Term:
        swapped = where(y.is_zero | y.magnitude.equals(y.format.infinity), y.bits ^ y.format.infinity, y.bits)
        return _special_product(x, Float(swapped.viewed(y.type)))

    return branch(x.is_ordinary & y.is_ordinary, lambda: softfloat.quotient(x, y), by_reciprocal)


def _fused_multiply_add(x: Float, y: Float, z: Float) -> Term:
    def special() -> Term:
        product = Float(_special_product(x, y))
        return where(product.is_zero, _unless_zeros(product, z, z.value), product.value + z.value)

    is_ordinary = x.is_ordinary & y.is_ordinary & (z.magnitude < z.format.infinity)
    return branch(is_ordinary, lambda: softfloat.fused(x, y, z), special)


def _square_root(x: Float) -> Term:
    special = where(x.is_zero | ~x.is_negative, x.bits, x.format.nan).viewed(x.type)
    return branch(x.is_ordinary & ~x.is_negative, lambda: softfloat.square_root(x), lambda: special)


def _to_whole(opcode: Opcode, x: Float) -> Term:
    """Adds to the bits below the point, and clears them. Mesa 22 gets `Trunc` wrong for a large f64."""
    one, fraction_bits = x.bits.constant(x.type.encode(1)), x.format.fraction_bits
    unit = x.bits.constant(1) << fraction_bits - ((x.magnitude - one) >> fraction_bits).at_most(fraction_bits)
    below = unit - 1
    if opcode is Opcode.ROUND:
        bias, reaches_one = (below >> 1) + (x.magnitude & unit).differs(0), x.magnitude > x.type.encode(0.5)
    else:
        away = {Opcode.FLOOR: x.is_negative, Opcode.CEIL: ~x.is_negative}.get(opcode, x.is_negative.constant(0))
        bias, reaches_one = where(away, below, 0), away & ~x.is_zero
    return x.with_magnitude(where(x.magnitude < one, where(reaches_one, one, 0), x.magnitude + (bias & below) & ~below))


def _compare(opcode: Opcode, x: Float, y: Float) -> Term:
    left, right = (where(z.is_negative, 0 - z.magnitude, z.magnitude).viewed(signed(x.type.bits)) for z in (x, y))
    return left.apply(opcode, right) & ~(x.is_nan | y.is_nan)


def _extreme(is_least: bool, skips_nan: bool, x: Float, y: Float) -> Term:
    left, right = (where(z.is_negative, ~z.magnitude, z.magnitude).viewed(signed(x.type.bits)) for z in (x, y))
    wins, loses = (y.is_nan, x.is_nan) if skips_nan else (x.is_nan, y.is_nan)
    return where(wins | ((left < right if is_least else left > right) & ~loses), x.value, y.value)


def _convert(type: Scalar, x: Float) -> Term:
    if type.is_integer:
        fits = x.magnitude < x.type.encode(1 << type.precision)
        fits = fits if type.is_signed else fits & ~x.is_negative
        lowest, highest = (Term(x.bits.b, Const.of(type, limit)) for limit in (type.lowest, type.highest))
        return where(fits, where(fits, x.value, 0).to(type), where(~x.is_nan, where(x.is_negative, lowest, highest), 0))
    format = Format(type)
    if x.type is BF16:
        return (x.bits << 16).viewed(type)
    if type is BF16:
        return where(~x.is_nan, (x.bits + 0x7FFF + (x.bits >> 16 & 1)) >> 16, format.nan).to(U16).viewed(type)
    significand, exponent = x.unpack()
    if type.bits < x.type.bits:
        magnitude = Float(softfloat.rounded(type, x.is_negative, significand, exponent)).magnitude
    else:
        gain = type.precision - x.type.precision
        field = (exponent - (gain + format.least_exponent)).to(U32).to(format.word)
        magnitude = (significand.to(format.word) << gain) + (field << format.fraction_bits)
    special = where(x.is_nan, magnitude.constant(format.nan), where(~x.is_zero, magnitude.constant(format.infinity), 0))
    magnitude = where(x.is_ordinary, magnitude, special)
    return where(x.is_negative, magnitude | format.sign, magnitude).to(format.word).viewed(type)


_ROUTINES: dict[Opcode, Callable[..., Term]] = {
    Opcode.ADD: _add,
    Opcode.SUB: lambda x, y: _add(x, Float(_negate(y))),
    Opcode.MUL: _multiply,
    Opcode.DIV: _divide,
    Opcode.FMA: _fused_multiply_add,
    Opcode.SQRT: _square_root,
    Opcode.NEG: _negate,
    Opcode.ABS: lambda x: x.magnitude.viewed(x.type),
    Opcode.MIN: partial(_extreme, True, False),
    Opcode.MAX: partial(_extreme, False, False),
    Opcode.NANMIN: partial(_extreme, True, True),
    Opcode.NANMAX: partial(_extreme, False, True),
    Opcode.NE: lambda x, y: ~_compare(Opcode.EQ, x, y),
    **{opcode: partial(_compare, opcode) for opcode in (Opcode.EQ, Opcode.LT, Opcode.LE)},
    **{opcode: partial(_to_whole, opcode) for opcode in (Opcode.FLOOR, Opcode.CEIL, Opcode.TRUNC, Opcode.ROUND)},
}
