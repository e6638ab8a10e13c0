"""The monoids that the header serves, each as a C++ struct."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from functools import cache
from typing import NamedTuple

from reducegen.backends.cuda_header.scalars import cpp_type, literal
from reducegen.backends.cuda_header.text import indented
from reducegen.export.builtin.generic import ANY_INDEX, SPAN, TemplateLanes
from reducegen.export.floors import floors
from reducegen.ir.monoids import ARG_OPERATORS, OPERATORS, arg_monoid, builtin_monoid
from reducegen.ir.ops import Kind, Monoid, Operand, Value
from reducegen.ir.rewrite import combine
from reducegen.ir.types import BOOL, F32, F64, I32, I64, SCALARS, Scalar

_BITWISE = "and", "or", "xor"
TYPES = [type for type in SCALARS.values() if not type.is_fp8]
SUBJECTS = "Monoid::name", "Monoid::operand", "Monoid::has_wide_index"  # what each part of `Served.key` is
CARRIERS = [type for type in TYPES if type.carrier is type]


def operation(name: str) -> str:
    return f"bit_{name}" if name in _BITWISE else name


def scalar(type: Scalar) -> str:
    return "boolean" if type is BOOL else type.name


def _takes(name: str, type: Scalar) -> bool:
    return not (type.is_float and name in _BITWISE) and not (type is BOOL and name in ("add", "mul"))


class Served(NamedTuple):
    """A monoid, as the header's conditions tell it from others."""

    name: str
    operand: Scalar
    monoid: Monoid

    @property
    def key(self) -> tuple[str, str, str]:
        has_wide_index = str(self.monoid.types[1:] == (I64,)).lower()
        return f"operation::{operation(self.name)}", f"scalar::{scalar(self.operand)}", has_wide_index

    def has(self, kind: Kind) -> bool:
        return kind.is_reduction or self.name not in ARG_OPERATORS


@cache
def served() -> list[Served]:
    found = [Served(n, t, builtin_monoid(n, t, SPAN)) for n in OPERATORS for t in CARRIERS if _takes(n, t)]
    found += [
        Served(name, type, arg_monoid(name, type, index, SPAN))
        for name in ARG_OPERATORS
        for type in CARRIERS
        for index in (I32, I64)
        if type is not BOOL
    ]
    sums = (builtin_monoid("add", type, SPAN) for type in (F32, F64))
    return found + [Served("user", each.types[0], replace(each, name="user", builtin=False)) for each in sums]


def structs() -> Iterator[str]:
    for name in OPERATORS:
        for type in (type for type in dict.fromkeys(CARRIERS + TYPES) if _takes(name, type)):
            monoid, carrier = builtin_monoid(name, type, SPAN), cpp_type(type.carrier)
            head = f"template <> struct builtin<operation::{operation(name)}, {cpp_type(type)}>"
            identity = _method(carrier, "identity()", (f"return {literal(monoid.identity[0])};",))
            if type is type.carrier:
                combined = _method(carrier, f"combine({carrier} a, {carrier} b)", _combined(monoid, "a", "b"))
                yield from _struct(head, _described(name, type), [*combined, *identity])
            elif monoid.identity != builtin_monoid(name, type.carrier, SPAN).identity:
                yield from _struct(head, f"builtin<operation::{operation(name)}, {carrier}>", identity)
            else:
                yield f"{head} : builtin<operation::{operation(name)}, {carrier}> {{}};"
    for name in ARG_OPERATORS:
        for type in (type for type in CARRIERS if type is not BOOL):
            monoid, pair = arg_monoid(name, type, ANY_INDEX, SPAN), f"tuple<{cpp_type(type)}, I>"
            members = [
                "static constexpr bool has_wide_index = sizeof(I) > 4;",
                *_method(pair, f"combine({pair} a, {pair} b)", _combined(monoid, "a._0", "a._1", "b._0", "b._1")),
                *_method(pair, "identity()", _lanes().printed({}, list(monoid.identity), {ANY_INDEX: "I"})),
            ]
            head = f"template <class I> struct builtin<operation::{name}, {cpp_type(type)}, I>"
            yield from _struct(head, _described(name, type), members)


def _lanes() -> TemplateLanes:
    return TemplateLanes(floors()[0][1], 32)


def _combined(monoid: Monoid, *names: str) -> tuple[str, ...]:
    lanes, count = _lanes(), len(monoid.types)
    values: list[Operand] = [Value(type) for type in monoid.types * 2]
    results = combine(lanes.b, monoid, values[:count], values[count:])
    return lanes.printed(dict(zip(values, names, strict=True)), results, {ANY_INDEX: "I"})


def _described(name: str, type: Scalar) -> str:
    return f"described<operation::{operation(name)}, scalar::{scalar(type)}>"


def _method(result: str, signature: str, body: tuple[str, ...]) -> list[str]:
    head = f"static REDUCEGEN_DEVICE {result} {signature} {{"
    return [f"{head} {body[0]} }}"] if len(body) == 1 else [head, *indented(body), "}"]


def _struct(head: str, base: str, members: list[str]) -> list[str]:
    return [f"{head} : {base} {{", *indented(members), "};"]
