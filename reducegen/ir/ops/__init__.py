"""Values, operations and kernels.

`Collective` and `ShuffleCall` say what the source means. The passes replace them with primitives, and a back end
has to spell only those. Code that handles every operation matches on `Op` and ends in `assert_never`.
"""

from __future__ import annotations

from collections.abc import Iterator

from reducegen.ir.ops.collectives import Collective, Kind, Monoid, ShuffleCall, ShuffleMode, Strategy, Vote
from reducegen.ir.ops.control import Assert, Exit, If, Loop, Print
from reducegen.ir.ops.kernel import Argument, Assumptions, Kernel
from reducegen.ir.ops.memory import Aligned, Atomic, AtomicOperator, Barrier, Fence, Load, Order, Prefetch, Store
from reducegen.ir.ops.operation import Effect, Region, Scope
from reducegen.ir.ops.primitives import (
    ClusterBarrier,
    ClusterGather,
    Mark,
    MatrixProduct,
    NativeReduce,
    PredicatedStore,
    RowMove,
    RowPattern,
    Shuffle,
)
from reducegen.ir.ops.scalars import APPROXIMATIONS, COMPARISONS, DIVISIONS, Compute, Coordinate, CoordinateName, Opcode
from reducegen.ir.ops.values import FALSE, TRUE, VECTOR_BYTES, Array, Const, Operand, Value

__all__ = [
    "APPROXIMATIONS",
    "COMPARISONS",
    "DIVISIONS",
    "FALSE",
    "TRUE",
    "VECTOR_BYTES",
    "Aligned",
    "Argument",
    "Array",
    "Assert",
    "Assumptions",
    "Atomic",
    "AtomicOperator",
    "Barrier",
    "ClusterBarrier",
    "ClusterGather",
    "Collective",
    "Compute",
    "Const",
    "Coordinate",
    "CoordinateName",
    "Effect",
    "Exit",
    "Fence",
    "If",
    "Kernel",
    "Kind",
    "Load",
    "Loop",
    "Mark",
    "MatrixProduct",
    "Monoid",
    "NativeReduce",
    "Op",
    "Opcode",
    "Operand",
    "Order",
    "PredicatedStore",
    "Prefetch",
    "Print",
    "Region",
    "RowMove",
    "RowPattern",
    "Scope",
    "Shuffle",
    "ShuffleCall",
    "ShuffleMode",
    "Store",
    "Strategy",
    "Value",
    "Vote",
    "all_effects",
    "uses",
    "walk",
]

Op = (
    Compute
    | Coordinate
    | Load
    | Store
    | Aligned
    | Prefetch
    | Atomic
    | If
    | Loop
    | Collective
    | ShuffleCall
    | Vote
    | Barrier
    | Print
    | Assert
    | Shuffle
    | RowMove
    | NativeReduce
    | MatrixProduct
    | PredicatedStore
    | Mark
    | Fence
    | Exit
    | ClusterBarrier
    | ClusterGather
)


def walk(region: Region) -> Iterator[Op]:
    """Every operation in a region, nested ones too, in order."""
    pending = list(reversed(region.ops))  # nested generators would cost the depth for each operation
    while pending:
        yield (op := pending.pop())
        for inner in reversed(op.regions):
            pending += reversed(inner.ops)


def uses(op: Op) -> list[Operand]:
    """Everything that an operation reads, inside its regions too."""
    found = list(op.operands)
    for region in op.regions:
        found += region.yields
        for inner in region.ops:
            found += uses(inner) if inner.regions else inner.operands
    return found


def all_effects(op: Op) -> Effect:
    """Of an operation and of everything in its regions."""
    effects = op.effects
    for region in op.regions:
        for inner in region.ops:
            effects |= all_effects(inner)
    return effects
