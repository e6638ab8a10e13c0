"""A table of cases as nested conditions in C++."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TypeAlias

from reducegen.backends.cuda_header.text import indented

Key: TypeAlias = tuple[int | str, ...]
Lines: TypeAlias = tuple[str, ...]


def decided(cases: Mapping[Key, Lines], subjects: Sequence[str], keyword: str = "if constexpr") -> list[str]:
    """Each part of a key is a value of that subject. A key that is absent cannot happen, so it takes any arm."""
    if len(outcomes := set(cases.values())) == 1:
        return list(outcomes.pop())
    tables: dict[int | str, dict[Key, Lines]] = {}
    for key, lines in sorted(cases.items(), key=lambda case: case[0][0] if isinstance(case[0][0], int) else 0):
        tables.setdefault(key[0], {})[key[1:]] = lines
    arms: list[tuple[list[int | str], dict[Key, Lines]]] = []
    for value, table in tables.items():
        for values, merged in arms:
            own, others = set(table.values()), set(merged.values())
            if (own <= others or own >= others) and all(merged.get(key, each) == each for key, each in table.items()):
                values.append(value)
                merged.update(table)
                break
        else:
            arms.append(([value], table))
    bodies = [decided(table, subjects[1:], keyword) for _, table in arms]
    if len(arms) == 1:
        return bodies[0]
    heads = [
        f"{'else ' * bool(at)}{keyword} ({_condition(subjects[0], values, arms[at + 1][0][0])})"
        for at, (values, _) in enumerate(arms[:-1])
    ]
    written: list[str] = []
    for head, body in zip([*heads, "else"], bodies, strict=True):
        opening = f"{written.pop()} {head}" if written[-1:] == ["}"] else head
        written += [f"{opening} {body[0]}"] if len(body) == 1 else [f"{opening} {{", *indented(body), "}"]
    return written


def _condition(subject: str, values: Sequence[int | str], next_least: int | str) -> str:
    if isinstance(values[-1], int) and values[-1] < int(next_least):
        return f"{subject} <= {values[-1]}"
    return f"{subject} == {values[0]}" if len(values) == 1 else f"one_of({subject}, {', '.join(map(str, values))})"
