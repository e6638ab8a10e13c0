"""The typing rules: a literal takes the type of its context and must fit it, and only lossless widening is implicit."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import reduce

from reducegen.errors import CompileError, Span
from reducegen.frontend.context import Context
from reducegen.frontend.items import (
    Item,
    Literal,
    Located,
    Pending,
    Registers,
    RegistersType,
    Type,
    Untyped,
    describe,
)
from reducegen.grammar import tree
from reducegen.ir.ops import Const, Operand
from reducegen.ir.types import BOOL, F32, I32, I64, U64, Scalar


class NotConstant(CompileError):
    """A constant is needed. A loop around the place may supply it by unrolling."""

    def __init__(self, what: str, span: Span, culprits: Sequence[Operand]) -> None:
        hint = "use a literal, a `const`, or the variable of a `for` loop over constants"
        super().__init__(f"{what} must be known at compile time", span, hint=hint)
        self.culprits = list(culprits)


def default_type(untyped: Untyped) -> Scalar:
    if isinstance(untyped, Pending):
        return untyped.default
    if isinstance(untyped.number, float):
        return F32
    return next((type for type in (I32, I64) if type.lowest <= untyped.number <= type.highest), U64)


def type_of(value: Located) -> Type:
    """The type of a value, where nothing around it says what its literals are."""
    match item := value.item:
        case tuple():
            return tuple(type_of(Located(part, value.span)) for part in item)
        case Registers():
            first = item.elements[0]
            parts = [Located(part, value.span) for part in ([first] if isinstance(first, Operand) else item.elements)]
            return RegistersType(common_scalar(parts, value.span), item.shape)
        case Literal() | Pending():
            return default_type(item)
    if isinstance(item, Operand):
        return item.type
    raise CompileError(f"expected a value, found {describe(item)}", value.span)


def settle(cx: Context, value: Located) -> Item:
    return coerce(cx, value, type_of(value))


def coerce(cx: Context, value: Located, type: Type) -> Item:
    item = value.item
    if isinstance(type, Scalar):
        return coerce_scalar(cx, value, type)
    if isinstance(type, tuple) and isinstance(item, tuple) and len(item) == len(type):
        return tuple(coerce(cx, Located(part, value.span), wanted) for part, wanted in zip(item, type, strict=True))
    if isinstance(type, RegistersType) and isinstance(item, Registers) and item.shape == type.shape:
        if isinstance(first := item.elements[0], Operand) and first.type is type.element:
            return item
        elements = (coerce_scalar(cx, Located(part, value.span), type.element) for part in item.elements)
        return Registers(tuple(elements), type.shape)
    if isinstance(type, RegistersType) and isinstance(item, Operand | Untyped):
        return Registers((coerce_scalar(cx, value, type.element),) * type.length, type.shape)
    raise CompileError(f"expected {type}, found {describe(item)}", value.span)


def coerce_scalar(cx: Context, value: Located, type: Scalar) -> Operand:
    item = value.item
    if isinstance(item, Operand) and item.type is type:
        return item
    if isinstance(item, Literal) and type is not BOOL:
        return _fit(item, type, value.span)
    if isinstance(item, Pending) and type is not BOOL:
        return item.build(type)
    if isinstance(item, Operand) and is_lossless(item, type):
        return cx.builder.convert(item, type)
    hint = None
    if isinstance(item, Operand | Untyped):
        hint = "compare it, as in `x != 0`" if type is BOOL else f"convert it with `{type}(...)`"
    raise CompileError(f"expected {type}, found {describe(item)}", value.span, hint=hint)


def is_lossless(operand: Operand, type: Scalar) -> bool:
    if isinstance(operand, Const) and operand.type.is_integer and type is not BOOL:
        return Const.of(type, operand.number).number == operand.number
    return operand.type.widens_to(type)


def _fit(literal: Literal, type: Scalar, span: Span) -> Const:
    number = literal.number
    if not type.is_float and isinstance(number, float):
        raise CompileError(f"expected {type}, found the float {number}", span, hint="convert one side explicitly")
    if type.is_float and literal.truncated:
        hint = "write a float, as in `1.0 / 2`"
        raise CompileError("an integer division dropped its remainder, but a float is wanted here", span, hint=hint)
    result = Const.of(type, number)
    if type.is_float:
        fits = math.isinf(result.number) == math.isinf(number) and (result.number == 0) == (number == 0)
    else:
        fits = result.number == number
    if not fits:
        limits = "" if type.is_float else f", which holds {type.lowest} to {type.highest}"
        raise CompileError(f"{number} does not fit in {type}{limits}", span)
    return result


def scalar(cx: Context, value: Located) -> Operand:
    return coerce_scalar(cx, value, common_scalar([value], value.span))


def integer(cx: Context, value: Located, what: str) -> Operand:
    operand = scalar(cx, value)
    if not operand.type.is_integer:
        raise CompileError(f"{what} must be an integer, not {operand.type}", value.span)
    return operand


def constant_integer(cx: Context, value: Located, what: str) -> int:
    operand = integer(cx, value, what)
    if not isinstance(operand, Const):
        raise NotConstant(what, value.span, [operand])
    return int(operand.number)


def common_scalar(values: Sequence[Located], span: Span) -> Scalar:
    """The one type among the values that holds them all."""
    for value in values:
        if not isinstance(value.item, Operand | Untyped):
            raise CompileError(f"expected a scalar, found {describe(value.item)}", value.span)
    typed = [value.item for value in values if isinstance(value.item, Operand)]
    if not typed:
        defaults = [default_type(value.item) for value in values if isinstance(value.item, Untyped)]
        return max(defaults, key=lambda type: (type.is_float, type.precision))
    if typed[0].type is typed[-1].type and len(typed) <= 2:
        return typed[0].type
    # A constant adapts to a variable only where plain widening has no answer.
    for holds in (lambda operand, type: operand.type.widens_to(type), is_lossless):
        for candidate in sorted(typed, key=lambda operand: isinstance(operand, Const)):
            if all(holds(operand, candidate.type) for operand in typed):
                return candidate.type
    names = list(dict.fromkeys(operand.type.name for operand in typed))
    widest = max((operand.type for operand in typed), key=lambda type: (type.is_float, type.precision))
    hint = f"only lossless widening is implicit; convert with `{widest}(...)`"
    raise CompileError(f"cannot mix {' and '.join(names)}", span, hint=hint)


def common_type(values: Sequence[Located], span: Span) -> Type:
    items = [value.item for value in values]
    tuples = [item for item in items if isinstance(item, tuple)]
    if len(tuples) == len(items) and len(set(map(len, tuples))) == 1:
        return tuple(common_type([Located(part, span) for part in parts], span) for parts in zip(*tuples, strict=True))
    return type_of(values[0]) if isinstance(items[0], Registers | tuple) else common_scalar(values, span)


def lift(
    cx: Context, values: Sequence[Located], span: Span, apply: Callable[..., Operand], default: Scalar | None = None
) -> Operand | Pending:
    """Applies a function to scalars brought to one type. If none has a type, the result waits for one too."""

    def build(type: Scalar) -> Operand:
        operands = [coerce_scalar(cx, value, type) for value in values]
        cx.builder.span = span
        return apply(*operands)

    type = common_scalar(values, span)
    if all(isinstance(value.item, Untyped) for value in values):
        return Pending(build, default or type)
    return build(type)


def lift_pairwise(cx: Context, values: Sequence[Located], span: Span, apply: Callable[..., Operand]) -> Item:
    return lift(cx, values, span, lambda *operands: reduce(apply, operands))


def condition(cx: Context, node: tree.Expression) -> Operand:
    cx.budget.steps += len(cx.builder.variables) // 32  # a branch copies and merges them all
    value = cx.value(node)
    if isinstance(value.item, Registers):
        hint = "on register arrays, use `where(mask, a, b)`, `&` and `|`; `thread.reduce_or(mask)` gives one bool"
        raise CompileError(f"expected bool, found {describe(value.item)}", value.span, hint=hint)
    return coerce_scalar(cx, value, BOOL)
