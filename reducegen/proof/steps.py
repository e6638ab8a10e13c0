"""Path proofs for SPIR-V and AMD assembly, which their readers boil down to steps."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

from reducegen.ir.ops import Collective
from reducegen.ir.plan import Site, path_of, spelling
from reducegen.proof.report import KernelReport, Report, SiteReport, listed

MARK = re.compile(r"reducegen site (\d+) (in|out) (\d+)")


@dataclass(frozen=True, slots=True)
class Step:
    """An instruction. A step with no jumps that does not fall through ends the kernel."""

    primitive: str | None = None  # in the words of the plan, if it crosses lanes
    mark: tuple[int, str, int] | None = None  # site, direction and position
    label: str | None = None
    jumps: tuple[str, ...] = ()
    falls_through: bool = True


def read_mark(text: str) -> tuple[int, str, int] | None:
    match = MARK.fullmatch(text.strip())
    return (int(match[1]), match[2], int(match[3])) if match else None


def prove_steps(code: Mapping[str, Sequence[Step]], floor: str, plans: Mapping[str, Sequence[Site]]) -> Report:
    """Holds the instructions between each site's marks to its plan, and allows none outside."""
    kernels = [_prove_kernel(name, code[name], sites) for name, sites in plans.items() if name in code]
    return Report(floor, kernels, [f"the code has no kernel `{name}`" for name in plans if name not in code])


def _prove_kernel(name: str, steps: Sequence[Step], sites: Sequence[Site]) -> KernelReport:
    def census(places: Iterable[int]) -> dict[str, int]:
        return dict(Counter(filter(None, (steps[place].primitive for place in sorted(places)))))

    unclaimed = set(range(len(steps)))
    kernel = KernelReport(name, path_of(census(unclaimed)), census(unclaimed))
    labels = {step.label: place for place, step in enumerate(steps) if step.label}
    for site in sites:
        starts = [place for place, step in enumerate(steps) if step.mark == (site.number, "in", 0)]
        copies = [_follow(steps, labels, start, site) for start in starts]
        counts = [census(copy or ()) for copy in copies]
        found = next((count for count in counts if not _fulfils(count, site)), counts[0] if counts else {})
        first = site.calls[0]
        report = SiteReport(
            [spelling(call) for call in site.calls],
            [call.span.line for call in site.calls],
            site.choice.winner.recipe,
            dict(site.promised),
            found,
            path_of(found),
            len(copies),
            isinstance(first, Collective) and first.kind.is_reduction,
        )
        if not copies:
            kernel.notes.append(f"line {first.span.line} can never be reached, so it has no code")
        elif None in copies:
            report.problems.append("its last mark is missing, or control leaves it early")
        elif not _fulfils(found, site):
            report.problems.append(f"the plan promised {listed(report.promised)}, but the code has {listed(found)}")
        unclaimed.difference_update(*filter(None, copies))
        kernel.sites.append(report)
    if stray := {name: count for name, count in census(unclaimed).items() if name != "barrier"}:
        kernel.problems.append(f"outside every collective, the code has {listed(stray)}")
    return kernel


def _fulfils(found: Mapping[str, int], site: Site) -> bool:
    """For AMD, LLVM drops a move whose word it knows or does not need, and repeats a DPP move in each of its users."""
    return found.keys() == site.promised.keys() and all(
        name.startswith("dpp.") or found[name] == count or (name == "shuffle.bpermute" and found[name] < count)
        for name, count in site.promised.items()
    )


def _follow(steps: Sequence[Step], labels: Mapping[str, int], start: int, site: Site) -> set[int] | None:
    """The places from a site's first mark to its last. None if some path misses the last."""
    seen, pending = set(), [start]
    while pending:
        if (place := pending.pop()) in seen:
            continue
        seen.add(place)
        step = steps[place] if place < len(steps) else Step(falls_through=False)
        if step.mark == (site.number, "out", site.outputs[-1]):
            continue
        following = [labels.get(label, len(steps)) for label in step.jumps] + [place + 1] * step.falls_through
        if not following or (step.mark and step.mark[0] != site.number):
            return None
        pending += following
    return seen
