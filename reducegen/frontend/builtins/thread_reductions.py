"""Calls on `thread`: reductions along the axes of a register array, by the same tree as the collectives."""

from __future__ import annotations

from functools import partial

from reducegen.errors import CompileError
from reducegen.frontend.builtins.combiners import Combination, by_combiner, by_index, by_operator
from reducegen.frontend.calls import Call, Handler
from reducegen.frontend.coercion import NotConstant, coerce_scalar, constant_integer
from reducegen.frontend.items import Item, Located, assemble, describe, leaves, scalars_in
from reducegen.frontend.registers import common_shape, lines, spread, stack
from reducegen.ir.monoids import ARG_OPERATORS, OPERATORS
from reducegen.ir.ops import Const
from reducegen.ir.rewrite import combine_all
from reducegen.ir.types import BOOL


def _arguments(call: Call, *names: str) -> list[Located]:
    return call.without("axis", "keepdims").arguments(*names)


def _axes(call: Call, rank: int) -> range:
    if (given := call.keywords.get("axis")) is None:
        return range(rank - 1, rank)
    numbers = [constant_integer(call.cx, Located(part, given.span), "`axis`") for part in leaves(given.item)]
    for number in numbers:
        if not -rank <= number < rank:
            raise CompileError(f"axis {number} is out of bounds for a {rank}-D register array", given.span)
    axes = sorted(number % rank for number in numbers)
    if not axes or axes != list(range(axes[0], axes[-1] + 1)):
        hint = "reduce separate groups of axes one after another, the last first"
        raise CompileError("`axis` must name neighbouring axes, each once", given.span, hint=hint)
    return range(axes[0], axes[-1] + 1)


def _keeps_axes(call: Call) -> bool:
    if (given := call.keywords.get("keepdims")) is None:
        return False
    flag = coerce_scalar(call.cx, given, BOOL)
    if not isinstance(flag, Const):
        raise NotConstant("`keepdims`", given.span, [flag])
    return bool(flag.bits)


def _reduce(call: Call, combination: Combination) -> Item:
    b, monoid, parts = call.builder, combination.monoid, combination.parts
    shape = common_shape(parts, call.span)
    if not shape:
        raise CompileError(f"`{call.name}` takes a register array, not {describe(parts[0].item)}", parts[0].span)
    axes, elements = _axes(call, len(shape)), []
    for items in zip(*(spread(part, shape) for part in parts), strict=True):
        operands = combination.operands(
            call.cx, [Located(item, part.span) for item, part in zip(items, parts, strict=True)]
        )
        elements.append(list(map(b.convert, operands, monoid.types)))
    totals = [
        assemble(combination.type, map(b.convert, combine_all(b, monoid, line), scalars_in(combination.type)))
        for line in lines(elements, shape, axes)
    ]
    return stack(totals, shape[: axes.start] + (1,) * (len(axes) * _keeps_axes(call)) + shape[axes.stop :], call.span)


def _builtin(operator: str, call: Call) -> Item:
    return by_operator(operator, call, _arguments(call, "value"), partial(_reduce, call))


def _arg(operator: str, call: Call) -> Item:
    return by_index(operator, call, _arguments(call, "value", "index"), partial(_reduce, call))


def _user(call: Call) -> Item:
    return by_combiner(call, _arguments(call, "value", "combine", "identity"), partial(_reduce, call))


THREAD_REDUCTIONS: dict[str, Handler] = {
    "thread.reduce": _user,
    **{f"thread.reduce_{name}": partial(_builtin, name) for name in OPERATORS},
    **{f"thread.reduce_{name}": partial(_arg, name) for name in ARG_OPERATORS},
}
