"""Normalisations. Each result has the shape and the type of `x`."""

from __future__ import annotations

from typing import Any

import numpy as np

from reducegen.fusion.trace.dtypes import TraceError, computed_in
from reducegen.fusion.trace.elementary import power_of_two_near
from reducegen.fusion.trace.statistics import centred, exponential, like, one_over
from reducegen.fusion.trace.tracking import kept, with_own_gradient
from reducegen.ops.operation import Axis, floats, number, operation


@operation
def softmax(x: Any, axis: Axis = -1) -> Any:
    """`exp(x) / sum(exp(x))`."""
    return _softmax(floats("x", x), axis)


@operation
def log_softmax(x: Any, axis: Axis = -1) -> Any:
    """`x - logsumexp(x)`."""
    return _log_softmax(floats("x", x), axis)


@operation
def rms_norm(x: Any, weight: Any = None, eps: float | None = 1e-5) -> Any:
    """`x / sqrt(mean(x**2) + eps) * weight` over the last axis. None for `eps` is the epsilon of f32 or f64."""
    return _finished(_by_root_mean_square(*_rows(x, eps)), weight, None)


@operation
def add_rms_norm(x: Any, residual: Any, weight: Any = None, eps: float | None = 1e-5) -> Any:
    """`(rms_norm(h, weight, eps), h)`, where `h` is `x + residual`, rounded to its type."""
    x, residual = floats("x", x), floats("residual", residual)
    if x.sizes != residual.sizes:
        raise TraceError(f"argument `residual` has shape {residual.sizes}, but `x` has shape {x.sizes}")
    total = x + residual
    total = kept(total.astype(total.dtype))  # one array to save, and not two
    return rms_norm(total, weight, eps), total


@operation
def layer_norm(x: Any, weight: Any = None, bias: Any = None, eps: float | None = 1e-5) -> Any:
    """`(x - mean(x)) / sqrt(var(x) + eps) * weight + bias` over the last axis."""
    return _finished(_standardised(*_rows(x, eps)), weight, bias)


def exponentials(x: Any, axis: Axis) -> tuple[Any, Any, Any]:
    """Each row's greatest element, the exponentials of the distances from it, and their sum."""
    top = kept(x.max(axis, keepdims=True, initial=-np.inf if x.is_empty else None))
    grown = exponential(x - top)
    return top, grown, kept(grown.sum(axis, keepdims=True))


@with_own_gradient
def _softmax(x: Any, axis: Axis) -> Any:
    _, grown, total = exponentials(x, axis)
    y = grown * (1 / total)
    return y, lambda grad: (np.where(x == -np.inf, 0, y * (grad - (grad * y).sum(axis, keepdims=True))),)


@with_own_gradient
def _log_softmax(x: Any, axis: Axis) -> Any:
    top, grown, total = exponentials(x, axis)

    def backward(grad: Any) -> Any:
        return (grad - np.where(x == -np.inf, 0, grown * (grad.sum(axis, keepdims=True) / total)),)

    return x - top - np.log(total), backward


@with_own_gradient
def _by_root_mean_square(x: Any, eps: Any) -> Any:
    scale = kept(power_of_two_near(abs(x).max(-1, keepdims=True, initial=np.sqrt(abs(eps))))[0])
    scaled = x * scale  # so that no square overflows or vanishes
    factor = kept(1 / np.sqrt(_mean(scaled * scaled) + eps * scale * scale))
    return (y := scaled * factor), lambda grad: _through_normalisation(grad, y, factor * scale)


@with_own_gradient
def _standardised(x: Any, eps: Any) -> Any:
    distances, squares, scale, _ = centred(x, -1, np.sqrt(abs(eps)))
    spread = squares * one_over(x.sizes[-1]) + eps * scale * scale
    # Beside a huge row that is constant, eps vanishes in these units. The result is 0 all the same.
    factor = kept(np.where((spread == 0) & (eps > 0), 0, 1 / np.sqrt(spread)))
    y, inverse_root = distances * factor, np.where(factor == 0, 1 / np.sqrt(eps), factor * scale)
    return y, lambda grad: _through_normalisation(grad, y, inverse_root, _mean(grad))


def _through_normalisation(grad: Any, y: Any, inverse_root: Any, mean: Any = None) -> Any:
    """The gradients of `x` and of `eps`."""
    along = _mean(grad * y)
    rest = grad - y * along if mean is None else grad - mean - y * along
    return rest * inverse_root, along * (inverse_root * inverse_root) * y.sizes[-1] * -0.5


def _mean(x: Any) -> Any:
    return x.sum(-1, keepdims=True) * one_over(x.sizes[-1])


def _rows(x: Any, eps: object) -> tuple[Any, Any]:
    x = floats("x", x)
    if not x.ndim:
        raise TraceError("this function works over the last axis, but `x` has none")
    return x, like(2.0 ** (1 - computed_in(x.type).precision) if eps is None else number("eps", eps), x)


def _finished(y: Any, weight: Any, bias: Any) -> Any:
    for name, given, function in (("weight", weight, np.multiply), ("bias", bias, np.add)):
        if given is not None:
            if (given := floats(name, given)).sizes != y.sizes[-1:]:
                raise TraceError(
                    f"argument `{name}` has shape {given.sizes}, but the last axis of `x` needs {y.sizes[-1:]}"
                )
            y = function(y, given.widened(y.type))
    return y
