"""The scalar operations on NumPy arrays, bit for bit as a GPU does them."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import ml_dtypes  # noqa: F401 (it gives NumPy the names of its types)
import numpy as np
from numpy.typing import NDArray

from reducegen.ir.ops import Const, Opcode
from reducegen.ir.types import FP8_NAN, SCALARS, Scalar
from reducegen.sim.fma import fused_multiply_add

Data = NDArray[Any]

DTYPES: dict[Scalar, np.dtype[Any]] = {type: np.dtype(type.dtype_name) for type in SCALARS.values()}
_UNSIGNED = {size: np.dtype(f"u{size}") for size in (1, 2, 4, 8)}


def constant(value: Const) -> Data:
    return np.full((1, 1), value.bits, f"u{value.type.bytes}").view(DTYPES[value.type])


def bits_of(data: Data) -> Data:
    return data.view(_UNSIGNED[data.itemsize])


def compute(opcode: Opcode, type: Scalar, operands: list[Data]) -> Data:
    if operation := _OPERATIONS.get(opcode):
        return operation(*operands)
    return _CONVERSIONS[opcode](operands[0], type)


def _convert(data: Data, type: Scalar) -> Data:
    if type.is_fp8:
        return np.where(np.isnan(rounded := data.astype(DTYPES[type])), FP8_NAN, bits_of(rounded)).view(DTYPES[type])
    if not (type.is_integer and data.dtype.kind == "f"):
        return data.astype(DTYPES[type])
    too_high, too_low = data >= 2.0**type.precision, data <= type.lowest
    converted = np.where(too_high | too_low | np.isnan(data), 0, data).astype(DTYPES[type])
    converted[too_high], converted[too_low] = type.highest, type.lowest
    return converted


def _divide(dividend: Data, divisor: Data) -> Data:
    if dividend.dtype.kind == "f":
        return dividend / divisor
    quotient: Data = (dividend - np.fmod(dividend, divisor)) // divisor
    return quotient


def _extreme(choose: np.ufunc, merge_zeros: np.ufunc) -> Callable[[Data, Data], Data]:
    def apply(left: Data, right: Data) -> Data:
        result: Data = choose(left, right)
        if left.dtype.kind != "f":
            return result
        return np.where(left == right, merge_zeros(bits_of(left), bits_of(right)).view(left.dtype), result)

    return apply


def _skipping_nan(extreme: Callable[[Data, Data], Data]) -> Callable[[Data, Data], Data]:
    # Not np.fmin and np.fmax, which let a signalling NaN through.
    return lambda left, right: np.where(np.isnan(left), right, np.where(np.isnan(right), left, extreme(left, right)))


def _leading_zeros(data: Data) -> Data:
    smeared = bits_of(data)
    for level in range((8 * data.itemsize).bit_length() - 1):
        smeared = smeared | smeared >> (1 << level)
    return np.bitwise_count(~smeared).astype(data.dtype)


def _approximate(function: Callable[[Data], Data]) -> Callable[[Data], Data]:
    """The true value, with subnormals flushed to zero as the hardware's approximations do."""

    def flush(data: Data) -> Data:
        return np.where(np.abs(data) < np.finfo(np.float32).tiny, data * 0, data)

    return lambda data: flush(function(flush(data).astype(np.float64)).astype(np.float32))


_minimum, _maximum = _extreme(np.minimum, np.bitwise_or), _extreme(np.maximum, np.bitwise_and)
_OPERATIONS: dict[Opcode, Callable[..., Data]] = {
    Opcode.ADD: np.add,
    Opcode.SUB: np.subtract,
    Opcode.MUL: np.multiply,
    Opcode.DIV: _divide,
    Opcode.REM: np.fmod,
    Opcode.NEG: np.negative,
    Opcode.ABS: np.abs,
    Opcode.MIN: _minimum,
    Opcode.MAX: _maximum,
    Opcode.NANMIN: _skipping_nan(_minimum),
    Opcode.NANMAX: _skipping_nan(_maximum),
    Opcode.AND: np.bitwise_and,
    Opcode.OR: np.bitwise_or,
    Opcode.XOR: np.bitwise_xor,
    Opcode.SHL: np.left_shift,
    Opcode.SHR: np.right_shift,
    Opcode.POPCOUNT: lambda data: np.bitwise_count(bits_of(data)).astype(data.dtype),
    Opcode.LEADING_ZEROS: _leading_zeros,
    Opcode.EQ: np.equal,
    Opcode.NE: np.not_equal,
    Opcode.LT: np.less,
    Opcode.LE: np.less_equal,
    Opcode.FMA: fused_multiply_add,
    Opcode.SQRT: np.sqrt,
    Opcode.FLOOR: np.floor,
    Opcode.CEIL: np.ceil,
    Opcode.TRUNC: np.trunc,
    Opcode.ROUND: np.rint,
    Opcode.FAST_EXP2: _approximate(np.exp2),
    Opcode.FAST_LOG2: _approximate(np.log2),
    Opcode.FAST_RCP: _approximate(np.reciprocal),
    Opcode.FAST_RSQRT: _approximate(lambda data: 1 / np.sqrt(data)),
    Opcode.FAST_SIN: _approximate(np.sin),
    Opcode.FAST_COS: _approximate(np.cos),
    Opcode.SELECT: np.where,
    Opcode.COPY: np.asarray,
}
_CONVERSIONS: dict[Opcode, Callable[[Data, Scalar], Data]] = {
    Opcode.CONVERT: _convert,
    Opcode.SATURATE: lambda data, type: _convert(np.clip(data, -type.greatest_finite, type.greatest_finite), type),
    Opcode.BITCAST: lambda data, type: data.view(DTYPES[type]),
}
