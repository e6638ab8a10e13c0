"""The forms that an instruction's operand can take."""

from __future__ import annotations

from dataclasses import dataclass


@dataclass(frozen=True, slots=True)
class Name:
    """A register (`%r1`, `%tid.x`), variable, label or function, or the sink `_`."""

    name: str


@dataclass(frozen=True, slots=True)
class Integer:
    """A folded 64-bit constant. It keeps its sign: `-1` and `0xffffffff` differ until cut to the operand's width."""

    value: int


@dataclass(frozen=True, slots=True)
class FloatBits:
    """A float constant. `0f...` is 32 bits wide; `0d...` and decimals are 64, whatever the instruction's type."""

    bits: int
    width: int


@dataclass(frozen=True, slots=True)
class Address:
    """`[base+offset]`, or `[offset]` with no base."""

    base: str | None
    offset: int = 0


@dataclass(frozen=True, slots=True)
class Displaced:
    """`base+offset` with no brackets: the sum itself, not the memory there."""

    base: str
    offset: int


@dataclass(frozen=True, slots=True)
class ArrayElement:
    """`array[index+offset]`, counted in elements."""

    array: str
    index: str | None
    offset: int


@dataclass(frozen=True, slots=True)
class Negated:
    """`!predicate`."""

    name: str


@dataclass(frozen=True, slots=True)
class Minus:
    """`-register`, which video instructions take."""

    name: str


@dataclass(frozen=True, slots=True)
class Vector:
    """`{a, b}`."""

    elements: tuple[Operand, ...]


@dataclass(frozen=True, slots=True)
class Pair:
    """The two destinations `value|predicate`."""

    first: Name | Vector
    second: Name


@dataclass(frozen=True, slots=True)
class Coordinates:
    """`[handle, {x, y}]`: a place in a texture, surface or tensor. A sampler may come before the vector."""

    handle: str
    elements: tuple[Operand, ...]


@dataclass(frozen=True, slots=True)
class OperandList:
    """`(a, b)`: the results or arguments of a call."""

    elements: tuple[Operand, ...]


Operand = (
    Name
    | Integer
    | FloatBits
    | Address
    | Displaced
    | ArrayElement
    | Negated
    | Minus
    | Vector
    | Pair
    | Coordinates
    | OperandList
)
