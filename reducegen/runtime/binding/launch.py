"""Checks a call's types and shapes against a kernel, and works out its dimensions and its grid."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from numbers import Integral, Real
from typing import Any, NamedTuple

import numpy as np

from reducegen.errors import LaunchError
from reducegen.ir.fold import evaluate
from reducegen.ir.ops import Argument, Array, Const, Kernel, Value
from reducegen.ir.types import BOOL, Number, Scalar
from reducegen.runtime.binding.dimensions import inputs_of, size_sources
from reducegen.runtime.binding.grid import Grid, checked_grid
from reducegen.runtime.views import Element, element_of, no_such_element
from reducegen.sim import DTYPES


class Layout(NamedTuple):
    """All that the kernel's signature says about an array."""

    element: Scalar
    shape: tuple[int, ...]


@dataclass(frozen=True, slots=True)
class Launch:
    values: Mapping[Value, Const]  # scalar arguments, dimensions, and what the prologue makes of them
    shapes: Mapping[Array, tuple[int, ...]]
    grid: Grid
    arguments: Mapping[str, Const]  # the scalars and dimensions again, by name, for any version of the kernel


def scalar_of(dtype: np.dtype[Any], name: str) -> Scalar:
    return real_element(name, element_of(name, dtype))


def real_element(name: str, element: Element) -> Scalar:
    if not isinstance(element, Scalar):
        raise no_such_element(name, element)
    return element


def launch_value(value: Const) -> Number:
    """A scalar in the form that `Function.launch` takes."""
    return value.number if value.type.struct_format else value.bits


def plan_launch(kernel: Kernel, layouts: Mapping[str, Layout], numbers: Mapping[str, object]) -> Launch:
    """`layouts` lacks the outputs that are yet to be allocated. `numbers` has the scalars, and perhaps dimensions."""
    scalars = [parameter for parameter in kernel.parameters if isinstance(parameter, Argument)]
    values = {argument.value: read_scalar(argument, numbers[argument.name]) for argument in scalars}
    named = [dimension for dimension in kernel.dimensions if dimension.name in numbers]
    values |= {dimension.value: read_scalar(dimension, numbers[dimension.name]) for dimension in named}
    origins = dict.fromkeys(named, "the call")
    given = [(array, layouts[array.name]) for array in kernel.arrays if array.name in layouts]
    for array, layout in given:
        _check_type_and_rank(array, layout)
    for source in size_sources(kernel, layouts, numbers):
        values[source.dimension.value] = source.solve(layouts[source.array.name].shape[source.axis], values)
        origins[source.dimension] = f"`{source.array.name}`"
    grid = evaluate(kernel.prologue, values)
    if grid is None:
        raise LaunchError(f"with these arguments, the grid or a shape of `{kernel.name}` divides by zero", kernel.span)
    shapes = {
        array: tuple(int((size if isinstance(size, Const) else values[size]).number) for size in array.shape)
        for array in kernel.arrays
    }
    for array, shape in shapes.items():
        if min(shape) < 0:
            raise LaunchError(f"with these arguments, `{array.name}` would have the shape {shape}", array.span)
    for array, layout in given:
        if layout.shape != shapes[array]:
            used = inputs_of(kernel.prologue, array.shape)
            bound = [f"`{d.name}` is {values[d.value].number}, from {origins[d]}" for d in origins if d.value in used]
            message = f"argument `{array.name}` has shape {layout.shape}, but the kernel needs {shapes[array]}"
            raise LaunchError(message, array.span, hint="; ".join(bound) or None)
    for dimension, origin in origins.items():
        if (size := values[dimension.value].number) < 0:
            raise LaunchError(f"the dimension `{dimension.name}` would be {size}, from {origin}", dimension.span)
    arguments = {argument.name: values[argument.value] for argument in (*scalars, *kernel.dimensions)}
    return Launch(values, shapes, checked_grid(kernel, [int(size.number) for size in grid]), arguments)


def _check_type_and_rank(array: Array, layout: Layout) -> None:
    if layout.element is not array.element:
        message = f"argument `{array.name}` holds {layout.element}, but the kernel takes {array.element}"
        raise LaunchError(message, array.span, hint=f"convert it to dtype {DTYPES[array.element]}")
    if len(layout.shape) != len(array.shape):
        message = f"argument `{array.name}` has rank {len(layout.shape)}, but the kernel takes rank {len(array.shape)}"
        raise LaunchError(message, array.span, hint=f"its shape is {layout.shape}")


def read_scalar(argument: Argument, given: object) -> Const:
    type = argument.value.type
    if isinstance(given, np.generic | np.ndarray) and given.ndim == 0:
        given = given.item()
    if isinstance(given, Integral) and not type.is_float:
        if type.lowest <= int(given) <= type.highest:
            return Const.of(type, int(given))
    elif isinstance(given, Real) and type.is_float:
        number = int(given) if isinstance(given, Integral) else float(given)
        if not type.is_overflowed_by(number):
            return Const.of(type, number)
    else:
        wanted = "a bool" if type is BOOL else "a number" if type.is_float else "an integer"
        found = repr(given) if isinstance(given, Real | str) else f"a {given.__class__.__name__}"
        raise LaunchError(f"argument `{argument.name}` must be {wanted} ({type}), not {found}", argument.span)
    raise LaunchError(f"argument `{argument.name}` is {given}, which does not fit in {type}", argument.span)
