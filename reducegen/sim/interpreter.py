"""What each step does, for the threads of a cohort all at once."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import assert_never

from reducegen.ir.ops import (
    Aligned,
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
    Load,
    Loop,
    Mark,
    MatrixProduct,
    NativeReduce,
    Op,
    Opcode,
    PredicatedStore,
    Prefetch,
    Print,
    Region,
    RowMove,
    Scope,
    Shuffle,
    ShuffleCall,
    Store,
    Vote,
)
from reducegen.ir.types import BOOL
from reducegen.sim import definitions, primitives, rows, scalars
from reducegen.sim.cohorts import Cohort
from reducegen.sim.mailboxes import Mailboxes
from reducegen.sim.memory import Memory
from reducegen.sim.printing import print_lines
from reducegen.sim.program import Else, EndIf, EndLoop, Step
from reducegen.sim.scalars import Data, bits_of
from reducegen.sim.threads import Fault, Poison, Register, choose, internal_fault, merge_poison, where_specified

_PARTIAL = frozenset({Opcode.DIV, Opcode.REM, Opcode.SHL, Opcode.SHR})  # on integers, undefined for some operands

_Action = (
    Coordinate
    | Load
    | Aligned
    | Prefetch
    | Atomic
    | NativeReduce
    | Vote
    | MatrixProduct
    | Store
    | Barrier
    | Fence
    | ClusterBarrier
)
_Passage = Mark | RowMove | Shuffle | ShuffleCall | ClusterGather | Print | Assert | PredicatedStore


@dataclass(frozen=True, slots=True)
class Settings:
    most_rounds: int | None
    prints: bool = True
    gives_results: bool = True
    is_in_lock_step: bool = False  # no subgroup leaves a loop before all that are resident do


class Interpreter:
    def __init__(self, memory: Memory, arrivals: Mapping[Op, definitions.Arrivals], settings: Settings) -> None:
        self.threads, self.memory, self.mailboxes = memory.threads, memory, Mailboxes(memory)
        self.arrivals, self.settings = arrivals, settings

    def step(self, cohort: Cohort, step: Step) -> None:
        """Runs the cohort's next step, and moves it on."""
        threads, mask = self.threads, cohort.mask
        if isinstance(step, Compute):
            cohort.values[step.results[0]] = self._compute(step, cohort.read(step.operands), mask)
            cohort.at += 1
        elif isinstance(step, If):
            cohort.begin_if(step, threads.specified(cohort.read(step.operands)[0], mask, step.span))
        elif isinstance(step, Else):
            cohort.begin_else(step)
        elif isinstance(step, EndIf):
            cohort.end_if(step)
        elif isinstance(step, Loop):
            cohort.begin_loop(step, cohort.read(step.operands))
        elif isinstance(step, EndLoop):
            frame = cohort.frames[-1]
            cohort.end_round(step)
            if cohort.at == step.start and frame.rounds >= (self.settings.most_rounds or frame.rounds + 1):
                message = f"{threads.first(cohort.mask)} is still in this loop after {frame.rounds} rounds"
                raise Fault(message, step.op.span)
        elif isinstance(step, Exit):
            self._exit(cohort, threads.specified(cohort.read(step.operands)[0], mask, step.span))
        elif isinstance(step, Collective):
            self._collective(cohort, step)
        else:
            operands = cohort.read(step.operands)
            if isinstance(step, _Action):
                given = [threads.specified(operand, mask, step.span) for operand in operands]
                results = [Register(data) for data in self._act(step, given, mask)]
            else:
                results = self._pass_on(step, operands, mask)
            cohort.values.update(zip(step.results, results, strict=True))
            cohort.at += 1

    def _act(self, op: _Action, given: list[Data], mask: Data) -> Sequence[Data]:
        """Operations that need all their operands to be specified."""
        threads, memory = self.threads, self.memory
        match op:
            case Load():
                return memory.load(op, given, mask)
            case Store():
                memory.store(op, given[: len(op.array.shape)], given[len(op.array.shape) :], mask)
            case Coordinate():
                return [threads.coordinate(op)]
            case Aligned():
                return [memory.is_aligned(op.array, given, op.count)]
            case Prefetch():
                memory.prefetch(op, given, mask)
            case Atomic():
                return [memory.update(op, given[: len(op.array.shape)], given[len(op.array.shape) :], mask)]
            case NativeReduce():
                return [primitives.native_reduce(threads, op, given[0])]
            case Vote():
                return [primitives.vote(threads, op, given[0])]
            case MatrixProduct():
                return primitives.matrix_product(threads, *given)
            case Barrier():
                memory.barrier(op, mask)
            case Fence():
                memory.fence(op, mask)
            case ClusterBarrier():
                self.mailboxes.barrier(op, mask)
            case _:
                assert_never(op)
        return []

    def _pass_on(self, op: _Passage, operands: list[Register], mask: Data) -> list[Register]:
        """Operations through which an unspecified value may pass."""
        threads = self.threads
        match op:
            case Mark():
                unowed = Poison(threads.rank % op.owed_every != 0, op.span) if op.owed_every > 1 else None
                return [Register(operands[0].data, merge_poison([unowed, operands[0].poison]))]
            case Shuffle():
                return [primitives.shuffle(threads, op, operands[0], threads.specified(operands[1], mask, op.span))]
            case RowMove():
                return [rows.row_move(threads, op, operands[0])]
            case ShuffleCall():
                return definitions.shuffle(threads, op, operands[:-1], threads.specified(operands[-1], mask, op.span))
            case ClusterGather():
                words = [threads.specified(word, mask & (threads.rank == 0), op.span) for word in operands[1:]]
                self.mailboxes.gather(op, operands[0].data, mask)
                return [Register(word) for word in primitives.cluster_gather(threads, words)]
            case PredicatedStore():
                mask = mask & operands[0].data
                _, index, *words = (threads.specified(operand, mask, op.span) for operand in operands)
                self.memory.store(op, [index], words, mask)
            case Print():
                if self.settings.prints:
                    print_lines(threads, op, operands, mask)
            case Assert():
                if op.message is not None:
                    threads.specified(operands[0], mask, op.span)
                if (wrong := where_specified(~operands[0].data & mask, operands[0].poison)).any():
                    raise Fault(f"{threads.first(wrong)} {op.problem}", op.span)
            case _:
                assert_never(op)
        return []

    def _collective(self, cohort: Cohort, op: Collective) -> None:
        threads, mask, operands, leaving = self.threads, cohort.mask, cohort.read(op.operands), None
        for operand in operands:
            threads.specified(operand, mask, op.span)

        def combine(parts: list[Register], combining: Data) -> list[Register]:
            return self._call(cohort, op.monoid.combine, parts, combining)

        if op.scope in (Scope.CLUSTER, Scope.GRID) and not op.kind.is_reduction:
            results = definitions.scan_over_blocks(threads, op, operands, mask, self.arrivals[op], combine)
        elif op.scope is Scope.GRID:
            results, goes_on = definitions.over_grid(threads, op, operands, mask, self.arrivals[op], combine)
            leaving = ~goes_on
        elif op.scope is Scope.CLUSTER:
            results = definitions.over_cluster(threads, op, operands, mask, combine)
        else:
            results = definitions.collective(threads, op, operands, mask, combine)
        cohort.values.update(zip(op.results, results, strict=True))
        if leaving is None:
            cohort.at += 1
        else:
            self._exit(cohort, leaving)

    def _call(self, caller: Cohort, region: Region, arguments: list[Register], mask: Data) -> list[Register]:
        """A combiner touches no memory, so it never has to wait."""
        program = self.memory.analysis.program_of(region)
        callee = Cohort(self.threads, program, mask, mask, caller.values)
        callee.values.update(zip(region.parameters, arguments, strict=True))
        try:
            while callee.at < len(program.steps):
                self.step(callee, program.steps[callee.at])
        except KeyboardInterrupt as interrupt:
            callee.note_loops(interrupt)
            raise
        return callee.read(region.yields)

    def _exit(self, cohort: Cohort, leaving: Data) -> None:
        """Only a grid reduction ends threads so."""
        if (cohort.mask & ~leaving).any():
            self.memory.end_grid_reduction()
        cohort.at += 1
        cohort.keep(~(cohort.mask & leaving))

    def _compute(self, op: Compute, operands: list[Register], mask: Data) -> Register:
        type, data, poison = op.results[0].type, [], None
        for operand in operands:
            data.append(operand.data)
            if operand.poison:
                poison = merge_poison([poison, operand.poison])
        if poison and op.opcode is Opcode.SELECT:
            chosen = choose(data[0], operands[1], operands[2])
            return Register(chosen.data, merge_poison([operands[0].poison, chosen.poison]))
        if op.opcode in _PARTIAL and type.is_integer:
            self._refuse_undefined(op, data[0], data[1], mask, poison)
        elif poison and type is BOOL and op.opcode in (Opcode.AND, Opcode.OR):
            for side in operands:  # one side can settle the answer alone
                settles = where_specified(side.data == (op.opcode is Opcode.OR), side.poison)
                poison = Poison(poison.threads & ~settles, poison.origin)
        return Register(scalars.compute(op.opcode, type, data), poison)

    def _refuse_undefined(self, op: Compute, left: Data, right: Data, mask: Data, poison: Poison | None) -> None:
        type, is_shift = op.results[0].type, op.opcode in (Opcode.SHL, Opcode.SHR)
        if not self.threads.kernel.is_guarded:
            if not is_shift and (wrong := where_specified((right == 0) & mask, poison)).any():
                raise Fault(f"{self.threads.first(wrong)} divides an integer by zero", op.span)
            return
        if isinstance(given := op.operands[1], Const) and given.number > 0 and (not is_shift or given.bits < type.bits):
            return
        undefined = bits_of(right) >= type.bits if is_shift else right == 0
        if not is_shift and type.is_signed and (right == -1).any():
            undefined = undefined | (right == -1) & (left == type.lowest)
        if undefined.any() and (wrong := where_specified(undefined & mask, poison)).any():
            raise internal_fault(
                f"{self.threads.first(wrong)} reaches a `{op.opcode}` that has lost its guard", op.span
            )
