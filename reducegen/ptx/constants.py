"""Folds PTX's constant expressions: C's operators on 64-bit integers and doubles."""

from __future__ import annotations

import operator
import struct
from collections.abc import Callable, Sequence
from typing import Any

from reducegen.ptx.operands import FloatBits, Integer
from reducegen.ptx.scanner import Lexeme, MalformedError


class Unsigned(int):
    """A `.u64` constant. A plain `int` is an `.s64`."""

    __slots__ = ()


# Hexadecimal floats stay as bits, so that a NaN keeps its payload.
Constant = int | float | FloatBits

_LEVELS = ("||", "&&", "|", "^", "&", "== !=", "< > <= >=", "<< >>", "+ -", "* / %")
_PRECEDENCE = {symbol: level for level, symbols in enumerate(_LEVELS) for symbol in symbols.split()}
_COMPARISONS: dict[str, Callable[[Any, Any], bool]] = {
    "==": operator.eq,
    "!=": operator.ne,
    "<": operator.lt,
    ">": operator.gt,
    "<=": operator.le,
    ">=": operator.ge,
}
_ARITHMETIC: dict[str, Callable[[Any, Any], Any]] = {"+": operator.add, "-": operator.sub, "*": operator.mul}
_BITWISE: dict[str, Callable[[int, int], int]] = {"&": operator.and_, "|": operator.or_, "^": operator.xor}


def read_integer(lexeme: Lexeme) -> int:
    digits = lexeme.text.removesuffix("U")
    is_octal = digits[0] == "0" and digits.isdigit()
    if is_octal and max(digits) > "7":
        raise MalformedError("a number that starts with 0 is octal, and has no digit 8 or 9", lexeme)
    # Python refuses very long decimals, and 21 digits are enough to overflow.
    value = int(digits, 8 if is_octal else 0) if digits[0] == "0" else int(digits[:21])
    if value >> 64:
        raise MalformedError("this number does not fit in 64 bits", lexeme)
    return Unsigned(value) if value >> 63 or digits != lexeme.text else value


def as_operand(value: Constant) -> Integer | FloatBits:
    if isinstance(value, int):
        return Integer(int(value))
    if isinstance(value, float):
        return FloatBits(int.from_bytes(struct.pack(">d", value)), 64)
    return value


def as_integer(value: Constant, at: Lexeme | None = None) -> int:
    if not isinstance(value, int):
        raise MalformedError("an integer is needed here, not a float", at)
    return value


def fold_unary(symbol: Lexeme, operand: Constant) -> Constant:
    if symbol.text == "+":
        return operand
    if symbol.text == "-" and isinstance(operand, FloatBits):
        return FloatBits(operand.bits ^ (1 << (operand.width - 1)), operand.width)
    if symbol.text == "-" and isinstance(operand, float):
        return -operand
    value = as_integer(operand, symbol)
    match symbol.text:
        case "-":
            return _wrap(-value, isinstance(value, Unsigned))
        case "!":
            return int(not value)
        case "~":
            return _wrap(~value, unsigned=True)
        case ".s64" | ".u64":
            return _wrap(value, symbol.text == ".u64")
    raise MalformedError("a constant can be cast only to `.s64` or `.u64`", symbol)


def fold_chain(terms: Sequence[Constant], symbols: Sequence[Lexeme]) -> Constant:
    """The value of `terms[0] symbols[0] terms[1] ...`, by precedence and then from the left."""
    values = [terms[0]]
    waiting: list[Lexeme] = []

    def fold_down_to(level: int) -> None:
        while waiting and _PRECEDENCE[waiting[-1].text] >= level:
            right = values.pop()
            values[-1] = _fold_binary(waiting.pop(), values[-1], right)

    for symbol, term in zip(symbols, terms[1:], strict=True):
        fold_down_to(_PRECEDENCE[symbol.text])
        waiting.append(symbol)
        values.append(term)
    fold_down_to(0)
    return values[0]


def _fold_binary(symbol: Lexeme, left: Constant, right: Constant) -> Constant:
    if symbol.text in ("/", "%") and _as_number(right) == 0:
        raise MalformedError("this constant divides by zero", symbol)
    if isinstance(left, int) and isinstance(right, int):
        return _fold_integers(symbol.text, left, right)
    if isinstance(left, int) or isinstance(right, int):
        raise MalformedError(f"`{symbol.text}` cannot mix an integer and a float", symbol)
    a, b = _as_number(left), _as_number(right)
    if symbol.text in _COMPARISONS:
        return int(_COMPARISONS[symbol.text](a, b))
    if symbol.text in _ARITHMETIC:
        return float(_ARITHMETIC[symbol.text](a, b))
    if symbol.text == "/":
        return a / b
    raise MalformedError(f"`{symbol.text}` needs integers, not floats", symbol)


def _fold_integers(symbol: str, left: int, right: int) -> int:
    if symbol in ("<<", ">>"):
        return _wrap(left << right % 64 if symbol == "<<" else left >> right % 64, isinstance(left, Unsigned))
    if symbol in ("&&", "||"):
        return int(bool(left and right if symbol == "&&" else left or right))
    # Unlike C, PTX takes a remainder's operands as unsigned.
    unsigned = symbol == "%" or isinstance(left, Unsigned) or isinstance(right, Unsigned)
    a, b = _wrap(left, unsigned), _wrap(right, unsigned)
    if symbol in _COMPARISONS:
        return int(_COMPARISONS[symbol](a, b))
    if symbol == "/":
        return _wrap(abs(a) // abs(b) * (1 if (a < 0) == (b < 0) else -1), unsigned)
    if symbol == "%":
        return _wrap(a % b, unsigned)
    return _wrap((_ARITHMETIC.get(symbol) or _BITWISE[symbol])(a, b), unsigned)


def _wrap(value: int, unsigned: bool) -> int:
    return Unsigned(value % 2**64) if unsigned else (value + 2**63) % 2**64 - 2**63


def _as_number(value: Constant) -> float:
    if isinstance(value, FloatBits):
        return float(struct.unpack(">f" if value.width == 32 else ">d", value.bits.to_bytes(value.width // 8))[0])
    return value
