"""Inlines calls: infers a function's type and constant parameters, binds its arguments, and runs its body."""

from __future__ import annotations

from collections.abc import Hashable, Iterator, Sequence
from dataclasses import replace

from reducegen.errors import CompileError, LimitError, Span
from reducegen.frontend.calls import Call, type_argument
from reducegen.frontend.coercion import NotConstant, coerce, coerce_scalar, common_scalar, type_of
from reducegen.frontend.items import (
    Function,
    Item,
    Literal,
    Located,
    Mutable,
    Registers,
    Scope,
    Type,
    describe,
    flatten,
    leaves,
    scalars_in,
    with_leaves,
)
from reducegen.frontend.loops import Loops
from reducegen.frontend.memory import require_writable
from reducegen.frontend.registers import each, shape_of, spread
from reducegen.frontend.templates import Template
from reducegen.grammar import tree
from reducegen.ir.ops import Array, Const, Operand, Value
from reducegen.ir.rewrite import Rewriter, is_arithmetic, without_dead_code
from reducegen.ir.types import I64, Scalar


class Functions(Loops):
    templates: dict[Hashable, Template | None]

    def call_function(self, function: Function, call: Call) -> Item:
        """Register arrays that stand for scalar parameters are taken an element at a time."""
        definition = function.definition
        if definition in self.callers:
            raise CompileError(
                f"`{definition.name}` calls itself, but functions are inlined and cannot recurse", call.span
            )
        arguments = replace(call, name=definition.name).arguments(*(p.name for p in definition.parameters))
        pairs = list(zip(definition.parameters, arguments, strict=True))
        arrays = [array for parameter, argument in pairs for array in _arrays_for_scalars(parameter.type, argument)]
        if not arrays:
            return self._inline(function, arguments, call.generics, call.span)

        def one(*elements: Located) -> Item:
            remaining = (element.item for element in elements)
            scalars = [Located(_with_scalars(p.type, a.item, remaining), a.span) for p, a in pairs]
            return self.copy_or_inline(function, scalars, call.generics, call.span)

        return each(arrays, call.span, one, pure=False)

    def copy_or_inline(
        self, function: Function, arguments: Sequence[Located], generics: Sequence[Located], span: Span
    ) -> Item:
        parts = [leaf for argument in arguments for leaf in leaves(argument.item)]
        values = [part for part in parts if isinstance(part, Value)]
        if values and all(isinstance(part, Operand | Literal) for part in parts):
            key = (function.definition, *(_key(given.item) for given in (*arguments, *generics)))
            if key not in self.templates:
                self.templates[key] = self._template(function, arguments, generics, span)
            if template := self.templates[key]:
                self.budget.steps += len(template.body.ops)
                return template.instantiate(self.builder, values)
        return self._inline(function, arguments, generics, span)

    def _template(
        self, function: Function, arguments: Sequence[Located], generics: Sequence[Located], span: Span
    ) -> Template | None:
        """None if the function does more than arithmetic, or needs to know more of its arguments than their types."""
        b, items = self.builder, tuple(argument.item for argument in arguments)
        parts = [Value(part.type) if isinstance(part, Value) else part for part in leaves(items)]
        remaining = iter(parts)
        standing_in = [Located(with_leaves(argument.item, remaining), argument.span) for argument in arguments]
        try:
            with b.inside(b.arm()):
                result = self._inline(function, standing_in, generics, span)
                written = b.region(flatten(result))
        except LimitError:
            raise
        except CompileError:
            return None
        with b.inside(b.arm()):
            folded = Rewriter(b).inline(written)
            pairs = zip(written.yields, folded, strict=True)
            yields = [new if isinstance(old, Const) else b.opaque(new) for old, new in pairs]
            body = without_dead_code(b.region(yields, [part for part in parts if isinstance(part, Value)]))
        return Template(body, type_of(Located(result, span))) if is_arithmetic(body, loops=True) else None

    def _inline(
        self, function: Function, arguments: Sequence[Located], generics: Sequence[Located], span: Span
    ) -> Item:
        b, definition = self.builder, function.definition
        outer = self.frame
        self.callers.append(definition)
        try:
            with self.nested_scope(Scope(function.scope)):
                self._bind_arguments(definition, arguments, generics, span)
                result = None
                if definition.result:
                    type = self.type(definition.result)
                    result = Mutable(type, tuple(b.variable(Const(scalar, 0)) for scalar in scalars_in(type)))
                self.frame = self.new_frame(result)
                self.run_body(definition.body)
                return self.read(result) if result else ()
        except CompileError as error:
            if error.span and not _lies_in(error.span, span) and len(self.callers) > self.own_calls:
                error.notes.append((f"in this call of `{definition.name}`", span))
            raise
        finally:
            self.frame = outer
            self.callers.pop()

    def operand_type(self, combiner: Located, value: Located) -> Type:
        if not isinstance(combiner.item, Function):
            scalars = (leaf.elements[0] if isinstance(leaf, Registers) else leaf for leaf in leaves(value.item))
            return type_of(Located(with_leaves(value.item, scalars), value.span))
        definition = combiner.item.definition
        if len(definition.parameters) != 2 or not definition.result:
            hint = "as in `fn combine(left: T, right: T) -> T`"
            raise CompileError(f"`{definition.name}` must take two values and return one", combiner.span, hint=hint)
        declared = definition.parameters[0].type
        firsts = (spread(array, shape_of(array.item))[0] for array in _arrays_for_scalars(declared, value))
        value = Located(_with_scalars(declared, value.item, firsts), value.span)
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


def _arrays_for_scalars(type: tree.Expression, argument: Located) -> Iterator[Located]:
    if isinstance(type, tree.Name) and isinstance(argument.item, Registers):
        yield argument
    elif isinstance(type, tree.Tuple) and isinstance(argument.item, tuple) and len(type.items) == len(argument.item):
        for inner, part in zip(type.items, argument.item, strict=True):
            yield from _arrays_for_scalars(inner, Located(part, argument.span))


def _with_scalars(type: tree.Expression, item: Item, scalars: Iterator[Item]) -> Item:
    """The item with a scalar in place of each array that `_arrays_for_scalars` finds."""
    if isinstance(type, tree.Tuple) and isinstance(item, tuple) and len(type.items) == len(item):
        return tuple(_with_scalars(inner, part, scalars) for inner, part in zip(type.items, item, strict=True))
    return next(scalars) if isinstance(type, tree.Name) and isinstance(item, Registers) else item


def _key(item: Item) -> Hashable:
    """All that translation can depend on. Text tells 0, 0.0 and -0.0 apart."""
    if isinstance(item, tuple):
        return tuple(map(_key, item))
    return item.type if isinstance(item, Value) else item if isinstance(item, Const | Scalar) else repr(item)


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
