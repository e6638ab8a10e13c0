"""Sums of products. The product is a broadcast, which is never stored; no matrix instruction is used."""

from __future__ import annotations

import operator
from functools import reduce
from typing import Any

import numpy as np

from reducegen.fusion.trace.array import HANDLERS, Complex, Traced, implements, one_axis, traced
from reducegen.fusion.trace.dtypes import TraceError
from reducegen.fusion.trace.indexing import diagonal
from reducegen.fusion.trace.reducing import reduce_with
from reducegen.fusion.trace.shaping import arranged, expand_dims, moveaxis, reshape, swapaxes


@implements(np.vecdot)
def vecdot(x: Any, y: Any, *, axis: Any = -1, keepdims: bool = False) -> Any:
    """The first is conjugated. With a tuple of axes or None, the arrays are broadcast first."""
    x, y = (array if isinstance(array, Complex) else traced(array) for array in (x, y))
    if isinstance(axis, tuple | list | None):
        return _sum_of_products(x, y, axis, keepdims)
    if x.sizes[one_axis(axis, x.sizes)] != y.sizes[one_axis(axis, y.sizes)]:
        raise TraceError(f"shapes {x.sizes} and {y.sizes} differ along axis {axis}")
    if x.ndim == y.ndim:
        return _sum_of_products(x, y, axis, keepdims)
    total = _sum_of_products(_each_part(x, moveaxis, axis, -1), _each_part(y, moveaxis, axis, -1), -1, False)
    return _each_part(total, expand_dims, axis) if keepdims else total


def _each_part(array: Any, function: Any, *inputs: Any) -> Any:
    if isinstance(array, Complex):
        return Complex(function(array.real, *inputs), function(array.imag, *inputs))
    return function(array, *inputs)


def _sum_of_products(x: Any, y: Any, axis: Any, keepdims: bool) -> Any:
    if not isinstance(x, Complex) and not isinstance(y, Complex):
        return reduce_with("add", x * y, axis, keepdims, 0)
    parts = x.real * y.real + x.imag * y.imag, x.real * y.imag - x.imag * y.real
    return Complex(*(reduce_with("add", part, axis, keepdims, 0) for part in parts))


@implements(np.matmul)
def _matmul(a: Any, b: Any) -> Any:
    a, b = traced(a), traced(b)
    if b.ndim < 2:
        return vecdot(a, b)
    return (
        vecdot(a, swapaxes(b, -1, -2)) if a.ndim < 2 else vecdot(a[..., None, :], swapaxes(b, -1, -2)[..., None, :, :])
    )


@implements(np.inner)
def _inner(a: Any, b: Any) -> Any:
    a, b = traced(a), traced(b)
    return vecdot(a[(..., *[None] * (b.ndim - 1), slice(None))], b) if a.ndim and b.ndim else a * b


@implements(np.dot)
def _dot(a: Any, b: Any) -> Any:
    b = traced(b)
    return _inner(a, swapaxes(b, -1, -2) if b.ndim > 1 else b)


@implements(np.einsum)
def _einsum(subscripts: str, *operands: Any, optimize: object = False) -> Any:
    """The summed letters are reduced together, in the order of their first mention."""
    terms, arrow, output = subscripts.replace(" ", "").partition("->")
    arrays = [traced(operand) for operand in operands]
    spans = [array.ndim - len(term) + 3 for term, array in zip(terms.split(","), arrays, strict=True) if "..." in term]
    dots = "".join(map(chr, range(max(spans, default=0))))
    names = [
        term.replace("...", dots[len(dots) - (array.ndim - len(term) + 3) :])
        for term, array in zip(terms.split(","), arrays, strict=True)
    ]
    for term, array in zip(names, arrays, strict=True):
        if len(set(term)) != len(term) or len(term) != array.ndim:
            raise TraceError(
                f"`{subscripts}` must name each axis of shape {array.sizes} once", hint="see `np.diagonal`"
            )
    letters = "".join(names)
    once = sorted(letter for letter in letters if letters.count(letter) == 1 and letter not in dots)
    kept = output.replace("...", dots) if arrow else dots + "".join(once)
    order = list(dict.fromkeys(kept + letters))
    if len(set(kept)) < len(kept) or not set(kept) <= set(letters):
        raise TraceError(f"the output of `{subscripts}` must name letters of its inputs, once each")
    factors = (
        arranged(array, [term.index(letter) if letter in term else None for letter in order])
        for term, array in zip(names, arrays, strict=True)
    )
    return reduce_with("add", reduce(operator.mul, factors), tuple(range(len(kept), len(order))), False, 0)


def _outer(ufunc: np.ufunc, a: Traced, b: Traced) -> Any:
    return ufunc(a[(..., *[None] * b.ndim)], b)


implements(np.outer)(lambda a, b: _outer(np.multiply, reshape(a, -1), reshape(b, -1)))
implements(getattr(np, "matvec", None))(lambda m, v: vecdot(m, traced(v)[..., None, :]))  # from NumPy 2.2
implements(getattr(np, "vecmat", None))(lambda v, m: vecdot(traced(v)[..., None, :], swapaxes(traced(m), -1, -2)))
implements(np.vdot)(lambda a, b: vecdot(reshape(a, -1), reshape(b, -1)))
implements(np.trace)(lambda a, offset=0, axis1=0, axis2=1: diagonal(a, offset, axis1, axis2).sum(-1))
for _ufunc in [key for key in HANDLERS if isinstance(key, np.ufunc) and key.nin == 2 and key.signature is None]:
    implements((_ufunc, "outer"))(lambda a, b, ufunc=_ufunc: _outer(ufunc, traced(a), traced(b)))
