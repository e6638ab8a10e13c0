"""Running totals along an axis. Several axes count as one, in row-major order, and None flattens the array.

Element i has the bits of the reduction of elements 0 to i. With `exclusive`, it is of those before i, and the first is
the identity. With `reverse`, the scan starts at the end.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from reducegen.fusion.trace import scanning
from reducegen.fusion.trace.dtypes import TraceError
from reducegen.fusion.trace.statistics import as_terms
from reducegen.ops.operation import Axis, array, operation, users_monoid


@operation
def cumsum(x: Any, axis: Axis = None, exclusive: bool = False, reverse: bool = False, *, dtype: Any = None) -> Any:
    """In the types of `sum`."""
    return scanning.scan_with("add", as_terms(array("x", x), dtype), axis, *_flags(exclusive, reverse))


@operation
def cumprod(x: Any, axis: Axis = None, exclusive: bool = False, reverse: bool = False, *, dtype: Any = None) -> Any:
    """In the types of `prod`."""
    return scanning.scan_with("mul", as_terms(array("x", x), dtype), axis, *_flags(exclusive, reverse))


@operation
def cummax(x: Any, axis: Axis = None, exclusive: bool = False, reverse: bool = False) -> Any:
    """NaN from the first NaN on."""
    return scanning.scan_with("max", array("x", x), axis, *_flags(exclusive, reverse))


@operation
def cummin(x: Any, axis: Axis = None, exclusive: bool = False, reverse: bool = False) -> Any:
    """NaN from the first NaN on."""
    return scanning.scan_with("min", array("x", x), axis, *_flags(exclusive, reverse))


@operation
def logcumsumexp(x: Any, axis: Axis = None, exclusive: bool = False, reverse: bool = False) -> Any:
    """`log(cumsum(exp(x)))`, with no overflow on the way."""
    return scanning.logcumsumexp(array("x", x), axis, *_flags(exclusive, reverse))


@operation
def scan(combine: Callable[[Any, Any], Any], xs: Any, identity: Any, axis: Axis = None, reverse: bool = False) -> Any:
    """As `reduce`, for every prefix. `a` is always the part that the scan met first."""
    totals = scanning.scan_by(users_monoid(combine, xs, identity), axis, *_flags(False, reverse))
    return tuple(totals) if isinstance(xs, tuple | list) else totals[0]


def _flags(exclusive: object, reverse: object) -> tuple[bool, bool]:
    for name, flag in (("exclusive", exclusive), ("reverse", reverse)):
        if not isinstance(flag, int) and type(flag).__name__ != "bool":
            raise TraceError(f"argument `{name}` must be True or False")
    return bool(exclusive), bool(reverse)
