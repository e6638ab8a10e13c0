"""What each operation of a term gives on known bits. `solver` says the same to z3, and a test holds them together."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Sequence
from fractions import Fraction
from functools import reduce
from typing import Any

from reducegen.ir.types import F32, F64, Scalar

FLOATS = {32: F32, 64: F64}
# PTX does not define the last bits of these, so `OPERATIONS` gives only a value near the GPU's.
INEXACT = frozenset({"fsum", "approximate"})
# An operation takes its operands' bits, the first operand's width, and its own parameter. The caller cuts the result.
Operation = Callable[[Sequence[int], int, Any], int]


def ones(width: int) -> int:
    return (1 << width) - 1


def signed(bits: int, width: int) -> int:
    return bits - (bits >> (width - 1) << width)


def infinity(type: Scalar) -> int:
    """The greatest magnitude that is not NaN, which in a type with no infinity is a number."""
    return ones(type.bits - 1) - 1 if type.is_finite else ones(type.bits - type.precision) << (type.precision - 1)


def is_nan(bits: int, type: Scalar) -> bool:
    return bits & ones(type.bits - 1) > infinity(type)


def _encode(number: float, type: Scalar) -> int:
    return ones(type.bits - 1) if number != number else type.encode(number)


def _arithmetic(function: Callable[..., float]) -> Operation:
    """Rounding an f64 sum, product, quotient or root again gives the correctly rounded f32 one."""
    return lambda values, width, _: _encode(function(*map(FLOATS[width].decode, values)), FLOATS[width])


def _divide(dividend: float, divisor: float) -> float:
    return dividend / divisor if divisor else dividend * math.copysign(math.inf, divisor)


def _fma(values: Sequence[int], width: int, _: None) -> int:
    type = FLOATS[width]
    a, b, c = map(type.decode, values)
    if not (math.isfinite(a) and math.isfinite(b) and a and b):
        return _encode(a * b + c, type)
    if not math.isfinite(c):
        return _encode(c, type)
    exact = Fraction(a) * Fraction(b) + Fraction(c)
    return type.encode(exact)  # type: ignore[arg-type]  # it rounds any ratio with a power of two below


def _extreme(pick: Callable[..., int], skips_nan: bool) -> Operation:
    def apply(values: Sequence[int], width: int, _: None) -> int:
        numbers = [bits for bits in values if not is_nan(bits, FLOATS[width])]
        if not numbers or (len(numbers) < len(values) and not skips_nan):
            return ones(width - 1)
        return pick(numbers, key=lambda bits: ~(bits & ones(width - 1)) if bits >> (width - 1) else bits)

    return apply


def _quotient(dividend: int, divisor: int) -> int:
    return abs(dividend) // abs(divisor) * (-1 if (dividend < 0) != (divisor < 0) else 1) if divisor else -1


_ROUNDINGS: dict[str, Callable[[float], int]] = {"rni": round, "rzi": math.trunc, "rmi": math.floor, "rpi": math.ceil}


def _round(values: Sequence[int], width: int, mode: str) -> int:
    number = FLOATS[width].decode(values[0])
    return _encode(math.copysign(_ROUNDINGS[mode](number), number) if math.isfinite(number) else number, FLOATS[width])


APPROXIMATED: dict[str, Callable[[float], float]] = {
    "ex2": lambda x: math.inf if x > 128 else 2**x,
    "lg2": lambda x: math.log2(x) if x else -math.inf,
    "rcp": lambda x: _divide(1, x),
    "rsqrt": lambda x: _divide(1, math.sqrt(x)),
    "sin": math.sin,
    "cos": math.cos,
}


def _approximate(values: Sequence[int], _: int, name: str) -> int:
    try:
        return _encode(APPROXIMATED[name](F32.decode(values[0])), F32)
    except ValueError:  # outside the function's domain
        return _encode(math.nan, F32)


def _to_integer(values: Sequence[int], width: int, type: Scalar) -> int:
    number = FLOATS[width].decode(values[0])
    return 0 if number != number else int(min(max(number, type.lowest), type.highest))


def _concat(values: Sequence[int], _: int, widths: Sequence[int]) -> int:
    total = 0
    for bits, width in zip(reversed(values), reversed(widths), strict=True):
        total = total << width | bits
    return total


OPERATIONS: dict[str, Operation] = {
    "add": lambda v, w, p: sum(v),
    "sub": lambda v, w, p: v[0] - v[1],
    "mul": lambda v, w, p: math.prod(v),
    "and": lambda v, w, p: reduce(operator.and_, v),
    "or": lambda v, w, p: reduce(operator.or_, v),
    "xor": lambda v, w, p: reduce(operator.xor, v),
    "not": lambda v, w, p: ~v[0],
    "umin": lambda v, w, p: min(v),
    "umax": lambda v, w, p: max(v),
    "smin": lambda v, w, p: min(signed(bits, w) for bits in v),
    "smax": lambda v, w, p: max(signed(bits, w) for bits in v),
    "shl": lambda v, w, p: v[0] << min(v[1], w),
    "lshr": lambda v, w, p: v[0] >> min(v[1], w),
    "ashr": lambda v, w, p: signed(v[0], w) >> min(v[1], w),
    "udiv": lambda v, w, p: _quotient(*v),
    "sdiv": lambda v, w, p: _quotient(signed(v[0], w), signed(v[1], w)),
    "popc": lambda v, w, p: v[0].bit_count(),
    "clz": lambda v, w, p: w - v[0].bit_length(),
    "eq": lambda v, w, p: v[0] == v[1],
    "ult": lambda v, w, p: v[0] < v[1],
    "slt": lambda v, w, p: signed(v[0], w) < signed(v[1], w),
    "ite": lambda v, w, p: v[1] if v[0] else v[2],
    "extract": lambda v, w, low: v[0] >> low,
    "concat": _concat,
    "sext": lambda v, w, p: signed(v[0], w),
    "stored": lambda v, w, p: v[0],
    "fadd": _arithmetic(operator.add),
    "fmul": _arithmetic(operator.mul),
    "fdiv": _arithmetic(_divide),
    "fsqrt": _arithmetic(lambda number: math.sqrt(number) if number >= 0 else math.nan),
    "fsum": _arithmetic(lambda *numbers: reduce(operator.add, numbers)),
    "approximate": _approximate,
    "fma": _fma,
    "fmin": _extreme(min, skips_nan=False),
    "fmax": _extreme(max, skips_nan=False),
    "fnanmin": _extreme(min, skips_nan=True),
    "fnanmax": _extreme(max, skips_nan=True),
    "flt": lambda v, w, p: FLOATS[w].decode(v[0]) < FLOATS[w].decode(v[1]),
    "feq": lambda v, w, p: FLOATS[w].decode(v[0]) == FLOATS[w].decode(v[1]),
    "isnan": lambda v, w, type: is_nan(v[0], type),
    "fround": _round,
    "fconvert": lambda v, w, types: _encode(types[0].decode(v[0]), types[1]),
    "stof": lambda v, w, type: type.encode(signed(v[0], w)),
    "ftoi": _to_integer,
}
