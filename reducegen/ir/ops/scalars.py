"""Operations that a thread does alone, on scalars."""

from __future__ import annotations

from dataclasses import dataclass
from enum import StrEnum, auto
from functools import cached_property
from typing import ClassVar, Literal

from reducegen.ir.ops.operation import Effect, Operation
from reducegen.ir.ops.values import Const


class Opcode(StrEnum):
    """Scalar operations, each defined for every input: see `ir.fold`. Narrow floats are only moved and converted."""

    ADD = auto()
    SUB = auto()
    MUL = auto()
    DIV = auto()
    REM = auto()
    NEG = auto()
    ABS = auto()
    MIN = auto()
    MAX = auto()
    NANMIN = auto()
    NANMAX = auto()
    AND = auto()
    OR = auto()
    XOR = auto()
    SHL = auto()
    SHR = auto()
    POPCOUNT = auto()
    LEADING_ZEROS = auto()
    EQ = auto()
    NE = auto()
    LT = auto()
    LE = auto()
    FMA = auto()
    SQRT = auto()
    FLOOR = auto()
    CEIL = auto()
    TRUNC = auto()
    ROUND = auto()
    # The hardware's f32 approximations: the only operations whose bits differ between devices.
    FAST_EXP2 = auto()
    FAST_LOG2 = auto()
    FAST_RCP = auto()
    FAST_RSQRT = auto()
    FAST_SIN = auto()
    FAST_COS = auto()
    SELECT = auto()
    CONVERT = auto()
    SATURATE = auto()  # f32 to the nearest finite FP8, or NaN. Only the passes use it.
    BITCAST = auto()
    COPY = auto()

    @cached_property
    def arity(self) -> int:
        return 3 if self in (Opcode.FMA, Opcode.SELECT) else 2 if self in _BINARY else 1


COMPARISONS = frozenset({Opcode.EQ, Opcode.NE, Opcode.LT, Opcode.LE})
DIVISIONS = frozenset({Opcode.DIV, Opcode.REM})
_BINARY = (
    COMPARISONS
    | DIVISIONS
    | set(map(Opcode, ["add", "sub", "mul", "min", "max", "nanmin", "nanmax", "and", "or", "xor", "shl", "shr"]))
)
APPROXIMATIONS = frozenset(opcode for opcode in Opcode if opcode.startswith("fast_"))


@dataclass(frozen=True, slots=True, eq=False, kw_only=True)
class Compute(Operation):
    opcode: Opcode

    @property
    def effects(self) -> Effect:
        if self.opcode in DIVISIONS and self.results[0].type.is_integer:
            divisor = self.operands[1]
            return Effect.NONE if isinstance(divisor, Const) and divisor.bits else Effect.MAY_FAULT
        return Effect.NONE


CoordinateName = Literal["thread_id", "block_id", "grid_dim", "lane", "subgroup_id", "cluster_rank"]


@dataclass(frozen=True, slots=True, eq=False, kw_only=True)
class Coordinate(Operation):
    """Where a thread is, as an i32. `lane` and `subgroup_id` follow its rank in the block, x first.

    `cluster_rank` is the block's place in its cluster. Only the passes use it.
    """

    name: CoordinateName
    axis: int = 0

    effects: ClassVar = Effect.NONE
