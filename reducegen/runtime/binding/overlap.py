"""A kernel's threads write in any order, so a written array may share no byte: with another, or with itself."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from reducegen.errors import LaunchError, Span
from reducegen.runtime.views import Fields, View, extent
from reducegen.sim.scalars import Data


def refuse_overlap(name: str, written: Fields, other_name: str, other: Fields, span: Span | None = None) -> None:
    """Arrays that only interleave pass."""
    (low, high), (other_low, other_high) = extent(written), extent(other)
    if low < other_high and other_low < high:
        refuse_shared_memory(name, View(*written).as_numpy(False), other_name, View(*other).as_numpy(False), span)


def refuse_shared_memory(name: str, written: Data, other_name: str, other: Data, span: Span | None = None) -> None:
    if np.shares_memory(written, other):
        hint = "pass a copy; to work in place, declare one `inout` array"
        raise LaunchError(f"argument `{name}` is written, and overlaps `{other_name}`", span, hint=hint)


def is_nested(shape: Sequence[int], strides: Sequence[int], size: int = 1) -> bool:
    """Whether each axis steps over the whole of the finer ones, as in any slice or transpose: then nothing repeats."""
    for stride, count in sorted(zip(map(abs, strides), shape, strict=True)):
        if count > 1 and stride < size:
            return False
        size += (count - 1) * stride
    return True


def refuse_self_overlap(name: str, data: Data) -> None:
    """Two elements that coincide first differ along some axis, and can be moved so that one of them is at its start."""
    if data.size == 0 or is_nested(data.shape, data.strides, data.itemsize):
        return
    if any(count > 1 and stride == 0 for count, stride in zip(data.shape, data.strides, strict=True)):
        raise LaunchError(f"argument `{name}` is written, but it is broadcast, so its elements overlap")
    while data.ndim:
        if np.shares_memory(data[:1], data[1:]):
            raise LaunchError(f"argument `{name}` is written, but its elements overlap each other", hint="pass a copy")
        data = data[0, ...]


def read_only(name: str) -> LaunchError:
    return LaunchError(f"argument `{name}` is read-only, but the kernel writes to it")
