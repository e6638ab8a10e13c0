"""What is known of terms so far, and how a term is cut off from what is known beneath it."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cache
from typing import NamedTuple

from reducegen.ir.types import Scalar
from reducegen.proof.logic.build import all_of, is_nan, ite, rebuild
from reducegen.proof.logic.solver import decide
from reducegen.proof.logic.terms import TRUE, Term, serial
from reducegen.proof.results.claims import Claim


class Fact(NamedTuple):
    """A term is a part of the total of some threads, but for the payload of a NaN."""

    part: int
    threads: int
    low: int = 0  # of a term that holds only some bits of an integer part: the first of them
    minus: int = 0  # threads that an integer sum has taken off, and has yet to add


@dataclass(slots=True)
class Outline:
    """The top of a term: what lies above the terms at which it was cut, operands first."""

    inner: list[Term] = field(default_factory=list)
    cuts: list[Term] = field(default_factory=list)

    def shape(self, root: Term, replacements: dict[Term, Term]) -> Term:
        replaced = dict(replacements)
        for term in self.inner:
            if term.op == "stored":
                replaced[term] = replaced[term.args[0]]
            else:
                rebuild((term,), replaced)
        return replaced[root]


class Facts:
    def __init__(self, claim: Claim) -> None:
        self.claim = claim
        self.known: dict[Term, Fact] = {}
        self.reach: dict[Term, int] = {}  # a guess at the threads whose total a term might be; nothing rests on it
        self.inputs: dict[Term, Fact] = {}
        for part, column in enumerate(claim.inputs[: len(claim.types)]):
            self.inputs |= {term: Fact(part, 1 << term.param[-1]) for term in column}
        self.suspects: list[int] = []  # bits from the counterexamples to lemmas, with which to seek a refutation
        self.has_given_up = False
        self._decide = cache(decide)

    def piece(self, term: Term) -> Fact | None:
        """What a term stands for in a lemma: an input, or the total of several."""
        fact = self.known.get(term)
        if fact is None or fact.threads.bit_count() == 1:
            return self.inputs.get(term)
        return fact if not fact.minus and term.width <= self.claim.types[fact.part].bits else None

    def outline(self, root: Term, is_cut: Callable[[Term], object], most: int) -> Outline | None:
        """Variables are always cuts. None if more than `most` terms lie above them."""
        outline, seen, pending = Outline(), {root}, [root]
        while pending:
            term = pending.pop()
            if term.op == "var" or is_cut(term):
                outline.cuts.append(term)
                continue
            outline.inner.append(term)
            if len(outline.inner) > most:
                return None
            for arg in term.args:
                if arg not in seen:
                    seen.add(arg)
                    pending.append(arg)
        outline.inner.sort(key=serial)
        outline.cuts.sort(key=serial)
        return outline

    def holds(self, lemma: Term) -> bool:
        if self.has_given_up:  # one lemma that is too hard for z3 is followed by more, and each takes seconds
            return lemma is TRUE
        answer = self._decide(lemma)
        self.has_given_up = answer.gave_up
        if len(self.suspects) < 1024:
            self.suspects += answer.counterexample
        return answer.holds


def with_any_payload(value: Term, other: Term, type: Scalar) -> Term:
    """`value`; but if both are NaN, `other`."""
    return ite(all_of(is_nan(value, type), is_nan(other, type)), other, value) if type.is_float else value
