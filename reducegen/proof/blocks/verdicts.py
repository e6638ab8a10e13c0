"""Chooses the launches on which a kernel's steps between blocks are followed, and judges them: bounded model checking.

Totals are variables, so one launch speaks for all data. No two accesses may race, so it speaks for all schedules in
which the blocks draw their tickets in the same order. That order, the grid's shape and a loop's count are sampled.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Sequence

from reducegen.ir.ops import Collective, Const, Scope
from reducegen.proof.blocks.causality import Word
from reducegen.proof.blocks.launch import Grid, Launch, Program
from reducegen.proof.blocks.paths import ROUNDS, InfeasibleError, Path
from reducegen.proof.blocks.slicing import Slice
from reducegen.proof.blocks.totals import Combinations, Marks
from reducegen.proof.blocks.workspace import ModelBlock, words_of
from reducegen.proof.code import KernelCode
from reducegen.proof.logic.terms import const
from reducegen.proof.outcomes import UndefinedError, UnmodelledError, where
from reducegen.ptx import read_by

_MOST_PATHS = 10
_MOST_BLOCKS = 1024  # that are all run
_HUGE = 65537, 257, 129  # its tickets need all 32 bits; it is followed until the last block starts to fold
_LONGEST_FOLD = 10  # enough for each copy of a loop that is unrolled eight times


class BetweenBlocks:
    def __init__(self, code: KernelCode, fast_math: bool) -> None:
        self.code, self.kernel = code, code.kernel
        self.program, self.combinations = Program(Slice(code), fast_math), Combinations(fast_math)
        self.grid_steps = {step for _, step, _ in code.steps_of() if code.scope_of(step) is Scope.GRID}
        self.words = max(map(words_of, self.grid_steps), default=0)  # of a block's total in the workspace
        self.has_clusters = any(code.scope_of(step) is Scope.CLUSTER for _, step, _ in code.steps_of())
        self.followed: set[Collective] = set()  # the block steps whose totals were followed to the end
        self.grids: set[Grid] = set()

    def check(self) -> None:
        code, marks = self.code, self.program.slice.marks
        if self.has_clusters and {"send", "receive"} - {mark.direction for mark in marks.values()}:
            raise UnmodelledError("the PTX has no marks around the exchange of totals")
        models: dict[Collective, tuple[list[bool], ModelBlock]] = {}
        # The later grids are for a reduction that stands in a branch on the grid's size.
        cluster, most = self.kernel.cluster, min(_MOST_BLOCKS, _LONGEST_FOLD * self.kernel.threads)
        sizes = (2 * cluster, 1, min(65, most), max(most - most % cluster, cluster))
        for grid in dict.fromkeys(map(self._grid, sizes)) if self.words else [None]:
            paths = [Path()]
            for path in itertools.islice(paths, _MOST_PATHS):  # the list grows
                if model := self._follow(path, grid):
                    models.setdefault(model.step, (list(path.choices.values()), model))
                paths += path.successors()
            if self.grid_steps <= self.followed or not self._branches_on_the_grid():
                break
        for choices, model in models.values():
            self._follow_other_grids(choices, model)
        if self.program.reached >= marks.keys():
            for place in sorted(code.protocol - self.program.reached):
                raise UnmodelledError(f"no launch that was tried reaches {where(code.flow.instructions[place])}")

    def _branches_on_the_grid(self) -> bool:
        instructions = self.code.flow.instructions.items()
        readers = (at for at, item in instructions if any(name.startswith("%nctaid") for name in read_by(item)))
        return not self.program.slice.steering.isdisjoint(self.code.dependents(readers))

    def assumptions(self) -> Iterator[str]:
        if self.grids:
            yield (
                "the steps between the blocks of a grid go in every launch as in those on which they were followed, "
                f"for all totals: {', '.join(map(str, sorted(set(map(math.prod, self.grids)))))} blocks"
            )
            yield "a launch finds its workspace's first word zero, and has it to itself"
        if self.has_clusters:
            yield (
                f"the steps between the blocks of a cluster go in every round of a loop, and on every path, as in the "
                f"first {ROUNDS} rounds of the {_MOST_PATHS} paths, at most, on which they were followed"
            )

    def _grid(self, x: int, y: int = 1, z: int = 1) -> Grid:
        """In whole clusters. Along an axis whose size the PTX does not read, it is the source's constant."""
        read = {name for instruction in self.code.flow.instructions.values() for name in read_by(instruction)}
        sizes = [x + -x % self.kernel.cluster, y, z]
        for axis, own in enumerate(self.code.compiled.lowered.prologue.yields):
            if isinstance(own, Const) and f"%nctaid.{'xyz'[axis]}" not in read:
                sizes[axis] = own.bits
        return sizes[0], sizes[1], sizes[2]

    def _follow_other_grids(self, choices: Sequence[bool], model: ModelBlock) -> None:
        threads, two_clusters = self.kernel.threads, 2 * self.kernel.cluster
        self._follow(Path(choices), self._grid(1))
        self._follow(Path(choices), self._grid(two_clusters), is_backwards=True)
        for shape in [(two_clusters, 3, 4), (threads,), (threads + 1,), (threads // 3 + 1, 3, 2), _HUGE]:
            self._follow(Path(choices), self._grid(*shape), model=model)
        if not self.program.reached >= self.code.protocol:
            self._follow(Path(choices), self._grid(_LONGEST_FOLD * threads - self.kernel.cluster), model=model)

    def _follow(
        self, path: Path, grid: Grid | None, is_backwards: bool = False, model: ModelBlock | None = None
    ) -> ModelBlock | None:
        """Gives the launch's first block as a model, if it met a grid reduction."""
        marks, blocks = Marks(self.program, self.combinations, grid), math.prod(grid or [self.kernel.cluster])
        launch, count = Launch(self.program, path, grid, self.words, marks), blocks // self.kernel.cluster
        counters = [launch.memory.word((None, base)) for base in self.program.workspaces.values()]
        for counter in counters:
            counter.value = const(32, 0)
        is_folded = blocks <= _LONGEST_FOLD * self.kernel.threads or not model
        if model:
            clusters = list(dict.fromkeys([count - 1, 0, count * 2 // 3]))
            model.finish_others(launch, clusters, may_be_read=is_folded)
        elif blocks > _MOST_BLOCKS:
            raise UnmodelledError(f"the PTX is for a grid of {blocks} blocks alone, which is too many to follow")
        else:
            clusters = sorted(range(count), reverse=is_backwards)
        try:
            for cluster in clusters:
                launch.run_cluster(cluster)
            if not marks.grid_step or (launch.stopped_blocks and is_folded):
                self.followed |= marks.received
                return None
            if model:
                model.check_places(launch, clusters)
            self._check_the_last_block(marks, launch.stopped_blocks, counters, is_folded)
        except InfeasibleError:
            return None
        except (UndefinedError, UnmodelledError) as error:
            if not path.is_feasible():
                return None
            if cause := path.guessed_at():
                raise UnmodelledError(f"the way that threads go depends on {cause}, which is not modelled") from None
            if grid:
                error.args = ("in a grid of {} x {} x {} blocks, {}".format(*grid, error),)
            raise
        self.followed |= {marks.grid_step, *marks.received}
        self.grids |= {grid} if grid and is_folded else set()
        return model or ModelBlock(marks.grid_step, launch)

    def _check_the_last_block(self, marks: Marks, stopped: set[int], counters: list[Word], is_folded: bool) -> None:
        if (count := len(stopped | marks.folders.keys())) != 1:
            raise UndefinedError(0, f"{count} blocks go on to combine the totals")
        if is_folded and sum(marks.folders.values()).bit_count() < self.kernel.threads:
            raise UndefinedError(0, "only some threads of the last block go on to combine the totals")
        if is_folded and any(counter.value is not const(32, 0) for counter in counters):
            raise UndefinedError(0, "the ticket counter does not end at zero, as the next launch needs it to")
