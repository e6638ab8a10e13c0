from __future__ import annotations

import os
from collections import Counter
from dataclasses import asdict
from enum import StrEnum, auto
from pathlib import Path
from typing import Annotated

import typer

from reducegen.cli.options import AsJson, KernelName, Shared, note, selected_kernels, with_shared_options
from reducegen.cli.output import print_json
from reducegen.errors import Source
from reducegen.progress import progress
from reducegen.proof.report import Report, Verdict, listed


class Expectation(StrEnum):
    REDUX = auto()
    SHUFFLE = auto()
    DPP = auto()


@with_shared_options
def command(
    shared: Shared,
    file: Annotated[Path, typer.Argument(help="A .rk file, or anyone's .ptx.", show_default=False, readable=False)],
    expect: Annotated[Expectation | None, typer.Option(help="Fail unless the reductions take this path.")] = None,
    kernel: KernelName = None,
    ptx: Annotated[Path | None, typer.Option(help="Check this PTX against the source.", readable=False)] = None,
    strict: Annotated[bool, typer.Option("--strict", help="Fail on a result that is unknown, too.")] = False,
    paths_only: Annotated[bool, typer.Option("--paths-only", help="Leave out the result proofs.")] = False,
    as_json: AsJson = False,
) -> None:
    """Check the code against the plan and the floor, and prove that each collective gives the right result."""
    if strict and paths_only:
        raise typer.BadParameter("--strict asks for result proofs, which --paths-only leaves out")
    if file.suffix.lower() == ".ptx":
        if ptx:
            raise typer.BadParameter("--ptx is checked against a .rk file, not against more PTX")
        if strict:
            raise typer.BadParameter("--strict needs a .rk file, which says what the results should be")
        report = _prove_foreign(shared, file, kernel)
    else:
        unit = shared.unit(file)
        selected_kernels(unit, kernel)
        with progress(f"compiling {file}") as tell:
            report = unit.prove(kernel, Source.read(ptx) if ptx else None, results=not paths_only, tell=tell)
    if expect:
        report.expect(expect)
    if strict:
        report.require_proofs()
    if as_json:
        print_json({"ok": report.ok, "verdict": report.verdict, **asdict(report), "problems": report.all_problems})
    else:
        _print(report)
    for problem in report.all_problems:
        note(f"{file}: error: {problem}")
    raise typer.Exit(0 if report.ok else 1)


def _prove_foreign(shared: Shared, file: Path, kernel: str | None) -> Report:
    from reducegen.proof.paths import prove_foreign
    from reducegen.ptx import parse_ptx

    names_a_floor = shared.arch or os.environ.get("REDUCEGEN_ARCH")  # the GPU here says nothing about this file
    with progress(f"reading {file}") as tell:
        module = parse_ptx(Source.read(file), tell)
        tell(f"checking {file}", None)
        return prove_foreign(module, shared.options().target.name if names_a_floor else module.target, kernel)


def _print(report: Report) -> None:
    for kernel in report.kernels:
        print(f"{kernel.name}: {kernel.path} path ({listed(kernel.found)})")
        for site in kernel.sites:
            calls = ", ".join(f"line {line} {call}" for line, call in zip(site.lines, site.calls, strict=True))
            copies = f", in each of {site.copies} copies" if site.copies > 1 else ""
            verdict = "FAILED" if site.problems else "ok"
            counts = f"promised {listed(site.promised)}; found {listed(site.found)}{copies}"
            print(f"  {calls}: {site.recipe} {counts}: {verdict}")
        for result in kernel.results:
            reason = f": {result.reason}" if result.reason else ""
            print(f"  line {result.line} {result.call}: result {result.verdict}{reason}")
        for text in kernel.not_covered:
            print(f"  not covered: {text}")
        for text in kernel.notes:
            print(f"  note: {text}")
    for text in report.assumptions:
        print(f"assumed: {text}")
    if tally := Counter(result.verdict for result in report.results):
        print("results: " + ", ".join(f"{tally[verdict]} {verdict}" for verdict in Verdict if tally[verdict]))
    print(f"ok: nothing exceeds {report.floor}" if report.ok else f"FAILED: {len(report.all_problems)} problem(s)")
