"""python -m fuzz kernels | conditions | literals | text | replay"""

from __future__ import annotations

import math
import os
import time
from collections import Counter
from collections.abc import Iterable
from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from fuzz.campaign import Campaign, Job
from fuzz.chains import generate_chains
from fuzz.conditions import generate_condition
from fuzz.literals import failures
from fuzz.programs import generate
from fuzz.trials import Trial, attempt
from reducegen.cli.output import print_table
from reducegen.errors import Error
from reducegen.runtime.cuda import driver
from reducegen.runtime.devices import DeviceName, choose_target, open_device
from reducegen.targets import TARGETS, Target, find_target
from reducegen.targets.nvidia import runs_on

app = typer.Typer(add_completion=False, pretty_exceptions_enable=False, no_args_is_help=True, rich_markup_mode=None)

Seed = Annotated[int, typer.Option(min=0, help="The first seed.")]
Workers = Annotated[int, typer.Option(min=1, help="Worker processes.")]
Seconds = Annotated[float, typer.Option(help="Start nothing new after this long.")]
ShrinkSeconds = Annotated[float, typer.Option(help="For each finding.")]
Folder = Annotated[Path, typer.Option("--out", help="Where findings are written.")]

_CORES = os.cpu_count() or 1
_FOLDER = Path("build/findings")


@app.command()
def kernels(
    count: Annotated[int, typer.Option(help="Kernels for each device.")] = 200,
    seed: Seed = 0,
    devices: Annotated[str, typer.Option(help="Of cpu, cuda and vulkan, with commas.")] = "cpu",
    arch: Annotated[list[str] | None, typer.Option(help="Else every target that the device runs.")] = None,
    assemble: Annotated[bool, typer.Option(help="Give the code to ptxas or spirv-val too.")] = False,
    chains: Annotated[bool, typer.Option(help="Only chains of scalar operations.")] = False,
    workers: Workers = _CORES,
    seconds: Seconds = math.inf,
    shrink_seconds: ShrinkSeconds = 20,
    folder: Folder = _FOLDER,
) -> None:
    """Compare random kernels between the reference executor, the lowered program and a device."""
    campaign = Campaign(folder, shrink_seconds, assemble, generate_chains if chains else generate)
    pools = {name: [find_target(a) for a in arch or ()] or _targets(DeviceName(name)) for name in devices.split(",")}
    seeds = range(seed, seed + count)
    _run(campaign, (partial(campaign.kernel, s, *pool) for s in seeds for pool in pools.items()), workers, seconds)


@app.command()
def text(
    count: Annotated[int, typer.Option(help="Mutants for each parser.")] = 1000,
    seed: Seed = 0,
    workers: Workers = _CORES,
    seconds: Seconds = math.inf,
    shrink_seconds: ShrinkSeconds = 20,
    folder: Folder = _FOLDER,
) -> None:
    """Give mutated .rk and PTX text to the compiler and the prover."""
    campaign, seeds = Campaign(folder, shrink_seconds), range(seed, seed + count)
    _run(campaign, (partial(campaign.text, s, language) for s in seeds for language in ("rk", "ptx")), workers, seconds)


@app.command()
def conditions(count: Annotated[int, typer.Option(help="Kernels.")] = 1000, seed: Seed = 0) -> None:
    """Compare the uniformity analysis with every thread's own way through random conditions and loops."""
    tried, accepted = Counter[str](), Counter[str]()
    for case in map(generate_condition, range(seed, seed + count)):
        kind = "divergent" if not case.is_uniform else "uniform" if case.is_exhaustive else "uniform on every sample"
        tried[kind] += 1
        if case.is_accepted():
            accepted[kind] += 1
            if not case.is_uniform:
                print(f"// divergent on {case.arch}, but accepted\n{case.source}")
    rows = ([kind, n, accepted[kind], f"{accepted[kind] / n:.1%}"] for kind, n in sorted(tried.items()))
    print_table([["", "tried", "accepted", ""], *rows])
    raise typer.Exit(bool(accepted["divergent"]))


@app.command()
def literals(
    count: Annotated[int, typer.Option(help="Expressions.")] = 2000,
    seed: Seed = 0,
    device: Annotated[str, typer.Option(help="One of cpu, cuda and vulkan.")] = "cpu",
) -> None:
    """Compare expressions of literals, in each place where one can stand, with the values that the manual gives."""
    found = list(failures(range(seed, seed + count), device))
    print(*found, f"{len(found)} of {count} expressions were refused or wrong", sep="\n")
    raise typer.Exit(bool(found))


@app.command()
def replay(files: list[Path], device: Annotated[str | None, typer.Option(help="Else its own.")] = None) -> None:
    """Run kernels that `kernels` wrote, in this process."""
    failed = False
    for file in files:
        trial = Trial.parse(file.read_text(encoding="utf-8"))
        outcome = attempt(trial.on(device=device) if device else trial)
        print(f"{file}: {outcome.verdict}\n{outcome.detail}".rstrip())
        failed |= outcome.is_finding
    raise typer.Exit(failed)


def _targets(device: DeviceName) -> list[Target]:
    if device is DeviceName.CPU:
        return list(TARGETS.values())
    own = choose_target(None, device)
    print(f"on {open_device(device, own).description}", flush=True)
    if device is DeviceName.CUDA:
        return [t for t in TARGETS.values() if t.backend == own.backend and runs_on(t, driver.capability(0))]
    return [own]


def _run(campaign: Campaign, jobs: Iterable[Job], workers: int, seconds: float) -> None:
    start = time.monotonic()
    campaign.run(jobs, workers, seconds)
    total = sum(campaign.counts.values(), Counter[str]())
    columns = [*sorted(total.keys() - {"findings"}), "findings"]
    groups = [*sorted(campaign.counts.items()), ("all", total)]
    print_table([["", "tried", *columns], *([name, c.total(), *(c[k] for k in columns)] for name, c in groups)])
    for verdict, count in campaign.findings.most_common():
        print(f"{count} x {verdict}")
    print(f"{time.monotonic() - start:.0f} s with {workers} worker(s)")
    raise typer.Exit(bool(campaign.findings))


if __name__ == "__main__":
    try:
        app(prog_name="python -m fuzz")
    except Error as error:
        raise SystemExit(f"fuzz: error: {error}") from None
