"""Random expressions of a given type, which are equal across a given scope."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from enum import IntEnum
from random import Random
from typing import TypeVar

from fuzz.syntax import IDIOMS, Code, code
from reducegen.ir.types import BOOL, F64, I32, I64, SCALARS, Scalar
from reducegen.targets import Target

Choice = TypeVar("Choice")

_FLOATS = (0.0, -0.0, 1.0, -1.0, 0.5, 2.5, -3.5, 0.1, 255.5, 65504.0, 2.0**31, -(2.0**63), 1e-40, 6e-8, 3e38, 1e300)
_MATH = ("exp", "exp2", "expm1", "tanh", "log", "log2", "log10", "log1p", "sin", "cos", "tan", "erf")
_APPROXIMATIONS = ("fast_exp", "fast_exp2", "fast_log", "fast_log2", "fast_rcp", "fast_rsqrt", "fast_sin", "fast_cos")


class Level(IntEnum):
    """The threads among which a value is equal, or which reach a place together."""

    THREAD = 0
    SUBGROUP = 1
    BLOCK = 2
    GRID = 3


@dataclass(frozen=True, slots=True)
class Name:
    text: str
    type: Scalar
    level: Level
    is_mutable: bool = False


@dataclass(frozen=True, slots=True)
class Place:
    """Where code is being written: what it sees, and who runs it."""

    names: tuple[Name, ...]
    reach: Level
    depth: int  # how much more may nest here
    in_kernel: bool = True  # a function does not see the arrays
    loop: Level | None = None  # the threads that leave the innermost loop together
    returns: Level | None = None  # likewise for `return`
    result: Scalar | None = None

    def deeper(self, reach: Level = Level.GRID) -> Place:
        return replace(self, depth=self.depth - 1, reach=min(self.reach, reach))

    def seeing(self, *names: Name) -> Place:
        return replace(self, names=(*self.names, *names))


_IDS = (
    *(Name(f"thread_id.{axis}", I32, Level.THREAD) for axis in "xxyz"),
    *(Name(f"block_id.{axis}", I32, Level.BLOCK) for axis in "xyz"),
    *(Name(f"{name}.{axis}", I32, Level.GRID) for name in ("block_dim", "grid_dim") for axis in "xy"),
    Name("global_id.x", I64, Level.THREAD),
    Name("global_id.y", I64, Level.THREAD),
    Name("subgroup.lane", I32, Level.THREAD),
    Name("subgroup.id", I32, Level.SUBGROUP),
    Name("subgroup.size", I32, Level.GRID),
)


class Expressions(ABC):
    def __init__(self, random: Random, target: Target, approximate: bool) -> None:
        self.random, self.target, self.approximate = random, target, approximate
        # A few types for each kernel, so that its values meet each other.
        wide = [type for type in SCALARS.values() if type.bits >= 32]
        self.types = [random.choice(wide), *random.sample(list(SCALARS.values()), random.randint(1, 3))]
        self._names = 0

    @abstractmethod
    def collective(self, type: Scalar, level: Level, at: Place) -> Code | None: ...

    @abstractmethod
    def call(self, type: Scalar, at: Place) -> Code: ...

    def fresh(self, prefix: str) -> str:
        self._names += 1
        return f"{prefix}{self._names}"

    def chance(self, probability: float) -> bool:
        return self.random.random() < probability

    def weighted(self, weights: Mapping[Choice, float]) -> Choice:
        return self.random.choices(list(weights), list(weights.values()))[0]

    def any_type(self, suits: Callable[[Scalar], bool] = lambda type: True) -> Scalar:
        pool = [type for type in self.types if suits(type)] or [type for type in SCALARS.values() if suits(type)]
        return self.random.choice(pool)

    def integer_type(self) -> Scalar:
        return self.any_type(lambda type: type.is_integer)

    def any_level(self, highest: Level = Level.GRID) -> Level:
        return min(highest, self.random.choice([Level.THREAD, *Level]))

    def expression(self, type: Scalar, level: Level, at: Place) -> Code:
        if at.depth <= 0 or self.chance(0.2):
            return self.leaf(type, level, at)
        inner, kinds = at.deeper(), {"operation": 10, "conversion": 3, "choice": 1.5, "collective": 2.5, "call": 0.4}
        match self.weighted(kinds):
            case "conversion":
                return self._conversion(type, level, inner)
            case "choice":
                split = max(level, self.any_level())
                arms = (self.expression(type, level, at.deeper(split)) for _ in range(2))
                return code("(if $ { $ } else { $ })", self.expression(BOOL, split, inner), *arms, type=type)
            case "collective" if made := self.collective(type, level, inner):
                return made
            case "call" if level is Level.THREAD and at.in_kernel:
                return self.call(type, inner)
        operation = self._logic if type is BOOL else self._floating if type.is_float else self._integral
        return operation(type, level, inner)

    def leaf(self, type: Scalar, level: Level, at: Place) -> Code:
        names = [name for name in at.names if name.level >= level]
        typed = [name for name in names if name.type is type]
        kinds = {"name": 6 * bool(typed), "other": 2 * bool(names), "id": 1, "literal": 2, "input": 5 * at.in_kernel}
        match kind := self.weighted(kinds):
            case "literal":
                return self.literal(type)
            case "input":
                forms = ("x_{}[at]", "x_{}[i64(subgroup.id) % n]", "x_{}[block_id.x]", "s_{}")
                return code(forms[level].format(type), type=type)
        pool = typed[-6:] if kind == "name" else names[-6:] if kind == "other" else _IDS
        name = self.random.choice([name for name in pool if name.level >= level])
        return code(name.text if name.type is type else f"{type}({name.text})", type=type)

    def literal(self, type: Scalar) -> Code:
        if type is BOOL:
            return code(self.random.choice(["true", "false"]), type=type)
        if type.is_float:
            return code(f"{type}({self.random.choice([*_FLOATS, math.inf, -math.inf, math.nan])})", type=type)
        low, high = int(type.lowest), int(type.highest)
        edges = [0, 1, 2, 3, 7, 32, low, low + 1, high, high - 1, high // 2 + 1, max(low, -1), type.bits]
        return code(f"{type}({self.random.choice([*edges, self.random.randint(low, high)])})", type=type)

    def _pair(self, type: Scalar, level: Level, at: Place) -> list[Code]:
        """Two operands. One may be a bare literal, or of a type that widens."""
        narrower = [other for other in self.types if other.widens_to(type)] or [type]
        other = self.expression(self.random.choice(narrower) if self.chance(0.2) else type, level, at)
        if self.chance(0.15):
            other = code(self.random.choice(["0", "1", "2", "5", "100", *["0.25", "-0.0"] * type.is_float]))
        pair = [self.expression(type, level, at), other]
        return pair[::-1] if self.chance(0.3) else pair

    def _fill(self, form: str, type: Scalar, level: Level, at: Place) -> Code:
        return code(form, *(self.expression(type, level, at) for _ in range(form.count("$"))), type=type)

    def _conversion(self, type: Scalar, level: Level, at: Place) -> Code:
        if type is not BOOL and self.chance(0.25):
            source = self.random.choice([other for other in SCALARS.values() if other.bits == type.bits])
            form = f"bitcast({'not_nan($)' if source.is_float else '$'}, {type})"
            return code(form, self.expression(source, level, at), type=type)
        source = self.any_type()
        saturates = type.is_integer and source is not BOOL and self.chance(0.25)
        return code(
            f"saturate($, {type})" if saturates else f"{type}($)", self.expression(source, level, at), type=type
        )

    def _logic(self, type: Scalar, level: Level, at: Place) -> Code:
        choose = self.random.choice
        match self.weighted({"compare": 8, "lazy": 2, "logic": 2, "classify": 1}):
            case "compare":
                pair = self._pair(self.any_type(lambda other: other is not BOOL), level, at)
                return code(f"($ {choose(['==', '!=', '<', '<=', '>', '>='])} $)", *pair, type=type)
            case "lazy":
                right = self.expression(BOOL, level, replace(at, reach=min(at.reach, level)))
                return code(choose(["($ && $)", "($ || $)"]), self.expression(BOOL, level, at), right, type=type)
            case "logic":
                forms = ["(!$)", "($ & $)", "($ | $)", "($ ^ $)", "($ == $)", "($ != $)", "min($, $)", "max($, $)"]
                return self._fill(choose(forms), type, level, at)
        operand = self.expression(self.any_type(lambda other: other.is_float), level, at)
        return code(choose(["isnan($)", "isinf($)", "isfinite($)"]), operand, type=type)

    def _integral(self, type: Scalar, level: Level, at: Place) -> Code:
        choose = self.random.choice
        match self.weighted({"binary": 6, "shift": 2, "idiom": 2, "other": 4}):
            case "binary":
                form = choose([*(f"($ {symbol} $)" for symbol in "++-*&|^"), "min($, $)", "max($, $)"])
                return code(form, *self._pair(type, level, at), type=type)
            case "idiom":
                return self._fill(f"{choose(list(IDIOMS))}($, $)", type, level, at)
            case "shift":
                form = f"($ {choose(['<<', '>>'])} {choose(['$', '($ & 7)', '($ & 127)'])})"
                count = self.expression(self.integer_type(), level, at)
                return code(form, self.expression(type, level, at), count, type=type)
        forms = ["($ / nonzero($))", "($ % nonzero($))", "ceil_div($, nonzero($))", "($ / 3)", "($ % 8)", "(-$)"]
        forms += ["(~$)", "abs($)", "clamp($, $, $)", "popcount($)", "leading_zeros($)", "trailing_zeros($)"]
        return self._fill(choose(forms), type, level, at)

    def _floating(self, type: Scalar, level: Level, at: Place) -> Code:
        choose = self.random.choice
        match self.weighted({"binary": 7, "other": 5, "math": 0.4, "fast": 3 * (self.approximate and type is not F64)}):
            case "binary":
                calls = [f"{name}($, $)" for name in ("min", "max", "nanmin", "nanmax")]
                form = choose([*(f"($ {symbol} $)" for symbol in "++--**/"), *calls])
                return code(form, *self._pair(type, level, at), type=type)
            case "math":
                return self._fill(choose([*(f"{name}($)" for name in _MATH), "pow($, $)"]), type, level, at)
            case "fast":
                forms = [*(f"{name}($)" for name in _APPROXIMATIONS), "fast_div($, $)"]
                return self._fill(choose(forms), type, level, at)
        forms = [f"{name}($)" for name in ("abs", "sqrt", "rsqrt", "floor", "ceil", "trunc", "round")]
        forms += ["(-$)", "fma($, $, $)", "fma($, $, $)", "clamp($, $, $)", "copysign($, not_nan($))"]
        return self._fill(choose(forms), type, level, at)
