"""The type that an annotation spells."""

from __future__ import annotations

from reducegen.frontend.calls import type_argument
from reducegen.frontend.coercion import constant_integer
from reducegen.frontend.context import Context
from reducegen.frontend.items import RegistersType, Type, count_parts
from reducegen.frontend.registers import checked_shape
from reducegen.grammar import tree


def declared_type(cx: Context, node: tree.Expression) -> Type:
    if isinstance(node, tree.Tuple):
        parts = tuple(declared_type(cx, item) for item in node.items)
        cx.budget.steps += count_parts(parts, node.span) // 4
        return parts
    if isinstance(node, tree.Index):
        sizes = [constant_integer(cx, cx.value(n), "the length of a register array") for n in node.indices]
        return RegistersType(type_argument(cx.value(node.base)), checked_shape(sizes, node.span))
    return type_argument(cx.value(node))
