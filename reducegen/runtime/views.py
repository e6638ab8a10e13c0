"""Where an array's elements are, whichever library holds them."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from reducegen.errors import LaunchError
from reducegen.ir.types import F32, F64, Scalar
from reducegen.sim.scalars import DTYPES, Data

HOST = -1  # in the place of a GPU's ordinal

Shape = tuple[int, ...]


@dataclass(frozen=True, slots=True, eq=False, repr=False)
class Complex:
    """Two floats side by side. No kernel takes one, but a caller may pass the parts."""

    name: str
    part: Scalar

    def __repr__(self) -> str:
        return self.name

    @property
    def bytes(self) -> int:
        return 2 * self.part.bytes


COMPLEX64, COMPLEX128 = Complex("complex64", F32), Complex("complex128", F64)

Element = Scalar | Complex
NUMPY_DTYPES: dict[Element, np.dtype[Any]] = {type: dtype for type, dtype in DTYPES.items()}  # noqa: C416
NUMPY_DTYPES |= {type: np.dtype(type.name) for type in (COMPLEX64, COMPLEX128)}
ELEMENTS = {dtype: element for element, dtype in NUMPY_DTYPES.items()}

Fields = tuple[int, Element, Shape, Shape | None, object]  # a `View` as a plain tuple, which is far quicker to make


class View(NamedTuple):
    address: int
    element: Element
    shape: Shape
    strides: Shape | None  # in elements; None if it is row-major with no gaps
    owner: object = None  # keeps the memory alive

    @property
    def placement(self) -> Placement:
        return Placement(self.address, tuple(self.shape), self.strides or row_major(self.shape))

    def as_numpy(self, writable: bool) -> Data:
        """On a GPU's memory the result must never be read, but NumPy can still reason about its addresses."""
        if 0 in self.shape:
            return np.empty(self.shape, NUMPY_DTYPES[self.element])
        return np.asarray(_Interface(self, writable)).view(NUMPY_DTYPES[self.element])


class Placement(NamedTuple):
    address: int
    shape: Shape
    strides: Shape


class _Interface:
    def __init__(self, view: View, writable: bool) -> None:
        self.view, (address, shape, strides), size = view, view.placement, view.element.bytes
        self.__array_interface__ = {
            "version": 3,
            "data": (address, not writable),
            "typestr": f"|V{size}",
            "shape": shape,
            "strides": tuple(stride * size for stride in strides),
        }


def element_of(name: str, dtype: np.dtype[Any]) -> Element:
    element = ELEMENTS.get(dtype if dtype.isnative else dtype.newbyteorder())
    if element is None:
        raise no_such_element(name, dtype)
    return element


def no_such_element(name: str, dtype: object) -> LaunchError:
    return LaunchError(f"argument `{name}` has dtype {dtype}, which no kernel takes")


def row_major(shape: Sequence[int]) -> Shape:
    strides = [1] * len(shape)
    for axis in range(len(shape) - 1, 0, -1):
        strides[axis - 1] = strides[axis] * shape[axis]
    return tuple(strides)


def unless_row_major(shape: Shape, strides: Shape) -> Shape | None:
    """The stride of an axis of one element does not matter, nor any of an empty array."""
    if (wanted := row_major(shape)) == strides or 0 in shape:
        return None
    steps = zip(shape, strides, wanted, strict=True)
    return None if all(size == 1 or stride == step for size, stride, step in steps) else strides


def in_elements(name: str, shape: Shape, strides: Sequence[int], size: int) -> Shape | None:
    """Strides that are given in bytes."""
    if 0 not in shape and any(stride % size and count > 1 for count, stride in zip(shape, strides, strict=True)):
        raise LaunchError(f"argument `{name}` has strides that are not whole elements", hint="pass a copy")
    return unless_row_major(shape, tuple(stride // size for stride in strides))


def is_addressable(data: Data) -> bool:
    """Whether a GPU's array could have this layout."""
    steps = (data.ctypes.data, *data.strides)
    return data.dtype.isnative and not any(step % data.itemsize for step in steps)


def view_of(name: str, data: Data) -> View:
    """Of an array that is addressable."""
    strides = in_elements(name, data.shape, data.strides, data.itemsize)
    return View(data.ctypes.data, element_of(name, data.dtype), data.shape, strides, data)


def extent(view: Fields) -> tuple[int, int]:
    """The first byte of an array that is not empty, and the byte after its last."""
    low, element, shape, strides, _ = view
    size = element.bytes
    if strides is None:
        return low, low + size * math.prod(shape)
    high = low + size
    for count, stride in zip(shape, strides, strict=True):
        if stride < 0:
            low += (count - 1) * stride * size
        else:
            high += (count - 1) * stride * size
    return low, high
