"""The rules of scans, and of reductions with a combiner of the user's.

Total i is `combine(total[i - 1], x[i])`. With A as that step's Jacobian by its left operand, what flows from step i to
the one before is `flow[i] = Aᵀ (grad[i] + flow[i + 1])`. Those are affine maps, so a reversed scan composes them.
A reduction is a scan of which only the last total has a gradient.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any

import numpy as np

from reducegen.fusion.gradient.backpropagation import backpropagate, rule_of, tracked
from reducegen.fusion.gradient.reductions import with_axes
from reducegen.fusion.graph.nodes import Constant, Node, rewrite
from reducegen.fusion.graph.reductions import combiner_parameters
from reducegen.fusion.graph.sizes import Shape, product
from reducegen.fusion.trace.array import Traced, some_axes
from reducegen.fusion.trace.dtypes import common_type, computed_in
from reducegen.fusion.trace.indexing import along, indices_along
from reducegen.fusion.trace.reducing import Monoid, monoid_of, reduce_by
from reducegen.fusion.trace.scanning import logcumsumexp, scan_by, scan_with
from reducegen.fusion.trace.shaping import arranged, broadcast_to, reshape
from reducegen.fusion.trace.ufuncs import where

Matrix = dict[tuple[int, int], Any]  # with no entry for a zero. The keys are the operand's part and the result's.

# As in torch, the last of equal extremes gets the gradient.
_STEPS: dict[str, Callable[[Any, Any], Any]] = {
    "mul": np.multiply,
    "max": lambda a, b: where((b >= a) | np.isnan(b), b, a),
    "min": lambda a, b: where((b <= a) | np.isnan(b), b, a),
    "nanmax": lambda a, b: where((b >= a) | np.isnan(a), b, a),
    "nanmin": lambda a, b: where((b <= a) | np.isnan(a), b, a),
}


class _Line:
    """Lays arrays out so that the scan runs forwards along their last axis, and back again."""

    def __init__(self, shape: Shape, axis: Any, reverse: bool = False) -> None:
        axes = sorted(some_axes(axis, shape))
        kept = [at for at in range(len(shape)) if at not in axes]
        self.shape, self.order, self.reverse = shape, kept + axes, reverse
        self.sizes = (*(shape[at] for at in kept), product(shape[at] for at in axes))
        self.index: Any = indices_along(len(kept), self.sizes)

    def of(self, array: Traced) -> Any:
        laid = reshape(arranged(reshape(array, self.shape), self.order), self.sizes)
        return laid[..., ::-1] if self.reverse else laid

    def of_grad(self, grad: Traced | None, is_exclusive: bool) -> Any:
        """That of the inclusive scan."""
        if grad is None or not is_exclusive:
            return None if grad is None else self.of(grad)
        last: Any = self.sizes[-1] - 1
        return where(self.index < last, along(self.of(grad), len(self.sizes) - 1, np.minimum(self.index + 1, last)), 0)

    def restored(self, array: Any) -> Any:
        if array is None:
            return None
        apart = reshape(array[..., ::-1] if self.reverse else array, tuple(self.shape[at] for at in self.order))
        return arranged(apart, [self.order.index(at) for at in range(len(self.shape))])


@rule_of(scan_with)
def _scan_with(
    g: Any, y: Any, operator: str, a: Traced, axis: Any, exclusive: bool = False, reverse: bool = False
) -> Any:
    if operator == "add":
        return None, reshape(scan_with("add", reshape(g, a.sizes), axis, exclusive, not reverse), a.sizes)
    before = lambda x: scan_with(operator, x, -1, True)  # noqa: E731
    return None, _through_one(_STEPS[operator], before, g, a, _Line(a.sizes, axis, reverse), exclusive)


@rule_of(logcumsumexp)
def _logcumsumexp(g: Any, y: Any, a: Traced, axis: Any, exclusive: bool = False, reverse: bool = False) -> Any:
    line = _Line(a.sizes, axis, reverse)
    grad = _through_one(np.logaddexp, lambda x: logcumsumexp(x, -1, True), g, a, line, exclusive)
    return (where(a == -math.inf, 0, grad),)


def _through_one(step: Any, before: Any, g: Any, a: Traced, line: _Line, exclusive: bool) -> Any:
    if a.is_empty:
        return 0
    x, grad = line.of(a), line.of_grad(g, exclusive)
    return line.restored(_flowed_back(lambda a, b: [step(a[0], b[0])], [x], [before(x)], [grad], line)[0])


@rule_of(scan_by)
def _scan_by(grads: Any, y: Any, monoid: Monoid, axis: Any, exclusive: bool = False, reverse: bool = False) -> Any:
    line = _Line(monoid.arrays[0].sizes, axis, reverse)
    return _through_monoid(monoid, line, lambda grad: line.of_grad(grad, exclusive), grads)


@rule_of(reduce_by)
def _reduce_by(grads: Any, y: Any, monoid: Monoid, axis: Any, keepdims: bool) -> Any:
    line = _Line((first := monoid.arrays[0]).sizes, axis)

    def at_the_end(grad: Traced) -> Any:
        return where(
            line.index == line.sizes[-1] - 1, line.of(broadcast_to(with_axes(grad, first, axis), line.shape)), 0
        )

    return _through_monoid(monoid, line, at_the_end, grads)


def _through_monoid(monoid: Monoid, line: _Line, laid_out: Callable[[Traced], Any], grads: Sequence[Any]) -> Any:
    if monoid.arrays[0].is_empty:
        return ((None, [0] * len(grads)),)
    xs, grads = [line.of(x) for x in monoid.arrays], [None if grad is None else laid_out(grad) for grad in grads]
    before = scan_by(monoid._replace(arrays=xs), -1, True)
    return ((None, [line.restored(grad) for grad in _flowed_back(monoid.combine, xs, before, grads, line)]),)


def _flowed_back(combine: Any, xs: list[Any], before: list[Any], grads: list[Any], line: _Line) -> list[Any]:
    by_left, by_right = _jacobians(combine, before, xs)
    own = {at: grad for at, grad in enumerate(grads) if grad is not None}
    total = _added(own, _flow_from_later(by_left, _applied(by_left, own)))
    to_xs = _applied(by_right, total)
    return [
        where(line.index == 0, total.get(at, 0), to_xs.get(at, 0)) if at in total or at in to_xs else None
        for at in range(len(xs))
    ]


def _jacobians(combine: Any, left: Sequence[Traced], right: Sequence[Traced]) -> tuple[Matrix, Matrix]:
    """Derived on scalars, as the combiner was traced."""
    parameters = combiner_parameters([computed_in(x.type) for x in right])
    sides = [
        tuple(tracked(Traced(p, (), x.type, True)) for p, x in zip(side, right, strict=True)) for side in parameters
    ]
    nodes: dict[Node, Node] = dict(
        zip((*parameters[0], *parameters[1]), (x.node for x in (*left, *right)), strict=True)
    )
    matrices: tuple[Matrix, Matrix] = {}, {}
    for part, result in enumerate(combine(*sides)):
        for at, entry in enumerate(backpropagate([result], [1], [*sides[0], *sides[1]])):
            if entry is not None and not (isinstance(entry.node, Constant) and entry.node.number == 0):
                (node,) = rewrite([entry.node], lambda node: nodes.get(node, node))
                matrices[at // len(right)][at % len(right), part] = Traced(node, right[0].sizes)
    return matrices


def _applied(matrix: Matrix, vector: dict[int, Any]) -> dict[int, Any]:
    return reduce(_added, ({i: entry * vector[j]} for (i, j), entry in matrix.items() if j in vector), {})


def _added(first: dict[Any, Any], second: dict[Any, Any]) -> dict[Any, Any]:
    return first | {key: first[key] + term if key in first else term for key, term in second.items()}


def _flow_from_later(matrix: Matrix, vector: dict[int, Any]) -> dict[int, Any]:
    """Of the maps `v -> matrix @ v + vector`. Only the entries that some composition can fill are carried."""
    if not vector:
        return {}
    parts, entries = set(vector), set(matrix)
    while more := {(i, k) for i, j in entries for other, k in entries if other == j} - entries:
        entries |= more
    parts |= {i for i, j in entries if j in parts}
    keys: list[Any] = [*sorted((i, j) for i, j in entries if j in parts), *sorted(parts)]

    def compose(later: Any, earlier: Any) -> list[Any]:
        inner, outer = (dict(zip(keys, side, strict=True)) for side in (later, earlier))
        linear = {key: outer[key] for key in keys[: -len(parts)]}
        whole = _added(_applied(linear, {j: inner[j] for j in parts}), {i: outer[i] for i in parts})
        for k in parts:
            whole |= {
                (i, k): x for i, x in _applied(linear, {j: inner[j, k] for j in parts if (j, k) in inner}).items()
            }
        return [whole.get(key, 0) for key in keys]

    given: dict[Any, Any] = {**matrix, **vector}
    zero = np.zeros_like(next(iter(vector.values())))
    type = computed_in(common_type([array.type for array in given.values()]))
    arrays = [given.get(key, zero).widened(type) for key in keys]
    flows = scan_by(monoid_of(compose, arrays, [0] * len(keys)), -1, True, True)
    return dict(zip(sorted(parts), flows[-len(parts) :], strict=True))
