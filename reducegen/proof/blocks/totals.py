"""What the marks of one launch pass on, held to the order in which the blocks' totals are to be combined."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from functools import cache

from reducegen.ir.ops import Collective, Kind, Scope
from reducegen.proof.blocks.groups import Group
from reducegen.proof.blocks.launch import Grid, Program
from reducegen.proof.logic.build import extract, resize, substitute
from reducegen.proof.logic.terms import Term, variable
from reducegen.proof.model.registers import Column, each
from reducegen.proof.outcomes import UndefinedError, UnmodelledError
from reducegen.proof.report import Verdict
from reducegen.proof.results.claims import Claim, input_columns
from reducegen.proof.results.totals import Totals
from reducegen.proof.results.verdicts import judge_total
from reducegen.proof.sites import Mark
from reducegen.ptx import written_by

_LARGEST_SHARE = 16  # of the totals, for one thread: the tree that stands for its fold doubles with each


def total_of(step: Collective, part: int, block: int, round: int = 0) -> Term:
    return variable(step.monoid.types[part].bits, "total", step, part, block, round)


def prefix_of(step: Collective, part: int, block: int, round: int, rank: int) -> Term:
    """What a thread gets from the scan inside its block."""
    return variable(step.monoid.types[part].bits, "prefix", step, part, block, round, rank)


class Combinations:
    """Judges terms in the blocks' totals. Terms that combine their totals alike are judged once."""

    def __init__(self, fast_math: bool) -> None:
        self.fast_math = fast_math
        self._totals, self._judge = cache(self._start), cache(judge_total)

    def _start(self, step: Collective, count: int) -> Totals:
        types = step.monoid.types
        return Totals(Claim(step, input_columns(types, count, count), types, self.fast_math))

    def require(
        self,
        step: Collective,
        part: int,
        term: Term,
        blocks: Mapping[int, int],
        round: int,
        what: str,
        rank: int | None = None,
    ) -> None:
        """`blocks` has each block's place in the balanced tree. With a `rank`, the last gives that thread's prefix."""
        own = None if rank is None else max(blocks)
        totals = self._totals(step, 1 << max(blocks.values(), default=0).bit_length())
        inputs = {
            prefix_of(step, at, block, round, rank or 0) if block == own else total_of(step, at, block, round): column[
                leaf
            ]
            for at, column in enumerate(totals.claim.inputs)
            for block, leaf in blocks.items()
        }
        finding = self._judge(totals, substitute(term, inputs), part, sum(1 << leaf for leaf in blocks.values()))
        if finding.verdict is Verdict.REFUTED:
            raise UndefinedError(0, f"{what} does not get {_totals_of(list(blocks))}")
        if finding.verdict is Verdict.UNKNOWN:
            raise UnmodelledError(f"it could not be shown that {what} gets {_totals_of(list(blocks))}")


def _totals_of(blocks: Sequence[int]) -> str:
    if len(blocks) > 1:
        return f"the totals of blocks {blocks[0]} to {blocks[-1]}, combined in their order"
    return f"the total of block {blocks[0]}" if blocks else "the identity"


class Marks:
    def __init__(self, program: Program, combinations: Combinations, grid: Grid | None) -> None:
        self.program, self.slice, self.combinations, self.grid = program, program.slice, combinations, grid
        self.kernel = program.code.kernel
        self.grid_step: Collective | None = None  # the first block step of the grid reduction that was met
        self.folders: dict[int, int] = {}  # the threads that gathered the grid's totals, by the block
        # The block step and its round, by the exchange, its round and the block.
        self.sent: dict[tuple[int, int, int], tuple[Collective, int]] = {}
        self.received: set[Collective] = set()

    def __call__(self, group: Group, mark: Mark) -> None:
        instruction, round = self.program.flow.instructions[group.place], group.rounds[mark]
        names, block = written_by(instruction), group.history.block.number
        if mark.direction == "out" and len(names) == 1 and (mark.site, mark.position) in self.slice.prefixes:
            (step, part), width = self.slice.prefixes[mark.site, mark.position], group.block.width(names[0])
            group.write(names[0], tuple(resize(prefix_of(step, part, block, round, at), width) for at in group.ranks))
            return
        if mark.direction == "out" and len(names) == 1:
            step, part = self.slice.totals[mark.site, mark.position]
            if self.program.code.scope_of(step) is Scope.GRID:
                self.grid_step = step
            total, width = total_of(step, part, block, round), group.block.width(names[0])
            others = variable(width, "undefined", "a total outside the first thread")
            group.write(names[0], tuple(others if rank else resize(total, width) for rank in group.ranks))
            return
        moved = self.program.compute(group, instruction)
        if moved is None or len(names) != 1 or instruction.guard:
            raise UnmodelledError(f"the mark on line {instruction.line} of the PTX is not a plain move")
        column = group.widened(moved[names[0]])
        if mark.direction == "send":
            group.write(names[0], column)
            self._send(group, mark, column)
            return
        if mark.direction == "in":
            self._fold(group, mark, column)
        else:
            self._receive(group, mark, column)
        group.forget(names, "the result of a reduction")

    def _send(self, group: Group, mark: Mark, column: Column) -> None:
        if group.ranks[0] == 0:
            value = column[0].args[0] if column[0].op == "concat" else column[0]
            if value.op != "var" or value.param[0] != "total" or value.param[2] != mark.position:
                raise UndefinedError(0, f"block {group.history.block.number} does not send its total")
            self.sent[mark.site, group.rounds[mark], group.history.block.number] = value.param[1], value.param[4]

    def _receive(self, group: Group, mark: Mark, column: Column) -> None:
        block = group.history.block
        if (exchange := (mark.site, group.rounds[mark], block.number)) not in self.sent:
            raise UndefinedError(0, f"block {block.number} may have its result before it has sent its total")
        step, round = self.sent[exchange]
        if mark.position >= len(step.monoid.types) or column[0].width < step.monoid.types[mark.position].bits:
            raise UnmodelledError("the mark of a result has the wrong width")
        self.received.add(step)
        kind = next(op.kind for op in self.program.code.wide if op.span == step.span)
        first = block.cluster * self.kernel.cluster
        owed = [pair for pair in zip(column, group.ranks, strict=True) if kind is not Kind.REDUCE or not pair[1]]
        for value, rank in dict(owed).items() if kind.is_reduction else owed:
            has_prefix = not kind.is_reduction and (kind is Kind.INCLUSIVE or rank > 0 or block.number == first)
            count = self.kernel.cluster if kind.is_reduction else block.number - first + has_prefix
            blocks = {first + place: place for place in range(count)}
            what = f"in round {round}, thread {rank} of block {block.number}"
            value = extract(value, 0, step.monoid.types[mark.position].bits)
            self.combinations.require(step, mark.position, value, blocks, round, what, rank if has_prefix else None)

    def _fold(self, group: Group, mark: Mark, column: Column) -> None:
        """Each thread folds neighbouring totals from the left: the balanced tree over the leaves 0, 1, 2, 4, 8..."""
        (last_step, part), step, block = self.slice.folds[mark.site, mark.position], self.grid_step, group.history.block
        if step is None or self.grid is None or step.span != last_step.span:
            raise UndefinedError(0, f"block {block.number} combines totals that no block has worked out")
        bits = step.monoid.types[part].bits
        if column[0].width < bits:
            raise UnmodelledError("the mark of an operand has the wrong width")
        self.folders[block.number] = self.folders.get(block.number, 0) | group.history.threads
        count = math.prod(self.grid)
        share = -(-count // self.kernel.threads)
        if share > _LARGEST_SHARE:
            raise UnmodelledError(f"each thread folds {share} totals, which is too many to follow")
        for rank, value in zip(group.ranks, each(lambda value: extract(value, 0, bits), column), strict=True):
            blocks = range(rank * share, min(rank * share + share, count))
            leaves = {other: 1 << at >> 1 for at, other in enumerate(blocks)}
            self.combinations.require(step, part, value, leaves, 0, f"thread {rank} of block {block.number}")
