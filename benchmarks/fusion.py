"""Times `ops` and fused functions beside a copy of the same bytes, eager torch and torch.compile.

    python benchmarks/fusion.py [FIRST_SEED [FOLDER]]

It checks each result against torch's in f64, and writes fusion.md and fusion.svg into the folder (docs/figures).
"""

import multiprocessing
import os
import sys
from pathlib import Path
from statistics import geometric_mean, median
from typing import NamedTuple

import torch

from figures import FIGURES, markdown_table, spread_charts
from fused_functions import FUNCTIONS
from problems import MODELS, drawn
from timing import microseconds

DRAWN, DRAWN_FOR_COMPILE = 150, 20
TOLERANCES = {torch.bfloat16: 1e-2, torch.int8: 1e-2, torch.float32: 1e-4, torch.float64: 1e-10}


class Measured(NamedTuple):
    name: str
    us: float
    share: float  # of a copy's bandwidth
    over_eager: float
    over_compile: float | None
    launches: int
    extra_memory: float  # beyond the results, as a share of the inputs


def problem_at(first_seed, at):
    return drawn(first_seed + at) if at < DRAWN else (MODELS + FUNCTIONS)[at - DRAWN]


def arms_of(problem, at):
    arms = {"ours": problem.ours, "eager": problem.theirs}
    if at < DRAWN_FOR_COMPILE or problem in FUNCTIONS:
        torch._dynamo.reset()
        arms["compile"] = torch.compile(problem.theirs, dynamic=False)
    return {name: lambda arrays, arm=arm: arm(*arrays) for name, arm in arms.items()}


def compile_ahead(first_seed, at):
    """Fills the compilers' caches on disk, many at a time."""
    problem = problem_at(first_seed, at)
    arrays = [array.made() for array in problem.arrays]
    for name, arm in arms_of(problem, at).items():
        if name != "eager":
            arm(arrays)
    del arrays
    torch.cuda.empty_cache()


def as_tuple(results):
    return results if isinstance(results, tuple) else (results,)


def check(problem, arrays, results):
    expected = problem.theirs(*(array.double() if array.is_floating_point() else array for array in arrays))
    for ours, theirs in zip(results, as_tuple(expected), strict=True):
        error, size = ((part.double()).norm().item() for part in (ours.double() - theirs, theirs))
        assert ours.shape == theirs.shape, problem.name
        assert error <= TOLERANCES.get(ours.dtype, 0) * size, f"{problem.name} is off by {error / size:.2g}"


def measure(first_seed, at):
    problem = problem_at(first_seed, at)
    inputs, arms = problem.inputs(), arms_of(problem, at)
    torch.cuda.reset_peak_memory_stats()
    results = as_tuple(arms["ours"](inputs[0]))
    extra = torch.cuda.max_memory_allocated() - torch.cuda.memory_allocated()
    check(problem, inputs[0], results)
    read = sum(array.bytes for array in problem.arrays)
    moved = read + sum(result.nbytes for result in results)
    rooms = {id(arrays): torch.empty((2, moved // 32 * 16), dtype=torch.uint8, device="cuda") for arrays in inputs}
    arms["copy"] = lambda arrays: torch.Tensor.copy_(*rooms[id(arrays)])
    is_slow = (times := microseconds(arms, inputs, samples=1))["eager"] > 20 * times["ours"]
    times |= microseconds({name: arm for name, arm in arms.items() if name != "eager" or not is_slow}, inputs, 5)
    function, options = getattr(problem.ours, "func", problem.ours), getattr(problem.ours, "keywords", {})
    ratios = (times[name] / times["ours"] if name in times else None for name in ("copy", "eager", "compile"))
    return Measured(problem.name, times["ours"], *ratios, len(function.explain(*inputs[0], **options)), extra / read)


def summary(title, rows):
    shares, eager = [row.share for row in rows], [row.over_eager for row in rows]
    compiled = [row.over_compile for row in rows if row.over_compile]
    return [
        title,
        len(rows),
        f"{median(shares):.0%}",
        f"{min(shares):.0%}",
        sum(share < 0.7 for share in shares),
        f"{geometric_mean(eager):.2f}x",
        f"{min(eager):.2f}x",
        sum(ratio < 0.97 for ratio in eager),
        f"{geometric_mean(compiled):.2f}x on {len(compiled)}" if compiled else "",
    ]


def line(row):
    ratios = (f"{ratio:.2f}x" if ratio else "" for ratio in (row.over_eager, row.over_compile))
    return [row.name, f"{row.us:.0f}", f"{row.share:.0%}", *ratios, row.launches, f"{row.extra_memory:.1%}"]


def main(first_seed="1000", folder=FIGURES):
    cases = [(int(first_seed), at) for at in range(DRAWN + len(MODELS + FUNCTIONS))]
    # Inductor tunes on its first run. That must happen again below, on an idle GPU.
    os.environ.update(TORCHINDUCTOR_AUTOTUNE_LOCAL_CACHE="0", TORCHINDUCTOR_COMPILE_THREADS="1")
    with multiprocessing.get_context("spawn").Pool(min(15, os.cpu_count())) as pool:
        pool.starmap(compile_ahead, [*cases[-len(FUNCTIONS) :], *cases[: -len(FUNCTIONS)]], chunksize=1)
    rows = []
    for case in cases:
        rows.append(measure(*case))
        print(*line(rows[-1]), sep=" | ", flush=True)
    parts = {
        "drawn problems": sorted(rows[:DRAWN], key=lambda row: row.share),
        "models' shapes": rows[DRAWN : -len(FUNCTIONS)],
        "fused functions": rows[-len(FUNCTIONS) :],
    }
    card = torch.cuda.get_device_name()
    heads = [
        "",
        "count",
        "median share",
        "worst share",
        "below 70%",
        "over eager",
        "worst",
        "3% behind",
        "over compile",
    ]
    sections = [
        "# Fused kernels beside a copy and torch",
        f"{card}; torch {torch.__version__}; seeds from {first_seed}. Means of ratios are geometric.",
        markdown_table(heads, [summary(*part) for part in (parts | {"all": rows}).items()]),
    ]
    print(sections[-1])
    heads = ["problem", "us", "share of a copy", "over eager", "over compile", "launches", "extra memory"]
    for title, part in reversed(parts.items()):
        sections += [f"## {title.capitalize()}", markdown_table(heads, map(line, part))]
    Path(folder, "fusion.md").write_text("\n\n".join(sections) + "\n", encoding="utf-8")
    spread_charts(
        Path(folder, "fusion.svg"),
        f"{len(rows)} problems of 64 MB or more, each chart sorted ({card})",
        {
            "speed over a copy of the same bytes": [row.share for row in rows],
            "over eager torch": [row.over_eager for row in rows],
            "over torch.compile": [row.over_compile for row in rows if row.over_compile],
        },
    )


if __name__ == "__main__":
    main(*sys.argv[1:])
