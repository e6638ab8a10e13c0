"""Cuts PTX text into the grammar's terminals.

Lark's own lexers cost more than the parsing does, so one regular expression is made from the same terminals.
"""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from lark.lexer import TerminalDef

from reducegen.ptx.program import Comment

END = "$END"
STRAY = "STRAY"

# Far beyond any real file, and a bound on the work of resolving a name through its scopes.
_DEEPEST_NESTING = 256
_NESTING = {"{": 1, "(": 1, "[": 1, "}": -1, ")": -1, "]": -1}
_MARK = re.compile(r"//[ \t]*(reducegen .*)")


@dataclass(slots=True)
class Lexeme:
    type: str
    text: str
    line: int
    offset: int


class MalformedError(Exception):
    """Text that is not PTX. With no lexeme, the fault lies in what was read last."""

    def __init__(self, message: str, lexeme: Lexeme | None = None) -> None:
        super().__init__(message)
        self.lexeme = lexeme


class Scanner:
    def __init__(self, terminals: Iterable[TerminalDef]) -> None:
        ordered = sorted(terminals, key=lambda terminal: (-terminal.priority, -len(terminal.pattern.value)))
        self.literals = {each.pattern.value: each.name for each in ordered if each.pattern.type == "str"}
        patterns = [f"(?P<{each.name}>{each.pattern.value})" for each in ordered if each.pattern.type == "re"]
        # Keywords are matched as names or modifiers, and told apart by their text.
        pairs = [re.escape(text) for text in self.literals if len(text) == 2]
        other = "|".join([*pairs, r"/\*", r"[\s\S]"])
        self._pattern = re.compile(rf"\s*+(?:{'|'.join(patterns)}|(?P<{STRAY}>{other})|\Z)", re.ASCII)

    def scan(self, text: str, marks: list[Comment]) -> Iterator[Lexeme]:
        """Every lexeme and then `END`. Marks may stand anywhere, so they go to `marks` and not to the parser."""
        literals = self.literals
        line, counted, depth = 1, 0, 0
        for match in self._pattern.finditer(text):
            kind = match.lastgroup
            if kind is None:
                break
            word, offset = match[kind], match.start(kind)
            line += text.count("\n", counted, offset)
            counted = offset
            if kind == "COMMENT":
                if mark := _MARK.match(word):
                    marks.append(Comment(mark[1].rstrip(), line))
                continue
            lexeme = Lexeme(literals.get(word, kind), word, line, offset)
            if word in _NESTING:
                depth += _NESTING[word]
                if depth > _DEEPEST_NESTING:
                    raise MalformedError(f"brackets are nested more than {_DEEPEST_NESTING} deep", lexeme)
            yield lexeme
        yield Lexeme(END, "", line, counted)
