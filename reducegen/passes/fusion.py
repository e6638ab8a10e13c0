"""Moves independent reductions next to each other, so that the lowering can serve them together.

Each operation gets a stage: the number of reductions, one after another, that it has to wait for. Sorting by stage,
with a stage's reductions last, keeps every dependence and the order of all writes to memory.
"""

from __future__ import annotations

from dataclasses import replace
from typing import TypeGuard

from reducegen.ir.ops import (
    Collective,
    Compute,
    Effect,
    Kernel,
    Op,
    Operand,
    Region,
    Strategy,
    Value,
    all_effects,
    uses,
    walk,
)
from reducegen.ir.rewrite import with_regions
from reducegen.passes.options import Options

_STAYS_IN_PLACE = Effect.SYNCHRONISES | Effect.DIVERTS
_KEEPS_ITS_ORDER = Effect.WRITES | Effect.ATOMIC  # two atomic reads of one place may not swap either


def gather_independent_reductions(kernel: Kernel, options: Options) -> Kernel:
    body = _in_region(kernel.body, options)
    return kernel if body is kernel.body else replace(kernel, body=body)


def can_fuse(op: Op, options: Options) -> TypeGuard[Collective]:
    return (
        isinstance(op, Collective)
        and op.kind.is_reduction
        and (op.strategy or options.strategy) is not Strategy.SHUFFLE
    )


def _in_region(region: Region, options: Options) -> Region:
    """The very same region, if nothing in it moves."""
    if not any(isinstance(op, Collective) for op in walk(region)):
        return region
    ops: list[Op] = []
    stretch: list[Op] = []
    for op in region.ops:
        if op.regions:
            op = with_regions(op, [_in_region(inner, options) for inner in op.regions])
        if can_fuse(op, options) or _may_move(op):
            stretch.append(op)
        else:
            ops += [*_by_stage(stretch), op]
            stretch = []
    ops += _by_stage(stretch)
    return region if tuple(ops) == region.ops else replace(region, ops=tuple(ops))


def _may_move(op: Op) -> bool:
    if isinstance(op, Compute):
        return True
    return not any(isinstance(part, Collective) or part.effects & _STAYS_IN_PLACE for part in walk(Region((op,))))


def _by_stage(ops: list[Op]) -> list[Op]:
    if sum(isinstance(op, Collective) for op in ops) < 2:
        return ops
    stages: dict[Op, int] = {}
    ready: dict[Operand, int] = {}
    last_write = last_access = 0
    for op in ops:
        effects = all_effects(op)
        writes, reads = effects and effects & _KEEPS_ITS_ORDER, effects and effects & Effect.READS
        after_memory = last_access if writes else last_write if reads else 0
        stage = stages[op] = max([after_memory] + [ready.get(x, 0) for x in uses(op) if isinstance(x, Value)])
        ready.update(dict.fromkeys(op.results, stage + isinstance(op, Collective)))
        last_write = stage if writes else last_write
        last_access = max(last_access, stage) if writes or reads else last_access
    reduction_stages = [stage for op, stage in stages.items() if isinstance(op, Collective)]
    if len(set(reduction_stages)) == len(reduction_stages):
        return ops
    return sorted(ops, key=lambda op: (stages[op], isinstance(op, Collective)))
