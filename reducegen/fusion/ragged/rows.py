"""An array as the kernels of segments and bins read it: rows of one width."""

from __future__ import annotations

from typing import NamedTuple

from reducegen.fusion import routines
from reducegen.fusion.graph.nodes import Buffer
from reducegen.fusion.graph.sizes import Int, product
from reducegen.fusion.trace.array import Traced
from reducegen.ir.types import I32, I64, Scalar

THREADS = 256
_MOST_FOR_I32 = 2**28  # leaves room for what the kernels add to a row's number, and for a search's last pivot


class Rows(NamedTuple):
    """The offset and the strides count elements."""

    buffer: Buffer
    offset: Int
    row_stride: Int
    column_stride: Int
    rows: Int
    width: Int

    @classmethod
    def of(cls, x: Traced) -> Rows:
        shape = x.sizes[0], product(x.sizes[1:])
        buffer, offset, (row_stride, column_stride) = routines.strided(routines.unrounded(x).reshape(shape))
        return cls(buffer, offset, row_stride, column_stride, *shape)

    @classmethod
    def row_major(cls, buffer: Buffer, rows: Int, width: Int) -> Rows:
        return cls(buffer, 0, width, 1, rows, width)

    @property
    def bytes(self) -> Int:
        return self.rows * self.width * self.buffer.element.bytes


def counting_type(*counts: Int) -> Scalar:
    return I32 if all(count <= _MOST_FOR_I32 for count in counts) else I64
