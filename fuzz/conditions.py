"""Random control flow around a collective, and whether its whole scope really arrives.

The oracle runs the generator's own tree for every thread, in NumPy's integers, on many arguments and blocks. It shares
nothing with the compiler, which it reaches through `reducegen.compile` alone.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from random import Random
from typing import Any, NamedTuple

import numpy as np

import reducegen

Data = Any
Names = dict[str, Data]

_TYPES = {f"{kind}{8 * size}": np.dtype(f"{kind}{size}") for kind in "iu" for size in (1, 2, 4, 8)}
_ARCHS = {"sm_90": 32, "sm_80": 32, "gfx942": 64, "vulkan-4": 4, "vulkan-8": 8, "vulkan-16": 16}
_BLOCKS = [(x, 1, 1) for x in (33, 48, 64, 96, 100, 128, 128, 256, 256)]
_BLOCKS += [(16, 8, 1), (32, 4, 1), (48, 2, 1), (64, 2, 1), (8, 4, 3), (5, 7, 2), (2, 32, 2)]
_GRIDS = (1, 3, 1000, 1 << 20, (1 << 28) - 1)
_SMALL_GRIDS = (1, 3, 20, 128)  # the oracle runs all of their blocks
_ARGUMENTS = {"a": "i32", "b": "u32", "c": "i64"}
_SAMPLES = 128  # of the arguments and the block
_ROUNDS = 20  # of a loop, after which the oracle stops looking


def _divide(x: Data, y: Data) -> Data:
    return (x - np.fmod(x, y)) // y  # NumPy gives 0 for a zero divisor, as a GPU does


_OPERATIONS: dict[str, Callable[..., Data]] = {
    **{"({} + {})": np.add, "({} - {})": np.subtract, "({} * {})": np.multiply, "({} / {})": _divide},
    **{"({} % {})": np.fmod, "({} & {})": np.bitwise_and, "({} | {})": np.bitwise_or, "({} ^ {})": np.bitwise_xor},
    **{"({} << {})": np.left_shift, "({} >> {})": np.right_shift, "min({}, {})": np.minimum, "max({}, {})": np.maximum},
    **{"(-{})": np.negative, "(~{})": np.invert, "abs({})": np.abs, "(if {} {{ {} }} else {{ {} }})": np.where},
    **{"({} < {})": np.less, "({} <= {})": np.less_equal, "({} > {})": np.greater, "({} >= {})": np.greater_equal},
    **{"({} == {})": np.equal, "({} != {})": np.not_equal, "({} && {})": np.logical_and, "({} || {})": np.logical_or},
    "(!{})": np.logical_not,
}


class Term(NamedTuple):
    text: str
    value: Callable[[Names], Data]


class Statement(NamedTuple):
    text: str
    run: Callable[[Names, Data], list[Data]]  # from the threads that run it, those that reach each call


def _apply(form: str, *terms: Term) -> Term:
    return Term(
        form.format(*(t.text for t in terms)), lambda names: _OPERATIONS[form](*(t.value(names) for t in terms))
    )


def _as(type: str, term: Term) -> Term:
    return Term(f"{type}({term.text})", lambda names: term.value(names).astype(_TYPES[type]))


def _name(text: str) -> Term:
    return Term(text, lambda names: names[text])


def _if(condition: Term, body: Statement) -> Statement:
    text = f"if {condition.text} {{ {body.text} }}"
    return Statement(text, lambda names, mask: body.run(names, mask & condition.value(names)))


def _then(first: Statement, second: Statement) -> Statement:
    return Statement(f"{first.text} {second.text}", lambda *state: first.run(*state) + second.run(*state))


def _assign(name: str, term: Term, keyword: str = "") -> Statement:
    def run(names: Names, mask: Data) -> list[Data]:
        names[name] = term.value(names) if keyword else np.where(mask, term.value(names), names[name])
        return []

    return Statement(f"{keyword}{name} = {term.text};", run)


def _while(condition: Term, body: Statement, text: str) -> Statement:
    def run(names: Names, mask: Data) -> list[Data]:
        arrivals = []
        for _ in range(_ROUNDS):
            if not (mask := mask & condition.value(names)).any():
                break
            arrivals += body.run(names, mask)
        names["unfinished"] = names["unfinished"] | (mask & condition.value(names))
        return arrivals

    return Statement(text, run)


def _for(name: str, start: Term, stop: Term, step: Term, body: Statement) -> Statement:
    def goes_on(names: Names) -> Data:
        return np.where(step.value(names) > 0, names[name] < names["stop" + name], names[name] > names["stop" + name])

    def advance(names: Names, mask: Data) -> list[Data]:  # a `for` ends where its counter would wrap
        following = names[name] + step.value(names)
        wraps = (following > names[name]) != (step.value(names) > 0)
        names[name] = np.where(wraps, names["stop" + name], following)
        return []

    loop = _while(Term("", goes_on), _then(body, Statement("", advance)), "")
    whole = _then(_then(_assign(name, start, "let "), _assign("stop" + name, stop, "let ")), loop)
    return Statement(f"for {name} in range({start.text}, {stop.text}, {step.text}) {{ {body.text} }}", whole.run)


class _Writer:
    def __init__(self, random: Random, unit: int, block: tuple[int, int, int], has_arguments: bool) -> None:
        self.random, self.unit, self.threads = random, unit, math.prod(block)
        self.unknowns = [*_ARGUMENTS, "n"] * has_arguments + ["block_id.x"] * 2
        self.ids = ["thread_id.x"] * 4 + ["global_id.x"] * 2 + ["subgroup.lane", "subgroup.id"]
        self.ids += ["thread_id.y"] * 4 * (block[1] > 1) + ["thread_id.z"] * 2 * (block[2] > 1)
        self.variables: list[str] = []
        self.numbers = [0]

    def type(self) -> str:
        return self.random.choice(["i32"] * 8 + ["i64", "u32"] * 3 + list(_TYPES))

    def number(self, type: str, number: int | None = None) -> Term:
        """Most are at or beside a multiple of the group's size, where the question is hard."""
        choose, info = self.random.choice, np.iinfo(_TYPES[type])
        if number is None:
            far = choose([0] * 9 + [info.max + 1, info.max // 2 + 1, 1 << 32, 1 << 31])
            near = self.unit * choose([-2, -1, 0, 1, 1, 1, 2, 2, 3, 4, 8]) + choose([0] * 5 + [-1, -1, 1])
            number = choose([far + near] * 3 + [choose([1, 2, 3, 4, 7, self.threads])])
        number = (number - info.min) % (1 << info.bits) + info.min or int(number != 0)
        self.numbers.append(number)
        return Term(f"{type}({number})", lambda _: np.array([[number]], _TYPES[type]))

    def common(self, type: str) -> Term:
        """The same in every thread of a block."""
        if self.random.random() < 0.55:
            return self.number(type)
        term = _as(type, _name(self.random.choice(self.unknowns)))
        if self.random.random() < 0.3:
            term = _apply("({} & {})", term, self.number(type, self.random.choice([3, 255])))
        return _apply("({} * {})", term, self.number(type)) if self.random.random() < 0.6 else term

    def nonzero(self, type: str) -> Term:
        term = self.common(type)
        return self.number(type, self.unit) if f"{type}(0)" in term.text else term

    def index(self, type: str, depth: int) -> Term:
        """It has a thread's id or a variable in it."""
        choose: Callable[..., Any] = self.random.choice
        if depth <= 0:
            return _as(type, _name(choose(self.variables if self.variables and choose([0, 1, 1]) else self.ids)))
        inner = self.index(type, depth - choose([1, 1, 2]))
        kinds = [*"+++--**///%%&&|^", ">>", ">>", "<<", "extreme", "unary", "ids", "ids", "if", "as", "as", "edge"]
        match kind := choose(kinds):
            case "as":
                return _as(type, self.index(self.type(), depth - 1))
            case "edge":  # a group's number, from an index that starts near the end of its type
                bits = 8 * _TYPES[type].itemsize
                start = self.number("i64", (1 << bits - choose([0, 1])) - self.unit * choose([1, 2, 3]))
                near_end = _as(type, _apply("({} + {})", self.index("i64", 0), start))
                return _apply("({} / {})", near_end, self.number(type, self.unit))
            case "<<" | ">>":
                count = self.number(type, self.unit.bit_length() + choose([-3, -2, -1, -1, -1, 0, 20, 25]))
                return _apply(f"({{}} {kind} {{}})", inner, choose([count] * 5 + [self.common(type)]))
            case "unary":
                return _apply(choose(["(-{})", "(~{})", "abs({})"]), inner)
            case "extreme":
                return _apply(choose(["min({}, {})", "max({}, {})"]), inner, self.common(type))
            case "ids":
                return _apply(f"({{}} {choose('++---^&*')} {{}})", inner, self.index(type, depth - 2))
            case "if":
                return _apply("(if {} {{ {} }} else {{ {} }})", self.condition(depth - 2), inner, self.common(type))
        if kind in "/%":
            return _apply(f"({{}} {kind} {{}})", inner, self.nonzero(type))
        return _apply(f"({{}} {kind} {{}})", *[inner, self.common(type)][:: choose([1, 1, 1, -1])])

    def condition(self, depth: int) -> Term:
        choose, type = self.random.choice, self.type()
        if depth > 0 and self.random.random() < 0.15:
            form = choose(["({} && {})", "({} || {})", "(!{})"])
            return _apply(form, *(self.condition(depth - 1) for _ in range(form.count("{}"))))
        if self.random.random() < 0.1:  # a comparison splits few groups, but the lowest bit splits nearly all
            bit = _apply("({} & {})", self.index(type, depth), self.number(type, 1))
            return _apply("({} == {})", bit, self.number(type, 1))
        sides = [self.index(type, depth), self.common(type)][:: choose([1, 1, -1])]
        return _apply(f"({{}} {choose(['<', '<', '<=', '>', '>=', '==', '!='])} {{}})", *sides)

    def statement(self, call: Statement, depth: int) -> Statement:
        choose, type, name = self.random.choice, self.type(), f"v{len(self.variables)}"
        kind = choose(["if"] * 5 + ["while", "while", "for", "for", "choice", "count"] * (depth > 0))

        def inside() -> Statement:
            return self.statement(call, depth - 1) if depth > 0 and self.random.random() < 0.35 else call

        if kind == "if":
            return _if(self.condition(choose([0, 1, 2, 2, 3])), inside())
        start = self.index(type, choose([0, 0, 1, 2])) if self.random.random() < 0.7 else self.common(type)
        stop, step = self.common(type), self.number(type, choose([1, -self.unit, self.unit, 256, 256, 1 << 30]))
        self.variables.append(name)
        if kind == "for":
            return _for(name, start, stop, step, inside())
        change = _apply(f"({{}} {choose([*'+++++-*/', '>>'])} {{}})", _name(name), choose([step, self.nonzero(type)]))
        first, update, test = _assign(name, start, "var "), _assign(name, change), self.condition(choose([0, 1, 1, 2]))
        if kind == "choice":
            return _then(_then(first, _if(test, update)), self.statement(call, 0))
        body = update if kind == "count" else _then(inside(), update)
        loop = _then(first, _while(test, body, f"while {test.text} {{ {body.text} }}"))
        return _then(loop, self.statement(call, 0)) if kind == "count" else loop


@dataclass(frozen=True, slots=True)
class Case:
    source: str
    arch: str
    is_uniform: bool  # on every sample
    is_exhaustive: bool  # the samples are all that can happen

    def is_accepted(self) -> bool:
        try:
            reducegen.compile(self.source, self.arch, device="cpu")
        except reducegen.CompileError as error:
            if "divergent control" not in error.message:
                raise
            return False
        return True


def generate_condition(seed: int) -> Case:
    random = Random(seed)
    arch, block = random.choice(list(_ARCHS)), random.choice(_BLOCKS)
    scope = random.choice(["subgroup"] * 6 + ["block"] + ["cluster"] * 4 * (arch == "sm_90"))
    cluster = random.choice([2, 3, 4]) if scope == "cluster" else 1
    threads, lanes, has_arguments = math.prod(block), _ARCHS[arch], random.random() < 0.6
    clusters = random.choice(_GRIDS if has_arguments else _SMALL_GRIDS)
    group = lanes if scope == "subgroup" else threads * cluster
    writer = _Writer(random, group, block, has_arguments)
    call = Statement(f"let _ = {scope}.reduce_all_add(1);", _arrive)
    body = writer.statement(call, 2)
    parameters = "".join(f"{name}: {type}, " for name, type in _ARGUMENTS.items())
    source = f"kernel k({parameters}x: u8[n]) grid({clusters * cluster}) block{block} cluster({cluster}) {{\n"

    def samples(type: str, low: int, high: int) -> Data:
        """Near the program's numbers and the ends of the range, small, and anywhere."""
        marks = [*writer.numbers, low, high, 1 << 31, 1 << 32, *[0] * len(writer.numbers)]
        near = [random.choice(marks) // random.choice([1, 1, 1, -1, group, threads]) for _ in range(_SAMPLES)]
        jitter = [random.choice([0, random.randint(-3, 3), random.randint(-threads, threads)]) for _ in near]
        numbers = [random.choice([a + b] * 7 + [random.randint(low, high)]) for a, b in zip(near, jitter, strict=True)]
        return np.array([(number - low) % (high - low + 1) + low for number in numbers], _TYPES[type])[:, None]

    place = np.arange(threads * cluster, dtype=np.int32)[None]
    every = np.arange(_SAMPLES, dtype=np.int32)[:, None] % clusters
    rank = place % threads
    block_id = (every if clusters <= _SAMPLES else samples("i32", 0, clusters - 1)) * cluster + place // threads
    names = {name: samples(t, np.iinfo(_TYPES[t]).min, np.iinfo(_TYPES[t]).max) for name, t in _ARGUMENTS.items()}
    names |= {"thread_id.x": rank % block[0], "thread_id.y": rank // block[0] % block[1], "block_id.x": block_id}
    names |= {"thread_id.z": rank // (block[0] * block[1]), "subgroup.lane": rank % lanes, "subgroup.id": rank // lanes}
    names |= {"global_id.x": block_id.astype(np.int64) * block[0] + rank % block[0], "n": samples("i64", 0, 2**60)}
    names["unfinished"] = np.zeros(block_id.shape, bool)
    with np.errstate(all="ignore"):
        arrivals = body.run(names, np.ones(block_id.shape, bool))
    starts = np.arange(0, threads * cluster, group)
    is_split = (np.logical_or.reduceat(m, starts, 1) != np.logical_and.reduceat(m, starts, 1) for m in arrivals)
    is_exhaustive = not (has_arguments or names["unfinished"].any())
    return Case(f"{source}    {body.text}\n}}\n", arch, not any(split.any() for split in is_split), is_exhaustive)


def _arrive(names: Names, mask: Data) -> list[Data]:
    """Nothing is known of a sample once the oracle has given up on one of its loops."""
    return [mask & ~names["unfinished"].any(axis=1, keepdims=True)]
