"""Infers a function's type and constant parameters, and binds its arguments."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import partial

from reducegen.errors import CompileError, Span
from reducegen.frontend.annotations import declared_type
from reducegen.frontend.builtins.memory import require_writable
from reducegen.frontend.calls import type_argument
from reducegen.frontend.coercion import (
    NotConstant,
    coerce,
    coerce_scalar,
    coerce_with_twin,
    common_scalar,
    has_default_float,
    type_of,
)
from reducegen.frontend.context import Context
from reducegen.frontend.items import Function, Item, Located, Registers, Scope, Type, describe, leaves, with_leaves
from reducegen.frontend.registers import shape_of, spread
from reducegen.grammar import tree
from reducegen.ir.ops import Array, Const, Operand, Value
from reducegen.ir.types import F32, F64, I64, Scalar


def bind_arguments(
    cx: Context,
    definition: tree.Function,
    arguments: Sequence[Located],
    generics: Sequence[Located],
    span: Span,
    default: Scalar = F32,
) -> None:
    """A type that is inferred from floats with no context is the default."""
    if len(generics) > len(definition.generics):
        raise CompileError(f"too many parameters in `<...>` for `{definition.name}`", generics[-1].span)
    pairs = list(zip(definition.parameters, arguments, strict=True))
    clues = [clue for parameter, argument in pairs for clue in _clues(parameter.type, argument)]
    for position, generic in enumerate(definition.generics):
        found = [clue for name, clue in clues if name == generic.name]
        if position < len(generics):
            value = generics[position]
        elif found:
            value = found[0] if generic.type else Located(common_scalar(found, span, default), span)
        elif generic.default:
            value = cx.value(generic.default)
        else:
            hint = f"give it, as in `{definition.name}<...>(...)`"
            raise CompileError(f"cannot infer `{generic.name}` from the arguments", span, hint=hint)
        bind_generic(cx, generic, value)
    defaulted = defaulted_generics(definition, arguments, generics, span) if default is F32 else []
    for parameter, argument in pairs:
        if isinstance(argument.item, Array) and isinstance(parameter.type, tree.Index):
            _match_array(cx, parameter, parameter.type, argument.item, argument.span)
            item: Item = argument.item
        elif parameter.access != "in":
            message = f"`{parameter.name}` is `{parameter.access}`, so it takes an array in memory"
            raise CompileError(f"{message}, not {describe(argument.item)}", argument.span)
        elif defaulted:
            item = coerce_with_twin(cx, argument, partial(_type_with, cx, parameter.type, defaulted))
        else:
            item = coerce(cx, argument, declared_type(cx, parameter.type))
        cx.scope.declare(parameter.name, item, parameter.span)


def defaulted_generics(
    definition: tree.Function, arguments: Sequence[Located], generics: Sequence[Located], span: Span
) -> list[str]:
    """The type parameters that are f32 only for want of a context."""
    inferred = [generic.name for generic in definition.generics[len(generics) :] if not generic.type]
    if not inferred or not has_default_float(arguments):
        return []
    clues = [
        clue for p, argument in zip(definition.parameters, arguments, strict=True) for clue in _clues(p.type, argument)
    ]
    found = {name: [clue for other, clue in clues if other == name] for name in inferred}
    return [
        name for name, own in found.items() if own and common_scalar(own, span) is not common_scalar(own, span, F64)
    ]


def _type_with(cx: Context, node: tree.Expression, names: Sequence[str], meaning: Scalar) -> Type:
    with cx.nested_scope(Scope(cx.scope, dict.fromkeys(names, meaning))):
        return declared_type(cx, node)


def bind_generic(cx: Context, generic: tree.Generic, value: Located) -> None:
    if generic.type is None:
        cx.scope.declare(generic.name, type_argument(value), generic.span)
        return
    operand = coerce_scalar(cx, value, type_argument(cx.value(generic.type)))
    if isinstance(operand, Value):
        raise NotConstant(f"`{generic.name}`", value.span, [operand])
    cx.scope.declare(generic.name, operand, generic.span)


def _match_array(cx: Context, parameter: tree.Parameter, type: tree.Index, array: Array, span: Span) -> None:
    """Checks an array against its parameter, and binds the new names among its dimensions."""
    element = type_argument(cx.value(type.base))
    if element is not array.element or len(type.indices) != len(array.shape):
        wanted, given = f"{len(type.indices)}-D {element}", f"{len(array.shape)}-D {array.element}"
        raise CompileError(f"`{parameter.name}` takes a {wanted} array, but `{array.name}` is {given}", span)
    if parameter.access != "in":
        require_writable(array, span)
    for axis, (size, actual) in enumerate(zip(type.indices, array.shape, strict=True)):
        if isinstance(size, tree.Name) and cx.scope.find(size.text) is None:
            cx.scope.names[size.text] = actual
        elif coerce_scalar(cx, cx.value(size), I64) != actual:
            message = f"axis {axis} of `{array.name}` is not known to have the size that `{parameter.name}` asks for"
            raise CompileError(message, span, hint="give that dimension a name of its own in the function")


def _clues(type: tree.Expression, argument: Located) -> Iterator[tuple[str, Located]]:
    """For each name in a parameter's type: a value of that type, or the size that it stands for."""
    item, span = argument.item, argument.span
    if isinstance(type, tree.Name):
        yield type.text, argument
    elif isinstance(type, tree.Tuple) and isinstance(item, tuple):
        for inner, part in zip(type.items, item, strict=False):
            yield from _clues(inner, Located(part, span))
    elif isinstance(type, tree.Index) and isinstance(item, Array | Registers):
        shape: Sequence[Operand] = item.shape if isinstance(item, Array) else [Const(I64, n) for n in item.shape]
        first = Value(item.element) if isinstance(item, Array) else item.elements[0]
        yield from _clues(type.base, Located(Value(first.type) if isinstance(first, Operand) else first, span))
        for size, actual in zip(type.indices, shape, strict=False):
            yield from _clues(size, Located(actual, span))


def operand_type(cx: Context, combiner: Located, value: Located, default: Scalar) -> Type:
    if not isinstance(combiner.item, Function):
        scalars = (leaf.elements[0] if isinstance(leaf, Registers) else leaf for leaf in leaves(value.item))
        return type_of(Located(with_leaves(value.item, scalars), value.span), default)
    definition = combiner.item.definition
    if len(definition.parameters) != 2 or not definition.result:
        hint = "as in `fn combine(left: T, right: T) -> T`"
        raise CompileError(f"`{definition.name}` must take two values and return one", combiner.span, hint=hint)
    declared = definition.parameters[0].type
    firsts = (spread(array, shape_of(array.item))[0] for array in arrays_for_scalars(declared, value))
    value = Located(with_scalars(declared, value.item, firsts), value.span)
    with cx.nested_scope(Scope(combiner.item.scope)):
        bind_arguments(cx, definition, [value, value], [], combiner.span, default)
        return declared_type(cx, definition.parameters[0].type)


def arrays_for_scalars(type: tree.Expression, argument: Located) -> Iterator[Located]:
    if isinstance(type, tree.Name) and isinstance(argument.item, Registers):
        yield argument
    elif isinstance(type, tree.Tuple) and isinstance(argument.item, tuple) and len(type.items) == len(argument.item):
        for inner, part in zip(type.items, argument.item, strict=True):
            yield from arrays_for_scalars(inner, Located(part, argument.span))


def with_scalars(type: tree.Expression, item: Item, scalars: Iterator[Item]) -> Item:
    """The item with a scalar in place of each array that `arrays_for_scalars` finds."""
    if isinstance(type, tree.Tuple) and isinstance(item, tuple) and len(type.items) == len(item):
        return tuple(with_scalars(inner, part, scalars) for inner, part in zip(type.items, item, strict=True))
    return next(scalars) if isinstance(type, tree.Name) and isinstance(item, Registers) else item
