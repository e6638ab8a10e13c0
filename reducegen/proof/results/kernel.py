"""Runs the result proofs of one kernel, and says what they leave out and what they assume."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterator, Sequence

from reducegen.ir.ops import Assumptions, Collective, Scope, ShuffleCall, Vote
from reducegen.ir.plan import Site, spelling
from reducegen.progress import Tell
from reducegen.proof.blocks.verdicts import BetweenBlocks
from reducegen.proof.code import KernelCode, must_be_proved
from reducegen.proof.logic.terms import forget_all
from reducegen.proof.model.context import Context
from reducegen.proof.model.registers import Registers
from reducegen.proof.orderings import check_orderings
from reducegen.proof.outcomes import UndefinedError, UnmodelledError
from reducegen.proof.report import Counterexample, Finding, KernelReport, ResultReport, Verdict
from reducegen.proof.results.lanes import Selectors, selectors_of
from reducegen.proof.results.site import SiteProof
from reducegen.proof.surroundings import check_effects_in_sites, compare_surroundings

_LOCK = threading.Lock()  # terms are interned in one table
_NOT_REACHED = Finding(Verdict.UNKNOWN, "no launch that was tried reaches it")
_NO_MODEL = Finding(Verdict.UNKNOWN, "a grid scan's tickets and waits are not modelled; `reducegen check` runs them")
_ALWAYS_ASSUMED = (
    "the GPU does what the PTX model says; a NaN's payload is not modelled",
    "ptxas and the driver translate the PTX faithfully",
    "the compiler's code outside the marks hands each collective its operands, with its whole scope arriving together, "
    "and uses its results as the source does; so does any of that code which LLVM has moved between the marks",
    "that code also widens 8- and 16-bit operands to 32 bits, and narrows the results",
)


def prove_results(
    entry: KernelReport, code: KernelCode, own: KernelCode | None, fast_math: bool, tell: Tell
) -> list[str]:
    """Adds the verdicts to the kernel's path report, and returns what they assume.

    Where the code is not the compiler's own, `own` is, and what no proof speaks of must be as it is there.
    """
    # A site of which the path proof found no copy, and did not mind, can never be reached.
    paths = zip(code.compiled.sites, entry.sites, strict=False)
    absent = {site.number for site, path in paths if not (path.copies or path.problems)}
    sites = [site for site in code.compiled.sites if site.number not in absent]
    steps = {step for _, step, _ in code.steps_of()}
    calls = [call for site in sites for call in site.calls if isinstance(call, Collective)]
    assumptions = list(_assumptions(calls, fast_math))
    with _LOCK:
        forget_all()
        for site, findings in _findings(code, sites, fast_math, tell):
            for call, found in zip(site.calls, findings, strict=True):
                name = spelling(call) + " (each block)" * (call in steps)
                if found.verdict is Verdict.UNKNOWN and not must_be_proved(call):
                    entry.not_covered.append(f"line {call.span.line} {name}: {found.reason}")
                else:
                    entry.results.append(ResultReport(name, call.span.line, *found))
        reached = [call for call in calls if call in steps]
        if scans := [op for op in code.wide if op.is_grid_scan]:  # its ticket bears on the other steps too
            entry.results += (
                ResultReport(f"{op.call} (between blocks)", op.span.line, *_NO_MODEL) for op in (*scans, *reached)
            )
        elif reached:
            tell(f"proving {code.kernel.name}, between its blocks", None)
            assumptions += _prove_between_blocks(entry, code, reached, fast_math, is_own=not own)
    if orderings := check_orderings(code):
        entry.results += orderings
        assumptions.append(
            "LLVM keeps the source's other accesses on their own side of each acquire, release and fence"
        )
    entry.results += _lost_calls(code, sites)
    _check_surroundings(entry, code, own)
    if code.compiled.assumptions != Assumptions():
        assumptions.append("the call has the sizes, strides and alignments that this version was specialised for")
    return assumptions if entry.results else []


def _assumptions(calls: Sequence[Collective], fast_math: bool) -> Iterator[str]:
    yield from _ALWAYS_ASSUMED
    if any(call.scope is Scope.BLOCK for call in calls):
        yield "the kernel's other memory accesses stay inside their own arrays"
    if fast_math:
        yield "under --fast-math, a float sum or product may take its inputs in any order, and may be fused"
    for monoid in (call.monoid for call in calls if call.monoid.is_users):
        yield f"`{monoid.name}` is associative and has the identity given; `reducegen check` tests both"


def _lost_calls(code: KernelCode, sites: Sequence[Site]) -> Iterator[ResultReport]:
    """A call in no branch or loop cannot be dead code, unless the kernel never ends."""
    kept = {call.span for site in sites for call in site.calls}
    for op in code.kernel.body.ops:
        if isinstance(op, Collective | ShuffleCall | Vote) and op.span not in kept:
            yield ResultReport(spelling(op), op.span.line, Verdict.UNKNOWN, "the PTX has no code for it", None)


def _outcome(check: Callable[[], None]) -> Finding:
    try:
        check()
    except UnmodelledError as error:
        return Finding(Verdict.UNKNOWN, str(error))
    except UndefinedError as error:
        return Finding(Verdict.REFUTED, str(error))
    return Finding(Verdict.PROVED)


def _prove_between_blocks(
    entry: KernelReport, code: KernelCode, steps: list[Collective], fast_math: bool, is_own: bool
) -> list[str]:
    """Steps that no run reaches are taken on trust only in the compiler's own code."""
    proof = BetweenBlocks(code, fast_math)
    finding = _outcome(proof.check)
    for step in steps:
        name = f"{step.call} (between blocks)"
        is_missed = finding.verdict is Verdict.PROVED and step not in proof.followed
        if is_missed and is_own:
            entry.not_covered.append(f"line {step.span.line} {name}: {_NOT_REACHED.reason}")
        else:
            entry.results.append(ResultReport(name, step.span.line, *(_NOT_REACHED if is_missed else finding)))
    return list(proof.assumptions()) if finding.verdict is Verdict.PROVED else []


def _check_surroundings(entry: KernelReport, code: KernelCode, own: KernelCode | None) -> None:
    """No result stays proved in code that may hand it other operands, or undo it."""
    if any(result.verdict is Verdict.REFUTED for result in entry.results):
        return
    finding = _outcome(lambda: check_effects_in_sites(code))
    if own and finding.verdict is Verdict.PROVED:
        finding = _outcome(lambda: compare_surroundings(code, own))
    if finding.verdict is Verdict.PROVED:
        return
    if finding.verdict is Verdict.REFUTED or not entry.results:
        name = "its orderings" if finding.verdict is Verdict.REFUTED else "its code"
        entry.results.append(ResultReport(name, code.kernel.span.line, *finding))
        return
    for result in (result for result in entry.results if result.verdict is Verdict.PROVED):
        result.verdict, result.reason = finding.verdict, finding.reason


def _findings(
    code: KernelCode, sites: Sequence[Site], fast_math: bool, tell: Tell
) -> Iterator[tuple[Site, list[Finding]]]:
    if not sites:
        return
    try:
        context = _context(code, fast_math)
    except UnmodelledError as error:
        yield from ((site, [Finding(Verdict.UNKNOWN, str(error))] * len(site.calls)) for site in sites)
        return
    selectors = selectors_of(code.kernel, sites)
    for done, site in enumerate(sites):
        tell(f"proving {code.kernel.name}, line {site.calls[0].span.line}", done / len(sites))
        yield site, _prove_site(context, site, selectors.get(site.number, ()))


def _context(code: KernelCode, fast_math: bool) -> Context:
    block = next((directive.values for directive in code.function.directives if directive.name == "reqntid"), None)
    if not code.body.marks:
        raise UnmodelledError("the PTX has no site marks")
    if block is not None and (*block, 1, 1)[:3] != code.kernel.block:
        raise UnmodelledError(f"the PTX is for blocks of {' x '.join(map(str, block))} threads, and the source is not")
    return Context(code.body, Registers(code.module, code.function, code.kernel.block, fast_math))


def _prove_site(context: Context, site: Site, selectors: Selectors) -> list[Finding]:
    if isinstance(site.calls[0], ShuffleCall) and not selectors:
        return [Finding(Verdict.UNKNOWN, "its lane is not a constant")]
    try:
        return SiteProof(context, site, selectors).run()
    except UnmodelledError as error:
        return [Finding(Verdict.UNKNOWN, str(error))] * len(site.calls)
    except UndefinedError as error:
        example = Counterexample(error.thread, {}, ["any"], "a defined result", "an undefined one")
        return [Finding(Verdict.REFUTED, f"{error}, whatever the inputs", example)] * len(site.calls)
