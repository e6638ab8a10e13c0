"""`cross_entropy`. Its backward pass is a map, since the forward one keeps two numbers for each row."""

from __future__ import annotations

from typing import Any

import numpy as np

from reducegen.fusion.trace.array import Traced, one_axis
from reducegen.fusion.trace.dtypes import TraceError
from reducegen.fusion.trace.indexing import along, indices_along
from reducegen.fusion.trace.reducing import reduce_by
from reducegen.fusion.trace.shaping import expand_dims, squeeze
from reducegen.fusion.trace.stages import refuse_on_the_host
from reducegen.fusion.trace.statistics import exponential, one_over, sum_of_exponentials
from reducegen.fusion.trace.tracking import kept, with_own_gradient
from reducegen.fusion.trace.ufuncs import clipped, where
from reducegen.ops.normalisations import exponentials, log_softmax
from reducegen.ops.operation import array, floats, operation

_REDUCTIONS = ("mean", "sum", "none")
_LONGEST_IN_TWO_PASSES = 1 << 15  # classes: a longer row no longer stays in one block


@operation
def cross_entropy(
    logits: Any,
    labels: Any,
    ignore_index: int = -100,
    label_smoothing: float = 0.0,
    reduction: str = "mean",
    *,
    axis: int | None = None,
) -> Any:
    """As torch's. The classes lie along `axis`: by default the second, or the only one.

    `labels` holds each row's class, or floats of the logits' shape with each class's probability.
    """
    logits, labels = floats("logits", logits), array("labels", labels)
    _check_options(ignore_index, label_smoothing, reduction)
    at = one_axis(min(logits.ndim - 1, 1) if axis is None else axis, logits.sizes)
    if logits.sizes[at] == 0:
        raise TraceError(f"argument `logits` has no classes: its shape is {logits.sizes}")
    wanted = logits.sizes if labels.type.is_float else logits.sizes[:at] + logits.sizes[at + 1 :]
    if labels.sizes != wanted or labels.dtype == bool:
        found = f"argument `labels` is {labels.dtype} of shape {labels.sizes}"
        rows = logits.sizes[:at] + logits.sizes[at + 1 :]
        hint = "for classes along the last axis, pass `axis=-1`" if labels.sizes == logits.sizes[:-1] != rows else None
        raise TraceError(f"{found}, but must be integers of shape {rows}, or floats of shape {logits.sizes}", hint=hint)
    if labels.type.is_float:
        shares = labels * (1 - label_smoothing) + label_smoothing * one_over(logits.sizes[at])
        losses = -(shares * where((shares == 0) & (logits == -np.inf), 0, log_softmax(logits, at))).sum(at)
        return {"mean": np.mean, "sum": np.sum, "none": np.copy}[reduction](losses)  # type: ignore[operator]
    is_counted, wide = labels != ignore_index, labels.astype(np.int64)
    is_wrong = is_counted & ((wide < 0) | (wide >= logits.sizes[at]))
    refuse_on_the_host(is_wrong, "argument `labels` must hold classes that `logits` has, or `ignore_index`")
    rows = (expand_dims(each, at) for each in (wide, is_counted, is_wrong))
    losses = squeeze(_of_classes(logits, *rows, at, float(label_smoothing)), at)
    if reduction == "none":
        return losses.copy()
    return losses.sum() if reduction == "sum" else losses.sum() / is_counted.astype(np.int32).sum().widened(losses.type)


@with_own_gradient
def _of_classes(x: Any, label: Any, is_counted: Traced, is_wrong: Traced, axis: int, smoothing: float) -> Any:
    is_long = x.type.is_half and x.sizes[axis] > _LONGEST_IN_TWO_PASSES
    top, grown, total = (_exponentials_in_one_pass if is_long else exponentials)(x, axis)
    label, share = clipped(label, 0, x.sizes[axis] - 1), one_over(x.sizes[axis])
    expected = along(x, axis, label) - top
    if smoothing:
        mean = (x - top).sum(axis, keepdims=True) * share
        expected = mean if smoothing == 1 else expected * (1 - smoothing) + mean * smoothing

    def backward(grad: Any) -> Any:
        grad = where(is_wrong, np.nan, grad)
        index = indices_along(axis, x.sizes)
        # The comparison is made for every element, so it is narrow where it can be.
        hits = index.astype(np.int32) == label.astype(np.int32) if x.sizes[axis] < 2**31 else index == label
        even = grad * (smoothing * share) if smoothing else 0
        wanted = where(hits, grad * (1 - smoothing) + even, even)
        return (where(is_counted, grown * (grad / total) - wanted, 0),)

    return where(is_counted, where(is_wrong, np.nan, np.log(total) - expected), 0), backward


def _exponentials_in_one_pass(x: Any, axis: int) -> tuple[Any, Any, Any]:
    """It takes more arithmetic, which pays only where the exponential is the hardware's."""
    top, rest = reduce_by(sum_of_exponentials(x), axis, True)
    total = kept(1 + rest + (top - top))  # NaN beside an infinity, as from two passes
    return (top := kept(top)), exponential(x - top), total


def _check_options(ignore_index: object, smoothing: Any, reduction: object) -> None:
    if isinstance(ignore_index, bool) or not isinstance(ignore_index, int | np.integer):
        raise TraceError("`ignore_index` must be an int")
    if not isinstance(smoothing, int | float | np.floating) or not 0 <= smoothing <= 1:
        raise TraceError(
            f"`label_smoothing` must be a number from 0 to 1 that is known at compile time, not {smoothing!r}"
        )
    if not isinstance(reduction, str) or reduction not in _REDUCTIONS:
        raise TraceError(f"`reduction` must be one of {', '.join(map(repr, _REDUCTIONS))}, not {reduction!r}")
