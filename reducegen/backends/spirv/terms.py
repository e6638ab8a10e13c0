"""IR values with Python's operators, and floats taken apart, so that the float routines read as arithmetic."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

from reducegen.ir.builder import Builder
from reducegen.ir.ops import Const, Opcode, Operand
from reducegen.ir.types import I32, U32, Scalar, unsigned


def _operator(opcode: Opcode, swapped: bool = False) -> Callable[[Term, Term | int], Term]:
    def apply(self: Term, other: Term | int) -> Term:
        right = other.to(self.type) if isinstance(other, Term) else self.constant(other)
        return right.apply(opcode, self) if swapped else self.apply(opcode, right)

    return apply


@dataclass(frozen=True, slots=True, eq=False)
class Term:
    """The right operand of an operator is converted to the type of the left. A shift must be below the width."""

    b: Builder
    value: Operand

    __add__ = _operator(Opcode.ADD)
    __sub__ = _operator(Opcode.SUB)
    __rsub__ = _operator(Opcode.SUB, swapped=True)
    __mul__ = _operator(Opcode.MUL)
    __floordiv__ = _operator(Opcode.DIV)
    __and__ = _operator(Opcode.AND)
    __or__ = _operator(Opcode.OR)
    __xor__ = _operator(Opcode.XOR)
    __lshift__ = _operator(Opcode.SHL)
    __rshift__ = _operator(Opcode.SHR)
    __lt__ = _operator(Opcode.LT)
    __le__ = _operator(Opcode.LE)
    __gt__ = _operator(Opcode.LT, swapped=True)
    __ge__ = _operator(Opcode.LE, swapped=True)
    equals = _operator(Opcode.EQ)
    differs = _operator(Opcode.NE)
    at_most = _operator(Opcode.MIN)
    at_least = _operator(Opcode.MAX)

    @property
    def type(self) -> Scalar:
        return self.value.type

    def __invert__(self) -> Term:
        return self ^ -1

    def apply(self, opcode: Opcode, *others: Term) -> Term:
        return Term(self.b, self.b.compute(opcode, self.value, *(other.value for other in others)))

    def constant(self, number: int) -> Term:
        return Term(self.b, Const.of(self.type, number))

    def to(self, type: Scalar) -> Term:
        return Term(self.b, self.b.convert(self.value, type))

    def viewed(self, type: Scalar) -> Term:
        return Term(self.b, self.b.bitcast(self.value, type))

    def leading_zeros(self) -> Term:
        return self.apply(Opcode.LEADING_ZEROS).to(I32)


def where(condition: Term, chosen: Term, other: Term | int) -> Term:
    b = condition.b
    return Term(b, b.select(condition.value, chosen.value, other.value if isinstance(other, Term) else other))


def branch(condition: Term, then: Callable[[], Term], otherwise: Callable[[], Term]) -> Term:
    b = condition.b
    return Term(b, b.branch(condition.value, lambda: [then().value], lambda: [otherwise().value])[0])


@dataclass(frozen=True, slots=True)
class Format:
    """The bit patterns that mark out a float type."""

    type: Scalar

    @property
    def word(self) -> Scalar:
        return unsigned(self.type.bits)

    @property
    def fraction_bits(self) -> int:
        return self.type.precision - 1

    @property
    def least_normal(self) -> int:
        return 1 << self.fraction_bits

    @property
    def sign(self) -> int:
        return 1 << (self.type.bits - 1)

    @property
    def infinity(self) -> int:
        return self.sign - self.least_normal

    @property
    def nan(self) -> int:
        return self.infinity | self.least_normal >> 1

    @property
    def least_exponent(self) -> int:
        """That of the smallest subnormal: -149 for f32."""
        return 2 - (self.sign >> self.type.precision) - self.fraction_bits


class Float:
    """A float, seen through its bits. Those of a narrow one are widened to a u32."""

    def __init__(self, value: Term) -> None:
        self.value, self.type, self.format = value, value.type, Format(value.type)
        self.bits = value.viewed(self.format.word).to(U32 if value.type.is_narrow_float else self.format.word)
        self.sign = self.bits & self.format.sign
        self.magnitude = self.bits ^ self.sign
        self.is_negative = self.sign.differs(0)
        self.is_zero = self.magnitude.equals(0)
        self.is_nan = self.magnitude > self.format.infinity
        self.is_ordinary = self.magnitude - 1 < self.format.infinity - 1  # finite, and not zero

    def with_magnitude(self, magnitude: Term) -> Term:
        return (magnitude | self.sign).viewed(self.type)

    def unpack(self) -> tuple[Term, Term]:
        """The magnitude as `significand * 2**exponent`, with a significand of full precision, even for a subnormal."""
        format = self.format
        steps = (self.magnitude >> format.fraction_bits).at_least(1) - 1
        significand = self.magnitude - (steps << format.fraction_bits)
        shift = significand.leading_zeros() - (significand.type.bits - self.type.precision)
        return significand << shift, steps.to(I32) + format.least_exponent - shift
