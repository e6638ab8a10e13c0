"""What in a call decides the kernel's type and constant parameters."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

from reducegen.runtime.binding.arguments import integer_type
from reducegen.runtime.binding.params import read_params
from reducegen.runtime.form import Form

Reading = Callable[[Any], object] | None


def inferred_from(form: Form) -> tuple[list[tuple[int, int]], list[tuple[int, Reading]]]:
    """The arrays' axes that decide a parameter; and the numbers that do, each with what matters of it if not all."""
    signature, places = form.callee.signature, {array.name: at for at, array in enumerate(form.arrays)}
    sizes, numbers = [], list[tuple[int, Reading]]()
    unbound = set(signature.generics) - form.callee.params.keys() - form.numbers.keys()
    for name, position in form.numbers.items():
        if name in signature.generics:
            numbers.append((position, None if form.types[position] in (int, bool, str) else partial(_spelt, name)))
    for parameter in signature.parameters:
        if parameter.name in places:
            unbound.discard(parameter.type_name)
            for axis, dimension in enumerate(parameter.dimension_names or ()):
                if dimension in unbound:
                    unbound.remove(dimension)
                    sizes.append((places[parameter.name], axis))
    for parameter in signature.parameters:
        at = form.numbers.get(parameter.name)
        if at is not None and parameter.type_name in unbound and issubclass(form.types[at], int):
            numbers.append((at, integer_type))
    return sizes, numbers


def _spelt(name: str, value: object) -> str:
    return repr(read_params({name: value}))
