"""A call on NumPy arrays."""

from __future__ import annotations

from collections.abc import Mapping
from itertools import permutations

import numpy as np

from reducegen.errors import LaunchError
from reducegen.ir.ops import Array
from reducegen.pipeline import Compiled
from reducegen.runtime.devices import Device
from reducegen.runtime.launch import Launch, Layout, scalar_of
from reducegen.sim.scalars import DTYPES, Data


def host_array(name: str, given: object) -> Data:
    if isinstance(given, np.ma.MaskedArray):
        raise LaunchError(f"argument `{name}` is masked, but a kernel cannot see a mask", hint="use its `filled`")
    if not isinstance(given, np.ndarray | np.generic):
        raise LaunchError(
            f"argument `{name}` must be an array, not a {type(given).__name__}", hint="use `numpy.asarray`"
        )
    return np.asarray(given)


def layout_of(name: str, data: Data) -> Layout:
    return Layout(scalar_of(data.dtype, name), data.shape)


def allocate(array: Array, shape: tuple[int, ...]) -> Data:
    try:
        return np.zeros(shape, DTYPES[array.element])
    except (MemoryError, ValueError):
        raise LaunchError(f"there is no room for `{array.name}`, whose shape is {shape}", array.span) from None


def run_on_host(device: Device, compiled: Compiled, launch: Launch, given: Mapping[str, Data]) -> dict[str, Data]:
    """Runs the kernel, and returns the outputs that had to be allocated."""
    arrays = {array: given[array.name] for array in launch.shapes if array.name in given}
    for array, data in arrays.items():
        if array.access != "in" and not data.flags.writeable:
            raise LaunchError(f"argument `{array.name}` is read-only, but the kernel writes to it", array.span)
    for written, other in permutations(arrays, 2):
        if written.access != "in" and np.shares_memory(arrays[written], arrays[other]):
            raise overlap_error(written, other)
    allocated = {array: allocate(array, shape) for array, shape in launch.shapes.items() if array not in arrays}
    packed = {array: np.require(data, DTYPES[array.element], ["C", "A"]) for array, data in arrays.items()}
    if all(launch.grid):
        device.run(compiled, launch, packed | allocated)
    for array, data in arrays.items():
        if array.access != "in" and packed[array] is not data:
            data[...] = packed[array]
    return {array.name: data for array, data in allocated.items() if array.access == "out"}


def overlap_error(written: Array, other: Array) -> LaunchError:
    hint = "pass a copy; to work in place, declare one `inout` array"
    return LaunchError(f"argument `{written.name}` is written, and overlaps `{other.name}`", written.span, hint=hint)
