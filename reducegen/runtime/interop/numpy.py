"""NumPy's arrays."""

from __future__ import annotations

from typing import Any

import numpy as np

from reducegen.errors import LaunchError
from reducegen.runtime.binding.overlap import read_only, refuse_self_overlap
from reducegen.runtime.interop.framework import Framework, elsewhere
from reducegen.runtime.views import HOST, Fields, element_of, is_addressable, view_of
from reducegen.sim.scalars import Data


class NumPy(Framework):
    def locate(self, name: str, array: Any) -> tuple[int, int]:
        if isinstance(array, np.ma.MaskedArray):
            raise LaunchError(f"argument `{name}` is masked, but a kernel cannot see a mask", hint="use its `filled`")
        return HOST, 0

    def read(self, name: str, array: Any, device: int, stream: int, is_written: bool = False) -> Fields:
        """An array that a GPU could not hold, such as a big-endian one, is seen as a packed copy."""
        data = self.to_numpy(name, array, is_written)
        if device != HOST:
            raise elsewhere(name, HOST, device)
        element_of(name, data.dtype)
        return view_of(name, data if is_addressable(data) else data.astype(data.dtype.newbyteorder("="), "C"))

    def to_numpy(self, name: str, array: Any, is_written: bool = False) -> Data:
        self.locate(name, array)
        data = np.asarray(array)
        if is_written:
            if not data.flags.writeable or isinstance(array, np.generic):
                raise read_only(name)
            refuse_self_overlap(name, data)
        return data
