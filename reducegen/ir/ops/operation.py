"""What every operation declares: its operands, its results and its effects."""

from __future__ import annotations

from dataclasses import dataclass
from enum import IntFlag, StrEnum, auto
from typing import TYPE_CHECKING

from reducegen.errors import Span
from reducegen.ir.ops.values import Operand, Value

if TYPE_CHECKING:
    from reducegen.ir.ops import Op


class Effect(IntFlag):
    """What an operation does besides giving its results. One with none may be moved, copied or dropped."""

    NONE = 0
    READS = auto()  # its array, which something may write
    WRITES = auto()  # its array, or the terminal
    ATOMIC = auto()  # other threads may change what it reads at any time
    SYNCHRONISES = auto()  # no access to memory may cross it
    CONVERGENT = auto()  # the threads of a group run it together
    DIVERTS = auto()  # a thread may end in it, or stay in it for ever
    MAY_FAULT = auto()  # the CPU executor may report it, so it must run only where the source runs it
    OBSERVED = auto()  # a plan, a proof or a check needs it, even if nothing reads its results


_KEPT = Effect.WRITES | Effect.SYNCHRONISES | Effect.DIVERTS | Effect.OBSERVED


class Scope(StrEnum):
    SUBGROUP = auto()
    BLOCK = auto()
    CLUSTER = auto()
    GRID = auto()


@dataclass(frozen=True, slots=True, eq=False)
class Region:
    """Operations in order. They see the parameters and everything defined before the region."""

    ops: tuple[Op, ...]
    yields: tuple[Operand, ...] = ()
    parameters: tuple[Value, ...] = ()


@dataclass(frozen=True, slots=True, eq=False, kw_only=True)
class Operation:
    results: tuple[Value, ...] = ()
    operands: tuple[Operand, ...] = ()
    span: Span

    @property
    def regions(self) -> tuple[Region, ...]:
        return ()

    @property
    def effects(self) -> Effect:
        """Its own, apart from those of the operations in its regions."""
        raise NotImplementedError

    @property
    def is_removable(self) -> bool:
        """Whether it may be dropped when nothing reads its results."""
        return not (effects := self.effects) or not effects & _KEPT  # `&` on flags is slow
