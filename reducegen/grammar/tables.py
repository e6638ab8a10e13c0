"""The LALR(1) tables that lark builds from rk.lark, as plain data.

Building them takes longer than the rest of a compile, so they are kept on disk, and lark is imported only on a miss.
"""

from __future__ import annotations

from collections.abc import Collection
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Literal, NamedTuple

from reducegen.cache import load, store

if TYPE_CHECKING:
    from lark.grammar import Rule as LarkRule
    from lark.lexer import TerminalDef

END = "$END"

Pick = tuple[Literal["take", "splice", "absent"], int]  # what becomes of a rule's symbol, or of one that it leaves out


class Rule(NamedTuple):
    origin: str
    size: int
    picks: tuple[Pick, ...]
    method: str | None  # of the builder; None for a list that its parent splices
    yields_only_child: bool  # a `?rule`, if it has just one
    is_link: bool  # such a rule with one symbol, which leaves the values as they are


class Tables(NamedTuple):
    actions: list[dict[str, int]]  # by state and symbol: the next state, or `~n` to reduce by rule n
    rules: list[Rule]
    first_state: int
    last_state: int
    patterns: list[str]  # for each state, a named group for each terminal that it can take
    any_terminal: str
    ignored: str


@cache
def tables() -> Tables:
    if not isinstance(found := load("grammar", ()), Tables):
        store("grammar", (), found := _build())
    return found


def _build() -> Tables:
    from lark import Lark

    grammar = Lark(Path(__file__).with_name("rk.lark").read_text(encoding="utf-8"), parser="lalr")
    table = grammar.parse_interactive("").parser_state.parse_conf.parse_table
    numbers = {rule: ~number for number, rule in enumerate(grammar.rules)}
    actions = [
        {str(symbol): numbers.get(goal, goal) for symbol, (_, goal) in table.states[state].items()}
        for state in range(len(table.states))
    ]
    ignored = [each.pattern.to_regexp() for each in grammar.terminals if each.name in grammar.ignore_tokens]
    return Tables(
        actions,
        list(map(_rule, grammar.rules)),
        table.start_states["start"],
        table.end_states["start"],
        [_pattern(grammar.terminals, row) for row in actions],
        _pattern(grammar.terminals, {symbol for row in actions for symbol in row}),
        f"(?:{'|'.join(ignored)})*+",
    )


def _rule(rule: LarkRule) -> Rule:
    """By lark's own conventions: quoted text is dropped, a `_rule` is spliced, and an absent `[part]` is None."""
    picks, symbols = list[Pick](), enumerate(rule.expansion)
    for is_absent in rule.options.empty_indices or [False] * len(rule.expansion):
        if is_absent:
            picks.append(("absent", 0))
            continue
        position, symbol = next(symbols)
        if not symbol.is_term:
            picks.append(("splice" if symbol.name.startswith("_") else "take", position))
        elif rule.options.keep_all_tokens or not getattr(symbol, "filter_out", False):
            picks.append(("take", position))
    origin = str(rule.origin.name)
    method = None if origin.startswith("_") else str(rule.alias or origin)
    size, yields_only_child = len(rule.expansion), rule.options.expand1 and not rule.alias
    is_link = yields_only_child and size == 1 and picks == [("take", 0)]
    return Rule(origin, size, tuple(picks), method, yields_only_child, is_link)


def _pattern(terminals: Collection[TerminalDef], wanted: Collection[str]) -> str:
    """The longest terminal comes first, and a keyword before a name, which it must not be the start of."""
    chosen = [each for each in terminals if each.name in wanted]
    chosen.sort(key=lambda each: (-each.priority, each.name == "NAME", -each.pattern.max_width))
    boundary = "(?![A-Za-z0-9_])" if "NAME" in wanted else ""
    groups = (f"(?P<{t.name}>{t.pattern.to_regexp()}{boundary * t.pattern.value.isalpha()})" for t in chosen)
    return "|".join(groups) or "(?!)"
