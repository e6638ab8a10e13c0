"""Which way a run goes where that depends on the kernel's arguments or data, as in dynamic symbolic execution.

Such a branch around a cluster or grid reduction is uniform, so all threads take it alike. The first run heads for the
reductions, and round their loops a few times. Each later run repeats an earlier one's choices, and reverses the last.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from functools import cache

from reducegen.proof.blocks.slicing import Slice
from reducegen.proof.logic.build import all_of, compare, not_
from reducegen.proof.logic.solver import decide
from reducegen.proof.logic.terms import Term, cone, const, evaluate
from reducegen.proof.outcomes import UnmodelledError, where
from reducegen.ptx import Instruction

ROUNDS = 5  # of a reduction in a loop: both phases of both of a mailbox's barriers, and the first again
_FAR = 1 << 30


class InfeasibleError(Exception):
    """No arguments lead along this path."""


class Compass:
    """Finds the arm of a branch from which a reduction that has yet to run its rounds is nearest."""

    def __init__(self, code: Slice) -> None:
        self.flow = code.flow
        self.reductions = [at for at, mark in code.marks.items() if mark.direction == "out"]
        self.distances = cache(self.flow.distances_to)

    def prefers_taking(self, branch: int, visits: Counter[int]) -> bool:
        arms = self.flow.body.successors(branch)
        wanting = [at for at in self.reductions if visits[at] < ROUNDS and branch in self.distances(at)]
        taken, other = (
            min(self.distances(goal).get(arm, _FAR) for goal in wanting or [self.flow.exit]) for arm in arms
        )
        return taken < other

    def has_news(self, place: int, visits: Counter[int]) -> bool:
        """Whether a reduction that has never run can still be reached."""
        return any(not visits[at] and place in self.distances(at) for at in self.reductions)


class Path:
    def __init__(self, start: Sequence[bool] = ()) -> None:
        self.start = start
        self.choices: dict[tuple[int, int], bool] = {}  # by the place, and how often it was met before
        self.conditions: dict[Term, bool] = {}
        self.lost: set[Term] = set()  # stand for what was not worked out. Unlike data, they cannot take every value.
        self._fixed: dict[Term, int] = {}

    def choose(self, place: int, visit: int, condition: Term, preferred: bool) -> bool:
        is_negated = condition.op == "not"
        term = condition.args[0] if is_negated else condition
        if term not in self.conditions:
            made = len(self.choices)
            choice = self.choices.setdefault((place, visit), self.start[made] if made < len(self.start) else preferred)
            self.conditions[term] = choice != is_negated
        return self.conditions[term] != is_negated

    def successors(self) -> list[Path]:
        made = list(self.choices.values())
        return [Path([*made[:at], not made[at]]) for at in range(len(self.start), len(made))]

    def fix(self, term: Term, instruction: Instruction) -> int:
        """A value that a term has on this path, such as a count of rounds that LLVM works out from an argument."""
        if term.op == "const":
            return int(term.param)
        if term not in self._fixed:
            values, terms = self._arguments(), cone([term])
            if any(each.op == "var" and each not in values for each in terms):
                raise UnmodelledError(f"the address or the phase of {where(instruction)} is not known")
            self._fixed[term] = evaluate(terms, values.__getitem__)[term]
            self.conditions[compare("eq", term, const(term.width, self._fixed[term]))] = True
        return self._fixed[term]

    def _is_avoided(self) -> Term:
        return not_(all_of(*(term if holds else not_(term) for term, holds in self.conditions.items())))

    def guessed_at(self) -> str | None:
        """Where a value was lost on which a choice depends. No launch need then go this way."""
        return next((str(term.param[1]) for term in cone(self.conditions) if term in self.lost), None)

    def is_feasible(self) -> bool:
        return not (self.conditions and decide(self._is_avoided()).holds)

    def _arguments(self) -> dict[Term, int]:
        answer = decide(lemma := self._is_avoided())
        if answer.holds:
            raise InfeasibleError
        variables = (term for term in cone([lemma]) if term.op == "var")
        return dict(zip(variables, answer.counterexample, strict=False))
