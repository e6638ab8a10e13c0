"""Runs the LALR tables over a text, and builds each node as its rule is reduced.

Lark's own parser takes three times as long, most of it in the chain of rules that give the operators their precedence.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any, NamedTuple

from reducegen.grammar.tables import END, Rule, Tables, tables

Build = Callable[[str, int, int, list[Any]], Any]  # from a rule's method, its start and end, and its children


class Token(NamedTuple):
    text: str
    start: int


@dataclass
class UnexpectedText(Exception):
    start: int
    text: str | None  # the token, which is empty at the end of the file; None if no token starts here
    accepted: set[str]  # the terminals that could have come


def run(text: str, build: Build) -> Any:
    table = tables()
    actions, rules, patterns, skip = table.actions, table.rules, table.patterns, _scanner(table.ignored)
    states, values, starts, end = [table.first_state], list[Any](), list[int](), 0
    while True:
        gap = skip(text, end)
        start = gap.end() if gap else end
        found = _scanner(patterns[states[-1]])(text, start)
        terminal = str(found.lastgroup) if found else END if start == len(text) else ""
        while (action := actions[states[-1]].get(terminal)) is not None and action < 0:
            rule = rules[~action]
            if rule.is_link:
                states[-1] = actions[states[-2]][rule.origin]
                continue
            base = len(values) - rule.size
            first = starts[base] if rule.size else start
            values[base:], starts[base:] = [_reduced(rule, values[base:], first, end, build)], [first]
            states[base + 1 :] = [actions[states[base]][rule.origin]]
        if found and action is not None:
            states.append(action)
            values.append(Token(found[0], start))
            starts.append(start)
            end = found.end()
        elif terminal == END and states[-1] == table.last_state:
            return values[0]
        else:
            found = found or _scanner(table.any_terminal)(text, start)
            accepted = {symbol for symbol in actions[states[-1]] if _is_accepted(table, states, symbol)}
            raise UnexpectedText(start, found[0] if found else "" if terminal else None, accepted)


@cache
def _scanner(pattern: str) -> Callable[[str, int], re.Match[str] | None]:
    return re.compile(pattern).match


def _reduced(rule: Rule, parts: Sequence[Any], start: int, end: int, build: Build) -> Any:
    children: list[Any] = []
    for how, position in rule.picks:
        if how != "splice":
            children.append(parts[position] if how == "take" else None)
        elif children:
            children += parts[position]
        else:
            children = parts[position]  # a copy would make a long list quadratic
    if rule.method is None:
        return children
    return children[0] if rule.yields_only_child and len(children) == 1 else build(rule.method, start, end, children)


def _is_accepted(table: Tables, states: Sequence[int], symbol: str) -> bool:
    """LALR merges states, so a row may allow a reduction after which the symbol cannot be shifted."""
    stack = list(states)
    while (action := table.actions[stack[-1]].get(symbol)) is not None and action < 0:
        rule = table.rules[~action]
        del stack[len(stack) - rule.size :]
        stack.append(table.actions[stack[-1]][rule.origin])
    return action is not None
