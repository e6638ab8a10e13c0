"""Values of any type as u32 words, which is how they cross lanes and scratch memory."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from reducegen.ir.builder import Builder
from reducegen.ir.ops import Operand
from reducegen.ir.types import BOOL, U32, U64, Scalar, unsigned

WIDEST_ACCESS = 4  # words


def word_count(types: Sequence[Scalar]) -> int:
    return sum(max(1, type.bits // 32) for type in types)


def padded_for_wide_access(words: int) -> int:
    return words if words < 3 else words + -words % WIDEST_ACCESS


def to_words(b: Builder, values: Sequence[Operand]) -> list[Operand]:
    """The low word of each value comes first."""
    words = []
    for value in values:
        bits = value if value.type is BOOL else b.bitcast(value, unsigned(value.type.bits))
        words.append(b.convert(bits, U32))
        if bits.type is U64:
            words.append(b.convert(b.shr(bits, 32), U32))
    return words


def from_words(b: Builder, types: Sequence[Scalar], words: Iterable[Operand]) -> list[Operand]:
    values, remaining = [], iter(words)
    for type in types:
        bits = b.convert(next(remaining), type if type is BOOL else unsigned(type.bits))
        if type.bits == 64:
            bits = b.or_(bits, b.shl(b.convert(next(remaining), U64), 32))
        values.append(b.bitcast(bits, type))
    return values
