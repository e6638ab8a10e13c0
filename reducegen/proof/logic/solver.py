"""Decides small lemmas: by their normal form if it can, then by a few trials, and only then by z3.

To z3, float comparisons, minima and maxima are exact, and a NaN that they make has any payload. Rounded arithmetic,
approximations and division are functions about which it knows little more than that they pass a NaN on, so it cannot
prove what depends on their values.
"""

from __future__ import annotations

import operator
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import lru_cache, reduce
from random import Random
from typing import Any

from reducegen.ir.types import BF16, F32, Scalar
from reducegen.proof.logic.build import FLOAT_EXTREMES
from reducegen.proof.logic.concrete import FLOATS, infinity, ones
from reducegen.proof.logic.samples import pool
from reducegen.proof.logic.terms import TRUE, Term, cone, evaluate

_TRIALS = 96
_EFFORT = 16_000_000  # z3's count of its own steps, so that a verdict does not depend on the machine: a few seconds


@dataclass(frozen=True, slots=True)
class Answer:
    holds: bool
    gave_up: bool = False
    counterexample: tuple[int, ...] = ()  # the bits of its variables


@dataclass(frozen=True, slots=True)
class _Question:
    """Equal for lemmas that are built alike, though their terms belong to different proofs."""

    form: tuple[object, ...]
    lemmas: list[Term] = field(compare=False)  # emptied once it is answered, so that the cache holds no terms


def decide(lemma: Term) -> Answer:
    """Whether a flag is true for all values of its variables."""
    if lemma is TRUE:
        return Answer(True)
    numbers = {term: number for number, term in enumerate(cone([lemma]))}
    form = tuple((term.op, term.width, term.param, *map(numbers.get, term.args)) for term in numbers)
    return _answer(_Question(form, [lemma]))


@lru_cache(maxsize=1 << 11)
def _answer(question: _Question) -> Answer:
    lemma = question.lemmas.pop()
    found = find_counterexample(lemma)
    return ask_z3(lemma) if found is None else Answer(False, counterexample=found)


def find_counterexample(lemma: Term) -> tuple[int, ...] | None:
    """By trying values, which costs far less than starting z3."""
    terms, random = cone([lemma]), Random(0)
    variables = [term for term in terms if term.op == "var"]
    widths = sorted({term.width for term in variables})
    for trial in range(_TRIALS):
        # Every other trial has only zeros of both signs, on which alone a maximum and an argmax differ.
        pools = {width: [0, 1 << (width - 1)] if trial % 2 else pool(random, width) for width in widths}
        values = {v: random.choice(pools[v.width]) if trial % 8 else random.getrandbits(v.width) for v in variables}
        if not evaluate(terms, values.__getitem__)[lemma]:
            return tuple(values.values())
    return None


def ask_z3(lemma: Term) -> Answer:
    import z3

    translation = _Translation(z3)
    for term in cone([lemma]):
        translation.add(term)
    solver = z3.Then("simplify", "solve-eqs", "ackermannize_bv", "qfufbv", ctx=translation.context).solver()
    solver.set(rlimit=_EFFORT)
    solver.add(*translation.axioms, translation.done[lemma] == 0)
    outcome = solver.check()
    if outcome != z3.sat:
        return Answer(outcome == z3.unsat, gave_up=outcome != z3.unsat)
    model = solver.model()
    found = tuple(model.eval(value, True).as_long() for term, value in translation.done.items() if term.op == "var")
    return Answer(False, counterexample=found)


class _Translation:
    def __init__(self, z3: Any) -> None:
        self.z3 = z3
        self.context = z3.Context()  # in a shared one, earlier lemmas change the search, and threads collide
        self.done: dict[Term, Any] = {}
        self.axioms: list[Any] = []
        self.pairwise: dict[str, Callable[[Any, Any], Any]] = {
            **{name: getattr(operator, f"__{name}__") for name in ("add", "sub", "mul", "and", "or", "xor")},
            "umin": lambda a, b: z3.If(z3.ULT(a, b), a, b),
            "umax": lambda a, b: z3.If(z3.ULT(a, b), b, a),
            "smin": lambda a, b: z3.If(a < b, a, b),
            "smax": lambda a, b: z3.If(a < b, b, a),
            "shl": operator.lshift,
            "lshr": z3.LShR,
            "ashr": operator.rshift,
            "concat": lambda low, high: z3.Concat(high, low),
        }
        # No entry may refer to `self`: a cycle would keep the context's megabytes until the next collection.
        self.comparisons = {"eq": operator.eq, "ult": z3.ULT, "slt": operator.lt}

    def add(self, term: Term) -> None:
        self.done[term] = self._translate(term, [self.done[arg] for arg in term.args])

    def _translate(self, term: Term, args: list[Any]) -> Any:
        z3, width = self.z3, term.width
        sort = z3.BitVecSort(width, self.context)
        if term.op in self.pairwise:
            return reduce(self.pairwise[term.op], args)
        if term.op in self.comparisons:
            return self._bit(self.comparisons[term.op](*args))
        if term.op in FLOAT_EXTREMES:
            return reduce(lambda a, b: self._extreme(term.op, a, b), args)
        match term.op:
            case "const":
                return z3.BitVecVal(term.param, sort)
            case "var":
                return z3.BitVec(f"v{len(self.done)}", sort)
            case "stored":
                return args[0]
            case "not":
                return ~args[0]
            case "ite":
                return z3.If(args[0] == 1, args[1], args[2])
            case "extract":
                return z3.Extract(term.param + width - 1, term.param, args[0])
            case "sext":
                return z3.SignExt(width - args[0].size(), args[0])
            case "popc":
                return sum(z3.ZeroExt(width - 1, z3.Extract(at, at, args[0])) for at in range(args[0].size()))
            case "isnan":
                return self._bit(self._is_nan(args[0], term.param))
            case "flt" | "feq":
                return self._bit(self._compare(term.op, *args))
            case "fsum":
                return z3.FreshConst(sort)
        function = z3.Function(f"{term.op} {term.param}", *(arg.sort() for arg in args), sort)
        if term.op in ("fadd", "fmul", "fma"):
            self.axioms.append(function(*args) == function(args[1], args[0], *args[2:]))
        if term.op in ("fadd", "fmul", "fma", "approximate"):  # so the payload of an operand cannot matter
            *operands, result = (self._is_nan(value, FLOATS[width]) for value in (*args, function(*args)))
            self.axioms.append(z3.Implies(z3.Or(*operands), result))
        if term.op == "fconvert":
            self._describe_conversion(args[0], function(*args), *term.param)
        return function(*args)

    def _describe_conversion(self, value: Any, converted: Any, source: Scalar, result: Scalar) -> None:
        z3, is_nan = self.z3, self._is_nan(value, source)
        self.axioms.append(self._is_nan(converted, result) == is_nan)
        if (source, result) == (F32, BF16):  # below sm_80, the code rounds with integers
            rounded = z3.Extract(31, 16, value + 0x7FFF + (z3.LShR(value, 16) & 1))
            self.axioms.append(z3.Or(is_nan, converted == rounded))

    def _bit(self, condition: Any) -> Any:
        return self.z3.If(condition, *(self.z3.BitVecVal(bit, 1, self.context) for bit in (1, 0)))

    def _is_nan(self, value: Any, type: Scalar) -> Any:
        return self.z3.UGT(self.z3.Extract(type.bits - 2, 0, value), infinity(type))

    def _is_below(self, a: Any, b: Any) -> Any:
        """Of two numbers, with -0 below +0."""
        z3 = self.z3
        return z3.If(z3.And(a < 0, b < 0), b < a, a < b)

    def _compare(self, op: str, a: Any, b: Any) -> Any:
        z3, type = self.z3, FLOATS[a.size()]
        zeros = (a | b) & ones(type.bits - 1) == 0
        holds = z3.Or(a == b, zeros) if op == "feq" else z3.And(self._is_below(a, b), z3.Not(zeros))
        return z3.And(z3.Not(self._is_nan(a, type)), z3.Not(self._is_nan(b, type)), holds)

    def _extreme(self, op: str, a: Any, b: Any) -> Any:
        z3, type = self.z3, FLOATS[a.size()]
        nan, a_is_nan, b_is_nan = z3.FreshConst(a.sort()), self._is_nan(a, type), self._is_nan(b, type)
        self.axioms.append(self._is_nan(nan, type))
        number = z3.If(self._is_below(a, b), *((a, b) if op.endswith("min") else (b, a)))
        if "nan" in op:
            return z3.If(a_is_nan, z3.If(b_is_nan, nan, b), z3.If(b_is_nan, a, number))
        return z3.If(z3.Or(a_is_nan, b_is_nan), nan, number)
