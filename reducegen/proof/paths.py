"""Path proofs: the instructions that are really in the PTX, against those that the plan promised."""

from __future__ import annotations

import itertools
from collections import Counter
from collections.abc import Collection, Mapping, Sequence

from reducegen.errors import CompileError, suggestion
from reducegen.ir.ops import Collective
from reducegen.ir.plan import Site, path_of, spelling
from reducegen.proof.census import census
from reducegen.proof.floor import floor_violations, target_violations
from reducegen.proof.pointers import Pointers, shared_arrays
from reducegen.proof.report import KernelReport, Report, SiteReport, listed
from reducegen.proof.sites import Copy, MarkedBody
from reducegen.ptx import Function, PtxModule, read_by


def prove_foreign(module: PtxModule, floor: str, names: Collection[str] | None = None) -> Report:
    """What anyone's PTX does in the kernels named, or else in all, with the functions that each calls."""
    kernels = {function.name: function for function in module.functions if function.is_kernel}
    kernels = kernels or {function.name: function for function in module.functions}
    for kernel in (name for name in names or () if name not in kernels):
        hint = suggestion(kernel, kernels) or "it has " + ", ".join(kernels)
        raise CompileError(f"{module.source.name} has no kernel `{kernel}`", hint=hint)
    survey = _Survey(module, floor)
    reports = [survey.of(function) for name, function in kernels.items() if not names or name in names]
    return Report(floor, reports, [] if reports else [f"{module.source.name} defines no kernel"])


def prove_plans(module: PtxModule, floor: str, plans: Mapping[str, Sequence[Site]], is_own: bool) -> Report:
    """Holds each kernel to its plan. Only in the compiler's own output may a site be missing, as unreachable."""
    kernels = {function.name: function for function in module.functions if function.is_kernel}
    report = Report(
        floor, [], [f"{module.source.name} has no kernel `{name}`" for name in plans if name not in kernels]
    )
    survey = _Survey(module, floor)
    for name in (name for name in plans if name in kernels):
        kernel, body = survey.of(kernels[name]), MarkedBody(kernels[name])
        if body.marks or is_own:
            _compare_sites(kernel, body, plans[name], is_own)
        else:
            _compare_totals(kernel, plans[name])
        report.kernels.append(kernel)
    return report


class _Survey:
    """Reads each function once, however many kernels call it."""

    def __init__(self, module: PtxModule, floor: str) -> None:
        self.module, self.floor = module, floor
        self._read: dict[str, tuple[dict[str, int], list[str]]] = {}

    def of(self, kernel: Function) -> KernelReport:
        found, problems = Counter[str](), target_violations(self.module, self.floor)
        for function in self.module.reachable(kernel):
            if function.name not in self._read:
                violations = floor_violations(self.module, function, self.floor)
                self._read[function.name] = census(function.instructions), violations
            counts, violations = self._read[function.name]
            found.update(counts)
            problems += violations
        absent = self.module.undefined_callees(self.module.reachable(kernel))
        notes = [f"it calls `{name}`, whose code is not in this file and is not checked" for name in absent]
        return KernelReport(kernel.name, path_of(found), dict(found), problems=problems, notes=notes)


def _compare_sites(kernel: KernelReport, body: MarkedBody, sites: Sequence[Site], is_own: bool) -> None:
    claimed: set[int] = set()
    for site in sites:
        copies = body.copies(site)
        counts = [census(body.instructions(copy.places)) for copy in copies]
        found = next((count for count in counts if count != site.promised), counts[0] if counts else {})
        report = SiteReport(
            calls=[spelling(call) for call in site.calls],
            lines=[call.span.line for call in site.calls],
            recipe=site.choice.winner.recipe,
            promised=dict(site.promised),
            found=found,
            path=path_of(found),
            copies=len(copies),
            is_reduction=isinstance(site.calls[0], Collective) and site.calls[0].kind.is_reduction,
            call_paths=_call_paths(body, site, copies[0]) if copies and len(site.calls) > 1 else [],
        )
        if not copies and is_own:
            kernel.notes.append(f"line {report.lines[0]} can never be reached, so it has no code")
        elif not copies or not all(copy.is_closed for copy in copies):
            report.problems.append("its marks are missing from the PTX, or control leaves it early")
        elif found != site.promised:
            report.problems.append(f"the plan promised {listed(report.promised)}, but the PTX has {listed(found)}")
        claimed.update(*(copy.places for copy in copies))
        kernel.sites.append(report)
    if stray := _without_barriers(Counter(kernel.found) - Counter(census(body.instructions(claimed)))):
        kernel.problems.append(f"outside every collective, the PTX has {listed(stray)}")


def _call_paths(body: MarkedBody, site: Site, copy: Copy) -> list[str]:
    """The path of each fused call alone: that of the instructions from which its results come."""
    inside = body.instructions(copy.places.difference(body.marks))
    pointers = Pointers(shared_arrays(body.function), body.function.instructions)
    ends = list(itertools.accumulate((len(call.results) for call in site.calls), initial=0))
    marks = {at: mark for at in copy.places if (mark := body.marks.get(at)) and mark.direction == "out"}
    paths = []
    for first, end in itertools.pairwise(ends):
        moves = body.instructions({at for at, mark in marks.items() if first <= mark.position < end})
        paths.append(path_of(census(pointers.sources(inside, (name for move in moves for name in read_by(move))))))
    return paths


def _compare_totals(kernel: KernelReport, sites: Sequence[Site]) -> None:
    kernel.notes.append("this PTX has no site marks, so only the kernel's totals are compared")
    promised = sum((Counter(site.promised) for site in sites), Counter[str]())
    if _without_barriers(promised) != _without_barriers(kernel.found) or promised - Counter(kernel.found):
        kernel.problems.append(f"the plan promised {listed(promised)}, but the PTX has {listed(kernel.found)}")


def _without_barriers(counts: Mapping[str, int]) -> dict[str, int]:
    """The source may hold barriers of its own, which belong to no site."""
    return {name: count for name, count in counts.items() if not name.startswith("barrier")}
