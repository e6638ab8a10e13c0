"""Checks a call's types and shapes against a kernel, and works out its dimensions and its grid."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass
from numbers import Integral, Real
from typing import Any, NamedTuple

import numpy as np

from reducegen.errors import LaunchError
from reducegen.ir.fold import evaluate
from reducegen.ir.ops import Argument, Array, Const, Kernel, Value
from reducegen.ir.types import BOOL, I64, Scalar
from reducegen.sim import DTYPES

_LARGEST_GRID = (2**31 - 1, 65535, 65535)
_SCALARS_BY_DTYPE = {dtype: type for type, dtype in DTYPES.items()}


class Layout(NamedTuple):
    """All that the kernel's signature says about an array."""

    element: Scalar
    shape: tuple[int, ...]


@dataclass(frozen=True, slots=True)
class Launch:
    values: Mapping[Value, Const]  # scalar arguments, dimensions, and what the prologue makes of them
    shapes: Mapping[Array, tuple[int, ...]]
    grid: tuple[int, int, int]


def scalar_of(dtype: np.dtype[Any], name: str) -> Scalar:
    type = _SCALARS_BY_DTYPE.get(dtype if dtype.isnative else dtype.newbyteorder())
    if type is None:
        raise LaunchError(f"argument `{name}` has dtype {dtype}, which no kernel takes")
    return type


def plan_launch(kernel: Kernel, layouts: Mapping[str, Layout], numbers: Mapping[str, object]) -> Launch:
    """`layouts` lacks the outputs that are yet to be allocated. `numbers` has the scalars, and perhaps dimensions."""
    scalars = [parameter for parameter in kernel.parameters if isinstance(parameter, Argument)]
    values = {argument.value: _number(argument, numbers[argument.name]) for argument in scalars}
    dimensions = {dimension.value: dimension for dimension in kernel.dimensions}
    origins = {}
    for value, dimension in dimensions.items():
        if dimension.name in numbers:
            values[value], origins[value] = _number(dimension, numbers[dimension.name]), "the call"
    given = [(array, layouts[array.name]) for array in kernel.arrays if array.name in layouts]
    for array, layout in given:
        _check_type_and_rank(array, layout)
        for size, actual in zip(array.shape, layout.shape, strict=True):
            if isinstance(size, Value) and size in dimensions and size not in values:
                values[size], origins[size] = Const(I64, actual), f"`{array.name}`"
    for value, dimension in dimensions.items():
        if value not in values:
            hint = f"pass the output that has it, or `{dimension.name}=`"
            raise LaunchError(f"no argument gives the dimension `{dimension.name}` its size", dimension.span, hint=hint)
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
            bound = [
                f"`{d.name}` is {values[v].number}, from {origins[v]}"
                for v, d in dimensions.items()
                if v in array.shape
            ]
            message = f"argument `{array.name}` has shape {layout.shape}, but the kernel needs {shapes[array]}"
            raise LaunchError(message, array.span, hint="; ".join(bound) or None)
    return Launch(values, shapes, _checked_grid(kernel, [int(size.number) for size in grid]))


def _check_type_and_rank(array: Array, layout: Layout) -> None:
    if layout.element is not array.element:
        message = f"argument `{array.name}` holds {layout.element}, but the kernel takes {array.element}"
        raise LaunchError(message, array.span, hint=f"convert it to dtype {DTYPES[array.element]}")
    if len(layout.shape) != len(array.shape):
        message = f"argument `{array.name}` has rank {len(layout.shape)}, but the kernel takes rank {len(array.shape)}"
        raise LaunchError(message, array.span, hint=f"its shape is {layout.shape}")


def _number(argument: Argument, given: object) -> Const:
    type = argument.value.type
    if isinstance(given, np.generic | np.ndarray) and given.ndim == 0:
        given = given.item()
    if isinstance(given, Integral) and not type.is_float:
        if type.lowest <= int(given) <= type.highest:
            return Const.of(type, int(given))
    elif isinstance(given, Real) and type.is_float:
        number = int(given) if isinstance(given, Integral) else float(given)
        if math.isinf((value := Const.of(type, number)).number) == (number in (math.inf, -math.inf)):
            return value
    else:
        wanted = "a bool" if type is BOOL else "a number" if type.is_float else "an integer"
        found = repr(given) if isinstance(given, Real | str) else f"a {given.__class__.__name__}"
        raise LaunchError(f"argument `{argument.name}` must be {wanted} ({type}), not {found}", argument.span)
    raise LaunchError(f"argument `{argument.name}` is {given}, which does not fit in {type}", argument.span)


def _checked_grid(kernel: Kernel, grid: list[int]) -> tuple[int, int, int]:
    for axis, size, limit in zip("xyz", grid, _LARGEST_GRID, strict=True):
        if size < 0 or (size > limit and all(grid)):
            raise LaunchError(f"the grid's {axis} size is {size}, but it must be 0 to {limit}", kernel.span)
    if grid[0] % kernel.cluster:
        raise LaunchError(f"a grid of {grid[0]} blocks does not divide into clusters of {kernel.cluster}", kernel.span)
    return grid[0], grid[1], grid[2]
