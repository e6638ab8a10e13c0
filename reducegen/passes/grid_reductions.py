"""Builds a grid reduction from block ones.

Each block writes its total to the workspace and draws a ticket. The last to draw combines the totals,
in the order of the blocks, whichever block it is. The draw releases the block's total, and acquires those of all
earlier draws. A barrier then passes them on to the block's other threads.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence

from reducegen.ir.ops import Barrier, Collective, Const, Exit, Kind, Op, Opcode, Operand, Order, Scope
from reducegen.ir.rewrite import combine
from reducegen.ir.types import BOOL, I64, U32
from reducegen.passes.expansion import Expansion, Values
from reducegen.passes.words import from_words, to_words, word_count

_TICKET_WORDS = 4  # one is used; the totals start on a 16-byte boundary


class GridReductions(Expansion):
    def block_id(self, axis: int) -> Operand:
        """As the kernel's source sees it."""
        return self.builder.coordinate("block_id", axis)

    def rewrite(self, op: Op, operands: Values) -> Sequence[Operand]:
        if isinstance(op, Collective) and op.scope is Scope.GRID:
            return self._grid(op, operands)
        return super().rewrite(op, operands)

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
            own = self.ranked([self.block_id(axis) for axis in range(3)], grid)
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
