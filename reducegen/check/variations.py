"""What may differ between calls with the same values: where the arrays lie, and the order of the blocks.

Neither may change a result, but the first picks another version of the code, and the second another last block.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping

import numpy as np

from reducegen.check.inputs import Random
from reducegen.ir.ops import VECTOR_BYTES, Array
from reducegen.sim import Schedule
from reducegen.sim.scalars import Data

Layout = Callable[[Random, Data], Data]  # gives a copy that lies in its own way

_FILLER = 0x55  # in the gaps, so that a read of one shows
_MOST_BLOCKS_IN_TURN = 64  # the executor is slow on one block at a time


def aligned(random: Random, data: Data) -> Data:
    return _filled(_memory(data.shape, data.dtype, 0), data)


def misaligned(random: Random, data: Data) -> Data:
    offset = random.integers(1, VECTOR_BYTES // data.itemsize)
    return _filled(_memory(data.shape, data.dtype, int(offset)), data)


def strided(random: Random, data: Data) -> Data:
    """Axes may be padded, stepped through or reversed, and lie in any order."""
    order = random.permutation(data.ndim) if random.random() < 0.4 else np.arange(data.ndim)
    shape = [data.shape[axis] for axis in order]
    steps = [1] * data.ndim
    steps[random.integers(data.ndim)] = int(random.choice([2, 3, -1, -2, *[1] * 4 * (data.ndim > 1)]))
    room = [size * abs(step) for size, step in zip(shape, steps, strict=True)]
    room[-1] += int(random.choice([0, 1, 2, 16]))
    whole = _memory(tuple(room), data.dtype, int(random.choice([0, 0, 1])))
    view = whole[tuple(slice(None, None, step) for step in steps)][tuple(map(slice, shape))]
    return _filled(view.transpose(np.argsort(order)), data)


def any_layout(random: Random, data: Data) -> Data:
    return (aligned, aligned, misaligned, strided)[random.integers(4)](random, data)


def describe_layouts(arrays: Mapping[Array, Data]) -> list[str]:
    """A phrase for each way in which an array is not row-major or not aligned."""
    phrases = []
    for array, data in arrays.items():
        if not data.flags.c_contiguous:
            phrases.append(f"`{array.name}` has strides {tuple(stride // data.itemsize for stride in data.strides)}")
        if past := data.ctypes.data % VECTOR_BYTES:
            phrases.append(f"`{array.name}` starts {past} bytes past a multiple of {VECTOR_BYTES}")
    return phrases


def any_schedule(random: Random, blocks: int) -> Schedule:
    """Never the executor's first choice."""
    if blocks > _MOST_BLOCKS_IN_TURN:
        return Schedule(1, max(_MOST_BLOCKS_IN_TURN, blocks // 4))
    return Schedule(int(random.choice([1, 2, 3, *random.integers(4, 1000, 3)])))


def _memory(shape: tuple[int, ...], dtype: np.dtype[np.generic], offset: int) -> Data:
    """It starts `offset` elements past an aligned address."""
    size = math.prod(shape) * dtype.itemsize
    raw = np.full(size + 2 * VECTOR_BYTES, 1 if dtype.kind == "b" else _FILLER, np.uint8)
    start = -raw.ctypes.data % VECTOR_BYTES + offset * dtype.itemsize
    return raw[start : start + size].view(dtype).reshape(shape)


def _filled(view: Data, data: Data) -> Data:
    view[...] = data
    return view
