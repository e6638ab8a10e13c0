"""What a proof found."""

from __future__ import annotations

from dataclasses import dataclass, field
from enum import StrEnum, auto
from typing import NamedTuple


class Verdict(StrEnum):
    PROVED = auto()
    UNKNOWN = auto()
    REFUTED = auto()

    @property
    def gravity(self) -> int:
        return list(Verdict).index(self)


@dataclass(frozen=True, slots=True)
class Counterexample:
    """Threads are ranks in the block. A float is shown with its bits."""

    thread: int
    inputs: dict[int, list[str]]  # the operands, by the thread
    others: list[str]  # the operands of every other thread
    expected: str
    actual: str


class Finding(NamedTuple):
    verdict: Verdict
    reason: str = ""
    counterexample: Counterexample | None = None


@dataclass(slots=True)
class ResultReport:
    """Whether one call gives each thread what the source says."""

    call: str
    line: int
    verdict: Verdict
    reason: str
    counterexample: Counterexample | None


@dataclass(slots=True)
class SiteReport:
    """One collective, or several that were fused."""

    calls: list[str]
    lines: list[int]  # in the source
    recipe: str
    promised: dict[str, int]
    found: dict[str, int]
    path: str  # from what was found
    copies: int  # an unrolled loop repeats a site, and each copy is checked
    is_reduction: bool
    problems: list[str] = field(default_factory=list)


@dataclass(slots=True)
class KernelReport:
    name: str
    path: str
    found: dict[str, int]
    sites: list[SiteReport] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    results: list[ResultReport] = field(default_factory=list)
    not_covered: list[str] = field(default_factory=list)

    @property
    def all_problems(self) -> list[str]:
        at_sites = [f"line {s.lines[0]}, {s.calls[0]}: {problem}" for s in self.sites for problem in s.problems]
        return [
            f"{self.name}: {problem}" for problem in (*at_sites, *self.found_to_be(Verdict.REFUTED), *self.problems)
        ]

    def found_to_be(self, verdict: Verdict) -> list[str]:
        return [f"line {r.line}, {r.call}: {verdict}: {r.reason}" for r in self.results if r.verdict is verdict]


@dataclass(slots=True)
class Report:
    floor: str
    kernels: list[KernelReport]
    problems: list[str] = field(default_factory=list)
    assumptions: list[str] = field(default_factory=list)  # of the result proofs

    @property
    def results(self) -> list[ResultReport]:
        return [result for kernel in self.kernels for result in kernel.results]

    @property
    def verdict(self) -> Verdict | None:
        """The gravest of the result proofs' verdicts, if there are any."""
        return max((result.verdict for result in self.results), key=lambda verdict: verdict.gravity, default=None)

    def assume(self, assumptions: list[str]) -> None:
        self.assumptions = list(dict.fromkeys(self.assumptions + assumptions))

    def require_proofs(self) -> None:
        """Adds a problem for each result that is unknown."""
        for kernel in self.kernels:
            kernel.problems += kernel.found_to_be(Verdict.UNKNOWN)

    @property
    def all_problems(self) -> list[str]:
        return [problem for kernel in self.kernels for problem in kernel.all_problems] + self.problems

    @property
    def ok(self) -> bool:
        return not self.all_problems

    def __bool__(self) -> bool:
        return self.ok

    def expect(self, path: str) -> None:
        """Adds a problem wherever the code does not take the `redux`, the `shuffle` or the `dpp` path.

        `redux` asks for at least one redux, in each reduction that a source names, or else in each kernel that
        crosses lanes. `shuffle` asks for shuffles and nothing else, and `dpp` for DPP moves and nothing else.
        """
        claims: list[SiteReport | KernelReport] = []
        for kernel in self.kernels:
            reductions = [site for site in kernel.sites if site.is_reduction and site.path != "none"]
            claims += reductions or ([kernel] if kernel.path != "none" else [])
        if not claims:
            self.problems.append(f"expected the {path} path, but nothing here crosses lanes")
        for claim in claims:
            if not ("redux" in claim.path if path == "redux" else claim.path == path):
                claim.problems.append(f"expected the {path} path, but found {claim.path} ({listed(claim.found)})")


def listed(counts: dict[str, int]) -> str:
    return ", ".join(f"{count} {name}" for name, count in sorted(counts.items())) or "nothing"
