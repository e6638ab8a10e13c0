"""What a proof found."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from enum import StrEnum, auto
from typing import NamedTuple

from reducegen.errors import CompileError

_PATHS = ("redux", "shuffle", "dpp")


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
    """Whether one call gives each thread what the source says, or orders memory as it says."""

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
    call_paths: list[str] = field(default_factory=list)  # where calls were fused, the path of each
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

    def lines(self) -> Iterator[str]:
        yield f"{self.name}: {self.path} path ({listed(self.found)})"
        for site in self.sites:
            calls = ", ".join(f"line {line} {call}" for line, call in zip(site.lines, site.calls, strict=True))
            copies = f", in each of {site.copies} copies" if site.copies > 1 else ""
            counts = f"promised {listed(site.promised)}; found {listed(site.found)}{copies}"
            yield f"  {calls}: {site.recipe} {counts}: {'FAILED' if site.problems else 'ok'}"
        for result in self.results:
            reason = f": {result.reason}" if result.reason else ""
            yield f"  line {result.line} {result.call}: result {result.verdict}{reason}"
        yield from (f"  not covered: {text}" for text in self.not_covered)
        yield from (f"  note: {text}" for text in self.notes)

    def found_to_be(self, verdict: Verdict) -> list[str]:
        return [f"line {r.line}, {r.call}: {verdict}: {r.reason}" for r in self.results if r.verdict is verdict]


@dataclass(slots=True)
class Report:
    """What `prove` found. It is true if it is `ok`, and `str()` gives what the command prints.

    Its public face is `ok`, `all_problems`, `verdict`, `results`, `assumptions`, `floor`, `kernels` and `expect`.
    """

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
            known = set(kernel.problems)
            kernel.problems += (text for text in kernel.found_to_be(Verdict.UNKNOWN) if text not in known)

    @property
    def all_problems(self) -> list[str]:
        return [problem for kernel in self.kernels for problem in kernel.all_problems] + self.problems

    @property
    def ok(self) -> bool:
        return not self.all_problems

    def __bool__(self) -> bool:
        return self.ok

    def __str__(self) -> str:
        lines = [line for kernel in self.kernels for line in kernel.lines()]
        lines += (f"assumed: {text}" for text in self.assumptions)
        if tally := Counter(result.verdict for result in self.results):
            lines.append("results: " + ", ".join(f"{tally[each]} {each}" for each in Verdict if tally[each]))
        lines.append(f"ok: nothing exceeds {self.floor}" if self.ok else f"FAILED: {len(self.all_problems)} problem(s)")
        return "\n".join(lines)

    def expect(self, path: str, *, of_each_kernel: bool = False) -> None:
        """Adds a problem wherever the code does not take the `redux`, the `shuffle` or the `dpp` path.

        Each reduction that the source names is held to it, and for `redux` one redux among its steps is enough. Where
        reductions cannot be told apart, the whole kernel must cross lanes in that way alone. A kernel that crosses no
        lanes passes, unless the path is expected `of_each_kernel`, or no kernel crosses any.
        """
        if path not in _PATHS:
            raise CompileError(f"unknown path `{path}`", hint="the choices are " + ", ".join(_PATHS))
        wanted = f"expected the {path} path, but"
        if not of_each_kernel and all(kernel.path == "none" for kernel in self.kernels):
            self.problems.append(f"{wanted} nothing here crosses lanes")
        for kernel in self.kernels:
            reductions = [site for site in kernel.sites if site.is_reduction and site.path != "none"]
            if not reductions and kernel.path != path and (of_each_kernel or kernel.path != "none"):
                kernel.problems.append(f"{wanted} found {kernel.path} ({listed(kernel.found)})")
            for site in reductions:
                if not _takes(site.path, path):
                    site.problems.append(f"{wanted} found {site.path} ({listed(site.found)})")
                    continue
                for line, call, own in zip(site.lines, site.calls, site.call_paths, strict=False):
                    if not _takes(own, path):
                        kernel.problems.append(f"line {line}, {call}: {wanted} found {own}")


def _takes(found: str, path: str) -> bool:
    return path in found.split("+") if path == "redux" else found == path


def listed(counts: dict[str, int]) -> str:
    return ", ".join(f"{count} {name}" for name, count in sorted(counts.items())) or "nothing"
