"""The rules of reductions. Equal extremes share their gradient evenly, as in `torch.amax`."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from reducegen.fusion.gradient.backpropagation import rule_of
from reducegen.fusion.trace.array import Traced, some_axes
from reducegen.fusion.trace.reducing import count_along, reduce_with
from reducegen.fusion.trace.shaping import expand_dims
from reducegen.fusion.trace.statistics import as_float, centred, magnitude, norm_of_parts, one_over, spread
from reducegen.fusion.trace.ufuncs import where

Reduce = Callable[[str, Any], Any]  # with "add" or "mul": for each element, the total of its row


def with_axes(total: Any, a: Traced, axis: Any) -> Any:
    """As `keepdims` would have left it."""
    return total if total.ndim == a.ndim else expand_dims(total, some_axes(axis, a.sizes))


def through_total(operator: str, g: Any, y: Any, a: Any, reduce: Reduce) -> Any:
    """For a built-in operator. `g` and `y` broadcast against `a`."""
    if operator == "add":
        return g
    if operator == "mul":
        is_zero = a == 0
        zeros, rest = reduce("add", is_zero.astype(np.int32)), reduce("mul", where(is_zero, 1, a))
        return g * where(zeros == 0, rest / a, where(is_zero & (zeros == 1), rest, 0))
    wins = (a == y) | (np.isnan(a) & np.isnan(y))
    return where(wins, g / reduce("add", wins.astype(np.int32)).widened(g.type), 0)


def _along(axis: Any, operator: str, a: Traced) -> Traced:
    return reduce_with(operator, a, axis, True, int(operator == "mul"))


@rule_of(reduce_with)
def _reduce_with(g: Any, y: Any, operator: str, a: Traced, axis: Any, *_: object) -> Any:
    return None, through_total(operator, with_axes(g, a, axis), with_axes(y, a, axis), a, partial(_along, axis))


@rule_of(spread)
def _spread(g: Any, y: Any, is_root: bool, a: Any, axis: Any, dtype: Any, ddof: Any, keepdims: bool) -> Any:
    if a.is_empty:
        return None, 0
    g, y = with_axes(g, a, axis), with_axes(y, a, axis)
    distances, _, scale, inverse = centred(as_float(a, dtype), axis)
    g = g * one_over(count_along(a, axis), ddof)
    return None, distances * (where(y == 0, 0, g / (y * scale)) if is_root else g * 2 * inverse)


@rule_of(norm_of_parts)
def _norm(g: Any, y: Any, parts: list[Any], axis: Any, ord: Any, keepdims: bool) -> Any:
    g, y, size = with_axes(g, parts[0], axis), with_axes(y, parts[0], axis), magnitude(parts)
    if ord == 0:
        return ([0] * len(parts),)
    if ord == 2:
        return ([part * where(y == 0, 0, g / y) for part in parts],)
    if math.isinf(ord):
        g = through_total("max", g, y, size, partial(_along, axis))
    elif ord != 1:
        g = where(y == 0, 0, g * (size / y) ** (ord - 1))
    return ([where(size == 0, 0, g * (part / size if len(parts) > 1 else np.sign(part))) for part in parts],)
