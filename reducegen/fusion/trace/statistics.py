"""NumPy's reductions. Variances, norms and `logsumexp` neither cancel nor overflow where the true result is finite."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial, reduce
from typing import Any

import numpy as np

from reducegen.fusion.graph.sizes import Int
from reducegen.fusion.trace.array import Complex, Traced, converted, implements, some_axes, traced, weak_or_traced
from reducegen.fusion.trace.dtypes import TraceError
from reducegen.fusion.trace.elementary import power_of_two_near
from reducegen.fusion.trace.numbers import RuntimeFloat, spelled
from reducegen.fusion.trace.reducing import Monoid, count_along, monoid_of, position_of, reduce_by, reduce_with
from reducegen.fusion.trace.shaping import expand_dims, sliced, squeeze
from reducegen.fusion.trace.tracking import kept, primitive, reducing_primitive, with_own_gradient
from reducegen.fusion.trace.ufuncs import call, where
from reducegen.ir.types import BOOL, F32, F64, I64, U64, Number, Scalar

_FAR = 2.0**600  # brings the square of any f64 that is out of range into it


def as_float(a: Any, dtype: Any = None) -> Traced:
    x = traced(a)
    return x.astype(dtype) if dtype is not None else x if x.type.is_float else x.widened(F64)


def as_terms(a: Any, dtype: Any = None) -> Traced:
    """In the type of their sum or product."""
    x = traced(a)
    wide = x.type if x.type.is_float else U64 if x.type.kind == "unsigned" else I64
    return x.widened(wide) if dtype is None else x.astype(dtype)


def one_over(count: Int, less: Any = 0) -> Any:
    """`1 / (count - less)` as a Python float, which the host works out. It is infinite where that is not positive."""
    rest = f"({spelled(count)} - {spelled(less)})" if less != 0 or isinstance(less, RuntimeFloat) else spelled(count)
    return RuntimeFloat("per_element", f"(1 / {rest} if {rest} > 0 else float('inf'))")


@primitive
def exponential(x: Traced) -> Any:
    """For a result that is rounded to 16 bits, which hides the error of the hardware's approximation."""
    return call("fast_exp", x) if x.type.is_half else np.exp(x)


def _accumulated(operator: str, empty: int) -> Callable[..., Any]:
    def handler(
        a: Any, axis: Any = None, dtype: Any = None, *, keepdims: bool = False, initial: Any = None, where: Any = True
    ) -> Any:
        if isinstance(a, Complex) and operator == "add" and initial is None:
            part = None if dtype is None else np.finfo(str(getattr(dtype, "__name__", dtype)).split(".")[-1]).dtype
            return Complex(*(handler(each, axis, part, keepdims=keepdims, where=where) for each in (a.real, a.imag)))
        a = as_terms(a, dtype)
        if where is not True:
            a = np.where(where, a, np.full_like(a, -0.0 if operator == "add" and a.type.is_float else empty))
        return _from(
            initial, np.add if operator == "add" else np.multiply, reduce_with(operator, a, axis, keepdims, empty)
        )

    return handler


def _from(initial: Any, function: np.ufunc, total: Traced) -> Any:
    return total if initial is None else function(like(initial, total), total)


def like(number: Any, array: Traced) -> Traced:
    return converted(weak_or_traced(number), array.type, ())


def _extreme(operator: str, function: np.ufunc) -> Callable[..., Any]:
    def handler(a: Any, axis: Any = None, *, keepdims: bool = False, initial: Any = None, where: Any = True) -> Any:
        a = traced(a)
        if where is not True and initial is None:
            raise TraceError(f"`{operator}` with `where=` needs `initial=` too")
        a = a if where is True else np.where(where, a, like(initial, a))
        empty: Number = a.type.lowest if operator.endswith("max") else a.type.highest
        return _from(initial, function, reduce_with(operator, a, axis, keepdims, None if initial is None else empty))

    return handler


def _logical(operator: str) -> Callable[..., Any]:
    def handler(a: Any, axis: Any = None, *, keepdims: bool = False, where: Any = True) -> Any:
        flags, empty = traced(a).widened(BOOL), operator == "and"
        return reduce_with(
            operator, flags if where is True else traced(np.where(where, flags, empty)), axis, keepdims, empty
        )

    return handler


total = implements(np.sum)(_accumulated("add", 0))
product = implements(np.prod)(_accumulated("mul", 1))
greatest = implements(np.max, np.amax)(_extreme("max", np.maximum))
least = implements(np.min, np.amin)(_extreme("min", np.minimum))
implements(np.nanmax)(_extreme("nanmax", np.fmax))
implements(np.nanmin)(_extreme("nanmin", np.fmin))
implements(np.any)(_logical("or"))
implements(np.all)(_logical("and"))
implements(np.argmax)(lambda a, axis=None, *, keepdims=False: position_of("argmax", traced(a), axis, keepdims))
implements(np.argmin)(lambda a, axis=None, *, keepdims=False: position_of("argmin", traced(a), axis, keepdims))
implements(np.count_nonzero)(lambda a, axis=None, *, keepdims=False: total(a.widened(BOOL), axis, keepdims=keepdims))
implements(np.ptp)(lambda a, axis=None, **options: greatest(a, axis, **options) - least(a, axis, **options))
implements(np.nansum)(lambda a, *inputs, **options: total(instead_of_nan(a, 0), *inputs, **options))
implements(np.nanprod)(lambda a, *inputs, **options: product(instead_of_nan(a, 1), *inputs, **options))

for _ufunc, _function in {
    np.add: np.sum,
    np.multiply: np.prod,
    np.maximum: np.max,
    np.minimum: np.min,
    np.fmax: np.nanmax,
    np.fmin: np.nanmin,
    np.logical_or: np.any,
    np.logical_and: np.all,
}.items():
    implements((_ufunc, "reduce"))(lambda a, axis=0, *, function=_function, **options: function(a, axis, **options))
for _ufunc, _operator in {np.bitwise_and: "and", np.bitwise_or: "or", np.bitwise_xor: "xor"}.items():
    implements((_ufunc, "reduce"))(
        lambda a, axis=0, *, keepdims=False, ufunc=_ufunc, operator=_operator: reduce_with(
            operator, ufunc(a, a) if a.type.is_float else a, axis, keepdims, ufunc.identity
        )
    )


def instead_of_nan(a: Any, number: float) -> Traced:
    a = traced(a)
    return where(np.isnan(a), number, a) if a.type.is_float else a


@implements(np.mean)
def mean(a: Any, axis: Any = None, dtype: Any = None, *, keepdims: bool = False, where: Any = True) -> Any:
    if isinstance(a, Complex):
        whole = total(a, axis, dtype, keepdims=keepdims)
        return Complex(whole.real / count_along(a, axis), whole.imag / count_along(a, axis))
    a = as_float(a, dtype)
    count = count_along(a, axis)
    if where is not True:
        count = total(np.broadcast_to(traced(where), a.sizes), axis, keepdims=keepdims).widened(a.type)
    return (total(a, axis, a.dtype if not a.type.is_float else None, keepdims=keepdims, where=where) / count).widened(
        a.type
    )


@implements(np.nanmean)
def _nanmean(a: Any, axis: Any = None, dtype: Any = None, *, keepdims: bool = False) -> Any:
    return mean(a, axis, dtype, keepdims=keepdims, where=~np.isnan(traced(a)))


@implements(np.average)
def _average(a: Any, axis: Any = None, weights: Any = None, *, keepdims: bool = False) -> Any:
    if weights is None:
        return mean(a, axis, keepdims=keepdims)
    a, weights = traced(a), traced(weights)
    if weights.ndim != a.ndim:
        weights = expand_dims(weights, tuple(set(range(a.ndim)) - set(some_axes(axis, a.sizes))))
    weighted = as_float(a * weights)
    return total(weighted, axis, keepdims=keepdims) / total(np.full_like(weighted, weights), axis, keepdims=keepdims)


def centred(a: Traced, axis: Any, floor: Any = 0) -> tuple[Any, Any, Any, Any]:
    """The corrected two-pass algorithm, in units of a power of two near the greatest magnitude or the floor.

    Gives the elements less their mean, the sum of the squares of those, the scale, and its inverse.
    """
    share = one_over(count_along(a, axis))
    scale, inverse = power_of_two_near(greatest(abs(a), axis, keepdims=True, initial=floor))
    scale = kept(scale)
    rough = a * scale - kept(total(a * (share / 2), axis, keepdims=True) * scale * 2)
    excess = total(rough, axis, keepdims=True)
    shift = kept(excess / count_along(a, axis))
    squares = np.maximum(total(rough * rough, axis, keepdims=True) - shift * excess, 0)
    return rough - shift, squares, scale, inverse


@reducing_primitive
def spread(is_root: bool, a: Any, axis: Any, dtype: Any, ddof: Any, keepdims: bool) -> Any:
    is_narrow = traced(a).type.precision <= F32.precision and dtype is None
    a, axes = as_float(a, dtype), some_axes(axis, a.sizes)
    count = count_along(a, axis)
    if a.is_empty:
        return total(a, axis, keepdims=keepdims) * math.nan
    if is_narrow or a.type is not F64:
        # One pass. About any one of the elements, the sums lose at most log2(count) of f64's 29 spare bits.
        first = reduce(lambda rest, at: sliced(rest, at, 0, 1), axes, wide := a.widened(F64))
        excess, squares = (total(terms, axis, keepdims=True) for terms in (wide - first, (wide - first) ** 2))
        squares, inverse = np.maximum(squares - excess * (excess * one_over(count)), 0), 1
    else:
        _, squares, _, inverse = centred(a, axis)
    variance = squares * one_over(count, ddof)
    result = (np.sqrt(variance) * inverse if is_root else variance * inverse * inverse).widened(a.type)
    return result if keepdims else squeeze(result, axes).copy()


def _spread(
    is_root: bool, a: Any, axis: Any = None, dtype: Any = None, *, ddof: Any = 0, keepdims: bool = False
) -> Any:
    return spread(is_root, a, axis, dtype, ddof, keepdims)


implements(np.var)(partial(_spread, False))
implements(np.std)(partial(_spread, True))


def norm(x: Any, axis: Any, ord: Any, keepdims: bool) -> Any:
    """Of vectors: all the axes named count as one."""
    if isinstance(ord, str | RuntimeFloat) or ord != ord:
        raise TraceError("`ord` must be a number that is known at compile time")
    return norm_of_parts([x.real, x.imag] if isinstance(x, Complex) else [as_float(x)], axis, ord, keepdims)


def magnitude(parts: list[Any]) -> Any:
    return np.hypot(*parts) if len(parts) > 1 else abs(parts[0])


@reducing_primitive
def norm_of_parts(parts: list[Traced], axis: Any, ord: Any, keepdims: bool) -> Any:
    add_up = partial(total, axis=axis, keepdims=keepdims)
    if ord == 2:
        return _euclidean(parts, add_up, parts[0].type)
    size = magnitude(parts)
    if ord in (0, 1):
        return add_up(size if ord else (size != 0).widened(size.type))
    extreme = partial(greatest, initial=0) if ord > 0 else partial(least, initial=math.inf)
    if math.isinf(ord):
        return extreme(size, axis, keepdims=keepdims)
    unit = extreme(size, axis, keepdims=True)
    unit = where((unit == 0) | np.isinf(unit), 1, unit)
    return add_up((size / unit) ** ord) ** (1 / ord) * (
        unit if keepdims else squeeze(unit, some_axes(axis, size.sizes))
    )


def _euclidean(parts: list[Traced], add_up: Callable[[Any], Any], type: Scalar) -> Any:
    """In one pass. f64 holds any narrower square; for f64 itself, one of three scales serves (Blue's algorithm)."""

    def squares(scale: float) -> Any:
        return add_up(reduce(np.add, ((p.widened(F64) * scale if scale != 1 else p.widened(F64)) ** 2 for p in parts)))

    plain = squares(1)
    if type is not F64:
        return np.sqrt(plain).widened(type)
    is_huge, is_tiny = np.isinf(plain), plain < 2.0**-900
    chosen = where(is_huge, squares(1 / _FAR), where(is_tiny, squares(_FAR), plain))
    return np.sqrt(chosen) * where(is_huge, _FAR, where(is_tiny, 1 / _FAR, 1.0))


@implements(np.linalg.norm)
def _norm(x: Any, ord: Any = None, axis: Any = None, keepdims: bool = False) -> Any:
    if ord not in (None, "fro") and len(some_axes(axis, x.sizes)) != 1:
        raise TraceError(f"the matrix norm {ord!r} cannot be traced", hint="`np.linalg.vector_norm` takes any axes")
    return norm(x, axis, 2 if ord in (None, "fro") else ord, keepdims)


implements(np.linalg.vector_norm)(lambda x, *, axis=None, keepdims=False, ord=2: norm(x, axis, ord, keepdims))


def _add_exponentials(a: tuple[Any, Any], b: tuple[Any, Any]) -> tuple[Any, Any]:
    """(top, rest) stands for exp(top) * (1 + rest), so that a rest far below 1 is not lost."""
    is_first = a[0] >= b[0]
    ratio = exponential(np.fmin(-abs(a[0] - b[0]), 0))  # equal infinities are 0 apart, and a NaN lives on in the top
    return np.maximum(a[0], b[0]), where(is_first, a[1], b[1]) + ratio * (1 + where(is_first, b[1], a[1]))


def sum_of_exponentials(x: Traced) -> Monoid:
    pair: list[Any] = [x, np.full_like(x, -0.0)]  # which adds away to nothing
    return monoid_of(_add_exponentials, pair, (-math.inf, -1), is_identity_exact=True)


@implements((np.logaddexp, "reduce"))
def logsumexp(x: Any, axis: Any = 0, *, keepdims: bool = False) -> Any:
    total = _logsumexp(as_float(x), axis)
    return total if keepdims else squeeze(total, some_axes(axis, x.sizes)).copy()


@with_own_gradient
def _logsumexp(x: Any, axis: Any) -> Any:
    top, rest = map(kept, reduce_by(sum_of_exponentials(x), axis, True))

    def backward(grad: Any) -> Any:
        """Not from the result, which has lost `rest` beside a large top."""
        return (where(x == -math.inf, 0, exponential(x - top) * (grad / (1 + rest))),)

    return top + np.log1p(rest), backward
