"""Reductions of segments and of bins. A row is `x[i]`, of any shape."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from reducegen.fusion import routines
from reducegen.fusion.gradient.backpropagation import rule_of
from reducegen.fusion.gradient.reductions import through_total
from reducegen.fusion.graph.nodes import Buffer
from reducegen.fusion.graph.sizes import Int, Shape
from reducegen.fusion.ragged import segments, sort
from reducegen.fusion.ragged.operators import OPERATORS, result_type
from reducegen.fusion.ragged.rows import Rows
from reducegen.fusion.trace.array import Complex, Traced
from reducegen.fusion.trace.dtypes import TraceError, computed_in
from reducegen.fusion.trace.indexing import along
from reducegen.fusion.trace.numbers import RuntimeFloat
from reducegen.fusion.trace.stages import refuse_on_the_host
from reducegen.fusion.trace.statistics import exponential
from reducegen.fusion.trace.tracking import kept, reducing_primitive, with_own_gradient
from reducegen.ir.types import Scalar
from reducegen.ops.operation import array, floats, operation
from reducegen.ops.ragged import atomics, exact_segments
from reducegen.sim import DTYPES


@operation
def segment_reduce(x: Any, offsets: Any, op: str = "sum", *, exact: bool = False) -> Any:
    """Row `k` reduces `x[offsets[k] : offsets[k + 1]]`. `op` is "sum", "prod", "mean", "min" or "max".

    `exact` gives the true sum, rounded once.
    """
    x = _rows(x, op, exact)
    offsets = _offsets(offsets, x)
    return _by_parts(x, offsets.sizes[0] - 1, op, lambda part: _of_segments(part, offsets, op, exact))


@operation
def segment_softmax(x: Any, offsets: Any) -> Any:
    """The softmax down each column of each segment. A row that is in no segment gets 0."""
    x = _rows(floats("x", x), "max")
    offsets = _offsets(offsets, x)
    if x.is_empty or offsets.sizes[0] == 1:
        return np.zeros_like(x)
    return _softmax(x, offsets)


@with_own_gradient
def _softmax(x: Any, offsets: Traced) -> Any:
    labels, carrier = _labels(offsets, x), computed_in(x.type)
    grown = exponential(x - kept(_of_segments(x, offsets, "max"))[labels])
    totals = kept(_of_segments(grown.widened(carrier), offsets, "sum"))
    y = np.where(_by_row(labels >= 0, x), grown * (1 / totals[labels]).widened(x.type), 0)

    def backward(grad: Any) -> Any:
        means = _of_segments((grad * y).widened(carrier), offsets, "sum")
        return (np.where(_by_row(labels >= 0, x) & (x != -np.inf), y * (grad - means[labels]), 0),)

    return y, backward


@operation
def scatter_reduce(x: Any, index: Any, size: int, op: str = "sum", *, exact: bool = False) -> Any:
    """Row `k` of `size` reduces the rows `x[index == k]`, in their order. The rest is as in `segment_reduce`."""
    x, index = _rows(x, op, exact), _integers("index", index)
    if not isinstance(size, int | np.integer) or isinstance(size, bool) or size < 0:
        raise TraceError(f"`size` must be an int that is not negative, not {_described(size)}")
    if index.sizes[0] != x.sizes[0]:
        raise TraceError(f"argument `index` has shape {index.sizes}, but `x` has {x.sizes[0]!r} rows")
    size, wide = int(size), index.astype(np.int64)
    refuse_on_the_host((wide < 0) | (wide >= size), f"argument `index` must hold numbers in range({size})")
    return _by_parts(x, size, op, lambda part: _of_bins(part, index, size, op, exact))


def _labels(offsets: Traced, x: Traced) -> Any:
    return segments.labels(routines.flat(offsets), offsets.sizes[0] - 1, x.sizes[0])


def _by_row(values: Any, x: Traced) -> Any:
    return values.reshape(-1, *[1] * (x.ndim - 1))


@reducing_primitive
def _of_segments(x: Traced, offsets: Traced, op: str, exact: bool = False) -> Traced:
    shape = offsets.sizes[0] - 1, *x.sizes[1:]
    return _reduced(Rows.of(x), routines.flat(offsets), None, shape, x.type, op, exact)


@reducing_primitive
def _of_bins(x: Traced, index: Traced, size: int, op: str, exact: bool) -> Any:
    shape = size, *x.sizes[1:]
    if atomics.can_scatter(x, size, op, exact and x.type.is_float):
        return atomics.scattered(Rows.of(x), routines.flat(index), size, op, x.type).reshape(shape)
    return _reduced(*sort.as_segments(x, index, size), shape, x.type, op, exact)


@rule_of(_of_segments)
def _through_segments(grad: Any, y: Any, x: Traced, offsets: Any, op: str, exact: bool = False) -> Any:
    return (_through_groups(grad, y, x, _labels(offsets, x), op, lambda terms, by: _of_segments(terms, offsets, by)),)


@rule_of(_of_bins)
def _through_bins(grad: Any, y: Any, x: Traced, index: Any, size: int, op: str, exact: bool) -> Any:
    wide = index.astype(np.int64)
    labels = np.where(wide < size, wide, -1)
    return (_through_groups(grad, y, x, labels, op, lambda terms, by: _of_bins(terms, index, size, by, False)),)


def _through_groups(grad: Any, y: Any, x: Any, labels: Any, op: str, reduce: Callable[[Any, str], Any]) -> Any:
    """A row with a negative label is in no group."""

    def of_each_row(totals: Traced) -> Any:
        return along(totals, 0, _by_row(np.maximum(labels, 0).astype(np.int64), x))

    def reduced(operator: str, terms: Any) -> Any:
        terms = terms.widened(computed_in(terms.type))
        return of_each_row(reduce(terms, "sum" if operator == "add" else "prod"))

    if op == "mean":
        grad = grad / _by_row(reduce(np.ones_like(labels, np.int8), "sum"), x).widened(grad.type)
    operator = {"sum": "add", "mean": "add", "prod": "mul"}.get(op, op)
    return np.where(_by_row(labels >= 0, x), through_total(operator, of_each_row(grad), of_each_row(y), x, reduced), 0)


def _reduced(
    x: Rows, offsets: Buffer, order: Buffer | None, shape: Shape, type: Scalar, op: str, exact: bool
) -> Traced:
    if exact and type.is_float:
        return routines.read(exact_segments.summed(x, offsets, shape[0], type, order), shape)
    return routines.read(segments.reduced(x, offsets, shape[0], op, type, order), shape)


def _by_parts(x: Any, count: Int, op: str, reduce: Callable[[Traced], Traced]) -> Any:
    if isinstance(x, Complex):
        return Complex(_by_parts(x.real, count, op, reduce), _by_parts(x.imag, count, op, reduce))
    if x.type.is_finite and op in ("min", "max"):  # an empty one would hold an infinity, which the type lacks
        wide = _by_parts(x.widened(computed_in(x.type)), count, op, reduce)
        return np.where(np.isinf(wide), np.copysign(x.type.highest, wide), wide).widened(x.type)
    if not x.is_empty and count != 0:
        return reduce(x)
    type = result_type(op, x.type)
    identity = {"prod": 1, "min": type.highest, "max": type.lowest}.get(op, 0)
    return np.full_like(x, identity, DTYPES[type], shape=(count, *x.sizes[1:]))


def _rows(x: object, op: object, exact: object = False) -> Any:
    if not isinstance(op, str) or op not in OPERATORS:
        raise TraceError(f"`op` must be one of {', '.join(map(repr, OPERATORS))}, not {_described(op)}")
    if not isinstance(exact, bool | np.bool_):
        raise TraceError(f"`exact` must be True or False, not {_described(exact)}")
    if exact and op != "sum":
        raise TraceError(f"only a sum can be exact, but `op` is {op!r}")
    rows = array("x", x, may_be_complex=op in ("sum", "mean"))
    if not rows.ndim:
        raise TraceError("this function works on the rows of `x`, but `x` has no axes")
    return rows


def _offsets(given: object, x: Traced) -> Traced:
    offsets, rows = _integers("offsets", given), x.sizes[0]
    if offsets.is_empty:
        raise TraceError("argument `offsets` is empty, but needs one element more than there are segments")
    wide = offsets.astype(np.int64)
    refuse_on_the_host((wide < 0) | (wide > rows), "argument `offsets` must hold numbers from 0 to `len(x)`")
    refuse_on_the_host(wide[1:] < wide[:-1], "argument `offsets` goes backwards")
    return offsets


def _integers(name: str, value: object) -> Traced:
    found: Traced = array(name, value)
    if not found.type.is_integer or found.ndim != 1:
        raise TraceError(f"argument `{name}` must be one axis of integers, not {found.dtype} of shape {found.sizes}")
    return found


def _described(value: object) -> str:
    return "an array" if isinstance(value, Traced) else "a float" if isinstance(value, RuntimeFloat) else repr(value)
