"""Any library that speaks DLPack."""

from __future__ import annotations

import ctypes
from typing import Any

from reducegen.errors import LaunchError
from reducegen.ir.types import BY_DLPACK
from reducegen.runtime.binding.overlap import read_only
from reducegen.runtime.cuda import LEGACY_STREAM
from reducegen.runtime.interop.framework import Framework, checked, elsewhere
from reducegen.runtime.views import (
    COMPLEX64,
    COMPLEX128,
    HOST,
    Element,
    Fields,
    View,
    no_such_element,
    unless_row_major,
)

_VERSION = 1, 0
_HOST_KINDS, _CUDA_KINDS = (1, 3), (2, 13)  # plain and pinned memory; device and managed memory
_READ_ONLY, _IS_COPIED = 1, 2

_ELEMENTS: dict[tuple[int, ...], Element] = {(5, 64, 1): COMPLEX64, (5, 128, 1): COMPLEX128}  # by code, bits and lanes
_ELEMENTS |= {(*key, 1): type for key, type in BY_DLPACK.items()}
TYPES = {element: key[:2] for key, element in _ELEMENTS.items()}


class Tensor(ctypes.Structure):
    _fields_ = (
        ("data", ctypes.c_size_t),
        ("device_kind", ctypes.c_int32),
        ("device_id", ctypes.c_int32),
        ("rank", ctypes.c_int32),
        ("code", ctypes.c_uint8),
        ("bits", ctypes.c_uint8),
        ("lanes", ctypes.c_uint16),
        ("shape", ctypes.POINTER(ctypes.c_int64)),
        ("strides", ctypes.POINTER(ctypes.c_int64)),
        ("byte_offset", ctypes.c_uint64),
    )


class _Versioned(ctypes.Structure):
    _fields_ = (
        ("major", ctypes.c_uint32),
        ("minor", ctypes.c_uint32),
        ("manager", ctypes.c_void_p),
        ("deleter", ctypes.c_void_p),
        ("flags", ctypes.c_uint64),
        ("tensor", Tensor),
    )


_name_of = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(("PyCapsule_GetName", ctypes.pythonapi))
_pointer_in = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


class DLPack(Framework):
    def locate(self, name: str, array: Any) -> tuple[int, int]:
        return device_of(name, array), 0

    def read(self, name: str, array: Any, device: int, stream: int, is_written: bool = False) -> Fields:
        """The producer makes `stream` wait until the data is ready. The capsule is not consumed, so it frees itself."""
        if (place := device_of(name, array)) != device:
            raise elsewhere(name, place, device)
        options = {} if device == HOST else {"stream": stream or LEGACY_STREAM}
        try:
            try:
                capsule = array.__dlpack__(**options, max_version=_VERSION)
            except TypeError as error:  # as the standard says, this is a producer from before versions
                if type(error) is not TypeError:  # a library's own refusal
                    raise
                capsule = array.__dlpack__(**options)
            tensor, flags = open_capsule(capsule)
        except Exception as error:
            raise refusal(name, error) from None
        # With no flags to say so, an array is taken as immutable if it can be indexed but not assigned to.
        is_frozen = hasattr(array, "__getitem__") and not hasattr(array, "__setitem__")
        if is_written and (is_frozen if flags is None else flags & (_READ_ONLY | _IS_COPIED)):
            raise read_only(name)
        return checked(name, view_in(name, tensor, array, capsule), is_written)


def device_of(name: str, array: Any) -> int:
    """The ordinal of the array's GPU, or `HOST`."""
    try:
        kind, ordinal = array.__dlpack_device__()
    except Exception as error:  # each library has errors of its own
        raise refusal(name, error) from None
    if kind not in _HOST_KINDS + _CUDA_KINDS:
        raise LaunchError(f"argument `{name}` is on a device that is neither the host nor a CUDA GPU")
    return HOST if kind in _HOST_KINDS else int(ordinal)


def open_capsule(capsule: object) -> tuple[Tensor, int | None]:
    """Its tensor, and its flags if it has a version."""
    if _name_of(capsule) != b"dltensor_versioned":
        return Tensor.from_address(_pointer_in(capsule, b"dltensor")), None
    managed = _Versioned.from_address(_pointer_in(capsule, b"dltensor_versioned"))
    if managed.major != _VERSION[0]:
        raise BufferError(f"it has version {managed.major}.{managed.minor}")
    return managed.tensor, managed.flags


def view_in(name: str, tensor: Tensor, array: Any, capsule: object) -> View:
    element = _ELEMENTS.get((tensor.code, tensor.bits, tensor.lanes))
    if element is None:
        raise no_such_element(name, getattr(array, "dtype", "?"))
    rank, steps = tensor.rank, tensor.strides
    shape = tuple(tensor.shape[:rank])
    strides = unless_row_major(shape, tuple(steps[:rank])) if steps else None
    return View(tensor.data and tensor.data + tensor.byte_offset, element, shape, strides, (array, capsule))


def refusal(name: str, error: Exception) -> LaunchError:
    return LaunchError(f"argument `{name}` cannot be shared through DLPack: {error}")
