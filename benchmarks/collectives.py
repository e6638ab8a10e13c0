"""Times the compiler's collectives beside the plain tree, CUB, cooperative groups and hand-written recipes.

    python benchmarks/collectives.py [FOLDER]

It checks every arm's result first, and writes collectives.md and collectives.svg into the folder (docs/figures).
"""

import sys
from dataclasses import dataclass, field
from pathlib import Path
from statistics import geometric_mean

import numpy as np

import nvcc
from chains import Arena, Chain
from figures import FIGURES, bar_chart, markdown_table
from reducegen.passes import Options, Tune
from reducegen.runtime.cuda import open_gpu
from reducegen.targets.nvidia import floor_for

PEERS = ("tree", "CUB", "groups")
# For a block, CUB's time is that of its best algorithm.
CUB_REDUCTIONS = ("BLOCK_REDUCE_WARP_REDUCTIONS", "BLOCK_REDUCE_RAKING", "BLOCK_REDUCE_RAKING_COMMUTATIVE_ONLY")
CUB_SCANS = ("BLOCK_SCAN_WARP_SCANS", "BLOCK_SCAN_RAKING", "BLOCK_SCAN_RAKING_MEMOIZE")


@dataclass
class Row:
    name: str
    chain: Chain
    arms: dict[str, str] = field(repr=False)  # C++ types from collectives.cu
    is_headline: bool = False  # counts towards the geometric mean
    fast_math: bool = False


def warp(name, operator, types, cpp, sketch=None, *, log2=5, headline=True, **options):
    """`cpp` has the value's type and the operator."""
    width = 1 << log2
    arms = {"tree": f"Tree<{cpp}, {width}>", "CUB": f"Cub<{cpp.replace('FMax', 'Max')}, {width}>"}
    arms["groups"] = f"Groups<{cpp}, {width}>"
    arms |= {"sketch": sketch} if sketch else {}
    return Row(name, Chain(f"subgroup.reduce_all_{operator}", types, log2), arms, headline, **options)


def several(count):
    chain = Chain("subgroup.reduce_all_add", ("f32",) * count, 5)
    arms = {"tree": f"Trees<{count}>", "CUB": f"CubBatched<{count}>", "sketch": f"Transposed<{count}>"}
    return Row(f"{count} f32 adds", chain, arms)


def block(name, operator, types, cpp, sketch):
    chain = Chain(f"block.reduce_all_{operator}", types, threads=256)
    arms = {algorithm: f"CubBlock<{cpp}, cub::{algorithm}>" for algorithm in CUB_REDUCTIONS}
    return Row(f"block {name}", chain, arms | {"sketch": f"Block<{sketch}>"}, is_headline=True)


def scan(type, cpp, kind="inclusive"):
    flag = str(kind == "inclusive").lower()
    arms = {"CUB": f"CubScan<{cpp}, {flag}>", "groups": f"GroupsScan<{cpp}, {flag}>"}
    arms |= {"tree": f"TreeScan<{cpp}>"} if kind == "inclusive" else {}
    return Row(f"{type} {kind} scan", Chain(f"subgroup.{kind}_add", (type,), 5), arms)


def block_scan(type, cpp):
    arms = {algorithm: f"CubBlockScan<{cpp}, cub::{algorithm}>" for algorithm in CUB_SCANS}
    return Row(f"block {type} scan", Chain("block.inclusive_add", (type,), threads=256), arms)


ROWS = [
    warp("u32 add", "add", ("u32",), "u32, Sum", "Redux"),
    warp("u32 add, 16 lanes", "add", ("u32",), "u32, Sum", "PerGroup<16>", log2=4),
    warp("u32 add, 8 lanes", "add", ("u32",), "u32, Sum", "PerGroup<8>", log2=3, headline=False),
    warp("u64 add", "add", ("u64",), "u64, Sum", "Add64"),
    warp("u64 max", "max", ("u64",), "u64, Max", "Max64"),
    warp("u64 xor", "xor", ("u64",), "u64, Xor", "Xor64"),
    warp("f32 max", "max", ("f32",), "float, FMax", "MaxKey"),
    warp("f64 max", "max", ("f64",), "double, FMax", "MaxKey64"),
    warp("f32 argmax", "argmax", ("f32", "u32"), "Arg, ArgMax", "ArgKey"),
    warp("f32 add", "add", ("f32",), "float, Sum", "Radix4"),
    warp("f64 add", "add", ("f64",), "double, Sum", headline=False),
    warp("f64 add, fast math", "add", ("f64",), "double, Sum", "Mma", headline=False, fast_math=True),
    several(4),
    several(8),
    block("u32 add", "add", ("u32",), "u32, Sum", "Redux, Sum"),
    block("f32 add", "add", ("f32",), "float, Sum", "Tree<float, Sum>, Sum"),
    block("f32 max", "max", ("f32",), "float, Max", "MaxKey, FMax"),
    block("f32 argmax", "argmax", ("f32", "u32"), "Arg, ArgMax", "ArgKey, ArgMax, true"),
    scan("u32", "u32"),
    scan("u32", "u32", "exclusive"),
    scan("u64", "u64"),
    scan("f32", "float"),
    scan("f32", "float", "exclusive"),
    block_scan("u32", "u32"),
    block_scan("f32", "float"),
]


def peer_source():
    kernels = []
    for number, row in enumerate(ROWS):
        parts = range(len(row.chain.types))
        parameters = ", ".join(f"const void* x{at}, void* y{at}" for at in parts)
        arrays = f"Arrays<{len(parts)}>{{{{{', '.join(f'{{x{at}, y{at}}}' for at in parts)}}}}}"
        kernels += [
            f'extern "C" __global__ void __launch_bounds__({row.chain.threads}) {arm}{number}(int rounds, {parameters})'
            f" {{ chain<{cpp}>(rounds, {arrays}); }}"
            for arm, cpp in row.arms.items()
        ]
    return "\n".join([(nvcc.HERE / "collectives.cu").read_text(encoding="utf-8"), *kernels, ""])


def expected(chain, seeds):
    """By NumPy, as (groups, members) for each part."""
    groups = [seed[: chain.threads].reshape(-1, 1 << (chain.log2_size or 8)) for seed in seeds]
    if chain.call.endswith("argmax"):
        best = groups[0].argmax(axis=1, keepdims=True)
        return [np.broadcast_to(np.take_along_axis(part, best, 1), part.shape) for part in groups]
    ufunc = {"add": np.add, "max": np.maximum, "xor": np.bitwise_xor}[chain.call.rpartition("_")[2]]
    running = [ufunc.accumulate(part, axis=1, dtype=part.dtype) for part in groups]
    if "reduce" in chain.call:
        return [np.broadcast_to(part[:, -1:], part.shape) for part in running]
    return [total - part for total, part in zip(running, groups, strict=True)] if "exclusive" in chain.call else running


def check(arena, row, arm, function):
    is_for_one_lane = arm == "CUB" and row.chain.call.startswith("subgroup.reduce")
    parts = zip(arena.results(function), expected(row.chain, arena.seeds), strict=True)
    for part, (actual, wanted) in enumerate(parts):
        owed = slice(None) if not is_for_one_lane else part if row.arms[arm].startswith("CubBatched") else 0
        actual, wanted, label = actual.reshape(wanted.shape)[:, owed], wanted[:, owed], f"{row.name}, {arm}"
        if wanted.dtype.kind == "f":
            np.testing.assert_allclose(actual, wanted, rtol=0, atol=400 * np.finfo(wanted.dtype).eps, err_msg=label)
        else:
            np.testing.assert_array_equal(actual, wanted, err_msg=label)


def measure(gpu, target, cubin, number, row):
    """For each tuning: the recipe chosen, and each arm's time in that measure."""
    results = {}
    with Arena(gpu, row.chain) as arena:
        functions = {arm: arena.load(cubin, f"{arm}{number}") for arm in row.arms}
        for tune, time, steps in ((Tune.LATENCY, arena.latency, 40_000), (Tune.THROUGHPUT, arena.throughput, 4_000)):
            options = Options(target, tune=tune, fast_math=row.fast_math)
            compiled, functions["reducegen"] = row.chain.compile(options), arena.load(row.chain.ptx(options).encode())
            for arm, function in functions.items():
                check(arena, row, arm, function)
            times = time(functions, steps, 9)
            times["CUB"] = min(times[arm] for arm in ("CUB", *CUB_REDUCTIONS, *CUB_SCANS) if arm in times)
            results[tune] = compiled.sites[0].choice.winner.recipe, times
    return results


def report(gpu, measured, folder):
    versions = f"nvcc {nvcc.version()}, CUB {nvcc.cub_version()}"
    sections, speedups = [f"{gpu.card}, {versions}. Times are in ns; lower is better."], {}
    for tune in (Tune.LATENCY, Tune.THROUGHPUT):
        lines, speedups[tune], headline = [], [], []
        for row, results in zip(ROWS, measured, strict=True):
            recipe, times = results[tune]
            speedup = min(times[peer] for peer in PEERS if peer in times) / times["reducegen"]
            digits = 1 if tune is Tune.LATENCY else 2
            cells = [f"{times[arm]:.{digits}f}" if arm in times else "" for arm in (*PEERS, "sketch", "reducegen")]
            lines.append([row.name + " *" * row.is_headline, *cells, f"`{recipe}`", f"{speedup:.2f}x"])
            speedups[tune].append(speedup)
            headline += [speedup] * row.is_headline
        columns = [
            "collective",
            "plain tree",
            "CUB",
            "cooperative groups",
            "hand-written",
            "reducegen",
            "recipe",
            "over the best peer",
        ]
        mean = f"Geometric mean over the {len(headline)} rows marked *: **{geometric_mean(headline):.2f}x**."
        sections += [f"## `--tune {tune}`", markdown_table(columns, lines), mean]
    text = "\n\n".join(["# Collectives beside their peers", *sections]) + "\n"
    (folder / "collectives.md").write_text(text, encoding="utf-8")
    title = f"Speed over the best of CUB, cooperative groups and the plain tree ({gpu.card})"
    series = {f"--tune {tune}": values for tune, values in speedups.items()}
    bar_chart(folder / "collectives.svg", title, [row.name for row in ROWS], series)
    print(text)


def main():
    gpu = open_gpu(0)
    target = floor_for(gpu.capability)
    cubin = nvcc.build(peer_source(), target.name).read_bytes()
    measured = [measure(gpu, target, cubin, number, row) for number, row in enumerate(ROWS)]
    report(gpu, measured, Path(sys.argv[1]) if len(sys.argv) > 1 else FIGURES)


if __name__ == "__main__":
    main()
