"""The true sum by `fractions`, and values that make an inexact one show."""

import math
from fractions import Fraction

import ml_dtypes
import numpy as np

FLOATS = [np.dtype(type) for type in (np.float16, ml_dtypes.bfloat16, np.float32, np.float64)]


def true_sum(values, dtype):
    """Rounded once to nearest even, as a Python float."""
    values, info = [float(value) for value in values], ml_dtypes.finfo(dtype)
    if not all(map(math.isfinite, values)):
        return sum(value for value in values if not math.isfinite(value))
    if not (total := sum(map(Fraction, values))):
        return -0.0 if values and all(math.copysign(1, value) < 0 for value in values) else 0.0
    exponent = total.numerator.bit_length() - total.denominator.bit_length()
    exponent -= abs(total) < Fraction(2) ** exponent
    unit = Fraction(2) ** (max(exponent, info.minexp) - info.nmant)
    nearest = round(abs(total) / unit) * unit
    return (math.inf if nearest > Fraction(float(info.max)) else float(nearest)) * (1 if total > 0 else -1)


def true_sums(x, axis=None, dtype=None):
    axes = range(x.ndim) if axis is None else np.atleast_1d(axis).astype(int)
    moved, dtype = np.moveaxis(x, axes, range(-len(axes), 0)), dtype or x.dtype
    shape = moved.shape[: x.ndim - len(axes)]
    return (
        np.array([true_sum(moved[(*at, ...)].ravel(), dtype) for at in np.ndindex(shape)]).astype(dtype).reshape(shape)
    )


def any_finite(random, dtype, shape):
    """Random bits, so every exponent is as likely as any other."""
    bits = np.frombuffer(random.bytes(math.prod(shape) * dtype.itemsize), f"u{dtype.itemsize}").reshape(shape)
    infinity = np.array(np.inf, dtype).view(bits.dtype)
    return np.where(bits & infinity == infinity, bits & ~infinity, bits).view(dtype)


def cancelling(random, dtype, length):
    """Of every magnitude, but all cancel except a few small ones."""
    pairs = any_finite(random, dtype, (max(length - 3, 0) // 2,))
    return random.permutation(
        np.concatenate([pairs, -pairs, random.normal(size=length - 2 * len(pairs)).astype(dtype)])
    )


def assert_bits(got, expected):
    """Any NaN is as good as another."""
    assert (got.dtype, got.shape) == (expected.dtype, expected.shape)
    got, expected = (np.asarray(each).astype("f8").ravel().tolist() for each in (got, expected))
    assert [value.hex() for value in got] == [value.hex() for value in expected]
