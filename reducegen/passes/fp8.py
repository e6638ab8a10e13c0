"""Writes the conversions between f32 and FP8 in what the target has.

The language overflows to infinity, or to NaN in a type that has none. NVIDIA's instruction saturates, so it gets a
correction, unless the source clamps its operand anyway. On other targets no FP8 conversion is left afterwards.
"""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace

from reducegen.ir.builder import Builder
from reducegen.ir.ops import Compute, Const, Kernel, Op, Opcode, Operand, walk
from reducegen.ir.rewrite import substitute
from reducegen.ir.types import F16, F32, FP8_NAN, U8, U16, U32, Scalar
from reducegen.targets import Feature, Target

_SIGN = 0x80
_FRACTION_BITS = F32.precision - 1


def expand_fp8_conversions(kernel: Kernel, target: Target) -> Kernel:
    if not any(_converts_fp8(op) for region in (kernel.prologue, kernel.body) for op in walk(region)):
        return kernel
    is_native = Feature.FP8 in target.features
    definitions: dict[Operand, Compute] = {op.results[0]: op for op in walk(kernel.body) if isinstance(op, Compute)}

    def expanded(op: Op) -> Sequence[Op] | None:
        if not (isinstance(op, Compute) and _converts_fp8(op)):
            return None
        b, (value,), type = Builder(op.span), op.operands, op.results[0].type
        if value.type.is_fp8:
            if is_native:
                return None
            result = _widened(b, value)
        elif not is_native:
            result = _rounded(b, value, type)
        elif unclamped := _before_clamp(value, type.greatest_finite, definitions):
            result = b.compute(Opcode.SATURATE, unclamped, type=type)
        else:
            result = _saturated_and_corrected(b, value, type)
        return [*b.ops, replace(op, opcode=Opcode.COPY, operands=(result,))]

    return replace(kernel, prologue=substitute(kernel.prologue, expanded), body=substitute(kernel.body, expanded))


def _converts_fp8(op: Op) -> bool:
    is_conversion = isinstance(op, Compute) and op.opcode is Opcode.CONVERT
    return is_conversion and (op.operands[0].type.is_fp8 or op.results[0].type.is_fp8)


def _before_clamp(value: Operand, bound: float, definitions: Mapping[Operand, Compute]) -> Operand | None:
    """The x of `clamp(x, -bound, bound)`, whichever side is cut first."""
    limits = {Opcode.MIN: Const.of(F32, bound), Opcode.MAX: Const.of(F32, -bound)}
    while limits:
        op = definitions.get(value)
        if op is None or (limit := limits.pop(op.opcode, None)) not in op.operands:
            return None
        value = op.operands[op.operands[0] == limit]
    return value


def _saturated_and_corrected(b: Builder, value: Operand, type: Scalar) -> Operand:
    halfway, magnitude = _halfway_past_greatest(type), b.compute(Opcode.ABS, value)
    if type.is_finite:
        overflows = b.lt(halfway, magnitude)
        return b.compute(Opcode.SATURATE, b.select(overflows, Const.of(F32, math.nan), value), type=type)
    bits = b.bitcast(b.compute(Opcode.SATURATE, value, type=type), U8)
    return b.bitcast(b.add(bits, b.convert(b.le(halfway, magnitude), U8)), type)  # infinity follows the greatest


def _widened(b: Builder, value: Operand) -> Operand:
    """By way of an f16 with the same exponent field, so that subnormals need no case of their own."""
    type = value.type
    bits = b.convert(b.bitcast(value, U8), U16)
    if not type.is_finite:
        return b.convert(b.bitcast(b.shl(bits, 8), F16), F32)
    magnitude = b.and_(bits, _SIGN - 1)
    half = b.or_(b.shl(b.and_(bits, _SIGN), 8), b.shl(magnitude, F16.precision - type.precision))
    number = b.mul(b.convert(b.bitcast(half, F16), F32), 2.0 ** (F16.bias - type.bias))
    return b.select(b.ne(magnitude, FP8_NAN), number, math.nan)


def _rounded(b: Builder, value: Operand, type: Scalar) -> Operand:
    bits, dropped = b.bitcast(value, U32), F32.precision - type.precision
    magnitude, least_normal = b.and_(bits, (1 << 31) - 1), 2.0 ** (1 - type.bias)
    rebased = b.add(magnitude, (1 << dropped - 1) - 1 - ((F32.bias - type.bias) << _FRACTION_BITS))
    normal = b.shr(b.add(rebased, b.and_(b.shr(bits, dropped), 1)), dropped)
    # Beside this number, f32 steps by FP8's least subnormal. So the sum's low byte is the result.
    subnormal = b.bitcast(b.add(b.bitcast(magnitude, F32), least_normal * 2**dropped), U32)
    if not type.is_finite:
        normal = b.compute(Opcode.MIN, normal, type.encode(math.inf))
    code = b.select(b.lt(magnitude, F32.encode(least_normal)), subnormal, normal)
    is_number = b.le(magnitude, F32.encode(_halfway_past_greatest(type) if type.is_finite else math.inf))
    signed = b.or_(code, b.and_(b.shr(bits, 24), _SIGN))
    return b.bitcast(b.convert(b.select(is_number, signed, FP8_NAN), U8), type)


def _halfway_past_greatest(type: Scalar) -> float:
    """Where overflow starts. The tie goes to the even side: down in f8e4m3fn, and up in f8e5m2."""
    greatest = type.greatest_finite
    return greatest + (greatest - type.decode(type.encode(greatest) - 1)) / 2
