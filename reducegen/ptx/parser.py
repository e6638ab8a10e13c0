"""Runs the PTX grammar over a file, and turns whatever goes wrong into a located error."""

from __future__ import annotations

from bisect import bisect_left
from dataclasses import replace
from functools import cache
from importlib.resources import files
from operator import attrgetter
from typing import Any

from lark import Lark, UnexpectedToken

from reducegen.errors import CompileError, Source, Span
from reducegen.progress import Tell, tell_nobody
from reducegen.ptx.builder import Alias, Builder, Definition, Outline
from reducegen.ptx.program import Comment, Function, PtxModule, Variable
from reducegen.ptx.scanner import END, STRAY, Lexeme, MalformedError, Scanner

_LINE = attrgetter("line")
_LONGEST_QUOTE = 40
_LEXEMES_BETWEEN_NEWS = 1 << 14
_UNFINISHED = {
    "/*": "this comment is never closed",
    '"': "this string is never closed",
    "#": "preprocessor directives are not PTX",
}
_TERMINAL_WORDS = {
    "NAME": "a name",
    "INTEGER": "an integer",
    "DECIMAL": "a number such as `8.0`",
    "STRING": "a quoted string",
    "MODIFIER": "a type or modifier",
    "SPACE": "a state space",
}


def parse_ptx(source: Source, tell: Tell = tell_nobody) -> PtxModule:
    """Reads a module, in time and memory that grow in step with its length.

    Only the syntax is checked: whether an opcode exists, or suits its operands, is for ptxas to say.
    """
    grammar, scanner = _load_grammar()
    # The parser asks of a token only its `type`, so it can be fed lexemes, which are cheaper than lark's tokens.
    feed: Any = grammar.parse_interactive("").feed_token
    marks: list[Comment] = []
    last = Lexeme(END, "", 1, 0)
    try:
        for count, lexeme in enumerate(scanner.scan(source.text, marks)):
            if not count % _LEXEMES_BETWEEN_NEWS:
                tell(f"reading {source.name}", lexeme.offset / max(len(source.text), 1))
            outline = feed(lexeme)
            last = lexeme
    except UnexpectedToken as error:
        message, place = _explain(lexeme, last, error.expected, scanner)
        raise CompileError(message, _span(source, place)) from None
    except MalformedError as error:
        raise CompileError(str(error), _span(source, error.lexeme or last)) from None
    return _assemble(source, outline, marks)


@cache
def _load_grammar() -> tuple[Lark, Scanner]:
    text = files(__package__).joinpath("ptx.lark").read_text(encoding="utf-8")
    grammar = Lark(text, parser="lalr", lexer="basic", transformer=Builder())
    return grammar, Scanner(grammar.terminals)


def _assemble(source: Source, outline: Outline, marks: list[Comment]) -> PtxModule:
    functions: dict[str, Function] = {}
    variables: list[Variable] = []
    aliases: list[tuple[str, str]] = []
    for item in outline.items:
        if isinstance(item, Alias):
            aliases.append((item.name, item.function))
        elif isinstance(item, Definition):
            name = item.function.name
            if name in functions:
                raise CompileError(
                    f"`{name}` is defined twice",
                    Span(source, item.function.line, 1),
                    notes=[("the first definition is here", Span(source, functions[name].line, 1))],
                )
            functions[name] = _with_marks(item, marks)
        else:
            variables += item
    target = outline.target
    return PtxModule(
        source,
        outline.version,
        target.name,
        tuple(functions.values()),
        tuple(variables),
        tuple(aliases),
        outline.version_line,
        target.line,
    )


def _with_marks(definition: Definition, marks: list[Comment]) -> Function:
    first, last = (bisect_left(marks, line, key=_LINE) for line in (definition.first_line, definition.last_line))
    if first == last:
        return definition.function
    # A comment ends its line, so a stable sort by line puts it after all that it trails.
    body = sorted([*definition.function.body, *marks[first:last]], key=_LINE)
    return replace(definition.function, body=tuple(body))


def _explain(found: Lexeme, last: Lexeme, expected: set[str], scanner: Scanner) -> tuple[str, Lexeme]:
    """Why `found` cannot follow `last`, and which of the two to point at."""
    place = last if found.type == END else found
    if expected == {scanner.literals[".version"]}:
        cause = "the file is empty" if found.type == END else "this is not a PTX module"
        return f"{cause}: PTX starts with `.version`", place
    if last.type == "DECIMAL" and expected == {scanner.literals[".target"]}:
        return "`.target` must follow `.version`", place
    if found.type == END:
        return "the file ends too early: it may be truncated", place
    if found.text == ".section":
        return "this section is never closed, or holds more than data", place
    if found.type == STRAY:
        return _UNFINISHED.get(found.text, f"unexpected character {found.text!a}"), place
    words = {name: f"`{text}`" for text, name in scanner.literals.items()} | _TERMINAL_WORDS
    message = f"unexpected {_quote(found)} after {_quote(last)}"
    if len(expected) <= 4 and expected <= words.keys():
        return f"{message}: expected {' or '.join(sorted(words[name] for name in expected))}", place
    if scanner.literals[";"] in expected and found.line > last.line:
        return f"{message}: a `;` may be missing", place
    return message, place


def _quote(lexeme: Lexeme) -> str:
    shown = "".join(c if c.isprintable() else "?" for c in lexeme.text[:_LONGEST_QUOTE])
    return f"`{shown}...`" if len(lexeme.text) > _LONGEST_QUOTE else f"`{shown}`"


def _span(source: Source, lexeme: Lexeme) -> Span:
    column = lexeme.offset - source.text.rfind("\n", 0, lexeme.offset)
    return Span(source, lexeme.line, column, max(1, len(lexeme.text.partition("\n")[0])))
