"""Makes a failing input smaller for as long as it fails in the same way."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import replace

from fuzz.programs import Program
from fuzz.syntax import Code, Lines, code

Node = Code | Lines

_PLAINER: tuple[Callable[[Program], Program], ...] = (
    lambda p: replace(p, settings=replace(p.settings, prefer=None, tune="throughput", strategy="auto")),
    lambda p: replace(p, settings=replace(p.settings, hide_constants=False)),
    lambda p: replace(p, settings=replace(p.settings, vary_layouts=False)),
    lambda p: replace(p, settings=replace(p.settings, vary_order=False)),
    lambda p: replace(p, grid=(1, 1, 1), spare=0),
    lambda p: replace(p, cluster=1),
    lambda p: replace(p, block=(32, 1, 1)),
)


def shrink_program(program: Program, still_fails: Callable[[Program], bool]) -> Program:
    while True:
        before = program
        for simpler in _PLAINER:
            candidate = simpler(program)
            program = candidate if candidate != program and still_fails(candidate) else program

        def fails_as(tree: Node, program: Program = program) -> bool:
            return isinstance(tree, Code) and still_fails(replace(program, tree=tree))

        tree = _shrink(program.tree, fails_as)
        assert isinstance(tree, Code)
        program = replace(program, tree=tree)
        if program == before:
            return program


def _shrink(node: Node, fails: Callable[[Node], bool]) -> Node:
    """From the top down, and from the last part to the first, since only later statements can use a name."""
    if isinstance(node, Lines):
        node = _shrink_lines(node, fails)
    else:
        while simpler := next(filter(fails, _simpler(node)), None):
            node = simpler
    for at in reversed(range(len(node.parts))):

        def with_part(part: Node, node: Node = node, at: int = at) -> Node:
            return replace(node, parts=(*node.parts[:at], part, *node.parts[at + 1 :]))

        node = with_part(_shrink(node.parts[at], lambda part, whole=with_part: fails(whole(part))))  # type: ignore[misc]
    return node


def _shrink_lines(lines: Lines, fails: Callable[[Node], bool]) -> Lines:
    half = len(lines.parts) // 2
    if half > 1 and fails(start := Lines(lines.parts[:half])):
        return _shrink_lines(start, fails)
    for at in reversed(range(len(lines.parts))):
        bodies = [body.parts for body in _nearest_bodies(lines.parts[at])]
        candidates = (Lines((*lines.parts[:at], *kept, *lines.parts[at + 1 :])) for kept in [(), *bodies])
        lines = next(filter(fails, candidates), lines)
    return lines


def _nearest_bodies(node: Node) -> Iterator[Lines]:
    for part in node.parts:
        yield from [part] if isinstance(part, Lines) else _nearest_bodies(part)


def _simpler(node: Code) -> Iterator[Code]:
    if not node.type:
        return
    for leaf in (f"{node.type}(1)", f"x_{node.type}[at]"):
        if node.form == leaf:
            return
        yield code(leaf, type=node.type)
    for part in _nearest_expressions(node):
        if part.type is node.type:
            yield part
        elif len(str(part)) + 8 < len(str(node)):
            yield code(f"{node.type}($)", part, type=node.type)


def _nearest_expressions(node: Node) -> Iterator[Code]:
    for part in node.parts:
        if isinstance(part, Code):
            yield from [part] if part.type else _nearest_expressions(part)


def shrink_text(text: str, still_fails: Callable[[str], bool]) -> str:
    """Cuts out ever shorter stretches."""
    length = len(text) // 2
    while length:
        for start in reversed(range(0, len(text), length)):
            shorter = text[:start] + text[start + length :]
            text = shorter if still_fails(shorter) else text
        length //= 2
    return text
