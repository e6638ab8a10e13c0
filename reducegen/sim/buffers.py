"""An array's memory as a GPU sees it: an address, and a stride for each axis."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.lib.stride_tricks import as_strided

from reducegen.ir.ops import Array, Const, Operand, Value
from reducegen.sim.scalars import DTYPES, Data
from reducegen.sim.threads import internal_fault


@dataclass(frozen=True, slots=True)
class Buffer:
    flat: Data  # from the element with the lowest address to that with the highest, gaps included
    shape: tuple[int, ...]
    strides: tuple[int, ...] | None  # in elements; None if the array is row-major and has no gaps
    origin: int = 0  # the place in `flat` of the first element
    address: int = 0  # of `flat`

    @classmethod
    def of(cls, view: Data) -> Buffer:
        address = view.__array_interface__["data"][0]
        if view.flags.c_contiguous:
            return cls(view.reshape(-1), view.shape, None, 0, address)
        strides = tuple(stride // view.itemsize for stride in view.strides)
        reaches = [(size - 1) * stride for size, stride in zip(view.shape, strides, strict=True)]
        origin = -sum(reach for reach in reaches if reach < 0)
        ascending = view[tuple(slice(None, None, -1 if reach < 0 else 1) for reach in reaches)]
        flat = as_strided(ascending.view(f"u{view.itemsize}"), (1 + sum(map(abs, reaches)),), (view.itemsize,))
        return cls(flat.view(view.dtype), view.shape, strides, origin, address - origin * view.itemsize)

    @classmethod
    def shared(cls, array: Array, blocks: int) -> Buffer:
        """A copy for each block, one after the other."""
        shape = shared_shape(array)
        return cls(np.zeros(blocks * math.prod(shape), DTYPES[array.element]), shape, None)

    def elements(self, indices: Sequence[Data]) -> Data:
        """Their numbers in row-major order."""
        numbers = indices[0]
        for index, size in zip(indices[1:], self.shape[1:], strict=True):
            numbers = numbers * size + index
        return numbers

    def offsets(self, indices: Sequence[Data]) -> Data:
        """Into `flat`."""
        if self.strides is None:
            return self.elements(indices)
        return np.asarray(
            sum(index * stride for index, stride in zip(indices, self.strides, strict=True)) + self.origin
        )

    def is_aligned(self, offsets: Data, count: int) -> Data:
        """Whether `count` neighbours from each of these offsets are one aligned vector."""
        aligned: Data = (offsets + self.address // self.flat.itemsize % count) % count == 0
        return aligned & (self.strides is None or self.strides[-1] == 1 or self.shape[-1] == 1)


def shared_shape(array: Array) -> tuple[int, ...]:
    return tuple(size.bits for size in array.shape if isinstance(size, Const))


def check_layout(array: Array, view: Data, known: Mapping[Value, Const]) -> None:
    """The compiled code addresses the array by the shape and strides that it has, so they must be the true ones."""

    def numbers(operands: Sequence[Operand]) -> tuple[int, ...]:
        return tuple(int((each if isinstance(each, Const) else known[each]).number) for each in operands)

    def refuse(what: str, assumed: object, actual: object) -> None:
        raise internal_fault(f"the code takes the {what} of `{array.name}` to be {assumed}, not {actual}", array.span)

    if (shape := numbers(array.shape)) != view.shape:
        refuse("shape", shape, view.shape)
    if not view.size:
        return
    row_major = tuple(math.prod(shape[axis + 1 :]) for axis in range(len(shape)))
    strides = row_major if array.strides is None else numbers(array.strides)
    if any(size > 1 and a * view.itemsize != b for size, a, b in zip(shape, strides, view.strides, strict=True)):
        refuse("strides", strides, tuple(stride // view.itemsize for stride in view.strides))
    alignment = array.alignment or view.itemsize
    if past := view.__array_interface__["data"][0] % alignment:
        refuse("address", f"a multiple of {alignment}", f"{past} past one")
