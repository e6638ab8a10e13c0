"""Reductions of traced arrays, with a built-in operator or with a function."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from reducegen.fusion.graph import reductions, views
from reducegen.fusion.graph.layouts import Layout
from reducegen.fusion.graph.nodes import (
    Access,
    Combiner,
    Constant,
    Gather,
    Node,
    Parameter,
    access,
    apply,
    constant,
    convert,
    walk,
)
from reducegen.fusion.graph.sizes import Int, Shape, product
from reducegen.fusion.trace.array import Traced, converted, operand, some_axes, weak_or_traced
from reducegen.fusion.trace.dtypes import TraceError, computed_in
from reducegen.fusion.trace.tracking import detached, reducing_primitive
from reducegen.ir.types import BOOL, I32, I64, Number

_LONGEST_FOR_I32 = 1 << 30


class Monoid(NamedTuple):
    """A combiner with its operands."""

    combiner: Combiner
    arrays: Sequence[Traced]
    combine: Callable[[Any, Any], Any] | None = None  # on tuples; None for a built-in one

    @property
    def nodes(self) -> list[Node]:
        """One for each array, and then perhaps the flag that says that this is no padding."""
        flags = len(self.combiner.identity) - len(self.arrays)
        return [array.node for array in self.arrays] + [constant(BOOL, True)] * flags


def count_along(a: Any, axis: Any) -> Int:
    return product(a.sizes[at] for at in some_axes(axis, a.sizes))


@reducing_primitive
def reduce_with(operator: str, a: Traced, axis: Any, keepdims: bool, empty: Number | None = None) -> Traced:
    """With no `empty` total, a reduction of no elements is an error."""
    if empty is None:
        _require_elements(operator, a, axis)
    combiner = reductions.builtin(operator, a.node.type)
    (total,), shape = _reduced(combiner, [a.node], a.sizes, axis, keepdims, [constant(a.node.type, empty or 0)])
    return Traced(total, shape, a.type)


@reducing_primitive
def position_of(operator: str, a: Traced, axis: Any, keepdims: bool) -> Traced:
    """Over several axes, the position counts through them in row-major order."""
    _require_elements(operator, a, axis)
    axes = some_axes(axis, a.sizes)
    type = I32 if count_along(a, axis) <= _LONGEST_FOR_I32 else I64
    reduced = tuple(size if at in axes else 1 for at, size in enumerate(a.sizes))
    index = operand(Traced(access(None, Layout.row_major(reduced)), reduced), type, a.sizes)
    values = convert(a.node, I32) if a.node.type.bits < 32 else a.node
    combiner = reductions.position_of(operator, values.type, type)
    (_, position), shape = _reduced(combiner, [values, index], a.sizes, axis, keepdims, combiner.identity)
    return Traced(convert(position, I64), shape)


@reducing_primitive
def reduce_by(monoid: Monoid, axis: Any, keepdims: bool) -> list[Traced]:
    combiner, arrays, _ = monoid
    totals, shape = _reduced(combiner, monoid.nodes, arrays[0].sizes, axis, keepdims, combiner.identity)
    return [Traced(total, shape, array.type) for total, array in zip(totals, arrays, strict=False)]


def monoid_of(
    combine: Callable[[Any, Any], Any],
    arrays: Sequence[Traced],
    identity: Sequence[Number],
    *,
    is_tuple: bool = True,
    is_identity_exact: bool = False,
) -> Monoid:
    """The arrays have one shape. Padding holds the identity if it is exact, and is otherwise flagged and skipped."""
    empty = [operand(number, array.type, ()) for number, array in zip(identity, arrays, strict=True)]
    flag = [] if is_identity_exact else [BOOL]
    left, right = reductions.combiner_parameters([computed_in(array.type) for array in arrays] + flag)
    sides = [tuple(Traced(p, (), a.type, True) for p, a in zip(side, arrays, strict=False)) for side in (left, right)]

    def on_tuples(a: Any, b: Any) -> list[Traced]:
        given = combine(a, b) if is_tuple else combine(a[0], b[0])
        parts = list(given) if isinstance(given, tuple | list) else [given]
        if len(parts) != len(a):
            raise TraceError(f"`combine` gives {len(parts)} value(s), but takes {len(a)}")
        return [converted(weak_or_traced(part), like.type, ()) for part, like in zip(parts, a, strict=True)]

    results = [detached(part).node for part in on_tuples(*sides)]
    if any(isinstance(node, Access | Gather | Parameter) and node not in left + right for node in walk(results)):
        raise TraceError("`combine` must compute from its two arguments and constants alone")
    if flag:
        joined = zip(results, left, right, strict=False)
        results = [apply("where", right[-1], apply("where", left[-1], both, b), a) for both, a, b in joined]
        results.append(apply("|", left[-1], right[-1]))
    padding = tuple(node for node in (*empty, *[constant(BOOL, False)] * len(flag)) if isinstance(node, Constant))
    combiner = Combiner(getattr(combine, "__name__", "combine").strip("_"), left, right, tuple(results), padding)
    return Monoid(combiner, list(arrays), on_tuples)


def _reduced(
    combiner: Combiner, nodes: Sequence[Node], shape: Shape, axis: Any, keepdims: bool, empty: Sequence[Node]
) -> tuple[Sequence[Node], Shape]:
    axes = some_axes(axis, shape)
    kept = [at for at in range(len(shape)) if keepdims or at not in axes]
    sizes = tuple(1 if at in axes else shape[at] for at in kept)
    if any(size == 0 for size in shape):
        return empty, sizes
    totals = reductions.reduce_axes(combiner, tuple(nodes), shape, axes)
    return [views.arrange(total, kept, sizes) for total in totals], sizes


def _require_elements(operator: str, a: Traced, axis: Any) -> None:
    if count_along(a, axis) == 0:
        hint = "give `initial=`" if operator in ("min", "max") else None
        raise TraceError(f"`{operator}` of no elements has no value: the array has shape {a.sizes}", hint=hint)
