"""The types and shapes that a call gives, with no arrays and no device. A length may be a framework's own symbol."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from reducegen.fusion.flat import FlatCall, Note
from reducegen.fusion.graph.sizes import Int, ShapeSymbols
from reducegen.fusion.places import Place
from reducegen.fusion.plan import element_of, number_stand_in, tracing
from reducegen.fusion.trace.array import Complex, placeholder
from reducegen.fusion.trace.stages import Stages
from reducegen.ir.types import Scalar
from reducegen.runtime.views import HOST, Element


class Outline(NamedTuple):
    element: Element
    shape: tuple[Any, ...]


def outline(
    call: FlatCall,
    arrays: Sequence[Outline],
    example_of: Callable[[Any], int] = int,
    require: Callable[[Any, bool], None] | None = None,
) -> tuple[Note, list[Outline]]:
    """`require` is told each condition on the symbols that the answer depends on, and whether it holds."""
    symbols, given, sizes = ShapeSymbols(), dict[str, Any](), dict[str, Int]()

    def size_of(length: Any) -> Int:
        if isinstance(length, int):
            return length
        if str(length) not in sizes:
            given[name := f"n{len(given)}"] = length
            sizes[str(length)] = symbols.axis(name, example_of(length))
        return sizes[str(length)]

    def stand_in(element: Element, shape: Sequence[Any]) -> Any:
        own = tuple(map(size_of, shape))
        return (
            placeholder(element, own)
            if isinstance(element, Scalar)
            else Complex(*(placeholder(element.part, own) for _ in range(2)))
        )

    floats = [number_stand_in(name, 0, kind(0)) for name, kind in call.floats.items()]
    with tracing(Stages(Place(HOST, "cpu", "sm_90", False).machine, lambda _: "unused")):
        note, results = call.trace(floats, [stand_in(*array) for array in arrays])
    shapes = [f"({''.join(f'{size}, ' for size in result.sizes)})" for result in results]
    for expression, name in symbols.steps_for(shapes):
        if name:
            given[name] = eval(expression, given)
        elif require:
            require(eval(expression.removeprefix("not "), given), not expression.startswith("not "))
    return note, [
        Outline(element_of(result), eval(shape, given)) for result, shape in zip(results, shapes, strict=True)
    ]
