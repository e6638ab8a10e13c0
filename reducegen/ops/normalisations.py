"""Normalisations. Each result has the shape and the type of `x`."""

from __future__ import annotations

from typing import Any

import numpy as np

from reducegen.fusion.trace.dtypes import TraceError, computed_in
from reducegen.fusion.trace.elementary import power_of_two_near
from reducegen.fusion.trace.statistics import centred, exponential, like, one_over
from reducegen.ops.operation import Axis, array, number, operation


@operation
def softmax(x: Any, axis: Axis = -1) -> Any:
    """`exp(x) / sum(exp(x))`."""
    grown = exponential(_below_top(_floats("x", x), axis))
    return grown * (1 / grown.sum(axis, keepdims=True))


@operation
def log_softmax(x: Any, axis: Axis = -1) -> Any:
    """`x - logsumexp(x)`."""
    shifted = _below_top(_floats("x", x), axis)
    return shifted - np.log(exponential(shifted).sum(axis, keepdims=True))


@operation
def rms_norm(x: Any, weight: Any = None, eps: float | None = 1e-5) -> Any:
    """`x / sqrt(mean(x**2) + eps) * weight` over the last axis. None for `eps` is the epsilon of f32 or f64."""
    x, eps = _rows(x, eps)
    scale, _ = power_of_two_near(abs(x).max(-1, keepdims=True, initial=np.sqrt(abs(eps))))
    scaled = x * scale  # so that no square overflows or vanishes
    mean_square = (scaled * scaled).sum(-1, keepdims=True) * one_over(x.sizes[-1])
    return _finished(scaled, mean_square + eps * scale * scale, weight, None)


@operation
def layer_norm(x: Any, weight: Any = None, bias: Any = None, eps: float | None = 1e-5) -> Any:
    """`(x - mean(x)) / sqrt(var(x) + eps) * weight + bias` over the last axis."""
    x, eps = _rows(x, eps)
    distances, squares, scale, _ = centred(x, -1, np.sqrt(abs(eps)))
    spread = squares * one_over(x.sizes[-1]) + eps * scale * scale
    # Beside a huge row that is constant, eps vanishes in these units. The result is 0 all the same.
    return _finished(distances, np.where((spread == 0) & (eps > 0), 1, spread), weight, bias)


def _floats(name: str, value: object) -> Any:
    x = array(name, value)
    if not x.type.is_float:
        raise TraceError(f"argument `{name}` holds {x.type}, but this function takes f32, f16 and bf16, or f64")
    return x


def _below_top(x: Any, axis: Axis) -> Any:
    return x - x.max(axis, keepdims=True, initial=-np.inf if x.is_empty else None)


def _rows(x: Any, eps: object) -> tuple[Any, Any]:
    x = _floats("x", x)
    if not x.ndim:
        raise TraceError("this function works over the last axis, but `x` has none")
    return x, like(2.0 ** (1 - computed_in(x.type).precision) if eps is None else number("eps", eps), x)


def _finished(values: Any, spread: Any, weight: Any, bias: Any) -> Any:
    y = values * (1 / np.sqrt(spread))
    for name, given, function in (("weight", weight, np.multiply), ("bias", bias, np.add)):
        if given is not None:
            if (given := _floats(name, given)).sizes != y.sizes[-1:]:
                raise TraceError(
                    f"argument `{name}` has shape {given.sizes}, but the last axis of `x` needs {y.sizes[-1:]}"
                )
            y = function(y, given.widened(y.type))
    return y
