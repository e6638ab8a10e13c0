"""Builds a grid scan from block scans, and a look-back at the totals of the earlier blocks.

A GPU starts blocks in any order. So each block draws a ticket as it starts, which stands for its `block_id`, and waits
only for lower tickets. A cluster draws one for all its blocks.

The workspace has the total of each block, then that of each aligned run of 32 blocks, of 1,024, and so on. Each digit
of a block's number, in base 32, says how many runs of one length lie before it; one subgroup polls them. The block that
ends a run publishes the run's total before it goes on to the next digit, so a chain of waits is no longer than the
digits are many. Each word of a total shares a u64 with a flag, so relaxed atomics are enough.

A block that has read all that it needs counts itself off, which releases and acquires. The last one clears the scan's
words, so the next launch finds zeros, as does each replay of a graph.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import partial, reduce

from reducegen.ir.builder import Builder
from reducegen.ir.monoids import builtin_monoid
from reducegen.ir.ops import (
    FALSE,
    Array,
    Barrier,
    Collective,
    Const,
    Coordinate,
    Kernel,
    Kind,
    Op,
    Opcode,
    Operand,
    Order,
    Scope,
    Strategy,
    Value,
    walk,
)
from reducegen.ir.types import BOOL, I32, I64, U32, U64
from reducegen.passes.expansion import Values
from reducegen.passes.grid_reductions import GridReductions
from reducegen.passes.words import from_words, to_words, word_count

_LOG2_RADIX = 5  # a lane polls for each run
_FLAG = 1 << 32
_SECTOR = 4  # words. A store to a sector that other blocks poll is slow, so each total and each counter has its own.
_ZERO, _ONE = Const(I64, 0), Const(I64, 1)


def expand_grid_scans(kernel: Kernel) -> Kernel:
    scans = [op for op in walk(kernel.body) if isinstance(op, Collective) and op.is_grid_scan]
    if not scans:
        return kernel
    expansion = _GridScans(kernel, scans)
    expansion.inline(kernel.body)
    return replace(expansion.kernel, body=expansion.builder.region())


def _pitch(scan: Collective) -> int:
    return -(-word_count(scan.monoid.types) // _SECTOR) * _SECTOR


class _GridScans(GridReductions):
    """The workspace has the ticket counter, and for each scan a count of the blocks that are done, and the totals."""

    def __init__(self, kernel: Kernel, scans: list[Collective]) -> None:
        super().__init__(kernel, Builder(scans[0].span))
        b, self.scans = self.builder, scans
        self.log2_radix = min(_LOG2_RADIX, (kernel.threads + 1).bit_length() - 1)
        self.workspace = self.add_workspace(U64, partial(self.words_before, len(scans)), is_kept_zero=True)
        x, y, z = (
            _ONE if size == _ONE else b.convert(b.coordinate("grid_dim", axis), I64)
            for axis, size in enumerate(kernel.prologue.yields)
        )
        self.blocks = b.mul(b.mul(x, y), z)
        self.number = self._draw_ticket(scans[0])
        row = _ZERO if y == z == _ONE else b.compute(Opcode.DIV, self.number, x)
        plane = _ZERO if z == _ONE else b.compute(Opcode.DIV, row, y)
        places = b.sub(self.number, b.mul(row, x)), b.sub(row, b.mul(plane, y)), plane
        self.drawn_id = [b.convert(place, I32) for place in places]

    def block_id(self, axis: int) -> Operand:
        return self.drawn_id[axis]

    def words_before(self, scan: int, b: Builder, blocks: Operand) -> Operand:
        runs = b.add(blocks, b.compute(Opcode.DIV, blocks, (1 << self.log2_radix) - 1))  # of all lengths, at most
        return b.add(b.mul(runs, sum(map(_pitch, self.scans[:scan]))), (1 + scan) * _SECTOR)

    def rewrite(self, op: Op, operands: Values) -> Sequence[Operand]:
        if isinstance(op, Coordinate) and op.name == "block_id":
            return [self.block_id(op.axis)]
        if isinstance(op, Collective) and op.is_grid_scan:
            return _Scan(self, op).run(operands)
        return super().rewrite(op, operands)

    def _draw_ticket(self, op: Collective) -> Operand:
        """The block's number. The last draw leaves the counter at zero."""
        b, cluster, is_first = self.builder, self.kernel.cluster, self.builder.eq(self.rank(), 0)

        def draw() -> Values:
            ticket = b.convert(b.atomic(self.workspace, "add", [_ZERO], [Const(U64, cluster)]), I64)
            is_last = b.eq(ticket, b.sub(self.blocks, cluster))
            b.branch(is_last, lambda: b.store(self.workspace, [_ZERO], [Const(U64, 0)], order=Order.RELAXED))
            return [ticket]

        if cluster == 1:
            slot = self.add_shared("ticket", I64, 1)
            b.branch(is_first, lambda: b.store(slot, [_ZERO], draw()))
            b.emit(Barrier(for_scratch=True, span=op.span))
            return b.load(slot, [_ZERO])[0]
        place = b.convert(b.coordinate("cluster_rank"), I64)
        handed_round = replace(
            op,
            results=(Value(I64),),
            operands=tuple(b.branch(b.and_(is_first, b.eq(place, 0)), draw, lambda: [_ZERO])),
            call=f"{op.call} (ticket)",
            scope=Scope.CLUSTER,
            kind=Kind.REDUCE_ALL,
            monoid=builtin_monoid("or", I64, op.span),
            strategy=Strategy.AUTO,
        )
        return b.add(b.emit(handed_round)[0], place)


class _Scan:
    def __init__(self, grid: _GridScans, op: Collective) -> None:
        self.grid, self.op, self.b = grid, op, grid.builder
        self.words, self.radix = word_count(op.monoid.types), 1 << grid.log2_radix
        position = grid.scans.index(op)
        self.start, self.stop = (grid.words_before(at, self.b, grid.blocks) for at in (position, position + 1))
        self.rank = grid.rank()
        # The thread that has the block's total, and publishes.
        self.is_holder = self.b.eq(self.rank, grid.kernel.threads - 1 if op.kind is Kind.INCLUSIVE else 0)

    def run(self, operands: Values) -> Values:
        b, grid, op = self.b, self.grid, self.op
        is_inclusive, first = op.kind is Kind.INCLUSIVE, b.add(self.start, _SECTOR)
        total = grid.over_block(op, op.kind if is_inclusive else Kind.REDUCE, operands, "each block")
        b.branch(self.is_holder, lambda: self._publish(first, grid.number, total))
        prefix = total if is_inclusive else grid.over_block(op, op.kind, operands, "in each block")
        results = self._look_back(first, [*prefix, FALSE if is_inclusive else b.eq(self.rank, 0)], total)
        self._count_off()
        return results[:-1]

    def _look_back(self, first: Operand, prefix: Values, total: Values) -> Values:
        """A round for each digit. `total` is that of the block's own run, for as long as the block ends it."""
        b, grid, log2_radix = self.b, self.grid, self.grid.log2_radix
        # Rounds take two halves in turn, so one barrier is enough for each.
        polled = grid.add_shared("earlier", U32, 2 * self.radix * self.words)
        state = [b.variable(value) for value in (grid.number, grid.blocks, first, Const(I32, 0), self.is_holder)]
        prefixes, totals = list(map(b.variable, prefix)), list(map(b.variable, total))

        def one_digit() -> Operand:
            own, runs, level, half, publishes = (b.variables[variable] for variable in state)
            digit, above = b.convert(b.and_(own, self.radix - 1), I32), b.shr(own, log2_radix)
            next_level, siblings = b.add(level, b.mul(runs, _pitch(self.op))), b.and_(own, -self.radix)
            b.branch(b.eq(b.coordinate("subgroup_id"), 0), lambda: self._gather(level, siblings, digit, polled, half))
            b.emit(Barrier(for_scratch=True, span=self.op.span))
            publishes = b.and_(publishes, b.eq(digit, self.radix - 1))

            def end_run() -> None:
                so_far = [*(b.variables[part] for part in totals), FALSE]
                longer = self._after_earlier(so_far, Const(I32, self.radix - 1), polled, half)[:-1]
                self._publish(next_level, above, longer)
                b.variables.update(zip(totals, longer, strict=True))

            b.branch(publishes, end_run)
            extended = self._after_earlier([b.variables[part] for part in prefixes], digit, polled, half)
            following = above, b.shr(runs, log2_radix), next_level, b.xor(half, self.radix), publishes
            b.variables.update(zip((*state, *prefixes), (*following, *extended), strict=True))
            return b.ne(above, 0)

        b.loop(one_digit, [*state, *prefixes, *totals])
        return [b.variables[part] for part in prefixes]

    def _gather(self, level: Operand, siblings: Operand, digit: Operand, polled: Array, half: Operand) -> None:
        """Each bit of the digit stands for an aligned stretch of lanes, whose last lane gets the stretch's total."""
        b, op, lane = self.b, self.op, self.b.coordinate("lane")
        is_earlier = b.lt(lane, digit)
        run = b.add(siblings, b.convert(lane, I64))
        own = b.branch(is_earlier, lambda: self._wait_for(level, run), lambda: op.monoid.identity)
        is_head = b.or_(b.not_(is_earlier), b.lt(b.xor(lane, digit), b.and_(lane, b.sub(0, lane))))
        stretches = replace(
            op,
            results=tuple(map(Value, op.monoid.types)),
            operands=(*own, is_head),
            call=f"{op.call} (earlier blocks)",
            scope=Scope.SUBGROUP,
            kind=Kind.SEGMENTED,
            log2_size=self.grid.log2_radix,
        )
        words = to_words(b, b.emit(stretches))

        def hand_over() -> None:
            for position, word in enumerate(words):
                b.store(polled, [b.add(b.mul(b.add(half, lane), self.words), position)], [word])

        b.branch(is_earlier, hand_over)

    def _after_earlier(self, prefix: Values, digit: Operand, polled: Array, half: Operand) -> Values:
        b, monoid = self.b, self.op.monoid

        def stretch(count: int) -> Values:
            first = b.mul(b.add(half, b.sub(b.and_(digit, -count), 1)), self.words)
            return from_words(b, monoid.types, [b.load(polled, [b.add(first, at)])[0] for at in range(self.words)])

        for count in (1 << bit for bit in range(self.grid.log2_radix)):
            prefix = self.grid.extended(monoid, prefix, b.ne(b.and_(digit, count), 0), partial(stretch, count))
        return prefix

    def _places(self, level: Operand, run: Operand) -> list[Values]:
        first = self.b.add(level, self.b.mul(run, _pitch(self.op)))
        return [[self.b.add(first, position)] for position in range(self.words)]

    def _publish(self, level: Operand, run: Operand, total: Values) -> None:
        b = self.b
        for place, word in zip(self._places(level, run), to_words(b, total), strict=True):
            b.store(self.grid.workspace, place, [b.or_(b.convert(word, U64), _FLAG)], order=Order.RELAXED)

    def _wait_for(self, level: Operand, run: Operand) -> Values:
        b, places = self.b, self._places(level, run)
        words = [b.variable(Const(U32, 0)) for _ in places]

        def poll() -> Operand:
            found = [b.load(self.grid.workspace, place, order=Order.RELAXED)[0] for place in places]
            b.variables.update(zip(words, [b.convert(each, U32) for each in found], strict=True))
            return b.lt(reduce(b.and_, found), _FLAG)

        b.loop(poll, words)
        return from_words(b, self.op.monoid.types, [b.variables[word] for word in words])

    def _count_off(self) -> None:
        b, workspace, verdict = self.b, self.grid.workspace, self.grid.add_shared("is_last", BOOL, 1)

        def count() -> None:
            before = b.atomic(workspace, "add", [self.start], [Const(U64, 1)], order=Order.ACQ_REL)
            b.store(verdict, [_ZERO], [b.eq(b.convert(before, I64), b.sub(self.grid.blocks, 1))])

        def clear() -> Operand:
            b.store(workspace, [b.variables[place]], [Const(U64, 0)])
            b.variables[place] = b.add(b.variables[place], self.grid.kernel.threads)
            return b.lt(b.variables[place], self.stop)

        b.branch(self.is_holder, count)
        b.emit(Barrier(for_scratch=True, span=self.op.span))
        place = b.variable(b.add(self.start, self.rank))
        clears = b.and_(b.load(verdict, [_ZERO])[0], b.lt(b.variables[place], self.stop))
        b.branch(clears, lambda: b.loop(clear, [place]))
