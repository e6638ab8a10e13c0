"""Records how each array came about, so that a gradient can be derived.

A *primitive* works on nodes, and has a rule for its gradient. All else is made of primitives. A tracked array refuses
to show its node, so nothing can drop a gradient unnoticed.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from copy import copy
from dataclasses import dataclass, field
from functools import wraps
from typing import Any, NamedTuple, TypeVar, cast

from reducegen.fusion.graph.nodes import Node
from reducegen.fusion.graph.sizes import IS_IN_PRIMITIVE, Shape
from reducegen.fusion.trace.containers import leaves_of, map_leaves
from reducegen.fusion.trace.dtypes import TraceError
from reducegen.ir.types import Scalar

Function = TypeVar("Function", bound=Callable[..., Any])
Array = TypeVar("Array")

# By primitive or ufunc. A rule takes the results' gradients, the results, and the primitive's arguments. It gives a
# gradient, or None, for each of the first positional ones. Those may still be broadcast, and of any float type.
RULES: dict[Hashable, Callable[..., Any]] = {}

# Is shown each small array that a backward pass would rather be given than compute again, and may replace it.
_KEEPER: ContextVar[Callable[[Any], Any] | None] = ContextVar("keeper", default=None)


@dataclass(eq=False)
class Step:
    """One call of a primitive. With no `backward`, it stands for an argument."""

    inputs: Any = ()
    result: Any = None
    backward: Callable[[Any], Any] | None = None
    origins: dict[int, Origin] = field(default_factory=dict)  # by the `id` of each input that was tracked


class Origin(NamedTuple):
    step: Step
    part: int  # among the arrays of its result


class Trackable:
    type: Scalar
    sizes: Shape
    is_shared: bool
    origin: Origin | None = None
    _node: Node

    @property
    def node(self) -> Node:
        if self.origin:
            raise TraceError("no gradient can be derived through this")
        return self._node


class Pair:
    """Of trackable arrays."""

    real: Any
    imag: Any

    def __init__(self, real: Any, imag: Any) -> None: ...


def map_arrays(change: Callable[[Any], Any], value: Any) -> Any:
    """As `map_leaves`, and into pairs."""
    return map_leaves(lambda leaf: map_parts(change, leaf), value)


def arrays_in(value: Any) -> list[Any]:
    return [part for leaf in leaves_of(value) for part in parts_of(leaf)]


def map_parts(change: Callable[[Any], Any], array: Any) -> Any:
    return type(array)(change(array.real), change(array.imag)) if isinstance(array, Pair) else change(array)


def parts_of(array: Any) -> list[Any]:
    return [array.real, array.imag] if isinstance(array, Pair) else [array]


def with_origin(value: Array, origin: Origin | None) -> Array:
    """A copy, which a later `+=` on the original does not change."""
    if not isinstance(value, Trackable):
        return value
    value = copy(value)
    value.origin = origin if value.type.is_float else None
    return value


def detached(value: Array) -> Array:
    return with_origin(value, None)


def is_tracked(value: object) -> bool:
    return isinstance(value, Trackable) and value.origin is not None


def primitive(function: Function, key: Hashable = None, *, is_kept: bool = False) -> Function:
    """Its rule is `RULES[key]`, by default under the primitive itself. `is_kept` is for one whose results are small."""

    @wraps(function)
    def with_rule(*inputs: Any, **options: Any) -> Any:
        result = function(*inputs, **options)
        return result, lambda grads, result: RULES[key or recorded](grads, result, *inputs, **options)

    recorded = _recorded(with_rule, is_kept)
    return cast(Function, recorded)


def reducing_primitive(function: Function) -> Function:
    return primitive(function, is_kept=True)


def with_own_gradient(function: Callable[..., tuple[Any, Callable[[Any], Any]]]) -> Callable[..., Any]:
    """A primitive that gives its result and, as a function of that result's gradient, what a rule would."""

    @wraps(function)
    def with_rule(*inputs: Any, **options: Any) -> Any:
        result, backward = function(*inputs, **options)
        return result, lambda grads, _: backward(grads)

    return _recorded(with_rule, False)


def _recorded(function: Callable[..., Any], is_kept: bool) -> Callable[..., Any]:
    @wraps(function)
    def recorded(*inputs: Any, **options: Any) -> Any:
        given = arrays_in(inputs)
        is_recorded, is_outermost = any(map(is_tracked, given)), not IS_IN_PRIMITIVE.get()
        inputs = map_arrays(detached, inputs) if is_recorded else inputs
        token = IS_IN_PRIMITIVE.set(True)
        try:
            result, rule = function(*inputs, **options)
            result = map_arrays(_kept, result) if is_kept and is_outermost else result
        finally:
            IS_IN_PRIMITIVE.reset(token)
        if not is_recorded:
            return result
        step = Step(inputs, result, lambda grads: rule(grads, result))
        for original, own in zip(given, arrays_in(inputs), strict=True):
            if isinstance(original, Trackable):
                original.is_shared |= own.is_shared
                step.origins |= {id(own): original.origin} if original.origin else {}
        parts = iter(range(len(arrays_in(result))))
        return map_arrays(lambda leaf: with_origin(leaf, Origin(step, next(parts))), result)

    return recorded


@contextmanager
def tracking_state(keeper: Callable[[Any], Any] | None, is_in_primitive: bool = False) -> Iterator[None]:
    tokens = _KEEPER.set(keeper), IS_IN_PRIMITIVE.set(is_in_primitive)
    try:
        yield
    finally:
        _KEEPER.reset(tokens[0])
        IS_IN_PRIMITIVE.reset(tokens[1])


def _kept(array: Array) -> Array:
    keeper = _KEEPER.get()
    return keeper(array) if keeper and isinstance(array, Trackable) else array


kept = with_own_gradient(lambda array: (_kept(array), lambda grad: (grad,)))
