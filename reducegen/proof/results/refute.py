"""Looks for inputs on which a result differs from the claim. A proof that fails is no refutation without them."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from random import Random

from reducegen.ir.types import BOOL, Scalar
from reducegen.proof.logic import samples
from reducegen.proof.logic.concrete import is_nan, ones
from reducegen.proof.logic.terms import Term, cone, evaluate

_MOST_TRIALS = 600
_MOST_EVALUATIONS = 600_000  # of terms, over all the trials: about a second

Values = dict[Term, int]


@dataclass(frozen=True, slots=True)
class Input:
    type: Scalar
    quiet: int  # the bits with which a thread changes nothing
    clamp: Callable[[int], int] = int  # into the values that can occur


@dataclass(frozen=True, slots=True)
class Goal:
    """A result that is still to be proved, or refuted."""

    thread: int
    position: int
    type: Scalar
    actual: Term
    expected: Term


@dataclass(frozen=True, slots=True)
class Difference:
    goal: Goal
    values: Values  # of the variables that are not quiet
    actual: int
    expected: int


class Search:
    """`inputs` is by the position of the mark. Where rounding is free, only a clear difference counts."""

    def __init__(self, goals: Sequence[Goal], inputs: Sequence[Input], is_loose: bool, suspects: Sequence[int]):
        self.inputs, self.is_loose, self.suspects, self.random = inputs, is_loose, suspects, Random(0)
        self._focus(goals)

    def _focus(self, goals: Sequence[Goal]) -> None:
        self.goals = goals
        self.terms = cone(term for goal in goals for term in (goal.actual, goal.expected))
        self.variables = sorted((term for term in self.terms if term.op == "var"), key=lambda term: str(term.param))

    def run(self) -> Difference | None:
        for trial in range(max(8, min(_MOST_TRIALS, _MOST_EVALUATIONS // len(self.terms)))):
            if found := self._difference(self._draw(trial)):
                self._focus([found.goal])
                return self._shrink(found)
        return None

    def _quiet(self, variable: Term) -> int:
        return self.inputs[variable.param[1]].quiet if variable.param[0] == "input" else 0

    def _draw(self, trial: int) -> Values:
        random, style = self.random, 0 if self.is_loose else trial % 6
        pools = [samples.pool(random, each.type.bits) for each in self.inputs]
        if style == 5 and self.suspects:
            at = random.randrange(len(self.suspects))
            nearby = self.suspects[max(0, at - 3) : at + 4]
            pools = [[bits & ones(each.type.bits) for bits in nearby] for each in self.inputs]
        count = len(self.variables)
        density = 1 if trial < 3 else random.choice((1, 1, 0.5, 2 / max(count, 2), 6 / max(count, 6)))
        speaks = {rank: random.random() < density for rank in range(1024)}
        values = {}
        for variable in self.variables:
            if variable.param[0] != "input":
                values[variable] = random.getrandbits(variable.width)
            elif speaks[variable.param[2]]:
                type, pool = self.inputs[variable.param[1]].type, pools[variable.param[1]]
                if style == 0 or (style == 1 and not type.is_float):
                    bits = samples.ordinary(random, type) | (style == 1 and type is not BOOL)  # odd, for products
                else:
                    bits = random.choice(pool)
                    bits = samples.near(random, bits, type.bits) if style == 2 else bits
                values[variable] = self.inputs[variable.param[1]].clamp(bits)
        return values

    def _difference(self, values: Values) -> Difference | None:
        bits = evaluate(self.terms, lambda variable: values[variable] if variable in values else self._quiet(variable))
        for goal in self.goals:
            if self._differ(bits[goal.actual], bits[goal.expected], goal.type):
                return Difference(goal, values, bits[goal.actual], bits[goal.expected])
        return None

    def _differ(self, actual: int, expected: int, type: Scalar) -> bool:
        if not type.is_float:
            return actual != expected
        if self.is_loose:
            got, wanted = type.decode(actual), type.decode(expected)
            return math.isfinite(wanted) and not math.isclose(got, wanted, rel_tol=0.05, abs_tol=0.05)
        return actual != expected and not (is_nan(actual, type) and is_nan(expected, type))

    def _shrink(self, found: Difference) -> Difference:
        """Silences as many threads as it can, so that the inputs can be read."""
        wanted = set(self.variables)
        values = {v: bits for v, bits in found.values.items() if v in wanted and bits != self._quiet(v)}
        found, step = Difference(found.goal, values, found.actual, found.expected), len(values)
        attempts = max(12, _MOST_EVALUATIONS // 2 // len(self.terms))
        while step and attempts > 0:
            speaking = sorted((v for v in found.values if v.param[0] == "input"), key=lambda v: v.param[:0:-1])
            for start in range(0, len(speaking), step)[:attempts]:
                silenced = set(speaking[start : start + step])
                found = self._difference({v: b for v, b in found.values.items() if v not in silenced}) or found
                attempts -= 1
            step //= 2
        return found
