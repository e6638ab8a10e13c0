"""Picks the kernel for an array, and its types and constants."""

from __future__ import annotations

import math
import operator
from collections.abc import Mapping
from contextlib import nullcontext
from functools import cache, lru_cache
from pathlib import Path
from typing import Any, NamedTuple

from reducegen.errors import LaunchError
from reducegen.ir.types import BF16, BOOL, F16, F32, I32, I64, U64, Scalar
from reducegen.module import Unit, open_unit
from reducegen.ops import shapes
from reducegen.runtime.binding.launch import real_element
from reducegen.runtime.call import KernelFunction
from reducegen.runtime.cuda import open_gpu
from reducegen.runtime.devices import named_arch
from reducegen.runtime.interop import HOST, framework_of, untraced
from reducegen.runtime.interop.streams import stream_handle

# In the order of the constants in the .rk files.
_REDUCTIONS = ("sum", "min", "max", "argmin", "argmax")
_NORMALISATIONS = ("softmax", "rms_norm", "layer_norm")
_LONGEST_FOR_I32 = 1 << 30  # leaves room for the positions of padding

Shape = tuple[int, ...]
Place = tuple[str, str | None]  # the device, and the floor that the environment names


class _Plan(NamedTuple):
    function: KernelFunction
    numbers: Mapping[str, object]
    shapes: Mapping[str, Shape]


@untraced
def reduce(name: str, x: Any, axis: int | None, keepdims: bool, device: str, stream: object) -> Any:
    try:
        axis = None if axis is None else operator.index(axis)
    except TypeError:
        raise LaunchError(f"`axis` must be one integer or None, not {axis!r}") from None
    place = _place(x, device)
    plan = _reduction(name, *_describe("x", x), axis, bool(keepdims), place)
    return _run(plan, x, plan.numbers, stream)


@untraced
def normalise(name: str, x: Any, weight: Any, bias: Any, eps: float | None, device: str, stream: object) -> Any:
    given = {key: array for key, array in (("weight", weight), ("bias", bias)) if array is not None}
    place, (element, shape) = _place(x, device), _describe("x", x)
    plan = _normalisation(name, element, shape, tuple((key, *_describe(key, a)) for key, a in given.items()), place)
    # As in torch, it is the precision of the type in which the statistics are computed.
    eps = 2.0 ** (1 - element.carrier.precision) if eps is None else eps
    return _run(plan, x, {"weight": weight, "bias": bias, "eps": eps}, stream)


def _run(plan: _Plan, x: Any, arguments: Mapping[str, object], stream: object) -> Any:
    framework = framework_of(type(x))
    ordinal, _ = framework.locate("x", x)
    is_chosen = stream is not None and ordinal != HOST
    with framework.on_stream(stream_handle(stream), ordinal) if is_chosen else nullcontext():
        x = x if hasattr(x, "reshape") else framework.to_numpy("x", x)
        x = x.reshape(plan.shapes["x"])
        arguments = {name: x[:0].reshape(0) if value is None else value for name, value in arguments.items()}
        y = plan.function(x=x, **arguments, stream=stream)
    return y.reshape(plan.shapes["y"])


def _describe(name: str, array: Any) -> tuple[Scalar, Shape]:
    framework = framework_of(type(array))
    _, element, shape, _, _ = framework.read(name, array, *framework.locate(name, array))
    return real_element(name, element), shape


def _place(x: Any, device: str) -> Place:
    ordinal, _ = framework_of(type(x)).locate("x", x)
    return device, named_arch(None) or (None if ordinal == HOST else open_gpu(ordinal).target.name)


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
    accumulator, result = I32 if element is BOOL else element.carrier, I64 if name.startswith("arg") else element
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
