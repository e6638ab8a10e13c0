"""Measures every recipe on the GPU present, and writes its architecture's cost table, which the compiler chooses by.

python benchmarks/calibrate.py
"""

import multiprocessing
from functools import partial
from itertools import product

from chains import Arena, Chain
from reducegen.passes import Options, Tune
from reducegen.passes.catalogue import cost_table, recipes
from reducegen.pipeline import emit
from reducegen.runtime.cuda import open_gpu
from reducegen.targets.nvidia import architecture, floor_for

CLASSES = {"bool": "bool", "u32": "int32", "u64": "int64", "f32": "f32", "f64": "f64"}
INTEGERS, FLOATS = ("u32", "u64"), ("f32", "f64")
# For each class of operators: the one that is timed, and the types that it takes.
OPERATORS = {
    "add": ("add", INTEGERS + FLOATS),
    "count": ("add", INTEGERS + FLOATS),
    "mul": ("mul", INTEGERS + FLOATS),
    "minmax": ("max", INTEGERS + FLOATS),
    "nanminmax": ("nanmax", FLOATS),
    "bitwise": ("xor", ("bool", *INTEGERS)),
    "arg": ("argmax", INTEGERS + FLOATS),
}
LOG2_SIZES = range(1, 6)


def cases(scope):
    """(the row of the table, the log2 size, the chain), for everything that a recipe might serve."""
    for recipe, (operator, (name, types)), log2 in product(recipes(), OPERATORS.items(), LOG2_SIZES):
        kinds = [kind for kind in recipe.kinds if kind == "reduce" or (kind == "scan" and operator != "arg")]
        if (
            recipe.scope != scope
            or (operator == "count" and scope == "block")
            or (operator == "arg" and recipe.fused[0] > 1)
        ):
            continue
        for kind, type, fused, index in product(kinds, types, recipe.fused, INTEGERS if operator == "arg" else [None]):
            parts = (type, index) if index else (type,)
            call = f"{scope}.{'reduce_all' if kind == 'reduce' else 'inclusive'}_{name}"
            shape = {"threads": 32 << log2} if scope == "block" else {"log2_size": log2}
            row = (recipe.name, kind, operator, "+".join(CLASSES[part] for part in parts), str(fused))
            yield row, log2, Chain(call, parts * fused, counts_flags=operator == "count", **shape)


def build(target, case):
    """A cubin for each tuning, which matters to a block's inner steps. None if the recipe is not legal here."""
    (recipe, *_), _, chain = case
    cubins = []
    for tune in (Tune.LATENCY, Tune.THROUGHPUT) if chain.is_block else (Tune.LATENCY,):
        compiled = chain.compile(Options(target, tune=tune, fast_math=recipe == "mma", prefer=recipe))
        if {site.choice.winner.recipe for site in compiled.sites} != {recipe}:
            return None
        cubins.append(emit("cubin", [compiled]))
    return cubins


def measure(gpu, target, scope, table):
    everything = list(cases(scope))
    # Fresh processes, which read the table as it is now.
    with multiprocessing.get_context("spawn").Pool() as pool:
        built = pool.map(partial(build, target), everything, chunksize=4)
    for (row, log2, chain), cubins in zip(everything, built, strict=True):
        if cubins:
            with Arena(gpu, chain) as arena:
                latency = arena.latency({"": arena.load(cubins[0])}, 16_000, 3)[""]
                throughput = arena.throughput({"": arena.load(cubins[-1])}, 2_000, 3)[""]
            table.setdefault(row, {})[log2] = f"{latency:.1f}/{throughput:.2f}"


def main():
    gpu, table = open_gpu(0), {}
    target = floor_for(gpu.capability)
    if not (name := architecture(gpu.capability)):
        raise SystemExit(f"add sm_{gpu.capability} and its architecture to reducegen/targets/nvidia.py first")
    path = cost_table(name)
    heading = [
        f"# Measured on an {gpu.card} by benchmarks/calibrate.py; benchmarks/chains.py has the method.",
        "# recipe, kind, operator, type, fused, then latency/throughput in ns for 2, 4, 8, 16, 32 lanes or subgroups",
    ]
    for scope in ("subgroup", "block"):
        measure(gpu, target, scope, table)
        rows = sorted(table, key=lambda row: (row[0].startswith("block"), row[1:], row[0]))
        lines = [",".join([*row, *(table[row].get(log2, "") for log2 in LOG2_SIZES)]) for row in rows]
        path.write_text("\n".join([*heading, *lines, ""]), encoding="utf-8")
    print(f"wrote {len(table)} rows to {path}")


if __name__ == "__main__":
    main()
