"""Takes arrays from the host to a GPU and back, in their own layout, so that they run the code that a tensor would."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager

import numpy as np

from reducegen.ir.ops import VECTOR_BYTES, Array, Kernel
from reducegen.ir.types import Number
from reducegen.runtime.binding.launch import Launch, launch_value
from reducegen.runtime.cuda import driver
from reducegen.runtime.packing import packed
from reducegen.runtime.views import View, extent, is_addressable, view_of
from reducegen.sim.scalars import Data

_MOST_GAPS = 1 << 20  # bytes between an array's elements that are worth copying along


@contextmanager
def mirrored(arrays: Mapping[Array, Data]) -> Iterator[dict[str, View]]:
    """Gives the copies by name, and at the end brings back the written ones. The context must be current."""
    with packed(arrays, unless=_is_compact) as sources, ExitStack() as stack:
        views = {array.name: _upload(view_of(array.name, data), stack) for array, data in sources.items()}
        yield views
        driver.call("cuStreamSynchronize", 0)
        for array, data in sources.items():
            if array.access != "in" and data.size:
                _download(views[array.name], data)


def parameter_values(kernel: Kernel, launch: Launch, views: Mapping[str, View]) -> list[Number]:
    """The kernel's ABI: its parameters in order, its named dimensions, and the strides of the arrays that have them."""
    values = [
        views[parameter.name].address
        if isinstance(parameter, Array)
        else launch_value(launch.arguments[parameter.name])
        for parameter in (*kernel.parameters, *kernel.dimensions)
    ]
    return values + [stride for array in kernel.arrays for stride in views[array.name].strides or ()]


def _is_compact(data: Data) -> bool:
    low, high = np.lib.array_utils.byte_bounds(data)
    return is_addressable(data) and high - low <= data.nbytes + _MOST_GAPS


def _upload(view: View, stack: ExitStack) -> View:
    low, high = (view.address, view.address) if 0 in view.shape else extent(view)
    base = driver.call("cuMemAlloc", high - low + VECTOR_BYTES)
    stack.callback(driver.bindings().cuMemFree, base)
    start = int(base) + low % VECTOR_BYTES
    driver.call("cuMemcpyHtoD", start, low, high - low)
    return view._replace(address=start + view.address - low)


def _download(view: View, data: Data) -> None:
    low, high = extent(view)
    if view.strides is None:
        driver.call("cuMemcpyDtoH", data.ctypes.data, low, high - low)
        return
    landing = np.empty(high - low, np.uint8)  # the gaps may be another array's
    driver.call("cuMemcpyDtoH", landing.ctypes.data, low, high - low)
    data[...] = view._replace(address=landing.ctypes.data + view.address - low).as_numpy(False)
