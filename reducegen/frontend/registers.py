"""The shapes of register arrays: broadcasting, slicing and stacking, by NumPy's rules. None of it emits anything."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Sequence
from typing import TypeVar

from reducegen import limits
from reducegen.errors import CompileError, LimitError, Span
from reducegen.frontend.items import Element, Item, Located, Registers, Shape, describe
from reducegen.ir.ops import Operand

T = TypeVar("T")


def shape_of(item: Item) -> Shape:
    return item.shape if isinstance(item, Registers) else ()


def checked_shape(sizes: Iterable[int], span: Span) -> Shape:
    shape = tuple(sizes)
    if len(shape) > limits.AXES:
        raise LimitError(f"an array has at most {limits.AXES} axes", span)
    if min(shape, default=1) < 1 or math.prod(shape) > limits.REGISTERS:
        found = " x ".join(map(str, shape))
        raise CompileError(f"a register array holds 1 to {limits.REGISTERS} elements, not {found}", span)
    return shape


def common_shape(values: Sequence[Located], span: Span) -> Shape:
    """The shape to which all the values broadcast. It is () for scalars alone."""
    shapes = list(dict.fromkeys(value.item.shape for value in values if isinstance(value.item, Registers)))
    if len(shapes) < 2:
        return shapes[0] if shapes else ()
    rank = max(map(len, shapes))
    axes = [set(sizes) for sizes in zip(*(_padded(shape, rank) for shape in shapes), strict=True)]
    if any(len(sizes - {1}) > 1 for sizes in axes):
        listed = " and ".join(str(list(shape)) for shape in shapes)
        hint = "counting from the last axis, sizes must be equal or 1; `reshape<...>(v)` adds axes"
        raise CompileError(f"the shapes {listed} do not broadcast", span, hint=hint)
    return checked_shape(map(max, axes), span)


def spread(value: Located, shape: Shape) -> Sequence[Item]:
    """The value's element for each element of a shape, in row-major order. A scalar is repeated."""
    item = value.item
    if not isinstance(item, Registers):
        return [item] * math.prod(shape)
    if item.shape == shape:
        return item.elements
    own = _padded(item.shape, len(shape))
    if len(own) > len(shape) or any(size not in (1, wanted) for size, wanted in zip(own, shape, strict=True)):
        raise CompileError(f"the shape {list(item.shape)} does not broadcast to {list(shape)}", value.span)
    axes = [range(size) if size > 1 else [0] * wanted for size, wanted in zip(own, shape, strict=True)]
    return _take(item.elements, axes, _strides(own))


def each(values: Sequence[Located], span: Span, apply: Callable[..., Item], *, pure: bool = True) -> Item:
    """`apply` on each element of the values, broadcast together. A pure one runs once for elements that repeat."""
    shape = common_shape(values, span)
    if not shape:
        return apply(*values)
    results: list[Item] = []
    known: dict[tuple[int, ...], Item] = {}
    for items in zip(*(spread(value, shape) for value in values), strict=True):
        key = tuple(map(id, items))
        if not pure or key not in known:
            known[key] = apply(*(Located(item, value.span) for item, value in zip(items, values, strict=True)))
        results.append(known[key])
    return stack(results, shape, span)


def stack(items: Sequence[Item], shape: Shape, span: Span) -> Item:
    """Items of one type, laid out in a shape. Tuples give a tuple of arrays, and arrays add their own axes."""
    first = items[0]
    if not shape:
        return first
    if isinstance(first, tuple):
        tuples = [item for item in items if isinstance(item, tuple)]
        return tuple(stack(parts, shape, span) for parts in zip(*tuples, strict=True))
    elements: list[Element] = []
    for item in items:
        if not isinstance(item, Element | Registers):
            raise CompileError(f"a register array cannot hold {describe(item)}", span)
        elements += item.elements if isinstance(item, Registers) else [item]
    if len(types := {element.type.name: None for element in elements if isinstance(element, Operand)}) > 1:
        raise CompileError(f"cannot mix {' and '.join(types)}", span, hint="convert one side explicitly")
    return Registers(tuple(elements), checked_shape(shape + shape_of(first), span))


def select(elements: Sequence[T], shape: Shape, subscripts: Sequence[int | range]) -> tuple[list[T], Shape]:
    """The part that `[subscripts]` names, and its shape. An integer drops its axis, and later axes are taken whole."""
    chosen = [*subscripts, *map(range, shape[len(subscripts) :])]
    axes = [axis if isinstance(axis, range) else [axis] for axis in chosen]
    return _take(elements, axes, _strides(shape)), tuple(len(axis) for axis in chosen if isinstance(axis, range))


def transposed(array: Registers) -> Registers:
    shape = array.shape[::-1]
    return Registers(tuple(_take(array.elements, list(map(range, shape)), _strides(array.shape)[::-1])), shape)


def lines(elements: Sequence[T], shape: Shape, axes: range) -> list[Sequence[T]]:
    """For each position on the other axes, the elements along some neighbouring ones."""
    inner = math.prod(shape[axes.stop :])
    extent = inner * math.prod(shape[axes.start : axes.stop])
    return [elements[at + k : at + extent : inner] for at in range(0, len(elements), extent) for k in range(inner)]


def _padded(shape: Shape, rank: int) -> Shape:
    return (1,) * (rank - len(shape)) + shape


def _strides(shape: Shape) -> list[int]:
    return [math.prod(shape[axis + 1 :]) for axis in range(len(shape))]


def _take(elements: Sequence[T], axes: Sequence[Sequence[int]], strides: Sequence[int]) -> list[T]:
    positions = [0]
    for indices, stride in zip(axes, strides, strict=True):
        positions = [position + index * stride for position in positions for index in indices]
    return [elements[position] for position in positions]
