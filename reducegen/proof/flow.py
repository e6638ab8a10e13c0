"""The textbook analyses of a function's control flow: post-dominators, control dependence and reaching definitions.

Places are positions in the function's body, and the place past its end is the exit. Sets are ints with a bit for each.
"""

from __future__ import annotations

import itertools
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import cached_property, reduce
from operator import and_

from reducegen.proof.sites import MarkedBody
from reducegen.ptx import Instruction, written_by

ENTRY = -1  # stands for the definition of a register that nothing has written yet


def members(bits: int) -> Iterator[int]:
    while bits:
        lowest = bits & -bits
        yield lowest.bit_length() - 1
        bits ^= lowest


class Flow:
    def __init__(self, body: MarkedBody) -> None:
        self.body, self.exit = body, len(body.body)
        leaders = {0, self.exit, *body.labels.values()}
        leaders |= {at + 1 for at in range(self.exit) if body.successors(at) != [at + 1]}
        self._leaders = sorted(leaders)
        self._blocks = [range(*ends) for ends in itertools.pairwise(self._leaders)]
        self._following = [[self._block(to) for to in body.successors(block[-1])] for block in self._blocks] + [[]]
        self.instructions = {  # those that can be reached
            at: item for at in sorted(self.reachable([0])) if isinstance(item := body.body[at], Instruction)
        }
        self.branches = [at for at in self.instructions if len(set(body.successors(at))) > 1]
        self.writers: dict[str, list[int]] = defaultdict(list)
        for at, instruction in self.instructions.items():
            for name in written_by(instruction):
                self.writers[name].append(at)
        self._definitions: dict[str, list[int]] = {}

    def _block(self, place: int) -> int:
        return bisect_right(self._leaders, place) - 1

    def reachable(self, starts: Iterable[int], end: int | None = None) -> set[int]:
        """The places that control can reach from some, short of the `end` and of the exit."""
        seen, pending = set(), list(starts)
        while pending:
            if (place := pending.pop()) not in seen and place not in (end, self.exit):
                seen.add(place)
                pending += self.body.successors(place)
        return seen

    @cached_property
    def predecessors(self) -> dict[int, list[int]]:
        found = defaultdict(list)
        for place in self.reachable([0]):
            for following in self.body.successors(place):
                found[following].append(place)
        return found

    def distances_to(self, target: int) -> dict[int, int]:
        distances, pending = {target: 0}, [target]
        for place in pending:
            for before in self.predecessors[place]:
                if before not in distances:
                    distances[before] = distances[place] + 1
                    pending.append(before)
        return distances

    @cached_property
    def _post_dominators(self) -> list[int]:
        last, ending = len(self._blocks), self.distances_to(self.exit)
        sets = [(2 << last) - 1] * last + [1 << last]
        for_ever = [block.start not in ending for block in self._blocks]  # such a block is taken to end the kernel
        is_changed = True
        while is_changed:
            is_changed = False
            for block in reversed(range(last)):
                following = [last] if for_ever[block] else self._following[block]
                new = reduce(and_, (sets[other] for other in following)) | 1 << block
                is_changed, sets[block] = is_changed or new != sets[block], new
        return sets

    def join(self, branch: int) -> int:
        """Where its arms meet again: its immediate post-dominator."""
        sets, block = self._post_dominators, self._block(branch)
        return self._leaders[max(members(sets[block] & ~(1 << block)), key=lambda other: sets[other].bit_count())]

    def region(self, branch: int) -> set[int]:
        """What may run between a branch and its join. The branch is among them if it closes a loop."""
        return self.reachable(self.body.successors(branch), self.join(branch))

    @cached_property
    def _controllers(self) -> dict[int, list[tuple[int, bool]]]:
        sets, found = self._post_dominators, defaultdict(list)
        for branch in self.branches:
            block, guard = self._block(branch), self.instructions[branch].guard
            is_negated = bool(guard and guard[1])
            for arm, value in zip(self._following[block], (not is_negated, is_negated), strict=True):
                for dependent in members(sets[arm] & ~(sets[block] & ~(1 << block))):
                    found[dependent].append((branch, value))
        return found

    def controllers(self, place: int) -> list[tuple[int, bool]]:
        """The branches that decide whether a place is reached, each with the value of the predicate that leads here."""
        return self._controllers[self._block(place)]

    def definitions(self, place: int, name: str) -> list[int]:
        """The writes to a register that may be the last one before a place, in the order of the text."""
        block, writers = self._block(place), self.writers[name]
        before = bisect_right(writers, place - 1)
        if before and writers[before - 1] >= self._leaders[block]:
            return [writers[before - 1]]
        if name not in self._definitions:
            self._definitions[name] = self._reaching(writers)
        return [([ENTRY, *writers])[at] for at in members(self._definitions[name][block])]

    def _reaching(self, writers: list[int]) -> list[int]:
        made = {self._block(place): 2 << at for at, place in enumerate(writers)}
        entering, pending = [1] + [0] * len(self._blocks), [0]
        while pending:
            block = pending.pop()
            for other in self._following[block]:
                if (new := entering[other] | made.get(block, entering[block])) != entering[other]:
                    entering[other] = new
                    pending.append(other)
        return entering
