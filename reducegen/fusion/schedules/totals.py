"""Spells the steps of a reduction, for built-in and users' combiners alike. Each works on the parts of a tuple."""

from __future__ import annotations

from collections.abc import Sequence

from reducegen.fusion.graph.nodes import Combiner
from reducegen.fusion.nest import Nest
from reducegen.fusion.schedules.scalars import function_of, literal, spell
from reducegen.fusion.schedules.text import grouped
from reducegen.fusion.schedules.tiles import NOWHERE, Along, Tile, Value, joined

Parts = list[Value]

_IDEMPOTENT = ("min", "max", "nanmin", "nanmax", "and", "or", "argmin", "argmax")


class Combining:
    def __init__(self, combiner: Combiner, tile: Tile) -> None:
        self.combiner, self.tile, self.text = combiner, tile, tile.text
        self.is_ordered = combiner.is_ordered
        self.is_plain = combiner.is_builtin and len(combiner.identity) == 1
        self.identity = [Value(literal(part)) for part in combiner.identity]
        self.wish = {"add": "sum", "mul": "product", "and": "all", "or": "any"}.get(combiner.name) or "total"

    def let(self, expression: str, along: Along) -> Parts:
        return [Value(name, along) for name in self.text.let_parts(self.wish, expression, len(self.identity))]

    def variables(self, wish: str, along: Along) -> Parts:
        starts = [self.tile.spread(part, along) for part in self.identity]
        return [Value(self.text.let(wish, start.text, "var"), start.along) for start in starts]

    def assign(self, variables: Parts, expression: str) -> None:
        self.text.line(f"{as_tuple(variables)} = {expression};")

    def pair(self, left: Parts, right: Parts) -> str:
        if self.is_plain:
            return spell(self.combiner.results[0], [left[0].text, right[0].text], self.text)  # type: ignore[arg-type]
        return f"{function_of(self.combiner, self.text)}({as_tuple(left)}, {as_tuple(right)})"

    def masked(self, parts: Parts, mask: Value) -> Parts:
        """Padding repeats a row's last element, which does no harm to a maximum and its like."""
        if mask.text == "true" or (self.combiner.is_builtin and self.combiner.name in _IDEMPOTENT):
            return parts
        return self.only(parts, mask)

    def only(self, parts: Parts, mask: Value) -> Parts:
        return [
            Value(f"where({mask}, {part}, {other})", part.along | mask.along)
            for part, other in zip(parts, self.identity, strict=True)
        ]

    def in_thread(self, parts: Parts, axes: Along) -> Parts:
        axes &= self.tile.whole
        if not axes:
            return parts
        along = joined(parts) & ~axes
        return self.over(
            parts, f", axis={self.tile.numbers(axes)}, keepdims=true" if along else self._all_axes(), along
        )

    def _all_axes(self) -> str:
        return f", axis={self.tile.numbers(self.tile.whole)}" if len(self.tile.sizes) > 1 else ""

    def over(self, parts: Parts, axes: str, along: Along) -> Parts:
        """The tree inside one thread, over the axes that the keywords name."""
        if self.is_plain or not self.combiner.is_builtin:
            return self.let(self._call("thread.reduce", parts, axes), along)
        values, indices = (self.tile.let("candidates", part) for part in parts)
        best = self.text.let("best", f"thread.reduce_{self.combiner.name.removeprefix('arg')}({values}{axes})")
        wins = (
            f"({values} == {best}) | isnan({values})"
            if self.combiner.identity[0].type.is_float
            else f"{values} == {best}"
        )
        first = self.text.let("position", f"thread.reduce_min(where({wins}, {indices}, {self.identity[1]}){axes})")
        return [Value(best, along), Value(first, along)]

    def collective(self, scope: str, parts: Parts, rest: str = "") -> Parts:
        return self.let(self._call(f"{scope}.reduce_all", parts, rest), joined(parts))

    def _call(self, function: str, parts: Parts, rest: str) -> str:
        if self.combiner.is_builtin:
            return f"{function}_{self.combiner.name}({', '.join(part.text for part in parts)}{rest})"
        return (
            f"{function}({as_tuple(parts)}, {function_of(self.combiner, self.text)}, {as_tuple(self.identity)}{rest})"
        )


class Combinings:
    """All of a group's combiners as one, on all their parts in a row."""

    def __init__(self, nest: Nest, tile: Tile) -> None:
        self.text = tile.text
        self.each = [Combining(reduction.combiner, tile) for reduction in nest.group.reductions]
        self.identity = [part for combining in self.each for part in combining.identity]
        self.types = [part.type for combining in self.each for part in combining.combiner.identity]
        self.is_ordered = any(combining.is_ordered for combining in self.each)
        self.commutes = all(combining.is_plain for combining in self.each)

    def pair(self, left: Parts, right: Parts) -> Parts:
        results: Parts = []
        for combining in self.each:
            own = slice(len(results), len(results) + len(combining.identity))
            results += combining.let(combining.pair(left[own], right[own]), NOWHERE)
        return results

    def let(self, wish: str, parts: Parts, keyword: str = "let") -> Parts:
        return [Value(self.text.let(wish, part.text, keyword)) for part in parts]

    def assign(self, places: Parts, parts: Parts) -> None:
        for place, part in zip(places, parts, strict=True):
            self.text.line(f"{place} = {part};")


def chosen(condition: str, yes: Parts, no: Parts) -> Parts:
    return [Value(f"where({condition}, {a}, {b})") for a, b in zip(yes, no, strict=True)]


def as_tuple(parts: Sequence[Value]) -> str:
    return grouped([part.text for part in parts])
