"""Results whose length only a kernel knows. The host waits to read it, and cuts the array down."""

from __future__ import annotations

import ctypes
from contextlib import nullcontext
from typing import Any

from reducegen.errors import LaunchError
from reducegen.runtime.cuda import driver, open_gpu
from reducegen.runtime.interop.adapters import framework_of
from reducegen.runtime.interop.streams import stream_handle
from reducegen.runtime.views import HOST, View

_MOST_ROOM = 4  # a result is a view only of memory that is at most so many times its size


def refuse_capture(function: str, name: str, first: Any, chosen: object) -> None:
    """Before any launch, so that the capture can go on. `first` is the call's first array, and `chosen` its stream."""
    device, stream = framework_of(type(first)).locate(name, first)
    if device == HOST or not (stream := stream if chosen is None else stream_handle(chosen)):
        return
    with open_gpu(device).context.current():
        if driver.capture_of(stream) is not None:
            message = f"`{function}` cannot be captured in a CUDA graph, since it waits to learn its result's size"
            raise LaunchError(message, hint="call it outside the capture, or keep the shape with `np.where`")


def trimmed(first: Any, room: Any, count: Any, chosen: object) -> Any:
    """The first `count[0]` elements of `room`. Both are flat results of a call with that first array and stream."""
    framework, results = framework_of(type(first)), framework_of(type(room))
    device, stream = framework.locate("first", first)
    if device == HOST:
        return framework.from_numpy(results.to_numpy("room", room)[: results.to_numpy("count", count)[0]].copy())
    stream, landing = stream if chosen is None else stream_handle(chosen), ctypes.c_int64()
    with nullcontext() if chosen is None else framework.on_stream(stream, device), open_gpu(device).context.current():
        whole, counted = (
            View(*results.read("result", room, device, stream)),
            results.read("count", count, device, stream),
        )
        driver.call("cuMemcpyDtoHAsync", ctypes.addressof(landing), counted[0], ctypes.sizeof(landing), stream)
        driver.call("cuStreamSynchronize", stream)
        length = landing.value
        if framework.has_slices and length * _MOST_ROOM >= whole.shape[0]:
            return room[:length]
        result, address = framework.allocate(first, whole.element, (length,), device, stream)
        if length:
            driver.call("cuMemcpyDtoDAsync", address, whole.address, length * whole.element.bytes, stream)
        return framework.finish([result], [whole], device, stream)[0]
