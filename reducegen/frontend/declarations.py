"""`let`, `var`, `const` and `shared`."""

from __future__ import annotations

import math
from functools import partial

from reducegen import limits
from reducegen.errors import CompileError, LimitError
from reducegen.frontend.annotations import declared_type
from reducegen.frontend.calls import type_argument
from reducegen.frontend.coercion import NotConstant, coerce, coerce_with_twin, constant_integer, type_of
from reducegen.frontend.context import Context
from reducegen.frontend.items import (
    Defaulted,
    Item,
    Located,
    Mutable,
    Pending,
    assemble,
    describe,
    elements_of,
    flatten,
    scalars_in,
)
from reducegen.grammar import tree
from reducegen.ir.ops import Array, Const, Value
from reducegen.ir.types import F64, I64


def declare(cx: Context, node: tree.Declare) -> None:
    if node.keyword == "shared":
        value = Located(_shared_array(cx, node), node.span)
    elif node.value is None:
        if node.type is None:
            raise CompileError("a `var` needs a type or a value", node.span)
        type = declared_type(cx, node.type)
        value = Located(assemble(type, (Const(scalar, 0) for scalar in scalars_in(type))), node.span)
    else:
        value = cx.value(node.value)
        if node.type:
            value = Located(coerce(cx, value, declared_type(cx, node.type)), value.span)
    _bind(cx, node.pattern, value, node.keyword)


def _bind(cx: Context, pattern: tree.Expression, value: Located, keyword: str) -> None:
    if isinstance(pattern, tree.Tuple):
        for inner, part in zip(pattern.items, tuple_parts(value, len(pattern.items)), strict=True):
            _bind(cx, inner, part, keyword)
        return
    assert isinstance(pattern, tree.Name)
    item = value.item if keyword == "var" else _without_pending(cx, value)
    if item == ():
        raise CompileError("this call gives no value", value.span)
    parts = [part.narrow if isinstance(part, Defaulted) else part for part in elements_of(item)]
    if keyword == "const" and (varying := [part for part in parts if isinstance(part, Value)]):
        raise NotConstant(f"`{pattern.text}`", value.span, varying)
    if keyword == "var":
        cx.scope.names[pattern.text] = _variable(cx, value)
    elif pattern.text != "_":
        cx.scope.names[pattern.text] = item


def _variable(cx: Context, value: Located) -> Mutable:
    """A `var` has no twin, so it is noted where its first value lost digits."""
    b, variables = cx.builder, []
    for part in elements_of(coerce_with_twin(cx, value, partial(type_of, value))):
        (first,) = flatten(part.narrow if isinstance(part, Defaulted) else part)
        variables.append(b.variable(held := b.opaque(first)))
        if isinstance(part, Defaulted) and not (isinstance(first, Const) and part.wide == b.convert(first, F64)):
            cx.rounded.add(held)
    return Mutable(type_of(value), tuple(variables))


def _without_pending(cx: Context, value: Located) -> Item:
    """A name keeps a plain literal untyped, but anything else is worked out once, here."""
    if isinstance(value.item, tuple):
        return tuple(_without_pending(cx, Located(part, value.span)) for part in value.item)
    is_pending = any(isinstance(leaf, Pending) for leaf in elements_of(value.item))
    return coerce_with_twin(cx, value, partial(type_of, value)) if is_pending else value.item


def _shared_array(cx: Context, node: tree.Declare) -> Array:
    assert isinstance(node.pattern, tree.Name)
    if not isinstance(node.type, tree.Index):
        raise CompileError("`shared` declares an array", node.span, hint="as in `shared tile: f32[32, 33];`")
    shape = [constant_integer(cx, cx.value(size), "a shared array's size") for size in node.type.indices]
    if min(shape) < 1:
        raise CompileError("a shared array's sizes must be positive", node.type.span)
    element = type_argument(cx.value(node.type.base))
    if len(shape) > limits.AXES:
        raise LimitError(f"an array has at most {limits.AXES} axes", node.type.span)
    if (size := math.prod(shape) * element.bytes) > cx.target.shared_bytes:
        room = f"{cx.target.name} has {cx.target.shared_bytes}"
        raise CompileError(f"`{node.pattern.text}` needs {size} bytes of shared memory, but {room}", node.span)
    cx.shared.append(Array(node.pattern.text, element, tuple(Const(I64, n) for n in shape), "shared", node.span))
    return cx.shared[-1]


def roots(target: tree.Expression) -> list[str]:
    """The names that a declaration or an assignment sets."""
    if isinstance(target, tree.Tuple):
        return [name for item in target.items for name in roots(item)]
    if isinstance(target, tree.Index | tree.Member):
        return roots(target.base)
    return [target.text] if isinstance(target, tree.Name) else []


def tuple_parts(value: Located, count: int) -> list[Located]:
    if not isinstance(value.item, tuple) or len(value.item) != count:
        raise CompileError(f"expected a tuple of {count}, found {describe(value.item)}", value.span)
    return [Located(part, value.span) for part in value.item]
