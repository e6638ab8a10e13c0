"""The rules of maps. At a tie or a kink, each does what torch does."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from reducegen.fusion.gradient.backpropagation import rule_of
from reducegen.fusion.trace.array import converted, rounded, weak_or_traced
from reducegen.fusion.trace.statistics import exponential
from reducegen.fusion.trace.ufuncs import clipped, where

_LN2, _LN10 = math.log(2), math.log(10)

# Of the gradient, the result and the operand.
_UNARY: dict[str, Callable[[Any, Any, Any], Any]] = {
    "positive conjugate": lambda g, y, x: g,
    "negative": lambda g, y, x: -g,
    "floor ceil trunc rint sign": lambda g, y, x: 0,
    "absolute fabs": lambda g, y, x: g * where(x > 0, 1, where(x < 0, -1, np.zeros_like(x))),
    "square": lambda g, y, x: g * (2 * x),
    "reciprocal": lambda g, y, x: -g * (y * y),
    "sqrt": lambda g, y, x: g / (2 * y),
    "cbrt": lambda g, y, x: g / (3 * y * y),
    "exp": lambda g, y, x: g * y,
    "exp2": lambda g, y, x: g * y * _LN2,
    "expm1": lambda g, y, x: g * np.exp(x),
    "log": lambda g, y, x: g / x,
    "log2": lambda g, y, x: g / (x * _LN2),
    "log10": lambda g, y, x: g / (x * _LN10),
    "log1p": lambda g, y, x: g / (x + 1),
    "sin": lambda g, y, x: g * np.cos(x),
    "cos": lambda g, y, x: -g * np.sin(x),
    "tan": lambda g, y, x: g * (1 + y * y),
    "sinh": lambda g, y, x: g * np.cosh(x),
    "cosh": lambda g, y, x: g * np.sinh(x),
    "tanh": lambda g, y, x: g * (1 - y * y),
    "arcsin": lambda g, y, x: g / np.sqrt((1 - x) * (1 + x)),
    "arccos": lambda g, y, x: -g / np.sqrt((1 - x) * (1 + x)),
    "arctan": lambda g, y, x: g / (1 + x * x),
    "arcsinh": lambda g, y, x: g / np.hypot(x, 1),
    "arccosh": lambda g, y, x: g / (np.sqrt(x - 1) * np.sqrt(x + 1)),
    "arctanh": lambda g, y, x: g / ((1 - x) * (1 + x)),
    "deg2rad radians": lambda g, y, x: g * (math.pi / 180),
    "rad2deg degrees": lambda g, y, x: g * (180 / math.pi),
}


def _shared_at_ties(g: Any, a: Any, b: Any) -> Any:
    """Of the greater."""
    return where(a < b, 0, where(a == b, g * 0.5, g))


def _either(g: Any, is_first: Any) -> tuple[Any, Any]:
    return where(is_first, g, 0), where(is_first, 0, g)


def _share_of_exponentials(a: Any, b: Any, exp: Any) -> Any:
    """A masked term has none, even beside another."""
    return where(a == -math.inf, 0, 1 / (1 + exp(where(a == b, 0, b - a))))


def _unless_zero(divisor: Any, numerator: Any) -> Any:
    return where(divisor == 0, 0, numerator / divisor)


def _arctan2(g: Any, y: Any, a: Any, b: Any) -> tuple[Any, Any]:
    radius = np.hypot(a, b)
    scale = _unless_zero(radius, g)
    return scale * _unless_zero(radius, b), -scale * _unless_zero(radius, a)


_BINARY: dict[str, Callable[[Any, Any, Any, Any], Any]] = {
    "add": lambda g, y, a, b: (g, g),
    "subtract": lambda g, y, a, b: (g, -g),
    "multiply": lambda g, y, a, b: (g * b, g * a),
    "divide": lambda g, y, a, b: (g / b, -(g / b) * y),
    "maximum": lambda g, y, a, b: (_shared_at_ties(g, a, b), _shared_at_ties(g, b, a)),
    "minimum": lambda g, y, a, b: (_shared_at_ties(g, b, a), _shared_at_ties(g, a, b)),
    "fmax": lambda g, y, a, b: _either(g, (a >= b) | np.isnan(b)),
    "fmin": lambda g, y, a, b: _either(g, (a <= b) | np.isnan(b)),
    "copysign": lambda g, y, a, b: (where(a == 0, 0, where(np.signbit(a) == np.signbit(b), g, -g)), 0),
    "heaviside": lambda g, y, a, b: (0, where(a == 0, g, 0)),
    "fmod": lambda g, y, a, b: (g, -g * np.rint((a - y) / b)),
    "remainder": lambda g, y, a, b: (g, -g * np.floor_divide(a, b)),
    "floor_divide": lambda g, y, a, b: (0, 0),
    "hypot": lambda g, y, a, b: (g * _unless_zero(y, a), g * _unless_zero(y, b)),
    "arctan2": _arctan2,
    "logaddexp": lambda g, y, a, b: [g * _share_of_exponentials(*pair, np.exp) for pair in ((a, b), (b, a))],
    "logaddexp2": lambda g, y, a, b: [g * _share_of_exponentials(*pair, np.exp2) for pair in ((a, b), (b, a))],
}


def _operands(y: Any, given: Any) -> list[Any]:
    return [converted(weak_or_traced(value), y.type, y.sizes) for value in given]


for _names, _unary in _UNARY.items():
    rule_of(*(getattr(np, name) for name in _names.split()))(
        lambda g, y, *given, dtype=None, rule=_unary: (rule(g, y, *_operands(y, given)),)
    )
for _name, _binary in _BINARY.items():
    rule_of(getattr(np, _name))(lambda g, y, *given, dtype=None, rule=_binary: rule(g, y, *_operands(y, given)))
rule_of(converted, rounded)(lambda g, *_: (g,))
rule_of(exponential)(lambda g, y, x: (g * y,))
rule_of(where)(lambda g, y, condition, *_: (None, *_either(g, condition)))
rule_of(np.modf)(lambda g, *_, dtype=None: (0 if g[0] is None else g[0],))


@rule_of(np.divmod)
def _divmod(grads: Any, results: Any, *_: Any, dtype: Any = None) -> Any:
    return (0, 0) if grads[1] is None else (grads[1], -grads[1] * results[0])


@rule_of(np.power, np.float_power)
def _power(g: Any, y: Any, base: Any, exponent: Any, dtype: Any = None) -> Any:
    a, b = _operands(y, (base, exponent))
    if isinstance(exponent, int | float):  # a known one is multiplied out
        return (0 if exponent == 0 else g * (exponent * a ** (exponent - 1)),)
    return where(b == 0, 0, g * (b * a ** (b - 1))), where((a == 0) & (b >= 0), 0, g * (y * np.log(a)))


@rule_of(clipped)
def _clip(g: Any, y: Any, *given: Any) -> Any:
    """At a bound, all of it goes to the array."""
    bounds = (bound if bound is not None else side * math.inf for bound, side in zip(given[1:], (-1, 1), strict=True))
    a, low, high = _operands(y, (given[0], *bounds))
    return [
        where(gets, g, 0) for gets in ((a >= low) & (a <= high), (a < low) & (low < high), (a > high) | (high < low))
    ]
