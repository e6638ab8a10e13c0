"""Ready-made reductions and normalisations, written in .rk.

Each takes a NumPy, torch, CuPy or JAX array and returns one of the same kind. `device` says where arrays on the host
run, and `stream` is for arrays on a GPU, as in a kernel's call.
"""

from __future__ import annotations

from typing import Any

from reducegen.ops.dispatch import normalise, reduce

__all__ = ["argmax", "argmin", "layer_norm", "max", "min", "rms_norm", "softmax", "sum"]


def sum(x: Any, axis: int | None = None, *, keepdims: bool = False, device: str = "auto", stream: Any = None) -> Any:
    """Integers and bool are summed in 64 bits, and f16 and bf16 in f32."""
    return reduce("sum", x, axis, keepdims, device, stream)


def min(x: Any, axis: int | None = None, *, keepdims: bool = False, device: str = "auto", stream: Any = None) -> Any:
    """NaN if any element is NaN."""
    return reduce("min", x, axis, keepdims, device, stream)


def max(x: Any, axis: int | None = None, *, keepdims: bool = False, device: str = "auto", stream: Any = None) -> Any:
    """NaN if any element is NaN."""
    return reduce("max", x, axis, keepdims, device, stream)


def argmin(x: Any, axis: int | None = None, *, keepdims: bool = False, device: str = "auto", stream: Any = None) -> Any:
    """The first NaN, or else the first least element, as an i64."""
    return reduce("argmin", x, axis, keepdims, device, stream)


def argmax(x: Any, axis: int | None = None, *, keepdims: bool = False, device: str = "auto", stream: Any = None) -> Any:
    """The first NaN, or else the first greatest element, as an i64."""
    return reduce("argmax", x, axis, keepdims, device, stream)


def softmax(x: Any, *, device: str = "auto", stream: Any = None) -> Any:
    """`exp(x) / sum(exp(x))` over the last axis."""
    return normalise("softmax", x, None, None, 0.0, device, stream)


def rms_norm(x: Any, weight: Any = None, eps: float | None = 1e-5, *, device: str = "auto", stream: Any = None) -> Any:
    """`x / sqrt(mean(x**2) + eps) * weight` over the last axis."""
    return normalise("rms_norm", x, weight, None, eps, device, stream)


def layer_norm(
    x: Any, weight: Any = None, bias: Any = None, eps: float = 1e-5, *, device: str = "auto", stream: Any = None
) -> Any:
    """`(x - mean(x)) / sqrt(var(x) + eps) * weight + bias` over the last axis."""
    return normalise("layer_norm", x, weight, bias, eps, device, stream)
