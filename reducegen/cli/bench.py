from __future__ import annotations

from pathlib import Path
from typing import Annotated, Any

import typer

from reducegen.cli.check import Sizes
from reducegen.cli.options import AsJson, KernelName, Shared, assignments, note, selected_kernels, with_shared_options
from reducegen.cli.output import print_json, print_table

_UNTIMED = "nothing was timed: that needs the device `cuda`"


@with_shared_options
def command(
    shared: Shared,
    file: Annotated[Path | None, typer.Argument(help="Else the paired warp benchmark.", readable=False)] = None,
    arguments: Sizes = None,
    kernel: KernelName = None,
    iterations: Annotated[int, typer.Option(min=1, max=2**31 - 1, help="Of the paired benchmark.")] = 40_000,
    blocks: Annotated[int, typer.Option(min=1, max=65536, help="Of the paired benchmark.")] = 1,
    warps: Annotated[int, typer.Option(min=1, max=32, help="In each block of the paired benchmark.")] = 4,
    samples: Annotated[int, typer.Option(min=1, help="Timed launches of each kernel.")] = 21,
    as_json: AsJson = False,
) -> None:
    """Time a file's kernels under each strategy; with no file, the paired warp benchmark."""
    from reducegen.bench.paired import PairedBenchmark

    if file:
        report, show = _bench_file(shared, file, assignments(arguments), kernel, samples), _print_strategies
    else:
        report = PairedBenchmark(shared.options(), shared.device, blocks, warps).run(iterations, samples)
        show = _print_paired
    (print_json if as_json else show)(report)
    for warning in report.get("warnings", ()):
        note(f"warning: {warning}")


def _bench_file(shared: Shared, file: Path, pairs: dict[str, str], only: str | None, samples: int) -> dict[str, Any]:
    from reducegen.bench.strategies import compare_strategies
    from reducegen.cli.data import read_arguments, refuse_unknown

    unit, rows = shared.unit(file), []
    signatures = [unit.signatures[compiled.written.name] for compiled in selected_kernels(unit, only)]
    refuse_unknown(signatures, pairs)
    for signature in signatures:
        given = read_arguments(signature, pairs)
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
