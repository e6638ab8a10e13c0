"""A thread's tile, and the indices of its elements."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from enum import Flag, auto
from typing import NamedTuple

from reducegen.fusion.graph.sizes import Int, derive
from reducegen.fusion.schedules.scalars import enclosed
from reducegen.fusion.schedules.schedule import Schedule
from reducegen.fusion.schedules.text import Text
from reducegen.ir.types import I32, I64, U32, Scalar

_DIVIDE = """\
// n / d for 0 <= n < 2^31, after Granlund and Montgomery. With s = ceil(log2(d)), magic is 2^(31 + s) / d + 1.
fn divide(n: i32, magic: u32, s: u32) -> i32 {
    return i32(u32(u64(2 * u32(n)) * magic >> 32) >> (s & 31));
}
"""


class Along(Flag):
    """The axes of a tile."""

    HEIGHT = auto()
    DEPTH = auto()
    VECTOR = auto()


NOWHERE = Along(0)


class Value(NamedTuple):
    """An expression, and the axes along which it has several elements. With none it is a scalar."""

    text: str
    along: Along = NOWHERE

    def __str__(self) -> str:
        return self.text


def joined(values: Iterable[Value]) -> Along:
    along = NOWHERE
    for value in values:
        along |= value.along
    return along


class Tile:
    """Axes of length 1 are left out of its register arrays. Indices lack the axis of a vector that moves as one."""

    def __init__(self, schedule: Schedule, text: Text, index: Scalar) -> None:
        sizes = {Along.HEIGHT: schedule.height, Along.DEPTH: schedule.depth, Along.VECTOR: schedule.vector}
        self.sizes = {axis: size for axis, size in sizes.items() if size > 1}
        self.whole = joined(Value("", axis) for axis in self.sizes)
        self.text, self.index, self.vector = text, index, schedule.moved_together

    def shape(self, along: Along, is_index: bool = False) -> str:
        axes = [axis for axis in self.sizes if not (is_index and axis is Along.VECTOR and self.vector > 1)]
        return ", ".join(str(self.sizes[axis] if axis in along else 1) for axis in axes)

    def numbers(self, along: Along) -> str:
        """The axes, as the language's `axis=` takes them."""
        found = [str(at) for at, axis in enumerate(self.sizes) if axis in along]
        return found[0] if len(found) == 1 else f"({', '.join(found)})"

    def counting(self, axis: Along, step: int | str = 1) -> list[Value]:
        """0, step, 2 * step and so on along an axis, as the terms to add to an index."""
        if axis not in self.sizes:
            return []
        numbers, shape = f"arange<{self.sizes[axis]}>()", self.shape(axis, axis is not Along.VECTOR)
        numbers = f"reshape<{shape}>({numbers})" if "," in shape else numbers
        return [Value(numbers if step in (1, "1") else f"{step} * {numbers}", axis)]

    def widened(self, index: Value) -> Value:
        """An array that is shaped like the indices, with the vector's axis added."""
        if self.vector == 1 or not index.along:
            return index
        return Value(f"reshape<{self.shape(index.along)}>({index})", index.along)

    def spread(self, value: Value, along: Along, is_index: bool = False) -> Value:
        along &= self.whole
        is_spread = value.along == along
        return value if is_spread else Value(f"broadcast<{self.shape(along, is_index)}>({value})", along)

    def let(self, wish: str, value: Value) -> Value:
        return Value(self.text.let(wish, value.text), value.along)

    def size(self, wish: str, size: Int, role: str | None = None) -> str:
        return self.text.scalar(wish, self.index, size, role)

    def divide(self, wishes: tuple[str, str], number: Value, divisor: Int, name: str) -> tuple[Value, Value]:
        """The quotient and the remainder."""
        size = self.size(name, divisor)
        if self.index is I64:
            quotient = f"{number} / {size}"
        else:
            self.text.functions["divide"] = _DIVIDE
            shift = derive("({} - 1).bit_length()", lambda d: (d - 1).bit_length(), divisor)
            magic = derive("(2147483648 << {}) // {} + 1", lambda s, d: (2**31 << s) // d + 1, shift, divisor)
            names = (self.text.scalar(f"{size}_{part}", U32, n) for part, n in (("magic", magic), ("shift", shift)))
            quotient = f"divide({number}, {', '.join(names)})"
        whole = self.let(wishes[0], Value(quotient, number.along))
        return whole, self.let(wishes[1], Value(f"{number} - {whole} * {size}", number.along))

    def coordinates(self, letter: str, number: Value, sizes: Sequence[Int]) -> list[Value]:
        """A row-major position, as an index for each size."""
        found = []
        for at in range(len(sizes) - 1, 0, -1):
            wishes = f"{letter}0" if at == 1 else f"{letter}_rest", f"{letter}{at}"
            number, index = self.divide(wishes, number, sizes[at], f"{letter}{at}_count")
            found.append(index)
        return [number, *reversed(found)][: len(sizes)]

    def as_index(self, expression: str) -> str:
        """Of an i32."""
        return expression if self.index is I32 else f"i64({expression})"


def added(*terms: Value | str) -> Value:
    values = [Value(term) if isinstance(term, str) else term for term in terms if str(term) != "0"]
    return Value(" + ".join(value.text for value in values) or "0", joined(values))


def both(*masks: Value | str) -> Value:
    values = [Value(mask) if isinstance(mask, str) else mask for mask in masks if str(mask) != "true"]
    texts = [enclosed(value.text) if len(values) > 1 else value.text for value in values]
    return Value(" & ".join(texts) or "true", joined(values))


def times(value: Value | str, factor: int | str) -> Value:
    value = Value(value) if isinstance(value, str) else value
    is_same = factor in (1, "1") or value.text == "0"
    return value if is_same else Value(f"{enclosed(value.text)} * {factor}", value.along)
