"""A correctly rounded `a * b + c`, which NumPy lacks.

Both widths add the exact parts with a last bit that is forced odd whenever the sum is inexact. That bit stands for
everything below it, so the final rounding is the only one that counts.
"""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from reducegen.ir.fold import fold
from reducegen.ir.ops import Const, Opcode
from reducegen.ir.types import F64

Floats = NDArray[Any]

_SAFE = 2.0**900  # up to here, and down to its inverse, splitting and multiplying lose nothing


def fused_multiply_add(a: Floats, b: Floats, c: Floats) -> Floats:
    if a.dtype == np.float32:
        return _add_rounding_to_odd(a.astype(np.float64) * b, c.astype(np.float64)).astype(np.float32)
    product, product_error = _exact_product(a, b)
    total, total_error = _exact_sum(c, product)
    result: Floats = total + _add_rounding_to_odd(total_error, product_error)
    is_safe = (np.abs(product) > 1 / _SAFE) & (np.abs(product) < _SAFE) & (np.abs(c) < _SAFE)
    is_safe &= (np.abs(a) < _SAFE) & (np.abs(b) < _SAFE)
    if is_safe.all():
        return result
    is_ordinary = np.isfinite(a) & np.isfinite(b) & (a != 0) & (b != 0)
    result = np.where(is_safe, result, np.where(is_ordinary, c, product + c))
    is_extreme = ~is_safe & is_ordinary & np.isfinite(c)
    triples = zip(*(np.broadcast_to(x, result.shape)[is_extreme].tolist() for x in (a, b, c)), strict=True)
    folded = (fold(Opcode.FMA, F64, [Const.of(F64, x) for x in triple]) for triple in triples)
    result[is_extreme] = [value.number for value in folded if value]
    return result


def _exact_sum(a: Floats, b: Floats) -> tuple[Floats, Floats]:
    total = a + b
    from_b = total - a
    return total, (a - (total - from_b)) + (b - from_b)


def _exact_product(a: Floats, b: Floats) -> tuple[Floats, Floats]:
    def halves(x: Floats) -> tuple[Floats, Floats]:
        scaled = x * (2.0**27 + 1)
        high = scaled - (scaled - x)
        return high, x - high

    product, (a_high, a_low), (b_high, b_low) = a * b, halves(a), halves(b)
    return product, ((a_high * b_high - product) + a_high * b_low + a_low * b_high) + a_low * b_low


def _add_rounding_to_odd(a: Floats, b: Floats) -> Floats:
    total, error = _exact_sum(a, b)
    bits = total.view(np.int64)
    is_inexact = np.abs(error) > 0
    towards_zero = bits - (is_inexact & ((error < 0) != (total < 0)))
    result: Floats = (towards_zero | is_inexact).view(np.float64)
    return result
