"""Parses .rk text with lark."""

from __future__ import annotations

import marshal
import math
import re
from functools import cache
from pathlib import Path
from typing import Any

import lark
from lark import Lark, Token, Transformer_NonRecursive, UnexpectedCharacters, UnexpectedToken, v_args
from lark.exceptions import VisitError
from lark.grammar import Rule
from lark.lexer import TerminalDef
from lark.tree import Meta

from reducegen import limits
from reducegen.cache import cached
from reducegen.errors import CompileError, ErrorList, LimitError, Source, Span
from reducegen.grammar import tree

_RESERVED = frozenset(
    {"kernel", "fn", "const", "import", "let", "var", "if", "else", "for", "in", "while"}
    | {"break", "continue", "return", "true", "false"}
)


def parse(source: Source) -> tuple[tree.Item, ...]:
    if len(source.text) > limits.SOURCE_TOKENS:
        _check_length(source)
    with ErrorList() as errors:
        try:
            items: tuple[tree.Item, ...] = _TreeBuilder(source, errors).transform(_parser().parse(source.text))
        except (UnexpectedToken, UnexpectedCharacters) as mistake:
            from reducegen.grammar.mistakes import syntax_errors

            for error in syntax_errors(_parser(), source, mistake):
                errors.add(error)
        except VisitError as wrapped:
            raise wrapped.orig_exc from None
    return items


def _check_length(source: Source) -> None:
    hint = "split it into files, and `import` the functions that they share"
    if len(source.text) > limits.SOURCE_CHARACTERS:
        raise LimitError(f"{source.name} is longer than {limits.SOURCE_CHARACTERS:,} characters", hint=hint)
    tokens = re.findall(r"//.*|/\*[\s\S]*?(?:\*/|\Z)|(\w+|\S)", source.text)  # a comment gives ""
    if sum(map(bool, tokens)) > limits.SOURCE_TOKENS:
        raise LimitError(f"{source.name} has more than {limits.SOURCE_TOKENS:,} words and symbols", hint=hint)


@cache
def _parser() -> Lark:
    grammar = Path(__file__).with_name("rk.lark").read_text(encoding="utf-8")

    def build_tables() -> bytes:
        data, memo = Lark(grammar, parser="lalr", propagate_positions=True).memo_serialize([TerminalDef, Rule])
        return marshal.dumps(_plain({"data": data, "memo": memo}))

    # Building the tables takes longer than the rest of a compile. Lark's own cache would unpickle a file in /tmp.
    return Lark.load(marshal.loads(cached("grammar", (grammar, lark.__version__, marshal.version), build_tables)))


def _plain(item: Any) -> Any:
    """With lark's tokens as the strings that they are."""
    if isinstance(item, dict):
        return {_plain(key): _plain(value) for key, value in item.items()}
    if isinstance(item, list | tuple):
        return type(item)(map(_plain, item))
    return str(item) if isinstance(item, Token) else item


@v_args(meta=True)
class _TreeBuilder(Transformer_NonRecursive[Token, Any]):
    """A method for each rule of the grammar."""

    def __init__(self, source: Source, errors: ErrorList) -> None:
        super().__init__(visit_tokens=False)
        self.source, self.errors = source, errors

    def _span(self, place: Meta | Token) -> Span:
        line, column = place.line or 1, place.column or 1
        length = (place.end_column or 1) - column if place.end_line == line else 200
        return Span(self.source, line, column, length)

    def _name(self, token: Token) -> tree.Name:
        if token in _RESERVED:
            self.errors.add(CompileError(f"`{token}` is a keyword, and cannot stand here", self._span(token)))
        elif len(token) > limits.NAME_CHARACTERS:
            raise LimitError(f"a name has at most {limits.NAME_CHARACTERS} characters", self._span(token))
        return tree.Name(self._span(token), str(token))

    def _sequence(self, meta: Meta, children: list[Any]) -> tuple[Any, ...]:
        return tuple(children)

    start = generics = parameters = clauses = explicit = _sequence

    def import_(self, meta: Meta, children: list[Any]) -> tree.Import:
        return tree.Import(self._span(meta), children[0][1:-1])

    def kernel(self, meta: Meta, children: list[Any]) -> tree.Kernel:
        name, generics, parameters, clauses, body = children
        return tree.Kernel(self._span(name), self._name(name).text, generics, parameters, body, clauses)

    def function(self, meta: Meta, children: list[Any]) -> tree.Function:
        name, generics, parameters, result, body = children
        return tree.Function(self._span(name), self._name(name).text, generics, parameters, body, result)

    def type_generic(self, meta: Meta, children: list[Any]) -> tree.Generic:
        return tree.Generic(self._span(meta), self._name(children[0]).text, None, children[1])

    def const_generic(self, meta: Meta, children: list[Any]) -> tree.Generic:
        return tree.Generic(self._span(meta), self._name(children[0]).text, self._name(children[1]), children[2])

    def parameter(self, meta: Meta, children: list[Any]) -> tree.Parameter:
        name, access, type = children
        return tree.Parameter(self._span(meta), self._name(name).text, access.value if access else "in", type)

    def clause(self, meta: Meta, children: list[Any]) -> tree.Clause:
        return tree.Clause(self._span(meta), str(children[0]), tuple(children[1:]))

    def array_type(self, meta: Meta, children: list[Any]) -> tree.Index:
        return tree.Index(self._span(meta), self._name(children[0]), tuple(children[1:]))

    def body(self, meta: Meta, children: list[Any]) -> tree.Body:
        return tree.Body(self._span(meta), tuple(children))

    def constant(self, meta: Meta, children: list[Any]) -> tree.Declare:
        return tree.Declare(self._span(meta), "const", self._name(children[0]), children[1], children[2])

    def let(self, meta: Meta, children: list[Any]) -> tree.Declare:
        return tree.Declare(self._span(meta), "let", *children)

    def var(self, meta: Meta, children: list[Any]) -> tree.Declare:
        return tree.Declare(self._span(meta), "var", *children)

    def shared(self, meta: Meta, children: list[Any]) -> tree.Declare:
        return tree.Declare(self._span(meta), "shared", self._name(children[0]), children[1], None)

    def assign(self, meta: Meta, children: list[Any]) -> tree.Assign:
        return tree.Assign(self._span(meta), children[0], children[1][:-1], children[2])

    def evaluate(self, meta: Meta, children: list[Any]) -> tree.Evaluate:
        return tree.Evaluate(self._span(meta), children[0])

    def if_statement(self, meta: Meta, children: list[Any]) -> tree.If:
        return tree.If(self._span(meta), *children)

    def for_(self, meta: Meta, children: list[Any]) -> tree.For:
        return tree.For(self._span(meta), self._name(children[0]), children[1], children[2])

    def while_(self, meta: Meta, children: list[Any]) -> tree.While:
        return tree.While(self._span(meta), *children)

    def break_(self, meta: Meta, children: list[Any]) -> tree.Exit:
        return tree.Exit(self._span(meta), "break")

    def continue_(self, meta: Meta, children: list[Any]) -> tree.Exit:
        return tree.Exit(self._span(meta), "continue")

    def return_(self, meta: Meta, children: list[Any]) -> tree.Exit:
        return tree.Exit(self._span(meta), "return", children[0])

    def binary(self, meta: Meta, children: list[Any]) -> tree.Operation:
        return tree.Operation(self._span(meta), str(children[1]), (children[0], children[2]))

    def unary(self, meta: Meta, children: list[Any]) -> tree.Operation:
        return tree.Operation(self._span(meta), str(children[0]), (children[1],))

    def conditional(self, meta: Meta, children: list[Any]) -> tree.Conditional:
        return tree.Conditional(self._span(meta), *children)

    def group(self, meta: Meta, children: list[Any]) -> tree.Tuple:
        return tree.Tuple(self._span(meta), tuple(children))

    def listing(self, meta: Meta, children: list[Any]) -> tree.Listing:
        return tree.Listing(self._span(meta), tuple(children))

    def member(self, meta: Meta, children: list[Any]) -> tree.Member:
        return tree.Member(self._span(meta), children[0], str(children[1]))

    def index(self, meta: Meta, children: list[Any]) -> tree.Index:
        return tree.Index(self._span(meta), children[0], tuple(children[1:]))

    def slice(self, meta: Meta, children: list[Any]) -> tree.Slice:
        return tree.Slice(self._span(meta), tuple(children))

    def keyword(self, meta: Meta, children: list[Any]) -> tuple[tree.Name, tree.Expression]:
        return self._name(children[0]), children[1]

    def call(self, meta: Meta, children: list[Any]) -> tree.Call:
        callee, generics, *arguments = children
        positional = tuple(argument for argument in arguments if isinstance(argument, tree.Expression))
        if any(isinstance(argument, tuple) for argument in arguments[: len(positional)]):
            self.errors.add(CompileError("named arguments must come last", self._span(meta)))
        return tree.Call(self._span(meta), callee, generics, positional, tuple(arguments[len(positional) :]))

    def name(self, meta: Meta, children: list[Any]) -> tree.Name:
        return self._name(children[0])

    def text(self, meta: Meta, children: list[Any]) -> tree.Text:
        return tree.Text(self._span(meta), children[0][1:-1])

    def boolean(self, meta: Meta, children: list[Any]) -> tree.Number:
        return tree.Number(self._span(meta), children[0] == "true")

    def number(self, meta: Meta, children: list[Any]) -> tree.Number:
        span = self._span(meta)
        try:
            return tree.Number(span, _read_number(children[0], span))
        except CompileError as error:
            self.errors.add(error)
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
