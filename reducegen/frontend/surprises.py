"""Warns where integer literals take a type from their context, and that type changes what an operation means."""

from __future__ import annotations

from collections.abc import Sequence

from reducegen.errors import Span
from reducegen.frontend.context import Context
from reducegen.ir.fold import exact
from reducegen.ir.ops import Const, Opcode, Operand
from reducegen.ir.types import Scalar, signed

BIT_COUNTS = ("leading_zeros", "trailing_zeros", "popcount")

_ARITHMETIC = {"+": Opcode.ADD, "-": Opcode.SUB, "*": Opcode.MUL}


def check(cx: Context, name: str, own: Scalar, operands: Sequence[Operand], result: Operand, span: Span) -> None:
    """`name` is the operator or the function, and `own` the type that its literals have with no context."""
    type = result.type
    numbers = [operand.number for operand in operands if isinstance(operand, Const)]
    is_constant = len(numbers) == len(operands)
    if type.is_float:
        if name == "/" and not (isinstance(result, Const) and float(result.number).is_integer()):
            message = f"these integers are divided as {type}, the type that is wanted here, and keep the fraction"
            cx.warn(message, span, f"write a float, as in `2.0`, or round towards zero with `{own}(a / b)`")
    elif name in BIT_COUNTS:
        is_same = is_constant and name != "leading_zeros" and numbers[0] >= (name == "trailing_zeros")
        if type.bits != own.bits and not is_same:
            message = f"this counts among the {type.bits} bits of {type}, the type that is wanted here, not of {own}"
            cx.warn(message, span, f"give the argument a type, as in `{name}({own}(...))`")
    elif is_constant and isinstance(result, Const) and _wraps(name, list(map(int, numbers)), result):
        hint = "give a literal the type that you mean, as in `i64(1)`"
        cx.warn(f"these literals are worked out in {type}, where the result wraps to {result.number}", span, hint)


def _wraps(name: str, numbers: Sequence[int], result: Const) -> bool:
    if name == "<<":
        as_signed = signed(result.type.bits)  # `~0 << 4` is a mask, whatever its type
        shifted = [
            int(Const.of(type, numbers[0]).number) << min(abs(numbers[1]), 65) for type in (result.type, as_signed)
        ]
        return result.number != shifted[0] and Const.of(as_signed, result.number).number != shifted[1]
    return name in _ARITHMETIC and exact(_ARITHMETIC[name], [0, *numbers][-2:]) != result.number
