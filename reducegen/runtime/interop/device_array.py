"""An output for a caller whose library offers no way to allocate one."""

from __future__ import annotations

import math
import weakref
from typing import Any

from reducegen.runtime.cuda import LEGACY_STREAM, open_gpu
from reducegen.runtime.views import NUMPY_DTYPES, Element, Shape


class DeviceArray:
    """Memory on a GPU that any library can take through the CUDA array interface."""

    def __init__(self, element: Element, shape: Shape, device: int, stream: int) -> None:
        self.dtype, self.shape, self.address, self._stream = NUMPY_DTYPES[element], tuple(shape), 0, stream
        if size := math.prod(shape) * element.bytes:
            gpu = open_gpu(device)
            self.address = gpu.context.allocate(size)
            weakref.finalize(self, gpu.context.release, "cuMemFree", self.address).atexit = False

    @property
    def __cuda_array_interface__(self) -> dict[str, Any]:
        return {
            "version": 3,
            "data": (self.address, False),
            "typestr": self.dtype.str,
            "shape": self.shape,
            "strides": None,
            "stream": self._stream or LEGACY_STREAM,
        }
