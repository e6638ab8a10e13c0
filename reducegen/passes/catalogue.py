"""Reads what is known about the recipes: when each is legal, and what it was measured to cost."""

from __future__ import annotations

import csv
import tomllib
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from reducegen.ir.monoids import is_order_free
from reducegen.ir.ops import Kind, Monoid, Scope, Strategy
from reducegen.ir.plan import Cost
from reducegen.ir.types import Scalar
from reducegen.passes.options import Options
from reducegen.passes.request import Request
from reducegen.targets import TARGETS, Feature

_HERE = Path(__file__).parent
_STAND_IN = "hopper"  # for an architecture whose costs have not been measured
_OPERATOR_CLASSES = {
    "min": "minmax",
    "max": "minmax",
    "nanmin": "nanminmax",
    "nanmax": "nanminmax",
    "and": "bitwise",
    "or": "bitwise",
    "xor": "bitwise",
    "argmin": "arg",
    "argmax": "arg",
}


@dataclass(frozen=True, slots=True, eq=False)
class Recipe:
    """An entry of recipes.toml, which explains the fields."""

    name: str
    family: str
    summary: str
    kinds: Sequence[str]
    scope: str = "subgroup"
    operators: Sequence[str] = ()
    types: Sequence[str] = ()
    sizes: Sequence[int] = (1, 6)
    needs: Sequence[str] = ()
    whole: bool = False
    whole_up_to: int = 6
    lane_each: bool = False
    rakes: bool = False
    order_free: bool = False
    fast_math: bool = False
    fused: Sequence[int] = (1,)
    costs_like: Sequence[str] = ()

    def computes(self, request: Request) -> bool:
        """Whether this is a way to get the request's result at all, on any target."""
        return (
            self.scope == request.scope
            and not (self.rakes and request.counts_flags)  # a ballot does more for less
            and kind_class(request.kind) in self.kinds
            and (request.scope is not Scope.SUBGROUP or len(request.monoids) in self.fused)
            and all(
                (not self.operators or operator_class(monoid, request) in self.operators)
                and (not self.types or type_class(monoid.types[0]) in self.types)
                and (not self.order_free or is_order_free(monoid))
                for monoid in request.monoids
            )
        )

    def is_foreign(self, request: Request, options: Options) -> bool:
        """Whether it is another vendor's, and so not worth a mention unless the strategy asks for it."""
        is_native = all(_first_with(Feature(name), options.target.backend) for name in self.needs)
        return not is_native and self.family != request.strategy

    def obstacle(self, request: Request, options: Options, threads: int) -> str | None:
        """Why it may not be used here, if it may not."""
        target = options.target
        for feature in map(Feature, self.needs):
            if feature not in target.features:
                first = _first_with(feature, target.backend)
                return f"{target.name} lacks {feature}" + (f", which starts at {first}" if first else "")
        if not self.sizes[0] <= request.log2_size <= self.sizes[1] or len(request.monoids) > self._room(request):
            return f"it does not serve groups of {1 << request.log2_size}"
        if self.lane_each and request.log2_size > target.log2_subgroup_size:
            return f"the block has more subgroups than {target.name} has lanes"
        if self.fast_math and not options.fast_math:
            return "it adds in another order, so it needs --fast-math"
        full = 1 << min(request.log2_size, self.whole_up_to) if self.scope == "subgroup" else target.subgroup_size
        if self.whole and threads % full:
            return f"a block of {threads} threads leaves a group partly empty"
        if self.rakes and threads.bit_count() > 1:
            return f"a block of {threads} threads is no power of two"
        if self.rakes and not options.may_rake:
            return "this kernel keeps to one barrier, and to little shared memory"
        if request.strategy is not Strategy.AUTO and self.family not in (request.strategy, "block"):
            return f"the strategy is `{request.strategy}`"
        return None

    def _room(self, request: Request) -> float:
        return 1 << request.log2_size if self.scope == "subgroup" else float("inf")

    def cost(self, request: Request, options: Options) -> Cost | None:
        if options.target.costs is None or (request.scope is Scope.SUBGROUP and not request.monoid.builtin):
            return None
        table = _costs(options.target.costs)
        fused = len(request.monoids) if request.scope is Scope.SUBGROUP else 1
        costs = []
        for monoid in request.monoids[::fused]:
            recipe, operator, type = self.costs_like or (self.name, *_cost_class(monoid, request))
            kind = "reduce" if request.kind.is_reduction else "scan"
            if (cost := table.get((recipe, kind, operator, type, fused, request.log2_size))) is None:
                return None
            costs.append(cost)
        return Cost(max(cost.latency for cost in costs), sum(cost.throughput for cost in costs))


@cache
def _first_with(feature: Feature, backend: str) -> str | None:
    return next(
        (name for name, other in TARGETS.items() if other.backend == backend and feature in other.features), None
    )


def kind_class(kind: Kind) -> str:
    return "reduce" if kind.is_reduction else "segmented" if kind is Kind.SEGMENTED else "scan"


def operator_class(monoid: Monoid, request: Request) -> str:
    if not monoid.builtin:
        return "user"
    return (
        "count"
        if request.counts_flags and request.scope is Scope.SUBGROUP
        else _OPERATOR_CLASSES.get(monoid.name, monoid.name)
    )


def type_class(type: Scalar) -> str:
    return f"int{max(32, type.bits)}" if type.is_integer else type.name


def _cost_class(monoid: Monoid, request: Request) -> tuple[str, str]:
    if not monoid.builtin:  # only the built-in monoids are measured: take a sum of about the same size
        return "add", "f32" if sum(type.bits for type in monoid.types) <= 32 else "f64"
    return operator_class(monoid, request), "+".join(map(type_class, monoid.types))


@cache
def recipes() -> tuple[Recipe, ...]:
    entries = tomllib.loads((_HERE / "recipes.toml").read_text(encoding="utf-8"))
    return tuple(Recipe(name, **fields) for name, fields in entries.items())


def cost_table(architecture: str) -> Path:
    return _HERE / "costs" / f"{architecture}.csv"


@cache
def _costs(architecture: str) -> dict[tuple[str, str, str, str, int, int], Cost]:
    """Each row ends with a `latency/throughput` cell for each log2 size from 1 up."""
    path = cost_table(architecture)
    lines = (path if path.exists() else cost_table(_STAND_IN)).read_text(encoding="utf-8").splitlines()
    return {
        (recipe, kind, operator, type, int(fused), log2_size): Cost(*map(float, cell.split("/")))
        for recipe, kind, operator, type, fused, *cells in csv.reader(
            line for line in lines if not line.startswith("#")
        )
        for log2_size, cell in enumerate(cells, 1)
        if cell
    }
