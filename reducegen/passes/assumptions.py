"""Decides which facts of a call go into its code.

Only those go in that make it faster: what lets the tests around vector accesses fold away, and that sizes fit in 32
bits. Sizes fall into few classes, so a kernel has few versions however they vary.
"""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import Protocol

from reducegen.ir.ops import VECTOR_BYTES, Aligned, Assumptions, Kernel, walk


class Placement(Protocol):
    """Where an array's elements are."""

    @property
    def address(self) -> int: ...

    @property
    def shape(self) -> Sequence[int]: ...

    @property
    def strides(self) -> Sequence[int]:
        """In elements."""


def assumptions_for(kernel: Kernel, sizes: Mapping[str, int], placements: Mapping[str, Placement]) -> Assumptions:
    """`sizes` has each dimension. An array with no placement is yet to be allocated, row-major and aligned."""
    strided = [a.name for a in kernel.arrays if a.name in placements and not is_row_major(placements[a.name])]
    vectorised = vector_arrays(kernel)
    aligned = [name for name in vectorised if name not in placements or placements[name].address % VECTOR_BYTES == 0]
    with_vectors = _last_axes(kernel, vectorised)
    classes = [(d.name, size_class(sizes[d.name], d.name in with_vectors)) for d in kernel.dimensions]
    fixed = tuple((name, bits) for name, bits in classes if bits.bit_count() == 1)
    masks = tuple((name, bits) for name, bits in classes if bits.bit_count() != 1)
    return Assumptions(tuple(strided), tuple(aligned), fixed, masks)


def size_class(size: int, has_vectors: bool) -> int:
    """The bits that a size of the same class may have. A single bit is the size itself."""
    if has_vectors and size.bit_count() == 1:
        return size
    return (2**31 if size < 2**31 else 2**63) - (math.gcd(size, VECTOR_BYTES) if has_vectors else 1)


def is_row_major(placement: Placement) -> bool:
    """With no gaps. The stride of an axis of one element does not matter, nor any of an empty array."""
    step = 1
    for size, stride in zip(reversed(placement.shape), reversed(placement.strides), strict=True):
        if size != 1 and stride != step:
            return 0 in placement.shape
        step *= size
    return True


def vector_arrays(kernel: Kernel) -> list[str]:
    """The parameters whose alignment matters."""
    tested = {op.array for op in walk(kernel.body) if isinstance(op, Aligned)}
    return [array.name for array in kernel.arrays if array in tested]


def vector_dimensions(kernel: Kernel) -> list[str]:
    """The dimensions along which vectors lie."""
    return _last_axes(kernel, vector_arrays(kernel))


def _last_axes(kernel: Kernel, arrays: Sequence[str]) -> list[str]:
    sizes = {array.shape[-1] for array in kernel.arrays if array.name in arrays}
    return [dimension.name for dimension in kernel.dimensions if dimension.value in sizes]
