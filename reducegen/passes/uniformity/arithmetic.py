"""The scalar operations, on forms.

An operation is tried three ways. A rule keeps the offsets where it can: `(32 * k + lane) / 32` is `k`. Where few bases
are possible, it is folded for each of them and for every thread. Failing both, the result varies, inside the interval
that the rule gives for the operands' hulls.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from itertools import product, repeat, zip_longest

from reducegen.ir.fold import fold
from reducegen.ir.ops import Const, Opcode
from reducegen.ir.types import BOOL, Scalar
from reducegen.passes.uniformity.domain import (
    Form,
    Forms,
    Interval,
    hull,
    is_uniform,
    narrowed,
    number_of,
    union,
    unwrapped,
    varying,
    whole,
    wrapped,
)

_MOST_FOLDS = 8  # combinations of bases
_CONTRACTED = (Opcode.ADD, Opcode.SUB, Opcode.MUL, Opcode.FMA)  # on floats, `--fast-math` may change their results
_ONE = Form.exactly(1)


def compute(opcode: Opcode, type: Scalar, types: Sequence[Scalar], operands: Sequence[Forms]) -> Forms:
    """The result's forms, from those of the operands."""
    if opcode is Opcode.SELECT and is_uniform(operands[0]):
        possible = hull(operands[0], BOOL)
        return union(operands[1] * possible.holds(1) + operands[2] * possible.holds(0), type)
    return union((form for forms in product(*operands) for form in _compute(opcode, type, types, forms)), type)


def _compute(opcode: Opcode, type: Scalar, types: Sequence[Scalar], operands: Forms) -> list[Form]:
    varies = any(form.offsets is None for form in operands)
    results = [] if varies else [wrapped(form, type) for form in _by_rule(opcode, type, types, operands)]
    bases = math.inf if varies else math.prod(form.base.size for form in operands)
    is_vague = not results or any(form.offsets is None or (bases == 1 and form.base.stride) for form in results)
    if is_vague and bases <= _MOST_FOLDS:
        results = _folded(opcode, type, types, operands) or results
    if results:
        return results
    hulls = tuple(Form(hull([form], its_type)) for form, its_type in zip(operands, types, strict=True))
    return [varying(hull((wrapped(form, type) for form in _by_rule(opcode, type, types, hulls)), type))]


def _folded(opcode: Opcode, type: Scalar, types: Sequence[Scalar], operands: Forms) -> list[Form]:
    if type.is_float and opcode in _CONTRACTED:
        return []
    results = []
    threads = max(len(form.offsets or [0]) for form in operands)
    for bases in product(*(range(low, high + 1, stride or 1) for (low, high, stride), _ in operands)):
        columns = (
            [(base + offset) % (1 << its_type.bits) for offset in form.offsets or repeat(0, threads)]
            for base, form, its_type in zip(bases, operands, types, strict=True)
        )
        rows, numbers = list(zip(*columns, strict=True)), {}
        for row in set(rows):
            result = fold(opcode, type, list(map(Const, types, row)))
            if result is None or math.isnan(result.number):  # a NaN's payload is unspecified
                return []
            numbers[row] = number_of(result)
        results.append(Form.exactly(*(numbers[row] for row in rows)))
    return results


def _by_rule(opcode: Opcode, type: Scalar, types: Sequence[Scalar], operands: Forms) -> list[Form]:
    """No operand varies. The results are not yet wrapped. There may be none, unless every operand is uniform."""
    unknown = [Form(whole(type))] if is_uniform(operands) else []
    x, y = operands[0], operands[-1]
    if opcode is Opcode.SELECT:
        return list(operands[1:]) if x.is_uniform else []
    if type.is_float or types[0].is_float:
        return unknown
    match opcode:  # these hold whether or not a value wraps between two threads
        case Opcode.COPY | Opcode.BITCAST | Opcode.CONVERT if type.bits <= types[0].bits:
            return [x]
        case Opcode.ADD:
            return [_sum(x, y)]
        case Opcode.SUB:
            return [_difference(x, y)]
        case Opcode.NEG:
            return [_scaled(x, -1)]
        case Opcode.MUL:
            return _product(x, y)
        case Opcode.SHL if y.is_uniform:
            return _product(x, Form(_powers_of_two(y.base, type)))
        case Opcode.AND | Opcode.OR | Opcode.XOR:
            return _bitwise(opcode, x, y, type)
        case Opcode.EQ | Opcode.NE:
            equal = _is_zero(wrapped(_difference(x, y), types[0]), types[0])
            return equal if opcode is Opcode.EQ else [_difference(_ONE, form) for form in equal]
    x, y = unwrapped(x, types[0]), unwrapped(y, types[-1])
    if x.offsets is None or y.offsets is None:
        return []
    match opcode:
        case Opcode.CONVERT:
            return [x]
        case Opcode.LT | Opcode.LE:
            return _is_negative(_difference(x, _sum(y, _ONE) if opcode is Opcode.LE else y))
        case Opcode.MIN | Opcode.MAX:
            return _extreme(opcode, x, y, type)
        case Opcode.ABS if not x.base.within(1 - x.spread, -1).size:
            return [magnitude for _, magnitude in _by_sign(x)]
        case Opcode.SHR if y.is_uniform:
            return [_quotient(x, _powers_of_two(y.base, type))]
        case Opcode.DIV | Opcode.REM if y.is_uniform:
            return list(_division(opcode, x, y))
        case Opcode.POPCOUNT | Opcode.LEADING_ZEROS if x.is_uniform:
            return [Form(Interval.of(0, type.bits))]
    return unknown


def _sum(x: Form, y: Form) -> Form:
    base = Interval(x.base.low + y.base.low, x.base.high + y.base.high, math.gcd(x.base.stride, y.base.stride))
    if x.offsets and y.offsets:
        return Form.of(base, [a + b for a, b in zip(x.offsets, y.offsets, strict=True)])
    return Form(base, x.offsets or y.offsets)


def _difference(x: Form, y: Form) -> Form:
    return _sum(x, _scaled(y, -1))


def _scaled(x: Form, factor: int) -> Form:
    low, high = sorted((x.base.low * factor, x.base.high * factor))
    base = Interval(low, high, x.base.stride * abs(factor))
    return Form.of(base, [offset * factor for offset in x.offsets]) if x.offsets else Form(base, x.offsets)


def _product(x: Form, y: Form) -> list[Form]:
    for form, factor in ((x, y), (y, x)):
        if factor.is_uniform and not factor.base.stride:
            return [_scaled(form, factor.base.low)]
    if not (x.is_uniform and y.is_uniform):
        return []
    a, b = x.base, y.base
    corners = [p * q for p in (a.low, a.high) for q in (b.low, b.high)]
    stride = math.gcd(a.stride * b.stride, a.stride * b.low, b.stride * a.low)
    return [Form(Interval.of(min(corners), max(corners), stride, a.low * b.low))]


def _powers_of_two(count: Interval, type: Scalar) -> Interval:
    """What a shift multiplies or divides by. A negative count is as long as the type is wide."""
    least = type.bits if count.high < 0 else min(max(count.low, 0), type.bits)
    most = type.bits if count.low < 0 else min(count.high, type.bits)
    return Interval.of(1 << least, 1 << most, 1 << least)


def _is_negative(x: Form) -> list[Form]:
    spread = x.spread
    if x.base.within(-spread, -1).size:
        return []
    return [Form(Interval.of(int(x.base.high < 0), int(x.base.low < 0)))]


def _is_zero(x: Form, type: Scalar) -> list[Form]:
    if x.is_uniform:
        return [Form(Interval.of(int(x.base == (0, 0, 0)), int(x.base.holds(0))))]
    zeros = (zero - offset for offset in set(x.offsets or ()) for zero in (0, 1 << type.bits))
    return [] if any(map(x.base.holds, zeros)) else [Form.exactly(0)]


def _extreme(opcode: Opcode, x: Form, y: Form, type: Scalar) -> list[Form]:
    gap = _difference(x, y)
    if gap.base.within(1 - gap.spread, -1).size:
        return []
    lowest, highest, _ = whole(type)
    if opcode is Opcode.MIN:
        return [*narrowed((x,), lowest, y.hull.high, type), *narrowed((y,), lowest, x.hull.high, type)]
    return [*narrowed((x,), y.base.low, highest, type), *narrowed((y,), x.base.low, highest, type)]


def _by_sign(x: Form) -> Iterator[tuple[int, Form]]:
    """The magnitudes where no thread's number is negative, and where none is positive."""
    for sign in (1, -1):
        base, offsets = _scaled(x, sign)
        if (base := base.within(0, base.high)).size:
            yield sign, Form(base, offsets)


def _quotient(x: Form, divisor: Interval) -> Form:
    """By a positive number, rounded down."""
    (low, high, stride), top = x.base, x.base.high + x.spread
    if not divisor.stride and stride % divisor.low == 0:
        by = divisor.low
        return Form.of(Interval(low // by, high // by, stride // by), [(low % by + o) // by for o in x.offsets or ()])
    corners = [number // by for number in (low, top) for by in (divisor.low, divisor.high)]
    chunk = math.gcd(stride, divisor.divisor)  # the quotient steps only at multiples of this
    return Form(Interval.of(min(corners), max(corners)), () if low % chunk + x.spread < chunk else None)


def _remainder(x: Form, divisor: Interval) -> Form:
    """Of a number that is not negative, by a positive one."""
    (low, high, stride), spread = x.base, x.spread
    if high + spread < divisor.low:
        return x
    if not divisor.stride and stride % divisor.low == 0:
        return Form.exactly(*((low + offset) % divisor.low for offset in x.offsets or [0]))
    chunk = math.gcd(stride, divisor.divisor)
    if low % chunk + spread < chunk:
        return Form(Interval.of(0, min(high, divisor.high - 1), chunk, low), x.offsets)
    return Form(Interval.of(0, min(high + spread, divisor.high - 1)), None)


def _division(opcode: Opcode, x: Form, y: Form) -> Iterator[Form]:
    """It rounds towards zero, so a negative range of numbers is cut at other places than a positive one."""
    if y.base.holds(0):
        yield Form.exactly(0)
    for divisor_sign, (magnitudes, _) in _by_sign(y):
        if not (divisor := magnitudes.within(1, magnitudes.high)).size:
            continue
        for sign, part in _by_sign(x):
            if opcode is Opcode.DIV:
                yield _scaled(_quotient(part, divisor), sign * divisor_sign)
            else:
                yield _scaled(_remainder(part, divisor), sign)
        if x.base.within(1 - x.spread, -1).size:  # zero lies inside the group
            most = x.spread // divisor.low if opcode is Opcode.DIV else x.spread
            yield Form(Interval.of(-most, most), None)


def _bitwise(opcode: Opcode, x: Form, y: Form, type: Scalar) -> list[Form]:
    def inverse(form: Form) -> Form:
        return wrapped(_difference(Form.exactly(-1), form), type)

    if opcode is Opcode.OR:
        return [inverse(form) for form in _and(inverse(x), inverse(y), type)]
    if opcode is Opcode.XOR and inverse(y) == Form.exactly(0):
        return [inverse(x)]
    both = _and(x, y, type)
    return both if opcode is Opcode.AND else [_difference(_sum(x, y), _scaled(form, 2)) for form in both]


def _and(x: Form, y: Form, type: Scalar) -> list[Form]:
    """The bits below both strides are known for each thread. Those above are uniform if no offset carries into them."""
    chunk = math.gcd(x.base.stride, y.base.stride, 1 << type.bits)
    pairs = zip_longest(x.offsets or [0], y.offsets or [0], fillvalue=0)
    lows = [(x.base.low + a) & (y.base.low + b) & (chunk - 1) for a, b in pairs]
    if any(form.base.low >= 0 and form.base.high + form.spread < chunk for form in (x, y)):
        return [Form.exactly(*lows)]
    if any(form.base.low % chunk + form.spread >= chunk for form in (x, y)):
        return []
    highs = [form.base.shifted(-(form.base.low % chunk)) for form in (x, y)]
    stride = max(math.gcd(part.divisor, 1 << type.bits) for part in highs)
    if natural := [part.high for part in highs if part.low >= 0]:
        low, high = 0, min(natural)
    else:
        low, high = -1 << max(part.low.bit_length() for part in highs), max(part.high for part in highs)
    return [Form.of(Interval.of(low, high, stride), lows)]
