"""The lane or distance that each thread gives a raw shuffle, where the source works it out from the thread's place."""

from __future__ import annotations

import math
from collections.abc import Sequence

from reducegen.ir.ops import Compute, Const, Coordinate, If, Kernel, Op, Operand, ShuffleCall, walk
from reducegen.ir.plan import Site
from reducegen.proof.logic.build import ite
from reducegen.proof.logic.terms import const
from reducegen.proof.model.registers import WARP, Column, each
from reducegen.proof.outcomes import UnmodelledError
from reducegen.proof.results.source import compute, constant

Selectors = tuple[int, ...]  # by the rank


def selectors_of(kernel: Kernel, sites: Sequence[Site]) -> dict[int, Selectors]:
    """By the number of each site for which they are known."""
    shuffles = [(site.number, site.calls[0]) for site in sites if isinstance(site.calls[0], ShuffleCall)]
    found = {
        number: (selector.bits,) * kernel.threads
        for number, call in shuffles
        if isinstance(selector := call.operands[-1], Const)
    }
    open_spans = {call.span for number, call in shuffles if number not in found}
    if not open_spans:
        return found
    places = _Places(kernel)
    for span in open_spans:  # the passes copy a call, so its span is what ties a site to the source
        numbers = [number for number, call in shuffles if call.span == span]
        written = [places.selectors(op) for op in places.ops if isinstance(op, ShuffleCall) and op.span == span]
        if len(set(written)) == 1:
            written = written[:1] * len(numbers)
        if len(written) == len(numbers):
            found |= {number: own for number, own in zip(numbers, written, strict=True) if own}
    return found


class _Places:
    """Evaluates, for each thread, the values that depend on nothing but its place in the block."""

    def __init__(self, kernel: Kernel) -> None:
        self.kernel, self.ops = kernel, list(walk(kernel.body))
        self._definitions: dict[Operand, Op] = {result: op for op in self.ops for result in op.results}
        self._columns: dict[Operand, Column | None] = {}

    def selectors(self, call: ShuffleCall) -> Selectors | None:
        pending = [call.operands[-1]]
        while pending:
            sources = self._sources(value := pending[-1])
            if missing := [source for source in sources if source not in self._columns]:
                pending += missing
            elif pending.pop() not in self._columns:
                columns = [column for source in sources if (column := self._columns[source])]
                self._columns[value] = self._evaluate(value, columns) if len(columns) == len(sources) else None
        column = self._columns[call.operands[-1]]
        return tuple(term.param for term in column) if column and all(term.op == "const" for term in column) else None

    def _sources(self, value: Operand) -> Sequence[Operand]:
        op = self._definitions.get(value)
        if isinstance(op, If):
            position = op.results.index(value)
            return op.operands[0], op.then.yields[position], op.otherwise.yields[position]
        return op.operands if isinstance(op, Compute) else ()

    def _evaluate(self, value: Operand, sources: list[Column]) -> Column | None:
        block, ranks = self.kernel.block, range(self.kernel.threads)
        if isinstance(value, Const):
            return (constant(value),) * len(ranks)
        match self._definitions.get(value):
            case Coordinate(name="lane"):
                return tuple(const(32, rank % WARP) for rank in ranks)
            case Coordinate(name="subgroup_id"):
                return tuple(const(32, rank // WARP) for rank in ranks)
            case Coordinate(name="thread_id", axis=axis):
                return tuple(const(32, rank // math.prod(block[:axis]) % block[axis]) for rank in ranks)
            case If():
                return each(ite, *sources)
            case Compute() as op:
                try:
                    return each(lambda *terms: compute(op, terms, fast_math=False), *sources)
                except UnmodelledError:
                    return None
        return None
