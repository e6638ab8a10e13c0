"""The result proof of one site: each copy of it, in each state in which threads can reach it."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence

from reducegen.ir.ops import Collective, Scope, ShuffleCall, Vote
from reducegen.ir.plan import Site
from reducegen.proof.flow import members
from reducegen.proof.model.context import Context, State
from reducegen.proof.model.machine import Machine
from reducegen.proof.model.registers import WARP, Column
from reducegen.proof.outcomes import UnmodelledError
from reducegen.proof.report import Finding
from reducegen.proof.results.claims import Claim, input_columns
from reducegen.proof.results.totals import Totals
from reducegen.proof.results.verdicts import inputs_of, judge_collective, judge_raw
from reducegen.proof.sites import Copy, Mark
from reducegen.ptx import read_by


class SiteProof:
    def __init__(self, context: Context, site: Site, selectors: Sequence[int] = ()) -> None:
        """A raw shuffle needs its `selectors`."""
        self.context, self.site, self.body, self.selectors = context, site, context.body, selectors
        threads, first = context.registers.threads, site.calls[0]
        self.is_block = not isinstance(first, Vote) and first.scope is not Scope.SUBGROUP
        self.period = threads if self.is_block else WARP
        self.columns = input_columns(site.input_types, threads, self.period)
        self.claims: list[Claim] = []
        for call in site.calls:
            if isinstance(call, Collective):
                start = sum(len(claim.inputs) for claim in self.claims)
                own = slice(start, start + len(call.operands))
                self.claims.append(Claim(call, self.columns[own], site.input_types[own], context.registers.fast_math))
        self.totals = [Totals(claim) for claim in self.claims]

    def run(self) -> list[Finding]:
        judged: dict[object, list[Finding]] = {}
        for threads, columns in self.executions():
            if (key := (threads, *columns.values())) not in judged:
                judged[key] = self._judge(columns, list(members(threads)))
        if not judged:
            raise UnmodelledError("no thread can reach its code")
        return [max(found, key=lambda finding: finding.verdict.gravity) for found in zip(*judged.values(), strict=True)]

    def executions(self) -> Iterator[tuple[int, dict[int, Column]]]:
        """For each way of reaching the site: the threads that do, and what the `out` marks then pass on."""
        copies = self.body.copies(self.site)
        self._check_entrances(copies)
        scratch = set[str]().union(*map(self._scratch, copies))
        if scratch and not self.is_block:
            raise UnmodelledError("a subgroup collective goes through shared memory")
        if scratch:
            self.context.check_barriers(scratch)
        results = [result.type for call in self.site.calls for result in call.results]
        outputs = {position: results[position] for position in self.site.outputs}
        last = Mark(self.site.number, "out", self.site.outputs[-1])
        for copy in copies:
            for entry in self._entries(copy):
                yield entry.threads, Machine(self.context, copy, scratch, self.columns).run(entry, outputs, last)

    def _check_entrances(self, copies: Sequence[Copy]) -> None:
        if not copies or not all(copy.is_closed for copy in copies):
            raise UnmodelledError("its marks are missing from the PTX, or control leaves it early")
        places = set[int]().union(*(copy.places for copy in copies))
        ends = {at for at in places if self.body.marks.get(at) == Mark(self.site.number, "out", self.site.outputs[-1])}
        inner, sources = places - {copy.start for copy in copies}, places - ends
        is_entered = any(not sources.issuperset(self.context.predecessors[place]) for place in inner)
        if is_entered or not places.issuperset(self.body.marked[self.site.number]):
            raise UnmodelledError("control can come into it past its first mark")

    def _scratch(self, copy: Copy) -> set[str]:
        marks = {at: self.body.marks[at] for at in copy.places if at in self.body.marks}
        outs = self.body.instructions({at for at, mark in marks.items() if mark.direction == "out"})
        inside = self.body.instructions(copy.places.difference(marks))
        pointers = self.context.pointers
        sources = pointers.sources(inside, (name for move in outs for name in read_by(move)))
        return set[str]().union(*map(pointers.touched_by, sources))

    def _entries(self, copy: Copy) -> Iterator[State]:
        read = {name for instruction in self.body.instructions(copy.places) for name in read_by(instruction)}
        seen, threads = set(), self.context.registers.threads
        for state in self.context.entries(copy.start):
            for first in range(0, threads, self.period):
                scope = ((1 << min(self.period, threads - first)) - 1) << first
                if state.threads & scope not in (0, scope):
                    raise UnmodelledError("only some threads of its scope can reach it")
            known = {name: state.known[name] for name in read & state.known.keys()}
            if (key := (state.threads, frozenset(known.items()))) not in seen:
                seen.add(key)
                yield State(state.threads, known)

    def _judge(self, columns: dict[int, Column], ranks: list[int]) -> list[Finding]:
        first = self.site.calls[0]
        if isinstance(first, ShuffleCall | Vote):
            return [judge_raw(first, self.selectors, self.columns, columns, ranks)]
        inputs = [each for claim in self.claims for each in inputs_of(claim)]
        starts = itertools.accumulate((len(claim.types) for claim in self.claims), initial=0)
        findings = []
        for claim, totals, start in zip(self.claims, self.totals, starts, strict=False):
            results = {part: columns[start + part] for part in range(len(claim.types)) if start + part in columns}
            findings.append(judge_collective(claim, totals, results, ranks, inputs))
        return findings
