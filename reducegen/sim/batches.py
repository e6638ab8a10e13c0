"""Blocks that start together, and share their NumPy arrays."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from reducegen.ir.ops import Const, Scope, Value
from reducegen.sim.cohorts import Cohort
from reducegen.sim.interpreter import Interpreter
from reducegen.sim.scalars import Data
from reducegen.sim.threads import constant_register


@dataclass(slots=True)
class _Checked:
    """The last mask that was found to have whole groups, and their scope."""

    mask: Data
    scope: Scope


class Batch:
    def __init__(self, interpreter: Interpreter, known: Mapping[Value, Const]) -> None:
        self.interpreter, self.threads, self.memory = interpreter, interpreter.threads, interpreter.memory
        everybody = self.threads.exists
        first = Cohort(self.threads, self.memory.analysis.program, everybody, everybody, {})
        first.values.update((value, constant_register(given)) for value, given in known.items())
        self.cohorts = [first]
        self._checked = _Checked(everybody, Scope.CLUSTER)

    @property
    def resident(self) -> int:
        """The blocks of the clusters that have not ended."""
        members = np.zeros((1, 1), bool)
        for cohort in self.cohorts:
            members = members | cohort.members
        return self.threads.rows(self.threads.any_in(Scope.CLUSTER, members)).size

    def incomplete(self, mask: Data, scope: Scope) -> Data | None:
        """The threads of the groups that the mask has only a part of, if there are any."""
        threads = self.threads
        if mask is threads.exists or (mask is self._checked.mask and self._checked.scope in (scope, Scope.CLUSTER)):
            return None
        groups = threads.any_in(scope, mask) & threads.any_in(scope, threads.exists & ~mask)
        if groups.any():
            return groups
        self._checked = _Checked(mask, scope)
        return None

    def split(self, cohort: Cohort, staying: Data) -> Cohort | None:
        """The members that do not stay become a cohort of their own."""
        if others := cohort.split_off(staying):
            self.cohorts.append(others)
            self.memory.is_in_step = False
        return others

    def settle(self, cohort: Cohort) -> None:
        """After a cohort has moved: it ends, or merges with any that it has caught up with."""
        if cohort.at == len(cohort.program.steps):
            self.cohorts.remove(cohort)
            return
        for other in [other for other in self.cohorts if other.at == cohort.at and other is not cohort]:
            cohort.absorb(other)
            self.cohorts.remove(other)
