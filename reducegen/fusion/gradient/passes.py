"""A function's forward and backward passes, each a function to trace.

The backward pass runs the function again, and what its gradients do not use is never computed. The forward pass gives
it the totals of the reductions, which are numbered as the function meets them.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import count
from typing import Any, NamedTuple, NoReturn

import numpy as np

from reducegen.fusion.gradient import backpropagate, tracked
from reducegen.fusion.graph.nodes import Buffer, buffers_in, convert
from reducegen.fusion.liveness import buffers_of, live_launches
from reducegen.fusion.trace.array import Complex, Traced, placeholder
from reducegen.fusion.trace.containers import leaves_of, map_leaves
from reducegen.fusion.trace.dtypes import TraceError
from reducegen.fusion.trace.numbers import RuntimeFloat
from reducegen.fusion.trace.stages import STAGES
from reducegen.fusion.trace.tracking import (
    arrays_in,
    detached,
    is_tracked,
    map_parts,
    parts_of,
    tracking_state,
    with_own_gradient,
)

Function = Callable[[list[Any]], list[Any]]  # from arrays to arrays


class Saved(NamedTuple):
    """What a forward pass leaves for the backward one."""

    arguments: tuple[bool, ...]  # whether it reads each
    totals: tuple[tuple[int, int], ...]  # each one's number, and which of the forward pass's results holds it
    differentiable: tuple[bool, ...]  # for each of the function's own results


class _SecondDerivative(TraceError):
    pass


def forward(function: Function, arrays: list[Any], wanted: Sequence[bool], most_bits: int) -> tuple[Saved, list[Any]]:
    """The results are followed by the totals to save. One of more than `most_bits` is computed again instead."""
    totals: list[Traced] = []
    with tracking_state(lambda total: totals.append(total) or total):  # type: ignore[func-returns-value]
        results = function(_tracked(arrays, wanted))
    stored = [_exactly_stored(total) for total in totals]
    stand_ins = {
        n: placeholder(total.type, total.sizes) for n, total in enumerate(stored) if total.type.bits <= most_bits
    }
    arguments = [map_parts(lambda part: placeholder(part.type, part.sizes), array) for array in arrays]
    used = _used_backwards(function, arguments, wanted, stand_ins)
    outputs, places = [map_parts(detached, result) for result in results], []
    for number in (n for n, stand_in in stand_ins.items() if used is not None and used & buffers_in([stand_in.node])):
        same = (at for at, result in enumerate(results) if _holds(result, totals[number], stored[number]))
        places.append((number, at := next(same, len(outputs))))
        outputs += [stored[number]] * (at == len(outputs))
    reads = (used is None or bool(used & buffers_in(part.node for part in parts_of(a))) for a in arguments)
    return Saved(tuple(reads), tuple(places), tuple(any(map(is_tracked, parts_of(r))) for r in results)), outputs


def backward(
    function: Function, arrays: list[Any], wanted: Sequence[bool], totals: Mapping[int, Traced], grads: list[Any]
) -> list[Any]:
    """A gradient or None for each array. `grads` has one or None for each result."""
    return _once(function, arrays, wanted, dict(totals), grads)  # type: ignore[no-any-return]


@with_own_gradient
def _once(function: Function, arrays: list[Any], wanted: Sequence[bool], totals: Any, grads: Any) -> Any:
    arguments, numbers = _tracked(arrays, wanted), count()

    def recalled(total: Traced) -> Traced:
        return totals[number].widened(total.type) if (number := next(numbers)) in totals else total

    with tracking_state(recalled):
        results = function(arguments)
    return _gradients(results, grads(results) if callable(grads) else grads, arguments), _refuse_second_derivative


def vjp(function: Callable[..., Any], grads: Any, /, *values: Any, **keywords: Any) -> Any:
    """For each argument, positional or not, its own containers around gradients and Nones."""
    given = (values, keywords)
    arrays = [leaf for leaf in leaves_of(given) if isinstance(leaf, Traced | Complex)]

    @with_own_gradient
    def gradients(arrays: list[Any], grads: Any) -> Any:
        positional, named = _with_arrays(given, arguments := _tracked(arrays, [True] * len(arrays)))
        pairs = list(_matched(function(*positional, **named), grads, "grads"))
        return _gradients(
            [result for result, _ in pairs], [grad for _, grad in pairs], arguments
        ), _refuse_second_derivative

    found = iter(gradients(arrays, grads))
    filled = (
        map_leaves(lambda leaf: next(found) if isinstance(leaf, Traced | Complex) else None, v)
        for v in (*values, *keywords.values())
    )
    return tuple(each if any(leaf is not None for leaf in leaves_of(each)) else None for each in filled)


def _with_arrays(structure: Any, arrays: Sequence[Any]) -> Any:
    rest = iter(arrays)
    return map_leaves(lambda leaf: next(rest) if isinstance(leaf, Traced | Complex) else leaf, structure)


def _matched(result: Any, grad: Any, name: str) -> Iterator[tuple[Any, Any]]:
    """Each array of a result with its gradient, which must have its shape or be a number."""
    if grad is None:
        return
    if isinstance(result, dict):
        if not isinstance(grad, dict) or grad.keys() != result.keys():
            raise TraceError(f"`{name}` must be a dict with the result's keys: {', '.join(map(repr, result))}")
        for key, item in result.items():
            yield from _matched(item, grad[key], f"{name}[{key!r}]")
    elif isinstance(result, tuple | list):
        if not isinstance(grad, tuple | list) or len(grad) != len(result):
            raise TraceError(
                f"`{name}` must be a tuple of {len(result)}, like the result", hint="None stands for zeros"
            )
        for at, item in enumerate(result):
            yield from _matched(item, grad[at], f"{name}[{at}]")
    elif isinstance(result, Traced | Complex):
        if not isinstance(grad, Traced | Complex | RuntimeFloat | int | float):
            raise TraceError(f"`{name}` must be an array or a number, not a {type(grad).__name__}")
        if isinstance(grad, Traced | Complex) and grad.ndim and grad.sizes != result.sizes:
            raise TraceError(f"`{name}` has shape {grad.sizes}, but the result has shape {result.sizes}")
        if isinstance(grad, Complex) and not isinstance(result, Complex):
            raise TraceError(f"`{name}` is complex, but the result is real")
        yield result, grad


def _gradients(results: Sequence[Any], grads: Sequence[Any], arguments: Sequence[Any]) -> list[Any]:
    pairs = [pair for r, g in zip(results, grads, strict=True) for pair in zip(parts_of(r), parts_of(g), strict=False)]
    parts = [part for argument in arguments for part in parts_of(argument)]
    found = iter(backpropagate([result for result, _ in pairs], [grad for _, grad in pairs], parts))

    def whole(argument: Any) -> Any:
        own = [next(found) for _ in parts_of(argument)]
        if len(own) == 1 or all(part is None for part in own):
            return own[0]
        return Complex(*(np.zeros_like(argument.real) if part is None else part for part in own))

    return [whole(argument) for argument in arguments]


def _refuse_second_derivative(_: object) -> NoReturn:
    raise _SecondDerivative("reducegen has no second derivatives: a gradient cannot be differentiated again")


def _tracked(arrays: Sequence[Any], wanted: Sequence[bool]) -> list[Any]:
    return [map_parts(tracked, array) if is_wanted else array for array, is_wanted in zip(arrays, wanted, strict=True)]


def _exactly_stored(total: Traced) -> Traced:
    """In the type that it is computed in, unless it has been rounded already."""
    is_rounded = convert(convert(total.node, total.type), total.node.type) is total.node
    return Traced(total.node, total.sizes, total.type if is_rounded else None)


def _holds(result: Any, total: Traced, stored: Traced) -> bool:
    """By the steps and not the nodes, so that the answer is the same for every size and layout."""
    if not is_tracked(result) or stored.type is not total.type:
        return False
    return arrays_in(result.origin.step.result)[result.origin.part] is total


def _used_backwards(
    function: Function, arguments: list[Any], wanted: Sequence[bool], totals: Mapping[int, Traced]
) -> set[Buffer] | None:
    """What a backward pass would read. None if there can be none."""

    def grads(results: Sequence[Any]) -> list[Any]:
        return [map_parts(lambda part: placeholder(part.type, part.sizes), result) for result in results]

    token = STAGES.set(scratch := replace(STAGES.get(), name=lambda _: "unused", launches=[], refusals=[]))
    try:
        gradients = _once(function, arguments, wanted, dict(totals), grads)
    except _SecondDerivative:
        return None
    finally:
        STAGES.reset(token)
    used = buffers_in(part.node for gradient in gradients if gradient is not None for part in parts_of(gradient))
    return used | buffers_of(live_launches(scratch.launches, used))
