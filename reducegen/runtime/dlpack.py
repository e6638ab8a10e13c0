"""Reads another library's array through DLPack, without a copy."""

from __future__ import annotations

import ctypes
from typing import Any, NamedTuple

import numpy as np

from reducegen.errors import LaunchError
from reducegen.ir.types import BOOL, SCALARS, Scalar
from reducegen.sim.scalars import DTYPES, Data

HOST = -1
_HOST_KINDS, _CUDA_KINDS = (1, 3), (2, 13)  # plain and pinned memory; device and managed memory
_TYPE_PREFIXES = {0: "i", 1: "u", 2: "f", 4: "bf"}
_BOOL_CODE = 6
_LEGACY_STREAM = 1  # DLPack's name for stream 0


class View(NamedTuple):
    address: int
    element: Scalar
    shape: tuple[int, ...]
    strides: tuple[int, ...]  # in elements
    owner: object = None  # keeps the memory alive

    @property
    def is_contiguous(self) -> bool:
        expected = row_major(self.shape)
        return 0 in self.shape or all(
            n == 1 or a == b for n, a, b in zip(self.shape, self.strides, expected, strict=True)
        )

    def as_numpy(self, writable: bool) -> Data:
        """On a GPU's memory the result must never be read, but NumPy can still reason about its addresses."""
        if 0 in self.shape:
            return np.empty(self.shape, DTYPES[self.element])
        return np.asarray(_Interface(self, writable)).view(DTYPES[self.element])


class _Interface:
    def __init__(self, view: View, writable: bool) -> None:
        self.view = view
        self.__array_interface__ = {
            "version": 3,
            "data": (view.address, not writable),
            "typestr": np.dtype(f"u{view.element.bytes}").str,
            "shape": view.shape,
            "strides": tuple(stride * view.element.bytes for stride in view.strides),
        }


class _Tensor(ctypes.Structure):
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


_pointer_in = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


def row_major(shape: tuple[int, ...]) -> tuple[int, ...]:
    strides = [1] * len(shape)
    for axis in range(len(shape) - 1, 0, -1):
        strides[axis - 1] = strides[axis] * shape[axis]
    return tuple(strides)


def device_of(name: str, array: Any) -> int:
    """The ordinal of the array's GPU, or `HOST`."""
    try:
        kind, ordinal = array.__dlpack_device__()
    except Exception as error:  # each library has errors of its own
        raise _refused(name, error) from None
    if kind not in _HOST_KINDS + _CUDA_KINDS:
        raise LaunchError(f"argument `{name}` is on a device that is neither the host nor a CUDA GPU")
    return HOST if kind in _HOST_KINDS else int(ordinal)


def view_of(name: str, array: Any, stream: int | None) -> View:
    """The producer makes `stream` wait until the data is ready. The capsule is not consumed, so it frees itself."""
    try:
        capsule = array.__dlpack__() if stream is None else array.__dlpack__(stream=stream or _LEGACY_STREAM)
        tensor = _Tensor.from_address(_pointer_in(capsule, b"dltensor"))
    except Exception as error:
        raise _refused(name, error) from None
    element = BOOL if tensor.code == _BOOL_CODE else SCALARS.get(f"{_TYPE_PREFIXES.get(tensor.code)}{tensor.bits}")
    if element is None or tensor.lanes != 1:
        raise LaunchError(f"argument `{name}` has dtype {getattr(array, 'dtype', '?')}, which no kernel takes")
    shape = tuple(tensor.shape[: tensor.rank])
    strides = tuple(tensor.strides[: tensor.rank]) if tensor.strides else row_major(shape)
    return View(tensor.data + tensor.byte_offset, element, shape, strides, (array, capsule))


def _refused(name: str, error: Exception) -> LaunchError:
    return LaunchError(f"argument `{name}` cannot be shared through DLPack: {error}")
