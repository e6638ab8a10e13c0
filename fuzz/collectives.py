"""Random collectives, and the user's combiners that some of them take."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from random import Random

from fuzz.expressions import Expressions, Level, Name, Place
from fuzz.syntax import Code, code, listed
from reducegen.ir.types import BOOL, Scalar
from reducegen.targets import Feature, Target

_NEEDED_REACH = {"subgroup": Level.SUBGROUP, "block": Level.BLOCK, "cluster": Level.GRID}
_KINDS = {
    "subgroup": ("reduce", "reduce_all", "reduce_all", "inclusive", "exclusive", "segmented"),
    "block": ("reduce", "reduce_all", "reduce_all", "inclusive", "exclusive", "segmented"),
    "cluster": ("reduce", "reduce_all", "inclusive", "exclusive"),
}


@dataclass(frozen=True, slots=True)
class Shape:
    """What a call does, apart from its operator."""

    scope: str
    kind: str
    log2_size: int | None = None

    @property
    def owed(self) -> str | None:
        """The test for the threads that receive a result, if not all do."""
        if self.kind != "reduce" or self.scope == "grid":
            return None
        if self.scope == "subgroup":
            return "subgroup.lane == 0" if self.log2_size is None else f"subgroup.lane % {1 << self.log2_size} == 0"
        return "rank() == 0" + " && block_id.x % CLUSTER == 0" * (self.scope == "cluster")

    def guarded(self, text: str) -> str:
        return f"only({self.owed}, {text})" if self.owed else text


class Collectives(Expressions):
    def __init__(self, random: Random, target: Target, approximate: bool) -> None:
        super().__init__(random, target, approximate)
        self.functions: list[Code] = []
        self.cluster = random.choice([1, 1, 2, 3, 4, 8]) if Feature.CLUSTERS in target.features else 1

    def collective(self, type: Scalar, level: Level, at: Place) -> Code | None:
        if at.reach is Level.THREAD or level > min(at.reach, Level.BLOCK):
            return None
        if at.reach >= Level.BLOCK and self.chance(0.06):
            value, rank = self.expression(type, Level.THREAD, at), self.expression(self.integer_type(), Level.BLOCK, at)
            return code("block.broadcast($, $)", value, rank, type=type)
        if level is not Level.BLOCK and self.chance(0.3):
            return self._raw(type, level, at)
        shape = self.shape(at) if level is Level.THREAD else Shape(level.name.lower(), "reduce_all")
        call = self._builtin(shape, type, self._operand(type, at), at)
        return code(shape.guarded("$"), call, type=type)

    def shape(self, at: Place) -> Shape:
        weights = {"subgroup": 5, "block": 4, "cluster": 3 if self.cluster > 1 else 0.2}
        scope = self.weighted({name: weight * (at.reach >= _NEEDED_REACH[name]) for name, weight in weights.items()})
        is_narrow = scope == "subgroup" and self.chance(0.45)
        log2_size = self.random.randint(0, self.target.log2_subgroup_size) if is_narrow else None
        return Shape(scope, self.random.choice(_KINDS[scope]), log2_size)

    def several(self, shape: Shape, at: Place) -> tuple[Code, list[Name]]:
        """A `let` of a collective that gives more than one scalar, and the names of its parts."""
        name, type, thread = self.fresh("c"), self.any_type(), Level.THREAD
        is_reduction, at = shape.kind.startswith("reduce"), at.deeper()
        match self.weighted({"arg": 2 * is_reduction, "user": 3, "registers": 3, "one": 1}):
            case "arg":
                types = [type, self.integer_type()]
                index = self.expression(types[1], thread, at) if self.chance(0.5) else code(f"{types[1]}(rank())")
                operator = self.random.choice(["argmin", "argmax"])
                call = self._call(shape, f"_{operator}", "$, $", [self.expression(type, thread, at), index], at)
            case "user":
                types, combiner, identity = self._combiner()
                values = code(f"({listed(len(types))})", *(self.expression(part, thread, at) for part in types))
                call = self._call(shape, "" if is_reduction else "_scan", f"$, {combiner}, {identity}", [values], at)
            case "registers":
                count = self.random.choice([2, 2, 3, 4, 5, 8])
                values = code(f"[{listed(count)}]", *(self._operand(type, at.deeper()) for _ in range(count)))
                parts = [Name(shape.guarded(f"{name}[{k}]"), type, thread) for k in range(count)]
                return code(f"let {name} = $;", self._builtin(shape, type, values, at)), parts
            case _:
                types, call = [type], self._builtin(shape, type, self._operand(type, at), at)
        texts = [f"{name}.{k}" for k in range(len(types))] if len(types) > 1 else [name]
        parts = [Name(shape.guarded(text), part, thread) for text, part in zip(texts, types, strict=True)]
        return code(f"let {name} = $;", call), parts

    def _operand(self, type: Scalar, at: Place) -> Code:
        if self.chance(0.1):  # a sum of flags has recipes of its own
            return code(f"{type}($)", self.expression(BOOL, Level.THREAD, at), type=type)
        return self.expression(type, Level.THREAD, at)

    def _builtin(self, shape: Shape, type: Scalar, value: Code, at: Place) -> Code:
        operators = ["min", "max", *(["nanmin", "nanmax"] if type.is_float else ["and", "or", "xor"])]
        operator = self.random.choice(operators + ["add", "add", "mul"] * (type is not BOOL))
        is_native = shape in (Shape("subgroup", "reduce"), Shape("subgroup", "reduce_all")) and operator != "mul"
        pins_redux = is_native and type.is_integer and Feature.REDUX in self.target.features and self.chance(0.2)
        return self._call(shape, f"_{operator}", "$", [value], at, "redux" if pins_redux else None)

    def _call(
        self, shape: Shape, suffix: str, form: str, values: Sequence[Code], at: Place, strategy: str | None = None
    ) -> Code:
        if shape.kind == "segmented":
            form, values = f"$, {form}", [*values, self.expression(BOOL, Level.THREAD, at)]
        strategy = strategy or self.weighted({None: 12, "shuffle": 1, "auto": 1})
        form += f", {shape.log2_size}" * (shape.log2_size is not None) + f", strategy={strategy}" * bool(strategy)
        return code(f"{shape.scope}.{shape.kind}{suffix}({form})", *values)

    def _raw(self, type: Scalar, level: Level, at: Place) -> Code:
        if level is Level.THREAD and self.chance(0.1):  # of integers, since it would see a NaN's payload
            matched = self.expression(self.integer_type(), Level.THREAD, at)
            return code(f"{type}(subgroup.match_any($))", matched, type=type)
        if self.chance(0.4):
            vote = self.random.choice(["ballot", "ballot", "any", "all"])
            return code(f"{type}(subgroup.{vote}($))", self.expression(BOOL, Level.THREAD, at), type=type)
        value = self.expression(type, Level.THREAD, at)
        if level is Level.SUBGROUP:
            return code("subgroup.shuffle($, 0)", value, type=type)
        source = self.expression(self.integer_type(), Level.THREAD, at)
        mode = self.random.choice(["", "_xor", "_down", "_up"])
        if self.chance(0.4):
            source = code(str(self.random.choice([0, 1, 2, 3, 5, 8, 16, 31, 32, 63, 64, -1])))
        form = self.random.choice(["$", "$ & 7", "$ & 63"]) if source.type else "$"
        return code(f"subgroup.shuffle{mode}($, {form})", value, source, type=type)

    def _combiner(self) -> tuple[list[Scalar], str, str]:
        """A function that is a few monoids side by side: its types, its name and its identity."""
        types: list[Scalar] = []
        results, identities, name = [], [], self.fresh("combine")
        plans = [self._monoid(self.any_type()) for _ in range(self.random.choice([1, 1, 2, 3]))]
        is_tuple = sum(len(parts) for _, parts in plans) > 1
        for type, parts in plans:
            a, b = ([f"{side}.{len(types) + k}" if is_tuple else side for k in range(len(parts))] for side in "ab")
            results += [form.format(a=a, b=b) for form, _ in parts]
            identities += [identity for _, identity in parts]
            types += [type] * len(parts)
        spelled = f"({', '.join(map(str, types))})" if is_tuple else str(types[0])
        body = f"return ({', '.join(results)});"
        if self.chance(0.2):  # a loop, with a number of rounds that differs between threads
            first = "a.0" if is_tuple else "a"
            body = f"for turn in range(3) {{\nif turn >= u8({first}) % 3 {{\n{body}\n}}\n}}\nreturn a;"
        self.functions.append(code(f"fn {name}(a: {spelled}, b: {spelled}) -> {spelled} {{\n{body}\n}}"))
        return types, name, f"({', '.join(identities)})"

    def _monoid(self, type: Scalar) -> tuple[Scalar, list[tuple[str, str]]]:
        """For each part of a monoid over one type: how it is combined, and its identity."""
        if type is BOOL:
            choices = [[("{a[0]} ^ {b[0]}", "false")], [("{a[0]} && {b[0]}", "true")]]
        elif type.is_float:  # a float sum is not associative, so it holds every recipe to the documented order
            choices = [[("{a[0]} + {b[0]}", "-0.0")], [("if isnan({b[0]}) {{ {a[0]} }} else {{ {b[0]} }}", "nan")]]
            choices.append([("max({a[0]}, {b[0]})", f"lowest({type})")])
        else:
            choices = [[("{a[0]} + {b[0]}", "0")], [("if {a[0]} != 0 {{ {a[0]} }} else {{ {b[0]} }}", "0")]]
            choices += [[("{b[0]} * {a[0]}", "1"), ("{b[0]} * {a[1]} + {b[1]}", "0")]] * 2
        return type, self.random.choice(choices)
