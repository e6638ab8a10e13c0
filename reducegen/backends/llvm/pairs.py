"""Keeps vectors of 16-bit floats two to a register, from a load and across branches and loops.

LLVM would split them straight after the load. That doubles their registers, and makes the thread wait for the load.
"""

from __future__ import annotations

from collections.abc import Sequence
from itertools import groupby

from reducegen.backends.llvm.text import FunctionWriter, Typed

_HALVES = ("half", "bfloat")


class Pairs:
    def __init__(self, writer: FunctionWriter) -> None:
        self.w = writer
        self.origins: dict[Typed, tuple[Typed, int]] = {}  # the word that a half came from, and its place in it

    def join(self, values: Sequence[Typed]) -> list[Typed]:
        remaining = iter(values)
        return [
            self._word(next(remaining), next(remaining)) if is_pair else next(remaining)
            for _, is_pair in _layout([value.type for value in values])
        ]

    def split(self, parts: Sequence[Typed], types: Sequence[str]) -> list[Typed]:
        w, values = self.w, []
        for part, (type, is_pair) in zip(parts, _layout(types), strict=True):
            if not is_pair:
                values.append(part)
                continue
            for place, bits in enumerate((part, w.binary("lshr", part, 16))):
                values.append(w.cast("bitcast", w.cast("trunc", bits, "i16"), type))
                self.origins[values[-1]] = part, place
        return values

    def widen(self, bfloat: Typed) -> Typed:
        """To a float, in one instruction."""
        word, place = self.origins.get(bfloat) or (self._bits(bfloat), 0)
        bits = self.w.binary("and", word, 0xFFFF0000) if place else self.w.binary("shl", word, 16)
        return self.w.cast("bitcast", bits, "float")

    def _word(self, low: Typed, high: Typed) -> Typed:
        word, place = self.origins.get(low, (low, 1))
        if place == 0 and self.origins.get(high) == (word, 1):
            return word
        pair = Typed(f"<2 x {low.type}>", "poison")
        for place, half in enumerate((low, high)):
            pair = self.w.pure(pair.type, f"insertelement {pair}, {half}, i32 {place}")
        return self.w.cast("bitcast", pair, "i32")

    def _bits(self, half: Typed) -> Typed:
        return self.w.cast("zext", self.w.cast("bitcast", half, "i16"), "i32")


def joined_types(types: Sequence[str]) -> list[str]:
    return ["i32" if is_pair else type for type, is_pair in _layout(types)]


def _layout(types: Sequence[str]) -> list[tuple[str, bool]]:
    layout = []
    for type, alike in groupby(types):
        count = len(list(alike))
        pairs = count // 2 if type in _HALVES else 0
        layout += [(type, True)] * pairs + [(type, False)] * (count - 2 * pairs)
    return layout
