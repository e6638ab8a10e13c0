"""Threads of one block that have come the same way, and their registers."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cached_property

from reducegen.proof.blocks.causality import History
from reducegen.proof.flow import members
from reducegen.proof.logic.terms import Term, variable
from reducegen.proof.model.registers import Column, Registers
from reducegen.proof.sites import Mark
from reducegen.ptx import Instruction, read_by

_OWN_PLACE = ("%tid.", "%laneid")


@dataclass(eq=False)
class Group:
    """A register that is the same in all the threads has a column of one term."""

    history: History
    block: Registers
    place: int = 0
    values: dict[str, Column] = field(default_factory=dict)
    visits: Counter[int] = field(default_factory=Counter)  # by the place
    rounds: Counter[Mark] = field(default_factory=Counter)  # in whichever copy of a site
    arrivals: int = 0  # at the cluster's barrier
    passages: int = 0  # through it
    failed_wait: tuple[int, dict[str, Column]] | None = None  # the place of the last, and the registers then
    waits_for: int = 0  # the threads with which it meets at the barrier where it stands

    @cached_property
    def ranks(self) -> list[int]:
        return list(members(self.history.threads))

    @cached_property
    def _all(self) -> Registers:
        return self.block.of(self.ranks)

    @cached_property
    def _one(self) -> Registers:
        return self.block.of(self.ranks[:1])

    def registers(self, instruction: Instruction) -> tuple[Registers, dict[str, Column]]:
        """Those that an instruction reads, for one thread if that stands for all."""
        names = read_by(instruction)
        read = {name: self.column(name) for name in names if self.block.width(name)}
        if any(name.startswith(_OWN_PLACE) for name in names) or any(len(column) > 1 for column in read.values()):
            return self._all, {name: self.widened(column) for name, column in read.items()}
        return self._one, read

    def column(self, name: str) -> Column:
        return self.values.get(name) or (variable(self.block.width(name), "undefined", name),)

    def widened(self, column: Column) -> Column:
        return column * len(self.ranks) if len(column) == 1 else column

    def write(self, name: str, column: Column) -> None:
        if self.block.width(name):
            self.values[name] = column[:1] if len(set(column)) == 1 else column

    def forget(self, names: Iterable[str], what: str) -> list[Term]:
        """Gives the variables that now stand for these registers."""
        unknowns = []
        for name in names:
            unknowns.append(
                variable(self.block.width(name), "unknown", what, name, self.place, self.visits[self.place])
            )
            self.write(name, (unknowns[-1],))
        return unknowns

    def split(self, keys: Iterable[object]) -> list[Group]:
        """Into the threads that have the same key."""
        positions: dict[object, list[int]] = {}
        for at, key in enumerate(keys):
            positions.setdefault(key, []).append(at)
        return [self._part(chosen) for chosen in positions.values()]

    def _part(self, positions: list[int]) -> Group:
        history = self.history.of(sum(1 << self.ranks[at] for at in positions))
        part = Group(history, self.block, self.place, {}, Counter(self.visits), Counter(self.rounds))
        part.arrivals, part.passages = self.arrivals, self.passages
        for name, column in self.values.items():
            part.write(name, column if len(column) == 1 else tuple(column[at] for at in positions))
        return part


class Divergence(Exception):
    """A group's threads cannot run an instruction as one. It is run again for each part that has one key."""

    def __init__(self, keys: Iterable[object]) -> None:
        self.keys = keys


def uniform(column: Column) -> Term:
    if len(set(column)) > 1:
        raise Divergence(column)
    return column[0]
