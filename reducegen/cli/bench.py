from __future__ import annotations

from argparse import ArgumentParser, ArgumentTypeError
from pathlib import Path
from typing import Any

from reducegen.cli.options import (
    Shared,
    UsageError,
    assignments,
    declare_json,
    declare_pairs,
    declare_source,
    note,
    selected_kernels,
)
from reducegen.cli.output import print_json, print_table

_UNTIMED = "nothing was timed: that needs the device `cuda`"


def declare(parser: ArgumentParser) -> None:
    declare_source(parser, "A .rk file. Else the paired warp benchmark.", is_optional=True)
    declare_pairs(parser)
    parser.add_argument("--samples", **_count(21, 2**31 - 1, "Timed launches of each kernel"))
    declare_json(parser)
    paired = parser.add_argument_group("the paired benchmark")
    paired.add_argument("--iterations", **_count(40_000, 2**31 - 1, "Rounds in each kernel"))
    paired.add_argument("--blocks", **_count(1, 65536, "Blocks in the grid"))
    paired.add_argument("--warps", **_count(4, 32, "Warps in each block"))


def _count(default: int, most: int, meaning: str) -> dict[str, Any]:
    def count(text: str) -> int:
        if not 1 <= int(text) <= most:
            raise ArgumentTypeError(f"{text} is not from 1 to {most}")
        return int(text)

    return {"type": count, "default": default, "metavar": "N", "help": f"{meaning}. Else {default}."}


def command(
    shared: Shared,
    file: Path | None,
    names: list[str],
    arguments: list[str],
    samples: int,
    as_json: bool,
    iterations: int,
    blocks: int,
    warps: int,
) -> None:
    """Time a file's kernels under each strategy; with no file, the paired warp benchmark."""
    from reducegen.bench.paired import PairedBenchmark

    if not file and (names or shared.define):
        raise UsageError("--kernel and -D need a FILE")
    if file:
        report, show = _bench_file(shared, file, assignments(arguments), names, samples), _print_strategies
    else:
        report = PairedBenchmark(shared.options(), shared.device, blocks, warps).run(iterations, samples)
        show = _print_paired
    (print_json if as_json else show)(report)
    for warning in report.get("warnings", ()):
        note(f"warning: {warning}")


def _bench_file(shared: Shared, file: Path, pairs: dict[str, str], names: list[str], samples: int) -> dict[str, Any]:
    from reducegen.bench.strategies import compare_strategies
    from reducegen.cli.data import read_arguments, refuse_unknown

    unit, rows = shared.unit(file), []
    signatures = [unit.signatures[compiled.written.name] for compiled in selected_kernels(unit, names)]
    refuse_unknown(signatures, pairs)
    for signature in signatures:
        given = read_arguments(signature, pairs, unit.params)
        rows += compare_strategies(unit, signature.name, given.arrays, given.numbers, samples)
    return {"device": unit.device.description, "arch": unit.options.target.name, "results": rows}


def _print_strategies(report: dict[str, Any]) -> None:
    print("checked for {arch} on {device}".format(**report))
    table = [["kernel", "strategy", "path", ""]]
    for row in report["results"]:
        sizes = "".join(f", {name}={size}" for name, size in row.get("dimensions", {}).items())
        timing = f"median {row['median_ms']:.4f} ms by CUDA events{sizes}" if "median_ms" in row else ""
        table.append([row["kernel"], row["strategy"], row.get("path", "-"), row.get("refused", timing)])
    print_table(table)
    if not any("median_ms" in row for row in report["results"]):
        print(_UNTIMED)


def _print_paired(report: dict[str, Any]) -> None:
    arms = report["arms"]
    print("paired u32 add for {arch} on {device}; {blocks} block(s) of {warps} warp(s)".format(**report))
    print(f"every arm matches the host simulation at {', '.join(map(str, report['checked_iterations']))} iterations")
    if "ratios" not in report:
        print_table([["arm", "R", "proved path"], *([name, arm["R"], arm["path"]] for name, arm in arms.items())])
        print(_UNTIMED)
        return
    print("timer: {timer}; {iterations} iterations; median of {samples} round-robin samples".format(**report))
    counts = list(arms["api_chain"]["scaling_ms"])
    table = [["arm", "R", "proved path", "kernel ms", "ns/warp reduction", *(f"ms at {n // 1000}k" for n in counts)]]
    for name, arm in arms.items():
        times = [f"{time:.4f}" for time in (arm["median_ms"], arm["ns_per_reduction"], *arm["scaling_ms"].values())]
        table.append([name, arm["R"], arm["path"], *times])
    print_table(table)
    for kind, ratio in report["ratios"].items():
        print(f"shuffle_{kind} / api_{kind}: {ratio:.2f}x")
