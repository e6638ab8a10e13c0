from __future__ import annotations

import os
from argparse import ArgumentParser
from dataclasses import asdict
from enum import StrEnum, auto
from pathlib import Path

from reducegen import pipeline
from reducegen.cli.files import input_path
from reducegen.cli.kinds import naming_its_kind
from reducegen.cli.options import (
    Shared,
    UsageError,
    declare_json,
    declare_source,
    note,
    one_of,
    selected_kernels,
)
from reducegen.cli.output import print_json
from reducegen.errors import Source
from reducegen.progress import progress
from reducegen.proof.report import Report


class Expectation(StrEnum):
    REDUX = auto()
    SHUFFLE = auto()
    DPP = auto()


def declare(parser: ArgumentParser) -> None:
    declare_source(parser, "A .rk file, or anyone's .ptx.")
    parser.add_argument("--expect", **one_of(Expectation), help="Fail unless the reductions take this path.")
    parser.add_argument("--ptx", type=input_path, help="Check this PTX against the source.")
    parser.add_argument("--strict", action="store_true", help="Fail on a result that is unknown, too.")
    parser.add_argument("--paths-only", action="store_true", help="Leave out the result proofs.")
    declare_json(parser)


def command(
    shared: Shared,
    file: Path,
    names: list[str],
    expect: Expectation | None,
    ptx: Path | None,
    strict: bool,
    paths_only: bool,
    as_json: bool,
) -> int:
    """Check the code against the plan and the floor, and prove that each collective gives the right result."""
    if strict and paths_only:
        raise UsageError("--strict asks for result proofs, which --paths-only leaves out")
    if file.suffix.lower() == ".ptx":
        if ptx:
            raise UsageError("--ptx is checked against a .rk file, not against more PTX")
        if strict:
            raise UsageError("--strict needs a .rk file, which says what the results should be")
        report = _prove_foreign(shared, file, names)
    else:
        report = _prove_source(shared, file, names, ptx, results=not paths_only)
    if expect:
        report.expect(expect, of_each_kernel=bool(names))
    if strict:
        report.require_proofs()
    if as_json:
        print_json({"ok": report.ok, "verdict": report.verdict, **asdict(report), "problems": report.all_problems})
    else:
        print(report)
    for problem in report.all_problems:
        note(f"{file}: error: {problem}")
    return 0 if report.ok else 1


def _prove_source(shared: Shared, file: Path, names: list[str], ptx: Path | None, results: bool) -> Report:
    from reducegen.proof.kernels import prove_kernels
    from reducegen.ptx import parse_ptx

    unit, given = shared.unit(file), None
    kernels = selected_kernels(unit, names)
    with progress(f"compiling {file}") as tell:
        if ptx:
            with naming_its_kind(ptx, is_ptx=True):
                given = parse_ptx(Source.read(ptx), tell)
        code, options = pipeline.emit(None, kernels), unit.options
        return prove_kernels(kernels, code, options.target, options.fast_math, given=given, results=results, tell=tell)


def _prove_foreign(shared: Shared, file: Path, names: list[str]) -> Report:
    from reducegen.proof.paths import prove_foreign
    from reducegen.ptx import parse_ptx

    names_a_floor = shared.arch or os.environ.get("REDUCEGEN_ARCH")  # the GPU here says nothing about this file
    with progress(f"reading {file}") as tell:
        with naming_its_kind(file, is_ptx=True):
            module = parse_ptx(Source.read(file), tell)
        tell(f"checking {file}", None)
        return prove_foreign(module, shared.options().target.name if names_a_floor else module.target, names)
