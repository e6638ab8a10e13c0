"""What differs between torch, CuPy and JAX: the current stream, allocation, and what may be written.

None of them is imported here: whoever passes one of their arrays has done that.
"""

from __future__ import annotations

import sys
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from functools import cache
from typing import Any

import numpy as np

from reducegen.errors import LaunchError
from reducegen.ir.types import BF16, Scalar
from reducegen.runtime import dlpack, driver
from reducegen.runtime.dlpack import HOST, View
from reducegen.sim.scalars import DTYPES, Data


class Framework:
    """Any library that speaks DLPack."""

    is_mutable = True

    def device(self, name: str, array: Any) -> int:
        return dlpack.device_of(name, array)

    def stream(self, device: int) -> int:
        return 0

    def view(self, name: str, array: Any, stream: int | None) -> View:
        return dlpack.view_of(name, array, stream)

    def allocate(self, like: Any, element: Scalar, shape: tuple[int, ...], stream: int) -> tuple[Any, int]:
        """An array on the same GPU as `like`, and its address."""
        raise LaunchError(f"cannot allocate an output of type {type(like).__name__}", hint="pass the outputs too")

    def on_stream(self, stream: int, device: int) -> AbstractContextManager[object]:
        """Makes a stream current, so that the library's allocator knows who uses the memory."""
        return nullcontext()

    def finish(self, outputs: list[Any], views: Sequence[object], stream: int) -> list[Any]:
        """The outputs as the caller gets them, once the kernel is queued."""
        return outputs

    def from_numpy(self, data: Data) -> Any:
        return data


class Torch(Framework):
    """Reads the tensor's own fields, which is quicker than DLPack and does not mind `requires_grad`."""

    def __init__(self, torch: Any) -> None:
        self.torch = torch
        self.dtypes = {type: getattr(torch, dtype.name) for type, dtype in DTYPES.items()}
        self.elements = {dtype: type for type, dtype in self.dtypes.items()}
        self.raw_stream = getattr(torch._C, "_cuda_getCurrentRawStream", None)  # `current_stream` is 50 times slower

    def device(self, name: str, array: Any) -> int:
        return int(array.get_device()) if array.is_cuda else super().device(name, array)

    def stream(self, device: int) -> int:
        return self.raw_stream(device) if self.raw_stream else 0

    def view(self, name: str, array: Any, stream: int | None) -> View:
        try:
            view = View(array.data_ptr(), self.elements[array.dtype], array.shape, array.stride(), array)
        except (KeyError, RuntimeError):
            raise LaunchError(
                f"argument `{name}` is a {array.layout} tensor of {array.dtype}, which no kernel takes"
            ) from None
        if array.is_neg():
            raise LaunchError(f"argument `{name}` is negated lazily", hint="call `.resolve_neg()` on it")
        return view

    def allocate(self, like: Any, element: Scalar, shape: tuple[int, ...], stream: int) -> tuple[Any, int]:
        tensor = like.new_empty(shape, dtype=self.dtypes[element])
        return tensor, tensor.data_ptr()

    def on_stream(self, stream: int, device: int) -> AbstractContextManager[object]:
        cuda = self.torch.cuda
        context: AbstractContextManager[object] = cuda.stream(
            cuda.ExternalStream(stream, device) if stream else cuda.default_stream(device)
        )
        return context

    def from_numpy(self, data: Data) -> Any:
        if data.dtype == DTYPES[BF16]:
            return self.torch.from_numpy(data.view(np.int16)).view(self.torch.bfloat16)
        return self.torch.from_numpy(data)


class CuPy(Framework):
    def __init__(self, cupy: Any) -> None:
        self.cupy = cupy

    def stream(self, device: int) -> int:
        return int(self.cupy.cuda.get_current_stream(device).ptr)

    def allocate(self, like: Any, element: Scalar, shape: tuple[int, ...], stream: int) -> tuple[Any, int]:
        with like.device:
            array = self.cupy.empty(shape, DTYPES[element])
        return array, array.data.ptr

    def on_stream(self, stream: int, device: int) -> AbstractContextManager[object]:
        context: AbstractContextManager[object] = self.cupy.cuda.Stream.from_external(_StreamHandle(stream))
        return context


class Jax(Framework):
    """JAX shows no stream, and never changes an array. Outputs are fresh buffers, handed over with an event."""

    is_mutable = False

    def __init__(self, jax: Any) -> None:
        self.jax = jax
        self.in_flight: deque[tuple[object, object]] = deque()  # JAX would reuse a dropped input's memory at once

    def allocate(self, like: Any, element: Scalar, shape: tuple[int, ...], stream: int) -> tuple[Any, int]:
        with self.jax.enable_x64(True):
            array = self.jax.numpy.zeros(shape, DTYPES[element], device=next(iter(like.devices())))
        return array, self.view("the output", array, stream).address

    def finish(self, outputs: list[Any], views: Sequence[object], stream: int) -> list[Any]:
        done = driver.call("cuEventCreate", driver.bindings().CUevent_flags.CU_EVENT_DISABLE_TIMING)
        driver.call("cuEventRecord", done, stream)
        with self.jax.enable_x64(True):
            ready = [self.jax.dlpack.from_dlpack(_ReadyAfter(output, done)) for output in outputs]
        with driver.LOCK:
            self.in_flight.append((done, (views, outputs)))
            while self.in_flight and not driver.bindings().cuEventQuery(self.in_flight[0][0])[0]:
                driver.call("cuEventDestroy", self.in_flight.popleft()[0])
        return ready

    def from_numpy(self, data: Data) -> Any:
        with self.jax.enable_x64(True):
            return self.jax.device_put(data, self.jax.devices("cpu")[0])


class _ReadyAfter:
    """An array whose consumer's stream must first wait for an event."""

    def __init__(self, array: Any, event: object) -> None:
        self.array, self.event = array, event
        self.__dlpack_device__ = array.__dlpack_device__

    def __dlpack__(self, stream: int, **_: object) -> object:
        driver.call("cuStreamWaitEvent", stream, self.event, 0)
        return self.array.__dlpack__(stream=stream)


class _StreamHandle:
    def __init__(self, handle: int) -> None:
        self.__cuda_stream__ = lambda: (0, handle)


def stream_handle(stream: Any) -> int:
    if isinstance(stream, int):
        return stream
    if hasattr(stream, "__cuda_stream__"):
        return int(stream.__cuda_stream__()[1])
    for field in ("cuda_stream", "ptr"):
        if hasattr(stream, field):
            return int(getattr(stream, field))
    raise LaunchError(f"`stream` must be a CUDA stream or its handle, not a {type(stream).__name__}")


def _framework_of(kind: type) -> Framework | None:
    """None for NumPy's arrays, and for what is no array at all."""
    if issubclass(kind, np.ndarray) or not hasattr(kind, "__dlpack__"):
        return None
    packages = {base.__module__.partition(".")[0] for base in kind.__mro__}
    return _adapter(next((name for name in ("torch", "cupy", "jax") if packages & {name, f"{name}lib"}), None))


framework_of: Callable[[type], Framework | None] = cache(_framework_of)


@cache
def _adapter(package: str | None) -> Framework:
    return {"torch": Torch, "cupy": CuPy, "jax": Jax}[package](sys.modules[package]) if package else Framework()


def to_numpy(name: str, array: Any, framework: Framework) -> Data:
    """A library's array on the host, as NumPy's view of the same memory."""
    assert framework.device(name, array) == HOST
    view = framework.view(name, array, None)
    return view._replace(shape=tuple(view.shape)).as_numpy(framework.is_mutable)
