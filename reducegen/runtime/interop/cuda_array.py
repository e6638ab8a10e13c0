"""Any library that has the CUDA array interface. What is no array at all is refused here too."""

from __future__ import annotations

from typing import Any

import numpy as np

from reducegen.errors import LaunchError
from reducegen.ir.types import BF16
from reducegen.runtime.binding.overlap import read_only
from reducegen.runtime.cuda import LEGACY_STREAM, driver
from reducegen.runtime.interop.framework import Framework, checked, elsewhere
from reducegen.runtime.views import HOST, NUMPY_DTYPES, Fields, View, element_of, in_elements


class CudaArray(Framework):
    def locate(self, name: str, array: Any) -> tuple[int, int]:
        view, _, stream = _describe(name, array)
        return driver.owner_of(view.address) if view.address else driver.current_device(), stream

    def read(self, name: str, array: Any, device: int, stream: int, is_written: bool = False) -> Fields:
        view, is_read_only, _ = _describe(name, array)
        if view.address or device == HOST:  # an empty array belongs to no GPU
            place, _ = self.locate(name, array)
            if place != device:
                raise elsewhere(name, place, device)
        if is_written and is_read_only:
            raise read_only(name)
        return checked(name, view, is_written)


def _describe(name: str, array: Any) -> tuple[View, bool, int]:
    """Its view, whether it is read-only, and the stream on which work on it may be waiting."""
    try:
        interface = array.__cuda_array_interface__
    except AttributeError:
        message = f"argument `{name}` must be an array, not a {type(array).__name__}"
        raise LaunchError(message, hint="use `numpy.asarray`") from None
    try:
        (address, is_read_only), shape = interface["data"], tuple(map(int, interface["shape"]))
        dtype = NUMPY_DTYPES[BF16] if interface["typestr"] == "<V2" else np.dtype(interface["typestr"])
        strides, stream = interface.get("strides"), int(interface.get("stream") or 0)
    except (KeyError, TypeError, ValueError) as error:
        raise LaunchError(f"argument `{name}` has no usable CUDA array interface: {error!r}") from None
    if interface.get("mask") is not None:
        raise LaunchError(f"argument `{name}` is masked, but a kernel cannot see a mask")
    if not dtype.isnative:
        raise LaunchError(f"argument `{name}` is big-endian, and a GPU is not")
    element, steps = element_of(name, dtype), in_elements(name, shape, strides, dtype.itemsize) if strides else None
    return View(int(address or 0), element, shape, steps, array), is_read_only, 0 if stream == LEGACY_STREAM else stream
