"""A whole random kernel, with the options to compile it under."""

from __future__ import annotations

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass
from random import Random

from fuzz.statements import ATOMIC_OPERATORS, Statements
from fuzz.syntax import Code, Lines, code, indented, with_helpers
from fuzz.trials import Settings, Trial
from reducegen.passes.catalogue import recipes
from reducegen.targets import Target

Sizes = tuple[int, int, int]

_BLOCKS: list[Sizes] = [(x, 1, 1) for x in (1, 2, 7, 17, 31, 33, 45, 48, 100, 129, 180, 1000, 1024)]
_BLOCKS += [(x, 1, 1) for x in (32, 64, 64, 96, 128, 128, 160, 256, 256, 512)] * 2
_BLOCKS += [(8, 4, 1), (5, 7, 1), (32, 3, 1), (16, 4, 2), (3, 5, 7), (1, 64, 1), (2, 1, 33)]
_GRIDS: list[Sizes] = [(1, 1, 1), (2, 1, 1), (3, 1, 1), (5, 1, 1), (2, 2, 1), (1, 2, 2)]
_WIDTHS = (1, 3, 4, 6, 8, 9, 10, 12, 16, 17, 18, 20, 24, 48)
_KERNEL = """\
const THREADS = {threads};
const CLUSTER = {cluster};
{width}{functions}kernel k({parameters}) grid{grid} block{block}{clause} {{
let at = i64(block_id.x + grid_dim.x * (block_id.y + grid_dim.y * block_id.z)) * THREADS + rank();
{body}}}
"""


@dataclass(frozen=True, slots=True)
class Program:
    tree: Code  # two parts: the functions, and the kernel's body
    settings: Settings
    block: Sizes
    grid: Sizes  # of clusters
    cluster: int
    rows: int
    width: int = 1  # `m`, the last axis of the arrays that hold vectors
    is_width_constant: bool = True
    spare: int = 0  # by which `n` exceeds the number of threads

    def trial(self) -> Trial:
        functions, body = map(str, self.tree.parts)
        grid = (self.grid[0] * self.cluster, *self.grid[1:])
        size = math.prod(self.block) * math.prod(grid)
        kinds = {"s": "{}", "x": "{}[n]", "y": f"inout {{}}[{self.rows}, n]", "z": "inout {}[n, m]"}
        kinds |= {"u": "{}[n, m]", "w": kinds["y"], "a": f"inout {{}}[{len(ATOMIC_OPERATORS)}, 3]"}
        needed = [("x", "u8"), *[("u", "u8")] * (not self.is_width_constant)]  # they name the dimensions
        used = sorted({*needed, *re.findall(r"\b([sxyzuwa])_([iuf]\d\w*|bf16|bool)\b", body)})
        source = _KERNEL.format(
            threads=math.prod(self.block),
            cluster=self.cluster,
            width=f"const m: i64 = {self.width};\n" * self.is_width_constant,
            functions=functions,
            parameters=", ".join(f"{kind}_{type}: {kinds[kind].format(type)}" for kind, type in used),
            grid=grid,
            block=self.block,
            clause=" cluster(CLUSTER)" * (self.cluster > 1),
            body=body,
        )
        return Trial(with_helpers(indented(source)), self.settings, {"n": size + self.spare, "m": self.width})


def generate(seed: int, device: str, targets: Sequence[Target]) -> Program:
    """The same seed, device and targets always give the same program. Each back end gets an equal share."""
    random = Random(f"{seed} {device}")
    backend = random.choice(sorted({target.backend for target in targets}))
    # Most targets differ only in name, so the draw is among those that can do different things.
    abilities = {(t.subgroup_size, *sorted(t.features)): None for t in targets if t.backend == backend}
    ability = random.choice(list(abilities))
    target = random.choice(
        [t for t in targets if t.backend == backend and (t.subgroup_size, *sorted(t.features)) == ability]
    )
    approximate = random.random() < 0.04
    writer = Statements(random, target, approximate)
    body = writer.kernel_body()
    settings = Settings(
        seed=seed,
        device=device,
        arch=target.name,
        strategy="shuffle" if random.random() < 0.1 else "auto",
        tune=random.choice(["throughput", "latency"]),
        prefer=random.choice(recipes()).name if random.random() < 0.5 else None,
        fast_math=approximate and random.random() < 0.5,
        hide_constants=random.random() < 0.25,
        vary_layouts=random.random() < 0.7,
        vary_order=random.random() < 0.5,
    )
    tree, rows = code("$$", Lines(tuple(writer.functions)), body), max(writer.rows.values(), default=1)
    block, grid, width = random.choice(_BLOCKS), random.choice(_GRIDS), random.choice(_WIDTHS)
    spare = random.choice([0, 0, 0, 1, 2, 4, 8, 16])
    return Program(tree, settings, block, grid, writer.cluster, rows, width, random.random() < 0.25, spare)
