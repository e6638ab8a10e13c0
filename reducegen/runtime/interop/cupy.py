"""CuPy's arrays, through their own fields, which is several times quicker than DLPack."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from importlib import import_module
from types import SimpleNamespace
from typing import Any

from reducegen.runtime.binding.prologue import PythonFunction
from reducegen.runtime.interop.framework import (
    Framework,
    Inlined,
    InlinedArray,
    alignment_conditions,
    checked,
    elsewhere,
    require_version,
)
from reducegen.runtime.views import ELEMENTS, NUMPY_DTYPES, Element, Fields, Shape, View, in_elements, no_such_element


class CuPy(Framework):
    has_slices = True

    def __init__(self) -> None:
        self._cupy = cupy = import_module("cupy")
        require_version("CuPy", cupy.__version__, (14, 0))
        self._current_stream, self._current_device = cupy.cuda.get_current_stream, cupy.cuda.runtime.getDevice
        self._elements = {dtype: (element, element.bytes) for dtype, element in ELEMENTS.items()}

    def locate(self, name: str, array: Any) -> tuple[int, int]:
        device = array.data.device_id
        if device < 0:  # an empty array may have no memory to ask
            device = self._current_device()
        return device, self._current_stream(device).ptr

    def read(self, name: str, array: Any, device: int, stream: int, is_written: bool = False) -> Fields:
        try:
            element, size = self._elements[array.dtype]
        except KeyError:
            raise no_such_element(name, array.dtype) from None
        data = array.data
        address = data.ptr
        if data.device_id == device and array._c_contiguous and address and not address % size:
            return address, element, array.shape, None, array
        if (array.size or device < 0) and (place := self.locate(name, array)[0]) != device:
            raise elsewhere(name, place, device)
        strides = in_elements(name, array.shape, array.strides, size)
        return checked(name, View(address, element, array.shape, strides, array), is_written)

    def inline(self, f: PythonFunction, arrays: Sequence[InlinedArray], gpu: int) -> Inlined | None:
        conditions, assignments = [], []
        for name, kind, element, shape, address, _ in arrays:
            conditions += [
                f"type({name}) is {f.bind(kind)} and {name}.dtype == {f.bind(NUMPY_DTYPES[element])}",
                f"{name}._c_contiguous and (data := {name}.data).device_id == {gpu}",
                f"({address} := data.ptr)",
                *(f"{name}.shape[{axis}] == {size}" for axis, size in enumerate(shape) if isinstance(size, int)),
            ]
            assignments.append(f"[{', '.join(n if isinstance(n, str) else '_' for n in shape)}] = {name}.shape")
        conditions += alignment_conditions(arrays)
        return Inlined(conditions, assignments, f"{f.bind(self._current_stream)}({gpu}).ptr")

    def allocate(self, like: Any, element: Element, shape: Shape, device: int, stream: int) -> tuple[Any, int]:
        if self._current_device() == device:
            array = self._cupy.ndarray(shape, NUMPY_DTYPES[element])
        else:
            with self._cupy.cuda.Device(device):
                array = self._cupy.ndarray(shape, NUMPY_DTYPES[element])
        return array, array.data.ptr

    @contextmanager
    def on_stream(self, stream: int, device: int) -> Iterator[None]:
        """CuPy keeps a current stream for each GPU, and sets that of the current one."""
        cuda, handle = self._cupy.cuda, SimpleNamespace(__cuda_stream__=lambda: (0, stream))
        with cuda.Device(device), cuda.Stream.from_external(handle) if stream else cuda.Stream.null:
            yield
