"""Finds out, from the inputs upwards, which terms are totals of which threads.

Where the code applies the combiner's own operation to totals, that is bookkeeping: each input once, and in the
defined order if order matters. Any other term of the right width is put to a lemma.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import reduce
from operator import or_, xor

from reducegen.ir.types import BOOL, F32, F64
from reducegen.proof.logic import numbers
from reducegen.proof.logic.build import BITWISE, apply, build, concat, extract, rebuild, same, with_operands
from reducegen.proof.logic.concrete import FLOATS
from reducegen.proof.logic.terms import TRUE, Term, cone, const
from reducegen.proof.model.registers import WARP
from reducegen.proof.results.aggregates import Aggregates, is_vote
from reducegen.proof.results.claims import Claim, halves, is_subtree
from reducegen.proof.results.facts import Fact, Facts
from reducegen.proof.results.steps import Step

_MOST_PIECES = 8  # in one step


class Totals:
    def __init__(self, claim: Claim) -> None:
        self.claim, self.facts = claim, Facts(claim)
        self.known, self.reach = self.facts.known, self.facts.reach
        self.aggregates = Aggregates(self.facts) if claim.is_selective or claim.is_exact_sum else None
        self.opened: dict[Term, Term] = {}
        self.parts_by_width = {
            type.bits: [part for part, other in enumerate(claim.types) if other.bits == type.bits]
            for type in claim.types
        }
        self.twins: dict[Term, tuple[int, Term]] = {}  # the first rank of a term's warp, and its like in warp 0
        for column in claim.inputs if not claim.is_segmented else ():
            for rank, term in enumerate(column):
                if term is not column[rank % WARP]:
                    self.twins[term] = rank - rank % WARP, column[rank % WARP]
        for term, fact in self.facts.inputs.items():
            self.reach[term] = fact.threads
            self.known[claim.item([term])[0] if claim.counts_flags else term] = fact
            if claim.counts_flags and claim.types[0].is_integer:
                self.known[numbers.negate(claim.item([term])[0], claim.types[0])] = Fact(0, 0, minus=fact.threads)

    def is_total(self, result: Term, part: int, threads: int) -> bool:
        type = self.claim.types[part]
        if not threads:
            return self.facts.holds(same(result, self.claim.total(0)[part], type))
        for term in cone([result], self.opened):
            rebuild((term,), self.opened)
            if term.op == "stored":
                self.opened[term] = (
                    self._open(self.opened[term].args[0]) if self.opened[term].args else self.opened[term]
                )
            self._learn(self.opened[term])
        result = self.opened[result]
        return self.known.get(result) == Fact(part, threads) or self._by_lemma(result, [part], threads, 32) is not None

    def _open(self, words: Term) -> Term:
        """Splits stored words into the totals that they hold, so that each stays one term for its readers."""
        self._learn(words)
        parts, low = [], 0
        while low < words.width:
            for width in sorted(self.parts_by_width, reverse=True):
                if low + width <= words.width and low % 32 == 0:
                    self._learn(value := extract(words, low, width))
                    if value in self.known:
                        parts.append(build("stored", width, (value,)))
                        break
            else:
                parts.append(extract(words, low, 32 - low % 32))
            low += parts[-1].width
        return concat(*parts)

    def _learn(self, root: Term) -> None:
        if root in self.reach:
            return
        for term in cone([root], self.reach):
            if term in self.reach or self._by_symmetry(term):
                continue
            # A vote over a whole warp may steer the work of a narrower group, and is no sign of whose total that is.
            is_aside = BOOL not in self.claim.types
            reaches = (self.reach[arg] for arg in term.args if not (is_aside and is_vote(arg)))
            threads = self.reach[term] = reduce(or_, reaches, 0)
            fact = self.known.get(term) or self._by_bookkeeping(term)
            if fact is None and threads.bit_count() > 1 and term.width in self.parts_by_width:
                fact = self._by_lemma(term, self.parts_by_width[term.width], threads, _MOST_PIECES)
            if fact:
                self.known[term], self.reach[term] = fact, fact.threads | fact.minus

    def _by_symmetry(self, term: Term) -> bool:
        """A term made of one warp's inputs is to that warp what the same term of the first warp's is to the first."""
        origins = {self.twins[arg][0] if arg in self.twins else 0 for arg in term.args if arg.op != "const"}
        if len(origins) != 1 or not (origin := origins.pop()):
            return False
        twin = with_operands(term, tuple([arg if arg.op == "const" else self.twins[arg][1] for arg in term.args]))
        self.twins[term] = origin, twin
        self._learn(twin)
        self.reach[term] = self.reach[twin] << origin
        if fact := self.known.get(twin):
            self.known[term] = Fact(fact.part, fact.threads << origin, fact.low, fact.minus << origin)
        return True

    def _by_bookkeeping(self, term: Term) -> Fact | None:
        operands = [arg for arg in term.args if arg.op != "const"]
        facts = [self.known[arg] for arg in operands if arg in self.known]
        if not facts or len(facts) < len(operands) or any(fact.part != facts[0].part for fact in facts):
            return None
        first, own = facts[0], self.claim.operators[facts[0].part]
        is_loose_sum = own == "fadd" and self.claim.fast_math
        if term.op == "stored" or (is_loose_sum and term.op == "fconvert" and self._keeps_precision(term, first.part)):
            return first
        if own in BITWISE and term.op == "extract":
            return first._replace(low=first.low + term.param)
        if own in BITWISE and term.op == "concat" and len(operands) == len(term.args) == 2:
            return first if facts[1] == first._replace(low=first.low + operands[0].width) else None
        if own == "add" and term.op == "sub" and (len(facts) == 2 or term.args[0] is const(term.width, 0)):
            return _sum([*facts[:-1], facts[-1]._replace(threads=facts[-1].minus, minus=facts[-1].threads)])
        if not (term.op == own or (is_loose_sum and term.op == "fsum")) or any(f.low != first.low for f in facts):
            return None
        if not all(self._is_neutral(arg, first.part) for arg in term.args if arg.op == "const"):
            return None
        return self._combined(facts)

    def _keeps_precision(self, conversion: Term, part: int) -> bool:
        return set(conversion.param) == {F32, F64} and conversion.width >= self.claim.types[part].bits

    def _is_neutral(self, value: Term, part: int) -> bool:
        op, identity = self.claim.operators[part], self.claim.identity[part]
        if op in ("fadd", "fmul"):
            return value is const(value.width, FLOATS[value.width].encode(-0.0 if op == "fadd" else 1))
        if not (self.claim.is_builtin and op and value.width == identity.width):
            return False
        return same(apply(op, value, identity), identity, self.claim.types[part]) is TRUE

    def _combined(self, facts: Sequence[Fact]) -> Fact | None:
        first, sets = facts[0], [fact.threads for fact in facts]
        op, union = self.claim.operators[first.part], reduce(or_, sets)
        if op == "add":
            return _sum(facts)
        if op == "xor":
            return first._replace(threads=odd) if (odd := reduce(xor, sets)) else None
        if op in ("mul", "fadd", "fmul") and sum(sets) != union:
            return None
        if len(sets) > 1 and not self.claim.may_regroup(first.part) and sorted(sets) != list(halves(union)):
            return None
        return first._replace(threads=union)

    def _by_lemma(self, term: Term, parts: list[int], threads: int, most_pieces: int) -> Fact | None:
        for part in parts if self.aggregates and threads.bit_count() > 2 else ():
            if self.aggregates and self.aggregates.is_total(term, part, threads):
                return Fact(part, threads)
        # A total of these same threads makes the smallest lemma, but this term may need what went into it.
        for cuts_whole in (True, False):

            def is_cut(inner: Term, cuts_whole: bool = cuts_whole) -> bool:
                fact = self.facts.piece(inner)
                if fact is None or inner is term or (fact.threads == threads and not cuts_whole):
                    return False
                # LLVM may regroup a combiner. A total that the defined order never makes would hide those that it does.
                return self.claim.is_order_free or bool(fact.threads & ~threads) or is_subtree(fact.threads, threads)

            outline = self.facts.outline(term, is_cut, most_pieces * (16 + self.claim.size))
            if outline is None:
                return None
            step = Step(self.facts, outline, threads)
            if len(step.pieces) <= most_pieces and not self._aggregates_inside(outline.inner, step):
                for part, lemma in zip(parts, step.lemmas(term, parts), strict=True):
                    if self.facts.holds(lemma):
                        return Fact(part, threads)
            if threads not in step.pieces:
                break
        return None

    def _aggregates_inside(self, inner: list[Term], step: Step) -> bool:
        """Spelling out an aggregate over many items gives z3 a problem that it cannot finish."""
        return len(step.pieces) > 4 and any(len(term.args) > 4 and term.width > 1 for term in inner)


def _sum(facts: Sequence[Fact]) -> Fact | None:
    added, taken = ([fact.threads for fact in facts], [fact.minus for fact in facts])
    if any(sum(sets) != reduce(or_, sets) for sets in (added, taken)) or sum(added) == sum(taken):
        return None
    return facts[0]._replace(threads=sum(added) & ~sum(taken), minus=sum(taken) & ~sum(added))
