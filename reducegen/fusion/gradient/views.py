"""The rules of views and gathers. What several elements read is summed in their order, with no float atomic."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import reduce
from typing import Any

import numpy as np

from reducegen.fusion import routines
from reducegen.fusion.gradient.backpropagation import rule_of
from reducegen.fusion.graph.sizes import Int, Shape, product
from reducegen.fusion.ragged import segments, sort
from reducegen.fusion.trace.array import Traced
from reducegen.fusion.trace.dtypes import computed_in
from reducegen.fusion.trace.indexing import along, indices_along, joined, rolled, taken
from reducegen.fusion.trace.shaping import arranged, broadcast_to, reshape, reshaped, sliced
from reducegen.fusion.trace.ufuncs import clipped, where

MOST_COMPARED = 8  # picks from one row, up to which each of its elements looks at them all

rule_of(reshaped)(lambda g, y, a, shape: (reshaped(g, a.sizes),))
rule_of(rolled)(lambda g, y, a, shift, at: (rolled(g, -shift, at),))


@rule_of(arranged)
def _arranged(g: Traced, y: Traced, a: Traced, sources: Sequence[int | None]) -> Any:
    return (arranged(g, _inverse(sources, a.ndim)),)


def _inverse(sources: Sequence[int | None], rank: int) -> list[int | None]:
    return [sources.index(axis) if axis in sources else None for axis in range(rank)]


@rule_of(sliced)
def _sliced(g: Traced, y: Traced, a: Traced, axis: int, start: Int, count: Int, step: int = 1) -> Any:
    if g.is_empty:
        return (0,)
    if step < 0:
        g, start, step = sliced(g, axis, count - 1, count, -1), start + (count - 1) * step, -step
    if count == a.sizes[axis]:
        return (g,)
    distance: Any = indices_along(axis, a.sizes) - start
    if count == 1:
        return (where(distance == 0, g, 0),)
    index, rest = np.divmod(distance, step) if step > 1 else (distance, 0)
    nearest = clipped(index, 0, count - 1)
    return (where((index == nearest) & (rest == 0), along(g, axis, nearest), 0),)


@rule_of(joined)
def _joined(g: Traced, y: Traced, pieces: Sequence[Traced], at: int, type: object) -> Any:
    starts = [sum(piece.sizes[at] for piece in pieces[:count]) for count in range(len(pieces))]
    return ([sliced(g, at, start, piece.sizes[at]) for start, piece in zip(starts, pieces, strict=True)],)


@rule_of(taken)
def _taken(
    g: Any, y: Traced, a: Traced, sources: Sequence[int | None], indices: Mapping[int, Any], shape: Shape
) -> Any:
    if g.is_empty:
        return (0,)
    indices = {axis: arranged(i, [*[None] * (g.ndim - i.ndim), *range(i.ndim)]) for axis, i in indices.items()}
    varying = [at for at in range(g.ndim) if any(index.sizes[at] != 1 for index in indices.values())]
    picks = [at for at, source in enumerate(sources) if source is None]
    count = product(shape[at] for at in picks)
    if count == 1 or (not set(varying) <= set(picks) and count <= MOST_COMPARED):
        order = [*_inverse(sources, a.ndim), *picks]
        hits = (arranged(i, order) == indices_along(axis, (*a.sizes, *[1] * len(picks))) for axis, i in indices.items())
        return (where(reduce(np.logical_and, hits), arranged(g, order), 0).sum(tuple(range(a.ndim, len(order)))),)
    # Axes that the indices do not vary along move together, as the columns of a row.
    columns = [at for at in range(g.ndim) if at not in varying and at not in picks]
    rows = [at for at in range(g.ndim) if at not in columns]
    keys = {source: indices_along(at, shape) for at in rows if (source := sources[at]) is not None} | indices
    keyed = sorted(keys)
    key = reduce(lambda key, axis: key * a.sizes[axis] + keys[axis], keyed[1:], keys[keyed[0]])
    key = broadcast_to(key, tuple(1 if at in columns else size for at, size in enumerate(shape)))
    terms = reshape(arranged(g, rows + columns), (product(shape[at] for at in rows), -1))
    axes = [*keyed, *(sources[at] for at in columns)]
    sums = summed_into_bins(terms, reshape(key, -1), product(a.sizes[axis] for axis in keyed))
    return (
        arranged(
            reshape(sums, (*(a.sizes[at] for at in keyed), *(shape[at] for at in columns))), _inverse(axes, a.ndim)
        ),
    )


def summed_into_bins(x: Traced, index: Traced, size: Int) -> Traced:
    rows, offsets, order = sort.as_segments(x, index, size)
    return routines.read(segments.reduced(rows, offsets, size, "sum", computed_in(x.type), order), (size, *x.sizes[1:]))
