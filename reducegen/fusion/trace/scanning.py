"""NumPy's running totals. Element i has the bits of the reduction of elements 0 to i."""

from __future__ import annotations

from functools import partial
from typing import Any

import numpy as np

from reducegen.fusion.graph import reductions, views
from reducegen.fusion.graph.layouts import Layout
from reducegen.fusion.graph.nodes import Node, access
from reducegen.fusion.trace.array import Traced, implements, one_axis, some_axes, traced
from reducegen.fusion.trace.creation import full_like
from reducegen.fusion.trace.dtypes import TraceError
from reducegen.fusion.trace.reducing import Monoid
from reducegen.fusion.trace.shaping import reshape
from reducegen.fusion.trace.statistics import as_float, as_terms, instead_of_nan, sum_of_exponentials
from reducegen.fusion.trace.tracking import primitive
from reducegen.fusion.trace.ufuncs import where
from reducegen.ir.types import BOOL, Number, Scalar


@primitive
def scan_by(monoid: Monoid, axis: Any, exclusive: bool = False, reverse: bool = False) -> list[Traced]:
    """Several axes count as one, in row-major order. With None the result is flat, as NumPy's is."""
    (combiner, arrays, _), nodes = monoid, monoid.nodes
    shape = arrays[0].sizes
    axes = some_axes(axis, shape)

    def turned(node: Node) -> Node:
        for at in axes if reverse else ():
            node = views.slice_axis(node, at, shape[at] - 1, -1, shape)
        return node

    if not arrays[0].is_empty:
        nodes = [*map(turned, reductions.scan_axes(combiner, tuple(map(turned, nodes)), shape, axes, exclusive))]
    results = [Traced(node, shape, array.type) for node, array in zip(nodes, arrays, strict=False)]
    if exclusive and (start := _total_of_nothing(combiner.name, arrays[0].type)) is not None and not arrays[0].is_empty:
        along = tuple(size if at in axes else 1 for at, size in enumerate(shape))
        first = (
            Traced(access(None, Layout.row_major(along)), along) == (Layout.row_major(along).footprint - 1) * reverse
        )
        results = [where(first, start, results[0])]
    return [reshape(result, -1).copy() if axis is None else result for result in results]


def _total_of_nothing(operator: str, type: Scalar) -> Number | None:
    """If it is not the tree's identity: a float sum starts from -0, and an extreme from what f8e4m3fn lacks."""
    if operator == "add" and type.is_float:
        return 0
    return {"min": type.highest, "max": type.lowest}.get(operator) if type.is_finite else None


@primitive
def scan_with(operator: str, a: Traced, axis: Any, exclusive: bool = False, reverse: bool = False) -> Traced:
    return scan_by(Monoid(reductions.builtin(operator, a.node.type), [a]), axis, exclusive, reverse)[0]


@primitive
def logcumsumexp(a: Any, axis: Any = 0, exclusive: bool = False, reverse: bool = False) -> Any:
    top, rest = scan_by(sum_of_exponentials(as_float(a)), axis, exclusive, reverse)
    return top + np.log1p(rest)


def _accumulated(operator: str, a: Any, axis: Any = None, dtype: Any = None) -> Traced:
    return scan_with(operator, as_terms(a, dtype), axis)


def _cumulative(operator: str, x: Any, *, axis: Any = None, dtype: Any = None, include_initial: bool = False) -> Any:
    if axis is None and x.ndim > 1:
        raise TraceError("`axis` is needed for an array of several axes")
    totals = _accumulated(operator, x, axis, dtype)
    if not include_initial:
        return totals
    at = one_axis(axis or 0, totals.sizes)
    first: Any = full_like(totals, int(operator == "mul"), shape=(*totals.sizes[:at], 1, *totals.sizes[at + 1 :]))
    return np.concatenate([first, totals], at)


for _operator, _ufunc, _name, _empty in (("add", np.add, "sum", 0), ("mul", np.multiply, "prod", 1)):
    implements(getattr(np, f"cum{_name}"))(partial(_accumulated, _operator))
    implements(getattr(np, f"cumulative_{_name}", None))(partial(_cumulative, _operator))  # from NumPy 2.1
    implements(getattr(np, f"nancum{_name}"))(
        lambda a, axis=None, dtype=None, operator=_operator, empty=_empty: _accumulated(
            operator, instead_of_nan(a, empty), axis, dtype
        )
    )
    implements((_ufunc, "accumulate"))(lambda a, axis=0, dtype=None, by=_operator: _accumulated(by, a, axis, dtype))
for _name, _operator in {"maximum": "max", "minimum": "min", "fmax": "nanmax", "fmin": "nanmin"}.items():
    implements((getattr(np, _name), "accumulate"))(lambda a, axis=0, by=_operator: scan_with(by, a, axis))
for _operator in ("and", "or", "xor"):
    implements((getattr(np, f"logical_{_operator}"), "accumulate"))(
        lambda a, axis=0, by=_operator: scan_with(by, traced(a).widened(BOOL), axis)
    )
    implements((_bitwise := getattr(np, f"bitwise_{_operator}"), "accumulate"))(
        lambda a, axis=0, by=_operator, ufunc=_bitwise: scan_with(by, ufunc(a, a) if a.type.is_float else a, axis)
    )
implements((np.logaddexp, "accumulate"))(lambda a, axis=0: logcumsumexp(a, axis))
