"""The meaning of each scalar operation, on constants."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Sequence
from fractions import Fraction
from typing import Any

from reducegen.ir.ops import COMPARISONS, Assert, Compute, Const, If, Opcode, Operand, Region, Value
from reducegen.ir.types import BOOL, F32, F64, Number, Scalar

_PLAIN: dict[Opcode, Callable[..., Any]] = {
    Opcode.ADD: operator.add,
    Opcode.SUB: operator.sub,
    Opcode.MUL: operator.mul,
    Opcode.NEG: operator.neg,
    Opcode.ABS: abs,
    Opcode.AND: operator.and_,
    Opcode.OR: operator.or_,
    Opcode.XOR: operator.xor,
    Opcode.EQ: operator.eq,
    Opcode.NE: operator.ne,
    Opcode.LT: operator.lt,
    Opcode.LE: operator.le,
}
_ROUNDINGS: dict[Opcode, Callable[[float], int]] = {
    Opcode.FLOOR: math.floor,
    Opcode.CEIL: math.ceil,
    Opcode.TRUNC: math.trunc,
    Opcode.ROUND: round,
}


def fold(opcode: Opcode, type: Scalar, operands: Sequence[Const]) -> Const | None:
    """The result, of the given type. None for an approximation, and for an integer division by zero."""
    first = operands[0]
    match opcode:
        case Opcode.COPY | Opcode.BITCAST:
            return Const(type, first.bits)
        case Opcode.SELECT:
            return operands[1] if first.bits else operands[2]
        case Opcode.CONVERT:
            return convert(first, type)
        case Opcode.SATURATE:
            return Const.of(type, math.copysign(min(abs(first.number), type.greatest_finite), first.number))
        case Opcode.POPCOUNT:
            return Const(type, first.bits.bit_count())
        case Opcode.LEADING_ZEROS:
            return Const(type, type.bits - first.bits.bit_length())
        case Opcode.SHL | Opcode.SHR:
            count = min(operands[1].bits, type.bits)
            return Const.of(type, int(first.number) << count if opcode is Opcode.SHL else int(first.number) >> count)
        case Opcode.FMA:
            return _fused_multiply_add(type, *(operand.number for operand in operands))
    result = exact(opcode, [operand.number for operand in operands])
    return None if result is None else Const.of(BOOL if opcode in COMPARISONS else type, result)


def exact(opcode: Opcode, numbers: Sequence[Number]) -> Number | None:
    """Arithmetic on unbounded integers and on f64. Rounding that to f32 gives the correctly rounded f32 result."""
    first, last = numbers[0], numbers[-1]
    if opcode in _PLAIN:
        result: Number = _PLAIN[opcode](*numbers)
        return result
    if opcode in _ROUNDINGS:
        return math.copysign(_ROUNDINGS[opcode](first), first) if math.isfinite(first) else first
    match opcode:
        case Opcode.MIN | Opcode.MAX | Opcode.NANMIN | Opcode.NANMAX:
            ordered = [number for number in numbers if number == number]
            if not ordered or (len(ordered) == 1 and opcode in (Opcode.MIN, Opcode.MAX)):
                return math.nan
            pick = min if opcode in (Opcode.MIN, Opcode.NANMIN) else max
            return pick(ordered, key=lambda number: (number, math.copysign(1, number) if number == 0 else 0))
        case Opcode.SQRT:
            return math.sqrt(first) if first >= 0 else math.nan
        case Opcode.DIV if isinstance(first, float):
            return first / last if last else first * math.copysign(math.inf, last)
        case Opcode.DIV | Opcode.REM if last:
            quotient = abs(first) // abs(last) * (-1 if (first < 0) != (last < 0) else 1)
            return quotient if opcode is Opcode.DIV else first - quotient * last
    return None


def convert(value: Const, type: Scalar) -> Const:
    """Integers wrap. A float is cut towards zero and saturates, and NaN gives 0. f16 and bf16 are reached by f32."""
    number = value.number
    if type is BOOL:
        return Const(BOOL, int(number != 0))
    if type.is_half:
        number = F32.decode(F32.encode(number))
    elif type.is_integer and value.type.is_float:
        number = 0 if number != number else min(max(number, type.lowest), type.highest)
    return Const.of(type, number)


def _fused_multiply_add(type: Scalar, a: Number, b: Number, c: Number) -> Const:
    if not (math.isfinite(a) and math.isfinite(b)) or a == 0 or b == 0:
        return Const.of(type, a * b + c)
    if not math.isfinite(c):
        return Const.of(type, c)
    total = Fraction(a) * Fraction(b) + Fraction(c)
    try:
        nearest = float(total)
    except OverflowError:
        return Const.of(type, math.inf if total > 0 else -math.inf)
    if type is not F64 and nearest != total and F64.encode(nearest) % 2 == 0:
        nearest = math.nextafter(nearest, math.inf if total > nearest else -math.inf)  # an odd f64 rounds on safely
    return Const.of(type, nearest)


def evaluate(region: Region, known: dict[Value, Const]) -> list[Const] | None:
    """Runs a region of arithmetic on the host, adding what it defines to `known`. None if it divides by zero."""

    def read(operands: Sequence[Operand]) -> list[Const]:
        return [operand if isinstance(operand, Const) else known[operand] for operand in operands]

    for op in region.ops:
        if isinstance(op, If):
            results = evaluate(op.then if read(op.operands)[0].bits else op.otherwise, known)
        elif isinstance(op, Assert):
            results = [] if read(op.operands)[0].bits else None
        else:
            assert isinstance(op, Compute)
            result = fold(op.opcode, op.results[0].type, read(op.operands))
            results = None if result is None else [result]
        if results is None:
            return None
        known.update(zip(op.results, results, strict=True))
    return read(region.yields)
