"""Symbolic sizes, so that one plan serves a class of shapes.

A `Size` has a value, for the call being planned, and a Python expression, for later calls. Whenever planning looks at
a value, the outcome is recorded as a guard. A later call whose sizes pass every guard would be planned the same way.
"""

from __future__ import annotations

import math
import operator
import re
from collections import Counter
from collections.abc import Callable, Hashable, Iterable
from contextvars import ContextVar
from typing import Any, TypeAlias

IS_IN_PRIMITIVE = ContextVar("is_in_primitive", default=False)

_COMPARISONS: dict[str, Callable[[int, int], bool]] = {"==": operator.eq, "<": operator.lt, ">": operator.gt}


class Symbols:
    """The definitions and the guards of one plan."""

    def __init__(self) -> None:
        self.steps: dict[str, str | None] = {}  # in order: an expression and its name, or a guard and None
        self.axes: dict[int, Size] = {}  # by length

    def define(self, expression: str, value: int) -> Size:
        name = expression if expression.isidentifier() else self.steps.setdefault(expression, f"s{len(self.steps)}")
        assert name
        return Size(self, 1, (name,), value)

    def guard(self, condition: str, holds: bool = True) -> bool:
        self.steps[condition if holds else f"not {condition}"] = None
        return holds

    def steps_for(self, later: Iterable[str]) -> list[tuple[str, str | None]]:
        """The guards, and the definitions that they and the later lines of Python need."""
        needed, steps = set(re.findall(r"\w+", " ".join(later))), []
        for expression, name in reversed(self.steps.items()):
            if name is None or name in needed:
                needed.update(re.findall(r"\w+", expression))
                steps.append((expression, name))
        return steps[::-1]

    def axis(self, name: str, length: int) -> Int:
        """An axis's length. Equal lengths share a symbol, and 0 and 1 are constants: each is at least 2."""
        if length < 2 or length in self.axes:
            known = self.axes.get(length, length)
            self.guard(f"{name} == {known}")
            return known
        self.guard(f"{name} > 1")
        self.axes[length] = self.define(name, length)
        return self.axes[length]


class ShapeSymbols(Symbols):
    """For a trace that wants only its results' shapes. No primitive's choice of kernel bears on those."""

    def guard(self, condition: str, holds: bool = True) -> bool:
        return holds if IS_IN_PRIMITIVE.get() else super().guard(condition, holds)

    def axis(self, name: str, length: int) -> Int:
        """Lengths that happen to be equal keep their own symbols."""
        if length < 2:
            return super().axis(name, length)
        self.axes[len(self.axes)] = size = self.define(name, length)
        return size


class Size:
    """A product of a number and named integers. That form cancels most divisions, and decides most comparisons."""

    __slots__ = ("factor", "names", "symbols", "value")

    def __init__(self, symbols: Symbols, factor: int, names: tuple[str, ...], value: int) -> None:
        self.symbols, self.factor, self.names, self.value = symbols, factor, names, value

    def __str__(self) -> str:
        terms = [str(self.factor)] * (self.factor != 1) + list(self.names)
        return terms[0] if len(terms) == 1 else f"({' * '.join(terms)})"

    def __repr__(self) -> str:
        return str(self.value)

    def __index__(self) -> int:
        self.symbols.guard(f"{self} == {self.value}")
        return self.value

    def __mul__(self, other: Int) -> Int:
        factor, names = _monomial(other)
        value = self.value * value_of(other)
        return Size(self.symbols, self.factor * factor, tuple(sorted(self.names + names)), value) if factor else 0

    def __add__(self, other: Int) -> Int:
        factor, names = _monomial(other)
        value = self.value + value_of(other)
        if names == self.names:
            return Size(self.symbols, self.factor + factor, names, value) if self.factor + factor else 0
        return self.symbols.define(f"{self} + {other}", value) if factor else self

    __radd__, __rmul__ = __add__, __mul__

    def __neg__(self) -> Int:
        return self * -1

    def __abs__(self) -> Int:
        return -self if self < 0 else self

    def __sub__(self, other: Int) -> Int:
        return self + -other

    def __rsub__(self, other: int) -> Int:
        return -self + other

    def __floordiv__(self, other: Int) -> Int:
        return _quotient(self, other)

    def __rfloordiv__(self, other: int) -> Int:
        return _quotient(other, self)

    def __mod__(self, other: Int) -> Int:
        return 0 if is_plain_multiple(self, other) else derive("{} % {}", operator.mod, self, other)

    def __rmod__(self, other: int) -> Int:
        return derive("{} % {}", operator.mod, other, self) if other else 0

    def __eq__(self, other: object) -> bool:
        return isinstance(other, int | Size) and self._compare("==", other)

    def __lt__(self, other: Int) -> bool:
        return self._compare("<", other)

    def __gt__(self, other: Int) -> bool:
        return self._compare(">", other)

    def __le__(self, other: Int) -> bool:
        return not self > other

    def __ge__(self, other: Int) -> bool:
        return not self < other

    def __bool__(self) -> bool:
        return not self._compare("==", 0)

    def _compare(self, sign: str, other: Int) -> bool:
        holds = _COMPARISONS[sign](self.value, value_of(other))
        if key_of(self) == key_of(other) or _surely_exceeds(self, other) or _surely_exceeds(other, self):
            return holds
        return self.symbols.guard(f"{self} {sign} {other}", holds)


Int: TypeAlias = "int | Size"
Shape: TypeAlias = "tuple[Int, ...]"


def value_of(size: Int) -> int:
    """With no guard: for messages and reports, never for a decision."""
    return size.value if isinstance(size, Size) else size


def key_of(item: Any) -> Hashable:
    """Equal for equal expressions, through tuples too."""
    if isinstance(item, Size):
        return item.symbols, item.factor, item.names
    return tuple(map(key_of, item)) if isinstance(item, tuple) else repr(item) if isinstance(item, float) else item


def derive(template: str, function: Callable[..., int], *sizes: Int) -> Int:
    """A function of sizes that stays symbolic. The template spells it in Python."""
    value = function(*map(value_of, sizes))
    symbols = next((size.symbols for size in sizes if isinstance(size, Size)), None)
    return symbols.define(template.format(*sizes), value) if symbols else value


def product(sizes: Iterable[Int]) -> Int:
    total: Int = 1
    for size in sizes:
        total = total * size
    return total


def ceil_div(size: Int, divisor: Int) -> Int:
    if is_plain_multiple(size, divisor):
        return size // divisor
    return derive("-(-{} // {})", lambda a, b: -(-a // b), size, divisor)


def power_of_two_from(size: Int) -> int:
    """The least power of two that is no smaller, as a constant."""
    power = 1 << max(value_of(size) - 1, 0).bit_length()
    if isinstance(size, Size):
        size.symbols.guard(f"{power // 2} < {size} <= {power}" if power > 1 else f"{size} <= 1")
    return power


def is_plain_multiple(size: Int, divisor: Int) -> bool:
    """Whether the expressions alone show it."""
    (factor, names), (by, cancelled) = _monomial(size), _monomial(divisor)
    return by != 0 and factor % by == 0 and not Counter(cancelled) - Counter(names)


def _monomial(size: Int) -> tuple[int, tuple[str, ...]]:
    return (size.factor, size.names) if isinstance(size, Size) else (size, ())


def _quotient(size: Int, divisor: Int) -> Int:
    if not isinstance(size, Size) or not is_plain_multiple(size, divisor):
        return derive("{} // {}", operator.floordiv, size, divisor)
    by, cancelled = _monomial(divisor)
    names, value = tuple((Counter(size.names) - Counter(cancelled)).elements()), size.value // value_of(divisor)
    return Size(size.symbols, size.factor // by, names, value) if names else value


def _surely_exceeds(size: Int, other: Int) -> bool:
    """By no more than that each axis is at least 2 long."""
    if not isinstance(size, Size) or size.factor < 0:
        return False
    factor, names = _monomial(other)
    axes = {axis.names[0] for axis in size.symbols.axes.values()}
    if not axes.issuperset(size.names) or Counter(names) - Counter(size.names):
        return False
    return math.ldexp(size.factor, len(size.names) - len(names)) > factor
