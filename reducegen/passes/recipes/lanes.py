"""What recipes are written with: shuffles of any type, monoids, and the shape of the block."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Protocol

from reducegen.ir.builder import Builder
from reducegen.ir.ops import (
    Const,
    Monoid,
    NativeReduce,
    Opcode,
    Operand,
    Shuffle,
    ShuffleMode,
    Value,
    Vote,
)
from reducegen.ir.rewrite import combine
from reducegen.ir.types import BOOL, I32, U32, U64, Scalar
from reducegen.passes.request import Request
from reducegen.passes.words import from_words, to_words
from reducegen.targets import Target

Values = list[Operand]


def flat(parts: Sequence[Values]) -> Values:
    return [value for part in parts for value in part]


class Slots(Protocol):
    """Shared memory for a few totals. It is safe to write now, and to read after one barrier."""

    def write(self, condition: Operand, slot: Operand, values: Values) -> None: ...

    def read(self, first: Operand, count: int) -> list[Values]:
        """`count` neighbours. `first` is a multiple of the least power of two that covers them."""


class Lanes(ABC):
    def __init__(self, builder: Builder, threads: int, target: Target) -> None:
        self.b = builder
        self.threads = threads
        self.features = target.features
        self.size = target.subgroup_size
        self.log2_size = target.log2_subgroup_size
        self.subgroups = -(-self.threads // self.size)
        self.ballot_type = U64 if self.size > 32 else U32

    @abstractmethod
    def serve(self, requests: Sequence[Request], values: Sequence[Values]) -> list[Values]:
        """Emits independent collectives of a narrower scope, each by its own best recipe."""

    @abstractmethod
    def slots(self, types: Sequence[Scalar], count: int, *, takes_turns: bool = True) -> Slots:
        """A site with two barriers need not take turns: one of them is between the reads and the next writes."""

    def lane(self) -> Operand:
        return self.b.coordinate("lane")

    def subgroup_id(self) -> Operand:
        return self.b.coordinate("subgroup_id")

    def lane_has(self, bit: int) -> Operand:
        return self.b.ne(self.b.and_(self.lane(), bit), 0)

    def last_lane(self, log2_size: int) -> Operand | None:
        """The highest lane that exists in this subgroup; None if groups of this size are always full."""
        if self.threads % (1 << log2_size) == 0:
            return None
        if self.subgroups == 1:
            return Const.of(I32, self.threads - 1)
        b = self.b
        return b.compute(Opcode.MIN, b.sub(self.threads - 1, b.mul(self.subgroup_id(), self.size)), self.size - 1)

    def combine_if(self, condition: Operand, monoid: Monoid, left: Values, right: Values, otherwise: Values) -> Values:
        return self.b.branch(condition, lambda: combine(self.b, monoid, left, right), lambda: otherwise)

    def shuffle(
        self, mode: ShuffleMode, values: Values, source: Operand | int, log2_width: int | None = None
    ) -> Values:
        b, width = self.b, self.log2_size if log2_width is None else log2_width
        source = Const.of(I32, source) if isinstance(source, int) else source
        moved = [
            b.emit(Shuffle(results=(Value(U32),), operands=(word, source), mode=mode, log2_width=width, span=b.span))[0]
            for word in to_words(b, values)
        ]
        return from_words(b, [value.type for value in values], moved)

    def native_reduce(self, opcode: Opcode, value: Operand) -> Operand:
        b = self.b
        return b.emit(NativeReduce(results=(Value(value.type),), operands=(value,), opcode=opcode, span=b.span))[0]

    def ballot(self, flag: Operand) -> Operand:
        return self.b.emit(Vote(results=(Value(self.ballot_type),), operands=(flag,), kind="ballot", span=self.b.span))[
            0
        ]

    def any_in_group(self, flag: Operand, log2_size: int) -> Operand:
        b = self.b
        if log2_size == self.log2_size:
            return b.emit(Vote(results=(Value(BOOL),), operands=(flag,), kind="any", span=b.span))[0]
        return b.ne(b.and_(self.ballot(flag), self.group_mask(log2_size)), 0)

    def group_mask(self, log2_size: int) -> Operand:
        """A bit for each lane of this lane's group."""
        b, width = self.b, 1 << log2_size
        bits = Const.of(self.ballot_type, (1 << width) - 1)
        return bits if width == self.size else b.shl(bits, b.convert(b.and_(self.lane(), -width), self.ballot_type))

    def prefix_mask(self, log2_size: int, inclusive: bool) -> Operand:
        """A bit for each lane of this lane's group that comes before it, or is it."""
        b = self.b
        below = b.sub(b.shl(2 if inclusive else 1, b.convert(self.lane(), self.ballot_type)), 1)
        return below if log2_size == self.log2_size else b.and_(below, self.group_mask(log2_size))
