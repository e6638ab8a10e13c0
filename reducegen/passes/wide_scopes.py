"""Builds cluster collectives and grid reductions from block ones, so that they inherit every recipe.

In a cluster, each block sends its total to every block's shared memory, and each thread combines them: all, or for
a scan those of the earlier blocks.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Literal

from reducegen.ir.builder import Builder
from reducegen.ir.ops import (
    FALSE,
    ClusterBarrier,
    ClusterGather,
    Collective,
    Const,
    Kernel,
    Kind,
    Mark,
    Op,
    Operand,
    Order,
    Region,
    Scope,
    Value,
    uses,
    walk,
)
from reducegen.ir.rewrite import combine_all
from reducegen.ir.types import I32, U32
from reducegen.passes.expansion import Values
from reducegen.passes.grid_reductions import GridReductions
from reducegen.passes.words import from_words, padded_for_wide_access, to_words


def expand_wide_scopes(kernel: Kernel) -> Kernel:
    if not _has_scope(kernel.body.ops, Scope.CLUSTER, Scope.GRID):
        return kernel
    expansion = _Expansion(kernel)
    b, ops = expansion.builder, kernel.body.ops
    if kernel.cluster > 1 and _has_scope(ops, Scope.CLUSTER):
        # A block's shared memory may be written only once that block has started.
        first = next(position for position, op in enumerate(ops) if _has_scope([op], Scope.CLUSTER))
        b.emit(ClusterBarrier(step="announce", order=Order.RELEASE, span=kernel.span))
        expansion.rewrite_all(ops[:first])
        b.emit(ClusterBarrier(step="wait", order=Order.ACQUIRE, span=kernel.span))
        ops = ops[first:]
    expansion.rewrite_all(ops)
    return replace(expansion.kernel, body=b.region())


def _has_scope(ops: Sequence[Op], *scopes: Scope) -> bool:
    return any(isinstance(op, Collective) and op.scope in scopes for op in walk(Region(tuple(ops))))


class _Expansion(GridReductions):
    def __init__(self, kernel: Kernel) -> None:
        super().__init__(kernel, Builder(kernel.span))
        sites = [op for op in walk(kernel.body) if isinstance(op, Collective) and op.scope is Scope.CLUSTER]
        self.rounds = {op: self.builder.variable(Const(I32, 0)) for op in sites}
        self.state = list(self.rounds.values())
        self.read_values = {operand for op in kernel.body.ops for operand in uses(op)} if sites else set()

    def rewrite(self, op: Op, operands: Values) -> Sequence[Operand]:
        if isinstance(op, Collective) and op.scope is Scope.CLUSTER:
            return self._cluster(op, operands) if self.kernel.cluster > 1 else self.over_block(op, op.kind, operands)
        return super().rewrite(op, operands)

    def _cluster(self, op: Collective, operands: Values) -> Values:
        b, blocks, rounds = self.builder, self.kernel.cluster, self.rounds[op]
        prefix = [] if op.kind.is_reduction else self.over_block(op, op.kind, operands, "in each block")
        site, own = list(self.rounds).index(op), self.over_block(op, Kind.REDUCE, operands)
        words = to_words(b, [self._mark(part, site, "send", at) for at, part in enumerate(own)])
        words += [Const(U32, 0)] * (padded_for_wide_access(len(words)) - len(words))
        gather = ClusterGather(
            results=tuple(Value(U32) for _ in range(blocks * len(words))),
            operands=(b.variables[rounds], *words),
            mailbox=self.add_shared("cluster", U32, ClusterGather.HEADER_WORDS + 2 * blocks * len(words)),
            order=Order.ACQUIRE,
            span=op.span,
        )
        gathered = b.emit(gather)
        b.variables[rounds] = b.add(b.variables[rounds], 1)
        totals = [from_words(b, op.monoid.types, gathered[at:]) for at in range(0, len(gathered), len(words))]
        marked = [result in self.read_values or self.read_values.isdisjoint(op.results) for result in op.results]
        parts = enumerate(self._after_earlier(op, prefix, totals) if prefix else combine_all(b, op.monoid, totals))
        return [self._mark(part, site, "receive", at) if marked[at] else part for at, part in parts]

    def _after_earlier(self, op: Collective, prefix: Values, totals: list[Values]) -> Values:
        """Each bit of the block's place in its cluster stands for an aligned run of earlier blocks."""
        b, place = self.builder, self.builder.coordinate("cluster_rank")

        def run_before(count: int) -> Values:
            total = combine_all(b, op.monoid, totals[:count])
            for first in range(2 * count, len(totals) - count, 2 * count):
                total = b.select_each(b.lt(place, first), total, combine_all(b, op.monoid, totals[first:][:count]))
            return total

        prefix = [*prefix, b.eq(self.rank(), 0) if op.kind is Kind.EXCLUSIVE else FALSE]
        for count in (1 << level for level in range((len(totals) - 1).bit_length())):
            prefix = self.extended(op.monoid, prefix, b.ne(b.and_(place, count), 0), partial(run_before, count))
        return prefix[:-1]

    def _mark(self, value: Operand, site: int, direction: Literal["send", "receive"], position: int) -> Operand:
        """Lets a proof find the exchange in the emitted code."""
        mark = Mark(
            results=(Value(value.type),),
            operands=(value,),
            site=site,
            direction=direction,
            position=position,
            owed_every=self.kernel.threads if direction == "send" else 1,
            span=self.builder.span,
        )
        return self.builder.emit(mark)[0]
