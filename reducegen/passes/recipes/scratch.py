"""Shared memory through which subgroups hand each other their totals."""

from __future__ import annotations

from collections.abc import Sequence

from reducegen.ir.ops import Const, Operand, PredicatedStore
from reducegen.ir.types import U32, Scalar
from reducegen.passes.recipes.lanes import Lanes, Values
from reducegen.passes.words import WIDEST_ACCESS, from_words, padded_for_wide_access, to_words, word_count


class Slots:
    """A slot for each of `count` totals, padded so that neighbours can be read with wide loads."""

    def __init__(self, lanes: Lanes, types: Sequence[Scalar], count: int) -> None:
        self.lanes, self.types = lanes, types
        self.stride = padded_for_wide_access(word_count(self.types))
        self.array, self.base = lanes.scratch(self.stride << (count - 1).bit_length())

    def write(self, condition: Operand, slot: Operand, values: Values) -> None:
        b, words = self.lanes.b, to_words(self.lanes.b, values)
        words += [Const(U32, 0)] * (self.stride - len(words))
        for at in range(0, self.stride, WIDEST_ACCESS):
            operands = (condition, self._index(slot, at), *words[at : at + WIDEST_ACCESS])
            b.emit(PredicatedStore(operands=operands, array=self.array, span=b.span))

    def read(self, first: Operand, count: int) -> list[Values]:
        """`count` neighbours. `first` is a multiple of the least power of two that covers them."""
        words: Values = []
        while left := count * self.stride - len(words):
            width = min(WIDEST_ACCESS, 1 << (left.bit_length() - 1))
            words += self.lanes.b.load(self.array, [self._index(first, len(words))], width)
        return [from_words(self.lanes.b, self.types, words[at:]) for at in range(0, len(words), self.stride)]

    def _index(self, slot: Operand, word: int) -> Operand:
        b = self.lanes.b
        return b.add(b.add(b.mul(slot, self.stride), self.base), word)
