"""The built-in monoids. Their `combine` regions are the definition of each operator."""

from __future__ import annotations

from collections.abc import Sequence

from reducegen.errors import Span
from reducegen.ir.builder import Builder
from reducegen.ir.ops import FALSE, Const, Monoid, Opcode, Operand, Value
from reducegen.ir.rewrite import combine
from reducegen.ir.types import BOOL, Number, Scalar

OPERATORS = ("add", "mul", "min", "max", "nanmin", "nanmax", "and", "or", "xor")
ARG_OPERATORS = ("argmin", "argmax")


def builtin_monoid(operator: str, type: Scalar, span: Span) -> Monoid:
    """`operator` over the carrier of `type`, with the identity of `type` itself."""
    if not type.is_float:
        operator = operator.removeprefix("nan")
    if type is BOOL:
        operator = {"min": "and", "max": "or"}.get(operator, operator)
    b = Builder(span)
    left, right = Value(type.carrier), Value(type.carrier)
    region = b.region([b.compute(Opcode(operator), left, right)], [left, right])
    return Monoid(operator, region, (Const.of(type.carrier, _identity(operator, type)),), builtin=True)


def _identity(operator: str, type: Scalar) -> Number:
    nan = float("nan")
    # -0.0, since adding +0.0 would turn a sum of -0.0 into +0.0.
    return {"add": -0.0, "mul": 1, "min": type.highest, "max": type.lowest, "nanmin": nan, "nanmax": nan}.get(
        operator, -1 if operator == "and" else 0
    )


def arg_monoid(operator: str, type: Scalar, index_type: Scalar, span: Span) -> Monoid:
    """The best (value, index): NaN wins, -0 equals +0, and a tie goes to the lowest index."""
    b = Builder(span)
    is_max = operator == "argmax"
    left, left_index, right, right_index = (Value(t) for t in (type, index_type) * 2)
    better = b.lt(left, right) if is_max else b.lt(right, left)
    tied: Operand = b.eq(left, right)
    if type.is_float:
        left_nan, right_nan = b.is_nan(left), b.is_nan(right)
        better = b.or_(better, b.and_(right_nan, b.not_(left_nan)))
        tied = b.or_(tied, b.and_(left_nan, right_nan))
    takes_right = b.or_(better, b.and_(tied, b.lt(right_index, left_index)))
    value, index = b.select_each(takes_right, [right, right_index], [left, left_index])
    if type.is_float:
        # Zeros of both signs under one index: settle it by value, so that the monoid commutes.
        extreme = b.compute(Opcode.MAX if is_max else Opcode.MIN, left, right)
        value = b.select(b.eq(left_index, right_index), extreme, value)
    identity = Const.of(type, type.lowest if is_max else type.highest), Const.of(index_type, index_type.highest)
    return Monoid(operator, b.region([value, index], [left, left_index, right, right_index]), identity, builtin=True)


def product_monoid(factors: Sequence[Monoid], span: Span) -> Monoid:
    """The factors side by side, each on its own parts."""
    b = Builder(span)
    lefts, rights = ([list(map(Value, factor.types)) for factor in factors] for _ in range(2))
    combined = [part for sides in zip(factors, lefts, rights, strict=True) for part in combine(b, *sides)]
    return Monoid(
        factors[0].name,
        b.region(combined, [part for side in (*lefts, *rights) for part in side]),
        tuple(part for factor in factors for part in factor.identity),
        builtin=False,
        is_built_from_builtins=not any(factor.is_users for factor in factors),
    )


def segmented_monoid(monoid: Monoid, span: Span) -> Monoid:
    """With one more part: whether a stretch holds a head, which shuts out everything to its left."""
    b = Builder(span)
    (*left, left_head), (*right, right_head) = (list(map(Value, (*monoid.types, BOOL))) for _ in range(2))
    total = b.branch(right_head, lambda: right, lambda: combine(b, monoid, left, right))
    region = b.region([*total, b.or_(left_head, right_head)], [*left, left_head, *right, right_head])
    return Monoid(monoid.name, region, (*monoid.identity, FALSE), builtin=False)


def empty_total(monoid: Monoid) -> tuple[Const, ...]:
    """What an exclusive scan gives its first thread: the identity, but +0.0 for a sum, as NumPy has it."""
    return (Const(monoid.types[0], 0),) if monoid.builtin and monoid.name == "add" else monoid.identity


def is_order_free(monoid: Monoid) -> bool:
    """Whether every order of combining gives the same bits."""
    return monoid.builtin and not (monoid.types[0].is_float and monoid.name in ("add", "mul"))
