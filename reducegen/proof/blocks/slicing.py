"""The backward slice of the steps between blocks: the only instructions that have to be run to follow them."""

from __future__ import annotations

from functools import cache

from reducegen.proof.code import IN_EACH_BLOCK, LAST_BLOCK, PURE, KernelCode
from reducegen.proof.flow import ENTRY
from reducegen.proof.model.scratch import is_barrier
from reducegen.proof.semantics import is_fence
from reducegen.ptx import read_by, written_by


class Slice:
    def __init__(self, code: KernelCode) -> None:
        self.code, self.flow = code, code.flow
        flow, marks = code.flow, {at: mark for at, mark in code.body.all_marks.items() if at in code.flow.instructions}
        # By the site and the position of each mark: the block step, and which part of its total that is.
        self.totals, prefixes, self.folds = (
            {
                (site.number, first + part): (call, part)
                for site, call, first in steps
                for part in range(len(call.results))
            }
            for steps in map(code.steps_of, ("", IN_EACH_BLOCK, LAST_BLOCK))
        )
        # A cluster scan's prefixes go by the step of its total, which is the next site.
        self.prefixes = {(site, at): self.totals[site + 1, at] for site, at in prefixes}
        self.marks = {
            at: mark
            for at, mark in marks.items()
            if mark.direction in ("send", "receive")
            or (mark.site, mark.position) in (self.totals | self.prefixes if mark.direction == "out" else self.folds)
        }
        steps = code.protocol | self.marks.keys()
        self.steering = self._controllers(steps)  # the branches that decide whether a step is taken
        orderings = (
            at
            for at, item in flow.instructions.items()
            if is_fence(item) or is_barrier(item) or item.name == "bar.warp.sync"
        )
        self.places, pending = set[int](), [*steps, *orderings]
        while pending:
            if (place := pending.pop()) not in self.places and place != ENTRY:
                self.places.add(place)
                pending += (branch for branch, _ in flow.controllers(place))
                pending += (at for name in self._needs(place) for at in flow.definitions(place, name))
        self.written_in = cache(self._written_in)
        self.is_loop = cache(lambda branch: branch in flow.region(branch))

    def _controllers(self, places: set[int]) -> set[int]:
        found, pending = set[int](), list(places)
        while pending:
            branches = {branch for branch, _ in self.flow.controllers(pending.pop())} - found
            found |= branches
            pending += branches
        return found

    def is_opaque(self, place: int) -> bool:
        """Whether what an instruction gives is left as a variable: data, and what comes of other collectives."""
        instruction, mark = self.flow.instructions[place], self.code.body.all_marks.get(place)
        if mark:
            return mark.direction == "out" or place not in self.marks
        is_data = instruction.opcode not in PURE or (
            instruction.opcode == "ld" and "param" not in instruction.modifiers
        )
        return is_data and bool(written_by(instruction)) and place not in self.code.protocol

    def _needs(self, place: int) -> list[str]:
        instruction = self.flow.instructions[place]
        if self.is_opaque(place):
            return []
        names = read_by(instruction) + (written_by(instruction) if instruction.guard else [])
        return [name for name in names if self.flow.writers.get(name)]

    def _written_in(self, branch: int) -> set[str]:
        inside = self.flow.region(branch) & self.places
        return {name for place in inside for name in written_by(self.flow.instructions[place])}
