"""Inlines calls: infers a function's type and constant parameters, binds its arguments, and runs its body."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace

from reducegen.errors import CompileError, Span
from reducegen.frontend.calls import Call, type_argument
from reducegen.frontend.coercion import NotConstant, coerce, coerce_scalar, common_scalar, type_of
from reducegen.frontend.items import Function, Item, Located, Mutable, Registers, Scope, Type, describe, scalars_in
from reducegen.frontend.loops import Loops
from reducegen.frontend.memory import require_writable
from reducegen.grammar import tree
from reducegen.ir.ops import Array, Const, Operand, Value
from reducegen.ir.types import I64


class Functions(Loops):
    def inline(self, function: Function, call: Call, generics: Sequence[Located]) -> Item:
        b, definition = self.builder, function.definition
        if definition in self.callers:
            raise CompileError(
                f"`{definition.name}` calls itself, but functions are inlined and cannot recurse", call.span
            )
        arguments = replace(call, name=definition.name).arguments(*(p.name for p in definition.parameters))
        outer = self.frame
        self.callers.append(definition)
        try:
            with self.nested_scope(Scope(function.scope)):
                self._bind_arguments(definition, arguments, generics, call.span)
                result = None
                if definition.result:
                    type = self.type(definition.result)
                    result = Mutable(type, tuple(b.variable(Const(scalar, 0)) for scalar in scalars_in(type)))
                self.frame = self.new_frame(result)
                self.run_body(definition.body)
                return self.read(result) if result else ()
        except CompileError as error:
            if error.span and not _lies_in(error.span, call.span) and len(self.callers) > self.own_calls:
                error.notes.append((f"in this call of `{definition.name}`", call.span))
            raise
        finally:
            self.frame = outer
            self.callers.pop()

    def operand_type(self, combiner: Located, value: Located) -> Type:
        if not isinstance(combiner.item, Function):
            return type_of(value)
        definition = combiner.item.definition
        if len(definition.parameters) != 2 or not definition.result:
            hint = "as in `fn combine(left: T, right: T) -> T`"
            raise CompileError(f"`{definition.name}` must take two values and return one", combiner.span, hint=hint)
        with self.nested_scope(Scope(combiner.item.scope)):
            self._bind_arguments(definition, [value, value], [], combiner.span)
            return self.type(definition.parameters[0].type)

    def bind_generic(self, generic: tree.Generic, value: Located) -> None:
        if generic.type is None:
            self.scope.declare(generic.name, type_argument(value), generic.span)
            return
        operand = coerce_scalar(self.builder, value, type_argument(self.value(generic.type)))
        if isinstance(operand, Value):
            raise NotConstant(f"`{generic.name}`", value.span, [operand])
        self.scope.declare(generic.name, operand, generic.span)

    def _bind_arguments(
        self, definition: tree.Function, arguments: Sequence[Located], generics: Sequence[Located], span: Span
    ) -> None:
        if len(generics) > len(definition.generics):
            raise CompileError(f"too many parameters in `<...>` for `{definition.name}`", generics[-1].span)
        pairs = list(zip(definition.parameters, arguments, strict=True))
        clues = [clue for parameter, argument in pairs for clue in _clues(parameter.type, argument)]
        for position, generic in enumerate(definition.generics):
            found = [clue for name, clue in clues if name == generic.name]
            if position < len(generics):
                value = generics[position]
            elif found:
                value = found[0] if generic.type else Located(common_scalar(found, span), span)
            elif generic.default:
                value = self.value(generic.default)
            else:
                hint = f"give it, as in `{definition.name}<...>(...)`"
                raise CompileError(f"cannot infer `{generic.name}` from the arguments", span, hint=hint)
            self.bind_generic(generic, value)
        for parameter, argument in pairs:
            if isinstance(argument.item, Array) and isinstance(parameter.type, tree.Index):
                self._match_array(parameter, parameter.type, argument.item, argument.span)
                item: Item = argument.item
            elif parameter.access != "in":
                message = f"`{parameter.name}` is `{parameter.access}`, so it takes an array in memory"
                raise CompileError(f"{message}, not {describe(argument.item)}", argument.span)
            else:
                item = coerce(self.builder, argument, self.type(parameter.type))
            self.scope.declare(parameter.name, item, parameter.span)

    def _match_array(self, parameter: tree.Parameter, type: tree.Index, array: Array, span: Span) -> None:
        """Checks an array against its parameter, and binds the new names among its dimensions."""
        element = type_argument(self.value(type.base))
        if element is not array.element or len(type.indices) != len(array.shape):
            wanted, given = f"{len(type.indices)}-D {element}", f"{len(array.shape)}-D {array.element}"
            raise CompileError(f"`{parameter.name}` takes a {wanted} array, but `{array.name}` is {given}", span)
        if parameter.access != "in":
            require_writable(array, span)
        for axis, (size, actual) in enumerate(zip(type.indices, array.shape, strict=True)):
            if isinstance(size, tree.Name) and self.scope.find(size.text) is None:
                self.scope.names[size.text] = actual
            elif coerce_scalar(self.builder, self.value(size), I64) != actual:
                message = (
                    f"axis {axis} of `{array.name}` is not known to have the size that `{parameter.name}` asks for"
                )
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
        shape: Sequence[Operand] = item.shape if isinstance(item, Array) else [Const(I64, len(item.elements))]
        yield from _clues(
            type.base, Located(Value(item.element if isinstance(item, Array) else item.elements[0].type), span)
        )
        for size, actual in zip(type.indices, shape, strict=False):
            yield from _clues(size, Located(actual, span))


def _lies_in(inner: Span, outer: Span) -> bool:
    return inner.source is outer.source and inner.line == outer.line and 0 <= inner.column - outer.column < outer.length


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
