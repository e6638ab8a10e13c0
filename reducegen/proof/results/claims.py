"""What the source says a collective gives.

A set of threads is an int with a bit for each rank. Its total is defined by one rule, which covers the balanced tree,
a block with a tail and the prefixes of a scan: split the set at the highest bit in which its ranks differ, and combine
the lower half's total with the upper half's.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import cache

from reducegen.ir.ops import Collective, Kind, Scope
from reducegen.ir.types import BOOL, Scalar
from reducegen.proof.flow import members
from reducegen.proof.logic import numbers
from reducegen.proof.logic.build import ASSOCIATIVE, FLOAT_EXTREMES, all_of, any_of, ite, same
from reducegen.proof.logic.terms import TRUE, Term, cone, const, variable
from reducegen.proof.model.registers import WARP, Column
from reducegen.proof.results.source import constant, interpret

Parts = tuple[Term, ...]
# Each of these picks one of its operands, by an order in which the test suite has z3 find no cycle.
_SELECTIVE = frozenset({"min", "max", "nanmin", "nanmax", "argmin", "argmax"})


def halves(threads: int) -> tuple[int, int]:
    first, last = (threads & -threads).bit_length() - 1, threads.bit_length() - 1
    level = (first ^ last).bit_length() - 1
    lower = threads & ((1 << (last >> level << level)) - 1)
    return lower, threads ^ lower


def is_subtree(inner: int, threads: int) -> bool:
    """Whether the total of `inner` is met on the way to that of `threads`."""
    while inner != threads and not inner & ~threads:
        lower, upper = halves(threads)
        threads = lower if inner & lower else upper
    return inner == threads


def input_columns(types: Sequence[Scalar], threads: int, period: int) -> list[Column]:
    """With a period of one warp, all warps get the same variables, so that those which do the same are proved once."""
    return [
        tuple(variable(type.bits, "input", position, rank % period) for rank in range(threads))
        for position, type in enumerate(types)
    ]


class Claim:
    """One reduction or scan, over the columns that its `in` marks pass on."""

    def __init__(self, call: Collective, inputs: Sequence[Column], input_types: Sequence[Scalar], fast_math: bool):
        self.call, self.inputs, self.input_types, self.fast_math = call, inputs, input_types, fast_math
        self.types, self.threads = call.monoid.types, len(inputs[0])
        self.identity = tuple(map(constant, call.monoid.identity))
        self.is_builtin, self.is_segmented = call.monoid.builtin, call.kind is Kind.SEGMENTED
        self.counts_flags = input_types[0] is BOOL and self.types[0] is not BOOL
        name = call.monoid.name if self.is_builtin and not self.is_segmented else None
        self.is_selective = name in _SELECTIVE or (name in ("and", "or") and self.types[0] is BOOL)
        self.is_exact_sum = name == "add" and (self.counts_flags or not self.types[0].is_float)
        self.combine, self.total = cache(self._combine), cache(self._total)
        left, right = self.placeholders("left"), self.placeholders("right")
        combined = self.combine(left, right)
        self.size = len(cone(combined))
        # For each part that the combiner makes by one operation on the same part of both sides, that operation.
        self.operators = [
            term.op if set(term.args) == {a, b} and len(term.args) == 2 and self._is_plain(term.op) else None
            for term, a, b in zip(combined, left, right, strict=True)
        ]
        self.is_order_free = self.is_selective or all(map(self.may_regroup, range(len(self.types))))

    def _is_plain(self, op: str) -> bool:
        return not self.is_segmented and (op in ASSOCIATIVE or op in FLOAT_EXTREMES or op in ("fadd", "fmul"))

    def may_regroup(self, part: int) -> bool:
        is_rounded = self.operators[part] in ("fadd", "fmul")
        return self.operators[part] is not None and (not is_rounded or self.fast_math or self.counts_flags)

    def placeholders(self, *name: object) -> Parts:
        return tuple(variable(type.bits, *name, part) for part, type in enumerate(self.types))

    def _combine(self, left: Parts, right: Parts) -> Parts:
        return interpret(self.call.monoid.combine, (*left, *right), self.fast_math)

    def join(self, left: Parts, right: Parts, heads_on_right: Sequence[Term]) -> Parts:
        starts_again = any_of(*heads_on_right)
        return tuple(ite(starts_again, own, both) for own, both in zip(right, self.combine(left, right), strict=True))

    def heads(self, threads: int) -> list[Term]:
        return [self.inputs[-1][rank] for rank in members(threads)] if self.is_segmented else []

    def item(self, marked: Sequence[Term]) -> Parts:
        """What a thread puts in, from the values that its marks pass on."""
        if self.counts_flags:
            return (numbers.convert(marked[0], BOOL, self.types[0]),)
        return tuple(marked[: len(self.types)])

    def same(self, left: Parts, right: Parts) -> Term:
        return all_of(*map(same, left, right, self.types))

    @property
    def is_widened(self) -> bool:
        """An 8- or 16-bit minimum is carried in 32 bits with its own identity, beyond which no input lies."""
        type = self.types[0]
        is_extreme = self.is_builtin and self.call.monoid.name in ("min", "max") and type.is_integer
        return is_extreme and type.decode(self.identity[0].param) not in (type.lowest, type.highest)

    def admits(self, value: Parts) -> Term:
        return self.same(self.combine(self.identity, value), value) if self.is_widened else TRUE

    def owed(self, rank: int) -> int | None:
        """The threads whose total this one gets, numbered as its inputs are; None if it gets nothing."""
        size = 1 << self.call.log2_size if self.call.scope is Scope.SUBGROUP else self.threads
        first = rank - rank % size
        if self.call.kind is Kind.REDUCE and rank != first:
            return None
        end = (
            min(first + size, self.threads)
            if self.call.kind.is_reduction
            else rank + (self.call.kind != Kind.EXCLUSIVE)
        )
        return ((1 << end) - (1 << first)) >> self.origin(rank)

    def origin(self, rank: int) -> int:
        """The rank of the thread that has the number 0 among this one's inputs."""
        return rank - rank % WARP if self.call.scope is Scope.SUBGROUP else 0

    def _total(self, threads: int) -> Parts:
        if not threads:  # a sum of nothing is +0, though its identity is -0
            return (
                (const(self.types[0].bits, 0),) if self.is_builtin and self.call.monoid.name == "add" else self.identity
            )
        if threads.bit_count() == 1:
            return self.item([column[threads.bit_length() - 1] for column in self.inputs])
        lower, upper = halves(threads)
        return self.join(self.total(lower), self.total(upper), self.heads(upper))
