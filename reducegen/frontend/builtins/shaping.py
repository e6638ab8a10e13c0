"""The built-ins that make register arrays, and that change their shapes."""

from __future__ import annotations

import math

from reducegen.errors import CompileError
from reducegen.frontend.calls import Call, Handler
from reducegen.frontend.coercion import coerce_scalar, constant_integer, lift
from reducegen.frontend.items import Element, Item, Located, Registers, describe
from reducegen.frontend.registers import checked_shape, each, spread, stack, transposed
from reducegen.ir.ops import Const
from reducegen.ir.types import BOOL, I32


def _sizes(call: Call) -> list[int]:
    if not call.generics:
        raise CompileError(f"`{call.name}` needs a shape", call.span, hint=f"as in `{call.name}<8>(...)`")
    return [constant_integer(call.cx, size, "the size of a register array") for size in call.generics]


def _array(call: Call, parameter: str = "value", *, scalars: bool = False) -> Registers:
    (value,) = call.arguments(parameter)
    if scalars and isinstance(value.item, Element):
        return Registers((value.item,), (1,))
    if not isinstance(value.item, Registers):
        raise CompileError(f"`{call.name}` takes a register array, not {describe(value.item)}", value.span)
    return value.item


def _arange(call: Call) -> Item:
    call.arguments()
    shape = checked_shape(_sizes(call), call.span)
    if len(shape) > 1:
        raise CompileError("`arange` takes one length", call.span, hint="as in `reshape<2, 4>(arange<8>())`")
    return Registers(tuple(Const(I32, number) for number in range(shape[0])), shape)


def _reshape(call: Call) -> Item:
    array, sizes = _array(call, scalars=True), _sizes(call)
    shape, count = list(sizes), len(array.elements)
    if shape.count(-1) == 1 and 0 not in shape:
        shape[shape.index(-1)] = count // -math.prod(sizes)
    if math.prod(shape) != count:
        raise CompileError(f"cannot reshape {describe(array)} to {sizes}: it has {count} elements", call.span)
    return Registers(array.elements, checked_shape(shape, call.span))


def _broadcast(call: Call) -> Item:
    shape = checked_shape(_sizes(call), call.span)
    return stack(spread(Located(_array(call, scalars=True), call.span), shape), shape, call.span)


def _where(call: Call) -> Item:
    b, span = call.builder, call.span
    mask, *choices = call.arguments("mask", "a", "b")

    def select(flag: Located, *pair: Located) -> Item:
        condition = coerce_scalar(call.cx, flag, BOOL)
        return lift(call.cx, pair, span, lambda chosen, other: b.select(condition, chosen, other))

    def by_parts(chosen: Located, other: Located) -> Item:
        if isinstance(chosen.item, tuple) and isinstance(other.item, tuple) and len(chosen.item) == len(other.item):
            pairs = zip(chosen.item, other.item, strict=True)
            return tuple(by_parts(Located(x, chosen.span), Located(y, other.span)) for x, y in pairs)
        return each([mask, chosen, other], span, select)

    return by_parts(*choices)


TAKE_A_SHAPE: dict[str, Handler] = {"arange": _arange, "reshape": _reshape, "broadcast": _broadcast}
SHAPING: dict[str, Handler] = {
    **TAKE_A_SHAPE,
    "transpose": lambda call: transposed(_array(call)),
    "len": lambda call: Const(I32, _array(call, "registers").shape[0]),
    "where": _where,
}
