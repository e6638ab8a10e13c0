"""Numba's device arrays. Each has a stream of its own."""

from __future__ import annotations

from importlib import import_module
from typing import Any

from reducegen.runtime.interop.cuda_array import CudaArray
from reducegen.runtime.views import NUMPY_DTYPES, Element, Shape


class Numba(CudaArray):
    def __init__(self) -> None:
        self._cuda = import_module("numba.cuda")

    def allocate(self, like: Any, element: Element, shape: Shape, device: int, stream: int) -> tuple[Any, int]:
        with self._cuda.gpus[device]:
            own = self._cuda.external_stream(stream) if stream else 0
            array = self._cuda.device_array(tuple(shape), NUMPY_DTYPES[element], stream=own)
        return array, array.__cuda_array_interface__["data"][0] or 0
