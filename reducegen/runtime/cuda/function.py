"""A kernel that is loaded on a GPU, and its launch."""

from __future__ import annotations

import ctypes
import struct
import weakref
from collections import deque
from collections.abc import Sequence
from functools import partial
from typing import Any, Protocol

from reducegen.errors import LaunchError
from reducegen.ir.types import U64, Number, Scalar
from reducegen.runtime.binding.grid import Grid
from reducegen.runtime.cuda import driver
from reducegen.runtime.cuda.context import Context

_CONFIGURATION = struct.Struct("<7I4xQQI4x")  # a CUlaunchConfig: grid, block, shared bytes, stream and attributes
_EARLY_START = (ctypes.c_int * 18)(6, 0, 1)  # a CUlaunchAttribute: PROGRAMMATIC_STREAM_SERIALIZATION is allowed
_CAPTURES_EARLY_STARTS = 12030  # the first driver that does
_STREAM_OFFSET = 32
_SLOT = 8  # bytes; the driver reads as many as the parameter has
_WRONG_CONTEXT = (201, 400)  # CUDA_ERROR_INVALID_CONTEXT and CUDA_ERROR_INVALID_HANDLE

_CAPTURED: set[Function] = set()  # a graph may outlive the module that it came from, so these are never unloaded


class _Gpu(Protocol):
    context: Context


def _load(image: bytes) -> Any:
    if b"\t.loc\t" not in image:
        return driver.call("cuModuleLoadData", image)
    keep_lines = driver.bindings().CUjit_option.CU_JIT_GENERATE_LINE_INFO
    return driver.call("cuModuleLoadDataEx", image, 1, [keep_lines], [1])


class Function:
    """Its module is unloaded with it."""

    def __init__(
        self,
        gpu: _Gpu,
        image: bytes,
        name: str,
        block: tuple[int, int, int],
        parameters: int | Sequence[Scalar],
        shared_bytes: int = 0,
    ) -> None:
        """`parameters` are their types, or how many there are if each is given as its bits."""
        self._context = context = gpu.context
        with context.beside_captures():
            module = _load(image + b"\0")
            weakref.finalize(self, context.release, "cuModuleUnload", module).atexit = False
            self.handle = driver.call("cuModuleGetFunction", module, name.encode())
            if shared_bytes:
                key = driver.bindings().CUfunction_attribute.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES
                driver.call("cuFuncSetAttribute", self.handle, key, shared_bytes)
        self.block, self._shape = block, (*block, shared_bytes)
        starts_early = b"\tgriddepcontrol.wait;" in image and driver.version() >= _CAPTURES_EARLY_STARTS
        self._attributes = (ctypes.addressof(_EARLY_START), 1) if starts_early else (0, 0)
        self._types = [U64] * parameters if isinstance(parameters, int) else parameters
        self._launch = driver.library().cuLaunchKernelEx
        self._handle = ctypes.byref(ctypes.c_char.from_address(int(self.handle)))  # ctypes converts any other form
        self._is_capturing = driver.library().cuStreamIsCapturing
        self._spare_buffers: deque[tuple[Any, ...]] = deque()  # one for each thread that launches at once
        self._is_captured = False

    def launch(self, grid: Grid, values: Sequence[Number], stream: int = 0) -> None:
        """Queues a grid that is not empty. A float is a number, but one that `struct` lacks, such as bf16, is bits."""
        self.queue(stream, (*values, *grid))

    def queue(self, stream: int, numbers: Sequence[Number]) -> None:
        """As `launch`, with the grid after the values."""
        try:
            spare = self._spare_buffers.pop()
        except IndexError:
            spare = self._new_buffer()
        configuration, pointers, pack, packed_stream, capture_state = spare
        pack(*numbers)
        packed_stream.value = stream
        if stream and not self._is_captured and (self._is_capturing(packed_stream, capture_state) or capture_state[0]):
            self._note_capture(stream)
        status = self._launch(configuration, self._handle, pointers, None)
        if status:
            if status in _WRONG_CONTEXT:  # it nearly always is the right one, and asking would slow every launch
                with self._context.current():
                    status = self._launch(configuration, self._handle, pointers, None)
            if status:
                raise driver.failure("cuLaunchKernelEx", status)
        self._spare_buffers.append(spare)

    def _note_capture(self, stream: int) -> None:
        try:
            capture = driver.capture_of(stream)
        except LaunchError:
            with self._context.current():  # a default stream means that of the current context
                capture = driver.capture_of(stream)
        if capture is not None:
            self._is_captured = True
            _CAPTURED.add(self)

    def _new_buffer(self) -> tuple[Any, ...]:
        """The parameters and then the configuration, which starts with the grid; in the forms that `queue` uses."""
        start = _SLOT * len(self._types)
        buffer = (ctypes.c_uint64 * ((start + _CONFIGURATION.size) // _SLOT))()
        _CONFIGURATION.pack_into(buffer, start, 0, 0, 0, *self._shape, 0, *self._attributes)
        first = ctypes.addressof(buffer)
        pointers = (ctypes.c_void_p * len(self._types))(*range(first, first + start, _SLOT))
        pack = partial(struct.Struct(f"<{''.join(map(_format, self._types))}3I").pack_into, buffer, 0)
        stream = ctypes.c_void_p.from_buffer(buffer, start + _STREAM_OFFSET)
        configuration = (ctypes.c_char * _CONFIGURATION.size).from_buffer(buffer, start)
        return ctypes.byref(configuration), ctypes.byref(pointers), pack, stream, (ctypes.c_int * 1)()


def _format(type: Scalar) -> str:
    return type.struct_format + "x" * (_SLOT - type.bytes) if type.struct_format else "Q"
