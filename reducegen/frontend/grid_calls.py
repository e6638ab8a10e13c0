"""Makes one collective of a grid call on a tuple or a register array, which was translated part by part.

A grid reduction ends the other threads, so it has only one chance; a grid scan then waits once for all its parts.
"""

from __future__ import annotations

from dataclasses import replace

from reducegen.ir.monoids import empty_total, product_monoid
from reducegen.ir.ops import Collective, Compute, Kind, Op, Operand, Region, Scope, walk
from reducegen.ir.rewrite import with_regions


def join_grid_calls(region: Region) -> Region:
    if sum(isinstance(op, Collective) and op.scope is Scope.GRID for op in walk(region)) < 2:
        return region
    ops: list[Op] = []
    parts: list[Collective] = []
    readers: list[Op] = []  # of the parts' results, which they must now wait for
    pending: set[Operand] = set()
    for op in region.ops:
        is_part = isinstance(op, Collective) and parts and (op.span, op.call) == (parts[0].span, parts[0].call)
        if parts and not (isinstance(op, Compute) or (is_part and pending.isdisjoint(op.operands))):
            ops += [_joined(parts), *readers]
            parts, readers, pending = [], [], set()
        if isinstance(op, Collective) and op.scope is Scope.GRID:
            parts.append(op)
        elif pending.isdisjoint(op.operands):
            ops.append(with_regions(op, [join_grid_calls(inner) for inner in op.regions]))
            continue
        else:
            readers.append(op)
        pending.update(op.results)
    return replace(region, ops=(*ops, _joined(parts), *readers) if parts else tuple(ops))


def _joined(parts: list[Collective]) -> Collective:
    first, factors = parts[0], [part.monoid for part in parts]
    if len(parts) == 1:
        return first
    if first.kind is Kind.EXCLUSIVE:  # there the identity is only handed to the first thread
        factors = [replace(factor, identity=empty_total(factor)) for factor in factors]
    return replace(
        first,
        results=tuple(result for part in parts for result in part.results),
        operands=tuple(operand for part in parts for operand in part.operands),
        monoid=product_monoid(factors, first.span),
    )
