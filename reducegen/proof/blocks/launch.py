"""Runs the slice of a kernel for the blocks of one launch, a cluster at a time.

Block steps, which have their own proofs, give variables. A branch that has no bearing on the steps between blocks is
jumped over. The groups of a cluster take turns, and each runs until it has to wait.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Callable, Mapping

from reducegen.proof.blocks.causality import Block, Clock, History, Release, merge
from reducegen.proof.blocks.groups import Divergence, Group
from reducegen.proof.blocks.memory import WINDOW_BITS, WORKSPACE_SPACING, Memory
from reducegen.proof.blocks.paths import ROUNDS, Compass, Path
from reducegen.proof.blocks.slicing import Slice
from reducegen.proof.logic.build import apply, concat, extract, ite, resize
from reducegen.proof.logic.terms import TRUE, Term, const, variable
from reducegen.proof.model.registers import WARP, Column, Registers, each
from reducegen.proof.model.scalars import TYPES
from reducegen.proof.model.scratch import is_barrier
from reducegen.proof.outcomes import UndefinedError, UnmodelledError, where
from reducegen.proof.semantics import is_fence, semantics
from reducegen.proof.sites import Mark
from reducegen.ptx import Address, Instruction, written_by

Grid = tuple[int, int, int]
_MAILBOX_SPACING = 1 << 16
_MOST_ROUNDS = 40  # of a loop whose count is a constant, on the way to a later reduction
_MOST_STEPS = 200_000  # of one cluster


class Stop(Exception):
    """A group has been followed far enough."""


class Program:
    """What all the launches of one kernel share."""

    def __init__(self, code: Slice, fast_math: bool) -> None:
        self.slice, self.code, self.flow, self.compass = code, code.code, code.flow, Compass(code)
        kernel, shared = self.code.kernel, self.code.shared
        self.registers = Registers(self.code.module, self.code.function, kernel.block, fast_math)
        mailboxes = enumerate(sorted(self.code.mailboxes), 1)
        self.registers.arrays = {name: (at * _MAILBOX_SPACING, shared[name]) for at, name in mailboxes}
        self.workspaces = {name: at * WORKSPACE_SPACING + 16 for at, name in enumerate(self.code.workspaces, 1)}
        self.reached: set[int] = set()
        self._computed: dict[object, dict[str, Column] | None] = {}

    def compute(self, group: Group, instruction: Instruction) -> dict[str, Column] | None:
        registers, values = group.registers(instruction)
        if registers.threads == 1:
            return self._compute(registers, instruction, values)
        key = group.place, group.history.threads, *values.values()
        if key not in self._computed:
            self._computed[key] = self._compute(registers, instruction, values)
        return self._computed[key]

    def _compute(self, registers: Registers, item: Instruction, values: dict[str, Column]) -> dict[str, Column] | None:
        names, sources = written_by(item), item.operands[1:]
        type = next((TYPES[word] for word in item.modifiers if word in TYPES), None)
        if len(names) != 1 or not type or not sources or item.opcode not in ("ld", "mapa", "cvta"):
            return registers.compute(item, values.get)
        (name,), first = names, sources[0]
        if isinstance(first, Address):
            is_workspace = first.base in self.workspaces and not first.offset and type.bits == 64
            argument = variable(type.bits, "argument", first.base, first.offset)
            value = const(64, self.workspaces[str(first.base)]) if is_workspace else argument
            return {name: (resize(value, registers.width(name), type.is_signed),)}
        columns = registers.read_all(sources, [type, TYPES["u32"]][: len(sources)], values.get)
        if columns and item.opcode == "mapa" and "shared::cluster" in item.modifiers and len(columns) == 2:
            return {name: each(_in_block, *columns)}
        return {name: columns[0]} if columns and item.opcode == "cvta" and "global" in item.modifiers else None


def _in_block(address: Term, rank: Term) -> Term:
    window = resize(apply("add", rank, const(32, 1)), address.width - WINDOW_BITS)
    return concat(extract(address, 0, WINDOW_BITS), window)


class Launch:
    """With no grid, it is one cluster, anywhere in any grid. `at_mark` is given each mark of the slice to run."""

    def __init__(
        self, program: Program, path: Path, grid: Grid | None, words: int, at_mark: Callable[[Group, Mark], None]
    ) -> None:
        self.program, self.slice, self.flow = program, program.slice, program.flow
        self.path, self.grid, self.at_mark = path, grid, at_mark
        self.size = program.code.kernel.cluster
        extents = {base: array.size or 0 for base, array in program.registers.arrays.values()}
        extents |= dict.fromkeys(program.workspaces.values(), 4 * (4 + words * math.prod(grid or (0,))))
        self.memory = Memory(extents, self.size, path)
        self.stopped_blocks: set[int] = set()
        self._groups: list[Group] = []
        self._arrivals: dict[int, list[Release]] = {}

    def run_cluster(self, number: int) -> None:
        blocks = [Block(number * self.size + rank, number) for rank in range(self.size)]
        everyone = (1 << self.program.registers.threads) - 1
        self._groups = [Group(History(block, everyone), self._registers(block)) for block in blocks]
        self._arrivals, self._steps = defaultdict(list), 0
        stopped = set[Group]()
        while True:
            steps = self._steps
            for group in self._groups:  # it grows as groups split
                try:
                    while group.place != self.flow.exit and group not in stopped and self._step(group):
                        self._count_step()
                except Stop:
                    stopped.add(group)
                except Divergence as divergence:
                    self._groups += group.split(divergence.keys)
                    group.place, group.history.threads = self.flow.exit, 0
                    self._count_step()
            self._groups = [group for group in self._groups if group.history.threads]
            if not self._open_barriers() and steps == self._steps:
                break
        self.stopped_blocks |= {group.history.block.number for group in stopped}
        if not stopped:
            self._check_the_end()

    def _count_step(self) -> None:
        self._steps += 1
        if self._steps > _MOST_STEPS:
            raise UnmodelledError("the steps between blocks take too long to follow")

    def _registers(self, block: Block) -> Registers:
        rank = block.number % self.size
        numbers = {"%cluster_ctarank": rank, "%cluster_ctaid.x": rank}
        numbers |= {"%cluster_nctarank": self.size, "%cluster_nctaid.x": self.size}
        places: dict[str, Term] = {name: const(32, value) for name, value in numbers.items()}
        for axis, letter in enumerate("xyz"):
            if self.grid:
                places[f"%ctaid.{letter}"] = const(32, block.number // math.prod(self.grid[:axis]) % self.grid[axis])
                places[f"%nctaid.{letter}"] = const(32, self.grid[axis])
        if not self.grid and self.size.bit_count() == 1:
            low = self.size.bit_length() - 1
            places["%ctaid.x"] = concat(const(low, rank), variable(32 - low, "argument", "cluster"))
        return self.program.registers.of(range(self.program.registers.threads), places)

    def _check_the_end(self) -> None:
        clocks: dict[int, Clock] = defaultdict(dict)
        for group in self._groups:
            block = group.history.block.number
            if group.place != self.flow.exit:
                instruction = self.flow.instructions[group.place]
                raise UndefinedError(group.history.first, f"block {block} waits for ever at {where(instruction)}")
            merge(clocks[block], group.history.known)
        for block, event, threads in self.memory.remote:
            if threads & ~clocks[block].get(event, 0):
                raise UndefinedError(0, f"{where(event.instruction)} may reach block {block} after that has ended")
        self.memory.remote.clear()

    def _step(self, group: Group) -> bool:
        """False if the group has to wait."""
        place, instruction = group.place, self.flow.instructions.get(group.place)
        if group.waits_for:
            return False
        following = self.flow.body.successors(place)
        is_run = place in self.slice.places and following == [place + 1]
        if instruction and len(set(following)) > 1:
            following = [self._branch(group, instruction, following)]
        elif instruction and is_run and not self._execute(group, instruction):
            return False
        group.visits[place] += 1
        group.place = following[0]
        return True

    def _guard(self, group: Group, instruction: Instruction) -> Column:
        registers, values = group.registers(instruction)
        if (guard := registers.guard(instruction, values.get)) is None:
            raise UnmodelledError(f"the guard of {where(instruction)} is not a predicate")
        return guard

    def _decide(self, group: Group, guard: Column, preferred: Callable[[], bool]) -> bool:
        def holds(flag: Term) -> bool:
            if flag.op == "const":
                return flag is TRUE
            return self.path.choose(group.place, group.visits[group.place], flag, preferred())

        outcomes = {flag: holds(flag) for flag in dict.fromkeys(guard)}
        if len(set(outcomes.values())) > 1:
            raise Divergence([outcomes[flag] for flag in guard])
        return outcomes[guard[0]]

    def _branch(self, group: Group, instruction: Instruction, arms: list[int]) -> int:
        place = group.place
        if place not in self.slice.places:
            return self.flow.join(place)
        guard = self._guard(group, instruction)
        if place not in self.slice.steering and (self.slice.is_loop(place) or any(f.op != "const" for f in guard)):
            what = f"the branch on line {instruction.line} of the PTX"
            self.path.lost.update(group.forget(self.slice.written_in(place), what))
            return self.flow.join(place)
        if not self.grid and group.visits[place] > 4 * _MOST_ROUNDS:
            raise Stop
        return arms[not self._decide(group, guard, lambda: self.program.compass.prefers_taking(place, group.visits))]

    def _execute(self, group: Group, instruction: Instruction) -> bool:
        place, is_step = group.place, group.place in self.program.code.protocol
        guard = self._guard(group, instruction) if instruction.guard else None
        if not is_step and place not in self.slice.marks and written_by(instruction):
            self._compute(group, instruction, guard)
            return True
        if guard and not is_step and any(flag.op != "const" for flag in guard):
            return True  # a fence that may not run orders nothing
        if guard and not self._decide(group, guard, lambda: True):
            return True
        self.program.reached.add(place)
        if mark := self.slice.marks.get(place):
            rounds = group.visits[place]
            if rounds > ROUNDS and (rounds > _MOST_ROUNDS or not self.program.compass.has_news(place, group.visits)):
                raise Stop
            self.at_mark(group, mark)
            group.rounds[mark] += 1
        elif is_fence(instruction):
            group.history.fence(semantics(instruction))
        elif "mbarrier_init" in instruction.modifiers:
            group.history.release_only(
                lambda event: "init" in event.instruction.modifiers, semantics(instruction).release
            )
        elif instruction.opcode in ("bar", "barrier"):
            return self._meet(group, instruction)
        else:
            return self.memory.run(group, instruction)
        return True

    def _compute(self, group: Group, instruction: Instruction, guard: Column | None) -> None:
        is_data = self.slice.is_opaque(group.place)
        if (written := None if is_data else self.program.compute(group, instruction)) is None:
            unknowns = group.forget(written_by(instruction), where(instruction))
            self.path.lost.update(() if is_data else unknowns)
        for name, column in (written or {}).items():
            if guard and group.block.width(name):
                column = each(ite, *map(group.widened, (guard, column, group.column(name))))
            group.write(name, column)

    def _meet(self, group: Group, instruction: Instruction) -> bool:
        history, order = group.history, semantics(instruction)
        if is_barrier(instruction):
            group.waits_for = -1
        elif "warp" in instruction.modifiers:
            if len({rank // WARP for rank in group.ranks}) > 1:
                raise Divergence([rank // WARP for rank in group.ranks])
            registers, values = group.registers(instruction)
            mask = registers.read(instruction.operands[0], TYPES["b32"], values.get) if instruction.operands else None
            if not mask or len(set(mask)) > 1 or mask[0].op != "const":
                raise UnmodelledError(f"the lanes of {where(instruction)} are not known")
            group.waits_for = mask[0].param << history.first // WARP * WARP
            if history.threads & ~group.waits_for:
                raise UndefinedError(history.first, f"a thread is not in its own member mask at {where(instruction)}")
        elif "arrive" in instruction.modifiers and group.arrivals == group.passages:
            self._arrivals[group.arrivals] += history.releases(order)
            group.arrivals += 1
        elif "wait" in instruction.modifiers and group.arrivals > group.passages:
            if any(other.arrivals < group.arrivals and other.place != self.flow.exit for other in self._groups):
                return False
            history.observe(self._arrivals[group.passages], order)
            group.passages += 1
        else:
            raise UndefinedError(history.first, f"at {where(instruction)}, arrivals and waits do not take turns")
        return not group.waits_for

    def _open_barriers(self) -> bool:
        """Those of a block or a warp at which all the threads that have not ended stand."""
        teams: Mapping[tuple[Block, int], list[Group]] = defaultdict(list)
        for group in (group for group in self._groups if group.waits_for):
            teams[group.history.block, group.waits_for].append(group)
        has_opened = False
        for (block, threads), team in teams.items():
            running = (
                group for group in self._groups if group.history.block == block and group.place != self.flow.exit
            )
            if all(group in team or not group.history.threads & threads for group in running):
                clock, has_opened = Clock(), True
                for group in team:
                    merge(clock, group.history.clock())
                for group in team:
                    group.history.known, group.waits_for, group.place = dict(clock), 0, group.place + 1
        return has_opened
