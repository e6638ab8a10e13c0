"""What collectives are lowered to. Only the passes make these."""

from __future__ import annotations

from dataclasses import dataclass
from enum import StrEnum, auto
from typing import ClassVar, Literal

from reducegen.ir.ops.collectives import ShuffleMode
from reducegen.ir.ops.memory import Order
from reducegen.ir.ops.operation import Effect, Operation
from reducegen.ir.ops.scalars import Opcode
from reducegen.ir.ops.values import Array


@dataclass(frozen=True, slots=True, eq=False, kw_only=True)
class Shuffle(Operation):
    """Moves a u32 inside aligned groups of `2**log2_width` lanes. Operands: the word, and an i32 below that width.

    A lane whose source is outside its group keeps its word. A source that does not exist gives an unspecified one.
    """

    mode: ShuffleMode
    log2_width: int

    effects: ClassVar = Effect.CONVERGENT


class RowPattern(StrEnum):
    """By AMD's names: six DPP controls, and two instructions that cross rows of 16 lanes. See `sim.rows`."""

    QUAD_PERM = auto()
    ROW_HALF_MIRROR = auto()
    ROW_MIRROR = auto()
    ROW_SHARE = auto()
    ROW_BCAST15 = auto()
    ROW_BCAST31 = auto()
    PERMLANEX16 = auto()
    READLANE = auto()


@dataclass(frozen=True, slots=True, eq=False, kw_only=True)
class RowMove(Operation):
    """Moves a u32 between fixed lanes. A lane with no source, or with one that does not exist, gets any word."""

    pattern: RowPattern
    selectors: tuple[int, ...] = ()  # the lanes that the pattern leaves open

    effects: ClassVar = Effect.CONVERGENT


@dataclass(frozen=True, slots=True, eq=False, kw_only=True)
class NativeReduce(Operation):
    """One instruction that gives every lane the total of the subgroup's lanes that exist."""

    opcode: Opcode

    effects: ClassVar = Effect.CONVERGENT


@dataclass(frozen=True, slots=True, eq=False, kw_only=True)
class MatrixProduct(Operation):
    """An 8x4 by 4x8 product of f64 over 32 lanes, added to -0.

    Lane l gives A[l / 4, l % 4] and B[l % 4, l / 4], and gets D[l / 4, 2 * (l % 4)] and its right neighbour.
    """

    effects: ClassVar = Effect.CONVERGENT


@dataclass(frozen=True, slots=True, eq=False, kw_only=True)
class PredicatedStore(Operation):
    """A store to u32 scratch with no branch. Operands: whether to store, an i32 index, then 1, 2 or 4 words."""

    array: Array

    effects: ClassVar = Effect.MAY_FAULT | Effect.WRITES


@dataclass(frozen=True, slots=True, eq=False, kw_only=True)
class Mark(Operation):
    """Passes a value into or out of a site unchanged, so that a proof can find it in the emitted code."""

    site: int
    direction: Literal["in", "out", "send", "receive"]
    position: int
    owed_every: int = 1  # only threads whose rank is a multiple of this are owed the value

    effects: ClassVar = Effect.OBSERVED


@dataclass(frozen=True, slots=True, eq=False, kw_only=True)
class ClusterBarrier(Operation):
    """Half of the barrier by which a cluster's blocks learn that all have started. It orders no array's accesses."""

    step: Literal["announce", "wait"]
    order: Order = Order.ACQ_REL  # `announce` may release the setting up of the mailboxes; `wait` always acquires

    effects: ClassVar = Effect.CONVERGENT | Effect.SYNCHRONISES


@dataclass(frozen=True, slots=True, eq=False, kw_only=True)
class ClusterGather(Operation):
    """Gives every thread the u32 words that the first thread of each block of its cluster holds, block after block.

    Operands: an i32 count of the times that this has run, then the words. A block's threads meet between two runs.
    """

    mailbox: Array  # for this operation alone: `HEADER_WORDS`, then room for the results of two runs
    order: Order = Order.ACQUIRE  # of the wait for the words, or relaxed; sending them always releases

    HEADER_WORDS: ClassVar = 4

    effects: ClassVar = Effect.CONVERGENT | Effect.SYNCHRONISES
