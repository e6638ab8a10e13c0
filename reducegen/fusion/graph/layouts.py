"""Where each element of a view lies in its source.

An axis is a row-major product of factors, each with a stride of its own. So reshaping a transposed or broadcast
array is still a view: (3, 1) and (2, 3) spell the 6 elements of a transposed 2 x 3 matrix.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from reducegen.fusion.graph.sizes import Int, Shape, is_plain_multiple, product


class Factor(NamedTuple):
    size: Int
    stride: Int  # in elements


Axis = tuple[Factor, ...]  # one of length 1 has none


class Layout(NamedTuple):
    axes: tuple[Axis, ...]
    offset: Int = 0

    @classmethod
    def strided(cls, shape: Shape, strides: Sequence[Int], offset: Int = 0) -> Layout:
        return cls(tuple(merged([Factor(*pair)]) for pair in zip(shape, strides, strict=True)), offset)

    @classmethod
    def row_major(cls, shape: Shape, stride: Int = 1) -> Layout:
        return cls.strided(shape, [stride * product(shape[axis + 1 :]) for axis in range(len(shape))])

    @property
    def factors(self) -> list[Factor]:
        return [factor for axis in self.axes for factor in axis]

    @property
    def footprint(self) -> Int:
        """How many elements it reads, not counting broadcasts."""
        return product(size for size, stride in self.factors if stride != 0)

    def varies(self, axis: int) -> bool:
        return any(stride != 0 for _, stride in self.axes[axis])

    def arranged(self, sources: Sequence[int | None], shape: Shape) -> Layout:
        """Each new axis is an old one, or else a broadcast. Old axes that are left out stay at index 0."""
        axes = (
            merged([Factor(size, 0)]) if source is None else self.axes[source]
            for source, size in zip(sources, shape, strict=True)
        )
        return Layout(tuple(axes), self.offset)

    def reshaped(self, shape: Shape) -> Layout | None:
        """None if a new axis would end in the middle of a factor that it does not divide."""
        left, axes = list(reversed(merged(self.factors))), []
        for needed in shape:
            axis = []
            while needed != 1:
                size, stride = left.pop()
                if is_plain_multiple(needed, size) or (not is_plain_multiple(size, needed) and needed % size == 0):
                    axis.append(Factor(size, stride))
                    needed = needed // size
                elif size % needed == 0:
                    rest = size // needed
                    axis.append(Factor(needed, stride * rest))
                    left.append(Factor(rest, stride))
                    needed = 1
                else:
                    return None
            axes.append(tuple(axis))
        return Layout(tuple(axes), self.offset)

    def sliced(self, axis: int, start: Int, count: Int, step: int) -> Layout | None:
        """None for several elements of an axis that has several factors."""
        factors, offset = self.axes[axis], self.offset
        if count != 1 and len(factors) > 1:
            return None
        for position, (size, stride) in enumerate(factors):
            index = start // product(inner.size for inner in factors[position + 1 :])
            offset = offset + (index % size if position else index) * stride
        taken = () if count == 1 else (Factor(count, factors[0].stride * step),)
        return Layout((*self.axes[:axis], taken, *self.axes[axis + 1 :]), offset)


def merged(factors: Iterable[Factor]) -> Axis:
    """With neighbours that step as one joined, and factors of 1 dropped."""
    axis: list[Factor] = []
    for size, stride in factors:
        if size == 1:
            continue
        if axis and axis[-1].stride == size * stride:
            size = size * axis.pop().size
        axis.append(Factor(size, stride))
    return tuple(axis)
