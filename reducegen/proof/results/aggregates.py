"""Lemmas for encoded recipes, in which a result is decoded from aggregates over many threads.

An aggregate is an integer sum, minimum or maximum, or a vote, of one function of each thread's item: a limb, a key, an
index if the key ties. That function may use earlier aggregates. Neither lemma grows with the number of threads.

A sum: each limb is a bit field of an item, so each aggregate follows from the exact sums of those fields.
A selection: the total is one of the items, the winner; and each aggregate takes its value at one of them, its
witness. So it is enough to look at the winner and the witnesses.
"""

from __future__ import annotations

import itertools
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache, reduce
from operator import or_

from reducegen.ir.types import unsigned
from reducegen.proof.logic import numbers
from reducegen.proof.logic.build import (
    EXTREMES,
    all_of,
    any_of,
    apply,
    compare,
    not_,
    resize,
    same,
    segments,
    substitute,
)
from reducegen.proof.logic.solver import decide, find_counterexample
from reducegen.proof.logic.terms import Term, const, serial, variable
from reducegen.proof.results.claims import Parts
from reducegen.proof.results.facts import Facts

_LARGEST_SHAPE = 200
_MOST_AGGREGATES = 12
_MOST_ITEMS = 32  # of a sum


@dataclass(frozen=True, slots=True)
class Shape:
    """A term in the variables of one item and of the results of aggregates."""

    term: Term
    aggregates: tuple[Term, ...]
    piece: int  # the threads of that item; 0 if it uses none
    holders: frozenset[Term]  # the terms in which it finds the item


@dataclass(frozen=True, slots=True)
class Aggregate:
    result: Term  # a variable
    op: str
    of_each: tuple[Term, ...]  # functions that it applies to every item
    others: tuple[Term, ...]  # operands that use no item
    is_wider: bool  # it takes in threads of other groups too


def is_vote(term: Term) -> bool:
    return term.width == 1 and term.op in ("and", "or") and len(term.args) > 2


class Aggregates:
    def __init__(self, facts: Facts) -> None:
        self.facts, self.claim = facts, facts.claim
        self.item = self.claim.placeholders("item")
        self.flag = variable(1, "item", "flag")
        self.results: dict[int, dict[Term, Term]] = defaultdict(dict)  # numbered alike in groups that are alike
        self._shape, self._aggregate = cache(self._find_shape), cache(self._find_aggregate)
        self._operands, self._holds = cache(self._flatten), cache(self._decide)

    def is_total(self, term: Term, part: int, threads: int) -> bool:
        top = self._shape(term, threads)
        if top is None or top.piece or not top.aggregates:
            return False
        found: dict[Term, Aggregate] = {}
        partitions: set[frozenset[int]] = set()
        holders: set[Term] = set()
        pending = list(top.aggregates)
        while pending:
            if (next_term := pending.pop()) in found:
                continue
            if (summary := self._aggregate(next_term, threads)) is None or len(found) == _MOST_AGGREGATES:
                return False
            found[next_term], earlier, own_partitions, own_holders = summary
            pending += earlier
            partitions |= own_partitions
            holders |= own_holders
        # One variable stands for an item in all the aggregates. So they must have the same items, and the same NaNs.
        floats = [fact for fact in map(self.facts.piece, holders) if fact and self.claim.types[fact.part].is_float]
        if len(partitions) != 1 or len(set(floats)) < len(floats):
            return False
        return self._holds(top.term, tuple(found[key] for key in sorted(found, key=serial)), part)

    def _is_aggregate(self, term: Term, threads: int) -> bool:
        if self.claim.is_exact_sum:
            is_sum = term.op == "add" and sum(arg.op != "const" for arg in term.args) > 2
            return is_sum and self.facts.reach[term] == threads
        return is_vote(term) or (term.op in EXTREMES and self.facts.reach[term] == threads)

    def _find_shape(self, term: Term, threads: int) -> Shape | None:
        def is_item(inner: Term) -> bool:
            return (fact := self.facts.piece(inner)) is not None and fact.threads != threads

        outline = self.facts.outline(term, lambda t: is_item(t) or self._is_aggregate(t, threads), _LARGEST_SHAPE)
        if outline is None:
            return None
        items = {cut: fact for cut in outline.cuts if (fact := self.facts.piece(cut)) and is_item(cut)}
        aggregates = tuple(cut for cut in outline.cuts if cut not in items)
        pieces = {fact.threads for fact in items.values()}
        if len(pieces) > 1 or any(cut.op == "var" for cut in aggregates):
            return None
        results = self.results[threads]
        replacements = {
            cut: results.setdefault(cut, variable(cut.width, "aggregate", len(results))) for cut in aggregates
        }
        for cut, fact in items.items():
            is_flag = self.claim.counts_flags and cut.op == "var"
            replacements[cut] = self.flag if is_flag else self.item[fact.part]
            if fact.low or replacements[cut].width != cut.width:
                return None
        return Shape(outline.shape(term, replacements), aggregates, sum(pieces), frozenset(items))

    def _flatten(self, term: Term) -> frozenset[Term]:
        """A tree of minima, made by shuffles, is one aggregate too."""
        return frozenset().union(*(self._operands(arg) if arg.op == term.op else (arg,) for arg in term.args))

    def _find_aggregate(
        self, term: Term, threads: int
    ) -> tuple[Aggregate, set[Term], set[frozenset[int]], set[Term]] | None:
        operands = term.args if term.op == "add" else self._operands(term)
        inside = [arg for arg in operands if not self.facts.reach[arg] or self.facts.reach[arg] & threads]
        pieces: dict[Term, list[int]] = defaultdict(list)
        others, earlier, holders = [], set[Term](), set[Term]()
        for operand in inside:
            if (shape := self._shape(operand, threads)) is None:
                return None
            if shape.piece:
                pieces[shape.term].append(shape.piece)
            else:
                others.append(shape.term)
            earlier.update(shape.aggregates)
            holders |= shape.holders
        for listed in pieces.values():
            is_each_once = sum(listed) == threads and len(listed) <= _MOST_ITEMS
            if reduce(or_, listed) != threads or (term.op == "add" and not is_each_once):
                return None
        is_wider = len(inside) < len(operands)
        if is_wider and term.op == "add":
            return None
        of_each, rest = tuple(sorted(pieces, key=serial)), tuple(sorted(others, key=serial))
        aggregate = Aggregate(self.results[threads][term], term.op, of_each, rest, is_wider)
        return aggregate, earlier, set(map(frozenset, pieces.values())), holders

    def _decide(self, top: Term, aggregates: tuple[Aggregate, ...], part: int) -> bool:
        if self.claim.is_exact_sum:
            lemma = self._sum_lemma(top, aggregates)
            return lemma is not None and self.facts.holds(lemma)
        # Most terms that are asked about are no total, and two items are enough to see that.
        if counterexample := find_counterexample(self._for_two_items(top, aggregates, part)):
            self.facts.suspects += counterexample
            return False
        return self.facts.holds(self._selection_lemma(top, aggregates, part))

    def _at(self, function: Term, item: Parts, results: dict[Term, Term]) -> Term:
        return substitute(function, results | dict(zip(self.item, item, strict=True)))

    def _for_two_items(self, top: Term, aggregates: Sequence[Aggregate], part: int) -> Term:
        items, results = [self.claim.placeholders("total", number) for number in range(2)], dict[Term, Term]()
        for aggregate in aggregates:
            values = (
                self._at(function, item, results) for function in aggregate.of_each + aggregate.others for item in items
            )
            results[aggregate.result] = (
                apply(aggregate.op, *values) if aggregate.of_each + aggregate.others else aggregate.result
            )
        goal = same(substitute(top, results), self.claim.combine(*items)[part], self.claim.types[part])
        return any_of(not_(all_of(*map(self.claim.admits, items))), goal)

    def _selection_lemma(self, top: Term, aggregates: Sequence[Aggregate], part: int) -> Term:
        claim, results = self.claim, dict[Term, Term]()
        items = [winner := claim.placeholders("winner")]
        witnessed: list[Aggregate] = []  # by the last of the items
        for number, aggregate in enumerate(aggregates):
            if len(witnessed) == 1 and self._share_a_witness(witnessed[0], aggregate):
                witnesses, witnessed = [items.pop()], []
            else:
                witnesses = [claim.placeholders("witness", len(items) + at) for at in range(len(aggregate.of_each))]
                witnessed = [aggregate]
            values = [self._at(*pair, results) for pair in zip(aggregate.of_each, witnesses, strict=True)]
            values += (substitute(other, results) for other in aggregate.others)
            values += [variable(aggregate.result.width, "other groups", number)] * aggregate.is_wider
            results[aggregate.result] = apply(aggregate.op, *values)
            items += witnesses
        given = [*map(claim.admits, items), *(claim.same(claim.combine(winner, item), winner) for item in items[1:])]
        for aggregate in aggregates:
            for function, item in itertools.product(aggregate.of_each, items):
                given.append(_is_no_better(aggregate.op, self._at(function, item, results), results[aggregate.result]))
        return any_of(not_(all_of(*given)), same(substitute(top, results), winner[part], claim.types[part]))

    def _share_a_witness(self, first: Aggregate, second: Aggregate) -> bool:
        """As the two words of one number do. With fewer items, z3 is several times quicker."""
        if any(len(aggregate.of_each) != 1 or aggregate.others or aggregate.is_wider for aggregate in (first, second)):
            return False
        items = [self.claim.placeholders("witness", number) for number in range(2)]
        results = {first.result: self._at(first.of_each[0], items[0], {})}
        firsts, seconds = (
            [self._at(aggregate.of_each[0], item, results) for item in items] for aggregate in (first, second)
        )
        given = all_of(_is_no_better(first.op, firsts[1], firsts[0]), _is_no_better(second.op, *seconds))
        return decide(any_of(not_(given), compare("eq", *firsts), compare("eq", *seconds))).holds

    def _sum_lemma(self, top: Term, aggregates: Sequence[Aggregate]) -> Term | None:
        limbs = {function: _as_limb(function) for aggregate in aggregates for function in aggregate.of_each}
        fields = {function: limb for function, limb in limbs.items() if limb}
        sources = {source for source, _, _ in fields.values()}
        if len(fields) < len(limbs) or sources not in ({self.flag}, {self.item[0]}):
            return None
        (source,), type = sources, self.claim.types[0]
        if type.is_float and source is not self.flag:
            return None
        edges = sorted({0, source.width, *(edge for _, *ends in fields.values() for edge in ends)})
        sums = {(low, high): variable(high - low + 6, "sum", low, high) for low, high in itertools.pairwise(edges)}

        def exact_sum(low: int, high: int, width: int) -> Term:
            inside = ((start - low, value) for (start, _), value in sums.items() if low <= start < high)
            return apply("add", *(apply("shl", resize(value, width), const(width, by)) for by, value in inside))

        results: dict[Term, Term] = {}
        for aggregate in aggregates:
            values = [exact_sum(*fields[function][1:], aggregate.result.width) for function in aggregate.of_each]
            results[aggregate.result] = apply(
                "add", *values, *(substitute(other, results) for other in aggregate.others)
            )
        total = numbers.convert(exact_sum(0, source.width, type.bits), unsigned(type.bits), type)
        too_large = (
            compare("ult", const(value.width, _MOST_ITEMS * ((1 << high - low) - 1)), value)
            for (low, high), value in sums.items()
        )
        return any_of(*too_large, same(substitute(top, results), total, type))


def _is_no_better(op: str, value: Term, best: Term) -> Term:
    left, right = (best, value) if op in ("umax", "smax", "or") else (value, best)
    return not_(compare("slt" if op.startswith("s") else "ult", left, right))


def _as_limb(function: Term) -> tuple[Term, int, int] | None:
    """The variable of which a function takes one bit field and nothing else, and the ends of that field."""
    field, *above = segments(function)
    if any(part is not const(part.width, 0) for part in above):
        return None
    source, low = (field.args[0], field.param) if field.op == "extract" else (field, 0)
    return (source, low, low + field.width) if source.op == "var" else None
