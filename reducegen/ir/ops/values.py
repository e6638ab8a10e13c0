"""What operations work on: values, constants and arrays."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Literal

from reducegen.errors import Span
from reducegen.ir.types import BOOL, Number, Scalar

VECTOR_BYTES = 16  # the widest access, and the alignment of every shared array


@dataclass(frozen=True, slots=True, eq=False)
class Value:
    """A scalar that each thread computes. It is defined once, and compares by identity."""

    type: Scalar


@dataclass(frozen=True, slots=True)
class Const:
    type: Scalar
    bits: int

    @classmethod
    def of(cls, type: Scalar, number: Number) -> Const:
        return cls(type, type.encode(number))

    @property
    def number(self) -> Number:
        return self.type.decode(self.bits)


Operand = Value | Const
TRUE = Const(BOOL, 1)
FALSE = Const(BOOL, 0)


@dataclass(frozen=True, slots=True, eq=False)
class Array:
    """Memory. A `shared` array has a constant shape, and each block has its own.

    A `workspace` is a parameter that the compiler adds and the runtime supplies, with its first word zero.
    """

    name: str
    element: Scalar
    shape: tuple[Operand, ...]
    access: Literal["in", "out", "inout", "shared", "workspace"]
    span: Span
    is_scratch: bool = False  # a shared array that a recipe adds
    is_kept_zero: bool = False  # a workspace that a launch finds all zeros, and leaves so
    strides: tuple[Operand, ...] | None = None  # i64, in elements; with none, the array is row-major and has no gaps
    alignment: int | None = None  # bytes that its address is a multiple of, where more is known than the element's size

    @property
    def shared_bytes(self) -> int:
        """Of a shared array."""
        return math.prod(size.bits for size in self.shape if isinstance(size, Const)) * self.element.bytes

    @property
    def padded_bytes(self) -> int:
        """From the start of a shared array to that of the next."""
        return self.shared_bytes + -self.shared_bytes % VECTOR_BYTES
