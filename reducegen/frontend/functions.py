"""Inlines calls of functions."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from dataclasses import replace
from functools import partial

from reducegen.errors import CompileError, LimitError, Span
from reducegen.frontend.annotations import declared_type
from reducegen.frontend.arguments import arrays_for_scalars, bind_arguments, defaulted_generics, with_scalars
from reducegen.frontend.blocks import run_body
from reducegen.frontend.call_chains import inlining
from reducegen.frontend.calls import Call
from reducegen.frontend.coercion import type_of
from reducegen.frontend.context import Context, Frame
from reducegen.frontend.finishing import finished
from reducegen.frontend.items import (
    Function,
    Item,
    Literal,
    Located,
    Mutable,
    Scope,
    flatten,
    leaves,
    scalars_in,
    with_leaves,
)
from reducegen.frontend.registers import each
from reducegen.frontend.templates import Template
from reducegen.frontend.twins import with_twin
from reducegen.grammar import tree
from reducegen.ir.ops import Const, Operand, Value
from reducegen.ir.rewrite import is_arithmetic
from reducegen.ir.types import F32, Scalar

_LIBRARY_TEMPLATES: dict[Hashable, Template | None] = {}  # at most one for each math function and target


def call_function(function: Function, call: Call) -> Item:
    """Register arrays that stand for scalar parameters are taken an element at a time."""
    cx, definition = call.cx, function.definition
    if definition in cx.callers:
        raise CompileError(f"`{definition.name}` calls itself, but functions are inlined and cannot recurse", call.span)
    arguments = replace(call, name=definition.name).arguments(*(p.name for p in definition.parameters))
    pairs = list(zip(definition.parameters, arguments, strict=True))
    arrays = [array for parameter, argument in pairs for array in arrays_for_scalars(parameter.type, argument)]

    def invoke(given: Sequence[Located]) -> Item:
        if defaulted_generics(definition, given, call.generics, call.span):
            return with_twin(cx, partial(_inline, cx, function, given, call.generics, call.span))
        return (_copy_or_inline if arrays else _inline)(cx, function, given, call.generics, call.span)

    def one(*elements: Located) -> Item:
        remaining = (element.item for element in elements)
        return invoke([Located(with_scalars(p.type, a.item, remaining), a.span) for p, a in pairs])

    with inlining(cx, definition.name, call.span):
        return each(arrays, call.span, one, pure=False) if arrays else invoke(arguments)


def call_library(cx: Context, file: str, name: str, arguments: Sequence[Located], span: Span) -> Item:
    function = cx.library(file).names[name]
    assert isinstance(function, Function)
    is_general = all(isinstance(argument.item, Value) for argument in arguments)
    with inlining(cx, name, span):
        return _copy_or_inline(cx, function, arguments, (), span, _LIBRARY_TEMPLATES if is_general else None)


def _copy_or_inline(
    cx: Context,
    function: Function,
    arguments: Sequence[Located],
    generics: Sequence[Located],
    span: Span,
    templates: dict[Hashable, Template | None] | None = None,
) -> Item:
    templates = cx.templates if templates is None else templates
    parts = [leaf for argument in arguments for leaf in leaves(argument.item)]
    values = [part for part in parts if isinstance(part, Value)]
    if values and all(isinstance(part, Operand | Literal) for part in parts):
        key = (function.definition, cx.lineinfo, *(_key(given.item) for given in (*arguments, *generics)))
        if key not in templates:
            templates[key] = _template(cx, function, arguments, generics, span)
        if template := templates[key]:
            cx.budget.steps += len(template.body.ops)
            return template.instantiate(cx.builder, values)
    return _inline(cx, function, arguments, generics, span)


def _template(
    cx: Context, function: Function, arguments: Sequence[Located], generics: Sequence[Located], span: Span
) -> Template | None:
    """None if the function does more than arithmetic, or needs to know more of its arguments than their types."""
    b, items = cx.builder, tuple(argument.item for argument in arguments)
    parts = [Value(part.type) if isinstance(part, Value) else part for part in leaves(items)]
    remaining = iter(parts)
    standing_in = [Located(with_leaves(argument.item, remaining), argument.span) for argument in arguments]
    try:
        with b.inside(b.arm()):
            result = _inline(cx, function, standing_in, generics, span)
            written = b.region(flatten(result), [part for part in parts if isinstance(part, Value)])
    except LimitError:
        raise
    except CompileError:
        return None
    body = finished(cx, written)
    if any(
        isinstance(old, Value) and isinstance(new, Const) for old, new in zip(written.yields, body.yields, strict=True)
    ):
        return None  # the type checker must not see the constant that a `var` holds
    return Template(body, type_of(Located(result, span))) if is_arithmetic(body, loops=True) else None


def _key(item: Item) -> Hashable:
    """All that translation can depend on. Text tells 0, 0.0 and -0.0 apart."""
    if isinstance(item, tuple):
        return tuple(map(_key, item))
    return item.type if isinstance(item, Value) else item if isinstance(item, Const | Scalar) else repr(item)


def _inline(
    cx: Context,
    function: Function,
    arguments: Sequence[Located],
    generics: Sequence[Located],
    span: Span,
    default: Scalar = F32,
) -> Item:
    b, definition = cx.builder, function.definition
    outer = cx.frame
    cx.callers.append(definition)
    try:
        with cx.nested_scope(Scope(function.scope)):
            bind_arguments(cx, definition, arguments, generics, span, default)
            result = None
            if definition.result:
                type = declared_type(cx, definition.result)
                result = Mutable(type, tuple(b.variable(Const(scalar, 0)) for scalar in scalars_in(type)))
            cx.frame = Frame.new(b, result)
            run_body(cx, definition.body)
            return cx.read(result) if result else ()
    except CompileError as error:
        if error.span and not error.span.lies_in(span) and len(cx.callers) > cx.own_calls:
            error.notes.append((f"in this call of `{definition.name}`", span))
        raise
    finally:
        cx.frame = outer
        cx.callers.pop()


def always_returns(statement: tree.Statement | None) -> bool:
    match statement:
        case tree.Body():
            return any(map(always_returns, statement.statements))
        case tree.If():
            return always_returns(statement.then) and always_returns(statement.otherwise)
        case tree.While(condition=tree.Number(value=True)):
            return not _breaks_out(statement.body)
    return isinstance(statement, tree.Exit) and statement.keyword == "return"


def _breaks_out(statement: tree.Statement | None) -> bool:
    match statement:
        case tree.Body():
            return any(map(_breaks_out, statement.statements))
        case tree.If():
            return _breaks_out(statement.then) or _breaks_out(statement.otherwise)
    return isinstance(statement, tree.Exit) and statement.keyword == "break"
