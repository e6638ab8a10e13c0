"""The scalar types, and their values as bit patterns."""

from __future__ import annotations

import math
import struct
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

Number = int | float

FP8_NAN = 0x7F  # the one NaN that a conversion to FP8 gives, as NVIDIA's instruction does


@dataclass(frozen=True, eq=False, repr=False)
class Scalar:
    """A row of the table below. They compare by identity."""

    name: str
    kind: Literal["bool", "signed", "unsigned", "float"]
    bits: int
    precision: int  # significant bits, apart from the sign
    dtype_name: str  # in NumPy with ml_dtypes, torch, JAX and CuPy
    dlpack_code: int  # its `DLDataTypeCode`
    struct_format: str | None  # for Python's `struct`, if that has the type
    is_finite: bool = False  # a float with no infinity: its top exponent holds numbers, and one NaN

    def __reduce__(self) -> str:
        return self.name.upper()  # a pickle or a copy gives the very same object

    def __repr__(self) -> str:
        return self.name

    @cached_property
    def is_float(self) -> bool:
        return self.kind == "float"

    @cached_property
    def is_signed(self) -> bool:
        return self.kind == "signed"

    @cached_property
    def is_integer(self) -> bool:
        return self.kind in ("signed", "unsigned")

    @cached_property
    def is_half(self) -> bool:
        return self.is_float and self.bits == 16

    @cached_property
    def is_fp8(self) -> bool:
        return self.is_float and self.bits == 8

    @cached_property
    def carrier(self) -> Scalar:
        """The type in which a collective works on it, and in which a narrow float is computed."""
        if self is BOOL or self.bits >= 32:
            return self
        return F32 if self.is_float else I32 if self.is_signed else U32

    @cached_property
    def is_narrow_float(self) -> bool:
        """Whether it is only moved and converted."""
        return self.is_float and self.bits < 32

    @cached_property
    def bytes(self) -> int:
        return max(1, self.bits // 8)

    @cached_property
    def lowest(self) -> Number:
        return -self.highest if self.is_float else -(1 << self.precision) if self.is_signed else 0

    @cached_property
    def highest(self) -> Number:
        if not self.is_float:
            return (1 << self.precision) - 1
        return self.greatest_finite if self.is_finite else math.inf

    @cached_property
    def greatest_finite(self) -> float:
        """Of a float."""
        return math.ldexp((1 << self.precision) - 1 - self.is_finite, self.bias + self.is_finite + 1 - self.precision)

    @cached_property
    def bias(self) -> int:
        """Of a float's exponent."""
        return (1 << (self.bits - self.precision - 1)) - 1

    def is_overflowed_by(self, number: Number) -> bool:
        """Whether a float type would make an infinity of a finite number, or NaN of any."""
        held = self._round(number)
        return held != number and number == number and not math.isfinite(held)

    def widens_to(self, other: Scalar) -> bool:
        """Whether `other` holds every value of this type exactly."""
        if self is other:
            return True
        if self is BOOL or other.bits <= self.bits or self.precision > other.precision:
            return False
        return other.is_float or (self.is_integer and other.lowest <= self.lowest)

    def encode(self, number: Number) -> int:
        """The bits of `number`: integers wrap, and floats round to the nearest, ties to even."""
        if not self.is_float:
            return int(number) & ((1 << self.bits) - 1)
        rounded = self._round(number)
        if self.is_fp8 and math.isnan(rounded):
            return FP8_NAN
        if self.is_finite:
            half = F16.encode(math.ldexp(rounded, self.bias - F16.bias))
            return half >> 8 & 0x80 | half >> (F16.precision - self.precision) & 0x7F
        if self.struct_format is None:
            return self._longer.encode(rounded) >> (self._longer.bits - self.bits)
        return int.from_bytes(struct.pack(f"<{self.struct_format}", rounded), "little")

    def decode(self, bits: int) -> Number:
        if self.is_finite:
            half = (bits & 0x80) << 8 | (bits & 0x7F) << (F16.precision - self.precision)
            return math.nan if bits & 0x7F == FP8_NAN else math.ldexp(F16.decode(half), F16.bias - self.bias)
        if self.struct_format is None:
            return self._longer.decode(bits << (self._longer.bits - self.bits))
        if self.is_float:
            return float(struct.unpack(f"<{self.struct_format}", bits.to_bytes(self.bytes, "little"))[0])
        return bits - (1 << self.bits) if bits > self.highest else bits

    @cached_property
    def _longer(self) -> Scalar:
        """The float with the same exponent, whose high bits this one is: f32 for bf16, and f16 for f8e5m2."""
        (longer,) = (each for each in (F16, F32) if each.bits - each.precision == self.bits - self.precision)
        return longer

    def _round(self, number: Number) -> float:
        """Rounds in integer arithmetic, so that a large integer is not first rounded to a Python float."""
        if isinstance(number, float) and (self is F64 or number == 0 or not math.isfinite(number)):
            return math.nan if self.is_finite and number else number
        top_exponent = self.bias + 1 + self.is_finite
        significand, denominator = abs(number).as_integer_ratio()
        exponent = 1 - denominator.bit_length()
        excess = max(significand.bit_length() - self.precision, 2 - self.bias - self.precision - exponent)
        if excess > 0:
            significand = (significand + (1 << (excess - 1)) - 1 + (significand >> excess & 1)) >> excess
            exponent += excess
        overflows = significand and significand.bit_length() + exponent > top_exponent
        magnitude = math.inf if overflows else math.ldexp(significand, exponent)
        if magnitude > self.highest:
            return math.nan
        return -magnitude if number < 0 else magnitude


BOOL = Scalar("bool", "bool", 1, 1, "bool", 6, "?")
I8 = Scalar("i8", "signed", 8, 7, "int8", 0, "b")
U8 = Scalar("u8", "unsigned", 8, 8, "uint8", 1, "B")
I16 = Scalar("i16", "signed", 16, 15, "int16", 0, "h")
U16 = Scalar("u16", "unsigned", 16, 16, "uint16", 1, "H")
I32 = Scalar("i32", "signed", 32, 31, "int32", 0, "i")
U32 = Scalar("u32", "unsigned", 32, 32, "uint32", 1, "I")
I64 = Scalar("i64", "signed", 64, 63, "int64", 0, "q")
U64 = Scalar("u64", "unsigned", 64, 64, "uint64", 1, "Q")
F8E4M3FN = Scalar("f8e4m3fn", "float", 8, 4, "float8_e4m3fn", 10, None, is_finite=True)
F8E5M2 = Scalar("f8e5m2", "float", 8, 3, "float8_e5m2", 12, None)
F16 = Scalar("f16", "float", 16, 11, "float16", 2, "e")
BF16 = Scalar("bf16", "float", 16, 8, "bfloat16", 4, None)
F32 = Scalar("f32", "float", 32, 24, "float32", 2, "f")
F64 = Scalar("f64", "float", 64, 53, "float64", 2, "d")

SCALARS = {
    scalar.name: scalar
    for scalar in (BOOL, I8, U8, I16, U16, I32, U32, I64, U64, F8E4M3FN, F8E5M2, F16, BF16, F32, F64)
}
BY_DTYPE_NAME = {scalar.dtype_name: scalar for scalar in SCALARS.values()}
BY_DLPACK = {(scalar.dlpack_code, 8 * scalar.bytes): scalar for scalar in SCALARS.values()}  # by code and bits


def unsigned(bits: int) -> Scalar:
    return SCALARS[f"u{bits}"]


def signed(bits: int) -> Scalar:
    return SCALARS[f"i{bits}"]
