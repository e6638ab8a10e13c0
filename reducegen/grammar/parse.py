"""Parses .rk text into the syntax tree."""

from __future__ import annotations

import math
import re
from bisect import bisect_right
from collections.abc import Iterable
from typing import Any

from reducegen import limits
from reducegen.errors import CompileError, ErrorList, LimitError, Source, Span
from reducegen.grammar import tree
from reducegen.grammar.automaton import Token, UnexpectedText, run

_TO_THE_END_OF_THE_LINE = 200  # the length of a span that goes on in the next
_RESERVED = frozenset(
    {"kernel", "fn", "const", "import", "let", "var", "if", "else", "for", "in", "while"}
    | {"break", "continue", "return", "true", "false"}
)


def parse(source: Source) -> tuple[tree.Item, ...]:
    if len(source.text) > limits.SOURCE_TOKENS:
        _check_length(source)
    builder = _TreeBuilder(source)
    with ErrorList() as errors:
        try:
            items: tuple[tree.Item, ...] = run(source.text, builder.build)
            found: Iterable[CompileError] = builder.errors
        except UnexpectedText as mistake:
            from reducegen.grammar.mistakes import syntax_errors

            found = syntax_errors(source, mistake)
        for error in found:
            errors.add(error)
    return items


def _check_length(source: Source) -> None:
    hint = "split it into files, and `import` the functions that they share"
    if len(source.text) > limits.SOURCE_CHARACTERS:
        raise LimitError(f"{source.name} is longer than {limits.SOURCE_CHARACTERS:,} characters", hint=hint)
    tokens = re.findall(r"//.*|/\*[\s\S]*?(?:\*/|\Z)|(\w+|\S)", source.text)  # a comment gives ""
    if sum(map(bool, tokens)) > limits.SOURCE_TOKENS:
        raise LimitError(f"{source.name} has more than {limits.SOURCE_TOKENS:,} words and symbols", hint=hint)


class _TreeBuilder:
    """A method for each rule of the grammar."""

    def __init__(self, source: Source) -> None:
        self.source, self.errors = source, list[CompileError]()
        self.line_starts = [0, *(found.end() for found in re.finditer("\n", source.text)), len(source.text) + 1]

    def build(self, method: str, start: int, end: int, children: list[Any]) -> Any:
        return getattr(self, method)(self._span(start, end), children)

    def _span(self, start: int, end: int) -> Span:
        line = bisect_right(self.line_starts, start)
        length = end - start if end < self.line_starts[line] else _TO_THE_END_OF_THE_LINE
        return Span(self.source, line, start - self.line_starts[line - 1] + 1, length)

    def _name(self, token: Token) -> tree.Name:
        return self.name(self._span(token.start, token.start + len(token.text)), [token])

    def _sequence(self, span: Span, children: list[Any]) -> tuple[Any, ...]:
        return tuple(children)

    start = generics = parameters = clauses = explicit = _sequence

    def import_(self, span: Span, children: list[Any]) -> tree.Import:
        return tree.Import(span, children[0].text[1:-1])

    def kernel(self, span: Span, children: list[Any]) -> tree.Kernel:
        name, (generics, parameters, clauses, body) = self._name(children[0]), children[1:]
        return tree.Kernel(name.span, name.text, generics, parameters, body, clauses)

    def function(self, span: Span, children: list[Any]) -> tree.Function:
        name, (generics, parameters, result, body) = self._name(children[0]), children[1:]
        return tree.Function(name.span, name.text, generics, parameters, body, result)

    def export(self, span: Span, children: list[Any]) -> tree.Function:
        name, (generics, parameters, result, clauses, body) = self._name(children[0]), children[1:]
        return tree.Function(name.span, name.text, generics, parameters, body, result, True, clauses)

    def type_generic(self, span: Span, children: list[Any]) -> tree.Generic:
        return tree.Generic(span, self._name(children[0]).text, None, children[1])

    def const_generic(self, span: Span, children: list[Any]) -> tree.Generic:
        return tree.Generic(span, self._name(children[0]).text, self._name(children[1]), children[2])

    def parameter(self, span: Span, children: list[Any]) -> tree.Parameter:
        name, access, type = children
        return tree.Parameter(span, self._name(name).text, access.text if access else "in", type)

    def clause(self, span: Span, children: list[Any]) -> tree.Clause:
        return tree.Clause(span, children[0].text, tuple(children[1:]))

    def array_type(self, span: Span, children: list[Any]) -> tree.Index:
        return tree.Index(span, self._name(children[0]), tuple(children[1:]))

    def body(self, span: Span, children: list[Any]) -> tree.Body:
        return tree.Body(span, tuple(children))

    def constant(self, span: Span, children: list[Any]) -> tree.Declare:
        return tree.Declare(span, "const", self._name(children[0]), children[1], children[2])

    def let(self, span: Span, children: list[Any]) -> tree.Declare:
        return tree.Declare(span, "let", *children)

    def var(self, span: Span, children: list[Any]) -> tree.Declare:
        return tree.Declare(span, "var", *children)

    def shared(self, span: Span, children: list[Any]) -> tree.Declare:
        return tree.Declare(span, "shared", self._name(children[0]), children[1], None)

    def assign(self, span: Span, children: list[Any]) -> tree.Assign:
        return tree.Assign(span, children[0], children[1].text[:-1], children[2])

    def evaluate(self, span: Span, children: list[Any]) -> tree.Evaluate:
        return tree.Evaluate(span, children[0])

    def if_statement(self, span: Span, children: list[Any]) -> tree.If:
        return tree.If(span, *children)

    def for_(self, span: Span, children: list[Any]) -> tree.For:
        return tree.For(span, self._name(children[0]), children[1], children[2])

    def while_(self, span: Span, children: list[Any]) -> tree.While:
        return tree.While(span, *children)

    def break_(self, span: Span, children: list[Any]) -> tree.Exit:
        return tree.Exit(span, "break")

    def continue_(self, span: Span, children: list[Any]) -> tree.Exit:
        return tree.Exit(span, "continue")

    def return_(self, span: Span, children: list[Any]) -> tree.Exit:
        return tree.Exit(span, "return", children[0])

    def binary(self, span: Span, children: list[Any]) -> tree.Operation:
        return tree.Operation(span, children[1].text, (children[0], children[2]))

    def unary(self, span: Span, children: list[Any]) -> tree.Operation:
        return tree.Operation(span, children[0].text, (children[1],))

    def conditional(self, span: Span, children: list[Any]) -> tree.Conditional:
        return tree.Conditional(span, *children)

    def group(self, span: Span, children: list[Any]) -> tree.Tuple:
        return tree.Tuple(span, tuple(children))

    def listing(self, span: Span, children: list[Any]) -> tree.Listing:
        return tree.Listing(span, tuple(children))

    def member(self, span: Span, children: list[Any]) -> tree.Member:
        return tree.Member(span, children[0], children[1].text)

    def index(self, span: Span, children: list[Any]) -> tree.Index:
        return tree.Index(span, children[0], tuple(children[1:]))

    def slice(self, span: Span, children: list[Any]) -> tree.Slice:
        return tree.Slice(span, tuple(children))

    def keyword(self, span: Span, children: list[Any]) -> tuple[tree.Name, tree.Expression]:
        return self._name(children[0]), children[1]

    def call(self, span: Span, children: list[Any]) -> tree.Call:
        callee, generics, *arguments = children
        positional = tuple(argument for argument in arguments if isinstance(argument, tree.Expression))
        if any(isinstance(argument, tuple) for argument in arguments[: len(positional)]):
            self.errors.append(CompileError("named arguments must come last", span))
        return tree.Call(span, callee, generics, positional, tuple(arguments[len(positional) :]))

    def name(self, span: Span, children: list[Any]) -> tree.Name:
        if (text := children[0].text) in _RESERVED:
            self.errors.append(CompileError(f"`{text}` is a keyword, and cannot stand here", span))
        elif len(text) > limits.NAME_CHARACTERS:
            raise LimitError(f"a name has at most {limits.NAME_CHARACTERS} characters", span)
        return tree.Name(span, text)

    def text(self, span: Span, children: list[Any]) -> tree.Text:
        return tree.Text(span, children[0].text[1:-1])

    def boolean(self, span: Span, children: list[Any]) -> tree.Number:
        return tree.Number(span, children[0].text == "true")

    def number(self, span: Span, children: list[Any]) -> tree.Number:
        try:
            return tree.Number(span, _read_number(children[0].text, span))
        except CompileError as error:
            self.errors.append(error)
            return tree.Number(span, 0)


def _read_number(token: str, span: Span) -> int | float:
    text = token.lower()
    is_hex = text.startswith("0x")
    try:
        is_integer = "." not in text and ("p" if is_hex else "e") not in text
        value = int(text, 0) if is_integer else float.fromhex(text) if is_hex else float(text)
    except (ValueError, OverflowError):
        hint = "a number has no suffix and no leading zero; to fix its type, write `f32(1)`"
        hint = "a loop is `for i in range(start, stop) { ... }`" if ".." in text else hint
        raise CompileError(f"`{token[:40]}` is not a number", span, hint=hint) from None
    if isinstance(value, int) and value.bit_length() > limits.LITERAL_BITS:
        raise CompileError("this number is too large for any integer type", span, hint="for a float, write `1e40`")
    if math.isinf(value):
        raise CompileError("this number is too large for any float type", span, hint="for infinity, write `inf`")
    return value
