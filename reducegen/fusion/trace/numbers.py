"""The numbers that a traced function sees: its `float` arguments, and its arrays' shapes."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from typing import Any, NoReturn

import numpy as np

from reducegen.fusion.graph.sizes import Size
from reducegen.fusion.trace.dtypes import TraceError


def _on_the_host(sign: str, is_reflected: bool = False) -> Callable[[RuntimeFloat, object], Any]:
    def method(self: RuntimeFloat, other: object) -> Any:
        if not isinstance(other, RuntimeFloat | Size) and type(other) not in (int, float, bool):
            return NotImplemented
        pair = (other, self) if is_reflected else (self, other)
        return RuntimeFloat(self.name, "({} {sign} {})".format(*map(spelled, pair), sign=sign))

    return method


def _on_the_device(ufunc: np.ufunc) -> Callable[[RuntimeFloat, object], Any]:
    return lambda self, other: ufunc(self, other)


class RuntimeFloat:
    """A Python float that each call gives anew. Python arithmetic on it stays Python's, and is done on the host."""

    __array_ufunc__: Any  # `array` fills these in, so that NumPy takes one too
    __array_function__: Any

    def __init__(self, name: str, expression: str) -> None:
        self.name, self.expression = name, expression

    __add__, __sub__, __mul__, __truediv__, __floordiv__, __mod__, __pow__ = (
        _on_the_host(sign) for sign in ("+", "-", "*", "/", "//", "%", "**")
    )
    __radd__, __rsub__, __rmul__, __rtruediv__, __rfloordiv__, __rmod__, __rpow__ = (
        _on_the_host(sign, True) for sign in ("+", "-", "*", "/", "//", "%", "**")
    )
    __lt__, __le__, __gt__, __ge__, __eq__, __ne__ = map(
        _on_the_device, (np.less, np.less_equal, np.greater, np.greater_equal, np.equal, np.not_equal)
    )

    def __neg__(self) -> RuntimeFloat:
        return RuntimeFloat(self.name, f"(-{self.expression})")

    def __pos__(self) -> RuntimeFloat:
        return self

    def __abs__(self) -> RuntimeFloat:
        return RuntimeFloat(self.name, f"abs({self.expression})")

    def _unknown(self) -> NoReturn:
        hint = "use NumPy's functions and `np.where` on it, or pass it in a tuple, which is known at compile time"
        raise TraceError(f"`{self.name}` is a float, so its value is known only at run time", hint=hint)

    __bool__ = __float__ = __int__ = __index__ = _unknown


def spelled(number: object) -> str:
    """As Python text."""
    if isinstance(number, RuntimeFloat):
        return number.expression
    return f"float('{number}')" if isinstance(number, float) and not math.isfinite(number) else f"({number})"


class TracedShape(tuple[Any, ...]):
    """Gives plain ints. Only the lengths that the function reads become part of its plan's class."""

    def __getitem__(self, at: Any) -> Any:
        item = super().__getitem__(at)
        return TracedShape(item) if isinstance(at, slice) else item.__index__()

    def __iter__(self) -> Iterator[int]:
        return (size.__index__() for size in super().__iter__())

    def __add__(self, other: Any) -> TracedShape:
        return TracedShape(super().__add__(other))

    def __radd__(self, other: Any) -> TracedShape:
        return TracedShape(tuple.__add__(other, self))

    def __hash__(self) -> int:
        return hash(tuple(self))
