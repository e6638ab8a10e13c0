"""Picks the kernel for an array, and its types and constants."""

from __future__ import annotations

import math
import operator
import os
from collections.abc import Mapping
from functools import cache, lru_cache, partial
from pathlib import Path
from typing import Any, NamedTuple

from reducegen.errors import LaunchError
from reducegen.ir.monoids import carrier
from reducegen.ir.types import BF16, BOOL, F16, F32, I32, I64, U64, Scalar
from reducegen.module import Unit, open_unit
from reducegen.ops import shapes
from reducegen.runtime.call import KernelFunction, Shapes, run_reshaped
from reducegen.runtime.params import scalar_named
from reducegen.runtime.shortcuts import Shortcuts

# In the order of the constants in the .rk files.
_REDUCTIONS = ("sum", "min", "max", "argmin", "argmax")
_NORMALISATIONS = ("softmax", "rms_norm", "layer_norm")
_LONGEST_FOR_I32 = 1 << 30  # leaves room for the positions of padding
_SHORTCUTS = Shortcuts()

Shape = tuple[int, ...]
Place = tuple[str, str | None]  # the device, and the floor that the environment names


class _Plan(NamedTuple):
    function: KernelFunction
    numbers: Mapping[str, object]
    shapes: Shapes


def reduce(name: str, x: Any, axis: int | None, keepdims: bool, device: str, stream: object) -> Any:
    form, values = (name, _place(device)), (x, axis, keepdims, stream)
    if outputs := _SHORTCUTS.repeat(form, values):
        return outputs[0]
    try:
        axis = None if axis is None else operator.index(axis)
    except TypeError:
        raise LaunchError(f"`axis` must be one integer or None, not {axis!r}") from None
    plan = _reduction(name, *_describe("x", x), axis, bool(keepdims), _place(device))
    return run_reshaped(
        plan.function, {"x": x}, plan.numbers, stream, plan.shapes, partial(_SHORTCUTS.remember, form, values)
    )


def normalise(name: str, x: Any, weight: Any, bias: Any, eps: float, device: str, stream: object) -> Any:
    form, values = (name, _place(device)), (x, weight, bias, eps, stream)
    if outputs := _SHORTCUTS.repeat(form, values):
        return outputs[0]
    given = {key: array for key, array in (("weight", weight), ("bias", bias)) if array is not None}
    plan = _normalisation(
        name, *_describe("x", x), tuple((key, *_describe(key, a)) for key, a in given.items()), _place(device)
    )
    return run_reshaped(
        plan.function, {"x": x, **given}, {"eps": eps}, stream, plan.shapes, partial(_SHORTCUTS.remember, form, values)
    )


def _describe(name: str, array: Any) -> tuple[Scalar, Shape]:
    try:
        element, shape = _element(array.dtype), array.shape
    except AttributeError:
        raise LaunchError(f"argument `{name}` must be an array, not a {type(array).__name__}") from None
    if element is None:
        raise LaunchError(f"argument `{name}` has dtype {array.dtype}, which no kernel takes")
    return element, shape


@cache
def _element(dtype: object) -> Scalar | None:
    return scalar_named(str(getattr(dtype, "name", dtype)))


def _place(device: str) -> Place:
    return device, os.environ.get("REDUCEGEN_ARCH")


@cache
def _unit(file: str, place: Place) -> Unit:
    return open_unit(Path(__file__).with_name(f"{file}.rk"), place[1], device=place[0])


@cache
def _function(unit: Unit, kernel: str, **params: Any) -> KernelFunction:
    return unit.function(kernel, params)


@lru_cache(4096)
def _reduction(name: str, element: Scalar, shape: Shape, axis: int | None, keepdims: bool, place: Place) -> _Plan:
    shape, unit = tuple(shape), _unit("reductions", place)
    if axis is not None and not -len(shape) <= axis < len(shape):
        raise LaunchError(f"axis {axis} is out of range for `x`, whose shape is {shape}")
    first, stop = (0, len(shape)) if axis is None else (axis % len(shape), axis % len(shape) + 1)
    outer, length, inner = math.prod(shape[:first]), math.prod(shape[first:stop]), math.prod(shape[stop:])
    if length == 0 and name != "sum":
        raise LaunchError(f"`{name}` of no elements has no value: `x` has shape {shape}")
    taken: Shape
    if axis is None:
        kernel, taken, constants = "whole", (1, length), shapes.whole_reduction(element, length)
    elif inner == 1:
        kernel, taken = "along_rows", (outer, length)
        constants = shapes.row_reduction(element, length, unit.options.target, name.startswith("arg"))
    else:
        kernel, taken, constants = "down_columns", (outer, length, inner), shapes.column_reduction(length, inner)
    numbers = {"blocks": constants.pop("blocks")} if "blocks" in constants else {}
    accumulator, result = I32 if element is BOOL else carrier(element), I64 if name.startswith("arg") else element
    if name == "sum" and not element.is_float:
        accumulator = result = U64 if element.kind == "unsigned" else I64
    types = {"T": element, "A": accumulator, "I": I32 if length <= _LONGEST_FOR_I32 else I64, "R": result}
    function = _function(unit, kernel, OP=_REDUCTIONS.index(name), **types, **constants)
    return _Plan(function, numbers, {"x": taken, "y": shape[:first] + (1,) * (stop - first) * keepdims + shape[stop:]})


@lru_cache(4096)
def _normalisation(
    name: str, element: Scalar, shape: Shape, given: tuple[tuple[str, Scalar, Shape], ...], place: Place
) -> _Plan:
    shape, unit = tuple(shape), _unit("normalisations", place)
    if not shape:
        raise LaunchError(f"`{name}` works over the last axis, but `x` has none")
    for argument, type, _ in (("x", element, shape), *given):
        if type not in (F32, F16, BF16):
            raise LaunchError(f"argument `{argument}` holds {type}, but `{name}` takes f32, f16 and bf16")
    for argument, _, actual in given:
        if tuple(actual) != shape[-1:]:
            raise LaunchError(
                f"argument `{argument}` has shape {tuple(actual)}, but the last axis of `x` needs {shape[-1:]}"
            )
    rows, cols, names = math.prod(shape[:-1]), shape[-1], [argument for argument, _, _ in given]
    if cols <= shapes.LONGEST_SHORT_ROW:
        kernel, constants = "short_rows", shapes.short_row(element, cols, unit.options.target)
    else:
        kernel, constants = "long_rows", shapes.long_row(element, cols, unit.options.target, name == "layer_norm")
    function = _function(
        unit, kernel, OP=_NORMALISATIONS.index(name), WEIGHT="weight" in names, BIAS="bias" in names, **constants
    )
    return _Plan(function, {}, {"x": (rows, cols), "y": shape})
