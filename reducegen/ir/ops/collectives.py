"""Operations across threads, as the source writes them."""

from __future__ import annotations

from dataclasses import dataclass
from enum import StrEnum, auto
from typing import ClassVar, Literal

from reducegen.ir.ops.operation import Effect, Operation, Region, Scope
from reducegen.ir.ops.values import Const
from reducegen.ir.types import Scalar


class Kind(StrEnum):
    """Who receives what."""

    REDUCE = auto()
    REDUCE_ALL = auto()
    INCLUSIVE = auto()
    EXCLUSIVE = auto()
    SEGMENTED = auto()

    @property
    def is_reduction(self) -> bool:
        return self in (Kind.REDUCE, Kind.REDUCE_ALL)


class Strategy(StrEnum):
    AUTO = auto()
    SHUFFLE = auto()
    REDUX = auto()


@dataclass(frozen=True, slots=True, eq=False)
class Monoid:
    """An associative way to combine tuples. `combine` takes the left tuple's parts, then the right one's."""

    name: str
    combine: Region
    identity: tuple[Const, ...]
    builtin: bool
    is_built_from_builtins: bool = False  # several of them side by side, which recipes treat as a user's

    @property
    def is_users(self) -> bool:
        """Whether its laws are the source's promise."""
        return not (self.builtin or self.is_built_from_builtins)

    @property
    def types(self) -> tuple[Scalar, ...]:
        return tuple(part.type for part in self.identity)


@dataclass(frozen=True, slots=True, eq=False, kw_only=True)
class Collective(Operation):
    """A reduction or scan. Operands: the monoid's parts, then for a segmented scan the head flag.

    A grid reduction ends the kernel for all threads but one. In a kernel with a grid scan, `block_id` counts the
    blocks in the order in which they start.
    The parts are bool or at least 32 bits wide, unless the monoid is the user's.
    """

    call: str  # as the source spells it
    scope: Scope
    kind: Kind
    monoid: Monoid
    log2_size: int  # of the lanes in a group; for a wider scope, of the subgroup
    strategy: Strategy | None = None

    @property
    def is_grid_scan(self) -> bool:
        return self.scope is Scope.GRID and not self.kind.is_reduction

    @property
    def effects(self) -> Effect:
        return Effect.CONVERGENT | Effect.OBSERVED | (Effect.DIVERTS if self.scope is Scope.GRID else Effect.NONE)


class ShuffleMode(StrEnum):
    INDEX = auto()
    XOR = auto()
    DOWN = auto()
    UP = auto()


@dataclass(frozen=True, slots=True, eq=False, kw_only=True)
class ShuffleCall(Operation):
    """A shuffle as the source writes it. Operands: values of any type, then an i32 lane, mask or distance.

    A lane or mask counts modulo the subgroup size. Where the source lane does not exist, a thread keeps its value.
    Over a block it is a broadcast: the mode is `INDEX`, and all threads give the same rank, which is one of theirs.
    """

    call: str
    mode: ShuffleMode
    scope: Scope = Scope.SUBGROUP

    effects: ClassVar = Effect.CONVERGENT | Effect.OBSERVED


@dataclass(frozen=True, slots=True, eq=False, kw_only=True)
class Vote(Operation):
    """Over the lanes that exist. A ballot is a u32, or a u64 where a subgroup has 64 lanes.

    `match_any` takes a bool or an unsigned integer, and gives each lane the ballot of those that hold its own value.
    After the passes it remains only on a target with `Feature.MATCH`, on a u32 or a u64.
    """

    kind: Literal["ballot", "any", "all", "match_any"]

    effects: ClassVar = Effect.CONVERGENT

    @property
    def is_unanimous(self) -> bool:
        """Whether every lane gets the same result."""
        return self.kind != "match_any"
