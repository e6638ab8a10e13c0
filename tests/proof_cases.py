"""Every built-in subgroup and block collective, under every recipe that serves it, as small kernels to prove."""

import itertools
from dataclasses import dataclass, replace
from functools import cached_property

from oracle import DTYPES, FLOATS, operators
from reducegen.errors import Source
from reducegen.module import Unit
from reducegen.passes import Options
from reducegen.passes.catalogue import recipes
from reducegen.pipeline import emit
from reducegen.runtime.devices import DeviceName
from reducegen.targets import find_target
from support import per_thread

FLOORS = ("sm_75", "sm_80", "sm_90", "sm_100a")
KINDS = ("reduce", "reduce_all", "inclusive", "exclusive", "segmented")
BLOCKS = (33, 64, 96, 128, 180, 192, 256, 384, 1024)
COMBINERS = """
fn compose(f: (u32, u32), g: (u32, u32)) -> (u32, u32) { return (g.0 * f.0, g.0 * f.1 + g.1); }
"""


@dataclass(frozen=True)
class Case:
    """One call. The operator `count` is a sum of flags, and `compose` a combiner that does not commute."""

    scope: str
    kind: str
    operator: str
    type: str
    log2_size: int = 5
    threads: int = 64
    arch: str = "sm_80"
    recipe: str | None = None
    index_type: str = "i32"
    fused: int = 1

    def __str__(self):
        call = f"{self.scope}.{self.kind}_{self.operator}({self.type}{f', {self.index_type}' * self.is_arg})"
        width = f" of {1 << self.log2_size}" * (self.scope == "subgroup")
        return f"{f'{self.fused} x ' * (self.fused > 1)}{call}{width} in {self.threads}, {self.recipe} on {self.arch}"

    @property
    def is_arg(self):
        return self.operator.startswith("arg")

    @property
    def inputs(self):
        inputs = {f"x{at}": "bool" if self.operator == "count" else self.type for at in range(self.fused)}
        second = {"second": self.index_type if self.is_arg else "u32"} if len(self.outputs) > self.fused else {}
        return inputs | second | ({"head": "bool"} if self.kind == "segmented" else {})

    @property
    def outputs(self):
        second = {"z": self.index_type} if self.is_arg else {"z": "u32"} if self.operator == "compose" else {}
        return {f"y{at}": self.type for at in range(self.fused)} | second

    @property
    def source(self):
        rest = ", head" * (self.kind == "segmented")
        size = f", {self.log2_size}" * (self.scope == "subgroup")
        if self.operator == "compose":
            name = self.kind + "_scan" * (not self.kind.startswith("reduce"))
            body = f"let (y0, z) = {self.scope}.{name}((x0, second){rest}, compose, (1, 0){size});"
        elif self.is_arg:
            body = f"let (y0, z) = {self.scope}.{self.kind}_{self.operator}(x0, second{size});"
        else:
            call = f"{self.scope}.{self.kind}_{self.operator.replace('count', 'add')}"
            body = "".join(f"let y{at} = {call}({self.type}(x{at}){rest}{size});" for at in range(self.fused))
        return per_thread(body, self.inputs, self.outputs, self.threads, COMBINERS * (self.operator == "compose"))

    @cached_property
    def unit(self):
        needs_fast_math = any(recipe.fast_math for recipe in recipes() if recipe.name == self.recipe)
        options = Options(find_target(self.arch), prefer=self.recipe, fast_math=needs_fast_math)
        return Unit(Source("<case>", self.source), options, {}, DeviceName.CPU)

    @cached_property
    def ptx(self):
        return str(emit("ptx", self.unit.kernels()))

    def prove(self, ptx=None):
        return self.unit.prove(ptx=Source("<ptx>", ptx or self.ptx))

    def under_each_recipe(self):
        """A block recipe, or the recipe of a block's first step, is forced in turn; the other is the default."""
        (site, *_) = self.unit.kernels()[0].sites
        names = dict.fromkeys(each.recipe for choice in (site.choice, *site.steps[:1]) for each in _candidates(choice))
        for case in (replace(self, recipe=name) for name in (["transpose"] if self.fused > 1 else names)):
            (site, *_) = case.unit.kernels()[0].sites
            if case.recipe in {choice.winner.recipe for choice in (site.choice, *site.steps)}:
                yield case


def _candidates(choice):
    return choice.winner, *choice.losers


def calls():
    """(kind, operator, type, index type, how many at once), for all that the language has."""
    for type in DTYPES:
        for kind, operator in itertools.product(KINDS, (*operators(type), *["count"] * (type != "bool"))):
            if (kind, operator) != ("segmented", "count"):
                yield kind, operator, type, "i32", 1
        index_types = ("i32", "i64") if type in FLOATS else ("i32", "u64")
        for kind, operator, index_type in itertools.product(KINDS[:2], ("argmin", "argmax"), index_types):
            yield kind, operator, type, index_type, 1
        if DTYPES[type].itemsize >= 4:
            for operator, fused in itertools.product(operators(type), (2, 4, 8)):
                yield "reduce_all", operator, type, "i32", fused


def every_call():
    """Each call at each group width, with and without a tail in turn; and over a block, its sizes in turn."""
    for number, (kind, operator, type, index_type, fused) in enumerate(calls()):
        case = Case("subgroup", kind, operator, type, index_type=index_type, fused=fused)
        for log2_size in range(6):
            has_tail = fused == 1 and (number + log2_size) % 3 == 0
            yield replace(case, log2_size=log2_size, threads=(45, 50, 23)[number // 3 % 3] if has_tail else 32)
        if kind != "segmented":
            yield replace(case, scope="block", threads=BLOCKS[number * 7 // 3 % len(BLOCKS)])
