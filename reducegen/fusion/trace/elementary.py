"""The float ufuncs that the language lacks, from those that it has. Each is within a few ulp."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from reducegen.fusion.trace.array import Traced
from reducegen.fusion.trace.tracking import detached
from reducegen.fusion.trace.ufuncs import bits_of, ufunc, where, with_bits

_HUGE = 2.0**28  # from here, 1 is lost beside a square


def power_of_two_near(magnitude: Traced) -> tuple[Traced, Traced]:
    """A normal power of two that brings a finite magnitude below 4, and its inverse. Multiplying by one is exact."""
    magnitude = detached(magnitude)
    type = magnitude.node.type
    step = 1 << (type.precision - 1)
    top = type.encode(math.inf)
    exponent = np.clip(bits_of(magnitude) & top, step, top - 2 * step)
    return with_bits(top - step - exponent, magnitude), with_bits(exponent, magnitude)


def _hypot(a: Any, b: Any) -> Any:
    scale, inverse = power_of_two_near(np.maximum(abs(a), abs(b)))
    return where(np.isinf(a) | np.isinf(b), math.inf, np.sqrt((a * scale) ** 2 + (b * scale) ** 2) * inverse)


def _gap(a: Any, b: Any) -> Any:
    """-|a - b|, and 0 for equal infinities."""
    return where(a == b, 0, -abs(a - b))


def _half_exp(magnitude: Any) -> Any:
    """exp(x) / 2, which is finite a little further than exp(x)."""
    root = np.exp(magnitude / 2)
    return root / 2 * root


def _sinh(x: Any) -> Any:
    grown = np.expm1(abs(x))
    return np.copysign(where(abs(x) < 20, (grown + grown / (grown + 1)) / 2, _half_exp(abs(x))), x)


def _cosh(x: Any) -> Any:
    grown = np.exp(abs(x))
    return where(abs(x) < 20, (grown + 1 / grown) / 2, _half_exp(abs(x)))


def _arcsinh(x: Any) -> Any:
    a = abs(x)
    return np.copysign(where(a < _HUGE, np.log1p(a + a * a / (1 + np.sqrt(1 + a * a))), np.log(a) + math.log(2)), x)


def _arccosh(x: Any) -> Any:
    t = where(x < 1, math.nan, x - 1)
    return where(x < _HUGE, np.log1p(t + np.sqrt(t * (t + 2))), np.log(x) + math.log(2))


def _cbrt(x: Any) -> Any:
    guess = abs(x) ** (1 / 3)
    better = guess + (abs(x) / (guess * guess) - guess) / 3  # Newton's step: 1 / 3 is not exact
    return np.copysign(where(np.isfinite(better), better, guess), x)


def _arctan2(y: Any, x: Any) -> Any:
    """Folds the angle to within pi / 8 of 0 or pi / 4, where Taylor's series serves."""
    low, high = np.minimum(abs(y), abs(x)), np.maximum(abs(y), abs(x))
    ratio = where(high == 0, 0, where(low == high, 1, low / high))
    is_far = ratio > math.tan(math.pi / 8)
    t = where(is_far, (ratio - 1) / (ratio + 1), ratio)
    tail: Any = 0
    for term in range(y.node.type.precision * 2 // 5, 0, -1):
        tail = (tail + (-1) ** term / (2 * term + 1)) * (t * t)
    angle = where(is_far, t + t * tail + math.pi / 4, t + t * tail)
    angle = where(abs(y) > abs(x), math.pi / 2 - angle, angle)
    return np.copysign(where(np.signbit(x), math.pi - angle, angle), y)


ufunc(np.hypot, _hypot)
ufunc(np.logaddexp, lambda a, b: np.maximum(a, b) + np.log1p(np.exp(_gap(a, b))))
ufunc(np.logaddexp2, lambda a, b: np.maximum(a, b) + np.log1p(np.exp2(_gap(a, b))) / math.log(2))
ufunc(np.sinh, _sinh)
ufunc(np.cosh, _cosh)
ufunc(np.arcsinh, _arcsinh)
ufunc(np.arccosh, _arccosh)
ufunc(np.arctanh, lambda x: np.copysign(np.log1p(2 * abs(x) / (1 - abs(x))) / 2, x))
ufunc(np.cbrt, _cbrt)
ufunc(np.arctan2, _arctan2)
ufunc(np.arctan, lambda x: _arctan2(x, np.ones_like(x)))
ufunc(np.arcsin, lambda x: _arctan2(x, np.sqrt((1 - x) * (1 + x))))
ufunc(np.arccos, lambda x: _arctan2(np.sqrt((1 - x) * (1 + x)), x))
