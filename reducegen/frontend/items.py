"""What an expression can stand for. Only scalars reach the IR; tuples and register arrays are taken apart here."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import cast

from reducegen import limits
from reducegen.errors import CompileError, LimitError, Span
from reducegen.grammar import tree
from reducegen.ir.builder import Variable
from reducegen.ir.ops import Array, Operand
from reducegen.ir.types import Number, Scalar


@dataclass(frozen=True, slots=True)
class Literal:
    """A number that has no type until it is used."""

    number: Number
    truncated: bool = False  # an integer division dropped a remainder on the way here


@dataclass(frozen=True, slots=True)
class Pending:
    """An expression such as `1 << lane`, whose type comes from its literals and so from its use."""

    build: Callable[[Scalar], Operand]
    default: Scalar


@dataclass(frozen=True, slots=True)
class Defaulted:
    """A float of literals that had to get a type with no context. It is an f32 unless f64 is wanted: see `twins`."""

    narrow: Operand
    wide: Operand | None  # None if it could not be worked out in f64
    literal: Literal | None = None  # if it is no more than that


Shape = tuple[int, ...]
Untyped = Literal | Pending
Element = Operand | Untyped | Defaulted  # any scalar


@dataclass(frozen=True, slots=True)
class Registers:
    """A fixed-size array that lives in a thread's registers, in row-major order. It has at least one axis."""

    elements: tuple[Element, ...]
    shape: Shape


@dataclass(frozen=True, slots=True)
class RegistersType:
    element: Scalar
    shape: Shape

    @property
    def length(self) -> int:
        return math.prod(self.shape)

    def __repr__(self) -> str:
        return f"{self.element}{list(self.shape)}"


@dataclass(frozen=True, slots=True)
class Function:
    definition: tree.Function
    scope: Scope  # of the file that defines it


@dataclass(frozen=True, slots=True)
class Builtin:
    """A name that the language defines, such as `subgroup` or `subgroup.reduce_add`; or a method of an array."""

    name: str
    receiver: Array | None = None


Type = Scalar | RegistersType | tuple["Type", ...]
Item = Element | Registers | Array | Scalar | Function | Builtin | tuple["Item", ...]


@dataclass(frozen=True, slots=True)
class Located:
    """An item, and the text that gave it."""

    item: Item
    span: Span


@dataclass(frozen=True, slots=True)
class Broken:
    """A name whose declaration failed. A use of it raises that error again, which is reported only once."""

    error: CompileError


@dataclass(frozen=True, slots=True)
class Mutable:
    """A `var`, or a part of one."""

    type: Type
    variables: tuple[Variable, ...]


@dataclass(slots=True)
class Scope:
    parent: Scope | None = None
    names: dict[str, Item | Mutable | Broken] = field(default_factory=dict)

    def find(self, name: str) -> Item | Mutable | None:
        scope: Scope | None = self
        while scope and name not in scope.names:
            scope = scope.parent
        found = scope.names[name] if scope else None
        if isinstance(found, Broken):
            raise found.error.with_traceback(None)
        return found

    def chain(self) -> Iterator[Scope]:
        scope: Scope | None = self
        while scope:
            yield scope
            scope = scope.parent

    def declare(self, name: str, item: Item, span: Span) -> None:
        if name in self.names:
            raise CompileError(f"`{name}` is defined twice", span)
        self.names[name] = item


def count_parts(whole: Item | Type, span: Span) -> int:
    """Refuses a tuple that is too large, before doubling it again and again can fill the memory."""
    if not isinstance(whole, tuple):
        return len(whole.elements) if isinstance(whole, Registers) else getattr(whole, "length", 1)
    count = 1
    for part in whole:
        if (count := count + count_parts(part, span)) > limits.TUPLE_PARTS + 1:
            raise LimitError(f"a tuple holds at most {limits.TUPLE_PARTS} parts, with those inside it", span)
    return count


def scalars_in(type: Type) -> list[Scalar]:
    if isinstance(type, tuple):
        return [scalar for part in type for scalar in scalars_in(part)]
    return [type] if isinstance(type, Scalar) else [type.element] * type.length


def flatten(item: Item) -> list[Operand]:
    """The scalars of a typed value, in order."""
    if isinstance(item, tuple):
        return [operand for part in item for operand in flatten(part)]
    if isinstance(item, Registers):
        return cast(list[Operand], list(item.elements))
    assert isinstance(item, Operand)
    return [item]


def assemble(type: Type, operands: Iterator[Operand]) -> Item:
    """The inverse of `flatten`."""
    if isinstance(type, tuple):
        return tuple(assemble(part, operands) for part in type)
    if isinstance(type, Scalar):
        return next(operands)
    return Registers(tuple(next(operands) for _ in range(type.length)), type.shape)


def leaves(item: Item) -> list[Item]:
    """What a tuple holds, at any depth. Anything else is its own leaf."""
    return [leaf for part in item for leaf in leaves(part)] if isinstance(item, tuple) else [item]


def with_leaves(item: Item, new: Iterator[Item]) -> Item:
    """The inverse of `leaves`."""
    return tuple(with_leaves(part, new) for part in item) if isinstance(item, tuple) else next(new)


def elements_of(item: Item) -> list[Item]:
    """The leaves, with each register array taken apart too."""
    return [part for leaf in leaves(item) for part in (leaf.elements if isinstance(leaf, Registers) else [leaf])]


def assemble_like(item: Item, new: Iterator[Item]) -> Item:
    """The inverse of `elements_of`."""
    if isinstance(item, tuple):
        return tuple(assemble_like(part, new) for part in item)
    if isinstance(item, Registers):
        return Registers(tuple(cast(Element, next(new)) for _ in item.elements), item.shape)
    return next(new)


def describe(item: Item) -> str:
    """An item as a message names it."""
    match item:
        case tuple():
            return f"({', '.join(map(describe, item))})" if item else "no value"
        case Literal():
            return f"the number {item.number}"
        case Pending():
            return "a number"
        case Defaulted():
            return describe(item.narrow)
        case Registers():
            first = item.elements[0]
            return f"{'number' if isinstance(first, Untyped) else describe(first)}{list(item.shape)}"
        case Array():
            return f"the array `{item.name}`"
        case Scalar():
            return f"the type {item}"
        case Function():
            return f"the function `{item.definition.name}`"
        case Builtin():
            return f"`{item.name}`"
    return item.type.name
