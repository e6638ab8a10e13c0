"""Translates expressions."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import partial

from reducegen.errors import CompileError
from reducegen.frontend import operators
from reducegen.frontend.coercion import (
    coerce_scalar,
    coerce_with_twin,
    common_scalar,
    common_type,
    condition,
    lift,
)
from reducegen.frontend.context import Context
from reducegen.frontend.dispatch import translate_call
from reducegen.frontend.indexing import index
from reducegen.frontend.items import (
    Defaulted,
    Item,
    Literal,
    Located,
    Untyped,
    assemble_like,
    describe,
    elements_of,
    flatten,
)
from reducegen.frontend.names import lookup, member
from reducegen.frontend.registers import checked_shape, shape_of, spread, stack
from reducegen.grammar import tree
from reducegen.ir.builder import Arm
from reducegen.ir.ops import FALSE, TRUE, Const, Operand
from reducegen.ir.types import BOOL, F32, F64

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
            raise CompileError("only `print` and `assert` take quoted text", node.span)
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
    narrow, wide = (common_scalar(values, node.span, default) for default in (F32, F64))

    def element(value: Located) -> Item:
        if narrow is not wide and isinstance(literal := value.item, Literal):
            return Defaulted(coerce_scalar(cx, value, F32), coerce_scalar(cx, value, F64), literal)
        if narrow is not wide and isinstance(value.item, Defaulted):
            return value.item
        return coerce_with_twin(cx, value, lambda default: narrow if default is F32 else wide)

    return stack(list(map(element, values)), shape, node.span)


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
    items = []
    for arm, value in zip(arms, values, strict=True):
        with b.inside(arm):
            items.append(coerce_with_twin(cx, value, partial(common_type, values, node.span)))
    return assemble_like(items[0], _joined(cx, test, arms, list(zip(*map(elements_of, items), strict=True))))


def _joined(cx: Context, test: Operand, arms: tuple[Arm, Arm], pairs: Sequence[tuple[Item, ...]]) -> Iterator[Item]:
    """For each pair of the arms' results, the one of the arm taken, with a twin if both have one."""
    narrow = [flatten(tuple(x.narrow if isinstance(x, Defaulted) else x for x in pair)) for pair in pairs]
    wide = [[x.wide for x in pair if isinstance(x, Defaulted) and x.wide] for pair in pairs]
    results = cx.builder.join(test, *arms, [(pair[0], pair[1]) for pair in narrow + wide if len(pair) == 2])
    twins = iter(results[len(pairs) :])
    joined: list[Item] = [
        Defaulted(result, next(twins) if len(both) == 2 else None)
        if all(isinstance(x, Defaulted) for x in pair)
        else result
        for pair, both, result in zip(pairs, wide, results, strict=False)
    ]
    return iter(joined)
