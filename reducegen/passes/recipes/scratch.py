"""Shared memory through which subgroups hand each other their totals."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from reducegen.ir.builder import Builder
from reducegen.ir.ops import Array, Const, Operand, PredicatedStore
from reducegen.ir.types import U32, Scalar
from reducegen.passes.recipes.lanes import Values
from reducegen.passes.words import WIDEST_ACCESS, from_words, padded_for_wide_access, to_words, word_count


class WordSlots:
    """A slot for each of `count` totals, padded so that neighbours can be read with wide loads."""

    def __init__(
        self, b: Builder, types: Sequence[Scalar], count: int, allocate: Callable[[int], tuple[Array, Operand]]
    ) -> None:
        """`allocate` gives that many shared words, and the index of the first."""
        self.b, self.types = b, types
        self.stride = padded_for_wide_access(word_count(self.types))
        self.array, self.base = allocate(self.stride << (count - 1).bit_length())

    def write(self, condition: Operand, slot: Operand, values: Values) -> None:
        b, words = self.b, to_words(self.b, values)
        words += [Const(U32, 0)] * (self.stride - len(words))
        for at in range(0, self.stride, WIDEST_ACCESS):
            operands = (condition, self._index(slot, at), *words[at : at + WIDEST_ACCESS])
            b.emit(PredicatedStore(operands=operands, array=self.array, span=b.span))

    def read(self, first: Operand, count: int) -> list[Values]:
        words: Values = []
        while left := count * self.stride - len(words):
            width = min(WIDEST_ACCESS, 1 << (left.bit_length() - 1))
            words += self.b.load(self.array, [self._index(first, len(words))], width)
        return [from_words(self.b, self.types, words[at:]) for at in range(0, len(words), self.stride)]

    def _index(self, slot: Operand, word: int) -> Operand:
        b = self.b
        return b.add(b.add(b.mul(slot, self.stride), self.base), word)
