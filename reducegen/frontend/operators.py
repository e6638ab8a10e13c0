"""The unary and binary operators, apart from `&&` and `||`, which are control flow."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial

from reducegen import limits
from reducegen.errors import CompileError, Span
from reducegen.frontend import surprises
from reducegen.frontend.coercion import coerce_scalar, common_scalar, has_default_float, integer, lift
from reducegen.frontend.context import Context
from reducegen.frontend.items import Item, Literal, Located, Untyped
from reducegen.frontend.registers import each
from reducegen.frontend.twins import checked_against_twin
from reducegen.ir.builder import Builder
from reducegen.ir.fold import exact
from reducegen.ir.ops import COMPARISONS, Const, Opcode, Operand
from reducegen.ir.types import BOOL, F32, I32, I64, U32, Scalar, unsigned

_NUMBERS = ("signed", "unsigned", "float")
_INTEGERS = ("signed", "unsigned")
_BITS = (*_INTEGERS, "bool")
_ANY = (*_NUMBERS, "bool")
_BINARY = {
    "+": (Opcode.ADD, _NUMBERS),
    "-": (Opcode.SUB, _NUMBERS),
    "*": (Opcode.MUL, _NUMBERS),
    "/": (Opcode.DIV, _NUMBERS),
    "%": (Opcode.REM, _INTEGERS),
    "&": (Opcode.AND, _BITS),
    "|": (Opcode.OR, _BITS),
    "^": (Opcode.XOR, _BITS),
    "<<": (Opcode.SHL, _INTEGERS),
    ">>": (Opcode.SHR, _INTEGERS),
    "==": (Opcode.EQ, _ANY),
    "!=": (Opcode.NE, _ANY),
    "<": (Opcode.LT, _NUMBERS),
    "<=": (Opcode.LE, _NUMBERS),
    ">": (Opcode.LT, _NUMBERS),
    ">=": (Opcode.LE, _NUMBERS),
}


def require_kind(type: Scalar, kinds: tuple[str, ...], what: str, span: Span) -> None:
    if type.kind not in kinds:
        hint = "convert it first, as in `i32(flag)`" if type is BOOL else None
        raise CompileError(f"`{what}` does not take {type}", span, hint=hint)


def operate(cx: Context, symbol: str, values: Sequence[Located], span: Span) -> Item:
    cx.builder.span = span
    if len(values) == 1:
        return each(values, span, lambda value: _unary(cx, symbol, value, span))
    return each(values, span, lambda left, right: _binary(cx, symbol, left, right, span))


def _unary(cx: Context, symbol: str, value: Located, span: Span) -> Item:
    if symbol == "!":
        return cx.builder.not_(coerce_scalar(cx, value, BOOL))
    if symbol != "~" and isinstance(value.item, Literal):
        return Literal(-value.item.number, value.item.truncated) if symbol == "-" else value.item

    def apply(operand: Operand) -> Operand:
        require_kind(operand.type, _INTEGERS if symbol == "~" else _NUMBERS, symbol, span)
        return (
            cx.builder.not_(operand)
            if symbol == "~"
            else cx.builder.compute(Opcode.NEG, operand)
            if symbol == "-"
            else operand
        )

    return lift(cx, [value], span, apply, symbol)


def _binary(cx: Context, symbol: str, left: Located, right: Located, span: Span) -> Item:
    opcode, kinds = _BINARY[symbol]
    if symbol in (">", ">="):
        left, right = right, left
    if isinstance(left.item, Scalar) and isinstance(right.item, Scalar) and symbol in ("==", "!="):
        return Const.of(BOOL, (left.item is right.item) == (symbol == "=="))
    if isinstance(left.item, Literal) and isinstance(right.item, Literal):
        return _on_literals(symbol, left.item, right.item, span)

    def apply(first: Operand, second: Operand) -> Operand:
        require_kind(first.type, kinds, symbol, span)
        if opcode in (Opcode.DIV, Opcode.REM) and second.type.is_integer and second == Const(second.type, 0):
            raise CompileError("division by zero", span)
        return cx.builder.compute(opcode, first, second)

    def shift(count: Operand, value: Operand) -> Operand:
        operands = value, _shift_count(cx.builder, count, value.type)
        result = apply(*operands)
        if isinstance(left.item, Untyped) and isinstance(right.item, Untyped):
            surprises.check(cx, symbol, value.type, operands, result, span)
        return result

    def compare(default: Scalar) -> Operand:
        types = {side.item.type for side in (left, right) if isinstance(side.item, Operand)}
        type = I64 if types == {I32, U32} else common_scalar([left, right], span, default)
        return apply(coerce_scalar(cx, left, type), coerce_scalar(cx, right, type))

    if opcode in (Opcode.SHL, Opcode.SHR):
        return lift(cx, [left], span, partial(shift, integer(cx, right, "a shift count")))
    if opcode in COMPARISONS:
        return checked_against_twin(cx, compare, span) if has_default_float([left, right]) else compare(F32)
    return lift(cx, [left, right], span, apply, symbol)


def _shift_count(b: Builder, count: Operand, type: Scalar) -> Operand:
    """The count in the shifted type, such that a long or negative shift stays too long."""
    if count.type.bits > type.bits:
        count = b.compute(Opcode.MIN, b.bitcast(count, unsigned(count.type.bits)), type.bits)
    return b.convert(count, type)


def _on_literals(symbol: str, left: Literal, right: Literal, span: Span) -> Item:
    opcode, kinds = _BINARY[symbol]
    x, y = left.number, right.number
    truncated = left.truncated or right.truncated
    if isinstance(x, float) or isinstance(y, float):
        if "float" not in kinds:
            raise CompileError(f"`{symbol}` does not take floats", span)
        x, y = float(x), float(y)
    if opcode in (Opcode.SHL, Opcode.SHR):
        if y < 0:
            raise CompileError("a shift count must not be negative", span)
        count = min(int(y), limits.LITERAL_BITS + 1)
        x = int(x) << count if opcode is Opcode.SHL else int(x) >> count
    elif (result := exact(opcode, [x, y])) is None:
        raise CompileError("division by zero", span)
    elif opcode in COMPARISONS:
        return Const.of(BOOL, result)
    else:
        truncated |= opcode is Opcode.DIV and isinstance(x, int) and x % y != 0
        x = result
    if isinstance(x, int) and x.bit_length() > limits.LITERAL_BITS:
        raise CompileError("this number is too large for any integer type", span)
    return Literal(x, truncated)
