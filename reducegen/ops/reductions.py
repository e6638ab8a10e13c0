"""Reductions over one axis, a tuple of them, or with None all."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from reducegen.fusion.trace import products, statistics
from reducegen.fusion.trace.reducing import reduce_by
from reducegen.ops.exact import exact_sum
from reducegen.ops.operation import Axis, array, number, operation, users_monoid


@operation
def sum(x: Any, axis: Axis = None, *, dtype: Any = None, keepdims: bool = False, exact: bool = False) -> Any:
    """Integers and bool are summed in 64 bits, and f16 and bf16 in f32. `exact` gives the true sum, rounded once."""
    x = array("x", x, may_be_complex=True)
    return exact_sum(x, axis, dtype, keepdims) if exact else np.sum(x, axis, dtype, keepdims=keepdims)


@operation
def prod(x: Any, axis: Axis = None, *, dtype: Any = None, keepdims: bool = False) -> Any:
    """In the types of `sum`."""
    return np.prod(array("x", x), axis, dtype, keepdims=keepdims)


@operation
def mean(x: Any, axis: Axis = None, *, dtype: Any = None, keepdims: bool = False) -> Any:
    """The sum divided by the count. Integers and bool give f64."""
    return np.mean(array("x", x, may_be_complex=True), axis, dtype, keepdims=keepdims)


@operation
def var(x: Any, axis: Axis = None, *, ddof: float = 0, keepdims: bool = False) -> Any:
    """The sum of squared distances from the mean, over the count less `ddof`."""
    return np.var(array("x", x), axis, ddof=number("ddof", ddof), keepdims=keepdims)


@operation
def std(x: Any, axis: Axis = None, *, ddof: float = 0, keepdims: bool = False) -> Any:
    """The square root of `var`, and finite even where that overflows."""
    return np.std(array("x", x), axis, ddof=number("ddof", ddof), keepdims=keepdims)


@operation
def min(x: Any, axis: Axis = None, *, initial: float | None = None, keepdims: bool = False) -> Any:
    """NaN if any element is NaN."""
    return np.min(array("x", x), axis, initial=_initial(initial), keepdims=keepdims)


@operation
def max(x: Any, axis: Axis = None, *, initial: float | None = None, keepdims: bool = False) -> Any:
    """NaN if any element is NaN."""
    return np.max(array("x", x), axis, initial=_initial(initial), keepdims=keepdims)


@operation
def argmin(x: Any, axis: Axis = None, *, keepdims: bool = False) -> Any:
    """The first NaN, or else the first least element, as an i64. Several axes count as one, in row-major order."""
    return np.argmin(array("x", x), axis, keepdims=keepdims)  # type: ignore[arg-type]


@operation
def argmax(x: Any, axis: Axis = None, *, keepdims: bool = False) -> Any:
    """The first NaN, or else the first greatest element, as an i64. Several axes count as one, in row-major order."""
    return np.argmax(array("x", x), axis, keepdims=keepdims)  # type: ignore[arg-type]


@operation
def any(x: Any, axis: Axis = None, *, keepdims: bool = False) -> Any:
    """Whether any element is not zero."""
    return np.any(array("x", x), axis, keepdims=keepdims)


@operation
def all(x: Any, axis: Axis = None, *, keepdims: bool = False) -> Any:
    """Whether no element is zero."""
    return np.all(array("x", x), axis, keepdims=keepdims)


@operation
def count_nonzero(x: Any, axis: Axis = None, *, keepdims: bool = False) -> Any:
    """As an i64."""
    return np.count_nonzero(array("x", x), axis, keepdims=keepdims)


@operation
def nansum(x: Any, axis: Axis = None, *, dtype: Any = None, keepdims: bool = False) -> Any:
    """The sum with 0 in place of each NaN."""
    return np.nansum(array("x", x), axis, dtype, keepdims=keepdims)


@operation
def nanmean(x: Any, axis: Axis = None, *, dtype: Any = None, keepdims: bool = False) -> Any:
    """The mean of the elements that are not NaN, and NaN if there are none."""
    return np.nanmean(array("x", x), axis, dtype, keepdims=keepdims)


@operation
def nanmin(x: Any, axis: Axis = None, *, initial: float | None = None, keepdims: bool = False) -> Any:
    """NaN only if every element is NaN."""
    return np.nanmin(array("x", x), axis, initial=_initial(initial), keepdims=keepdims)


@operation
def nanmax(x: Any, axis: Axis = None, *, initial: float | None = None, keepdims: bool = False) -> Any:
    """NaN only if every element is NaN."""
    return np.nanmax(array("x", x), axis, initial=_initial(initial), keepdims=keepdims)


@operation
def logsumexp(x: Any, axis: Axis = None, *, keepdims: bool = False) -> Any:
    """`log(sum(exp(x)))`, in one pass. It is -inf for no elements."""
    return statistics.logsumexp(array("x", x), axis, keepdims=keepdims)


@operation
def norm(x: Any, axis: Axis = None, ord: float = 2, *, keepdims: bool = False) -> Any:
    """`sum(abs(x) ** ord) ** (1 / ord)`. The axes count as one vector; `ord` may be 0, negative or infinite too."""
    return statistics.norm(array("x", x, may_be_complex=True), axis, number("ord", ord), keepdims)


@operation
def vecdot(x: Any, y: Any, axis: Axis = -1, *, keepdims: bool = False) -> Any:
    """`sum(conj(x) * y)`, in the arrays' common type. The other axes broadcast."""
    x, y = array("x", x, may_be_complex=True), array("y", y, may_be_complex=True)
    return products.vecdot(x, y, axis=axis, keepdims=keepdims)


@operation
def reduce(
    combine: Callable[[Any, Any], Any], xs: Any, identity: Any, axis: Axis = None, *, keepdims: bool = False
) -> Any:
    """The tree of `combine(a, b)`, which is NumPy code. It must be associative, and need not commute.

    `xs` and `identity` are one value or a tuple, and `a`, `b` and the result likewise. No elements give the identity.
    """
    totals = reduce_by(users_monoid(combine, xs, identity), axis, keepdims)
    return tuple(totals) if isinstance(xs, tuple | list) else totals[0]


def _initial(initial: object) -> Any:
    return None if initial is None else number("initial", initial)
