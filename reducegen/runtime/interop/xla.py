"""A handler for XLA's foreign function interface, in ctypes. XLA lends it buffers, its allocator and its stream.

The structures follow `xla/ffi/api/c_api.h`, as far as they are read.
"""

from __future__ import annotations

import ctypes
import math
from collections.abc import Callable, Sequence
from ctypes import POINTER, c_char_p, c_int, c_int64, c_size_t, c_void_p
from typing import Any, NamedTuple

from reducegen.errors import LaunchError
from reducegen.runtime.interop.framework import Framework
from reducegen.runtime.views import HOST, Element, Fields, Shape

_FIRST_VERSION, _VERSION = (0, 1), (0, 3)
_METADATA, _EXECUTE, _INVALID_ARGUMENT = 1, 3, 3
_ALIGNMENT = 16  # XLA refuses more

_Function = ctypes.CFUNCTYPE(c_void_p, c_void_p)  # from its arguments to an error, or null


def _structure(**fields: Any) -> Any:
    """Each starts with its size and a chain of extensions."""
    listed = [("size_of", c_size_t), ("extension", c_void_p), *fields.items()]
    return type("Structure", (ctypes.Structure,), {"_fields_": listed})


class _Extension(ctypes.Structure):
    _fields_ = (("size_of", c_size_t), ("type", c_int), ("next", c_void_p), ("metadata", c_void_p))


class _Scalar(ctypes.Structure):
    _fields_ = (("dtype", c_int), ("value", POINTER(c_int64)))


_Version = _structure(major=c_int, minor=c_int)
_FUNCTIONS = """create_error get_message destroy_error register_handler get_stream register_type get_context set_state
    get_state allocate free schedule count_threads create_future set_available set_error get_run get_ordinal"""
_Api = _structure(version=_Version, internal=c_void_p, **dict.fromkeys(_FUNCTIONS.split(), _Function))
_Buffers = _structure(count=c_int64, types=c_void_p, items=POINTER(POINTER(_structure(dtype=c_int, data=c_size_t))))
_Attributes = _structure(count=c_int64, types=c_void_p, names=c_void_p, items=POINTER(POINTER(_Scalar)))
_Frame = _structure(
    api=POINTER(_Api), context=c_void_p, stage=c_int, arguments=_Buffers, results=_Buffers, attributes=_Attributes
)
_NewError = _structure(message=c_char_p, code=c_int)
_Message = _structure(error=c_void_p, message=c_char_p)
_Stream, _Ordinal = _structure(context=c_void_p, stream=c_size_t), _structure(context=c_void_p, ordinal=c_int)
_Allocation = _structure(context=c_void_p, size=c_size_t, alignment=c_size_t, data=c_size_t)
_Release = _structure(context=c_void_p, size=c_size_t, data=c_size_t)


class Execution:
    """One call of a handler, whose only attribute is `job`."""

    def __init__(self, frame: Any, is_on_gpu: bool) -> None:
        self._api, self._context, self._scratch = frame.api[0], frame.context, list[tuple[int, int]]()
        self.job: int = frame.attributes.items[0][0].value[0]
        self.arguments, self.results = (
            [buffers.items[at][0].data for at in range(buffers.count)] for buffers in (frame.arguments, frame.results)
        )
        self.device = self._ask("get_ordinal", _Ordinal).ordinal if is_on_gpu else HOST
        self.stream = self._ask("get_stream", _Stream).stream if is_on_gpu else 0
        self._unclaimed = iter(self.results)

    def allocate(self, size: int) -> int:
        """A call allocates its results first, in order, and then its temporaries."""
        if (address := next(self._unclaimed, None)) is None:
            address = self._ask("allocate", _Allocation, size, _ALIGNMENT).data if size else 0
            self._scratch += [(size, address)] * bool(size)
        return address

    def release(self) -> None:
        """XLA's allocator hands the memory only to later work on the same stream."""
        for size, address in self._scratch:
            self._ask("free", _Release, size, address)

    def _ask(self, name: str, kind: Any, *values: int) -> Any:
        arguments = kind(ctypes.sizeof(kind), None, self._context, *values)
        if error := getattr(self._api, name)(ctypes.addressof(arguments)):
            said = _Message(ctypes.sizeof(_Message), None, error)
            self._api.get_message(ctypes.addressof(said))
            message = f"XLA refused `{name}`: {said.message.decode(errors='replace')}"
            self._api.destroy_error(ctypes.addressof(said))  # whose arguments start alike
            raise LaunchError(message)
        return arguments


class LentArray(NamedTuple):
    execution: Execution
    address: int
    element: Element
    shape: Shape


class Xla(Framework):
    def locate(self, name: str, array: Any) -> tuple[int, int]:
        return array.execution.device, array.execution.stream

    def read(self, name: str, array: Any, device: int, stream: int, is_written: bool = False) -> Fields:
        return array.address, array.element, array.shape, None, None

    def allocate(self, like: Any, element: Element, shape: Shape, device: int, stream: int) -> tuple[Any, int]:
        return None, like.execution.allocate(math.prod(shape) * element.bytes)


def handler(run: Callable[[Execution], Sequence[Any]], is_on_gpu: bool) -> Any:
    """A C function, which must be kept alive. On the host, `run` gives NumPy arrays, and they are copied out."""

    def handle(address: int) -> int | None:
        frame = _Frame.from_address(address)
        if frame.extension and (extension := _Extension.from_address(frame.extension)).type == _METADATA:
            _describe(extension.metadata, frame.api)
            return None
        try:
            if frame.stage == _EXECUTE:
                _execute(run, Execution(frame, is_on_gpu))
        except BaseException as error:  # ctypes would print it, and XLA would go on with results that nobody wrote
            arguments = _NewError(
                ctypes.sizeof(_NewError), None, (str(error) or repr(error)).encode(), _INVALID_ARGUMENT
            )
            return frame.api[0].create_error(ctypes.addressof(arguments))  # type: ignore[no-any-return]
        return None

    return _Function(handle)


def _describe(metadata: int, api: Any) -> None:
    """The version follows the metadata's own size. The traits after it stay 0: XLA may not capture the call."""
    address = metadata + ctypes.sizeof(c_size_t)
    theirs = (api[0].version.major, api[0].version.minor) if api else _FIRST_VERSION  # which did not say
    version = _Version.from_address(address)
    version.size_of, version.extension = ctypes.sizeof(_Version), None
    version.major, version.minor = min(_VERSION, theirs)
    c_int.from_address(address + ctypes.sizeof(_Version)).value = 0


def _execute(run: Callable[[Execution], Sequence[Any]], execution: Execution) -> None:
    try:
        results = run(execution)
    finally:
        execution.release()
    for address, data in zip(execution.results, results if execution.device == HOST else (), strict=False):
        ctypes.memmove(address, data.ctypes.data, data.nbytes)
