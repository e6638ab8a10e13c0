"""JAX's arrays. JAX shows no stream and never changes an array, so the work goes through DLPack.

A kernel runs on the stream that JAX keeps for data from outside. An output is a buffer from JAX's own allocator, which
is handed back through that stream once the kernel is queued, so that its readers wait for it.
"""

from __future__ import annotations

import ctypes
import math
import threading
from collections import deque
from collections.abc import Callable, Sequence
from functools import cache
from importlib import import_module
from typing import Any

import numpy as np

from reducegen.errors import LaunchError
from reducegen.runtime.cuda import LEGACY_STREAM, open_gpu
from reducegen.runtime.interop import dlpack
from reducegen.runtime.interop.framework import Framework, elsewhere, require_version
from reducegen.runtime.views import HOST, Element, Fields, Shape
from reducegen.sim.scalars import Data

_TRANSFORMS = {
    "DynamicJaxprTracer": "jax.jit, or another transform that stages its function",
    "BatchTracer": "jax.vmap",
    "JVPTracer": "jax.grad or jax.jvp",
    "LinearizeTracer": "jax.grad",
}
_SIZE_BITS = 4  # that a buffer's size keeps: at most an eighth is wasted
_LEAST_BYTES = 1024


class Jax(Framework):
    is_mutable = False

    def __init__(self) -> None:
        self._jax = import_module("jax")
        require_version("JAX", self._jax.__version__, (0, 8))
        # What `__dlpack__` and `from_dlpack` end in. The Python around them takes longer than a whole call may.
        core = import_module("jaxlib._jax")
        self._export, self._import = core.buffer_to_dlpack_managed_tensor, core.dlpack_managed_tensor_to_buffer
        self._places: dict[object, tuple[int, int]] = {}  # by sharding
        self._devices: dict[int, tuple[Any, int]] = {}  # JAX's object and stream, by ordinal
        self._allocator = cache(self._compile_allocator)
        self._in_flight: dict[int, deque[tuple[int, object]]] = {}  # JAX would reuse a dropped array's memory at once
        self._lock = threading.Lock()

    def locate(self, name: str, array: Any) -> tuple[int, int]:
        try:
            return self._places[array.sharding]
        except (KeyError, AttributeError):
            ordinal = dlpack.device_of(name, array)
        if ordinal != HOST and ordinal not in self._devices:
            (device,) = array.devices()
            self._in_flight.setdefault(ordinal, deque())
            self._devices.setdefault(ordinal, (device, device.get_stream_for_external_ready_events()))
        return self._places.setdefault(array.sharding, (ordinal, 0 if ordinal == HOST else self._devices[ordinal][1]))

    def read(self, name: str, array: Any, device: int, stream: int, is_written: bool = False) -> Fields:
        if (place := self.locate(name, array)[0]) != device:
            raise elsewhere(name, place, device)
        if is_written:
            hint = "leave an `out` array out, and it is returned"
            raise LaunchError(f"argument `{name}` is written, but JAX arrays must never change", hint=hint)
        try:
            capsule = self._export(array, None if device == HOST else stream or LEGACY_STREAM)
        except Exception as error:
            raise dlpack.refusal(name, error) from None
        return dlpack.view_in(name, dlpack.open_capsule(capsule)[0], array, capsule)

    def allocate(self, like: Any, element: Element, shape: Shape, device: int, stream: int) -> tuple[Any, int]:
        """Bytes, in few sizes, since JAX compiles an allocation for each. They get their type and shape in `finish`."""
        size = max(math.prod(shape) * element.bytes, _LEAST_BYTES)
        size += -size % (1 << size.bit_length() - _SIZE_BITS)
        buffer = self._allocator(device, size)()
        capsule = self._export(buffer, stream or LEGACY_STREAM)
        tensor, _ = dlpack.open_capsule(capsule)
        return (capsule, tensor, element, shape, buffer), tensor.data + tensor.byte_offset

    def finish(self, outputs: list[Any], owners: Sequence[object], device: int, stream: int) -> list[Any]:
        (own_device, own_stream), events = self._devices[device], open_gpu(device).events
        done = events.record(stream)
        if stream != own_stream:
            events.wait(own_stream, done)
        arrays = []
        for capsule, tensor, element, shape, _ in outputs:
            (tensor.code, tensor.bits), tensor.rank = dlpack.TYPES[element], len(shape)
            tensor.shape, tensor.strides = (ctypes.c_int64 * len(shape))(*shape), None
            arrays.append(self._import(capsule, own_device, own_stream))
        with self._lock:
            in_flight = self._in_flight[device]
            while in_flight and events.has_passed(in_flight[0][0]):
                events.recycle(in_flight.popleft()[0])
            in_flight.append((done, (owners, outputs)))
        return arrays

    def from_numpy(self, data: Data) -> Any:
        with self._jax.enable_x64(True), self._jax.ensure_compile_time_eval():
            return self._jax.device_put(data, self._jax.devices("cpu")[0])

    def _compile_allocator(self, device: int, size: int) -> Callable[[], Any]:
        """Ahead of time, so that it runs even while `jax.jit` is tracing a caller that closed over real arrays."""
        jax = self._jax
        sharding = jax.sharding.SingleDeviceSharding(self._devices[device][0])
        shape = (size,) if size < 2**31 else (size >> 20, 1 << 20)
        allocate = jax.jit(lambda: jax.lax.empty(shape, np.uint8), out_shardings=sharding)
        compiled: Callable[[], Any] = allocate.lower().compile()
        return compiled


class JaxTracer(Framework):
    """Stands for an array that does not exist yet."""

    def locate(self, name: str, array: Any) -> tuple[int, int]:
        transform = _TRANSFORMS.get(kind := type(array).__name__, f"a JAX transform ({kind})")
        hint = "a fused function works there, with no `out=` or `stream=`; call a kernel through `jax.pure_callback`"
        raise LaunchError(f"argument `{name}` is being traced by {transform}, so it has no data", hint=hint)

    def read(self, name: str, array: Any, device: int, stream: int, is_written: bool = False) -> Fields:
        self.locate(name, array)
        raise AssertionError
