"""The typing rules: a literal takes the type of its context and must fit it, and only lossless widening is implicit."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Sequence

from reducegen.errors import CompileError, Span
from reducegen.frontend import surprises
from reducegen.frontend.context import Context
from reducegen.frontend.items import (
    Defaulted,
    Element,
    Item,
    Literal,
    Located,
    Pending,
    Registers,
    RegistersType,
    Type,
    Untyped,
    describe,
    elements_of,
)
from reducegen.frontend.twins import widened, with_twin
from reducegen.grammar import tree
from reducegen.ir.ops import Const, Operand
from reducegen.ir.types import BOOL, F32, F64, I32, I64, U64, Number, Scalar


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
        return F32 if _fits(untyped.number, Const.of(F32, untyped.number)) else F64
    return next((type for type in (I32, I64) if type.lowest <= untyped.number <= type.highest), U64)


def type_of(value: Located, default: Scalar = F32) -> Type:
    """The type of a value, where nothing around it says what its literals are. Their floats get the default."""
    match item := value.item:
        case tuple():
            return tuple(type_of(Located(part, value.span), default) for part in item)
        case Registers():
            first = item.elements[0]
            parts = [Located(part, value.span) for part in ([first] if isinstance(first, Operand) else item.elements)]
            return RegistersType(common_scalar(parts, value.span, default), item.shape)
        case Literal() | Pending() | Defaulted():
            return common_scalar([value], value.span, default)
    if isinstance(item, Operand):
        return item.type
    raise CompileError(f"expected a value, found {describe(item)}", value.span)


def settle(cx: Context, value: Located) -> Item:
    return coerce(cx, value, type_of(value))


def has_default_float(values: Iterable[Located]) -> bool:
    """Whether any part of the values is f32 only for want of a context."""
    return any(
        isinstance(part, Defaulted) or (isinstance(part, Untyped) and default_type(part) is F32)
        for value in values
        for part in elements_of(value.item)
    )


def in_each_default(cx: Context, values: Iterable[Located], run: Callable[[Scalar], Item]) -> Item:
    """`run`, given the type for the values' floats that have no context: f32, and then f64 for a twin."""
    return with_twin(cx, run) if has_default_float(values) else run(F32)


def coerce_with_twin(cx: Context, value: Located, type: Callable[[Scalar], Type]) -> Item:
    """The value as a `type(F32)`. Its parts that are f64 in `type(F64)` get twins."""
    narrow, wide = type(F32), type(F64)
    if narrow == wide:
        return coerce(cx, value, narrow)
    return with_twin(cx, lambda default: coerce(cx, value, narrow if default is F32 else wide))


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
    if isinstance(type, RegistersType) and isinstance(item, Element):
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
    if isinstance(item, Defaulted) and type is F32:
        return item.narrow
    if type is F64 and (isinstance(item, Defaulted) or (isinstance(item, Operand) and item.type is F32)):
        return widened(cx, item, value.span)
    if isinstance(item, Defaulted) and item.literal and type.is_float:
        return _fit(item.literal, type, value.span)
    if isinstance(item, Operand) and is_lossless(item, type):
        return cx.builder.convert(item, type)
    hint = None
    if isinstance(item, Element):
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
    if not _fits(number, result):
        limits = "" if type.highest == math.inf else f", which holds {type.lowest} to {type.highest}"
        raise CompileError(f"{number} does not fit in {type}{limits}", span)
    return result


def _fits(number: Number, result: Const) -> bool:
    held = result.number
    if result.type.is_float:
        return not result.type.is_overflowed_by(number) and (held == 0) == (number == 0)
    return held == number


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


def common_scalar(values: Sequence[Located], span: Span, default: Scalar = F32) -> Scalar:
    """The one type among the values that holds them all. It is the default for floats that have no context."""
    typed = [value.item for value in values if isinstance(value.item, Operand)]
    if len(typed) == len(values):
        return _common_to(typed, span)
    for value in values:
        if not isinstance(value.item, Element):
            raise CompileError(f"expected a scalar, found {describe(value.item)}", value.span)
    defaulted = [value.item.narrow for value in values if isinstance(value.item, Defaulted)]
    if typed and (not defaulted or any(operand.type.is_float for operand in typed)):
        parts = [value.item.narrow if isinstance(value.item, Defaulted) else value.item for value in values]
        return _common_to([part for part in parts if isinstance(part, Operand)], span)
    types = [default_type(value.item) for value in values if isinstance(value.item, Untyped)]
    if defaulted:
        types.append(_common_to(defaulted + typed, span))
    type = max(types, key=lambda type: (type.is_float, type.precision))
    return default if type is F32 else type


def _common_to(typed: Sequence[Operand], span: Span) -> Scalar:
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


def common_type(values: Sequence[Located], span: Span, default: Scalar = F32) -> Type:
    items = [value.item for value in values]
    tuples = [item for item in items if isinstance(item, tuple)]
    if len(tuples) == len(items) and len(set(map(len, tuples))) == 1:
        columns = zip(*tuples, strict=True)
        return tuple(common_type([Located(part, span) for part in parts], span, default) for parts in columns)
    if isinstance(items[0], Registers) and has_default_float(values[:1]):
        elements = [Located(part, value.span) for value in values for part in elements_of(value.item)]
        return RegistersType(common_scalar(elements, span, default), items[0].shape)
    return type_of(values[0]) if isinstance(items[0], Registers | tuple) else common_scalar(values, span, default)


def lift(
    cx: Context,
    values: Sequence[Located],
    span: Span,
    apply: Callable[..., Operand],
    name: str = "",
    floats: bool = False,
) -> Item:
    """Applies a function to scalars brought to one type. If none has a type, the result waits for one too.

    `name` is the function's, and `floats` says that it takes nothing else.
    """
    own = common_scalar(values, span)
    is_untyped = all(isinstance(value.item, Untyped) for value in values)

    def build(type: Scalar) -> Operand:
        operands = [coerce_scalar(cx, value, type) for value in values]
        cx.builder.span = span
        result = apply(*operands)
        if is_untyped and own.is_integer:
            surprises.check(cx, name, own, operands, result, span)
        return result

    if is_untyped:
        return Pending(build, F32 if floats and own.is_integer else own)
    if own is F32 and common_scalar(values, span, F64) is F64:
        return with_twin(cx, build)
    return build(own)


def condition(cx: Context, node: tree.Expression) -> Operand:
    value = cx.value(node)
    if isinstance(value.item, Registers):
        hint = "on register arrays, use `where(mask, a, b)`, `&` and `|`; `thread.reduce_or(mask)` gives one bool"
        raise CompileError(f"expected bool, found {describe(value.item)}", value.span, hint=hint)
    return coerce_scalar(cx, value, BOOL)
