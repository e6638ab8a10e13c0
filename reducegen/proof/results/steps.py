"""The lemma for one step: a term made from a few totals is the total of all their threads.

The totals become variables, numbered in thread order. So all the steps of one form are one lemma, decided once.
"""

from __future__ import annotations

from functools import reduce
from operator import or_

from reducegen.ir.types import U32
from reducegen.proof.logic import numbers
from reducegen.proof.logic.build import all_of, any_of, apply, extract, not_, resize, same
from reducegen.proof.logic.terms import Term, variable
from reducegen.proof.results.claims import Parts, halves
from reducegen.proof.results.facts import Fact, Facts, Outline, with_any_payload


class Step:
    def __init__(self, facts: Facts, outline: Outline, threads: int) -> None:
        self.claim, self.outline, self.threads = facts.claim, outline, threads
        self.cuts = {cut: fact for cut in outline.cuts if (fact := facts.piece(cut))}
        self.pieces = {fact.threads for fact in self.cuts.values() if not fact.threads & ~threads}
        self.totals: dict[int, Parts] = {}
        self.marked: dict[int, Parts] = {}  # the variables of each set that is not split further
        self.free: dict[Term, Term] = {}  # numbered apart from the totals, so that all groups of a warp share a lemma

    def lemmas(self, term: Term, parts: list[int]) -> list[Term]:
        """For each part, the lemma that `term` is that part of the total."""
        expected = self._expected()
        taken: set[tuple[int, int]] = set()
        stand_ins = {}
        for cut, fact in self.cuts.items():
            stand_ins[cut] = self._stand_in(cut, fact, is_first=fact[:2] not in taken)
            taken.add(fact[:2])
        actual = self.outline.shape(term, {cut: stand_ins.get(cut) or self._rename(cut) for cut in self.outline.cuts})
        is_outside = not_(all_of(*map(self.claim.admits, self.marked.values())))
        return [any_of(is_outside, same(actual, expected[part], self.claim.types[part])) for part in parts]

    def _expected(self) -> Parts:
        claim, finer = self.claim, sorted(self.pieces - {self.threads})
        rest = self.threads & ~reduce(or_, finer, 0)
        if claim.is_selective and self.threads in self.pieces and finer and rest:
            # The total meets a part of itself again. However deep that part lies, one variable does for the rest.
            self.totals[self.threads] = reduce(claim.combine, map(self._leaf, (rest, *finer)))
            return self.totals[self.threads]
        total = self._total(self.threads)
        disjoint = sum(self.pieces) == self.threads
        is_covered = reduce(or_, self.pieces, 0) == self.threads and (disjoint or claim.is_selective)
        if claim.is_order_free and is_covered and not self.pieces <= self.totals.keys():
            self.totals, self.marked = {}, {}
            total = reduce(claim.combine, map(self._leaf, sorted(self.pieces)))
        if claim.counts_flags and len(self.marked) == self.threads.bit_count():  # a float holds any count exactly
            count = apply("add", *(resize(flag, 32) for (flag,) in self.marked.values()))
            return (numbers.convert(count, U32, claim.types[0]),)
        return total

    def _total(self, threads: int) -> Parts:
        has_finer = any(piece != threads and not piece & ~threads for piece in self.pieces)
        is_whole = threads == self.threads and threads not in self.pieces and threads.bit_count() > 1
        if not (has_finer or is_whole):
            return self._leaf(threads)
        lower, upper = halves(threads)
        heads = [self._rename(head) for head in self.claim.heads(upper)]
        self.totals[threads] = self.claim.join(self._total(lower), self._total(upper), heads)
        return self.totals[threads]

    def _leaf(self, threads: int) -> Parts:
        if self.claim.counts_flags and threads.bit_count() == 1:
            self.marked[threads] = (variable(1, "flag", len(self.marked)),)
            self.totals[threads] = self.claim.item(self.marked[threads])
        else:
            self.totals[threads] = self.marked[threads] = self.claim.placeholders("total", len(self.marked))
        return self.totals[threads]

    def _stand_in(self, cut: Term, fact: Fact, is_first: bool) -> Term:
        type = self.claim.types[fact.part]
        if fact.threads not in self.totals:
            return self._rename(cut)
        value = self.marked.get(fact.threads, self.totals[fact.threads])[fact.part]
        if type.is_float and not (is_first and fact.threads in self.marked):
            # A second term for the same total may be another NaN; or under fast math, another rounding.
            return self._rename(cut) if self.claim.fast_math else with_any_payload(value, self._rename(cut), type)
        return extract(value, fact.low, cut.width)

    def _rename(self, term: Term) -> Term:
        return self.free.setdefault(term, variable(term.width, "free", len(self.free)))
