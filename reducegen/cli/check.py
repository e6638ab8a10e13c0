from __future__ import annotations

from argparse import ArgumentParser
from itertools import chain
from pathlib import Path

from reducegen.cli.options import (
    Shared,
    assignments,
    declare_pairs,
    declare_source,
    selected_kernels,
)
from reducegen.ir.ops import Argument
from reducegen.progress import with_progress

_ELEMENTS = 1 << 13


def declare(parser: ArgumentParser) -> None:
    declare_source(parser)
    declare_pairs(parser)


def command(shared: Shared, file: Path, names: list[str], arguments: list[str]) -> None:
    """Run the lowered kernels on edge and random inputs, against the definitions, and test users' combiners."""
    from reducegen.check import check_kernel, check_other_sizes
    from reducegen.check.combiners import check_combiners
    from reducegen.check.inputs import plan_trial
    from reducegen.cli.data import read_arguments, refuse_unknown

    pairs, unit = assignments(arguments), shared.unit(file)
    kernels = selected_kernels(unit, names)
    refuse_unknown((unit.signatures[compiled.written.name] for compiled in kernels), pairs)
    print(f"checking for {unit.options.target.name} on {unit.device.description}", flush=True)
    for compiled in kernels:
        written = compiled.written
        given = read_arguments(unit.signatures[written.name], pairs, unit.params)
        launch = plan_trial(compiled.lowered, given.arrays, given.numbers, _ELEMENTS)
        named = [*written.dimensions, *(p for p in written.parameters if isinstance(p, Argument))]
        outcomes = chain(
            check_kernel(compiled, unit.device, launch, given.arrays),
            check_other_sizes(compiled, unit.device, launch, given.arrays, given.numbers),
        )
        doing = f"checking {written.name}"
        for outcome in with_progress(doing, outcomes):
            sizes = "".join(f" {each.name}={outcome.launch.arguments[each.name].number}" for each in named)
            verdict = (
                f"skipped, since {outcome.skipped}" if outcome.skipped else f"ok, {outcome.elements} elements match"
            )
            print(f"{written.name}{sizes}, {outcome.case} inputs: {verdict}", flush=True)
        for call, count in with_progress(doing, check_combiners(compiled, launch, given.arrays)):
            verdict = f"ok, associative and has its identity on {count} values" if count else "skipped, never reached"
            print(f"{written.name}, line {call.span.line}, combiner {call.monoid.name}: {verdict}", flush=True)
