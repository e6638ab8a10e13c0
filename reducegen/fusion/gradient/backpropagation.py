"""Walks the steps from the results back to the arguments.

An array's gradient is the sum of its uses' in an order that only the function decides, never a size or a layout.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import Any

from reducegen.fusion.graph.nodes import in_order
from reducegen.fusion.trace.array import Complex, Traced, converted, weak_or_traced
from reducegen.fusion.trace.containers import map_leaves
from reducegen.fusion.trace.shaping import arranged
from reducegen.fusion.trace.tracking import RULES, Function, Origin, Step, arrays_in, tracking_state, with_origin


def rule_of(*primitives: Hashable) -> Callable[[Function], Function]:
    def register(rule: Function) -> Function:
        RULES.update(dict.fromkeys(primitives, rule))
        return rule

    return register


def tracked(array: Traced) -> Traced:
    return with_origin(array, Origin(Step(), 0))


def backpropagate(results: Sequence[Traced], grads: Sequence[Any], arguments: Sequence[Traced]) -> list[Traced | None]:
    """A result's gradient is None where it has none. So is an argument's, if no result that has one depends on it."""
    totals: dict[Origin, Traced] = {}

    def add(origin: Origin | None, grad: Any, like: Traced) -> None:
        if origin and grad is not None:
            grad = _fitted(weak_or_traced(grad), like)
            totals[origin] = totals[origin] + grad if origin in totals else grad

    with tracking_state(None, is_in_primitive=True):
        for result, grad in zip(results, grads, strict=True):
            add(result.origin, grad, result)
        roots = [origin.step for origin in totals]
        for step in reversed(list(in_order(roots, lambda step: [origin.step for origin in step.origins.values()]))):
            parts = [totals.get(Origin(step, part)) for part in range(len(arrays_in(step.result)))]
            if step.backward and any(part is not None for part in parts):
                for array, grad in _pairs(step.inputs, step.backward(_shaped_like(step.result, parts))):
                    add(step.origins.get(id(array)), grad, array)
    return [totals.get(argument.origin) if argument.origin else None for argument in arguments]


def _shaped_like(structure: Any, leaves: Sequence[Any]) -> Any:
    """A complex array's gradient is a list of two."""
    rest = iter(leaves)
    return map_leaves(lambda leaf: [next(rest), next(rest)] if isinstance(leaf, Complex) else next(rest), structure)


def _pairs(inputs: Any, grads: Any) -> Iterator[tuple[Any, Any]]:
    inputs = [inputs.real, inputs.imag] if isinstance(inputs, Complex) else inputs
    if not isinstance(inputs, tuple | list):
        yield inputs, grads
    elif grads is not None:
        for pair in zip(inputs, grads, strict=False):
            yield from _pairs(*pair)


def _fitted(grad: Any, like: Traced) -> Traced:
    """Sums over the axes along which the array was broadcast."""
    if isinstance(grad, Traced):
        added = max(grad.ndim - like.ndim, 0)
        wanted = (*[1] * added, *like.sizes)[like.ndim + added - grad.ndim :]
        if axes := tuple(at for at, size in enumerate(wanted) if size == 1 and grad.sizes[at] != 1):
            grad = grad.sum(axes, keepdims=True)
        grad = arranged(grad, range(added, grad.ndim)) if added else grad
        if grad.type is like.type and [size == 1 for size in grad.sizes] == [size == 1 for size in like.sizes]:
            return grad  # type: ignore[no-any-return]
    return converted(grad, like.type, like.sizes)
