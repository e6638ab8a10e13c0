"""NumPy's functions that are a few of the others."""

from __future__ import annotations

import math
import operator
from functools import partial, reduce
from typing import Any

import numpy as np

from reducegen.fusion.graph.sizes import product
from reducegen.fusion.trace.array import implements, some_axes, traced
from reducegen.fusion.trace.creation import full_like
from reducegen.fusion.trace.dtypes import TraceError
from reducegen.fusion.trace.indexing import indices_along
from reducegen.fusion.trace.shaping import arranged, reshape, squeeze
from reducegen.fusion.trace.stages import refuse_on_the_host
from reducegen.fusion.trace.statistics import as_float, instead_of_nan


def _at_least(rank: int, array: Any) -> Any:
    array = traced(array)
    return arranged(array, [None] * (rank - array.ndim) + list(range(array.ndim)))


implements(np.atleast_1d)(partial(_at_least, 1))
implements(np.atleast_2d)(partial(_at_least, 2))
implements(np.vstack)(lambda tup: np.concatenate([_at_least(2, array) for array in tup]))
implements(np.hstack)(lambda tup: np.concatenate([_at_least(1, a) for a in tup], int(np.ndim(tup[0]) > 1)))
implements(np.column_stack)(lambda tup: np.concatenate([a if np.ndim(a) > 1 else reshape(a, (-1, 1)) for a in tup], 1))
implements(getattr(np, "unstack", None))(lambda x, *, axis=0: tuple(np.moveaxis(x, axis, 0)))  # from NumPy 2.1
implements(np.fliplr)(lambda m: np.flip(m, 1))
implements(np.flipud)(lambda m: np.flip(m, 0))
implements(np.allclose)(lambda a, b, *inputs, **options: np.all(np.isclose(a, b, *inputs, **options)))
implements(np.sinc)(lambda x: np.where(x == 0, 1, np.sin(math.pi * x) / (math.pi * np.where(x == 0, 1, x))))


@implements(np.select)
def _select(condlist: Any, choicelist: Any, default: Any = 0) -> Any:
    pairs = reversed(list(zip(condlist, choicelist, strict=True)))
    return reduce(lambda rest, pair: np.where(traced(pair[0]), pair[1], rest), pairs, default)


@implements(np.pad)
def _pad(array: Any, pad_width: Any, mode: str = "constant", *, constant_values: Any = 0) -> Any:
    if mode != "constant" or np.ndim(constant_values):
        raise TraceError("`np.pad` can be traced only with one constant")
    for axis, widths in enumerate(np.broadcast_to(pad_width, (array.ndim, 2)).tolist()):
        if min(widths) < 0:
            raise TraceError(f"`np.pad` cannot take a negative width: {pad_width}")
        shapes = ((*array.sizes[:axis], width, *array.sizes[axis + 1 :]) for width in widths)
        before, after = (full_like(array, constant_values, shape=shape) for shape in shapes)
        array = np.concatenate([before, array, after], axis) if any(widths) else array
    return array.copy()


@implements(np.lib.stride_tricks.sliding_window_view)
def _windows(x: Any, window_shape: Any, axis: Any = None) -> Any:
    windows = [operator.index(size) for size in np.atleast_1d(window_shape)]
    for size, at in zip(windows, some_axes(axis, x.sizes), strict=True):
        if not 0 <= size <= x.sizes[at]:
            raise TraceError(f"a window of {size} does not fit on axis {at} of shape {x.sizes}")
        shape = x.sizes[at] - size + 1, size
        x = np.moveaxis(np.take(x, indices_along(0, shape) + indices_along(1, shape), at), at + 1, -1)
    return x


@implements(np.tensordot)
def _tensordot(a: Any, b: Any, axes: Any = 2) -> Any:
    a, b = traced(a), traced(b)
    pairs: Any = axes if np.iterable(axes) else (tuple(range(-axes, 0)), tuple(range(axes)))
    mine, theirs = some_axes(pairs[0], a.sizes), some_axes(pairs[1], b.sizes)
    if [a.sizes[at] for at in mine] != [b.sizes[at] for at in theirs]:
        raise TraceError(f"shapes {a.sizes} and {b.sizes} differ along axes {axes}")
    left, right = ([at for at in range(x.ndim) if at not in summed] for x, summed in ((a, mine), (b, theirs)))
    terms = arranged(a, [*left, *[None] * len(right), *mine]) * arranged(b, [*[None] * len(left), *right, *theirs])
    return np.sum(terms, tuple(range(len(left + right), terms.ndim))).widened(terms.type)


def _spread_without_nan(function: Any, a: Any, axis: Any = None, *, ddof: Any = 0, keepdims: bool = False) -> Any:
    """About the mean, which stands in for each NaN."""
    a = as_float(a)
    count = np.sum(~np.isnan(a), axis, keepdims=True)
    filled = np.where(np.isnan(a), np.nanmean(a, axis, keepdims=True), a)
    whole = product(a.sizes[at] for at in some_axes(axis, a.sizes))
    factor: Any = np.where(count > ddof, np.divide(traced(whole), count - ddof), math.nan)
    result = function(filled, axis, keepdims=True) * traced(factor if function is np.var else np.sqrt(factor)).widened(
        a.type
    )
    return result if keepdims else squeeze(result, some_axes(axis, a.sizes)).copy()


def _position_without_nan(function: Any, worst: float, a: Any, axis: Any = None, *, keepdims: bool = False) -> Any:
    refuse_on_the_host(np.all(np.isnan(a), axis), f"`np.nan{function.__name__}` has a row of nothing but NaN")
    return function(instead_of_nan(a, worst), axis, keepdims=keepdims)


implements(np.nanvar)(partial(_spread_without_nan, np.var))
implements(np.nanstd)(partial(_spread_without_nan, np.std))
implements(np.nanargmax)(partial(_position_without_nan, np.argmax, -math.inf))
implements(np.nanargmin)(partial(_position_without_nan, np.argmin, math.inf))
