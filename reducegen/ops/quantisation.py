"""Symmetric quantisation to 8 bits, with a scale for each row or for each group along it."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from reducegen.fusion.trace.dtypes import TraceError, scalar_of
from reducegen.fusion.trace.tracking import detached
from reducegen.ir.types import I8, Scalar
from reducegen.ops.operation import array, operation
from reducegen.sim import DTYPES

_LEAST_SCALE = 2.0**-126  # the least normal f32, so that the reciprocal is finite
_ROUNDER = 1.5 * 2**23  # beside it, f32 steps by 1, and a sum's low bits are the nearest integer


@operation
def quantise(x: Any, dtype: Any, group: int | None = None) -> Any:
    """`(q, scales)`, where `x` is about `q * scales`. `dtype` is int8, float8_e4m3fn or float8_e5m2.

    Each run of `group` elements along the last axis has one f32 scale. With None, the whole row has.
    """
    x, type = array("x", x), scalar_of(dtype)
    if not x.type.is_float or not x.ndim:
        raise TraceError(f"argument `x` must hold rows of floats, not {x.dtype} of shape {x.sizes}")
    if type is not I8 and not type.is_fp8:
        raise TraceError(f"`dtype` must be int8, float8_e4m3fn or float8_e5m2, not {dtype and DTYPES[type]}")
    if group is not None and (isinstance(group, bool) or not isinstance(group, int | np.integer) or group < 1):
        raise TraceError("`group` must be None, or an int of at least 1")
    x, (*outer, length) = detached(x).astype(np.float32), x.sizes
    if group is None:
        scales = _scales(x, type)
        return _rounded(x, 1 / scales, type), scales
    group = int(group)
    count = (length + group - 1) // group
    if length % group == 0:
        groups = x.reshape(*outer, count, group)
        scales = _scales(groups, type)
        return _rounded(groups, 1 / scales, type).reshape(x.sizes), scales[..., 0]
    padded = np.pad(x, [*[(0, 0)] * len(outer), (0, -x.shape[-1] % group)])
    scales = _scales(padded.reshape(*outer, count, group), type)[..., 0]
    return _rounded(x, np.repeat(1 / scales, group, -1)[..., : x.shape[-1]], type), scales


def _scales(x: Any, type: Scalar) -> Any:
    magnitude = abs(x).max(-1, keepdims=True, initial=0 if x.is_empty else None)
    scales = np.maximum(magnitude / (type.highest if type is I8 else type.greatest_finite), _LEAST_SCALE)
    return np.where(np.isfinite(magnitude), scales, math.nan)


def _rounded(x: Any, factors: Any, type: Scalar) -> Any:
    scaled = x * factors
    if type is I8:  # a GPU's instructions for `rint` and for a conversion have a quarter of the speed of an add
        return np.where(np.isnan(factors), 0, (scaled + _ROUNDER).view(np.int32)).astype(np.int8)
    # Nothing here overflows, but with the clip NVIDIA's saturating conversion needs no correction.
    return np.clip(scaled, -type.greatest_finite, type.greatest_finite).astype(DTYPES[type])
