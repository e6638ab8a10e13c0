"""A call on NumPy arrays."""

from __future__ import annotations

from collections.abc import Mapping
from itertools import permutations

import numpy as np

from reducegen.errors import LaunchError
from reducegen.ir.ops import Array
from reducegen.pipeline import Compiled
from reducegen.runtime.binding.launch import Launch, Layout, scalar_of
from reducegen.runtime.binding.overlap import refuse_shared_memory
from reducegen.runtime.code import Code
from reducegen.runtime.protocol import Device
from reducegen.sim.scalars import DTYPES, Data


def layout_of(name: str, data: Data) -> Layout:
    return Layout(scalar_of(data.dtype, name), data.shape)


def allocate(array: Array, shape: tuple[int, ...]) -> Data:
    try:
        return np.zeros(shape, DTYPES[array.element])
    except (MemoryError, ValueError):
        raise LaunchError(f"there is no room for `{array.name}`, whose shape is {shape}", array.span) from None


def run_on_host(device: Device, code: Code | Compiled, launch: Launch, given: Mapping[str, Data]) -> dict[str, Data]:
    """Runs the kernel, and returns the outputs that had to be allocated."""
    arrays = {array: given[array.name] for array in launch.shapes if array.name in given}
    for written, other in permutations(arrays, 2):
        if written.access != "in":
            refuse_shared_memory(written.name, arrays[written], other.name, arrays[other], written.span)
    allocated = {array: allocate(array, shape) for array, shape in launch.shapes.items() if array not in arrays}
    if all(launch.grid):
        device.run(code, launch, arrays | allocated)
    return {array.name: data for array, data in allocated.items() if array.access == "out"}
