"""The text of one kernel as it grows: its parameters, its helper functions, and its body."""

from __future__ import annotations

import re
from collections.abc import Hashable, Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

from reducegen.fusion.graph.nodes import Buffer
from reducegen.fusion.graph.sizes import Int, key_of
from reducegen.ir.types import SCALARS, Scalar

# The words that generated code needs for themselves.
_RESERVED = """
    kernel fn let var const shared if else for in while break continue return import true false inf nan out inout
    grid block cluster subgroup thread thread_id block_id block_dim grid_dim global_id range arange reshape broadcast
    bitcast abs min max nanmin nanmax sqrt floor ceil trunc round copysign isnan isinf isfinite popcount pow ceil_div
    exp exp2 expm1 tanh log log2 log10 log1p sin cos tan fast_exp where a b
"""
_LONGEST_NAME = 40
_WIDTH = 120


class ArrayParameter(NamedTuple):
    name: str
    buffer: Buffer
    vector: int  # the elements in each of its rows
    is_written: bool
    has_rows: bool  # whether it has two axes

    @property
    def size(self) -> Int:
        return self.buffer.size // self.vector

    def __str__(self) -> str:
        # A caller's array may have gaps between its elements, which must keep their values.
        access = (
            "" if not self.is_written else "inout " if self.buffer.is_argument or self.buffer.is_updated else "out "
        )
        return f"{self.name}: {access}{self.buffer.element}[{self.name}_size{f', {self.vector}' * (self.vector > 1)}]"


class ScalarParameter(NamedTuple):
    name: str
    type: Scalar
    expression: str  # in Python


class Text:
    def __init__(self) -> None:
        self.arrays: dict[Hashable, ArrayParameter] = {}
        self.scalars: dict[Hashable, ScalarParameter] = {}
        self.functions: dict[str, str] = {}
        self.lines: list[str] = []
        self._indent = 1
        self._names = {*_RESERVED.split(), *SCALARS}

    def name(self, wish: str) -> str:
        wish = re.sub(r"\W", "", wish, flags=re.ASCII).lstrip("_0123456789")[:_LONGEST_NAME] or "value"
        name, number = wish, 1
        while name in self._names or f"{name}_size" in self._names:
            name, number = f"{wish}{'_' * wish[-1].isdigit()}{number + 1}", number + 1
        self._names.update((name, f"{name}_size"))
        return name

    def line(self, line: str) -> None:
        self.lines.append("    " * self._indent + line if line else "")

    def let(self, wish: str, expression: str, keyword: str = "let") -> str:
        if expression in self._names and keyword == "let":
            return expression
        self.line(f"{keyword} {(name := self.name(wish))} = {expression};")
        return name

    def let_parts(self, wish: str, expression: str, count: int) -> list[str]:
        names = [self.name(wish) for _ in range(count)]
        self.line(f"let {grouped(names)} = {expression};")
        return names

    @contextmanager
    def block(self, head: str) -> Iterator[None]:
        if head == "else":
            self.lines[-1] += " else {"
        else:
            self.line(f"{head} {{")
        self._indent += 1
        yield
        self._indent -= 1
        self.line("}")

    def array(self, buffer: Buffer, vector: int, is_written: bool = False) -> str:
        if (buffer, vector) not in self.arrays:
            self.arrays[buffer, vector] = ArrayParameter(self.name(buffer.name), buffer, vector, is_written, vector > 1)
        return self.arrays[buffer, vector].name

    def scalar(self, wish: str, type: Scalar, expression: Int | str, role: str | None = None) -> str:
        """Equal expressions in one role share a parameter."""
        key = role or wish, type, key_of(expression)
        if key not in self.scalars:
            self.scalars[key] = ScalarParameter(self.name(wish), type, str(expression))
        return self.scalars[key].name

    def kernel(self, name: str, comment: str, clauses: str) -> str:
        rows = [""]
        for parameter in (
            *map(str, self.arrays.values()),
            *(f"{scalar.name}: {scalar.type}" for scalar in self.scalars.values()),
        ):
            if len(rows[-1]) + len(parameter) + 6 > _WIDTH:
                rows.append("")
            rows[-1] += f" {parameter},"
        head = [f"// {comment}", f"kernel {name}(", *(f"   {row}" for row in rows), f") {clauses} {{"]
        return "\n".join([*head, *self.lines, "}\n"])


def grouped(parts: Sequence[str]) -> str:
    """A tuple, or its only part."""
    return parts[0] if len(parts) == 1 else f"({', '.join(parts)})"
