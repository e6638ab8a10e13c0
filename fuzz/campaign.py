"""Shares seeds among workers, counts the outcomes, and writes each finding to a file."""

from __future__ import annotations

import tempfile
import threading
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TypeVar

from fuzz.programs import Program, generate
from fuzz.shrink import shrink_program, shrink_text
from fuzz.texts import attempt_text, mutant
from fuzz.trials import Outcome, attempt
from fuzz.workers import Worker
from reducegen.targets import Target

Input = TypeVar("Input")
Job = Callable[[Worker], None]

_SHRUNK_OF_A_KIND = 6  # further findings of the kind are written as they are


@dataclass
class Campaign:
    folder: Path
    shrink_seconds: float = 20
    assemble: bool = False
    generate: Callable[[int, str, Sequence[Target]], Program] = generate
    counts: defaultdict[str, Counter[str]] = field(default_factory=lambda: defaultdict(Counter))
    findings: Counter[str] = field(default_factory=Counter)
    _lock: threading.Lock = field(default_factory=threading.Lock)

    def run(self, jobs: Iterable[Job], workers: int, seconds: float) -> None:
        pending, end = iter(jobs), time.monotonic() + seconds

        def work(scratch: str) -> None:
            with closing(Worker(Path(scratch))) as worker:
                while time.monotonic() < end:
                    with self._lock:
                        job = next(pending, None)
                    if job is None:
                        return
                    job(worker)

        with tempfile.TemporaryDirectory() as scratch, ThreadPoolExecutor(workers) as threads:
            try:
                list(threads.map(work, [scratch] * workers))
            finally:
                end = 0

    def kernel(self, seed: int, device: str, targets: Sequence[Target], worker: Worker) -> None:
        def outcome_of(program: Program) -> Outcome:
            return worker.run(attempt, program.trial())

        program = self.generate(seed, device, targets)
        program = replace(program, settings=replace(program.settings, assemble=self.assemble))
        if finding := self._judge(f"{device} {program.settings.arch}", program, outcome_of, shrink_program):
            program, outcome = finding
            notes = "".join(f"// {line}\n" for line in (outcome.verdict, *outcome.detail.splitlines()))
            self._write(f"{device}-{seed}.rk", f"{program.trial()}{notes}", outcome)

    def text(self, seed: int, language: str, worker: Worker) -> None:
        def outcome_of(text: str) -> Outcome:
            return worker.run(attempt_text, text, language)

        if finding := self._judge(language, mutant(seed, language), outcome_of, shrink_text):
            self._write(f"text-{seed}.{language}", *finding)

    def _judge(
        self,
        group: str,
        given: Input,
        outcome_of: Callable[[Input], Outcome],
        shrink: Callable[[Input, Callable[[Input], bool]], Input],
    ) -> tuple[Input, Outcome] | None:
        outcome = outcome_of(given)
        with self._lock:
            self.counts[group]["findings" if outcome.is_finding else outcome.verdict] += 1
            if not outcome.is_finding:
                return None
            self.findings[outcome.verdict] += 1
            end = time.monotonic() + self.shrink_seconds * (self.findings[outcome.verdict] <= _SHRUNK_OF_A_KIND)

        def still_fails(smaller: Input) -> bool:
            nonlocal outcome
            if time.monotonic() >= end or (latest := outcome_of(smaller)).verdict != outcome.verdict:
                return False
            outcome = latest
            return True

        return shrink(given, still_fails), outcome

    def _write(self, name: str, text: str, outcome: Outcome) -> None:
        self.folder.mkdir(parents=True, exist_ok=True)
        (self.folder / name).write_text(text, encoding="utf-8", newline="")
        print(f"{self.folder / name}: {outcome.verdict}", flush=True)
