"""`sample`. Probabilities become integer weights, whose prefix sums are exact in any order and never go down.

So a token of weight 0 cannot be drawn, and every way of finding the nucleus finds the same one.
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from reducegen.fusion.trace.array import Traced
from reducegen.fusion.trace.dtypes import TraceError
from reducegen.fusion.trace.numbers import RuntimeFloat
from reducegen.ops.operation import array, operation
from reducegen.ops.segments import scatter_reduce
from reducegen.ops.top_k import best_numbers, topk

_TOP_WEIGHT = 2.0**38
_MOST_TOKENS = 2**24  # whose weights add up within an i64
_MOST_COMPARED = 256  # candidates, each with every other, which saves the launches that would put them in order
_DIGIT_BITS = 11


@operation
def sample(logits: Any, uniform: Any, temperature: Any = 1.0, top_k: int | None = None, top_p: Any = None) -> Any:
    """For each row, the first token at which the cumulative probability passes `uniform`, as an i64.

    The probabilities are `softmax(logits / temperature)` of the `top_k` best tokens, cut to the fewest best that
    reach `top_p`. `uniform`, `temperature` and `top_p` are numbers, or arrays with one for each row.
    """
    x = array("logits", logits)
    if not x.type.is_float or not x.ndim or not 0 < x.sizes[-1] <= _MOST_TOKENS:
        wanted = f"rows of 1 to {_MOST_TOKENS:,} floats"
        raise TraceError(f"argument `logits` must hold {wanted}, not {x.dtype} of shape {x.sizes}")
    if top_k is not None and (isinstance(top_k, bool) or not isinstance(top_k, int | np.integer) or top_k < 1):
        raise TraceError("`top_k` must be None, or an int of at least 1")
    batch, tokens = x.sizes[:-1], x.shape[-1]
    uniform, temperature = _for_each_row("uniform", uniform, x), _for_each_row("temperature", temperature, x)
    top_p = None if top_p is None else _for_each_row("top_p", top_p, x)
    if x.is_empty:
        return np.zeros_like(x, np.int64, shape=batch)
    x = x.astype(x.dtype).reshape(-1, tokens)
    x = x.astype(np.float16) if x.type.is_fp8 else x  # f8e4m3fn has no -inf
    uniform = np.where(temperature > 0, uniform, 0)  # the first of the best
    candidates = min(int(top_k or tokens), tokens)
    if candidates < tokens or (top_p is not None and tokens <= 1 << _DIGIT_BITS):
        return _draw_from_best(x, candidates, uniform, temperature, top_p).reshape(batch)
    x = np.where(np.isnan(x), -math.inf, x)
    weights = _weights(x, x.max(-1, keepdims=True), temperature)
    return _draw(weights if top_p is None else _nucleus(x, weights, top_p), uniform).reshape(batch)


def _for_each_row(name: str, value: Any, logits: Any) -> Any:
    """As a column of f64."""
    batch = logits.sizes[:-1]
    if isinstance(value, bool) or not isinstance(value, RuntimeFloat | int | float):
        if not isinstance(value, Traced | np.ndarray | np.generic):
            raise TraceError(f"argument `{name}` must be a number or an array, not a {type(value).__name__}")
        value = array(name, value)
        if value.ndim and value.sizes != batch:
            raise TraceError(f"argument `{name}` has shape {value.sizes}, but the rows of `logits` need {batch}")
    column: Any = np.full_like(logits, value, np.float64, shape=batch)
    return column if column.is_empty else column.reshape(-1, 1)


def _weights(x: Any, top: Any, temperature: Any) -> Any:
    """`top` is each row's greatest logit."""
    wide = np.float64 if x.type.bits == 64 else np.float32
    x, top = x.astype(wide), top.astype(wide)
    coldness = np.where(temperature > 0, 1 / temperature, math.inf).astype(wide)
    exponent = np.where(x == top, 0, (x - top) * coldness)  # also where an infinity meets another, or 0
    return np.where((x > -math.inf) & (exponent <= 0), np.exp(exponent) * _TOP_WEIGHT, 0).astype(np.int64)


def _drawn_point(total: Any, uniform: Any) -> Any:
    """From 0 to `total - 1`, and -1 if there is nothing to draw."""
    return np.clip((uniform * total).astype(np.int64), 0, total - 1)


def _quota(total: Any, top_p: Any) -> Any:
    """A token is in the nucleus if the better ones weigh less than this."""
    return np.where(top_p < 1, np.clip(np.ceil(top_p * total).astype(np.int64), 1, total), total)


def _first_past(weights: Any, point: Any) -> Any:
    """The place of the weight that covers a point of the row's sum."""
    # With the point inside the scan, what goes through memory is a flag and not a sum.
    places = np.arange(weights.shape[-1], dtype=np.int32)
    is_past = np.cumsum(weights - np.where(places == 0, point, 0), -1) > 0
    return np.where(is_past, places, _MOST_TOKENS).min(-1, keepdims=True).astype(np.int64)


def _draw(weights: Any, uniform: Any) -> Any:
    return _first_past(weights, _drawn_point(weights.sum(-1, keepdims=True), uniform))


def _draw_from_best(x: Any, count: int, uniform: Any, temperature: Any, top_p: Any) -> Any:
    best, tokens = best_numbers(x, count)
    weights = _weights(best, best[:, :1], temperature)
    if top_p is not None:
        sums = np.cumsum(weights, -1)
        weights = np.where(sums - weights < _quota(sums[:, -1:], top_p), weights, 0)
    if count > _MOST_COMPARED:
        tokens, places = topk(tokens, count, largest=False)
        return np.take_along_axis(tokens, _draw(np.take_along_axis(weights, places, -1), uniform), -1)
    sums = np.where(tokens[:, None, :] <= tokens[:, :, None], weights[:, None, :], 0).sum(-1)
    point = _drawn_point(sums.max(-1, keepdims=True), uniform)
    return np.where(sums > point, tokens, _MOST_TOKENS).min(-1)


def _nucleus(x: Any, weights: Any, top_p: Any) -> Any:
    """The weights, with 0 for the tokens outside it. Histograms of weight find its worst logit, a digit at a time."""
    rows, keys, rounds = len(x), _rank_keys(x), -(-x.type.bits // _DIGIT_BITS)
    bits = -(-x.type.bits // rounds)
    first_bins, places = np.arange(rows)[:, None] << bits, np.arange(x.shape[-1])
    prefix: Any = np.uint8(0)
    quota: Any = None
    for shift in range((rounds - 1) * bits, -1, -bits):
        is_open = keys >> shift >> bits == prefix
        digits = np.where(is_open, (keys >> shift).astype(np.int32), places.astype(np.int32))  # spread the idle atomics
        bins = first_bins.astype(np.int32) + (digits & (1 << bits) - 1)
        histogram = scatter_reduce(np.where(is_open, weights, 0).ravel(), bins.ravel(), rows << bits)
        sums = np.cumsum(histogram.reshape(rows, -1), -1)
        quota = _quota(sums[:, -1:], top_p) if quota is None else quota
        is_inside = sums < quota
        prefix = (prefix << bits) + np.count_nonzero(is_inside, -1, keepdims=True).astype(keys.dtype)
        quota = quota - np.where(is_inside, sums, 0).max(-1, keepdims=True)
    last_tie = _first_past(np.where(keys == prefix, weights, 0), quota - 1)
    return np.where((keys < prefix) | ((keys == prefix) & (places <= last_tie)), weights, 0)


def _rank_keys(x: Any) -> Any:
    """Unsigned integers that go up as the logits go down."""
    bits = np.where(x == 0, 0, x).view(f"u{x.itemsize}")
    below_sign = (1 << x.type.bits - 1) - 1
    return np.where(bits > below_sign, bits, below_sign - bits).astype(f"u{max(x.itemsize, 4)}")
