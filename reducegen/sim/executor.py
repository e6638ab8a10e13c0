"""Walks a kernel's regions for many blocks at once. All their threads move in step."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence

import numpy as np

from reducegen.errors import LaunchError
from reducegen.ir.fold import evaluate
from reducegen.ir.ops import (
    Aligned,
    Array,
    Assert,
    Atomic,
    Barrier,
    ClusterBarrier,
    ClusterGather,
    Collective,
    Compute,
    Const,
    Coordinate,
    Exit,
    Fence,
    If,
    Kernel,
    Load,
    Loop,
    Mark,
    MatrixProduct,
    NativeReduce,
    Op,
    Opcode,
    Operand,
    PredicatedStore,
    Print,
    Region,
    RowMove,
    Scope,
    Shuffle,
    ShuffleCall,
    Store,
    Value,
    Vote,
)
from reducegen.ir.types import BOOL
from reducegen.sim import definitions, primitives, rows, scalars
from reducegen.sim.buffers import Buffer, check_layout
from reducegen.sim.memory import Access, Memory
from reducegen.sim.printing import print_lines
from reducegen.sim.races import RaceDetector
from reducegen.sim.scalars import Data, bits_of
from reducegen.sim.threads import Fault, Gap, Grid, Held, Threads, choose, internal_fault, merge_gaps

_THREADS_AT_ONCE = 1 << 16  # enough to hide Python's cost, and few enough to stay in the cache
_SHARED_BYTES_AT_ONCE = 1 << 24
_MOST_THREADS = 1 << 32
_PARTIAL = frozenset({Opcode.DIV, Opcode.REM, Opcode.SHL, Opcode.SHR})  # on integers, undefined for some operands


def execute(
    kernel: Kernel,
    subgroup_size: int,
    grid: Grid,
    arguments: Mapping[Value, Const],
    arrays: Mapping[Array, Data],
    writers: Mapping[Array, Data] | None = None,
    most_rounds: int | None = None,
) -> None:
    """Runs the kernel in place, on arrays with any strides. They may be keyed by another form of the same kernel.

    Each flat array in `writers` gets, for each element, the number of the last thread that wrote it.
    """
    shared = sum(math.prod(size.bits for size in a.shape if isinstance(size, Const)) for a in kernel.shared) * 8
    blocks = math.prod(grid)
    step = min(_THREADS_AT_ONCE // max(kernel.threads, subgroup_size), _SHARED_BYTES_AT_ONCE // max(shared, 1))
    step += -step % kernel.cluster
    block_totals: list[list[Data]] = []  # of a grid reduction, from the blocks that have run so far
    if blocks * kernel.threads > _MOST_THREADS:
        message = f"the grid has {blocks * kernel.threads} threads, but the CPU executor runs at most {_MOST_THREADS}"
        raise LaunchError(message, kernel.span, hint="try the kernel on smaller arrays")
    races, known = RaceDetector(kernel, blocks), dict(arguments)
    evaluate(kernel.prologue, known)
    arrays, writers = _for_kernel(kernel, arrays), _for_kernel(kernel, writers or {})
    for array, view in arrays.items() if kernel.is_guarded else ():
        check_layout(array, view, known)
    buffers = {array: Buffer.of(view) for array, view in arrays.items()}
    with np.errstate(all="ignore"):
        for first in range(0, blocks, step):
            threads = Threads(kernel, subgroup_size, grid, range(first, min(first + step, blocks)))
            executor = _Executor(threads, Memory(threads, buffers, writers, races), most_rounds, block_totals)
            executor.values.update((value, Held(scalars.constant(given))) for value, given in known.items())
            executor.region(kernel.body, threads.exists)


def _for_kernel(kernel: Kernel, given: Mapping[Array, Data]) -> dict[Array, Data]:
    by_name = {array.name: data for array, data in given.items()}
    return {array: given.get(array, by_name[array.name]) for array in kernel.arrays if array.name in by_name}


def _where_specified(threads: Data, gap: Gap | None) -> Data:
    return threads & ~gap.threads if gap else threads


class _Executor:
    def __init__(
        self, threads: Threads, memory: Memory, most_rounds: int | None, block_totals: list[list[Data]]
    ) -> None:
        self.threads, self.memory, self.most_rounds = threads, memory, most_rounds
        self.values: dict[Operand, Held] = {}
        self.exited: Data = np.zeros((1, 1), bool)
        self.block_totals = block_totals

    def read(self, operands: Sequence[Operand]) -> list[Held]:
        for operand in operands:
            if isinstance(operand, Const) and operand not in self.values:
                self.values[operand] = Held(scalars.constant(operand))
        return [self.values[operand] for operand in operands]

    def region(self, region: Region, mask: Data, arguments: Sequence[Held] = ()) -> list[Held]:
        """Runs for the threads in the mask, of which there is at least one. The others get meaningless values."""
        self.values.update(zip(region.parameters, arguments, strict=True))
        for op in region.ops:
            exited = self.exited
            self.values.update(zip(op.results, self._run(op, self.read(op.operands), mask), strict=True))
            if self.exited is not exited and not (mask := mask & ~self.exited).any():
                return self.read([Const(operand.type, 0) for operand in region.yields])
        return self.read(region.yields)

    def _run(self, op: Op, operands: list[Held], mask: Data) -> Sequence[Held]:
        """Operations through which an unspecified value may pass. The rest act on their operands."""
        threads = self.threads
        match op:
            case Compute():
                return [self._compute(op, operands, mask)]
            case Loop():
                return self._loop(op, operands, mask)
            case Mark():
                unowed = Gap(threads.rank % op.owed_every != 0, op.span) if op.owed_every > 1 else None
                return [Held(operands[0].data, merge_gaps([unowed, operands[0].gap]))]
            case RowMove():
                return [rows.row_move(threads, op, operands[0])]
            case Shuffle():
                return [primitives.shuffle(threads, op, operands[0], threads.specified(operands[1], mask, op.span))]
            case ShuffleCall():
                return definitions.exchange(threads, op, operands[:-1], threads.specified(operands[-1], mask, op.span))
            case ClusterGather():
                words = [threads.specified(word, mask & (threads.rank == 0), op.span) for word in operands[1:]]
                return [Held(word) for word in primitives.cluster_gather(threads, words)]
            case Print():
                print_lines(threads, op, operands, mask)
                return []
            case Assert():
                if (wrong := _where_specified(~operands[0].data & mask, operands[0].gap)).any():
                    raise Fault(f"{threads.first(wrong)} {op.problem}", op.span)
                return []
            case PredicatedStore():
                mask = mask & operands[0].data
        given = [threads.specified(operand, mask, op.span) for operand in operands]
        match op:
            case If():
                return self._branch(op, given[0], mask)
            case Collective():
                return self._collective(op, operands, mask)
        return [Held(data) for data in self._act(op, given, mask)]

    def _collective(self, op: Collective, operands: list[Held], mask: Data) -> list[Held]:
        def combine(parts: list[Held], combining: Data) -> list[Held]:
            return self.region(op.monoid.combine, combining, parts)

        if op.scope is Scope.CLUSTER:
            return definitions.over_cluster(self.threads, op, operands, mask, combine)
        if op.scope is not Scope.GRID:
            return definitions.collective(self.threads, op, operands, mask, combine)
        totals, goes_on = definitions.over_grid(self.threads, op, operands, self.block_totals, combine)
        self._exit(~goes_on)
        return totals

    def _exit(self, leaving: Data) -> None:
        self.exited = self.exited | leaving
        if (self.threads.exists & ~self.exited).any():
            self.memory.races.end_grid_reduction()

    def _act(self, op: Op, given: list[Data], mask: Data) -> Sequence[Data]:
        threads, memory = self.threads, self.memory
        match op:
            case Coordinate():
                return [threads.coordinate(op)]
            case Load():
                return memory.load(Access(op, given, mask), len(op.results))
            case Aligned():
                return [memory.is_aligned(op.array, given, op.count)]
            case Atomic():
                rank = len(op.array.shape)
                return [memory.update(Access(op, given[:rank], mask), op.operator, given[rank:])]
            case NativeReduce():
                return [primitives.native_reduce(threads, op, given[0])]
            case Vote():
                return [primitives.vote(threads, op, given[0])]
            case MatrixProduct():
                return primitives.matrix_product(threads, *given)
            case Store():
                rank = len(op.array.shape)
                memory.store(Access(op, given[:rank], mask), given[rank:])
            case Exit():
                self._exit(given[0] & mask)
            case Barrier():
                memory.races.barrier(op, mask)
            case PredicatedStore():
                memory.store(Access(op, given[1:2], mask), given[2:])
            case _:
                assert isinstance(op, ClusterBarrier | Fence), op
        return []

    def _compute(self, op: Compute, operands: list[Held], mask: Data) -> Held:
        type, data = op.results[0].type, [operand.data for operand in operands]
        if op.opcode is Opcode.SELECT:
            chosen = choose(data[0], operands[1], operands[2])
            return Held(chosen.data, merge_gaps([operands[0].gap, chosen.gap]))
        gap = merge_gaps(operand.gap for operand in operands)
        if op.opcode in _PARTIAL and type.is_integer:
            self._refuse_undefined(op, data[0], data[1], mask, gap)
        elif gap and type is BOOL and op.opcode in (Opcode.AND, Opcode.OR):
            for side in operands:  # one side can settle the answer alone
                settles = (side.data == (op.opcode is Opcode.OR)) & (~side.gap.threads if side.gap else True)
                gap = Gap(gap.threads & ~settles, gap.origin)
        return Held(scalars.compute(op.opcode, type, data), gap)

    def _refuse_undefined(self, op: Compute, left: Data, right: Data, mask: Data, gap: Gap | None) -> None:
        type, is_shift = op.results[0].type, op.opcode in (Opcode.SHL, Opcode.SHR)
        if not self.threads.kernel.is_guarded:
            if not is_shift and (wrong := _where_specified((right == 0) & mask, gap)).any():
                raise Fault(f"{self.threads.first(wrong)} divides an integer by zero", op.span)
            return
        undefined = bits_of(right) >= type.bits if is_shift else right == 0
        if not is_shift and type.is_signed and (right == -1).any():
            undefined = undefined | (right == -1) & (left == type.lowest)
        if undefined.any() and (wrong := _where_specified(undefined & mask, gap)).any():
            raise internal_fault(
                f"{self.threads.first(wrong)} reaches a `{op.opcode}` that has lost its guard", op.span
            )

    def _branch(self, op: If, condition: Data, mask: Data) -> list[Held]:
        taken, skipped = mask & condition, mask & ~condition
        if not skipped.any():
            return self.region(op.then, mask)
        if not taken.any():
            return self.region(op.otherwise, mask)
        pairs = zip(self.region(op.then, taken), self.region(op.otherwise, skipped), strict=True)
        return [choose(condition, chosen, other) for chosen, other in pairs]

    def _loop(self, op: Loop, carried: list[Held], mask: Data) -> list[Held]:
        running, rounds = mask, 0
        try:
            while True:
                again, *following = self.region(op.body, running, carried)
                if running is not mask:
                    following = [choose(running, new, old) for new, old in zip(following, carried, strict=True)]
                carried, rounds = following, rounds + 1
                goes_on = self.threads.specified(again, running, op.span)
                if (running & ~goes_on).any():
                    running = running & goes_on
                    if not running.any():
                        return carried
                if rounds == self.most_rounds:
                    raise Fault(f"{self.threads.first(running)} is still in this loop after {rounds} rounds", op.span)
        except KeyboardInterrupt as interrupt:
            where = f"{self.threads.first(running)} is in round {rounds + 1} of this loop"
            interrupt.add_note(f"{op.span}: note: {where}\n{op.span.excerpt()}")
            raise
