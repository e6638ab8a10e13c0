"""Subscripts, and NumPy's functions that read at computed indices."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from reducegen.fusion.graph import views
from reducegen.fusion.graph.layouts import Layout
from reducegen.fusion.graph.nodes import access
from reducegen.fusion.graph.sizes import Int, Shape, ceil_div
from reducegen.fusion.trace.array import Traced, broadcast, common_shape, implements, one_axis, traced
from reducegen.fusion.trace.dtypes import TraceError, common_type
from reducegen.fusion.trace.shaping import arranged, broadcast_to, expand_dims, reshape, sliced
from reducegen.fusion.trace.stages import refuse_on_the_host
from reducegen.fusion.trace.tracking import detached, primitive
from reducegen.fusion.trace.ufuncs import where
from reducegen.ir.types import I64, Scalar


def indices_along(axis: int, shape: Shape) -> Traced:
    """Each element's index on one axis. It has length 1 on the others."""
    sizes = tuple(size if at == axis else 1 for at, size in enumerate(shape))
    return Traced(access(None, Layout.row_major(sizes)), sizes)


def _in_range(index: Any, size: Any) -> Any:
    """A negative index counts from the end. One that is out of range reads the nearest element."""
    index = traced(index)
    if not index.type.is_integer:
        hint = "a mask would give a shape that depends on values: use `np.where`" if index.dtype == bool else None
        raise TraceError(f"an index must hold integers, not {index.dtype}", hint=hint)
    if size == 0 and not index.is_empty:
        raise TraceError("cannot take elements from an empty axis")
    index = (np.minimum(index, I64.highest) if index.dtype == np.uint64 else index).astype(np.int64)
    refuse_on_the_host(
        (index < -size) | (index >= size), "an index is out of range for the axis that it takes elements from"
    )
    return np.clip(where(index < 0, index + size, index), 0, size - 1)


@primitive
def taken(a: Traced, sources: Sequence[int | None], indices: dict[int, Any], shape: Shape) -> Traced:
    nodes = {axis: broadcast(index, shape) for axis, index in indices.items()}
    return a.copy().viewed(shape, lambda node: views.take(node, sources, nodes, shape)).copy()  # type: ignore[no-any-return]


def along(a: Traced, axis: int, index: Traced) -> Traced:
    shape = common_shape([sliced(detached(a), axis, 0, 1) if a.sizes[axis] != 0 else index, index])
    sources = [None if at == axis or size == 1 else at for at, size in enumerate(a.sizes)]
    return taken(a, sources, {axis: index}, shape)


@implements(np.take_along_axis)
def _take_along_axis(arr: Any, indices: Any, axis: int | None = -1) -> Traced:
    arr, indices = reshape(arr, -1) if axis is None else traced(arr), traced(indices)
    if indices.ndim != arr.ndim:
        raise TraceError(f"indices of shape {indices.sizes} must have as many axes as the array's shape {arr.sizes}")
    at = one_axis(axis or 0, arr.sizes)
    return along(arr, at, _in_range(indices, arr.sizes[at]))


@implements(np.take)
def _take(a: Any, indices: Any, axis: int | None = None) -> Traced:
    a = reshape(a, -1) if axis is None else traced(a)
    return _subscript(a, (slice(None),) * one_axis(axis or 0, a.sizes) + (indices,))


@implements(operator.getitem)
def _subscript(a: Traced, key: Any) -> Traced:
    parts = list(key) if isinstance(key, tuple) else [key]
    ellipses = [at for at, part in enumerate(parts) if part is Ellipsis]
    missing = a.ndim - sum(part is not None and part is not Ellipsis for part in parts)
    if missing < 0 or len(ellipses) > 1:
        raise TraceError(f"too many indices for an array of shape {a.sizes}")
    # Beside an array, an integer counts as one too, which decides where the new axes go.
    picks = [
        at for at, part in enumerate(parts) if not isinstance(part, slice) and all(part is not x for x in (None, ...))
    ]
    are_together = not picks or picks[-1] - picks[0] == len(picks) - 1
    at = ellipses[0] if ellipses else len(parts)
    parts[at : at + 1] = [slice(None)] * missing
    axes = iter(range(a.ndim))
    sources: list[int | None] = []
    arrays, place = {}, None
    for part in parts:
        if part is None:
            sources.append(None)
        elif isinstance(part, slice):
            sources.append(axis := next(axes))
            a = a if part == slice(None) else sliced(a, axis, *_span(part, a.sizes[axis]))
        else:
            axis, place = next(axes), len(sources) if place is None else place
            if isinstance(part, int | np.integer) and not isinstance(part, bool):
                a = sliced(a, axis, _position(int(part), axis, a.sizes), 1)
            else:
                arrays[axis] = _in_range(part, a.sizes[axis])
    if not arrays:
        return arranged(a, sources)
    place, picked = (place or 0) * are_together, common_shape(list(arrays.values()))
    sizes = [1 if source is None else a.sizes[source] for source in sources]
    after = (1,) * (len(sources) - place)
    indices = {axis: reshape(index, index.sizes + after) for axis, index in arrays.items()}
    sources[place:place], sizes[place:place] = [None] * len(picked), picked
    return taken(a, sources, indices, tuple(sizes))


def _position(index: int, axis: int, shape: Shape) -> Int:
    if not -shape[axis] <= index < shape[axis]:
        raise TraceError(f"index {index} is out of range for axis {axis} of an array of shape {shape}")
    return index + shape[axis] if index < 0 else index


def _span(part: slice, size: Int) -> tuple[Int, Int, int]:
    """`slice.indices` for a symbolic size: the start, the count and the step."""
    step = 1 if part.step is None else operator.index(part.step)
    if step == 0:
        raise TraceError("a slice's step cannot be 0")
    low, high = (0, size) if step > 0 else (-1, size - 1)

    def bound(given: Any, default: Int) -> Int:
        if given is None:
            return default
        index = operator.index(given)
        return max(index + size, low) if index < 0 else min(index, high)

    start, stop = bound(part.start, low if step > 0 else high), bound(part.stop, high if step > 0 else low)
    count = max(ceil_div(stop - start if step > 0 else start - stop, abs(step)), 0)
    return start, 0 if count == 0 else 1 if count == 1 else count, step


@implements(np.concatenate)
def _concatenate(arrays: Sequence[Any], axis: int | None = 0) -> Traced:
    pieces = [reshape(array, -1) if axis is None else traced(array) for array in arrays]
    first = pieces[0].sizes
    at, type = one_axis(axis or 0, first), common_type([piece.type for piece in pieces])
    if any(p.ndim != len(first) or p.sizes[:at] + p.sizes[at + 1 :] != first[:at] + first[at + 1 :] for p in pieces):
        raise TraceError(f"cannot join shapes {', '.join(str(piece.sizes) for piece in pieces)} along axis {axis}")
    return joined(pieces, at, type)


@primitive
def joined(pieces: Sequence[Traced], at: int, type: Scalar) -> Traced:
    first = pieces[0].sizes
    shape = (*first[:at], sum(piece.sizes[at] for piece in pieces), *first[at + 1 :])
    index: Any = indices_along(at, shape)
    start: Int = 0
    whole: Any = np.zeros_like(pieces[0].widened(type), shape=shape)
    for piece in pieces:
        if (size := piece.sizes[at]) != 0:
            spread = along(piece.widened(type), at, np.minimum(np.maximum(index - start, 0), traced(size - 1)))
            whole = where(index >= start, spread, whole) if start != 0 else broadcast_to(spread, shape).copy()
            start = start + size
    return whole  # type: ignore[no-any-return]


@implements(np.stack)
def _stack(arrays: Sequence[Any], axis: int = 0) -> Traced:
    return _concatenate([expand_dims(traced(array), axis) for array in arrays], axis)


@implements(np.roll)
def _roll(a: Traced, shift: int, axis: int | None = None) -> Traced:
    if axis is None:
        return reshape(_roll(reshape(a, -1), shift, 0), a.sizes)
    at = one_axis(axis, a.sizes)
    return a if a.is_empty else rolled(a, operator.index(shift), at)


@primitive
def rolled(a: Traced, shift: int, at: int) -> Traced:
    index = indices_along(at, a.sizes) - shift % a.sizes[at]
    return along(a, at, where(index < 0, index + a.sizes[at], index))


@implements(np.diagonal)
def diagonal(a: Traced, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Traced:
    first, second = one_axis(axis1, a.sizes), one_axis(axis2, a.sizes)
    rest = [axis for axis in range(a.ndim) if axis not in (first, second)]
    count = max(min(a.sizes[first] + min(offset, 0), a.sizes[second] - max(offset, 0)), 0)
    index = indices_along(0, (count,))
    indices = {first: index - min(offset, 0), second: index + max(offset, 0)}
    return taken(a, [*rest, None], indices, (*(a.sizes[axis] for axis in rest), count))


def _above_diagonal(m: Traced) -> Any:
    return indices_along(m.ndim - 1, m.sizes) - indices_along(one_axis(-2, m.sizes), m.sizes)


implements(np.tril)(lambda m, k=0: where(_above_diagonal(m) <= k, m, np.zeros_like(m)))
implements(np.triu)(lambda m, k=0: where(_above_diagonal(m) >= k, m, np.zeros_like(m)))
