"""Translates expressions."""

from __future__ import annotations

from reducegen.errors import CompileError
from reducegen.frontend import operators
from reducegen.frontend.coercion import coerce, coerce_scalar, common_scalar, common_type, condition, lift
from reducegen.frontend.context import Context
from reducegen.frontend.dispatch import translate_call
from reducegen.frontend.indexing import index
from reducegen.frontend.items import Item, Literal, Located, Registers, Untyped, assemble, describe, flatten
from reducegen.frontend.names import lookup, member
from reducegen.frontend.registers import checked_shape, shape_of, spread
from reducegen.grammar import tree
from reducegen.ir.ops import FALSE, TRUE, Const
from reducegen.ir.types import BOOL

_NO_SLICES = "from memory, read `x.load<8>(start)`, or `x[start + arange<8>()]`"


def evaluate(cx: Context, node: tree.Expression) -> Item:
    b = cx.builder
    match node:
        case tree.Number():
            return Const.of(BOOL, node.value) if isinstance(node.value, bool) else Literal(node.value)
        case tree.Name():
            return cx.read(lookup(cx, node))
        case tree.Tuple():
            return tuple(cx.value(item).item for item in node.items)
        case tree.Listing():
            return _listing(cx, node)
        case tree.Slice():
            raise CompileError("only a register array can be sliced", node.span, hint=_NO_SLICES)
        case tree.Operation(operator="&&" | "||", operands=(left, right)):
            arms = (lambda: [condition(cx, right)], lambda: [FALSE if node.operator == "&&" else TRUE])
            first, second = arms if node.operator == "&&" else reversed(arms)
            return b.branch(condition(cx, left), first, second)[0]
        case tree.Operation():
            return operators.operate(cx, node.operator, [cx.value(part) for part in node.operands], node.span)
        case tree.Conditional():
            return _conditional(cx, node)
        case tree.Member():
            return member(cx, node)
        case tree.Index():
            return index(cx, node)
        case tree.Text():
            raise CompileError("only `print` takes quoted text", node.span)
    return translate_call(cx, node)


def _listing(cx: Context, node: tree.Listing) -> Item:
    checked_shape([len(node.items)], node.span)
    rows = [cx.value(item) for item in node.items]
    inner = shape_of(rows[0].item)
    for row in rows:
        if shape_of(row.item) != inner:
            raise CompileError(f"expected {describe(rows[0].item)}, found {describe(row.item)}", row.span)
    shape = checked_shape((len(rows), *inner), node.span)
    values = [Located(item, row.span) for row in rows for item in spread(row, inner)]
    type = common_scalar(values, node.span)
    return Registers(tuple(coerce_scalar(cx, value, type) for value in values), shape)


def _conditional(cx: Context, node: tree.Conditional) -> Item:
    b, test = cx.builder, condition(cx, node.condition)
    if isinstance(test, Const):
        return cx.value(node.then if test.bits else node.otherwise).item
    arms, values = (b.arm(), b.arm()), []
    for arm, expression in zip(arms, (node.then, node.otherwise), strict=True):
        with b.inside(arm):
            values.append(cx.value(expression))
    if all(isinstance(value.item, Untyped) for value in values) and not (arms[0].ops or arms[1].ops):
        return lift(cx, values, node.span, lambda chosen, other: b.select(test, chosen, other))
    type, yields = common_type(values, node.span), []
    for arm, value in zip(arms, values, strict=True):
        with b.inside(arm):
            yields.append(flatten(coerce(cx, value, type)))
    return assemble(type, iter(b.join(test, *arms, list(zip(*yields, strict=True)))))
