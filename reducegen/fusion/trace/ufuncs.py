"""The ufuncs that are an operator or a function of the language, and those that are a few of them."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from reducegen.fusion.graph.nodes import Constant, Node, apply, constant
from reducegen.fusion.trace.array import (
    HANDLERS,
    Complex,
    Traced,
    common_shape,
    implements,
    operand,
    traced,
    type_of,
    weak_or_traced,
)
from reducegen.fusion.trace.dtypes import TraceError, common_type, loop_types, scalar_of
from reducegen.fusion.trace.tracking import primitive
from reducegen.ir.types import BOOL, F64, Scalar, signed, unsigned

_SAME_NAME = "sqrt exp exp2 expm1 log log2 log10 log1p sin cos tan tanh copysign"
_RENAMED = {"divide": "/", "subtract": "-", "left_shift": "<<", "right_shift": ">>", "bitwise_and": "&"}
_RENAMED |= {"bitwise_or": "|", "bitwise_xor": "^", "maximum": "max", "minimum": "min", "fmax": "nanmax"}
_RENAMED |= {"fmin": "nanmin", "fabs": "abs", "invert": "!", "negative": "neg"}
_LONGEST_PRODUCT = 4  # a float's power up to this is multiplied out, which errs by under 2 ulp


def ufunc(function: np.ufunc, build: Callable[..., Any]) -> None:
    """`build` takes arrays of one shape, in the types of NumPy's own loop."""

    def handler(*inputs: Any, dtype: Any = None) -> Any:
        values = [weak_or_traced(value) for value in inputs]
        given = [type_of(value) if dtype is None else scalar_of(dtype) for value in values]
        types, shape = loop_types(function, given), common_shape(values)
        results = build(*(Traced(operand(v, t, shape), shape, t) for v, t in zip(values, types, strict=False)))
        if function.nout == 1:
            result = results.widened(types[-1])
            result.is_weak = result.type.is_float and not any(isinstance(type, Scalar) for type in given)
            return result
        return tuple(result.widened(type) for result, type in zip(results, types[len(values) :], strict=True))

    HANDLERS[function] = primitive(handler, function)


def call(function: str, *arrays: Traced) -> Traced:
    """The language's own function, on arrays of one shape."""
    node = apply(function, *(array.node for array in arrays))
    return Traced(node, arrays[0].sizes, BOOL if node.type is BOOL else arrays[-1].type)


def bits_of(x: Traced) -> Traced:
    return Traced(apply("bitcast", x.node, type=signed(x.node.type.bits)), x.sizes)


def with_bits(bits: Traced, like: Traced) -> Traced:
    return Traced(apply("bitcast", bits.node, type=like.node.type), bits.sizes, like.type)


@implements(np.where)
@primitive
def where(condition: Any, x: Any, y: Any) -> Traced:
    condition, values = traced(condition), [weak_or_traced(x), weak_or_traced(y)]
    type, shape = common_type([type_of(value) for value in values]), common_shape([condition, *values])
    nodes = operand(condition, BOOL, shape), *(operand(value, type, shape) for value in values)
    return Traced(apply("where", *nodes), shape, type)


def _comparison(function: np.ufunc, sign: str, is_swapped: bool = False) -> None:
    def handler(*inputs: Any) -> Any:
        left, right = (weak_or_traced(value) for value in inputs)
        shape, types = common_shape([left, right]), [type_of(left), type_of(right)]
        common = common_type(types)
        for number, stand_ins in ((left, (left, 0)), (right, (0, right))):
            if type(number) is int and common.is_integer and not common.lowest <= number <= common.highest:
                return Traced(constant(BOOL, bool(function(*map(float, stand_ins)))), shape)
        if common is F64 and all(getattr(type, "is_integer", None) is True for type in types):
            return _compare_across_signs(function, left, right)
        nodes = [operand(value, unsigned(8) if common is BOOL else common, shape) for value in (left, right)]
        return Traced(apply(sign, *(reversed(nodes) if is_swapped else nodes)), shape)

    HANDLERS[function] = primitive(handler)


def _compare_across_signs(function: np.ufunc, left: Traced, right: Traced) -> Traced:
    """u64 beside a signed type, which NumPy compares exactly."""
    signed_one, outcome = (left, function(-1, 0)) if left.type.is_signed else (right, function(0, -1))
    return where(signed_one < 0, bool(outcome), function(left.astype(np.uint64), right.astype(np.uint64)))


def _truncated(sign: str, a: Traced, b: Traced) -> Traced:
    """NumPy gives 0 where the divisor is 0, and the language reports it."""
    if isinstance(b.node, Constant) and b.node.number:
        return call(sign, a, b)
    return where(b == 0, 0, call(sign, a, where(b == 0, 1, b)))


def _fmod(a: Traced, b: Traced) -> Traced:
    return call("fmod", a, b) if a.type.is_float else _truncated("%", a, b)


def _divmod(a: Traced, b: Traced) -> tuple[Any, Any]:
    rest = _fmod(a, b)
    is_short = (rest != 0) & ((rest < 0) != (b < 0))
    remainder = where(is_short, rest + b, rest)
    if not a.type.is_float:
        return _truncated("/", a, b) - is_short, remainder
    near = (a - rest) / b - is_short
    quotient = where(near != 0, np.floor(near) + (near - np.floor(near) > 0.5), np.copysign(0, a / b))
    return where(b == 0, a / b, quotient), where(rest == 0, np.copysign(0, b), remainder)


def _power(x: Traced, exponent: Traced) -> Any:
    n = exponent.node.number if isinstance(exponent.node, Constant) else None
    if n is not None and x.type.is_integer and n < 0:
        raise TraceError("integers cannot be raised to a negative integer power")
    if n in (0.5, -1):
        return np.sqrt(x) if n == 0.5 else 1 / x
    if n not in range(_LONGEST_PRODUCT + 1):
        return call("pow" if x.type.is_float else "integer_power", x, exponent)
    one = Traced(constant(x.node.type, 1), x.sizes, x.type)
    return (one, x, x * x, x * x * x, (x * x) * (x * x))[int(n)]  # type: ignore[arg-type]


def _unless_float(function: str, otherwise: Callable[[Node], Node]) -> Callable[[Traced], Traced]:
    return lambda x: call(function, x) if x.type.is_float else Traced(otherwise(x.node), x.sizes)


def _logical(sign: str) -> Callable[..., Traced]:
    return lambda *arrays: call(sign, *(array.widened(BOOL) for array in arrays))


for _name, _spelling in ({name: name for name in _SAME_NAME.split()} | _RENAMED).items():
    ufunc(getattr(np, _name), lambda *arrays, spelling=_spelling: call(spelling, *arrays))
for _name, _spelling in {"floor": "floor", "ceil": "ceil", "trunc": "trunc", "rint": "round"}.items():
    ufunc(getattr(np, _name), _unless_float(_spelling, lambda node: node))
for _name in ("isnan", "isinf", "isfinite"):
    ufunc(getattr(np, _name), _unless_float(_name, lambda _, holds=_name == "isfinite": constant(BOOL, holds)))  # type: ignore[misc]
for _name, _spelling in {"and": "&", "or": "|", "xor": "^", "not": "!"}.items():
    ufunc(getattr(np, f"logical_{_name}"), _logical(_spelling))
for _function, _sign in {np.equal: "==", np.not_equal: "!=", np.less: "<", np.less_equal: "<="}.items():
    _comparison(_function, _sign)
_comparison(np.greater, "<", is_swapped=True)
_comparison(np.greater_equal, "<=", is_swapped=True)

ufunc(np.add, lambda a, b: call("|" if a.type is BOOL else "+", a, b))
ufunc(np.multiply, lambda a, b: call("&" if a.type is BOOL else "*", a, b))
ufunc(np.absolute, lambda x: x if x.type is BOOL else call("abs", x))
ufunc(np.positive, lambda x: x)
ufunc(np.conjugate, lambda x: x)
ufunc(np.square, lambda x: x * x)
ufunc(np.reciprocal, lambda x: 1 / x if x.type.is_float else where(abs(x) == 1, x, 0))
ufunc(np.sign, lambda x: where(x > 0, 1, where(x < 0, -1 if x.type.kind != "unsigned" else 0, abs(x))))
ufunc(np.signbit, lambda x: bits_of(x) < 0)
ufunc(np.heaviside, lambda x, middle: where(x == 0, middle, where(x > 0, 1, where(x < 0, 0, x))))
ufunc(np.bitwise_count, lambda x: call("popcount", abs(x)))
ufunc(np.fmod, _fmod)
ufunc(np.divmod, _divmod)
ufunc(np.floor_divide, lambda a, b: _divmod(a, b)[0])
ufunc(np.remainder, lambda a, b: _divmod(a, b)[1])
ufunc(np.modf, lambda x: (np.copysign(where(np.isinf(x), 0, x - np.trunc(x)), x), np.trunc(x)))
ufunc(np.power, _power)
ufunc(np.float_power, _power)
for _name in ("deg2rad", "radians"):
    ufunc(getattr(np, _name), lambda x: x * (math.pi / 180))
for _name in ("rad2deg", "degrees"):
    ufunc(getattr(np, _name), lambda x: x * (180 / math.pi))

_real_absolute = HANDLERS[np.absolute]
HANDLERS[np.absolute] = lambda x, **options: abs(x) if isinstance(x, Complex) else _real_absolute(x, **options)


@implements(np.clip)
def _clip(a: Any, a_min: Any = None, a_max: Any = None, *, min: Any = None, max: Any = None) -> Any:
    return clipped(traced(a), min if a_min is None else a_min, max if a_max is None else a_max)


@primitive
def clipped(a: Any, low: Any, high: Any) -> Any:
    for bound, function in ((low, np.maximum), (high, np.minimum)):
        if type(bound) is int and a.type.is_integer:
            bound = sorted((a.type.lowest, bound, a.type.highest))[1]
        a = a if bound is None else function(a, bound)
    return a


@implements(np.round, np.around)
def _round(a: Any, decimals: int = 0) -> Any:
    a, scale = traced(a), 10.0 ** abs(decimals)
    if decimals < 0:
        return (np.rint(a / scale) * scale).widened(a.type)
    return a if not a.type.is_float else np.rint(a * scale) / scale if decimals else np.rint(a)


@implements(np.nan_to_num)
def _nan_to_num(x: Traced, copy: bool = True, nan: Any = 0.0, posinf: Any = None, neginf: Any = None) -> Any:
    if not x.type.is_float:
        return x
    greatest = x.type.decode(x.type.encode(math.inf) - 1)
    finite = where(x > 0, greatest if posinf is None else posinf, -greatest if neginf is None else neginf)
    return where(np.isnan(x), nan, where(np.isinf(x), finite.widened(x.type), x))


@implements(np.isclose)
def _isclose(a: Any, b: Any, rtol: Any = 1e-5, atol: Any = 1e-8, equal_nan: bool = False) -> Any:
    close = ((abs(a - b) <= atol + rtol * abs(b)) & np.isfinite(b)) | (a == b)
    return close | (np.isnan(a) & np.isnan(b)) if equal_nan else close


implements(np.astype)(lambda x, dtype, copy=True: x.astype(dtype))
implements(np.copy)(lambda a, order=None: a.widened(a.type))
implements(np.real)(lambda val: val.real if isinstance(val, Complex) else val)
implements(np.imag)(lambda val: val.imag if isinstance(val, Complex) else np.zeros_like(val))
implements(np.isposinf)(lambda x: x == math.inf)
implements(np.isneginf)(lambda x: x == -math.inf)
implements(np.shape)(lambda a: a.shape)
implements(np.ndim)(lambda a: a.ndim)
implements(np.size)(lambda a, axis=None: a.size if axis is None else a.shape[axis])
