"""Moves independent reductions next to each other, so that the lowering can serve them together.

Each operation gets a stage: the number of reductions, one after another, that it has to wait for. Sorting by stage,
with a stage's reductions last, keeps every dependence and the order of all writes to memory.
"""

from __future__ import annotations

from dataclasses import replace
from typing import TypeGuard

from reducegen.ir.ops import (
    Collective,
    Effect,
    If,
    Kernel,
    Loop,
    Op,
    Operand,
    Region,
    Strategy,
    all_effects,
    uses,
    walk,
)
from reducegen.passes.options import Options

_STAYS_IN_PLACE = Effect.SYNCHRONISES | Effect.DIVERTS
_KEEPS_ITS_ORDER = Effect.WRITES | Effect.ATOMIC  # two atomic reads of one place may not swap either


def gather_independent_reductions(kernel: Kernel, options: Options) -> Kernel:
    return replace(kernel, body=_in_region(kernel.body, options))


def can_fuse(op: Op, options: Options) -> TypeGuard[Collective]:
    return (
        isinstance(op, Collective)
        and op.kind.is_reduction
        and (op.strategy or options.strategy) is not Strategy.SHUFFLE
    )


def _in_region(region: Region, options: Options) -> Region:
    ops: list[Op] = []
    stretch: list[Op] = []
    for op in region.ops:
        if isinstance(op, If):
            op = replace(op, then=_in_region(op.then, options), otherwise=_in_region(op.otherwise, options))
        elif isinstance(op, Loop):
            op = replace(op, body=_in_region(op.body, options))
        if can_fuse(op, options) or _may_move(op):
            stretch.append(op)
        else:
            ops += [*_by_stage(stretch), op]
            stretch = []
    return replace(region, ops=(*ops, *_by_stage(stretch)))


def _may_move(op: Op) -> bool:
    return not any(isinstance(part, Collective) or part.effects & _STAYS_IN_PLACE for part in walk(Region((op,))))


def _by_stage(ops: list[Op]) -> list[Op]:
    if sum(isinstance(op, Collective) for op in ops) < 2:
        return ops
    stages: dict[Op, int] = {}
    ready: dict[Operand, int] = {}
    last_write = last_access = 0
    for op in ops:
        effects = all_effects(op)
        writes, reads = effects & _KEEPS_ITS_ORDER, effects & Effect.READS
        after_memory = last_access if writes else last_write if reads else 0
        stage = stages[op] = max([after_memory, *(ready.get(operand, 0) for operand in uses(op))])
        ready.update(dict.fromkeys(op.results, stage + isinstance(op, Collective)))
        last_write = stage if writes else last_write
        last_access = max(last_access, stage) if writes or reads else last_access
    reduction_stages = [stage for op, stage in stages.items() if isinstance(op, Collective)]
    if len(set(reduction_stages)) == len(reduction_stages):
        return ops
    return sorted(ops, key=lambda op: (stages[op], isinstance(op, Collective)))
