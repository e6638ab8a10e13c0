"""Runs the result proofs of one kernel: each copy of each site, in each state in which threads can reach it."""

from __future__ import annotations

import itertools
import threading
from collections.abc import Iterator, Sequence

from reducegen.ir.ops import Collective, Kernel, Scope, ShuffleCall, Vote, walk
from reducegen.ir.plan import Site, spelling
from reducegen.progress import Tell
from reducegen.proof.logic.terms import forget_all
from reducegen.proof.model.context import Context, State
from reducegen.proof.model.machine import Machine
from reducegen.proof.model.registers import WARP, Column, Registers
from reducegen.proof.outcomes import UndefinedError, UnmodelledError
from reducegen.proof.report import Counterexample, Finding, KernelReport, ResultReport, Verdict
from reducegen.proof.results.claims import Claim, input_columns, ranks_in
from reducegen.proof.results.totals import Totals
from reducegen.proof.results.verdicts import has_claim, inputs_of, judge_collective, judge_raw
from reducegen.proof.sites import Copy, Mark, MarkedBody
from reducegen.ptx import PtxModule, read_by

_LOCK = threading.Lock()  # terms are interned in one table
_ALWAYS_ASSUMED = (
    "the GPU does what the PTX model says; a NaN's payload is not modelled",
    "ptxas and the driver translate the PTX faithfully",
    "the code outside the marks hands each collective its operands, with its whole scope arriving together",
    "that code also widens 8- and 16-bit operands to 32 bits, and narrows the results",
)


def prove_results(
    entry: KernelReport, module: PtxModule, kernel: Kernel, sites: Sequence[Site], fast_math: bool, tell: Tell
) -> list[str]:
    """Adds to the kernel's path report a verdict for each call, and what those leave out. Returns what they assume."""
    # A site of which the path proof found no copy, and did not mind, can never be reached.
    absent = {site.number for site, path in zip(sites, entry.sites, strict=False) if not (path.copies or path.problems)}
    sites = [site for site in sites if site.number not in absent]
    claimed = [site for site in sites if has_claim(site.calls[0])]
    wide = [op for op in walk(kernel.body) if isinstance(op, Collective) and _crosses_blocks(op, kernel)]
    wide_calls = {(op.call, op.span) for op in wide}
    with _LOCK:
        forget_all()
        for site, findings in _findings(module, kernel, claimed, fast_math, tell):
            for call, found in zip(site.calls, findings, strict=True):
                name = spelling(call) + " (each block)" * ((spelling(call), call.span) in wide_calls)
                entry.results.append(ResultReport(name, call.span.line, *found))
    entry.not_covered += (f"line {op.span.line} {op.call}: the steps between blocks" for op in wide)
    for call in (site.calls[0] for site in sites if not has_claim(site.calls[0])):
        entry.not_covered.append(f"line {call.span.line} {spelling(call)}: its lane is not a constant")
    calls = [call for site in claimed for call in site.calls if isinstance(call, Collective)]
    return list(_assumptions(calls, fast_math)) if claimed else []


def _crosses_blocks(call: Collective, kernel: Kernel) -> bool:
    return call.scope is Scope.GRID or (call.scope is Scope.CLUSTER and kernel.cluster > 1)


def _assumptions(calls: Sequence[Collective], fast_math: bool) -> Iterator[str]:
    yield from _ALWAYS_ASSUMED
    if any(call.scope is Scope.BLOCK for call in calls):
        yield "the kernel's other memory accesses stay inside their own arrays"
    if fast_math:
        yield "under --fast-math, a float sum or product may take its inputs in any order, and may be fused"
    for monoid in (call.monoid for call in calls if not call.monoid.builtin):
        yield f"`{monoid.name}` is associative and has the identity given; `reducegen check` tests both"


def _findings(
    module: PtxModule, kernel: Kernel, sites: Sequence[Site], fast_math: bool, tell: Tell
) -> Iterator[tuple[Site, list[Finding]]]:
    if not sites:
        return
    try:
        context = _context(module, kernel, fast_math)
    except UnmodelledError as error:
        yield from ((site, [Finding(Verdict.UNKNOWN, str(error))] * len(site.calls)) for site in sites)
        return
    for done, site in enumerate(sites):
        tell(f"proving {kernel.name}, line {site.calls[0].span.line}", done / len(sites))
        yield site, _prove_site(context, site)


def _context(module: PtxModule, kernel: Kernel, fast_math: bool) -> Context:
    function = next(function for function in module.functions if function.is_kernel and function.name == kernel.symbol)
    block = next((directive.values for directive in function.directives if directive.name == "reqntid"), None)
    body = MarkedBody(function)
    if not body.marks:
        raise UnmodelledError("the PTX has no site marks")
    if block is not None and (*block, 1, 1)[:3] != kernel.block:
        raise UnmodelledError(f"the PTX is for blocks of {' x '.join(map(str, block))} threads, and the source is not")
    return Context(body, Registers(module, function, kernel.block, fast_math))


def _prove_site(context: Context, site: Site) -> list[Finding]:
    try:
        return SiteProof(context, site).run()
    except UnmodelledError as error:
        return [Finding(Verdict.UNKNOWN, str(error))] * len(site.calls)
    except UndefinedError as error:
        example = Counterexample(error.thread, {}, ["any"], "a defined result", "an undefined one")
        return [Finding(Verdict.REFUTED, f"{error}, whatever the inputs", example)] * len(site.calls)


class SiteProof:
    def __init__(self, context: Context, site: Site) -> None:
        self.context, self.site, self.body = context, site, context.body
        threads, first = context.registers.threads, site.calls[0]
        self.is_block = isinstance(first, Collective) and first.scope is not Scope.SUBGROUP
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
                judged[key] = self._judge(columns, list(ranks_in(threads)))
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
            return [judge_raw(first, self.columns, columns, ranks)]
        inputs = [each for claim in self.claims for each in inputs_of(claim)]
        starts = itertools.accumulate((len(claim.types) for claim in self.claims), initial=0)
        findings = []
        for claim, totals, start in zip(self.claims, self.totals, starts, strict=False):
            results = {part: columns[start + part] for part in range(len(claim.types)) if start + part in columns}
            findings.append(judge_collective(claim, totals, results, ranks, inputs))
        return findings
