"""Builds cluster collectives and grid reductions from block ones, so that they inherit every recipe.

In a cluster, each block sends its total to every block's shared memory, and each thread combines them: all, or for
a scan those of the earlier blocks.

In a grid, each block writes its total to the workspace and draws a ticket. The last to draw combines the totals,
in the order of the blocks, whichever block it is. The draw releases the block's total, and acquires those of all
earlier draws. A barrier then passes them on to the block's other threads.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Literal

from reducegen.ir.builder import Builder
from reducegen.ir.ops import (
    FALSE,
    Barrier,
    ClusterBarrier,
    ClusterGather,
    Collective,
    Const,
    Exit,
    Kernel,
    Kind,
    Mark,
    Op,
    Opcode,
    Operand,
    Order,
    Region,
    Scope,
    Value,
    uses,
    walk,
)
from reducegen.ir.rewrite import combine, combine_all
from reducegen.ir.types import BOOL, I32, I64, U32
from reducegen.passes.expansion import Expansion, Values
from reducegen.passes.words import from_words, padded_for_wide_access, to_words, word_count

_TICKET_WORDS = 4  # one is used; the totals start on a 16-byte boundary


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


class _Expansion(Expansion):
    def __init__(self, kernel: Kernel) -> None:
        super().__init__(kernel, Builder(kernel.span))
        sites = [op for op in walk(kernel.body) if isinstance(op, Collective) and op.scope is Scope.CLUSTER]
        self.rounds = {op: self.builder.variable(Const(I32, 0)) for op in sites}
        self.state = list(self.rounds.values())
        self.read_values = {operand for op in kernel.body.ops for operand in uses(op)} if sites else set()

    def rewrite(self, op: Op, operands: Values) -> Sequence[Operand]:
        if isinstance(op, Collective) and op.scope is Scope.GRID:
            return self._grid(op, operands)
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

    def _grid(self, op: Collective, operands: Values) -> Values:
        b, words_each = self.builder, word_count(op.monoid.types)
        # A ticket counter that starts and ends at zero, then room for each block's total.
        workspace = self.add_workspace(U32, lambda host, n: host.add(host.mul(n, words_each), _TICKET_WORDS), False)
        verdict = self.add_shared("is_last", BOOL, 1)
        grid = [b.convert(b.coordinate("grid_dim", axis), I64) for axis in range(3)]
        blocks, rank, zero = b.mul(b.mul(grid[0], grid[1]), grid[2]), self.rank(), Const(I64, 0)
        totals = self.over_block(op, Kind.REDUCE, operands)

        def place(block: Operand, word: int) -> Values:
            return [b.add(b.mul(block, words_each), _TICKET_WORDS + word)]

        def total_of(block: Operand) -> Values:
            words = [b.load(workspace, place(block, word), order=Order.RELAXED)[0] for word in range(words_each)]
            return from_words(b, op.monoid.types, words)

        def draw_ticket() -> None:
            own = self.ranked([b.coordinate("block_id", axis) for axis in range(3)], grid)
            for position, word in enumerate(to_words(b, totals)):
                b.store(workspace, place(own, position), [word])
            ticket = b.atomic(workspace, "add", [zero], [Const(U32, 1)], order=Order.ACQ_REL)
            b.store(verdict, [zero], [b.eq(b.convert(ticket, I64), b.sub(blocks, 1))])

        b.branch(b.eq(rank, 0), draw_ticket)
        b.emit(Barrier(for_scratch=True, span=op.span))
        b.emit(Exit(operands=(b.not_(b.load(verdict, [zero])[0]),), span=op.span))
        share = b.compute(Opcode.DIV, b.add(blocks, self.kernel.threads - 1), self.kernel.threads)
        start = b.mul(rank, share)
        folded = self._fold(op, total_of, start, b.compute(Opcode.MIN, b.add(start, share), blocks))
        results = self.over_block(op, Kind.REDUCE, folded, "last block")
        b.emit(Exit(operands=(b.ne(rank, 0),), span=op.span))
        b.store(workspace, [zero], [Const(U32, 0)])
        return results

    def _fold(self, op: Collective, item: Callable[[Operand], Values], start: Operand, stop: Operand) -> Values:
        """Combines the items from `start` to `stop`, from the left; the identity if there are none."""
        b = self.builder

        def from_first() -> Values:
            counter, *running = (b.variable(value) for value in (b.add(start, 1), *item(start)))

            def one_round() -> Operand:
                combined = combine(b, op.monoid, [b.variables[part] for part in running], item(b.variables[counter]))
                b.variables.update(zip((counter, *running), (b.add(b.variables[counter], 1), *combined), strict=True))
                return b.lt(b.variables[counter], stop)

            b.branch(b.lt(b.variables[counter], stop), lambda: b.loop(one_round, [counter, *running]))
            return [b.variables[part] for part in running]

        return b.branch(b.lt(start, stop), from_first, lambda: op.monoid.identity)
